"""What a trial took: time and money."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.core.cases import Case
from fairtrial.core.metrics import Metric, Score, Unscored
from fairtrial.core.trials import Trial

LATENCY = Metric("latency", better="lower", unit="log_seconds", bounds=None)
COST = Metric("cost", better="lower", unit="score", bounds=None)


@dataclass(frozen=True)
class Latency:
    timeout: float

    def __call__(self, case: Case, trial: Trial) -> Iterator[Score]:
        # Crashing at once is not being fast.
        seconds = self.timeout if trial.failed else max(trial.seconds, 1e-6)
        yield Score(LATENCY.name, math.log(seconds))


def cost(case: Case, trial: Trial) -> Iterator[Score | Unscored]:
    if trial.reply.cost is not None:
        yield Score(COST.name, trial.reply.cost)
    elif case.within(COST.scope):
        yield Unscored(COST.name, "the reply gave no cost")
