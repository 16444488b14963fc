"""What `calibrate` found of each judge, kept so that reports can quote it."""

import json
import logging
from pathlib import Path

from fairtrial.core.plan import EVIDENCE
from fairtrial.core.values import from_document
from fairtrial.core.verdict import Agreement

log = logging.getLogger("fairtrial")


def calibration_file(root: Path, judge: str) -> Path:
    """`judge` is the digest of its model and prompt."""
    return root / EVIDENCE / "calibrations" / f"{judge[:16]}.json"


def latest_calibration(root: Path, judge: str) -> Agreement | None:
    path = calibration_file(root, judge)
    if not path.exists():
        return None
    try:
        return from_document(Agreement, json.loads(path.read_bytes()))
    except (OSError, ValueError):
        log.warning("%s is damaged, so the judge counts as uncalibrated.", path)
        return None
