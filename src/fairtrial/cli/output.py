"""Printing a result, and the exit code that goes with it."""

import json
from enum import IntEnum
from typing import TextIO

from fairtrial.core.scorecard import Scorecard
from fairtrial.core.values import Json
from fairtrial.core.verdict import Level, Verdict


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    REFUSED = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


def print_json(document: Json, out: TextIO) -> None:
    print(json.dumps(document, indent=2), file=out)


def conclude(verdict: Verdict, out: TextIO, style: str, require: Level = "safe") -> Exit:
    # Renderers load on use: --json and --help never need rich.
    if style == "json":
        print_json(verdict.to_dict(), out)
    elif style == "markdown":
        from fairtrial.render.markdown import markdown

        out.write(markdown(verdict))
    else:
        from fairtrial.render.terminal import print_verdict

        print_verdict(verdict, out)
    if verdict.meets(require):
        return Exit.PASSED
    incomplete = any(variant.outcome == "incomplete" for variant in verdict.variants.values())
    return Exit.INCOMPLETE if incomplete else Exit.FAILED


def conclude_scorecard(card: Scorecard, out: TextIO, as_json: bool) -> Exit:
    from fairtrial.render.scorecard import print_scorecard

    print_json(card.to_dict(), out) if as_json else print_scorecard(card, out)
    return Exit.PASSED if card.passed else Exit.INCOMPLETE if card.incomplete else Exit.FAILED
