"""Results on each slice of the cases. They are exploratory: no outcome rests on one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fairtrial.core.scores import Roster
from fairtrial.core.verdict import SliceEffect
from fairtrial.decide.pairing import Pairing

SLICES_KEPT = 200


def largest_slices(roster: Roster) -> dict[str, Sequence[int]]:
    kept = set(sorted(roster.slices, key=lambda name: -len(roster.slices[name]))[:SLICES_KEPT])
    return {name: positions for name, positions in roster.slices.items() if name in kept}


def slice_effects(
    pairings: Mapping[str, Pairing], primary: str, alpha: float
) -> Iterator[tuple[str, SliceEffect]]:
    for name, positions in largest_slices(pairings[primary].control.roster).items():
        within = {metric: pairing.levels(positions) for metric, pairing in pairings.items()}
        effect = replace(pairings[primary], only=positions).effect(alpha)
        levels = {metric: found for metric, found in within.items() if found}
        yield name, SliceEffect(len(positions), effect, levels)
