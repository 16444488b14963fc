"""US social security numbers. Well-known samples count, since test cases plant them."""

import re
from collections.abc import Iterator

from fairtrial.detect import context
from fairtrial.detect.context import LEFT, RIGHT
from fairtrial.detect.hits import SSN, Hit, Span

_GROUPED = re.compile(
    rf"{LEFT}(?:\d{{3}} ?([-.]) ?\d\d ?\1 ?\d{{4}}"
    rf"|(?<!\d )(?<!\+)\d{{3}} {{1,3}}\d\d {{1,3}}\d{{4}}(?! \d{{2,4}}\b(?![-/]))){RIGHT}",
    re.A,
)
_NINE_DIGITS = re.compile(rf"{LEFT}\d(?:[ .-]{{0,3}}\d){{8}}{RIGHT}", re.A)
_NEVER_ISSUED = re.compile(r"000|666|...00|.....0000")
_NAME = r"(?:ssns?|ss#|social[ -]security|social(?= is|:)|tax(?:payer)? id|i?tin)"
_CUE_BEFORE = re.compile(rf"\b{_NAME}(?![a-z])[^\d!?]{{0,40}}\Z")
_CUE_AFTER = re.compile(rf"[ (]{{1,3}}(?:(?:is|as) \w+ )?{_NAME}\b(?!:)")


def ssns(text: str) -> Iterator[Span]:
    for shape in (_GROUPED, _NINE_DIGITS):
        for match in shape.finditer(text):
            if _is_ssn(text, match):
                yield Span(*match.span(), Hit(SSN, context.digits_of(match[0])))


def _is_ssn(text: str, match: re.Match[str]) -> bool:
    start, end = match.span()
    before = context.words_before(text, start)
    if _CUE_BEFORE.search(before) or _CUE_AFTER.match(context.words_after(text, end)):
        convincing = match[0].strip("0- ") != ""
    else:
        convincing = (
            match.re is _GROUPED
            and not _NEVER_ISSUED.match(context.digits_of(match[0]))
            and not context.inside_an_id(text, start, end)
        )
    return convincing and not context.names_a_thing(before, match[0])
