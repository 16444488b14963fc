"""Times fairtrial beside a bare aiohttp client, Inspect, pydantic-evals and promptfoo.

Exits with 1 if a contestant failed to do the job. A missed target is only reported.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import network
from benchmarks.speed.installs import CACHE, PEERS, Installs
from benchmarks.speed.measure import Failure, Result
from benchmarks.speed.report import cells, report
from benchmarks.speed.rows import ROWS, Row

OWN_LIMIT = 600


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="the rows to run")
    add("--skip", nargs="+", choices=PEERS, default=[], help="peers to leave out")
    add("--no-peers", action="store_const", dest="skip", const=PEERS, help="leave out all three")
    add("--rounds", type=positive, default=3, help="for the cheap contestants (%(default)s)")
    add("--limit", type=positive, default=120, help="seconds for one run of a peer (%(default)s)")
    add("--cases", type=positive, help="at most this many in any row, to try the set-up")
    add("--cache", type=Path, default=CACHE, help="the folder for the environments")
    add("--as-is", action="store_true", help="use this interpreter's fairtrial, not a new install")
    add("--inside", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def schedule(
    rows: Sequence[Row], rounds: int, skipped: Collection[str]
) -> Iterator[tuple[Row, str]]:
    """Contestants take turns, so that a slow minute falls on all of them."""
    for row in rows:
        for number in range(rounds):
            names = row.every_round + (row.once if number == rounds // 2 else ())
            yield from ((row, name) for name in names if name not in skipped)


def attempt(row: Row, name: str, installs: Installs, limit: float) -> Result:
    with TemporaryDirectory(prefix="fairtrial-speed-") as home:
        folder = Path(home, "project")
        folder.mkdir()
        try:
            return row.attempt(name, folder, installs, limit)
        except Failure as failure:
            return failure


def start_again_offline(installs: Installs, peers: Collection[str]) -> None:
    unshare = network.unshare()
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        raise SystemExit(f"This needs Linux, and the right to run `{' '.join(unshare)}`.")
    installs.provide(peers)
    os.execvp("unshare", [*unshare, sys.executable, "-m", __package__, *sys.argv[1:], "--inside"])


def main() -> int:
    options = parse_options()
    installs = Installs(options.cache.resolve(), options.as_is)
    rows = [ROWS[name] for name in options.rows]
    rows = [replace(row, size=min(row.size, options.cases or row.size)) for row in rows]
    turns = list(schedule(rows, options.rounds, options.skip))
    peers = [peer for peer in PEERS if any(name == peer for _, name in turns)]
    if not options.inside:
        start_again_offline(installs, peers)
    network.require_loopback_only()
    network.raise_loopback()

    rounds: dict[tuple[Row, str], list[Result]] = defaultdict(list)
    for row, name in turns:
        result = attempt(row, name, installs, options.limit if name in PEERS else OWN_LIMIT)
        rounds[row, name].append(result)
        print(f"{row}: {name}: {' / '.join(cells(result))}", file=sys.stderr)
    print(*report(rounds, installs.versions(peers)), sep="\n")
    return any(isinstance(result, Failure) for results in rounds.values() for result in results)


if __name__ == "__main__":
    sys.exit(main())
