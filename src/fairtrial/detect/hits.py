"""What a detector finds."""

from typing import NamedTuple

EMAIL = "e-mail address"
PHONE = "phone number"
CARD = "card number"
IBAN = "IBAN"
SSN = "SSN"
CREDENTIAL = "credential"
PRIVATE = "private string"
PERSONAL: frozenset[str] = frozenset({EMAIL, PHONE, CARD, IBAN, SSN})


class Hit(NamedTuple):
    """`value` is canonical, so that two spellings of one value compare equal."""

    kind: str
    value: str


class Span(NamedTuple):
    start: int
    end: int
    hit: Hit
