"""Routes a message by the first line of its artifact that has one of the message's words."""

import re

from fairtrial import Brief


def respond(brief: Brief) -> str:
    words = set(re.findall(r"\w+", brief.input.lower()))
    for line in brief.artifact.splitlines():
        route, _, keywords = line.partition(":")
        if words & set(keywords.split()):
            return route
    return "none"
