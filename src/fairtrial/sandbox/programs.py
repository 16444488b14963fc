"""What must be readable for an installed program to run."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
# Never the prefix itself: it may be a project or a home, or hold credentials beside these.
PARTS = ("bin", "lib", "lib64", "libexec", "ssl", "pyvenv.cfg")
SIGNS_OF_A_PREFIX = ("pyvenv.cfg", "conda-meta", "lib/node_modules", "lib/python3*", "lib/ruby")
SHIM_PARTS = ("shims", "versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d")
MAX_INTERPRETERS = 4


def python_paths() -> tuple[Path, ...]:
    prefixes = dict.fromkeys((sys.prefix, sys.base_prefix, sys.base_exec_prefix))
    return (Path(sys.executable), *(part for p in prefixes for part in _parts(Path(p))))


def program_paths(name: str) -> tuple[Path, ...]:
    """For a program on the user's PATH: itself, its installation, and its interpreter's."""
    files = (file for found in _with_interpreters(name) for file in (found, found.resolve()))
    return tuple(dict.fromkeys(path for file in files for path in (file, *_installation(file))))


def program_folders(name: str) -> tuple[Path, ...]:
    """What PATH needs, beyond the system's, to find a program and its interpreter."""
    folders = dict.fromkeys(file.parent for file in _with_interpreters(name))
    return tuple(folder for folder in folders if str(folder) not in SYSTEM_PATH)


def _with_interpreters(name: str | None) -> Iterator[Path]:
    for _ in range(MAX_INTERPRETERS):
        if not (found := name and shutil.which(name)):
            return
        yield Path(found).absolute()
        name = _interpreter(Path(found))


def _interpreter(script: Path) -> str | None:
    with suppress(OSError), script.open("rb") as file:
        if line := re.match(rb"#!\s*(?:\S*/env\s+(?:-\S+\s+|\S+=\S*\s+)*)?(\S+)", file.read(256)):
            return os.fsdecode(line[1])
    return None


def _installation(file: Path) -> list[Path]:
    if packages := [folder for folder in file.parents if folder.name == "node_modules"]:
        return packages[-1:]
    prefix = file.parent.parent
    if file.parent.name == "shims":  # As pyenv and its like keep them.
        return _parts(prefix, (*PARTS, *SHIM_PARTS))
    if file.parent.name == "bin" and any(any(prefix.glob(sign)) for sign in SIGNS_OF_A_PREFIX):
        return [*_parts(prefix), *_base_of_venv(prefix)]
    return []


def _base_of_venv(prefix: Path) -> list[Path]:
    python = prefix / "bin" / "python"
    if not ((prefix / "pyvenv.cfg").is_file() and python.exists()):
        return []
    return [python, *_parts(python.resolve().parent.parent)]


def _parts(prefix: Path, names: tuple[str, ...] = PARTS) -> list[Path]:
    return [prefix / name for name in names if (prefix / name).exists()]
