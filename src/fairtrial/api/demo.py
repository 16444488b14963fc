"""`fairtrial demo`."""

import sys
from itertools import count
from os import PathLike
from pathlib import Path

from fairtrial.api.run import run
from fairtrial.core.errors import Refusal
from fairtrial.core.verdict import Verdict
from fairtrial.evidence.files import write_all
from fairtrial.load.artifacts import read_artifact
from fairtrial.load.files import PACKAGE_DATA

DEFAULT_FOLDER = "fairtrial-demo"


def demo(folder: str | PathLike[str] | None = None, *, progress: bool = False) -> Verdict:
    """Write the support example into a new folder and run it. Needs no key and no network."""
    target = free_folder() if folder is None else Path(folder)
    try:
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise Refusal(f"{target} already exists. Name a new or empty folder.")
        write_all(target, read_artifact(PACKAGE_DATA / "demo").files)
    except OSError as error:
        raise Refusal(
            f"{target} cannot be written: {error.strerror}. Name another folder."
        ) from None
    if progress:
        print(
            f"The demo is in {target}. Edit its rules, then `fairtrial run` there.", file=sys.stderr
        )
    return run(target / "experiment.yaml", progress=progress)


def free_folder() -> Path:
    names = (DEFAULT_FOLDER if n == 1 else f"{DEFAULT_FOLDER}-{n}" for n in count(1))
    return next(Path(name) for name in names if not Path(name).exists())
