"""Trials of a job that files no evidence. They are kept only until it finishes, for resuming."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.digest import digest_json
from fairtrial.core.errors import Refusal
from fairtrial.core.handover import once_handed_over
from fairtrial.evidence.files import claim, local_folder, locked, require_room, writing
from fairtrial.store.trials import TrialStore


@dataclass(frozen=True)
class Scratchpad:
    folder: Path
    store: TrialStore

    def finish(self) -> None:
        once_handed_over(self._delete)

    def _delete(self) -> None:
        with suppress(OSError), locked(self.folder, wait=False):  # Another run may have it by now.
            shutil.rmtree(self.folder)


def scratchpad(root: Path, job: str, digests: Mapping[str, str], cleanup: ExitStack) -> Scratchpad:
    """The same job on the same inputs gets the same trials."""
    with writing():
        folder = local_folder(root) / f"{job}-{digest_json(dict(digests))[:16]}"
        folder.mkdir(exist_ok=True)
        if (store := claim(folder, cleanup)) is None:
            raise Refusal(f"the same {job} run is under way in another process. Wait for it.")
        require_room(folder)
        return Scratchpad(folder, store)
