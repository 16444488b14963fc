"""Users' patterns, stopped when they backtrack without end."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from fairtrial.core import limits
from fairtrial.core.errors import CannotScore


def matches(pattern: str, text: str) -> bool:
    with deadline("the regex"):
        return re.search(pattern, text) is not None


@contextmanager
def deadline(what: str) -> Iterator[None]:
    """Raises CannotScore. It counts processor time, so a busy machine changes no score."""
    # Only a signal can stop `re`, and only the main thread receives one.
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> NoReturn:
        raise CannotScore(
            f"{what} ran for over {limits.MAX_MATCH_SECONDS:g} s on one reply. "
            "Remove nested repeats such as (a+)+, and any leading .*"
        )

    before = signal.signal(signal.SIGVTALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, limits.MAX_MATCH_SECONDS)
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before or signal.SIG_DFL)
