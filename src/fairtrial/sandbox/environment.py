"""An environment that holds only what was asked for."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from fairtrial.sandbox.programs import SYSTEM_PATH, program_folders, program_paths

__all__ = ["NEVER_PASSED", "clean_environment", "program_folders", "program_paths"]

NEVER_PASSED = "FAIRTRIAL_KEY"
LOCALE = ("LANG", "LC_ALL", "LC_CTYPE", "TZ")


def clean_environment(
    home: Path, names: Sequence[str] = (), path: Sequence[Path] = ()
) -> dict[str, str]:
    """Makes `home` and a TMPDIR inside it. `names` cannot replace HOME, TMPDIR or PATH."""
    temporary = home / "tmp"
    temporary.mkdir(parents=True, exist_ok=True)
    folders = dict.fromkeys(map(str, (*path, Path(sys.executable).parent, *SYSTEM_PATH)))
    passed = (name for name in (*LOCALE, *names) if name in os.environ and name != NEVER_PASSED)
    return {
        "LANG": "C.UTF-8",
        "GIT_CONFIG_NOSYSTEM": "1",  # git gives up on a file that it sees but may not read.
        **{name: os.environ[name] for name in passed},
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "PATH": os.pathsep.join(folders),
    }
