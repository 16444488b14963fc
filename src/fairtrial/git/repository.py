"""A git repository, read through its plumbing commands."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fairtrial.core.artifact import Artifact
from fairtrial.core.errors import Refusal

EXECUTABLE = b"100755"
# A git hook sets these, and they would point git at the hook's repository.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, path: Path) -> Self | None:
        root = next(
            (folder for folder in (path, *path.parents) if (folder / ".git").exists()), None
        )
        return cls(root) if root else None

    def commit(self, ref: str) -> str | None:
        """The commit that a ref names, or None if it names none."""
        output = self._git("rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        return output.decode().strip() or None

    def user_name(self) -> str | None:
        return self._git("config", "user.name").decode(errors="replace").strip() or None

    def ignored(self, folder: Path) -> set[Path]:
        """The untracked files under a folder that git ignores."""
        listing = self._git("ls-files", "-zoi", "--exclude-standard", "--", self._inside(folder))
        return {self.root / os.fsdecode(name) for name in listing.split(b"\0") if name}

    def read(self, commit: str, path: Path) -> Artifact | None:
        """A file or folder as it is in a commit, or None if it is not there."""
        entries: dict[str, tuple[bytes, str]] = {}
        listing = self._git("ls-tree", "-rz", commit, "--", self._inside(path))
        for line in filter(None, listing.split(b"\0")):
            facts, name = line.split(b"\t", 1)
            mode, kind, _ = facts.split()
            if kind == b"blob":
                file = self.root / os.fsdecode(name)
                key = "" if file == path else file.relative_to(path).as_posix()
                entries[key] = (mode, os.fsdecode(name))
        blobs = self._blobs([f"{commit}:{name}" for _, name in entries.values()])
        files = {key: blob for key, blob in zip(entries, blobs, strict=True) if blob is not None}
        executable = frozenset(key for key, (mode, _) in entries.items() if mode == EXECUTABLE)
        return Artifact(path.name, files, executable) if files else None

    def _blobs(self, names: list[str]) -> list[bytes | None]:
        """Each file's content, through links. None for a link to anything but a committed file."""
        request = b"".join(os.fsencode(name) + b"\n" for name in names)
        output, offset = self._git("cat-file", "--batch", "--follow-symlinks", stdin=request), 0
        blobs: list[bytes | None] = []
        for name in names:
            start = output.index(b"\n", offset) + 1
            *_, kind, size = output[offset:start].split()
            if not size.isdigit():
                raise Refusal(f"git cannot read {name}. Fetch the commit in full, and try again.")
            offset = start + int(size) + 1
            blobs.append(output[start : offset - 1] if kind == b"blob" else None)
        return blobs

    def _inside(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        environment = {k: v for k, v in os.environ.items() if k not in HOOK_VARIABLES}
        command = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
        try:
            done = subprocess.run(
                command, cwd=self.root, env=environment, input=stdin, capture_output=True
            )
        except OSError as error:
            raise Refusal(
                f"git cannot be run to read the control: {error.strerror}. Install it."
            ) from None
        # 1 is git's "not found". Anything above must not pass for an untracked file.
        if done.returncode not in (0, 1):
            raise Refusal(
                f"git failed in {self.root}: {done.stderr.decode(errors='replace').strip()}"
            )
        return done.stdout
