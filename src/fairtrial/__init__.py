"""fairtrial: is a change to an AI agent better, or only luckier?

These names are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fairtrial.core.cases import Case
from fairtrial.core.errors import Refusal, Retry
from fairtrial.core.trials import Brief, Reply
from fairtrial.core.verdict import Verdict

if TYPE_CHECKING:
    from fairtrial.api.bundle import export_bundle, score_bundle
    from fairtrial.api.calibrate import calibrate
    from fairtrial.api.compare import compare
    from fairtrial.api.demo import demo
    from fairtrial.api.gates import check_arch, check_docs, check_security
    from fairtrial.api.history import history
    from fairtrial.api.holdout import holdout_status, retire_holdout, seal_holdout
    from fairtrial.api.lint import lint
    from fairtrial.api.plan import plan
    from fairtrial.api.propose import propose
    from fairtrial.api.rehearsal import (
        RecoveryRecord,
        RehearsalManifest,
        RehearsalScore,
        find_fixture,
        load_catalog,
        score_recovery,
    )
    from fairtrial.api.report import report
    from fairtrial.api.rescore import rescore
    from fairtrial.api.review import review
    from fairtrial.api.run import run
    from fairtrial.api.shadow import shadow
    from fairtrial.api.verify import verify

__all__ = [
    "Brief",
    "Case",
    "RecoveryRecord",
    "Refusal",
    "RehearsalManifest",
    "RehearsalScore",
    "Reply",
    "Retry",
    "Verdict",
    "calibrate",
    "check_arch",
    "check_docs",
    "check_security",
    "compare",
    "demo",
    "export_bundle",
    "find_fixture",
    "history",
    "holdout_status",
    "lint",
    "load_catalog",
    "plan",
    "propose",
    "report",
    "rescore",
    "retire_holdout",
    "review",
    "run",
    "score_bundle",
    "score_recovery",
    "seal_holdout",
    "shadow",
    "verify",
]

_REHEARSAL = (
    *("RecoveryRecord", "RehearsalManifest", "RehearsalScore"),
    *("find_fixture", "load_catalog", "score_recovery"),
)


def __getattr__(name: str) -> object:
    # Commands load on first use, so an agent that only wants `Retry` does not pay for numpy.
    if name in _REHEARSAL:
        return getattr(import_module("fairtrial.api.rehearsal"), name)
    if name in ("check_arch", "check_docs", "check_security"):
        return getattr(import_module("fairtrial.api.gates"), name)
    if name in __all__:
        module = next((group for group in ("bundle", "holdout") if group in name), name)
        return getattr(import_module(f"fairtrial.api.{module}"), name)
    raise AttributeError(f"module 'fairtrial' has no attribute {name!r}")
