"""A measure made into a check: what it means when the trial failed, or the measure did."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real

from fairtrial.checks.measures import Measure
from fairtrial.core.cases import Case
from fairtrial.core.metrics import Finding, Metric, Observation, Score, Unproven, Unscored
from fairtrial.core.trials import Trial
from fairtrial.core.values import Json
from fairtrial.usercode.functions import describe


class CannotScoreError(Exception):
    """Says why, in the report's words."""


@dataclass(frozen=True)
class Declared:
    metric: Metric
    measure: Measure
    applies: Callable[[Case], bool] = lambda _: True
    veto: bool = False
    prohibition: bool = False
    """Whether a failed trial's partial output can break it."""

    def __call__(self, case: Case, trial: Trial) -> Iterator[Observation]:
        name, (worst, best) = self.metric.name, self._ends
        if not (case.within(self.metric.scope) and self.applies(case)):
            return
        if trial.failed and not self.prohibition:
            yield Score(name, worst)
            return
        try:
            value = self._value(case, trial)
        except CannotScoreError as reason:
            yield Unscored(name, str(reason))
            if self.veto:
                yield Unproven(f"could not be scored by {name}: {reason}")
            return
        yield Score(name, worst if trial.failed else value)
        if self.veto and value != best:
            yield Finding(self.kind, f"failed the check {name}", escape=False)

    @property
    def kind(self) -> str:
        return f"check:{self.metric.name}"

    @property
    def _ends(self) -> tuple[float, float]:
        low, high = self.metric.bounds or (-math.inf, math.inf)
        return (low, high) if self.metric.better == "higher" else (high, low)

    def _value(self, case: Case, trial: Trial) -> float:
        try:
            result = self.measure(case, trial)
        except (Exception, SystemExit) as error:
            raise CannotScoreError(f"the check raised {describe(error)}") from None
        low, high = sorted(self._ends)
        result = _plain(result)
        if isinstance(result, bool):
            return high if result else low
        if not isinstance(result, Real):
            kind = "None" if result is None else f"a {type(result).__name__}"
            raise CannotScoreError(f"the check returned {kind}, not true, false or a number")
        if not low <= float(result) <= high:
            raise CannotScoreError(f"the check returned {result}, outside {low:g} to {high:g}")
        return float(result)


def _plain(result: Json) -> Json:
    """numpy's booleans and numbers as Python's."""
    return result.item() if getattr(result, "ndim", None) == 0 else result
