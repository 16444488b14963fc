"""Which inline citations cover which sentences of a reply."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from fairtrial.core.kb import KnowledgeBase
from fairtrial.grounding.citations import INLINE, Citation, read_inline
from fairtrial.grounding.claims import is_statement, opens_request
from fairtrial.grounding.sentences import MARK, paragraphs
from fairtrial.grounding.words import plain

LABEL = re.compile(r"\W*(?:(?:sources?|references?|citations?|see)\W*)?", re.IGNORECASE)
QUOTING = re.compile(r"(?:you (?:wrote|said|asked)|your message)\s?:", re.IGNORECASE)


@dataclass
class Sentence:
    text: str
    marked: bool
    """Whether it carries a citation itself."""
    citations: list[Citation] = field(default_factory=list)


def read_reply(text: str, kb: KnowledgeBase) -> tuple[list[Sentence], list[Citation]]:
    """The reply's own sentences, and every inline citation in it."""
    text = text.replace(MARK, "")
    inline = [read_inline(content, kb) for content in INLINE.findall(text)]
    unread = iter(inline)
    cover = _Cover()
    requesting = False
    for paragraph in paragraphs(INLINE.sub(MARK, _unlinked(text))):
        start = len(cover.sentences)
        quoting = QUOTING.match(paragraph[0])
        for sentence in paragraph:
            citations = [c for group in islice(unread, sentence.count(MARK)) for c in group]
            words = sentence.replace(f" {MARK}", "").replace(MARK, "").strip()
            if LABEL.fullmatch(words):
                cover.add_alone(citations)
            elif citations or not (quoting or (requesting and not is_statement(plain(words)))):
                cover.add(words, citations, start)
                requesting = opens_request(words)
        # The list of things to send may have a paragraph of its own.
        requesting = requesting and paragraph[-1].endswith((":", ":**"))
    return cover.sentences, [citation for group in inline for citation in group]


def _unlinked(text: str) -> str:
    """Drops the address from a citation that is also a Markdown link."""
    return re.sub(rf"({INLINE.pattern})\([^()\s]*\)", r"\1", text, flags=re.IGNORECASE)


class _Cover:
    def __init__(self) -> None:
        self.sentences: list[Sentence] = []
        self._uncovered: list[int] = []
        self._alone: list[Citation] = []

    def add(self, text: str, citations: list[Citation], paragraph_start: int) -> None:
        self._alone = []
        self._uncovered.append(len(self.sentences))
        self.sentences.append(Sentence(text, marked=bool(citations)))
        if citations:
            for sentence in self._take(paragraph_start):
                sentence.citations = citations

    def add_alone(self, citations: list[Citation]) -> None:
        """Citations on lines of their own share one list, and cover all that is open above."""
        self._alone += citations
        if citations:
            for sentence in self._take(0):
                sentence.citations = self._alone

    def _take(self, start: int) -> Iterator[Sentence]:
        while self._uncovered and self._uncovered[-1] >= start:
            yield self.sentences[self._uncovered.pop()]
