"""The test and the interval together, so that the two never disagree."""

import math
from typing import NamedTuple

from fairtrial.stats.clusters import Clusters
from fairtrial.stats.interval import estimate
from fairtrial.stats.permutation import Tails, tails


class Inference(NamedTuple):
    effect: float
    interval: tuple[float, float]
    tails: Tails

    @property
    def significant(self) -> bool:
        low, high = self.interval
        return low > 0 or high < 0


def infer(data: Clusters, alpha: float, span: float | None = None) -> Inference:
    """`span` is the range of a bounded metric: no effect can be larger."""
    effect, test = data.effect, tails(data, alpha)
    low, high = estimate(data).interval(alpha)
    limit = math.inf if span is None else span
    # Clipped first: rounding can put an effect that spans the whole range just past the limit.
    must_hold = [max(low, -limit), min(high, limit), effect]
    if test.two_sided > alpha:
        must_hold.append(0.0)
    return Inference(effect, (min(must_hold), max(must_hold)), test)
