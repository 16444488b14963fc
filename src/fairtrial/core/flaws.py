"""What `lint` finds in a corpus. The fields are the keys of the JSON."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from fairtrial.core.values import Documented

Kind: TypeAlias = Literal["answer-in-input", "conflict", "duplicate", "lexical-cue", "coverage"]


@dataclass(frozen=True)
class Flaw:
    kind: Kind
    level: Literal["error", "warning"]
    cases: tuple[str, ...]
    """Every case concerned. Empty where the flaw is in the corpus as a whole."""
    detail: str


@dataclass(frozen=True)
class LintReport(Documented):
    findings: tuple[Flaw, ...]
    """Errors first."""

    @property
    def passed(self) -> bool:
        return all(finding.level != "error" for finding in self.findings)
