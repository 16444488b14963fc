"""The row under a table that holds its sum or its average."""

import re
from collections.abc import Sequence
from itertools import product

from fairtrial.core.numerals import readings
from fairtrial.load.fields import VERDICTS

LABEL = re.compile(
    r"\s*(?:(?:grand )?totals?|sum|average|avg|mean|overall|pass rate)(?: score)?:?\s*", re.I
)


def looks_like_total(cells: Sequence[str]) -> bool:
    if not LABEL.fullmatch(cells[0] or next(filter(None, cells))):
        return False
    _, *others = filter(str.strip, cells)
    return bool(others) and all(map(readings, others))


def adds_up(total: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether some figure is its column's sum or mean. A case may be called "total" too."""
    for (index, cell), mark in product(enumerate(total), ".,"):
        above = (_number(row[index], mark) for row in rows if index < len(row))
        column = [number for number in above if number is not None]
        if len(column) > 1 and (figure := _number(cell, mark)) is not None:
            sums = sum(column), sum(column) / len(column)
            if any(abs(figure - exact) <= _rounding(cell) for exact in sums):
                return True
    return False


def _number(cell: str, mark: str) -> float | None:
    return readings(cell).get(mark, VERDICTS.get(cell.strip().lower()))


def _rounding(cell: str) -> float:
    decimals = len(match[1]) if (match := re.search(r"[.,](\d+)\D*$", cell)) else 0
    decimals += 2 * ("%" in cell)
    return max(0.51 * 0.1**decimals if decimals else 0, 1e-9)
