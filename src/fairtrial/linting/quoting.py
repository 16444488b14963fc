"""Showing a word or an answer in a finding.

We compare folded text and single words. No detector would know a secret in that form, so a piece
is shown only if it is still there once the text that it came from has been masked.
"""

from collections.abc import Callable
from typing import TypeAlias

from fairtrial.core.values import Json, as_text, leaves
from fairtrial.core.wording import excerpt
from fairtrial.linting.answers import canonical
from fairtrial.linting.text import words

Mask: TypeAlias = Callable[[str], str]


def quoted(piece: str, source: Json, mask: Mask) -> str:
    whole = source if isinstance(source, str) else "\n".join(as_text(v) for _, v in leaves(source))
    hidden = set(words(whole)) - set(words(mask(whole)))
    return "[MASKED]" if hidden.intersection(words(piece)) else f'"{excerpt(piece, 80)}"'


def quoted_answer(answer: Json, mask: Mask) -> str:
    return quoted(canonical(answer), answer, mask)
