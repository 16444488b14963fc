"""`fairtrial report`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from fairtrial.api.boundary import boundary
from fairtrial.core.errors import Refusal
from fairtrial.core.verdict import Verdict
from fairtrial.evidence.events import Delivered, Proposed
from fairtrial.evidence.filed import filed_proposal, filed_verdict
from fairtrial.evidence.freshness import Archive
from fairtrial.evidence.proposals import noted_in
from fairtrial.evidence.runs import find
from fairtrial.load.project import root_of
from fairtrial.render.masking import masked


def report(id: str | None = None, *, folder: str | PathLike[str] = ".") -> Verdict:
    """An experiment's verdict again, with its reviews and whether it is still fresh."""
    with boundary():
        archive = Archive(root_of(Path(folder)))
        run = find(archive.runs, id, tries=True)
        if run.finish is None:
            raise Refusal(f"{run.id} has no verdict yet. The command that started it resumes it.")
        verdict = filed_verdict(archive.root, run)
        if verdict.html_report and not (archive.root / verdict.html_report).is_file():
            verdict = replace(verdict, html_report=None)
        standing = archive.standing(run)
        for event in run.all(Proposed) if standing.status != "tampered" else ():
            verdict = noted_in(verdict, filed_proposal(archive.root, run, event.variant))
        for sent in run.all(Delivered) if standing.status != "tampered" else ():
            note = f"TheEights has the proposal for {sent.variant} as {sent.proposal_id}."
            verdict = replace(verdict, notes=(*verdict.notes, note))
        return masked(replace(verdict, standing=standing, reviews=verdict.reviews + run.reviews))
