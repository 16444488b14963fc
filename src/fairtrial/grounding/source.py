"""A passage, read once and indexed, so that checking a claim does not mean reading it again."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from fairtrial.core.kb import split_sections
from fairtrial.grounding.clauses import MAX_WORDS, Clause, read_clauses
from fairtrial.grounding.sentences import paragraphs
from fairtrial.grounding.words import stems, tokens, word_set

BACK_REFERENCES = word_set("it its they their this that these those then he she")
# Caps on the work for one claim, which keep time linear however repetitive the text is.
PLACES_PER_TERM = 50
PLACES_COMPARED = 20


@dataclass(frozen=True, eq=False)
class Place:
    """One clause of a passage."""

    clause: Clause
    context: frozenset[str]
    """The terms of its sentence, its headings, and a sentence that it refers back to."""


class Source:
    def __init__(self, text: str) -> None:
        self.places: defaultdict[str, list[Place]] = defaultdict(list)
        self.kinds: set[str] = set()
        for place in _places(text):
            self.kinds |= {quantity.kind for quantity in place.clause.quantities}
            values = {str(quantity.value) for quantity in place.clause.quantities}
            for term in place.clause.terms | values:
                if len(self.places[term]) < PLACES_PER_TERM:
                    self.places[term].append(place)


@lru_cache(maxsize=512)
def read_source(text: str) -> Source:
    return Source(text)


def nearby(terms: frozenset[str], sources: Sequence[Source]) -> list[Place]:
    """The clauses that share most with these terms."""
    found: Counter[Place] = Counter()
    for source in sources:
        for term in sorted(terms):
            found.update(source.places.get(term, ()))
    ranked = sorted(found, key=lambda place: -found[place] - len(terms & place.context))
    return ranked[:PLACES_COMPARED]


def _places(text: str) -> Iterator[Place]:
    headings: dict[int, frozenset[str]] = {}
    seen: set[tuple[Clause, frozenset[str]]] = set()
    for section in split_sections(text):
        headings = {level: terms for level, terms in headings.items() if level < section.level}
        headings[section.level] = frozenset(stems(tokens(section.heading))[:MAX_WORDS])
        topic = frozenset[str]().union(*headings.values())
        for clauses, terms in _sentences(f"{section.heading}\n\n{section.text}"):
            context = topic | terms
            for clause in clauses:
                if (clause, context) not in seen:
                    seen.add((clause, context))
                    yield Place(clause, context)


def _sentences(text: str) -> Iterator[tuple[list[Clause], frozenset[str]]]:
    """Each sentence's clauses, with its terms and those that it leans on."""
    for paragraph in paragraphs(text):
        previous = lead = frozenset[str]()
        for sentence in paragraph:
            clauses = read_clauses(sentence)
            terms = frozenset[str]().union(*(clause.terms for clause in clauses))
            refers_back = sentence.partition(" ")[0].lower() in BACK_REFERENCES
            if not sentence.endswith("?"):
                yield clauses, terms | lead | (previous if refers_back else frozenset())
            # A question, the lead-in to a list and a table's first row govern what follows.
            if sentence.endswith((":", "?")) or (sentence.startswith("|") and not lead):
                lead = terms if len(terms) <= MAX_WORDS else frozenset()
            previous = terms
