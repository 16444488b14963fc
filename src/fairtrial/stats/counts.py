"""Statistics of plain counts."""

import numpy as np

from fairtrial.stats.clusters import Floats
from fairtrial.stats.distributions import beta_quantile


def escape_bound(escaped: int, attacks: int) -> float:
    """The one-sided 95% Clopper-Pearson bound on the rate of escapes."""
    return 1.0 if escaped == attacks else beta_quantile(escaped + 1, attacks - escaped, 0.95)


def pass_power(passes: Floats, repeats: Floats, k: int) -> Floats:
    """pass^k: the chance that k of a case's repeats, drawn without replacement, all pass."""
    chance = np.ones_like(passes)
    for drawn in range(k):
        chance *= np.maximum(passes - drawn, 0) / np.maximum(repeats - drawn, 1)
    return chance
