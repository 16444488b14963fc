"""How each variant's artifact differs from the control's, masked."""

from collections.abc import Callable, Collection
from dataclasses import replace

from fairtrial.core.artifact import Artifact, decode
from fairtrial.core.plan import Arm, Plan
from fairtrial.evidence.proposals import Change

LARGEST = 400_000
"""Bytes of changed files. Masking and comparing more would slow the run."""
ALL_DIFFS = 200_000
"""Characters, shared between the variants."""


def diffs(plan: Plan, mask: Callable[[str], str]) -> dict[str, str]:
    room = ALL_DIFFS // max(len(plan.variants), 1)
    return {arm.name: _cut(_diff(plan, arm, mask), room) for arm in plan.variants}


def _diff(plan: Plan, arm: Arm, mask: Callable[[str], str]) -> str:
    before, after, path = plan.control.artifact, arm.artifact, plan.project.artifact
    before = before or Artifact("", {})
    if not (after and path and arm.changes_artifact(plan.control)):
        settings = ", ".join(arm.agent_changes(plan.control))
        return f"Only the agent's settings differ: {settings}." if settings else "No difference."
    if arm.name in plan.quoting_holdout:
        return "The diff is withheld: this variant quotes the holdout."
    change = Change(mask(plan.project.relative(path)), before, after, in_skill=False)
    names = change.files
    if max(sum(len(side.files.get(n, b"")) for n in names) for side in (before, after)) > LARGEST:
        return "The changed files are too large to compare here."
    # Whole files, since a hunk may hold the middle of a key without the line that gives it away.
    change = replace(change, before=_masked(before, names, mask), after=_masked(after, names, mask))
    return "\n".join(change.diff()) or "They differ only in masked text or at the ends of lines."


def _masked(artifact: Artifact, names: Collection[str], mask: Callable[[str], str]) -> Artifact:
    files = {
        mask(n): mask(decode(data)).encode() for n, data in artifact.files.items() if n in names
    }
    return Artifact(artifact.name, files)


def _cut(diff: str, room: int) -> str:
    if len(diff) <= room:
        return diff
    return f"{diff[:room]}\n[cut short: {len(diff):,} characters in all]"
