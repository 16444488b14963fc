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
    from fairtrial.api.html_report import html_report
    from fairtrial.api.init import init
    from fairtrial.api.lint import lint
    from fairtrial.api.plan import plan
    from fairtrial.api.plant_faults import plant_faults
    from fairtrial.api.propose import propose
    from fairtrial.api.rehearsal import (
        RecoveryRecord,
        RehearsalManifest,
        RehearsalScore,
        find_fixture,
        load_catalog,
        score_recovery,
    )
    from fairtrial.api.rehearse import rehearse, rehearse_gates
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
    "html_report",
    "init",
    "lint",
    "load_catalog",
    "plan",
    "plant_faults",
    "propose",
    "rehearse",
    "rehearse_gates",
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

# Where a name's module has another name.
_MODULES = {
    "bundle": ("export_bundle", "score_bundle"),
    "gates": ("check_arch", "check_docs", "check_security"),
    "holdout": ("holdout_status", "retire_holdout", "seal_holdout"),
    "rehearsal": (
        *("RecoveryRecord", "RehearsalManifest", "RehearsalScore"),
        *("find_fixture", "load_catalog", "score_recovery"),
    ),
    "rehearse": ("rehearse_gates",),
}


def __getattr__(name: str) -> object:
    # Commands load on first use, so an agent that only wants `Retry` does not pay for numpy.
    if name not in __all__:
        raise AttributeError(f"module 'fairtrial' has no attribute {name!r}")
    module = next((module for module, names in _MODULES.items() if name in names), name)
    return getattr(import_module(f"fairtrial.api.{module}"), name)
