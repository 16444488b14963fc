"""One experiment's files: its folder in `evidence/`, and its trials in `.fairtrial/`."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import count
from pathlib import Path

from fairtrial.core.errors import Halt, Refusal
from fairtrial.core.plan import EVIDENCE, LOCAL, Plan
from fairtrial.core.values import Json
from fairtrial.core.verdict import Verdict
from fairtrial.core.wording import some
from fairtrial.detect.mask import mask
from fairtrial.evidence.digests import changes
from fairtrial.evidence.files import TRIALS, claim, local_folder, write_json, write_text, writing
from fairtrial.store.trials import TrialStore

log = logging.getLogger("fairtrial")

FORMAT_VERSION = 1
PLAN, VERDICT, REPORT = "plan.json", "verdict.json", "report.md"


@dataclass(frozen=True)
class Dossier:
    id: str
    root: Path
    store: TrialStore

    @property
    def report(self) -> str:
        return f"{EVIDENCE}/{self.id}/{REPORT}"

    def finish(self, verdict: Verdict, markdown: str) -> None:
        """The verdict goes last: its presence is what marks an experiment as finished."""
        try:
            write_text(self.root / self.report, markdown)
            write_json(self.root / EVIDENCE / self.id / VERDICT, verdict.to_dict())
        except OSError as error:
            raise Halt(f"the verdict cannot be written: {error}.") from None


def open_dossier(plan: Plan, cleanup: ExitStack) -> Dossier:
    """The unfinished run of this very plan if there is one, or else a new experiment."""
    with writing():
        return _resume(plan, cleanup) or _start(plan, cleanup)


def _resume(plan: Plan, cleanup: ExitStack) -> Dossier | None:
    root, declared = plan.project.root, plan.settings.id
    unfinished = {
        name: frozen
        for name, frozen in _unfinished(root)
        if frozen["declared_id"] == declared
        and (declared or frozen["experiment_file"] == plan.project.relative(plan.project.file))
    }
    outdated: dict[str, list[str]] = {}
    for name, frozen in unfinished.items():
        with ExitStack() as attempt:
            store = claim(root / LOCAL / name, attempt)
            if store is None or store.id != frozen["store"]:
                continue
            if not (changed := changes(frozen["digests"], dict(plan.digests))):
                cleanup.push(attempt.pop_all())
                return Dossier(name, root, store)
            outdated[name] = changed
    for name, changed in outdated.items():
        if declared:
            raise Refusal(
                f"{name} is unfinished, and this has changed since: {some(changed, 10)}. "
                "Undo that to resume it, or give the experiment a new id."
            )
        log.warning("%s is not resumed, since this has changed: %s.", name, some(changed))
    return None


def _unfinished(root: Path) -> Iterator[tuple[str, dict[str, Json]]]:
    for store in sorted((root / LOCAL).glob(f"*/{TRIALS}")):
        folder = root / EVIDENCE / store.parent.name
        if (folder / VERDICT).exists() or not (folder / PLAN).exists():
            continue
        try:
            frozen = json.loads((folder / PLAN).read_bytes())
            if frozen["format_version"] == FORMAT_VERSION:
                keys = ("declared_id", "experiment_file", "store", "digests")
                yield folder.name, {key: frozen[key] for key in keys}
        except (ValueError, LookupError, TypeError):
            log.warning("%s is damaged, so that run cannot be resumed.", folder / PLAN)


def _start(plan: Plan, cleanup: ExitStack) -> Dossier:
    root = plan.project.root
    (root / EVIDENCE).mkdir(exist_ok=True)
    local_folder(root)
    name = _reserve(root, plan.settings.id or _made_id(plan))
    store = claim(root / LOCAL / name, cleanup, wait=True)
    assert store is not None
    write_json(root / EVIDENCE / name / PLAN, _frozen(plan, name, store))
    return Dossier(name, root, store)


def _made_id(plan: Plan) -> str:
    subject = plan.project.artifact or plan.project.file
    slug = re.sub(r"[^a-z0-9]+", "-", subject.stem.lower())[:40].strip("-")
    return f"exp-{date.today()}-{slug or 'run'}"


def _reserve(root: Path, base: str) -> str:
    """Take the first free id. Making its folder is atomic, so two runs never share one."""
    for number in count(1):
        name = base if number == 1 else f"{base}-{number}"
        if not (root / EVIDENCE / name).exists():
            try:
                (root / LOCAL / name).mkdir()
            except FileExistsError:
                continue
            break
    return name


def _frozen(plan: Plan, name: str, store: TrialStore) -> dict[str, Json]:
    settings, project = plan.settings, plan.project
    return {
        "format_version": FORMAT_VERSION,
        "experiment_id": name,
        "declared_id": settings.id,
        "experiment_file": project.relative(project.file),
        "started_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "store": store.id,
        "artifact": project.relative(project.artifact) if project.artifact else None,
        "commit": plan.commit,
        "arms": {
            a.name: {"source": mask(a.source), "agent": mask(str(a.agent))} for a in plan.arms
        },
        "cases": plan.case_counts,
        "repeats": settings.repeats,
        "pack": settings.pack,
        "primary": plan.pack.primary,
        "guards": plan.pack.guards,
        "vetoes": settings.vetoes,
        "max_drop": settings.max_drop,
        "digests": dict(plan.digests),
        "unhashed": [mask(item) for item in plan.unhashed],
    }
