"""What became of the faults that were planted in a copy of a repository."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from fairtrial.core.values import Json

Status: TypeAlias = Literal["caught", "missed", "not covered"]


@dataclass(frozen=True)
class PlantedFault:
    failure_mode: str
    gate: str
    status: Status
    detail: str

    def to_dict(self) -> dict[str, Json]:
        names = {"failureMode": self.failure_mode, "gate": self.gate}
        return names | {"status": self.status, "detail": self.detail}


@dataclass(frozen=True)
class PlantedFaults:
    results: tuple[PlantedFault, ...]

    @property
    def covered(self) -> list[PlantedFault]:
        return [fault for fault in self.results if fault.status != "not covered"]

    @property
    def passed(self) -> bool:
        """With nothing planted, nothing was proven."""
        return {fault.status for fault in self.covered} == {"caught"}

    def to_dict(self) -> dict[str, Json]:
        return {"passed": self.passed, "results": [fault.to_dict() for fault in self.results]}
