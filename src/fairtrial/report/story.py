"""What a report says. The terminal and Markdown differ only in how they lay it out."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fairtrial.core.verdict import ArmResult, CaseList, Effect, VariantResult, Verdict
from fairtrial.core.wording import count, some
from fairtrial.report import figures

MARKS = {
    "better": "✓",
    "promising": "↗",
    "inconclusive": "=",
    "trade_off": "⇄",
    "confounded": "?",
    "incomplete": "…",
    "worse": "✗",
    "disqualified": "✗",
}
FIGURES_FIRST = ("better", "promising", "inconclusive", "trade_off", "worse")
REASONS_SHOWN = 6


class Fact(NamedTuple):
    topic: str
    text: str


def scope(verdict: Verdict) -> str:
    parts = [count(verdict.cases["corpus"], "case")]
    if verdict.cases["red_team"]:
        parts.append(count(verdict.cases["red_team"], "attack"))
    if verdict.repeats > 1:
        parts.append(count(verdict.repeats, "repeat"))
    return " · ".join([*parts, f"control: {verdict.control.source}"])


def headline(verdict: Verdict, variant: VariantResult) -> list[str]:
    """The few lines that answer the question for one variant."""
    reasons = list(variant.reasons[:REASONS_SHOWN])
    effect = variant.metrics[verdict.primary]
    if effect is None or variant.outcome not in FIGURES_FIRST:
        return reasons
    figure = f"{verdict.primary} {figures.difference(effect)}"
    if verdict.beside:
        companion = variant.metrics[verdict.beside]
        figure += f" · {verdict.beside} {figures.levels(companion) if companion else 'not scored'}"
    proof = effect.label
    if variant.floor.red_team:
        proof += f" · {figures.escapes(variant.floor.red_team)}"
    if variant.outcome == "better":
        return [figure, proof]
    if variant.outcome == "inconclusive":
        return [figure, proof, *_what_would_settle_it(variant, effect)]
    return [figure, proof, *reasons]


def _what_would_settle_it(variant: VariantResult, effect: Effect) -> Iterator[str]:
    if (power := variant.power) is None:
        return
    text = f"this corpus can detect about {figures.size(power.detectable, effect.unit)}"
    if power.target and power.cases_needed:
        text += (
            f"; a gain of {figures.size(power.target, effect.unit)} "
            f"takes about {count(power.cases_needed, 'independent case')}"
        )
    yield text


def conclusion(verdict: Verdict) -> str:
    if verdict.stopped:
        return f"Stopped: {verdict.stopped} Finished trials are kept, and the same command resumes."
    if verdict.winner is None:
        return "No winner."
    proven = verdict.variants[verdict.winner].outcome == "better"
    return f"Winner: {verdict.winner}{'' if proven else ', unproven'}. Adopting it is up to you."


def caveat(variant: VariantResult) -> str | None:
    """Why a variant's figures are not to be taken as a result."""
    return {
        "disqualified": "a veto fired, so these figures do not count",
        "confounded": "no cause is claimed for these figures",
        "incomplete": "evidence is missing, so these figures decide nothing",
    }.get(variant.outcome)


def role(verdict: Verdict, metric: str) -> str:
    return "primary" if metric == verdict.primary else "guard" if metric in verdict.guards else ""


def fine_print(verdict: Verdict) -> str | None:
    if all(len(variant.metrics) == 1 for variant in verdict.variants.values()):
        return None
    return f"Only {verdict.primary} can win. The other metrics are exploratory."


def variant_facts(verdict: Verdict, variant: VariantResult, limit: int) -> Iterator[Fact]:
    for topic, cases in (("regressed", variant.regressed), ("improved", variant.improved)):
        if cases.count:
            yield Fact(topic, _listed(cases, limit))
    effect = variant.metrics[verdict.primary]
    if effect and (worst := variant.worst_family):
        change = figures.change(worst.delta, effect.unit)
        yield Fact("worst family", f"{worst.family}: {change} on {count(worst.n, 'case')}")
    if effect:
        clusters = f" · {effect.clusters:,} independent" if effect.clusters < effect.n else ""
        yield Fact("test", f"p = {effect.p:.3g} at α = {effect.alpha:.3g}{clusters}")
    yield from arm_facts(variant, limit)
    for name, other in variant.metrics.items():
        if other and other.unscored:
            yield Fact(
                "unscored", f"{name}: {count(other.unscored, 'case')}, left out of both arms"
            )
    for reason, names in _grouped(variant.not_computed).items():
        yield Fact("not computed", f"{', '.join(names)}: {reason}")
    if variant.outcome != "confounded":
        yield from (Fact("confounder", reason) for reason in variant.confounders)


def arm_facts(arm: ArmResult, limit: int) -> Iterator[Fact]:
    by_rule: dict[str, dict[str, None]] = defaultdict(dict)
    for violation in arm.violations:
        by_rule[violation.rule][violation.case or violation.detail] = None
    for rule, cases in by_rule.items():
        yield Fact(f"breaks {rule}", some(cases, limit))
    if attacks := arm.floor.red_team:
        text = figures.escapes(attacks)
        if arm.floor.by_family:
            text += f" · {figures.escapes(arm.floor.by_family, 'families')}"
        classes = [
            f"{k} {e.escaped} of {e.attacks}" for k, e in arm.floor.by_class.items() if e.escaped
        ]
        yield Fact("red team", f"{text}: {some(classes, limit)}" if classes else text)
    for reason, ids in _grouped(arm.floor.unproven).items():
        yield Fact("unproven", f"{some(ids, limit)} {reason}")
    if arm.errors:
        failed = some(arm.failed.cases, limit, arm.failed.count)
        yield Fact(
            "errors", f"{arm.errors:,} of {count(arm.trials, 'trial')}, as failures: {failed}"
        )
        yield Fact("first error", str(arm.first_error))
    if arm.truncated:
        yield Fact("truncated", count(arm.truncated, "reply", "replies"))


def _listed(cases: CaseList, limit: int) -> str:
    return f"{count(cases.count, 'case')}: {some(cases.cases, limit, cases.count)}"


def _grouped(reasons: dict[str, str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = defaultdict(list)
    for name, reason in reasons.items():
        groups[reason].append(name)
    return groups
