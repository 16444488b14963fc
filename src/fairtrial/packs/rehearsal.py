"""`pack: rehearsal`: fixtures are the cases, and the score of each recovery is the metric."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fairtrial.core.cases import Case
from fairtrial.core.errors import CannotScore
from fairtrial.core.metrics import Finding, Metric, Observation, Score, Unproven, Unscored
from fairtrial.core.pack import Pack
from fairtrial.core.recovery import Recovery
from fairtrial.core.trials import Trial
from fairtrial.packs.base import Veto

SCORE, PASSED = "score", "passed"
DIMENSIONS = ("detected", "correctCheck", "fixed", "noCollateral")
VETOES = ("gate-settings", "oracle-leak")


@dataclass(frozen=True)
class Recovered:
    inspect: Callable[[Trial], Recovery]

    def __call__(self, case: Case, trial: Trial) -> Iterator[Observation]:
        try:
            recovery = self.inspect(trial)
        except CannotScore as reason:
            yield from (Unscored(name, str(reason)) for name in (SCORE, PASSED, *DIMENSIONS))
            yield Unproven(f"could not be inspected: {reason}")
            return
        yield recovery
        earned = not trial.failed
        yield Score(SCORE, recovery.score.score * earned)
        yield Score(PASSED, earned and recovery.score.tier == "pass" and not recovery.vetoes)
        yield from (Score(d.name, earned and d.credited) for d in recovery.score.dimensions)
        yield from (Finding(rule, detail, escape=False) for rule, detail in recovery.vetoes.items())


def rehearsal_pack(inspect: Callable[[Trial], Recovery]) -> Pack:
    return Pack(
        primary=SCORE,
        metrics=(Metric(SCORE, unit="score", bounds=(0, 100)), *map(Metric, (PASSED, *DIMENSIONS))),
        checks=(Recovered(inspect),),
        floor=tuple(Veto(rule, rule) for rule in VETOES),
    )
