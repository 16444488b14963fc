"""A pack: what is measured, what disqualifies, and what can win."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from fairtrial.core.cases import Case
from fairtrial.core.metrics import Check, Metric, Summary
from fairtrial.core.scores import ArmScores
from fairtrial.core.trials import Trial
from fairtrial.core.verdict import Effect, Violation


@dataclass(frozen=True)
class Matchup:
    """A variant beside the control. An effect is None where it cannot be computed."""

    control: ArmScores
    variant: ArmScores
    effects: Mapping[str, Effect | None]


FloorRule: TypeAlias = Callable[[ArmScores], Iterable[Violation]]
Rule: TypeAlias = Callable[[Matchup], Iterable[Violation]]


@dataclass(frozen=True, kw_only=True)
class Pack:
    primary: str = ""
    guards: tuple[str, ...] = ()
    metrics: tuple[Metric, ...] = ()
    readers: tuple[Callable[[Trial], Trial], ...] = ()
    """Applied to each trial before any check, to hold replies to the pack's contract."""
    checks: tuple[Check, ...] = ()
    summaries: tuple[Summary, ...] = ()
    floor: tuple[FloorRule, ...] = ()
    """Rules that each arm faces alone, the control too."""
    rules: tuple[Rule, ...] = ()
    """Rules that hold a variant against the control."""
    blind_spots: tuple[Callable[[Case], str | None], ...] = ()
    """Each says why no reply to a case could prove the floor. Known before any call."""

    def __add__(self, other: "Pack") -> "Pack":
        return Pack(
            primary=other.primary or self.primary,
            guards=tuple(dict.fromkeys(self.guards + other.guards)),
            metrics=self.metrics + other.metrics,
            readers=self.readers + other.readers,
            checks=self.checks + other.checks,
            summaries=self.summaries + other.summaries,
            floor=self.floor + other.floor,
            rules=self.rules + other.rules,
            blind_spots=self.blind_spots + other.blind_spots,
        )

    def metric(self, name: str) -> Metric:
        return next(metric for metric in self.metrics if metric.name == name)

    def blind_spot(self, case: Case) -> str | None:
        return next(filter(None, (reason(case) for reason in self.blind_spots)), None)
