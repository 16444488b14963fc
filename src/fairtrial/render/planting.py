"""Which planted faults were caught, in the terminal."""

from typing import TextIO

from fairtrial.core.planting import PlantedFault, PlantedFaults
from fairtrial.core.wording import count
from fairtrial.render.screen import Cell, Screen

MARKS = {"caught": ("✓", "green"), "missed": ("✗", "red"), "not covered": ("-", "dim")}


def print_planted(faults: PlantedFaults, file: TextIO) -> None:
    screen = Screen(file)
    caught = sum(fault.status == "caught" for fault in faults.results)
    tally = f"The gates caught {caught} of {count(len(faults.covered), 'fault')}."
    mark, colour = MARKS["caught" if faults.passed else "missed"]
    headline = tally if faults.covered else "No fault could be planted, so nothing is proven."
    screen.line((f"{mark} {headline}", f"bold {colour}"))
    screen.rows([_row(fault) for fault in faults.results])


def _row(fault: PlantedFault) -> list[Cell]:
    mark, colour = MARKS[fault.status]
    name = f"{mark} {fault.failure_mode}"
    return [(name, colour), (fault.status, colour), fault.gate, fault.detail]
