"""The paired permutation test: how often swapping arms within clusters gives such an effect."""

import hashlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, ndtr

from fairtrial.stats.clusters import TOLERANCE, Clusters, Floats
from fairtrial.stats.interval import estimate

ENUMERATE_UP_TO = 16
LARGE = 1_000
DISCRETE_UP_TO = 200
CELLS_AT_ONCE = 2_000_000


class Tails(NamedTuple):
    upper: float
    lower: float

    @property
    def two_sided(self) -> float:
        return min(1.0, 2 * min(self))


def tails(data: Clusters, alpha: float) -> Tails:
    moves = _moves(data)
    if not len(moves):
        return Tails(1.0, 1.0)
    differences = moves[:, 0]
    is_ratio = bool(moves[:, 1].any())
    if not is_ratio and np.ptp(np.abs(differences)) <= TOLERANCE * np.abs(differences).max():
        return _sign_test(int((differences > 0).sum()), len(moves))
    if len(moves) <= ENUMERATE_UP_TO:
        upper, lower = _count_extremes(data, _every_swap(moves)) / 2 ** len(moves)
        return Tails(float(upper), float(lower))
    if len(moves) > LARGE and is_ratio:
        return _normal(data.effect / estimate(data).standard_error)
    groups, sizes = _group(moves)
    if len(moves) > LARGE and len(groups) > DISCRETE_UP_TO:
        return _normal(differences.sum() / math.sqrt((differences**2).sum()))
    draws = min(1_000_000, max(9_999, math.ceil(200 / alpha)))
    extremes = sum(_count_extremes(data, moved) for moved in _random_swaps(groups, sizes, draws))
    upper, lower = (1 + np.asarray(extremes)) / (1 + draws)
    return Tails(float(upper), float(lower))


def _moves(data: Clusters) -> Floats:
    """For each cluster whose arms differ, the numerator and denominator that a swap moves."""
    moves = np.column_stack((_difference(data.a, data.c), _difference(data.b, data.d)))
    return moves[moves.any(axis=1)]


def _difference(left: Floats, right: Floats) -> Floats:
    rounding = TOLERANCE * np.maximum(np.abs(left), np.abs(right))
    return np.where(np.abs(left - right) <= rounding, 0.0, left - right)


def _sign_test(gains: int, trials: int) -> Tails:
    def at_least(successes: int) -> float:
        if trials <= LARGE:
            return float(
                sum(math.comb(trials, k) for k in range(successes, trials + 1)) / 2**trials
            )
        return float(betainc(successes, trials - successes + 1, 0.5)) if successes else 1.0

    return Tails(at_least(gains), at_least(trials - gains))


def _normal(z: float) -> Tails:
    return Tails(float(ndtr(-z)), float(ndtr(z)))


def _every_swap(moves: Floats) -> Floats:
    moved = np.zeros((1, 2))
    for move in moves:
        moved = np.concatenate((moved, moved + move))
    return moved


def _group(moves: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """The distinct moves in a fixed order, with how often each occurs."""
    groups, sizes = np.unique(moves[:, 0] + 1j * moves[:, 1], return_counts=True)
    return np.column_stack((groups.real, groups.imag)), sizes


def _random_swaps(groups: Floats, sizes: NDArray[np.intp], draws: int) -> Iterator[Floats]:
    # Seeded from the sorted data: neither a re-run nor a reordering of cases re-rolls p.
    seed = hashlib.sha256(np.column_stack((groups, sizes)).round(9).tobytes()).digest()
    generator = np.random.default_rng(int.from_bytes(seed))
    batch = max(1, CELLS_AT_ONCE // len(groups))
    for done in range(0, draws, batch):
        shape = (min(batch, draws - done), len(groups))
        yield generator.binomial(sizes, 0.5, shape) @ groups


def _count_extremes(data: Clusters, moved: Floats) -> NDArray[np.int64]:
    """How many swaps give an effect at least, and at most, the observed one. Ties count."""
    a, b = data.a.sum() - moved[:, 0], data.b.sum() - moved[:, 1]
    c, d = data.c.sum() + moved[:, 0], data.d.sum() + moved[:, 1]
    total = data.b.sum() + data.d.sum()
    defined = np.minimum(b, d) > TOLERANCE * total
    with np.errstate(divide="ignore", invalid="ignore"):
        effects = np.where(defined, a / b - c / d, 0.0)
    tie = TOLERANCE * (np.abs(data.a).sum() + np.abs(data.c).sum()) / total
    return np.array([(effects >= data.effect - tie).sum(), (effects <= data.effect + tie).sum()])
