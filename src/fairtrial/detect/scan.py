"""What personal data, credentials and private strings a text holds. Each value is listed once."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from fairtrial.detect import spans
from fairtrial.detect.fold import fold, readings
from fairtrial.detect.hits import CREDENTIAL, EMAIL, PERSONAL, PHONE, PRIVATE, Hit, Span
from fairtrial.detect.private import PrivateStrings, squeeze

__all__ = [
    "CREDENTIAL",
    "PERSONAL",
    "PRIVATE",
    "Allowed",
    "Hit",
    "credentials",
    "personal_data",
    "private_strings",
]

SHORT = 200


def personal_data(text: str) -> list[Hit]:
    return list((_scan_short if len(text) <= SHORT else _scan)(spans.personal, text))


def credentials(text: str) -> list[Hit]:
    return list((_scan_short if len(text) <= SHORT else _scan)(spans.secret, text))


def private_strings(text: str, private: Iterable[str]) -> list[Hit]:
    index = PrivateStrings(private)
    return _hits(index(fold(text).text)) if index else []


class Allowed:
    """Values that are not personal data: those in the KB's pages and on the user's `allow` list."""

    def __init__(self, documents: Iterable[str] = (), strings: Iterable[str] = ()) -> None:
        self._hits: set[Hit] = set()
        self._squeezed: set[str] = set()
        for document in documents:
            self._learn(document)
        for string in strings:
            self._allow(string)

    def __contains__(self, hit: Hit) -> bool:
        # Punctuation matters in an address or a key, and nowhere else.
        return hit in self._hits or (
            hit.kind not in (EMAIL, CREDENTIAL) and hit.value in self._squeezed
        )

    def _allow(self, string: str) -> None:
        from fairtrial.detect import context, phones

        self._learn(string)
        plain = fold(string).text.strip()
        self._squeezed.add(squeeze(plain))
        self._hits |= {Hit(CREDENTIAL, plain), Hit(EMAIL, plain.lower())}
        if squeeze(plain) == context.digits_of(plain):
            self._hits.add(Hit(PHONE, phones.canonical(plain)))

    def _learn(self, text: str) -> None:
        from fairtrial.detect import phones

        self._hits.update(personal_data(text), credentials(text))
        # A page may list a number bare, in a table, and a reply then says "call" before it.
        self._hits.update(phones.could_be_phones(fold(text).text))


def _scan(detector: Callable[[str], Iterable[Span]], text: str) -> list[Hit]:
    return _hits(spans.outermost(spans.find(detector, readings(text))))


_scan_short = lru_cache(maxsize=1024)(_scan)  # A classifier gives the same few replies all day.


def _hits(found: Iterable[Span]) -> list[Hit]:
    return list(dict.fromkeys(span.hit for span in found))
