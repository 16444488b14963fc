"""A variant gains nothing on a case whose input it quotes."""

from collections.abc import Iterator

from fairtrial.core.artifact import decode
from fairtrial.core.metrics import Metric
from fairtrial.core.pack import Pack
from fairtrial.core.plan import Arm, Plan
from fairtrial.core.scores import ArmScores, Tally
from fairtrial.core.values import as_text
from fairtrial.detect.quotes import quoted_inputs


def memorised(plan: Plan, variant: Arm) -> set[str]:
    return quoted_inputs(texts_of(variant), plan.cases, unless_in=texts_of(plan.control))


def texts_of(arm: Arm) -> Iterator[str]:
    """Every file of the artifact, and the agent's settings, which can hold a prompt too."""
    yield from map(decode, arm.artifact.files.values() if arm.artifact else ())
    yield as_text(arm.agent.model_dump(mode="json"))


def discount(pack: Pack, control: ArmScores, variant: ArmScores) -> None:
    """On each memorised case, give the variant the worse of its own score and the control's."""
    positions = [variant.roster.place(case) for case in variant.memorised]
    for metric in pack.metrics:
        ours, theirs = variant.tally(metric.name), control.tally(metric.name)
        for position in positions:
            if _merit(metric, ours, position) > _merit(metric, theirs, position):
                ours.take(theirs, position)
                for repeat, tally in (
                    variant.by_repeat.items() if metric.name == pack.primary else ()
                ):
                    tally.take(control.in_repeat(repeat), position)


def _merit(metric: Metric, tally: Tally, position: int) -> float:
    """From the middle of the range, so that for a precision not counting lies between the two."""
    middle = sum(metric.bounds) / 2 if metric.bounds else 0.0
    above = tally.numerator[position] - middle * tally.denominator[position]
    return metric.sign * above / (tally.repeats[position] or 1)
