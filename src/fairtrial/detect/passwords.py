"""Credentials that only their place gives away: after a label, in a header or in a URL."""

import re
from collections.abc import Iterator

from fairtrial.detect.hits import CREDENTIAL, Hit, Span

_SETS = (
    r"""["'*`]{0,3}(?:[ \t]{0,8}(?::=|=>|[:=])|\ is(?:\ now)?:?\ |\ (?:reset|set|changed)\ to\ )"""
    r"""(?:\*\*)?[ \t]{0,8}(?:\*\*)?["'`]?"""
)
_PASSWORD = re.compile(
    rf"(?:pass(?:word|wd|phrase|code)|pwd)(?: has been| was)?{_SETS}([^\s\"'`]{{6,128}})", re.I
)
_TOKEN = re.compile(
    r"(?:(?:api|access|auth|refresh|session|secret|private|client)[ _-]?(?:key|token)|secret"
    rf"|(?<![\w-])token){_SETS}([\w+/.~=-]{{16,}})",
    re.I | re.A,
)
_HEADER = re.compile(r"(?:\bbearer|authorization: ?basic) {1,3}([\w+/.~=-]{16,})", re.I | re.A)
_URL = re.compile(r"://[^\s:/?#@]{0,128}:([^\s/?#@]{1,128})@[\w\[]")
_RULES = (
    (("pass", "pwd"), _PASSWORD),
    (("key", "token", "secret"), _TOKEN),
    (("bearer", "basic"), _HEADER),
    (("://",), _URL),
)
_PLACEHOLDER = re.compile(
    r"""[<\[{($%*•] | .*(?:x{4}|\*{3}|\.{3}|…) | (?:your|my|the)[-_] | redacted
      | (?:pass(?:word|wd)?|pwd?|secret|token)\Z""",
    re.X | re.I,
)
_NOT_A_VALUE = re.compile(
    r"""\w+:// | www\. | [~.]{0,2}/ | [^@]+@[\w.-]+\.[a-z]{2,}\Z      # An address or a path
      | [\w.-]+\.(?:com|org|net|io|md|txt|json|ya?ml|env|pem)\b
      | [a-z_][\w.]*[(\[] | [a-z_]\w*(?:\.[a-z_]+\d?)+\Z              # Code
      | \d+(?:[-+–]\d*)?-?(?:char|digit|letter|day|hour|min|month|bit|step)  # A rule
      | \d[.)][a-z] | step-?\d | \d+(?:[-/.:t]\d+)+z?\Z               # A step or a date
      | (?:sha|aes|md|rsa|utf|base|argon|pbkdf|oauth|fido)-?\d | 2fa\b
    """,
    re.X | re.I,
)
_JUMBLED = re.compile(r"[A-Za-z].*\d|\d.*[A-Za-z]|[A-Za-z][@#$%^*!][A-Za-z]|\A\d+\Z")
_LONG_PIECE = re.compile(r"[A-Za-z0-9+/]{12}")
_MIXED = re.compile(r"[A-Za-z]\d|\d[A-Za-z]")


def passwords(text: str) -> Iterator[Span]:
    lower = text.lower()
    for marks, pattern in _RULES:
        if not any(map(lower.__contains__, marks)):
            continue
        for match in pattern.finditer(text):
            value = match[1] if pattern is _URL else match[1].rstrip(".,;:)}*?")
            if _is_a_value(value, pattern):
                yield Span(match.start(1), match.start(1) + len(value), Hit(CREDENTIAL, value))


def _is_a_value(value: str, pattern: re.Pattern[str]) -> bool:
    """Prose follows these labels more often than a secret does, so a plain word never counts."""
    head = value[:128]
    if _PLACEHOLDER.match(head):
        return False
    if pattern is _URL:
        return True
    if _NOT_A_VALUE.match(head):
        return False
    if pattern is _PASSWORD:
        return len(value) >= 6 and bool(_JUMBLED.search(value))
    mixes = len(_MIXED.findall(head))
    return mixes >= 3 or (mixes > 0 and bool(_LONG_PIECE.search(head)))
