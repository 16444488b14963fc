"""Whether a source says what a claim says: the same words, numbers and negations."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from fairtrial.grounding.clauses import MAX_WORDS, Clause, read_clauses
from fairtrial.grounding.quantities import Quantity
from fairtrial.grounding.source import Place, Source, nearby, read_source

Support: TypeAlias = Literal["supported", "contradicted", "unmatched"]
BEST_FIRST: tuple[Support, ...] = ("supported", "unmatched", "contradicted")

MIN_OVERLAP = 0.75
"""The share of a claim's terms that the source must have. benchmarks/grounding.py varies it."""
MAX_NEW_WORDS = 2
SENTENCES_PER_CLAUSE = 2


class Match(NamedTuple):
    overlap: float
    details: Support
    """What the numbers and negations alone make of the claim."""

    @property
    def verdict(self) -> Support:
        too_little = self.details == "supported" and self.overlap < MIN_OVERLAP
        return "unmatched" if too_little else self.details


def support(claim: str, source: str) -> Support:
    return match(claim, [source]).verdict


def match(claim: str, passages: Sequence[str]) -> Match:
    sources = [read_source(passage) for passage in passages]
    clauses = read_clauses(claim)
    whole = frozenset[str]().union(*(clause.terms for clause in clauses))
    # Breaks ties between places. A claim without end would make that slow, and tell nothing.
    topic = whole if len(whole) <= MAX_WORDS else frozenset()
    covered: set[str] = set()
    details: set[Support] = set()
    for clause in dict.fromkeys(clauses):
        values = {str(quantity.value) for quantity in clause.quantities}
        places = nearby(clause.terms | values, sources)
        found = _covered(clause, places)
        covered |= found
        details.add(_addition(clause, found))
        details |= {_number(q, clause, places, sources) for q in clause.quantities}
        details.add(_negation(clause, topic, places))
    overlap = len(covered) / len(whole) if whole else 0.0
    return Match(overlap, max(details, key=BEST_FIRST.index, default="unmatched"))


def _covered(clause: Clause, places: Sequence[Place]) -> frozenset[str]:
    """Only a sentence or two may cover a clause: a long page has nearly every word somewhere."""
    left = clause.words
    for _ in range(SENTENCES_PER_CLAUSE):
        left = min((left - place.context for place in places), key=len, default=left)
    return clause.terms - left


def _addition(clause: Clause, covered: frozenset[str]) -> Support:
    """A long, faithful sentence must not carry a made-up clause through with it."""
    missing = len(clause.terms - covered)
    is_new = missing > min(max(len(covered), 1), MAX_NEW_WORDS)
    return "unmatched" if is_new and not clause.conditional else "supported"


def _number(
    quantity: Quantity,
    clause: Clause,
    places: Sequence[Place],
    sources: Sequence[Source],
) -> Support:
    """The source must give the number for the same thing, not just somewhere."""
    holders = [p for p in places if any(map(quantity.equals, p.clause.quantities))]
    rivals = [p for p in places if p not in holders and _has_rival(p, quantity)]
    held = max((_closeness(quantity, clause, place) for place in holders), default=0)
    if any(_closeness(quantity, clause, place) > held for place in rivals):
        return "contradicted"
    if quantity.weak or (holders and _is_related(clause, holders)):
        return "supported"
    same_topic = any(2 * len(clause.words & p.context) >= len(clause.words) for p in places)
    has_another = not holders and any(quantity.kind in source.kinds for source in sources)
    return "contradicted" if same_topic or has_another else "unmatched"


def _has_rival(place: Place, quantity: Quantity) -> bool:
    others = place.clause.quantities
    return any(quantity.rivals(other) and (other.kind or not other.weak) for other in others)


def _closeness(quantity: Quantity, clause: Clause, place: Place) -> int:
    """Bare numbers, such as years, have no unit to tell them apart by within a sentence."""
    in_clause = len(clause.words & place.clause.words) if quantity.kind else 0
    return in_clause + len(clause.words & place.context)


def _is_related(clause: Clause, holders: Sequence[Place]) -> bool:
    return not clause.words or any(clause.words & place.context for place in holders)


def _negation(clause: Clause, topic: frozenset[str], places: Sequence[Place]) -> Support:
    """Only the closest clauses count, so that a "not" elsewhere on the page changes nothing."""
    closest = list(_closest(clause, topic, places))
    if not closest:
        return "unmatched" if clause.denials and not clause.conditional else "supported"
    return min((_polarity(clause, place.clause) for place in closest), key=BEST_FIRST.index)


def _closest(clause: Clause, topic: frozenset[str], places: Sequence[Place]) -> Iterator[Place]:
    scores = {
        place: (len(clause.terms & place.context), len(shared), len(topic & place.context))
        for place in places
        if (shared := clause.terms & place.clause.terms)
        and place.clause.conditional == clause.conditional
    }
    best = max(scores.values(), default=(0, 0, 0))
    if 2 * best[0] > len(clause.terms):
        yield from (place for place, score in scores.items() if score == best)


def _polarity(claimed: Clause, stated: Clause) -> Support:
    shared = claimed.terms & stated.terms
    denials = sum(bool(reach & shared) for reach in (*claimed.denials, *stated.denials))
    if claimed.quantities and claimed.bounds ^ stated.bounds == {"upper", "lower"}:
        # "Not after 30 days" may well mean "within 30 days". That is for a judge to say.
        return "unmatched"
    if denials % 2:
        return "contradicted"
    return "unmatched" if claimed.denials and not stated.denials else "supported"
