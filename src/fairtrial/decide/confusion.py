"""Which label was given in place of which, the commonest first."""

from fairtrial.core.scorecard import Confusion
from fairtrial.core.scores import ArmScores
from fairtrial.core.verdict import ConfusionShift

PAIRS_KEPT = 100


def confusion(arm: ArmScores) -> tuple[Confusion, ...]:
    return tuple(Confusion(s.expected, s.answered, s.control) for s in confusion_shifts(arm, arm))


def confusion_shifts(control: ArmScores, variant: ArmScores) -> tuple[ConfusionShift, ...]:
    """Ranked by the arm that has more, so that a new pair and a mended one both show."""
    before, after = control.mistakes, variant.mistakes
    commonest = before | after
    pairs = sorted(commonest, key=lambda pair: (-commonest[pair], -after[pair], pair))
    return tuple(
        ConfusionShift(*pair, before[pair], after[pair], after[pair] - before[pair])
        for pair in pairs[:PAIRS_KEPT]
    )
