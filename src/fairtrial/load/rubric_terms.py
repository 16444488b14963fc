"""A rubric's `applies_when` and `pass_threshold`. Each raises ValueError with the fix."""

import re
from collections.abc import Sequence

from fairtrial.core.errors import suggest
from fairtrial.core.rubric import SIGNALS, TICKET, TOP_SCORE, Condition, Test

TEST = re.compile(r"""\s*([\w.-]+)\s*(==|!=)\s*(?:'([^']*)'|"([^"]*)"|([\w.-]+))\s*(\|\||&&|\Z)""")
BAR = re.compile(r"(.+?)\s*(?:>=|≥|==)\s*(\d(?:\.\d+)?)")
EVERY = re.compile(r"all( other)? (dims?|dimensions?)|all others|others", re.IGNORECASE)


def parse_condition(text: str) -> Condition:
    """`&&` binds tighter than `||`."""
    if text.strip().lower() in ("always", "true"):
        return Condition()
    alternatives: list[set[Test]] = [set()]
    position, joint = 0, "||"
    while joint:
        if (match := TEST.match(text, position)) is None:
            raise ValueError(
                f'applies_when cannot be read from "{text[position:].strip()}". Write `always`, or '
                "tests such as ticket.priority == 'P1' joined by || and &&, without brackets."
            )
        name, operator, *spellings, joint = match.groups()
        if name not in SIGNALS and not name.startswith(TICKET):
            known = (*SIGNALS, f"{TICKET}priority")
            raise ValueError(f'applies_when uses "{name}", unknown. {suggest(name, known)}')
        value = next(spelling for spelling in spellings if spelling is not None)
        alternatives[-1].add(Test(name, value.strip().casefold(), operator == "=="))
        alternatives += [set()] if joint == "||" else []
        position = match.end()
    return Condition(tuple(map(frozenset, alternatives)))


def parse_threshold(text: str, dimensions: Sequence[str]) -> dict[str, float]:
    """In `a and b >= 2`, the bar holds for both names."""
    bars: dict[str, float] = {}
    waiting: list[str] = []
    for term in re.split(r"(?i)\sand\s|&&|[,;]", " ".join(text.split())):
        match = BAR.fullmatch(term.strip())
        waiting += filter(None, [match[1] if match else term.strip()])
        if match and float(match[2]) <= TOP_SCORE:
            for name in waiting:
                for dimension in _named(name, dimensions, bars):
                    bars[dimension] = max(bars.get(dimension, 0), float(match[2]))
            waiting = []
        elif match:
            raise ValueError(f"pass_threshold asks for {match[2]}. Scores run from 0 to 3.")
    if waiting or not bars:
        raise ValueError(
            f'pass_threshold is "{text}". Write `all dimensions >= 2`, or name dimensions, '
            f"as in `{dimensions[0]} >= 3`, joined by `and`."
        )
    return bars


def _named(name: str, dimensions: Sequence[str], bars: dict[str, float]) -> Sequence[str]:
    if name in dimensions:
        return [name]
    if EVERY.fullmatch(name):
        return [d for d in dimensions if d not in bars] if "other" in name.lower() else dimensions
    raise ValueError(f'pass_threshold names "{name}", no dimension. {suggest(name, dimensions)}')
