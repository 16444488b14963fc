"""Markdown or plain text as paragraphs and sentences."""

import re
from collections.abc import Iterator

from fairtrial.grounding.words import FUNCTION_WORDS, word_set

MARK = "\ue000"
"""Stands for an inline citation. It stays with the sentence that it follows."""

BULLET = re.compile(r"\s*(?:[-*+•>]|\d{1,2}[.)]|step \d+[:.])\s+", re.IGNORECASE)
LINK = re.compile(r"\[([^\[\]\n]*)\]\([^()\s]*\)")
EMOJI = "[\u2600-\u27bf\U0001f300-\U0001faff]\ufe0f?"
END = re.compile(
    rf"(?<![.!?])[.!?]++[\"'”’)*_]*+(?:(?: ?{MARK})++\.?|(?= |$))|[。！？]|{EMOJI}(?= [A-Z])"
)
ABBREVIATIONS = word_set("e.g i.e mr mrs ms dr st jr vs approx inc ltd incl u.s u.k a.m p.m")
WRAPPED_WIDTH = 60


def paragraphs(text: str) -> Iterator[list[str]]:
    """Each paragraph's sentences. A list item, a heading or a table row ends a sentence."""
    for block in re.split(r"\n[ \t\r]*\n", LINK.sub(r"\1", text)):
        found = [sentence for line in _unwrapped(block) for sentence in _split(line)]
        if found:
            yield found


def _unwrapped(block: str) -> Iterator[str]:
    parts: list[str] = []
    for line in filter(str.strip, block.splitlines()):
        bullet = BULLET.match(line)
        line = " ".join(line[bullet.end() if bullet else 0 :].split())
        if parts and (bullet or not _runs_on(parts[-1], line)):
            yield " ".join(parts)
            parts = []
        parts += [line] if line else []
    yield " ".join(parts)


def _runs_on(above: str, line: str) -> bool:
    """Whether a line break is only an editor's wrapping."""
    if above.startswith(("#", "|")) or above.endswith((MARK, ":")):
        return False
    if line.startswith(("#", "|", MARK)):
        return False
    last_word = above.rpartition(" ")[2]
    return line[0].islower() or len(above) >= WRAPPED_WIDTH or last_word in FUNCTION_WORDS


def _split(line: str) -> Iterator[str]:
    start = 0
    for end in END.finditer(line):
        if not _is_abbreviation(line, end):
            yield line[start : end.end()].strip()
            start = end.end()
    if rest := line[start:].strip():
        yield rest


def _is_abbreviation(line: str, end: re.Match[str]) -> bool:
    if end[0] != ".":
        return False
    word = line[max(0, end.start() - 8) : end.start()].rpartition(" ")[2].lstrip("(")
    return word.lower() in ABBREVIATIONS or (len(word) == 1 and word.isalpha())
