"""What a verdict is decided from. `run` and `compare` both build one."""

from dataclasses import dataclass

from fairtrial.core.pack import Pack
from fairtrial.core.scores import ArmScores

MAX_DROP = 0.10


@dataclass(frozen=True)
class Entry:
    """One arm: its scores, and how it was declared to differ from the control."""

    scores: ArmScores
    source: str
    changes_artifact: bool = True
    changes_agent: bool = False
    could_check_out: bool = False
    confounders: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    """Reasons, known from outside the scores, why the evidence is not whole."""


@dataclass(frozen=True)
class Contest:
    pack: Pack
    control: Entry
    variants: tuple[Entry, ...]
    repeats: int = 1
    max_drop: float = MAX_DROP
