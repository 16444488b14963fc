"""`fairtrial run`: plan, run, score, decide, record."""

from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path

from fairtrial.api.boundary import boundary
from fairtrial.api.planning.freeze import frozen_plan
from fairtrial.api.session import Session, entry
from fairtrial.core.plan import Plan
from fairtrial.core.verdict import Verdict
from fairtrial.decide.contest import Contest
from fairtrial.decide.verdict import decide
from fairtrial.evidence.dossier import open_dossier
from fairtrial.git.repository import Repository
from fairtrial.report.markdown import markdown
from fairtrial.report.masking import masked, shareable


def run(
    file: str | PathLike[str] = "experiment.yaml",
    *,
    base: str | None = None,
    progress: bool = False,
) -> Verdict:
    """Run an experiment, or resume it, and decide.

    `base` is the git ref of the control, HEAD by default. `progress` draws a bar on standard
    error. Raises `Refusal` for bad input, before any agent is called.
    """
    with boundary(), frozen_plan(Path(file), base) as plan, ExitStack() as cleanup:
        session = Session(plan, cleanup, progress)
        dossier = open_dossier(plan, cleanup)
        results = session.carry_out(dossier.store, dossier.id)
        control, *variants = (entry(plan, arm, results) for arm in plan.arms)
        settings = plan.settings
        verdict = decide(
            Contest(plan.pack, control, tuple(variants), settings.repeats, settings.max_drop)
        )
        stopped = results.stopped(any(v.outcome == "incomplete" for v in verdict.variants.values()))
        verdict = replace(
            verdict,
            experiment_id=dossier.id,
            judge=results.judge,
            summary=settings.summary,
            proposed_by=settings.proposed_by or _git_user(plan),
            stopped=stopped,
            report=None if stopped else dossier.report,
        )
        if not stopped:
            filed = shareable(verdict, plan.private)
            dossier.finish(filed, markdown(filed))
        return masked(verdict, plan.private)


def _git_user(plan: Plan) -> str | None:
    repository = Repository.around(plan.project.folder)
    return repository.user_name() if repository else None
