"""Plain copies of a holdout, which undo its seal."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fairtrial.core.artifact import decode
from fairtrial.core.cases import Case
from fairtrial.core.values import leaves
from fairtrial.evidence.events import Event, Sealed
from fairtrial.evidence.lineage import input_marks, overlap
from fairtrial.git.repository import Repository, blob_id
from fairtrial.load.artifacts import LITTER
from fairtrial.usercode.sources import is_dependency_folder

PROBES = 12
LARGEST_FILE = 50 * 2**20
# What no format escapes, so that it reads the same in JSON, YAML and CSV.
PLAIN_RUN = re.compile(r"[A-Za-z0-9 ,.?!()-]{8,70}")


def plain_copies(root: Path, cases: Sequence[Case], events: Sequence[Event]) -> Iterator[str]:
    """A warning for each."""
    marks, repository = input_marks(cases), Repository.around(root)
    seals = [e for e in events if isinstance(e, Sealed) and overlap(e.inputs, marks)]
    sources = {seal.source for seal in seals if seal.source}
    found = {path.relative_to(root).as_posix() for path in _files_holding(_probes(cases), root)}
    found |= {s.source for s in seals if s.source and _is_source(root / s.source, s)}
    for name in sorted(found):
        yield f"{name} is a plain copy of the holdout. Move it out of the project, or delete it."
    committed = repository and (
        any(repository.ever_held(root / name) for name in sources)
        or any(repository.has_object(seal.source_blob) for seal in seals)
    )
    if committed:
        yield "A plain copy of the holdout is in git's history, where anyone can read it."


def _is_source(path: Path, seal: Sealed) -> bool:
    return path.is_file() and blob_id(path.read_bytes()) == seal.source_blob


def _probes(cases: Sequence[Case]) -> set[str]:
    def longest(case: Case) -> str:
        texts = (str(leaf) for key, leaf in leaves(case.input, "input") if key)
        return max((run for text in texts for run in PLAIN_RUN.findall(text)), key=len, default="")

    return set(sorted(filter(None, map(longest, cases)), key=len)[-PROBES:])


def _files_holding(probes: set[str], root: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(root) if probes else ():
        folders[:] = [
            f for f in folders if f not in LITTER and not is_dependency_folder(Path(parent, f))
        ]
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if path.is_file() and path.stat().st_size <= LARGEST_FILE:
                    text = decode(path.read_bytes())
                    if 2 * sum(probe in text for probe in probes) >= len(probes):
                        yield path
