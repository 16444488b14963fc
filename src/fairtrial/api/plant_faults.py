"""`fairtrial rehearse gates --plant`."""

from os import PathLike
from pathlib import Path

from fairtrial.api.boundary import boundary
from fairtrial.api.gates import project_around
from fairtrial.core.defects import GATE_OF
from fairtrial.core.errors import Refusal
from fairtrial.core.planting import PlantedFaults
from fairtrial.rehearsal.planting import Planter
from fairtrial.rehearsal.setup import trusted_gates
from fairtrial.rehearsal.sites import Sites
from fairtrial.render.masking import masked


def plant_faults(path: str | PathLike[str] = ".") -> PlantedFaults:
    """Plant each kind of fault in a scratch copy of a repository, and see if its gates catch it."""
    with boundary():
        tree, layers = project_around(Path(path))
        if not Path(path).is_dir():
            raise Refusal(f"{path} is no folder. Name the repository's.")
        planter = Planter(Sites(tree, layers), trusted_gates(tree.root))
        return masked(PlantedFaults(tuple(map(planter.plant, GATE_OF))))
