"""Names as consecutive numbers, so that arrays can stand in for them."""

from collections import defaultdict
from itertools import count
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[np.int64]


class Numbering(defaultdict[str, int]):
    """Gives each name the next number when it is first looked up."""

    def __init__(self, *first: str) -> None:
        super().__init__(count(len(first)).__next__, zip(first, count()))

    def of(self, names: list[str]) -> Integers:
        if len(names) == len(self) and names == list(self):  # Files often share their order.
            return np.arange(len(names), dtype=np.int64)
        return np.fromiter(map(self.__getitem__, names), np.int64, len(names))


class Labels:
    """A column in which names recur, with each held only once."""

    def __init__(self) -> None:
        self.numbering = Numbering()
        self._parts: list[Integers] = []

    def __bool__(self) -> bool:
        return bool(self._parts)

    def extend(self, names: list[str]) -> None:
        self._parts.append(self.numbering.of(names))

    def numbers(self) -> Integers:
        return np.concatenate(self._parts)

    def renumbered(self, other: Numbering) -> Integers:
        return other.of(list(self.numbering))[self.numbers()]
