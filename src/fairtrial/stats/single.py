"""An interval for one arm's own level, where there is nothing to compare it with."""

import numpy as np

from fairtrial.stats.clusters import Floats
from fairtrial.stats.distributions import t_critical
from fairtrial.stats.interval import ratio, root_sum_of_squares
from fairtrial.stats.planning import ALPHA


def level_interval(
    numerators: Floats, denominators: Floats, ends: tuple[float, float]
) -> tuple[float, float]:
    """For a ratio of sums over clusters, whose values lie between `ends`.

    Two made-up clusters at each end keep the width above zero. For a plain rate that is the
    Agresti-Coull interval.
    """
    # Halfway from one case to the cluster of a typical case. Lighter ones cover too seldom where a
    # few large families happen to agree.
    typical = float((denominators**2).sum() / denominators.sum())
    weight = max(1.0, (1 + typical) / 2)
    centre, residuals = ratio(
        np.append(numerators, np.repeat(ends, 2) * weight), np.append(denominators, [weight] * 4)
    )
    freedom = max(1.0, denominators.sum() / typical + 3)
    margin = t_critical(float(freedom), ALPHA) * root_sum_of_squares(residuals)
    value = float(numerators.sum() / denominators.sum())
    return min(value, max(ends[0], centre - margin)), max(value, min(ends[1], centre + margin))
