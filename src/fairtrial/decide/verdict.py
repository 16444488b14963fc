"""The verdict: a pure function of a contest."""

from collections.abc import Iterator

from fairtrial.core.verdict import ArmResult, CaseList, Power, VariantResult, Verdict, Violation
from fairtrial.core.wording import count
from fairtrial.decide import outcomes
from fairtrial.decide.bout import Bout
from fairtrial.decide.contest import Contest, Entry
from fairtrial.decide.floor import floor, floor_violations
from fairtrial.decide.pairing import CASES_LISTED
from fairtrial.stats import planning


def decide(contest: Contest) -> Verdict:
    pack, control = contest.pack, contest.control
    variants = {entry.scores.name: _variant(Bout(contest, entry)) for entry in contest.variants}
    roster = control.scores.roster
    return Verdict(
        winner=_winner(variants, pack.primary),
        variants=variants,
        control=_arm(control, floor_violations(pack, control.scores)),
        primary=pack.primary,
        beside=pack.metric(pack.primary).beside,
        guards=pack.guards,
        cases={"corpus": len(roster.within("corpus")), "red_team": len(roster.within("red_team"))},
        repeats=contest.repeats,
    )


def _winner(variants: dict[str, VariantResult], primary: str) -> str | None:
    for outcome in ("better", "promising"):
        gains = {
            name: effect.gain
            for name, variant in variants.items()
            if variant.outcome == outcome and (effect := variant.metrics[primary])
        }
        if gains:
            return max(gains, key=gains.__getitem__)
    return None


def _arm(entry: Entry, violations: tuple[Violation, ...]) -> ArmResult:
    arm = entry.scores
    failed = sorted(arm.errors, key=arm.roster.place)
    return ArmResult(
        source=entry.source,
        violations=violations,
        floor=floor(arm),
        trials=arm.trials,
        errors=arm.errors.total(),
        failed=CaseList(len(failed), tuple(failed[:CASES_LISTED])),
        first_error=arm.first_error or None,
        truncated=arm.truncated,
        missing=arm.missing.total(),
    )


def _variant(bout: Bout) -> VariantResult:
    outcome, reasons = outcomes.outcome(bout)
    effects = dict(bout.matchup.effects)
    measured = bout.primary is not None
    return VariantResult(
        **vars(_arm(bout.entry, bout.violations)),
        outcome=outcome,
        decision=outcomes.DECISIONS[outcome],
        reasons=reasons,
        confounders=tuple(outcomes.confounded(bout)),
        safer=bool(bout.mended),
        metrics=effects,
        not_computed={
            name: "trials are missing" if bout.gaps else bout.pairings[name].why_undefined()
            for name, effect in effects.items()
            if effect is None
        },
        improved=bout.pairing.moved(+1) if measured else CaseList(),
        regressed=bout.pairing.moved(-1) if measured else CaseList(),
        worst_family=bout.pairing.worst_family() if measured else None,
        power=_power(bout),
        notes=tuple(_notes(bout)),
    )


def _power(bout: Bout) -> Power | None:
    effect, span = bout.primary, bout.pairing.metric.span
    if effect is None:
        return None
    detectable = planning.detectable_effect(effect.interval, effect.alpha)
    if span is None:
        return Power(detectable, None, None)
    data = bout.pairing.by_case
    disagreement = (int((data.a != data.c).sum()) + 2) / (effect.n + 2)
    needed = planning.cases_needed(planning.WORTHWHILE_GAIN, disagreement, bout.alpha)
    return Power(min(detectable, span), planning.WORTHWHILE_GAIN * span, needed)


def _notes(bout: Bout) -> Iterator[str]:
    control, variant, entry = bout.matchup.control, bout.matchup.variant, bout.entry
    if not (entry.changes_artifact or entry.changes_agent):
        yield "This variant equals the control: an A/A test."
    elif variant.fingerprint is not None and variant.fingerprint == control.fingerprint:
        advice = (
            "the change may not be reaching the agent."
            if entry.changes_agent
            else "the artifact may not be reaching the agent. "
            "If it loads the artifact from a fixed path, set `checkout: true`."
        )
        yield f"Both arms replied identically to every case: {advice}"
    needed = planning.differing_clusters_needed(bout.alpha)
    if bout.primary and bout.primary.clusters < needed:
        yield (
            f"With {count(bout.primary.clusters, 'independent case')} no gain can be significant: "
            f"that takes at least {needed}."
        )
