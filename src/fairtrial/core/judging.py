"""What checks ask of a judge."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from fairtrial.core.digest import digest_json
from fairtrial.core.values import Json


@dataclass(frozen=True)
class Question:
    topic: str
    """The name of the check or dimension."""
    text: str
    anchors: tuple[str, ...]
    """What each score means, from 0 upward."""
    exhibit: Json
    """What is judged. It never names an arm."""
    on_floor: bool = False
    """Whether a 0 disqualifies, and so must be the majority of three askings."""

    @property
    def key(self) -> str:
        """Equal replies get one ruling, so a judge's noise cannot tell two arms apart."""
        return digest_json([self.topic, self.text, self.anchors, json.dumps(self.exhibit)])

    @property
    def subject(self) -> str:
        """Which reply is judged on which topic, however the question is worded."""
        return digest_json([self.topic, json.dumps(self.exhibit)])


Judge: TypeAlias = Callable[[Question], int]
"""Raises `CannotScore` where there is no ruling."""
