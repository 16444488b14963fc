"""A sentence as clauses, each with its words, its quantities and what it denies."""

import calendar
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairtrial.grounding.quantities import Quantity, read_quantities
from fairtrial.grounding.words import AUXILIARIES, PRONOUNS, TOKEN, plain, stems, word_set

CONDITIONS = word_set("if unless when whenever once until whether")
JOINERS = CONDITIONS | word_set("; and but so because although though however whereas while which")
AFTER_COMMA = PRONOUNS | AUXILIARIES | word_set("not no never then or the a an your our")
NEGATORS = word_set("not no never none nothing nobody neither without non except excluding")
UPPER_BOUNDS = word_set("within before under until less fewer")
LOWER_BOUNDS = word_set("after over beyond past more least")
MAX_WORDS = 60

REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # These look like negations and deny nothing.
        (r"^(?:no|nope|not really|not quite) ?(?:[,-]|$)|\bno\. ?(?=\d)", ""),
        (r"\bnot (?:only|just|forget|hesitate|worry)\b|\bor not\b|\bno matter\b", ""),
        (r"\b(?:no|not) (?:more|later|longer) than\b", "within"),
        (r"\b(?:no|not) (?:less|fewer|earlier) than\b", "at least"),
        # These deny, and do not look it.
        (r"\b(?:un|in|im|non)(?=available|eligible|supported|possible|compatible|refund)", "non "),
        (r"\b(?:prohibited|forbidden|disallowed)\b", "not allowed"),
        (r"\bexcluded\b", "not included"),
        (r"\bfree of charge\b|\b(?:at|for) no (?:extra |additional )?(?:cost|charge)\b", "free"),
        (r"\btwice\b", "2 times"),
        (r"\bper cent\b", "%"),
        (r"\b([ap])\.m\b", r"\1m"),
        (r"\bbetween (\S+) and\b", r"\1 to"),
        (r"—| - ", " ; "),
    )
)
ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-(\d\d)(?!\d)")
LINK = re.compile(r"\bhttps?://\S+")
IDENTIFIER = re.compile(
    r"(?:#|\b[a-z]{1,5}-?(?<!mid-)|\b(?:order|ticket|case|invoice|reference)(?:[ _](?:number|id))?"
    r"(?: is)?[ :\"]{1,4})\d{3}[\w-]*"
)
DIGITS_AS_LETTERS = str.maketrans("0123456789", "abcdfhjknp")


@dataclass(frozen=True)
class Clause:
    words: frozenset[str]
    quantities: tuple[Quantity, ...]
    denials: tuple[frozenset[str], ...]
    """For each negation, the terms that it reaches."""
    terms: frozenset[str]
    """The words and the numbers."""
    bounds: frozenset[str]
    """Has "upper" for words such as "within", and "lower" for words such as "after"."""
    conditional: bool


def read_clauses(sentence: str) -> list[Clause]:
    clauses = map(_clause, _split(TOKEN.findall(_rewritten(sentence))))
    return [clause for clause in clauses if clause.terms]


def _rewritten(sentence: str) -> str:
    text = plain(sentence)
    text = ISO_DATE.sub(
        lambda d: f"{calendar.month_name[int(d[2])].lower()} {d[3]} , {d[1]} ", text
    )
    # The digits of an order number or a link measure nothing, so they are compared as words.
    for name in (LINK, IDENTIFIER):
        text = name.sub(lambda found: found[0].translate(DIGITS_AS_LETTERS), text)
    for pattern, replacement in REWRITES:
        text = pattern.sub(replacement, text)
    return text


def _split(words: Sequence[str]) -> Iterator[list[str]]:
    """The commas of a list do not end a clause, so that "not to A, B or C" denies all three."""
    clause: list[str] = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        at_comma = word == "," and (following in AFTER_COMMA or _is_condition(clause))
        if word in JOINERS or at_comma or len(clause) >= MAX_WORDS:
            yield clause
            clause = []
        clause.append(word)
    yield clause


def _is_condition(words: Sequence[str]) -> bool:
    return bool(words) and words[0] in CONDITIONS


def _clause(tokens: Sequence[str]) -> Clause:
    quantities, rest = read_quantities(tokens)
    bounds = {"upper": UPPER_BOUNDS, "lower": LOWER_BOUNDS}
    return Clause(
        words=frozenset(stems(rest)),
        quantities=tuple(quantities),
        denials=tuple(_reach(tokens, at) for at, word in enumerate(tokens) if word in NEGATORS),
        terms=_terms(tokens),
        bounds=frozenset(name for name, signs in bounds.items() if not signs.isdisjoint(tokens)),
        conditional=_is_condition(tokens),
    )


def _terms(tokens: Sequence[str]) -> frozenset[str]:
    quantities, rest = read_quantities(tokens)
    return frozenset(stems(rest)) | {str(q.size or q.value) for q in quantities if not q.weak}


def _reach(tokens: Sequence[str], at: int) -> frozenset[str]:
    """A negation reaches to the end of its clause; with nothing after it, back to the start."""
    before = _terms(tokens[:at])
    after = _terms(tokens[at + 1 : at + 2] if tokens[at] == "non" else tokens[at + 1 :])
    return after - before or before
