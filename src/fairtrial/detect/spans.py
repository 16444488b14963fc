"""Running the detectors over each reading of a text, and placing what they find."""

import re
from collections.abc import Callable, Iterable, Iterator

from fairtrial.detect.fold import View
from fairtrial.detect.hits import Span
from fairtrial.detect.keys import keys
from fairtrial.detect.passwords import passwords

_SEVEN_DIGITS = re.compile(r"[0-9](?:[\s()./_-]{0,4}[0-9]){6}")


def personal(text: str) -> Iterator[Span]:
    """The surest kinds come first, since the first of two equal stretches is kept."""
    # Their patterns are slow to compile, and many runs never meet an address or a long number.
    if "@" in text or any(map(text.lower().__contains__, ("[at]", "(at)", " dot "))):
        from fairtrial.detect.emails import emails

        yield from emails(text)
    if _SEVEN_DIGITS.search(text):
        from fairtrial.detect import cards, ibans, phones, ssns

        for detector in (ibans.ibans, cards.cards, ssns.ssns, phones.phones):
            yield from detector(text)


def secret(text: str) -> Iterator[Span]:
    yield from keys(text)
    yield from passwords(text)


def find(detector: Callable[[str], Iterable[Span]], views: Iterable[View]) -> list[Span]:
    """What a detector finds in any reading, with positions in the original text."""
    return [
        Span(*view.locate(start, end), hit)
        for view in views
        for start, end, hit in detector(view.text)
    ]


def outermost(spans: Iterable[Span]) -> Iterator[Span]:
    """In reading order, without those inside another: an IBAN's digits are no phone number."""
    reached = 0
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if span.end > reached:
            reached = span.end
            yield span
