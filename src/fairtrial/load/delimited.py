"""CSV and TSV."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from fairtrial.core import limits
from fairtrial.core.errors import Refusal
from fairtrial.load.files import check_lines, shown
from fairtrial.load.header import HEAD_ROWS, Row, Sought, find_header
from fairtrial.load.tables import QUOTING, Numbered, Table

DELIMITERS = ",;\t"
SAMPLE = 2**18
PIECE = 2**16
# Excel takes the delimiter from such a first line.
DECLARED = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*(?:\r\n?|\n)', re.IGNORECASE)


class Dialect(NamedTuple):
    delimiter: str
    is_spaced: bool = False
    """Typed with a space after each delimiter."""


def read_delimited(text: str, path: Path, sought: Sought) -> Table:
    text = text.replace("\n\ufeff", "\n")  # Files that were joined each bring their own mark.
    check_lines(text, path)
    dialect = dialect_of(text, path, sought)
    rows, raw = partial(_rows, text, dialect, path), partial(cells_of, text, dialect)
    return Table(shown(path), rows, sought, raw=raw)


def dialect_of(text: str, path: Path, sought: Sought) -> Dialect:
    """The one under which the header has most of the columns, and the rows agree with it."""
    choices = DELIMITERS[::-1] if path.suffix.lower() == ".tsv" else DELIMITERS
    if declared := DECLARED.match(text):
        choices = declared[1]
    heads = {choice: _head(text[:SAMPLE], Dialect(choice), path) for choice in choices}
    headers = {choice: find_header(head, sought) for choice, head in heads.items()}

    def fit(choice: str) -> tuple[int, int, int]:
        names = headers[choice].cells
        alike = sum(len(row.cells) == len(names) > 1 for row in heads[choice])
        return sought.matches(names), alike, len(names)

    delimiter = max(choices, key=fit)
    later = headers[delimiter].cells[1:]
    return Dialect(delimiter, any(later) and all(name[:1] in " " for name in later))


def cells_of(text: str, dialect: Dialect) -> Iterator[list[str]]:
    """Every row, empty or not. Raises csv.Error."""
    csv.field_size_limit(limits.MAX_LINE)
    declared = DECLARED.match(text)  # Excel shows no row for it.
    lines = chain.from_iterable(_pieces(text, declared.end() if declared else 0))
    return csv.reader(
        lines, delimiter=dialect.delimiter, skipinitialspace=dialect.is_spaced, strict=True
    )


def _pieces(text: str, start: int) -> Iterator[io.StringIO]:
    """Whole lines, some at a time: a StringIO takes four bytes for each character."""
    while start < len(text):
        end = text.find("\n", start + PIECE) + 1 or len(text)
        yield io.StringIO(text[start:end], newline="")
        start = end


def _head(text: str, dialect: Dialect, path: Path) -> list[Row]:
    head = []
    with suppress(Refusal):  # A wrong delimiter, or the end of the sample, breaks the quoting.
        for row in islice(_rows(text, dialect, path), HEAD_ROWS):
            head.append(Row(*row))
    return head


def _rows(text: str, dialect: Dialect, path: Path) -> Iterator[Numbered]:
    number = 0
    try:
        for number, cells in enumerate(cells_of(text, dialect), 1):
            if "".join(cells).strip():
                yield number, cells
    except csv.Error as error:
        if "field limit" in str(error):
            raise Refusal(
                f"{shown(path)}, row {number + 1}: a cell is over {limits.size(limits.MAX_LINE)}. "
                "Close its quote, or shorten it."
            ) from None
        raise Refusal(
            f"{shown(path)}, row {number + 1}: a quote is not closed where it should be ({error}). "
            + QUOTING
        ) from None
