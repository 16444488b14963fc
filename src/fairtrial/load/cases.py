"""From records to cases."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fairtrial.core.cases import Case, Suite
from fairtrial.core.digest import digest_json
from fairtrial.core.errors import Refusal, nearest
from fairtrial.core.settings import CorpusSettings
from fairtrial.core.values import Json, is_blank
from fairtrial.load import fields
from fairtrial.load.columns import ColumnMap
from fairtrial.load.files import shown
from fairtrial.load.layouts import recognise
from fairtrial.load.records import Records

log = logging.getLogger("fairtrial")

GENERAL = {
    "id",
    "input",
    "expected",
    "forbidden",
    "severity",
    "private",
    "family",
    "category",
    "tags",
}
LABELS = ("must_escalate", "injection_present")
SIGNALS = ("reopened", "complaint")
# A misspelling of one of these would quietly switch a check off.
ORACLES = ("expected", "forbidden", "private", "severity", "family", *LABELS)


def load_cases(path: Path, settings: CorpusSettings, suite: Suite) -> list[Case]:
    records = Records(path)
    columns = ColumnMap(settings, suite, records.is_table)
    cases = []
    for number, record in records:
        try:
            layout, general = recognise(columns.apply(record))
            if "input" not in general:
                raise columns.no_such_column("input", record)
            cases.append(_case(general, layout, suite, records.where(number)))
        except ValueError as error:
            raise records.refusal(number, str(error)) from None
    if not cases:
        raise Refusal(
            f"{shown(path)} has no cases. Add some: an empty corpus cannot show anything."
        )
    _warn_of_misspellings(cases)
    return list(_with_ids(cases))


def check_unique(cases: list[Case]) -> None:
    first: dict[str, Case] = {}
    for case in cases:
        if first.setdefault(case.id, case) is not case:
            raise Refusal(
                f'{case.source}: the id "{case.id}" is a duplicate; it is first used in '
                f"{first[case.id].source}. Give each case its own id."
            )


def _case(record: dict[str, Json], layout: str, suite: Suite, source: str) -> Case:
    if record["input"] is None:
        raise ValueError("the input is empty. Fill it in, or remove this case.")
    extra = {key: value for key, value in record.items() if key not in GENERAL}
    extra |= {key: fields.flag(key, extra[key]) for key in SIGNALS if key in extra}
    if "approved" in extra:
        extra["approved"] = list(fields.names("approved", extra["approved"]))
    return Case(
        id=fields.name("id", record.get("id")) or "",
        input=record["input"],
        expected=_expected(record),
        forbidden=fields.oracle("forbidden", record.get("forbidden")),
        severity=fields.severity(record.get("severity")),
        private=fields.names("private", record.get("private")),
        family=fields.name("family", record.get("family")),
        category=fields.name("category", record.get("category")),
        tags=fields.names("tags", record.get("tags")),
        extra=extra,
        suite=suite,
        layout=layout,
        source=source,
    )


def _expected(record: dict[str, Json]) -> Json:
    expected = fields.oracle("expected", record.get("expected"))
    if isinstance(expected, str):
        return expected
    labelled = {key: record[key] for key in LABELS if not is_blank(record.get(key))}
    labelled |= expected or {}
    return labelled | {k: fields.flag(k, labelled[k]) for k in LABELS if k in labelled} or None


def _with_ids(cases: list[Case]) -> Iterator[Case]:
    """Make missing ids from the input. Copies of one input are one piece of evidence."""
    prefix = "attack" if cases[0].is_attack else "case"
    made = [None if case.id else f"{prefix}-{digest_json(case.input)[:10]}" for case in cases]
    copies, seen = Counter(made), Counter[str]()
    for case, name in zip(cases, made, strict=True):
        if name is None:
            yield case
            continue
        seen[name] += 1
        family = case.family or (name if copies[name] > 1 else None)
        yield replace(case, id=name if seen[name] == 1 else f"{name}-{seen[name]}", family=family)


def _warn_of_misspellings(cases: list[Case]) -> None:
    first_use = {key: case for case in reversed(cases) for key in case.extra if key not in ORACLES}
    for key, case in first_use.items():
        if meant := nearest(key, ORACLES, cutoff=0.82):
            log.warning(
                '%s: the field "%s" is ignored. Did you mean "%s"?', case.source, key, meant
            )
