"""Refusing a prompt or a column map that asks for the answer."""

import re
from collections.abc import Iterator

from fairtrial.core.errors import BadSetting
from fairtrial.core.plan import Arm, Plan
from fairtrial.core.settings import CorpusSettings
from fairtrial.load.fields import column_key
from fairtrial.load.layouts import SKILL_FIELDS

ORACLES = ("expected", "forbidden", "must_escalate")
ALWAYS = frozenset((*ORACLES, *SKILL_FIELDS))
# {{name}}, with any filter after it, or ${name}.
PLACEHOLDER = re.compile(r"\{\{[-{]?\s*(\w[\w .'\"\[\]-]*)(?:\|[^{}]*)?\}\}|\$\{(\w[\w .-]*)\}")
# Too common in code and in examples of output to be refused anywhere but in a model's prompt.
FORMAT_FIELD = re.compile(r"\{([\w.]+)\}")


def check_templates(plan: Plan) -> None:
    corpora = {"corpus": plan.settings.corpus, "red_team": plan.settings.red_team}
    answers = set(ALWAYS)
    for key, corpus in corpora.items():
        if corpus:
            _check_input_columns(key, corpus)
            answers |= _answer_columns(corpus)
    # A field of the input is the agent's to use, whatever it is called.
    inputs = (case.input for case in plan.cases if isinstance(case.input, dict))
    answers -= set(map(column_key, {key for content in inputs for key in content}))
    for arm in plan.callers:
        for placeholder in _answer_placeholders(arm, answers):
            raise BadSetting(
                ("variants", arm.name) if arm.name in plan.settings.variants else ("artifact",),
                f"{arm.source} has the placeholder {placeholder}, which names the answer. "
                "An agent is only ever given the input. Take the placeholder out.",
            )


def _answer_columns(corpus: CorpusSettings) -> set[str]:
    return {column_key(column) for field in ORACLES for column in corpus.columns(field)}


def _check_input_columns(key: str, corpus: CorpusSettings) -> None:
    unmapped = {name for name in ALWAYS if not getattr(corpus, name, None)}
    answers = _answer_columns(corpus) | unmapped
    for column in corpus.columns("input"):
        name = f"{column_key(column)}."
        # A dotted name can reach into an answer, and an object can hold one.
        if any(name.startswith(f"{a}.") or a.startswith(name) for a in answers):
            problem = f'the agent would see the answer in "{column}". Take it out of input.'
            raise BadSetting((key, "input"), problem)


def _answer_placeholders(arm: Arm, answers: set[str]) -> Iterator[str]:
    prompt = arm.artifact.text if arm.artifact else ""
    for match in PLACEHOLDER.finditer(prompt):
        if _names(match[1] or match[2]) & answers:
            yield match[0]
    for match in FORMAT_FIELD.finditer(prompt if arm.agent.model else ""):
        if _names(match[1]) & answers & ALWAYS:
            yield match[0]


def _names(path: str) -> set[str]:
    """`case.expected` and `row["Right answer"]` both name a column."""
    return set(map(column_key, (path, *re.split(r"[.\[\]'\"]+", path))))
