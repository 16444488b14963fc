"""The one shape that every metric takes: per cluster, a/b for the variant and c/d for control."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]

# Differences smaller than this share of the data's scale are rounding, not evidence.
TOLERANCE = 1e-11


@dataclass(frozen=True)
class Clusters:
    a: Floats
    b: Floats
    c: Floats
    d: Floats
    cases: int
    padding: float = 1.0
    case_weight: float = 1.0
    """What a made-up case weighs, where the real ones weigh 1 on average."""

    def __len__(self) -> int:
        return len(self.a)

    @property
    def defined(self) -> bool:
        return bool(self.b.sum() > 0 and self.d.sum() > 0)

    @property
    def variant(self) -> float:
        return float(self.a.sum() / self.b.sum())

    @property
    def control(self) -> float:
        return float(self.c.sum() / self.d.sum())

    @property
    def resolution(self) -> float:
        """Effects closer together than this are equal. Values of either sign add to the scale."""
        magnitude = np.abs(self.a).sum() + np.abs(self.c).sum()
        return float(TOLERANCE * magnitude / (self.b.sum() + self.d.sum()))

    @property
    def effect(self) -> float:
        variant, control = self.variant, self.control
        if abs(variant - control) <= self.resolution:
            return 0.0
        if np.array_equal(self.b, self.d):
            return float((self.a - self.c).sum() / self.b.sum())
        return variant - control
