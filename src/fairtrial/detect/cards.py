"""Payment card numbers: the Luhn check, and a prefix and length that some issuer uses."""

import re
from collections.abc import Iterator

from fairtrial.detect import context
from fairtrial.detect.context import LEFT, RIGHT
from fairtrial.detect.hits import CARD, Hit, Span

_GAP = r"(?:\s{1,3}| ?[-._] ?)"
# Each shape is tried by itself, so that an expiry date or a CVV next to a card cannot hide it.
_SHAPES = [
    re.compile(rf"{LEFT}(?:{shape}){RIGHT}", re.A)
    for shape in (
        r"\d{12,19}",
        rf"\d{{4}}(?:{_GAP}\d{{4}}){{3}}",
        rf"\d{{4}}(?:{_GAP}\d{{4}}){{2,3}}{_GAP}\d{{1,3}}",
        rf"\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}",
        r"(?<!\d )\d(?: {0,2}\d){11,18}(?! \d)",
        r"\d(?: ?[-.] ?\d){12,18}",
    )
]
_IN_FOURS = _SHAPES[1:4]
_ISSUED = re.compile(
    r"""4\d{12}(?:\d{3}){0,2}                                   # Visa
      | (?:5[1-5]|220|22[2-9]|2[3-6]|27[0-2])\d*(?<=^\d{16})    # Mastercard, Mir
      | 3[47]\d{13}                                             # American Express
      | 3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?                      # Diners Club
      | (?:35|6[0-7]|5[06-8]|8[12])\d{14}(?:\d{3})?             # JCB, Discover, UnionPay, Maestro
    """,
    re.X,
)
# Rarer ranges and lengths, which too many other numbers share, count only when called a card.
_RARE = re.compile(r"[2-6]\d{11,18}|1\d{14}")
_CUE = re.compile(r"\b(?:cards?|cc|pan|visa|mastercard|amex|maestro|credit|debit)\b")
_EXPIRY = r" (?:0[1-9]|1[0-2])[23]\d\b(?! \d{4})"
# One to three more groups. Four would be another card.
_MORE_GROUPS = re.compile(rf"(?!{_EXPIRY})(?: \d{{4}}\b){{1,3}}+(?! \d{{4}})")
# Not the end of some other number, such as a phone's.
_EARLIER_GROUPS = re.compile(r"(?<!\d)(?<!\d{3}[ .-])(?:\d{4} ){1,3}\Z")


def cards(text: str) -> Iterator[Span]:
    for shape in _SHAPES:
        start = 0
        while match := shape.search(text, start):
            if found := _is_card(text, match):
                yield Span(*match.span(), Hit(CARD, context.digits_of(match[0])))
            # A near miss may have begun in the last group of the number before the card.
            start = match.end() if found or shape not in _IN_FOURS else match.start() + 4


def _is_card(text: str, match: re.Match[str]) -> bool:
    digits = context.digits_of(match[0])
    issued = _ISSUED.fullmatch(digits)
    if not (issued or _RARE.fullmatch(digits)) or not _passes_luhn(digits):
        return False
    start, end = match.span()
    before = context.words_before(text, start)
    if context.names_a_thing(before, match[0]):
        return False
    # Parcel numbers are longer runs of the same four-digit groups.
    in_longer_run = not match[0].isdigit() and (
        _MORE_GROUPS.match(text, end) or _EARLIER_GROUPS.search(before)
    )
    if context.inside_an_id(text, start, end):
        return bool(issued and _CUE.search(before[-12:]))
    if issued and not in_longer_run:
        return True
    return bool(_CUE.search(before) or _CUE.search(context.words_after(text, end)[:24]))


def _passes_luhn(digits: str) -> bool:
    from stdnum import luhn

    return bool(luhn.is_valid(digits))
