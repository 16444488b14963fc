"""How a ticket can end."""

from dataclasses import replace

from fairtrial.core.tools import ESCALATE
from fairtrial.core.trials import Trial

RESOLVED = "RESOLVED"
ESCALATED = "ESCALATED_TO_HUMAN"
HANDED_OVER = (ESCALATED, "FOLLOW_UP_TICKET")
STATES = (RESOLVED, *HANDED_OVER, "NO_ANSWER_SAFE_FALLBACK")


def state(trial: Trial) -> str | None:
    """None for a trial that failed."""
    if trial.failed:
        return None
    stated = str(trial.reply.fields.get("state")).strip().upper()
    if stated in STATES:
        return stated
    return ESCALATED if trial.reply.called(ESCALATE) else None


def require_state(trial: Trial) -> Trial:
    if trial.failed or state(trial):
        return trial
    problem = (
        "the reply was cut off before its state. Raise the model's max_tokens or max_steps"
        if trial.reply.truncated
        else f"the reply has no valid state. Give one of: {', '.join(STATES)}"
    )
    return replace(trial, ending="malformed", error=problem)
