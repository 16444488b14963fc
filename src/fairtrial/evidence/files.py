"""Writing our own files safely."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from fairtrial.core.errors import Halt, Refusal
from fairtrial.core.plan import LOCAL
from fairtrial.core.values import Json
from fairtrial.store.trials import TrialStore

FORMAT_VERSION = 1
TRIALS = "trials.sqlite"
LEVELS_SPREAD = 4


@contextmanager
def writing() -> Iterator[None]:
    """For before the first call, when a folder that cannot be written is a refusal."""
    try:
        yield
    except Halt as halt:
        raise Refusal(str(halt)) from None
    except OSError as error:
        raise Refusal(
            f"{error.filename} cannot be written: {error.strerror}. "
            "Check the folder's permissions and the disk's space."
        ) from None


def local_folder(root: Path) -> Path:
    folder = root / LOCAL
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    return folder


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """The lock dies with its process. Without `wait`, raises BlockingIOError if it is taken."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(lock)


def claim(folder: Path, cleanup: ExitStack, wait: bool = False) -> TrialStore | None:
    """The store in a folder, or None while another run has it."""
    try:
        cleanup.enter_context(locked(folder, wait))
    except BlockingIOError:
        return None
    return cleanup.enter_context(closing(TrialStore(folder / TRIALS)))


def write_json(path: Path, document: Json) -> None:
    write_text(path, _laid_out(document, 0) + "\n")


def _laid_out(value: Json, depth: int) -> str:
    """A key on each line for the upper levels, so that a file is small and its diffs readable."""
    if not (isinstance(value, dict) and value and depth < LEVELS_SPREAD):
        return json.dumps(value, ensure_ascii=False)
    margin = " " * depth
    lines = (f"{margin} {_laid_out(k, 0)}: {_laid_out(v, depth + 1)}" for k, v in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{margin}}}"


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_bytes(path: Path, content: bytes, durably: bool = False) -> None:
    """Whole or not at all. `durably` is for what is about to be the only copy."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.part")
    with draft.open("wb") as file:
        file.write(content)
        if durably:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)
