"""Standard output is kept for the report. All else goes to standard error, masked."""

import logging
import os
import sys
from typing import Any, TextIO, cast

from fairtrial.core.wording import printable


def claim_stdout() -> TextIO:
    """What agents and their children print then goes to standard error."""
    out = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace", buffering=1)
    os.dup2(2, 1)
    sys.stdout = sys.stderr = cast(TextIO, _Masked(sys.stderr))
    return out


def show_warnings() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_WarningFormat())
    logger = logging.getLogger("fairtrial")
    logger.addHandler(handler)
    logger.propagate = False


class _Masked:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        from fairtrial.detect.mask import mask  # Slow to import, and a quiet run never needs it.

        self._stream.write(mask(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _WarningFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"Warning: {printable(record.getMessage())}"
