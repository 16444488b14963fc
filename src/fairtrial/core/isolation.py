"""How far an agent is kept from the answers, beyond being sent none."""

from collections.abc import Collection
from typing import Literal, TypeAlias, get_args

Isolation: TypeAlias = Literal[
    "in-process", "unsandboxed", "checkout", "http", "sandbox", "landlock", "bubblewrap", "model"
]
"""The weakest first."""


def weakest(levels: Collection[Isolation | None]) -> Isolation | None:
    return next((level for level in get_args(Isolation) if level in levels), None)
