"""From stored trials to scores. Replies pass through one at a time and are not kept."""

import json
from collections import Counter
from collections.abc import Iterable

from fairtrial.core.cases import Case
from fairtrial.core.metrics import Observation, Unproven
from fairtrial.core.pack import Pack
from fairtrial.core.plan import Plan
from fairtrial.core.scores import ArmScores, Roster
from fairtrial.core.trials import Trial


def score(plan: Plan, trials: Iterable[Trial]) -> dict[str, ArmScores]:
    roster = Roster.of(plan.cases)
    owed = dict.fromkeys(roster.ids, plan.settings.repeats)
    arms = {arm.name: ArmScores(arm.name, roster, missing=Counter(owed)) for arm in plan.arms}
    for trial in trials:
        arm, case = arms[trial.key.arm], plan.cases[roster.place(trial.key.case)]
        for read in plan.pack.readers:
            trial = read(trial)
        _account(arm, trial)
        for observation in observe(plan.pack, case, trial):
            arm.record(case.id, trial.key.repeat, observation)
    for arm in arms.values():
        arm.missing = +arm.missing
    return arms


def observe(pack: Pack, case: Case, trial: Trial) -> list[Observation]:
    seen = [observation for check in pack.checks for observation in check(case, trial)]
    if reason := pack.blind_spot(case):
        seen.append(Unproven(reason))
    for summary in pack.summaries:
        seen += list(summary(case, trial, seen))
    return seen


def _account(arm: ArmScores, trial: Trial) -> None:
    """What is known of a trial whatever the checks are."""
    case, reply = trial.key.case, trial.reply
    arm.trials += 1
    arm.missing[case] -= 1
    arm.truncated += reply.truncated
    if trial.failed:
        arm.errors[case] += 1
        arm.first_error = arm.first_error or f"{trial.error} (case {case})"
    if trial.shortfall:
        arm.unanswered.add(case)
    if reply.model:
        arm.models.add(str(reply.model))
    if reply.read_artifact is not None:
        arm.read_artifact = arm.read_artifact or reply.read_artifact
    said = json.dumps([reply.text, dict(reply.answers()), reply.tool_calls], sort_keys=True)
    arm.fingerprint = hash((arm.fingerprint, case, said))
