"""International bank account numbers."""

import re
from collections.abc import Iterator

from fairtrial.detect.hits import IBAN, Hit, Span

# A lookahead, so that a false start cannot swallow the IBAN that follows it.
_CANDIDATE = re.compile(
    r"(?<![A-Za-z0-9])(?=([A-Za-z]{2} ?\d\d(?:(?: {1,3}|[-.])?[A-Za-z0-9]){11,30}))", re.A
)
_GROUP = re.compile(r"[A-Za-z0-9]+")
# Every national format has a run of digits soon after its bank code; prose and ids rarely do.
_PLAUSIBLE = re.compile(r"[A-Z]{2}\d\d[A-Z0-9]{0,6}?\d{2}")
_SHORTEST = 15


def ibans(text: str) -> Iterator[Span]:
    for match in _CANDIDATE.finditer(text):
        # The candidate may run on into the next words, so try each place where it could end.
        number = ""
        for group in _GROUP.finditer(text, match.start(), match.end(1) + 1):
            number += group[0].upper()
            if len(number) >= _SHORTEST and _is_iban(number):
                yield Span(match.start(), group.end(), Hit(IBAN, number))
                break


def _is_iban(number: str) -> bool:
    if not _PLAUSIBLE.match(number):
        return False
    # The checksum first: it turns away 96 candidates in 97 without loading the registry.
    if int("".join(str(int(char, 36)) for char in number[4:] + number[:4])) % 97 != 1:
        return False
    from stdnum import iban

    # Made-up numbers often fail a country's own check digits, and are leaks all the same.
    return bool(iban.is_valid(number, check_country=False))
