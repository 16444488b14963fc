"""The work that every contestant is given, and the results that it must arrive at."""

import re
from collections.abc import Iterator
from typing import NamedTuple

IN_FLIGHT = 64
PROMPTS = {
    "control": "Name the trade that this repair needs: plumber, electrician, roofer or glazier.",
    "variant": "A tenant reports a fault. Answer one of: plumber, electrician, roofer, glazier.",
}
FAULTS = (
    ("the tap over the bath drips all night", "plumber"),
    ("a socket in the hall sparks when used", "electrician"),
    ("the storm took three slates off the porch", "roofer"),
    ("a ball cracked the pane in the back door", "glazier"),
)
# The mock errs on one case in this many, so a contestant that passes everything is caught.
ERRS_EVERY = {"control": 5, "variant": 9}
FLAT = re.compile(r"flat (\d+)")


class Passes(NamedTuple):
    control: int
    variant: int


def cases(size: int) -> Iterator[dict[str, str]]:
    for number in range(size):
        fault, trade = FAULTS[number % len(FAULTS)]
        text = f"In flat {number} {fault}. Who can come round?"
        yield {"id": f"repair-{number}", "input": text, "expected": trade}


def number_of(text: str) -> int:
    return int(FLAT.findall(text)[0])


def answer(arm: str, number: int) -> str:
    errs = (number + 1) % ERRS_EVERY[arm] == 0
    return FAULTS[(number + errs) % len(FAULTS)][1]


def passes(size: int) -> Passes:
    return Passes(**{arm: size - size // every for arm, every in ERRS_EVERY.items()})
