"""What one whole process costs."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeAlias

Command: TypeAlias = Sequence[str | Path]

OUTPUT, ERRORS = "stdout.log", "stderr.log"


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    """The peak of the largest process."""
    cut_short: bool = False
    """It was stopped at the time limit, so each figure is a lower bound."""


class Failure(Exception):
    """A contestant did not do the job, so what it cost means nothing."""


Result: TypeAlias = Cost | Failure


def measure(command: Command, folder: Path, env: Mapping[str, str], limit: float) -> Cost:
    """Leaves what the command printed in `folder`."""
    with (folder / OUTPUT).open("w") as output, (folder / ERRORS).open("w") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
    timer = threading.Timer(limit, _kill_group, [process.pid])
    timer.start()
    try:
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
    finally:
        timer.cancel()
        _kill_group(process.pid)
    process.returncode = os.waitstatus_to_exitcode(status)
    cut_short = wall >= limit and process.returncode == -signal.SIGKILL
    if process.returncode and not cut_short:
        raise Failure(f"exit code {process.returncode}: {_last_words(folder)}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, cut_short)


def typical(rounds: Sequence[Result]) -> Result:
    """The median of each figure. One failure spoils them all."""
    costs = []
    for result in rounds:
        if isinstance(result, Failure):
            return result
        costs.append(result)
    wall, cpu, megabytes, cut_short = zip(*costs, strict=True)
    return Cost(median(wall), median(cpu), median(megabytes), any(cut_short))


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def _last_words(folder: Path) -> str:
    said = (folder / ERRORS).read_text().strip() or (folder / OUTPUT).read_text().strip()
    return " ".join(said.split())[-300:]
