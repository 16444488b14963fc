"""Another tool's results: rows of id, score and family."""

import math
import unicodedata
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.errors import Refusal
from fairtrial.core.scores import ArmScores, Roster
from fairtrial.core.values import Json, dig, is_blank
from fairtrial.load import fields
from fairtrial.load.files import shown
from fairtrial.load.header import Sought
from fairtrial.load.numbers import NumberColumn
from fairtrial.load.records import Records

METRIC = "score"


@dataclass(frozen=True)
class Columns:
    id: str
    score: str
    family: str | None
    """None takes a column named `family` where there is one."""
    arm: str | None

    def sought(self, sheet: str | None) -> Sought:
        needed = [(name,) for name in (self.id, self.score, self.arm) if name]
        return Sought(needed, (self.family or "family",), sheet, "Name one with --sheet NAME.")


class Result(NamedTuple):
    case: str
    score: float | None
    """None where the cell is empty: an error."""
    family: str | None
    arm: str | None


class ResultSet:
    """The rows of several files, lined up by case. Rows that share an id are repeats."""

    def __init__(self, columns: Columns, sheet: str | None = None) -> None:
        self._columns = columns
        self._sought = columns.sought(sheet)
        self._positions: dict[str, int] = {}
        self._families: dict[int, str] = {}
        self._rows: dict[str, tuple[array[int], array[float]]] = {}
        self.lowest = self.highest = 0.0

    def read(self, path: Path, arm: str) -> None:
        """Add a file's rows, to `arm` unless a column names each row's own."""
        records = Records(path, sought=self._sought)
        reader = _RowReader(self._columns, records)
        for number, record in records:
            try:
                self._add(reader.read(record), arm)
            except ValueError as error:
                raise records.refusal(number, str(error)) from None
        if not reader.found:
            raise Refusal(f"{shown(path)} has no rows. An empty file cannot show anything.")
        for flag, column in vars(self._columns).items():
            if column is not None and column not in reader.found:
                raise records.refusal(records.top, reader.no_such_column(flag))

    def extend(self, arm: str, results: Iterable[Result]) -> None:
        """Add rows that were read elsewhere. The arm exists even with none. Raises ValueError."""
        self._rows.setdefault(arm, (array("q"), array("d")))
        for result in results:
            self._add(result, arm)

    @property
    def arms(self) -> list[str]:
        return list(self._rows)

    def scores(self) -> dict[str, ArmScores]:
        ids = list(self._positions)
        roster = Roster(ids, [self._families.get(position) for position in range(len(ids))])
        return {name: self._arm(name, roster) for name in self._rows}

    def _add(self, result: Result, arm: str) -> None:
        case, score, family, own_arm = result
        position = self._positions.setdefault(case, len(self._positions))
        if family and (known := self._families.setdefault(position, family)) != family:
            raise ValueError(
                f'"{case}" is in the family "{family}" here and in "{known}" before. Choose one.'
            )
        if (own_arm or arm) not in self._rows:
            self._rows[own_arm or arm] = array("q"), array("d")
        positions, scores = self._rows[own_arm or arm]
        positions.append(position)
        scores.append(math.nan if score is None else score)
        if score is not None and not self.lowest <= score <= self.highest:
            self.lowest, self.highest = min(self.lowest, score), max(self.highest, score)

    def _arm(self, name: str, roster: Roster) -> ArmScores:
        positions, scores = self._rows[name]
        arm = ArmScores(name, roster, trials=len(scores))
        tally = arm.tally(METRIC)
        for position, score in zip(positions, scores, strict=True):
            if math.isnan(score):
                arm.errors[roster.ids[position]] += 1
                arm.first_error = arm.first_error or f"no score (case {roster.ids[position]})"
            # Below every real score, or 0 where none is negative.
            tally.add(position, 2 * self.lowest if math.isnan(score) else score)
        arm.missing.update(case for case, n in zip(roster.ids, tally.repeats, strict=True) if not n)
        return arm


class _RowReader:
    def __init__(self, columns: Columns, records: Records) -> None:
        self.columns = columns
        self.numbers = NumberColumn("the score", partial(self._scores, records))
        self.found: dict[str, str] = {}
        """The file's spelling of each column that some row had."""
        self.names: list[str] = []
        self._is_table = records.is_table
        self._absent: set[str] = set()

    def read(self, record: dict[str, Json]) -> Result:
        self.names = self.names or list(record)
        family = fields.name("the family", self._cell(self.columns.family or "family", record))
        return Result(
            _same_name(self._required("id", record)),
            _score(self._cell(self.columns.score, record), self.numbers),
            family and _same_name(family),
            self._required("arm", record) if self.columns.arm else None,
        )

    def no_such_column(self, flag: str) -> str:
        return (
            f'no column named "{getattr(self.columns, flag)}". Found: {", ".join(self.names)}. '
            f"Name the right one with --{flag} COLUMN."
        )

    def _scores(self, records: Records) -> Iterator[Json]:
        return (self._cell(self.columns.score, record) for _, record in records)

    def _required(self, flag: str, record: dict[str, Json]) -> str:
        column = getattr(self.columns, flag)
        value = fields.name(column, self._cell(column, record))
        if value is None:
            empty = f'"{column}" is empty. Fill it in, or remove the row.'
            raise ValueError(empty if column in self.found else self.no_such_column(flag))
        return value

    def _cell(self, column: str, record: dict[str, Json]) -> Json:
        if (spelling := self.found.get(column, column)) in record:
            self.found[column] = spelling
            return record[spelling]
        if column in self._absent:
            return None
        key = fields.column_key(column)
        spelling = next((name for name in record if fields.column_key(name) == key), column)
        try:
            value = record[spelling] if spelling in record else dig(record, spelling)
        except LookupError:
            if self._is_table:  # Its rows all have the same columns, so one search is enough.
                self._absent.add(column)
            return None
        self.found[column] = spelling
        return value


def _same_name(name: str) -> str:
    """Two tools may write one id as 7 and 7.0, or with its accents stored in two ways."""
    if name.endswith(".0") and name[:-2].isdecimal():
        return name[:-2]
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def _number(value: Json, numbers: NumberColumn) -> float:
    """NaN where it is none."""
    # Nearly every score is plain. Only one shaped like 1.250 needs a look at its column.
    if not isinstance(value, str) or value[-4:-3] != "." or value[0] == "0":
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
    if (word := fields.VERDICTS.get(str(value).strip().lower())) is not None:
        return float(word)
    return math.nan if (number := numbers.read(str(value))) is None else number


def _score(value: Json, numbers: NumberColumn) -> float | None:
    score = _number(value, numbers)
    if not math.isfinite(score):
        if is_blank(value):
            return None
        raise ValueError(
            f"the score is {fields.quoted(value)}. Write a number such as 0.5, or true or false; "
            "leave it empty for a trial that ended in an error."
        )
    return score
