"""Names as consecutive numbers, so that arrays can stand in for them."""

from collections import defaultdict
from itertools import count
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[np.int64]


class Numbering:
    """Gives each name the next number when it is first seen."""

    def __init__(self, *first: str) -> None:
        self.names = list(first)
        self._numbers: dict[str, int] = {}

    def number(self, name: str) -> int:
        known, names = self._numbers, self.names
        if len(known) < len(names):  # Those that came in bulk.
            known.update(zip(names[len(known) :], count(len(known))))
        if (number := known.setdefault(name, len(names))) == len(names):
            names.append(name)
        return number

    def numbers(self, names: list[str]) -> Integers:
        if names == self.names:  # Files often share their order.
            return np.arange(len(names), dtype=np.int64)
        every = np.array(self.names + names, dtype=object)
        first = _first_with_same_hash(every)
        is_first = first == np.arange(len(every))
        if (every[~is_first] != every[first[~is_first]]).any():  # Two names share a hash.
            return np.fromiter(map(self.number, names), np.int64)
        before, self.names = len(self.names), every[is_first].tolist()
        return (np.cumsum(is_first, dtype=np.int64) - 1)[first[before:]]


def _first_with_same_hash(names: NDArray[np.object_]) -> NDArray[np.intp]:
    """By sorting: a dict of a million names misses the cache at every step."""
    hashes = np.fromiter(map(hash, names), np.int64, len(names))
    order = np.argsort(hashes)
    ranked = hashes[order]
    starts_run = np.append(True, ranked[1:] != ranked[:-1])
    first = np.empty_like(order)
    first[order] = np.minimum.reduceat(order, np.flatnonzero(starts_run))[np.cumsum(starts_run) - 1]
    return first


class Labels:
    """A column in which names recur, with each held only once."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = defaultdict(count().__next__)
        self._parts: list[Integers] = []

    def __bool__(self) -> bool:
        return bool(self._parts)

    def extend(self, names: list[str]) -> None:
        self._parts.append(np.fromiter(map(self._numbers.__getitem__, names), np.int64))

    def numbered_by(self, numbering: Numbering) -> Integers:
        return numbering.numbers(list(self._numbers))[np.concatenate(self._parts)]
