"""CSV and TSV."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from fairtrial.core.errors import Refusal
from fairtrial.load.files import shown

DELIMITERS = ",;\t"
MAX_CELL = 2**31 - 1
QUOTING = (
    "Put quotes around a cell that holds a comma, and double the quotes inside it: "
    '"{""a"":1,""b"":2}"'
)


def read_table(text: str, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that holds something, by header, with its number as a spreadsheet shows it."""
    header: list[str] = []
    for number, cells in _rows(text, path):
        if not header:
            header = _header(path, number, cells)
        elif len(cells) == len(header):
            yield number, dict(zip(header, cells, strict=True))
        elif any(cell.strip() for cell in cells[len(header) :]):
            raise Refusal(
                f"{shown(path)}, row {number}: {len(cells)} cells under {len(header)} headers. "
                + QUOTING
            )
        else:
            yield number, dict(zip(header, cells + [""] * len(header), strict=False))


def _rows(text: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_CELL)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter_of(text), strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if "".join(cells).strip():
                yield number, cells
    except csv.Error as error:
        raise Refusal(
            f"{shown(path)}, row {number + 1}: a quote is not closed where it should be ({error}). "
            + QUOTING
        ) from None


def delimiter_of(text: str) -> str:
    header = text[:65_536].lstrip().partition("\n")[0]
    unquoted = "".join(header.split('"')[::2])
    return max(DELIMITERS, key=unquoted.count)


def _header(path: Path, number: int, cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    for name, times in Counter(names).items():
        if name and times > 1:
            raise Refusal(
                f'{shown(path)}, row {number}: two columns are named "{name}". Rename one.'
            )
    return names
