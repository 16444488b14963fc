"""A column of numbers, whose other cells say whether 1,250 is above a thousand."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import islice

from fairtrial.core.numerals import readings
from fairtrial.core.values import Json
from fairtrial.load.fields import quoted

WITNESSES = 1000

_readings = lru_cache(maxsize=2**14)(readings)  # A long column of scores has few different ones.


class NumberColumn:
    def __init__(self, name: str, cells: Callable[[], Iterable[Json]]) -> None:
        """`cells` is called only if some value could be read in two ways."""
        self.name = name
        self._cells = cells

    def read(self, text: str) -> float | None:
        """None where it is no number. Raises ValueError where it could be two."""
        found = _readings(text)
        if len(set(found.values())) < 2:
            return next(iter(found.values()), None)
        if len(self._marks) == 1:
            return found[min(self._marks)]
        if "." in text and not self._marks:
            return found["."]
        low, high = sorted(found.values())
        raise ValueError(
            f"{self.name} is {quoted(text)}, which could be {low:g} or {high:g}, and the rest of "
            "the column does not say which. Write it with a decimal point and no thousands mark."
        )

    @cached_property
    def _marks(self) -> set[str]:
        found = (_readings(cell) for cell in self._cells() if isinstance(cell, str))
        return set(islice((min(marks) for marks in found if len(marks) == 1), WITNESSES))
