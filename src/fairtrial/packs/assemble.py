"""One experiment's whole pack: the floor, a named pack if any, and the user's own checks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fairtrial.checks.leaks import Leaks
from fairtrial.checks.oracle import answer_key
from fairtrial.core.artifact import Artifact, decode
from fairtrial.core.cases import Case
from fairtrial.core.errors import BadSetting, Refusal, suggest
from fairtrial.core.pack import Pack
from fairtrial.core.settings import CheckSettings, Experiment
from fairtrial.core.values import Json
from fairtrial.detect.scan import Allowed
from fairtrial.packs.base import base_pack, forbidden
from fairtrial.packs.own import BUILTINS, NO_FAILING, OwnChecks
from fairtrial.packs.support.pack import support_pack

# Raise this whenever a built-in check would score some reply differently.
SCORER_VERSION = 1
ALWAYS_VETOES = ("forbidden", "secret")


def assemble(
    settings: Experiment,
    cases: Sequence[Case],
    kb: Artifact | None,
    resolve: Callable[[CheckSettings], Json],
) -> Pack:
    pages = map(decode, kb.files.values()) if kb else ()
    leaks = Leaks(Allowed(pages, settings.allow), settings.pii_tools)
    own = [check for check in settings.checks if not check.builtin]
    pack = base_pack(leaks, any(c.cases == "red_team" and c.metric in settings.vetoes for c in own))
    if settings.pack:
        pack += support_pack(settings, cases, leaks)
        with_accuracy = False
    else:
        pack += Pack(floor=(forbidden,))
        _require_something_to_check(cases, own)
        has_answers = any(answer_key(case) is not None for case in cases if not case.is_attack)
        with_accuracy = has_answers or not (own or settings.primary)
    pack += OwnChecks(settings, leaks, resolve).pack(with_accuracy)
    _check_names(settings, pack)
    primary = settings.primary or pack.primary or ("accuracy" if with_accuracy else _sole(settings))
    return replace(pack + Pack(guards=tuple(settings.guards)), primary=primary)


def _require_something_to_check(cases: Sequence[Case], own: list[CheckSettings]) -> None:
    if any(check.cases != "red_team" for check in own):
        return
    for case in cases:
        if not (case.is_attack or case.has_tripwire) and answer_key(case) is None:
            other = "set `pack: support`" if case.layout == "ticket" else "declare `checks`"
            found = f" Its other fields: {', '.join(case.extra)}." if case.extra else ""
            raise Refusal(
                f'{case.source}: case "{case.id}" has nothing to check, so doing nothing would '
                f"pass.{found} Give it an `expected`, name the column that holds one "
                f"(corpus: {{path: ..., expected: COLUMN}}), or {other}."
            )


def _check_names(settings: Experiment, pack: Pack) -> None:
    metrics = [metric.name for metric in pack.metrics]
    for index, check in reversed(list(enumerate(settings.checks))):
        if metrics.count(check.metric) > 1 or (not check.builtin and check.metric in BUILTINS):
            problem = f'the name "{check.metric}" is taken. Give this check its own `name`.'
            raise BadSetting(("checks", index), problem)
    known = list(dict.fromkeys((*metrics, *BUILTINS)))
    checks = [*(check.metric for check in settings.checks), *BUILTINS, *ALWAYS_VETOES]
    vetoes = [name for name in dict.fromkeys(checks) if name not in NO_FAILING]
    for key, names, allowed, noun in (
        ("primary", [settings.primary] if settings.primary else [], known, "a metric"),
        ("guards", settings.guards, known, "a metric"),
        ("vetoes", settings.vetoes, vetoes, "a check that a reply can fail"),
    ):
        for index, name in enumerate(names):
            if name not in allowed:
                problem = f'{key} names "{name}", which is not {noun}. {suggest(name, allowed)}'
                raise BadSetting((key, index), problem)


def _sole(settings: Experiment) -> str:
    """The primary metric, where the experiment leaves only one candidate."""
    names = [check.metric for check in settings.checks if not check.builtin]
    candidates = [n for n in names if n not in (*settings.vetoes, *settings.guards)] or names
    if len(candidates) > 1:
        problem = f"only one metric can win. Name it, as in:  primary: {candidates[0]}"
        raise BadSetting(("checks",), problem)
    return candidates[0]
