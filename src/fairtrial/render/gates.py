"""What a gate found, in the terminal."""

from pathlib import Path
from typing import TextIO

from fairtrial.core.defects import GateReport
from fairtrial.core.wording import count
from fairtrial.render.masking import masked
from fairtrial.render.screen import Screen


def print_findings(report: GateReport, folder: Path, file: TextIO) -> None:
    """Paths begin with `folder` as it was typed, so that a terminal can open them."""
    screen, files = Screen(file), count(report.files, "file")
    folder = Path(masked(str(folder)))
    if report.passed:
        screen.line((f"✓ {report.gate}: no findings in {files}.", "bold green"))
    else:
        findings = count(len(report.findings), "finding")
        screen.line((f"✗ {report.gate}: {findings} in {files}.", "bold red"))
    for found in report.findings:
        screen.line(
            (f"{folder / found.path}:{found.line}", "bold"), (found.mode, "red"), found.detail
        )
    screen.facts(("not parsed", str(folder / name)) for name in report.unparsed)
