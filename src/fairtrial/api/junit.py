"""`--junit`: the path is checked before any call, and written after the verdict."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from fairtrial.core.errors import Refusal
from fairtrial.core.verdict import Level, Verdict, accepted_at
from fairtrial.load.files import shown

log = logging.getLogger("fairtrial")


@dataclass(frozen=True)
class JunitFile:
    """Does nothing without a path."""

    path: Path | None
    require: Level

    @classmethod
    def at(cls, path: str | PathLike[str] | None, require: Level) -> "JunitFile":
        accepted_at(require)
        return cls(None if path is None else Path(os.path.realpath(path)), require)

    def check(self, is_input: Callable[[Path], bool]) -> None:
        if (path := self.path) is None:
            return
        if is_input(path):
            raise Refusal(f"{shown(path)} is part of the experiment. Pass another --junit.")
        nearest = next(p for p in (path, *path.parents) if os.path.exists(p))  # noqa: PTH110
        if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
            raise Refusal(f"{shown(path)} cannot be written as a file. Pass another --junit.")

    def write(self, verdict: Verdict) -> Verdict:
        if self.path:
            from fairtrial.render.junit import junit

            _save(self.path, junit(verdict, self.require))
        return verdict

    def skip(self) -> None:
        """With no plan to say what the inputs are, only an earlier JUnit file is replaced."""
        if self.path:
            from fairtrial.render.junit import nothing_run

            self.check(lambda path: path.is_file() and b"<testsuite" not in path.read_bytes()[:200])
            _save(self.path, nothing_run())


def _save(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        log.warning("%s cannot be written: %s.", shown(path), error.strerror)
