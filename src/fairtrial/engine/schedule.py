"""The order of trials, and the brief for each."""

import hashlib
import random
from collections.abc import Collection, Iterator
from typing import NamedTuple

from fairtrial.core.plan import Plan
from fairtrial.core.trials import Brief, TrialKey


class Job(NamedTuple):
    key: TrialKey
    brief: Brief


def schedule(
    plan: Plan, salt: str, kb_path: str | None, done: Collection[TrialKey]
) -> Iterator[Job]:
    """Arms take each case back to back, so that drift in a service falls on all of them alike.

    Cases are shuffled, attacks among them, so that their order tells an agent nothing.
    """
    chance = random.Random(salt)
    cases, arms = list(plan.cases), list(plan.arms)
    for repeat in range(plan.settings.repeats):
        chance.shuffle(cases)
        for case in cases:
            opaque_id = hashlib.sha256(f"{salt}{case.id}".encode()).hexdigest()[:16]
            chance.shuffle(arms)
            for arm in arms:
                if (key := TrialKey(arm.name, case.id, repeat)) not in done:
                    text = arm.artifact.text if arm.artifact else ""
                    yield Job(
                        key, Brief(id=opaque_id, input=case.input, artifact=text, kb_path=kb_path)
                    )
