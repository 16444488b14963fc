"""Commands that are written for the project's folder, and run in a workspace instead."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fairtrial.sandbox.environment import program_paths
from fairtrial.usercode.sources import command_sources

INTERPRETER = re.compile(r"(python[\d.]*|(ba|da|z)?sh|node|deno|bun|ruby|perl|php|env|npx|uvx?)")
SHELL_WORD = re.compile(r"""\s*((?:[^\s;&|<>()'"]|'[^']*'|"[^"]*")+)""")


class Portable(NamedTuple):
    command: list[str]
    readable: tuple[Path, ...]
    """Its program, its script and what that imports. No other file that it names."""


def portable(command: Sequence[str], folder: Path) -> Portable:
    if list(command[:2]) == ["sh", "-c"] and len(command) == 3:
        return _shell_line(command[2], folder)
    words, readable = list(command), set(program_paths(command[0]))
    if (at := _script_at(words, folder)) is not None:
        words[at] = str((folder / words[at]).absolute())
        readable |= {Path(words[at]), *command_sources(words[: at + 1], folder, folder)}
    return Portable(words, tuple(sorted(readable)))


def is_interpreter(program: str) -> bool:
    return INTERPRETER.fullmatch(Path(program).name) is not None


def _script_at(words: Sequence[str], folder: Path) -> int | None:
    if is_interpreter(words[0]):
        at = next((n for n, word in enumerate(words[1:], 1) if word[:1] != "-"), None)
        at = None if at and words[at - 1] in ("-c", "-m", "-e") else at
    else:
        at = 0 if "/" in words[0] else None
    return at if at is not None and os.path.isfile(folder / words[at]) else None  # noqa: PTH113


def _shell_line(line: str, folder: Path) -> Portable:
    """Only its first command is looked into."""
    matches, position = [], 0
    while match := SHELL_WORD.match(line, position):
        matches.append(match)
        position = match.end()
    try:
        words = [shlex.split(match[1])[0] for match in matches]
    except (ValueError, IndexError):
        words = []
    if not words:
        return Portable(["sh", "-c", line], ())
    first = portable(words, folder)
    for match, before, after in zip(matches, words, first.command, strict=True):
        if before != after and words[:2] != ["sh", "-c"]:
            line = line[: match.start(1)] + shlex.quote(after) + line[match.end(1) :]
    return Portable(["sh", "-c", line], first.readable)
