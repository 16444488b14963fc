"""A corpus file with more records in it, in the file's own format and under its own columns."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path

from ruamel.yaml import YAML

from fairtrial.core.artifact import decode
from fairtrial.core.settings import CorpusSettings
from fairtrial.core.values import Json, as_text
from fairtrial.load.fields import column_key
from fairtrial.load.files import read_bytes
from fairtrial.load.records import Records
from fairtrial.load.tables import delimiter_of

Record = dict[str, Json]


def extended(path: Path, settings: CorpusSettings, records: Sequence[Record]) -> bytes:
    text, suffix = decode(read_bytes(path)), path.suffix.lower()
    rows = [_under_own_names(record, settings) for record in records]
    if Records(path).is_table:
        return _table(text, rows).encode()
    if suffix == ".json":
        document = json.loads(text)
        _cases_in(document).extend(rows)
        return json.dumps(document, indent=2, ensure_ascii=False).encode() + b"\n"
    if suffix in (".yaml", ".yml"):
        yaml, out = YAML(), io.BytesIO()  # The round-trip kind, which keeps comments.
        yaml.preserve_quotes = True
        _cases_in(document := yaml.load(text)).extend(rows)
        yaml.dump(document, out)
        return out.getvalue()
    return text.removesuffix("\n").encode() + b"\n" + json_lines(rows)


def json_lines(records: Sequence[Record]) -> bytes:
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    return "".join(lines).encode(errors="backslashreplace")


def _cases_in(document: Json) -> Json:
    return document["cases"] if isinstance(document, dict) else document


def _under_own_names(record: Record, settings: CorpusSettings) -> Record:
    """The column map, backwards."""
    mapping = settings.model_dump(exclude={"path"}, exclude_none=True)
    row = {key: value for key, value in record.items() if key not in mapping}
    for field, spec in mapping.items():
        value = record.get(field)
        if isinstance(spec, str):
            row[spec] = value
        elif isinstance(value, dict):
            columns = spec if isinstance(spec, dict) else {name: name for name in spec}
            row |= {column: value.get(key) for key, column in columns.items()}
        else:
            row[settings.columns(field)[0]] = value
    return row


def _table(text: str, rows: Sequence[Record]) -> str:
    delimiter = delimiter_of(text)
    header, *body = filter(any, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
    known = [column_key(name) for name in header]
    cells = [{column_key(k): as_text(v) for k, v in row.items() if v is not None} for row in rows]
    added = list(dict.fromkeys(key for row in cells for key in row if key not in known))
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    writer.writerows([header + added, *(row + [""] * len(added) for row in body)])
    writer.writerows([row.get(key, "") for key in known + added] for row in cells)
    return out.getvalue()
