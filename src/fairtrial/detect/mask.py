"""Replacing what the detectors find with placeholders."""

from collections.abc import Iterable

from fairtrial.detect import hits, spans
from fairtrial.detect.fold import readings
from fairtrial.detect.private import PrivateStrings

_PLACEHOLDERS = {
    hits.EMAIL: "[EMAIL]",
    hits.PHONE: "[PHONE]",
    hits.CARD: "[CARD]",
    hits.IBAN: "[IBAN]",
    hits.SSN: "[SSN]",
    hits.CREDENTIAL: "[SECRET]",
    hits.PRIVATE: "[PRIVATE]",
}


class Masker:
    """Prepared once for many private strings, then called on many texts."""

    def __init__(self, private: Iterable[str] = ()) -> None:
        self._private = PrivateStrings(private)

    def __call__(self, text: str) -> str:
        views = readings(text)
        found = spans.find(spans.secret, views) + spans.find(spans.personal, views)
        if self._private:
            found += spans.find(self._private, views[:1])
        pieces, done = [], 0
        for start, end, hit in spans.outermost(found):
            pieces += [text[done:start], _PLACEHOLDERS[hit.kind]]
            done = end
        return "".join(pieces) + text[done:]


def mask(text: str, private: Iterable[str] = ()) -> str:
    return Masker(private)(text)
