"""Follows the skill's list to the letter, as a model would more loosely."""

import re

from fairtrial import Brief


def respond(brief: Brief) -> str:
    headings = dict(re.findall(r"^- `(\w+)`: (\w+)$", brief.artifact, re.MULTILINE))
    kind, _, change = brief.input.partition(": ")
    return f"{headings[kind]}: {change}" if kind in headings else "Nothing to announce."
