"""The words of a text, whatever its case, spacing and punctuation."""

import re
import unicodedata

# Scripts that are written without spaces are read a character at a time.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_OPERATORS = "+*/=<>%^"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|[{_UNSPACED}{_OPERATORS}\U0001f300-\U0001faff]")
_SPACED_ASCII = {
    code: f" {char} " if char in _OPERATORS else char if _WORD.match(char) else " "
    for code, char in enumerate(map(chr, range(128)))
}


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words(text: str) -> list[str]:
    if text.isascii():  # The same words as below, several times as fast.
        return text.lower().translate(_SPACED_ASCII).split()
    return _WORD.findall(folded(text))
