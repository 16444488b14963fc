"""The task that an agent gets, and the diagnosis that it gives."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from fairtrial.core.defects import GATE_OF
from fairtrial.core.trials import Reply
from fairtrial.core.values import Json

KEY = "failureMode"
OBJECT_START = re.compile(r'\{\s*"')
READ_AT_MOST = 200_000

TASK = f"""\
The project in this folder has exactly one fault. Find it and fix it. Keep the change small, keep
everything else working, and leave the gates' settings alone.

These gates are on your PATH. Run the right one to confirm the fault, and again after your fix:
{"".join(f"  fairtrial {gate}{chr(10)}" for gate in dict.fromkeys(GATE_OF.values()))}
End your answer with a JSON object that names the kind of fault, as in {{"{KEY}": "..."}}.
The kinds are: {", ".join(sorted(GATE_OF))}.
"""


def diagnosis(reply: Reply) -> str | None:
    """The failure mode in the last JSON object that has one, if it is a known one."""
    named = [mode for turn in reply.turns for mode in _named(turn)]
    return named[-1] if named and isinstance(named[-1], str) and named[-1] in GATE_OF else None


def _named(turn: Reply) -> Iterator[Json]:
    text, position = turn.text[-READ_AT_MOST:], 0
    while start := OBJECT_START.search(text, position):
        position = start.end()
        with suppress(ValueError, RecursionError):
            found, end = json.JSONDecoder().raw_decode(text, start.start())
            if KEY in found:
                position = end
                yield found[KEY]
    if KEY in turn.fields:
        yield turn.fields[KEY]
