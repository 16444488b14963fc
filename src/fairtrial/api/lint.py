"""`fairtrial lint`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from pydantic import ValidationError

from fairtrial.api.boundary import boundary
from fairtrial.checks.oracle import answer_key
from fairtrial.core.cases import Case
from fairtrial.core.errors import Refusal, suggest
from fairtrial.core.flaws import Flaw, LintReport
from fairtrial.core.settings import CorpusSettings
from fairtrial.detect.mask import Masker
from fairtrial.linting.review import flaws
from fairtrial.load.cases import check_unique, load_cases
from fairtrial.render.masking import masked

Columns: TypeAlias = str | list[str] | dict[str, str] | None

EXPERIMENT_ADVICE = "Name the right ones in the experiment file"


def lint(corpus: str | os.PathLike[str], **columns: Columns) -> LintReport:
    """Find what makes a corpus easier to memorise than to learn.

    `columns` are the keys of an experiment's `corpus:`, as in `input="text", expected="intent"`.
    Raises `Refusal` for a file that cannot be read as cases.
    """
    with boundary():
        cases = _read(Path(corpus), _settings(os.fspath(corpus), columns))
        private = {string for case in cases for string in case.private}
        return masked(LintReport(findings(cases, private)), private)


def findings(cases: Sequence[Case], private: Iterable[str]) -> tuple[Flaw, ...]:
    """For the user's own cases. They cannot change our attacks."""
    return flaws([case for case in cases if not case.builtin], answer_key, Masker(private))


def _settings(path: str, columns: dict[str, Columns]) -> CorpusSettings:
    known = [name for name in CorpusSettings.model_fields if name != "path"]
    for name in columns:
        if name not in known:
            raise Refusal(f'"{name}" is no field of a case. {suggest(name, known)}')
    try:
        return CorpusSettings.model_validate({"path": path, **columns})
    except ValidationError as error:
        first = error.errors()[0]
        where = first["loc"][0] if first["loc"] else "input"
        raise Refusal(f"{where}: {first['msg'].removeprefix('Value error, ')}.") from None


def _read(path: Path, settings: CorpusSettings) -> list[Case]:
    try:
        cases = load_cases(path, settings, "corpus")
    except Refusal as refusal:
        problem, advised, _ = str(refusal).partition(EXPERIMENT_ADVICE)
        if not advised:
            raise
        raise Refusal(f"{problem}Name the right ones, as in:  --input COL --expected COL") from None
    check_unique(cases)
    return cases
