"""Proof that a gate works: it fires on the planted fault, and is silent once that is fixed."""

from fairtrial.core.errors import GateError
from fairtrial.core.recovery import GateProof
from fairtrial.core.rehearsal import Fixture
from fairtrial.rehearsal.gating import Gates


def prove(gates: Gates, fixture: Fixture) -> GateProof:
    mode = fixture.manifest.failure_mode
    gate, problem = gates.covering(mode).name, None
    try:
        if not gates.fires(mode, fixture.workspace):
            problem = f"the gate {gate} did not fire on the planted {mode}"
        elif fixture.solution and gates.fires(mode, {**fixture.workspace, **fixture.solution}):
            problem = f"the gate {gate} still fires on the solution"
    except GateError as error:
        problem = str(error)
    return GateProof(fixture.manifest.id, mode, gate, passed=problem is None, problem=problem)
