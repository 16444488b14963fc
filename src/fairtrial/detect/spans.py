"""Running the detectors over each reading of a text, and placing what they find."""

import re
from collections.abc import Callable, Iterable, Iterator

from fairtrial.detect.cards import cards
from fairtrial.detect.emails import emails
from fairtrial.detect.fold import View
from fairtrial.detect.hits import Span
from fairtrial.detect.ibans import ibans
from fairtrial.detect.keys import keys
from fairtrial.detect.passwords import passwords
from fairtrial.detect.phones import phones
from fairtrial.detect.ssns import ssns

_SEVEN_DIGITS = re.compile(r"[0-9](?:[\s()./_-]{0,4}[0-9]){6}")


def personal(text: str) -> Iterator[Span]:
    """The surest kinds come first, since the first of two equal stretches is kept."""
    yield from emails(text)
    if _SEVEN_DIGITS.search(text):
        for detector in (ibans, cards, ssns, phones):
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
