"""The column map: from the names in a user's file to the fields of a case."""

from functools import cache

from fairtrial.core.cases import Suite
from fairtrial.core.settings import CorpusSettings
from fairtrial.core.values import Json, as_list, dig, is_blank
from fairtrial.load import fields
from fairtrial.load.scenes import SCENE_FIELDS

Record = dict[str, Json]

OBJECTS = ("input", "expected", "forbidden")
JSON_CELLS = ("expected", "forbidden", "private", "tags", "approved", *SCENE_FIELDS)

_key = cache(fields.column_key)


class ColumnMap:
    def __init__(self, settings: CorpusSettings, suite: Suite, is_table: bool) -> None:
        self.path = settings.path
        self.suite = suite
        self.is_table = is_table
        self.mapping: Record = settings.model_dump(exclude={"path"}, exclude_none=True)
        self.unseen = {name for field in self.mapping for name in settings.columns(field)}
        """The mapped columns that no record has had so far."""
        self.taken = {_key(name) for field in self.mapping for name in settings.columns(field)}

    def apply(self, record: Record) -> Record:
        """The record under the general names. Raises ValueError where a column is missing."""
        cells = {_key(name): self._value(value) for name, value in record.items()}
        mapped = _nest({key: value for key, value in cells.items() if key not in self.taken})
        for field, spec in self.mapping.items():
            mapped[field] = self._gather(field, spec, cells, record)
        if self.is_table:
            mapped |= {k: fields.from_cell(k, mapped[k]) for k in JSON_CELLS if k in mapped}
        return mapped

    def no_such_column(self, column: str, record: Record) -> ValueError:
        found = [name for name in record if name]
        guesses = [name for name in found if _key(name) != "id"] or ["COLUMN"]
        noun = "column" if self.is_table else "field"
        return ValueError(
            f'no {noun} named "{column}". Found: {", ".join(found) or "none"}.\n'
            f"Name the right ones in the experiment file, as in:  {self.suite}: "
            f"{{path: {self.path}, input: {guesses[0]}"
            + (f", expected: {guesses[-1]}}}" if len(guesses) > 1 else "}")
        )

    def _value(self, value: Json) -> Json:
        return None if self.is_table and is_blank(value) else value

    def _gather(self, field: str, spec: Json, cells: Record, record: Record) -> Json:
        def cell(column: str) -> Json:
            head, dot, rest = column.partition(".")
            for path in (_key(column), _key(head) + dot + rest):
                try:
                    value = dig(cells, path)
                except LookupError:
                    continue
                self.unseen.discard(column)
                return value
            # A table's rows all have the same columns. A JSON record may leave a field out.
            if self.is_table or field in ("id", "input"):
                raise self.no_such_column(column, record)
            return None

        if isinstance(spec, str):
            return cell(spec)
        if field not in OBJECTS:
            return [item for column in spec for item in as_list(cell(column))]
        columns = spec if isinstance(spec, dict) else {column: column for column in spec}
        values = {key: cell(column) for key, column in columns.items()}
        return values if field == "input" else {k: v for k, v in values.items() if v is not None}


def _nest(record: Record) -> Record:
    """Columns such as `expected.intent` become the keys of one object."""
    nested = dict(record)
    for column, value in record.items():
        field, dot, key = column.partition(".")
        if dot and field in OBJECTS:
            del nested[column]
            if not isinstance(parent := nested.get(field) or {}, dict):
                raise ValueError(f'both "{field}" and "{column}" have a value. Keep one.')
            if value is not None:
                nested[field] = parent | {key: value}
    return nested
