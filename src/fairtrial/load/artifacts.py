"""Reading an artifact, or a knowledge base, from disk."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from fairtrial.core.artifact import Artifact
from fairtrial.load.files import read_bytes

LITTER = {".git", ".fairtrial", "__pycache__", ".DS_Store"}


def read_artifact(path: Path, keep: Callable[[Path], bool] = lambda _: True) -> Artifact:
    paths = {"": path}
    if path.is_dir():
        paths = {
            file.relative_to(path).as_posix(): file for file in files_under(path) if keep(file)
        }
    files = {name: read_bytes(file) for name, file in paths.items()}
    executable = frozenset(name for name, file in paths.items() if file.stat().st_mode & 0o100)
    return Artifact(path.name, files, executable)


def files_under(top: Path) -> Iterator[Path]:
    """The files in a folder, or a file itself."""
    if top.is_file():
        yield top
    for parent, folders, files in os.walk(top):
        folders[:] = sorted(set(folders) - LITTER)
        paths = (Path(parent, name) for name in sorted(set(files) - LITTER))
        yield from (path for path in paths if path.is_file())
