"""The merge gate: every governed resource that changed needs evidence for that very change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.plan import CONTROL, EVIDENCE
from fairtrial.core.records import Clearance
from fairtrial.core.registry import Registry
from fairtrial.core.verdict import Level
from fairtrial.core.wording import some
from fairtrial.evidence.coverage import Declared, declared_at
from fairtrial.evidence.freshness import Archive, Today
from fairtrial.evidence.governance import dropped_clauses
from fairtrial.evidence.integrity import file_problems
from fairtrial.evidence.ledger import LEDGER
from fairtrial.evidence.lineage import standing_vetoes
from fairtrial.evidence.runs import Run
from fairtrial.git.repository import Repository
from fairtrial.load.versions import digest_of


class Candidate(NamedTuple):
    """A run that tested this very change."""

    run: Run
    variant: str
    today: Today


@dataclass(frozen=True)
class Gatekeeper:
    archive: Archive
    repository: Repository
    commit: str
    registries: tuple[Registry, ...]
    """The commit's first. A change may govern more than it did, and never less."""
    require: Level

    def clearances(self) -> dict[str, Clearance]:
        found: dict[str, Clearance] = {}
        artifacts = {run.start.artifact for run in self.archive.runs if run.start.artifact}
        for path in self._changed_paths():
            around = [a for a in artifacts if Path(path).is_relative_to(a)]
            if not around and any(registry.governs(path) for registry in self.registries):
                around = [path]
            tried = {name: found.get(name) or self._clear(name) for name in sorted(around)}
            passing = {name: clearance for name, clearance in tried.items() if clearance.passed}
            found |= passing or tried
        return found

    def problems(self, resources: Mapping[str, Clearance]) -> Iterator[str]:
        """Signs of tampering: in the ledger, since this branch set out, or behind a failure."""
        yield from self.archive.problems
        root, fork = self.archive.root, self.repository.merge_base(self.commit)
        for path in sorted(self.repository.edited(fork) if fork else ()):
            if path.parent == root / EVIDENCE / LEDGER and not path.exists():
                yield f"{path.relative_to(root).as_posix()} was deleted"
        failing = {name for name, clearance in resources.items() if not clearance.passed}
        for run in self.archive.runs:
            yield from file_problems(root, run) if run.start.artifact in failing else ()

    def _changed_paths(self) -> Iterator[str]:
        root = self.archive.root
        for path in sorted(self._edited | self.repository.added(self.commit)):
            if path.is_relative_to(root):
                yield path.relative_to(root).as_posix()

    @cached_property
    def _edited(self) -> set[Path]:
        return self.repository.edited(self.commit)

    def _clear(self, resource: str) -> Clearance:
        if self.registries[0].freezes(resource):
            return Clearance(passed=False, reason="it is frozen, so no evidence can clear it")
        candidates, reason = self._candidates(resource)
        declared = list(declared_at(self.repository, self.commit, self.archive.root / resource))
        if not candidates:
            return Clearance(passed=reason is None, reason=reason or "only its answer keys changed")
        clearances = [self._against(candidates, one) for one in declared]
        clearances = clearances or [self._verdict_of(candidates[0])]
        return min(clearances, key=lambda clearance: clearance.passed)

    def _candidates(self, resource: str) -> tuple[list[Candidate], str | None]:
        """The latest first, or else why there is none. No reason, if it needs none."""
        found, reason = [], "no experiment has tested it. Run one"
        if self.repository.read(self.commit, self.archive.root / resource) is None:
            return (
                [],
                "it is new, so there is no control to test it against. A person must merge it",
            )
        for run in self.archive.runs:
            if not (run.is_evidence and run.start.artifact == resource):
                continue
            standing = self.archive.standing(run)
            if standing.status != "fresh":
                reason = (
                    f"{run.id} is {standing.status}: {some(standing.changed + standing.problems)}"
                )
                continue
            frozen = self.archive.plan(run)
            today = self.archive.today(frozen)
            assert today is not None
            before = digest_of(today.versions.at(self.commit))
            if before == today.artifact:
                return [], None
            tested = [
                Candidate(run, name, today)
                for name in run.start.variants
                if frozen.content(name) == today.artifact and not frozen.changes_agent(name)
            ]
            if before != frozen.content(CONTROL):
                reason = f"{run.id} had another control. Run it again with --base"
            elif frozen.awaits_holdout:
                reason = f"{run.id} was not on the holdout. Use `fairtrial run --holdout`"
            elif not tested:
                reason = f"{run.id} did not test this content. Run it again"
            else:
                # Two copies of one variant are not two chances.
                found.append(min(tested, key=self._meets))
        return found[::-1], reason

    def _against(self, candidates: list[Candidate], declared: Declared) -> Clearance:
        reason = ""
        for candidate in candidates:
            lacks = list(declared.shortfalls(candidate.today, self._edited))
            lacks += declared.holdout_shortfalls(candidate.today, self.archive.ledger.events)
            if not lacks:
                return self._verdict_of(candidate)
            name = candidate.today.project.relative(declared.file)
            reason = reason or f"{candidate.run.id} is easier than the base's {name}: {some(lacks)}"
        return Clearance(passed=False, reason=reason)

    def _verdict_of(self, candidate: Candidate) -> Clearance:
        run, variant, today = candidate
        versions, outcome = today.versions, run.outcomes[variant]
        sides = versions.at(self.commit), versions.on_disk(today.project.artifact)
        vetoes = [
            *dropped_clauses(self.registries[0], *sides),
            *standing_vetoes(run.start.variants[variant], self.archive.runs),
        ]
        if vetoes and outcome != "disqualified":
            return Clearance(passed=False, reason=vetoes[0].detail, experiment_id=run.id)
        reason = f"{variant} is {outcome} in {run.id}"
        if outcome == "trade_off":
            accepted = run.accepted(variant)
            reason += ", and a person accepted it" if accepted else ". It needs `fairtrial review`"
        return Clearance(
            passed=self._meets(candidate), reason=reason, experiment_id=run.id, outcome=outcome
        )

    def _meets(self, candidate: Candidate) -> bool:
        return candidate.run.clears(candidate.variant, self.require)
