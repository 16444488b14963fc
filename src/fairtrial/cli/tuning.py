"""Settings of the whole process, which the command line may choose and the library must not."""

import gc
import os
from importlib import import_module


def tune() -> None:
    gc.set_threshold(10_000)  # At Python's 700, the calls in flight are traced over and over.
    # Or each of numpy's idle threads spins for 2**28 cycles as it loads, one thread to a core.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def preload(module: str) -> None:
    """What it loads lasts as long as the process, so the collector need never look at it.

    Call this before any of the user's code has run, whose objects must still be finalised at exit.
    """
    gc.disable()
    import_module(module)
    gc.freeze()
    gc.enable()
