"""The entry point: signals, standard output, and how each failure exits."""

import logging
import os
import signal
import sys
from typing import NoReturn, TextIO

import click

from fairtrial.cli.commands import cli
from fairtrial.cli.output import Exit, print_json
from fairtrial.core.errors import Halt, Refusal
from fairtrial.core.wording import printable

RESUMES = "Finished trials are kept, and the same command resumes."


def main() -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    _show_warnings()
    out = _claim_stdout() if {"--help", "-h", "--version"}.isdisjoint(sys.argv) else sys.stdout
    try:
        status = cli.main(prog_name="fairtrial", standalone_mode=False, obj=out)
    except click.ClickException as error:
        error.show()
        status = _fail(out, error.format_message(), Exit.REFUSED, shown=True)
    except Refusal as refusal:
        status = _fail(out, str(refusal), Exit.REFUSED)
    except Halt as halt:
        status = _fail(out, f"Stopped: {halt} {RESUMES}", Exit.INCOMPLETE)
    except (click.Abort, KeyboardInterrupt):
        status = _fail(out, f"Interrupted. {RESUMES}", Exit.INTERRUPTED)
    sys.exit(status)


def _claim_stdout() -> TextIO:
    """Keep standard output for the report. What agents and their children print goes to stderr."""
    out = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace", buffering=1)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return out


def _show_warnings() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_WarningFormat())
    logger = logging.getLogger("fairtrial")
    logger.addHandler(handler)
    logger.propagate = False


class _WarningFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"Warning: {printable(record.getMessage())}"


def _fail(out: TextIO, message: str, status: Exit, shown: bool = False) -> Exit:
    if not shown:
        print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
    if "--json" in sys.argv:
        print_json({"error": message}, out)
    return status
