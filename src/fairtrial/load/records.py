"""Any supported file as a stream of records that know where they came from."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.errors import Refusal
from fairtrial.core.values import Json
from fairtrial.load.fields import quoted
from fairtrial.load.files import read_text, shown
from fairtrial.load.tables import read_table
from fairtrial.load.yaml import parse_yaml

Rows = Iterator[tuple[int, Json]]

_BETWEEN_ITEMS = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Records:
    path: Path
    content: bytes | None = None
    """Read in place of the file."""

    @property
    def is_table(self) -> bool:
        """In a table every value is text, and an empty cell means that there is none."""
        return self._reader is read_table

    def __iter__(self) -> Iterator[tuple[int, dict[str, Json]]]:
        for number, record in self._reader(read_text(self.path, self.content), self.path):
            if not isinstance(record, dict):
                raise self.refusal(
                    number,
                    f"found {quoted(record)}. Write an object with named fields.",
                )
            yield number, record

    def where(self, number: int) -> str:
        return f"{shown(self.path)}, {'row' if self.is_table else 'line'} {number}"

    def refusal(self, number: int, message: str) -> Refusal:
        return Refusal(f"{self.where(number)}: {message}")

    @property
    def _reader(self) -> Callable[[str, Path], Rows]:
        if reader := _READERS.get(self.path.suffix.lower()):
            return reader
        raise Refusal(
            f"{shown(self.path)}: cannot tell this file's format from its name. "
            f"Save it as one of: {', '.join(_READERS)}."
        )


def _no_repeated_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    record = dict(pairs)
    if len(record) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f'the key "{max(keys, key=keys.count)}" appears twice')
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_no_repeated_keys)


def parse_json(text: str, path: Path, line: int = 1, advice: str = "") -> Json:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line, problem = line + error.lineno - 1, f"{error.msg} (column {error.colno})"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise Refusal(f"{shown(path)}, line {line}: not valid JSON: {problem}. {advice}".strip())


def _json_lines(text: str, path: Path) -> Rows:
    # Not splitlines(): U+2028 and its kin are ordinary characters inside a JSON string.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield number, parse_json(line, path, number, "Write one whole object on each line.")


def _json(text: str, path: Path) -> Rows:
    if not text.strip():
        return
    data = parse_json(text, path, advice="For one object on each line, name the file .jsonl.")
    records = _listed(data, path)
    opening = re.search(r"\[" if records is data else r'"cases"\s*:\s*\[', text)
    offset, line, counted = opening.end() if opening else len(text), 1, 0
    for record in records:
        offset = gap.end() if (gap := _BETWEEN_ITEMS.match(text, offset)) else offset
        line, counted = line + text.count("\n", counted, offset), offset
        yield line, record
        with suppress(ValueError):  # A nested "cases" key can only mislead the line numbers.
            offset = _DECODER.raw_decode(text, offset)[1]


def _yaml(text: str, path: Path) -> Rows:
    document = parse_yaml(text, path)
    records = _listed(document.data or [], path)
    parent = () if records is document.data else ("cases",)
    for index, record in enumerate(records):
        yield document.line(*parent, index), record


def _listed(data: Json, path: Path) -> list[Json]:
    records = data.get("cases") if isinstance(data, dict) else data
    if not isinstance(records, list):
        raise Refusal(f'{shown(path)}, line 1: expected a list, or an object with a "cases" list.')
    return records


_READERS: dict[str, Callable[[str, Path], Rows]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".csv": read_table,
    ".tsv": read_table,
}
