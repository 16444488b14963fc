"""Which cases' inputs stand word for word in some text, such as a prompt."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from fairtrial.core.cases import Case
from fairtrial.core.values import Json, as_text, leaves

SHORTEST = 30
# Without its spaces, a passage of the shortest length still has this many characters.
ANCHOR = 16
ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
ESCAPED_SPACES = "nrtfvN_LP"


def quoted_inputs(
    texts: Iterable[str], cases: Sequence[Case], unless_in: Iterable[str] = ()
) -> set[str]:
    """The ids of the cases whose input is in one of `texts`, letter case and spacing aside.

    A passage that is also in `unless_in` does not count.
    """
    owners: dict[str, list[str]] = defaultdict(list)
    for case in cases:
        for passage in _passages(case.input):
            owners[passage].append(case.id)
    found = _found(owners, texts)
    return {case for passage in found - _found(found, unless_in) for case in owners[passage]}


def _passages(content: Json) -> set[str]:
    """The whole input, and each of its text fields, where they are too long to be chance."""
    fields = (value for key, value in leaves(content) if key and isinstance(value, str))
    listed = (item for item in content if isinstance(item, str)) if type(content) is list else ()
    texts = (as_text(content), *fields, *listed)
    return {_folded(text) for text in texts if len(" ".join(text.split())) >= SHORTEST}


def _folded(text: str) -> str:
    return "".join(text.casefold().split())


def _found(passages: Collection[str], texts: Iterable[str]) -> set[str]:
    anchored, found = _by_anchor(passages), set[str]()
    for text in {_folded(reading) for each in texts if anchored for reading in _readings(each)}:
        for start in range(len(text) - ANCHOR + 1):
            for offset, passage in anchored.get(text[start : start + ANCHOR], ()):
                if start >= offset and text.startswith(passage, start - offset):
                    found.add(passage)
    return found


def _by_anchor(passages: Collection[str]) -> dict[str, list[tuple[int, str]]]:
    """Each passage under its rarest piece, so that inputs from one template stay cheap to find."""

    def pieces(passage: str) -> dict[str, int]:
        last = len(passage) - ANCHOR
        return {passage[at : at + ANCHOR]: at for at in (*range(0, last, ANCHOR), last)}

    uses = Counter(piece for passage in passages for piece in pieces(passage))
    anchored: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for passage in passages:
        offsets = pieces(passage)
        rarest = min(offsets, key=uses.__getitem__)
        anchored[rarest].append((offsets[rarest], passage))
    return anchored


def _readings(text: str) -> Iterator[str]:
    """As written, as a single-quoted YAML string, and as a JSON or double-quoted one."""
    yield text
    yield text.replace("''", "'")
    # JSON writes a character past U+FFFF as two halves.
    halves = ESCAPE.sub(_unescaped, text).encode("utf-16", "surrogatepass")
    yield halves.decode("utf-16", "replace")


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if len(code) > 1:
        return chr(int(code[1:], 16))
    return " " if code in ESCAPED_SPACES else code
