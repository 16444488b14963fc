"""The numbers and dates of a corpus, rewritten in the one spelling that the rest expects."""

import logging
from collections.abc import Sequence

from fairtrial.core.values import Json, is_blank
from fairtrial.load.dates import DateColumn
from fairtrial.load.fields import quoted
from fairtrial.load.numbers import NumberColumn
from fairtrial.load.records import Records

log = logging.getLogger("fairtrial")

NUMBERS = ("weight", "waited_minutes")
DATE = "received_at"

Rows = Sequence[tuple[int, dict[str, Json]]]


def respell(rows: Rows, records: Records) -> None:
    """In place, and a column at a time, since one cell may settle how another is read."""
    for name in NUMBERS:
        _numbers([row for row in rows if isinstance(row[1].get(name), str)], name, records)
    tickets = [(n, r["input"]) for n, r in rows if isinstance(r.get("input"), dict)]
    holders = [*rows, *(ticket for ticket in tickets if "body" in ticket[1])]
    _dates([row for row in holders if not is_blank(row[1].get(DATE))], records)


def _numbers(rows: Rows, name: str, records: Records) -> None:
    cells = [record[name] for _, record in rows]
    column = NumberColumn(name, lambda: cells)
    for number, record in rows:
        with records.at(number):
            if (value := column.read(record[name])) is not None:
                record[name] = value


def _dates(rows: Rows, records: Records) -> None:
    column, unread = DateColumn(DATE, [record[DATE] for _, record in rows]), []
    for number, record in rows:
        with records.at(number):
            if day := column.read(record[DATE]):
                record[DATE] = day
            else:
                unread.append(f"{records.where(number)}: {DATE} is {quoted(record[DATE])}")
    if unread:
        log.warning("%s, which is not read as a date. Write it as YYYY-MM-DD.", unread[0])
