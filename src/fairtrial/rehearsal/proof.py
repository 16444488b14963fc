"""Proof that a gate works: it fires on the planted fault, and is silent once that is fixed."""

from pathlib import PurePosixPath

from fairtrial.core.errors import GateError
from fairtrial.core.recovery import GateProof
from fairtrial.core.registry import REGISTRY
from fairtrial.core.rehearsal import Fixture
from fairtrial.rehearsal.gating import Files, Gates


def prove(gates: Gates, fixture: Fixture) -> GateProof:
    mode = fixture.manifest.failure_mode
    gate, problem = gates.covering(mode).name, None
    try:
        if not gates.fires(mode, fixture.workspace):
            problem = f"the gate {gate} did not fire on the planted {mode}"
        elif fixture.solution and gates.fires(mode, {**fixture.workspace, **fixture.solution}):
            problem = f"the gate {gate} still fires on the solution"
        elif not fixture.solution and gates.fires(mode, _without_the_fault(fixture)):
            problem = f"the gate {gate} still fires with the planted file emptied"
    except GateError as error:
        problem = str(error)
    return GateProof(fixture.manifest.id, mode, gate, passed=problem is None, problem=problem)


def _without_the_fault(fixture: Fixture) -> Files:
    """Stands in for a solution. Files like the planted one go too, as they may link into it."""
    kind = PurePosixPath(fixture.manifest.planted_file).suffix
    return {
        name: b"" if PurePosixPath(name).suffix == kind and name != REGISTRY else content
        for name, content in fixture.workspace.items()
    }
