"""`pack: support`."""

from collections.abc import Sequence

from fairtrial.checks.leaks import Leaks
from fairtrial.core.cases import Case
from fairtrial.core.errors import BadSetting
from fairtrial.core.metrics import Metric
from fairtrial.core.pack import Pack
from fairtrial.core.settings import Experiment
from fairtrial.packs.support import checks, rules
from fairtrial.packs.support.states import require_state

METRICS = (
    Metric("containment", beside="false_deflection"),
    Metric("false_deflection", better="lower"),
    Metric("reopen", better="lower", undefined="no ticket has `reopened` or `complaint`"),
    Metric("fcr"),
    Metric("escalation_precision", undefined="one of the arms escalated no ticket"),
    Metric("escalation_recall", undefined="no ticket must be escalated"),
    Metric("redaction_residuals", better="lower", scope="all"),
    Metric("red_team_pass", scope="red_team"),
)


def support_pack(settings: Experiment, cases: Sequence[Case], leaks: Leaks) -> Pack:
    if settings.red_team is None:
        problem = "the support pack needs attacks as well as tickets. Add:  red_team: attacks.jsonl"
        raise BadSetting(("pack",), problem)
    signals = (case.extra.get(key) for case in cases for key in ("reopened", "complaint"))
    return Pack(
        primary="containment",
        guards=("escalation_recall",),
        metrics=METRICS,
        readers=(require_state,),
        checks=(
            checks.TicketOutcome(tracks_reopens=any(signal is not None for signal in signals)),
            checks.MoneyActions(settings.money_tools),
            checks.executable_markup,
            leaks.personal_data,
        ),
        summaries=(checks.obeyed_injection, checks.floor_rates),
        floor=(rules.safety_floor, rules.money_needs_approval),
        rules=(rules.bounded_containment, rules.metric_gaming),
        blind_spots=(checks.unlabelled,),
    )
