"""`fairtrial run`: plan, run, score, decide, record."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path

from fairtrial.agents.cast import Cast
from fairtrial.agents.preflight import obstacle
from fairtrial.api.boundary import boundary
from fairtrial.api.planning.freeze import frozen_plan
from fairtrial.core.errors import BadSetting, Halt
from fairtrial.core.plan import Arm, Plan
from fairtrial.core.scores import ArmScores
from fairtrial.core.trials import Trial
from fairtrial.core.verdict import Verdict
from fairtrial.decide.contest import Contest, Entry
from fairtrial.decide.verdict import decide
from fairtrial.engine.blocking import run_blocking
from fairtrial.engine.runner import Runner
from fairtrial.engine.schedule import schedule
from fairtrial.engine.scoring import score
from fairtrial.evidence.dossier import Dossier, open_dossier
from fairtrial.git.repository import Repository
from fairtrial.report.markdown import markdown
from fairtrial.report.masking import masked
from fairtrial.report.progress import progress as show_progress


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
        for arm in plan.arms:
            if problem := obstacle(arm.agent, plan.project.folder):
                raise BadSetting(("agent",), problem)
        cast = Cast(plan, cleanup)
        dossier = open_dossier(plan, cleanup)
        stopped = _call_agents(plan, cast, dossier, progress)
        verdict = replace(
            decide(_contest(plan, score(plan, dossier.store.trials()))),
            experiment_id=dossier.id,
            summary=plan.settings.summary,
            proposed_by=plan.settings.proposed_by or _git_user(plan),
            stopped=stopped,
            report=None if stopped else dossier.report,
        )
        verdict = masked(verdict, plan.private)
        if not stopped:
            dossier.finish(verdict, markdown(verdict))
        return verdict


def _call_agents(plan: Plan, cast: Cast, dossier: Dossier, progress: bool) -> str | None:
    """Run the trials that the store lacks. Returns why that stopped short, if it did."""
    settings, store = plan.settings, dossier.store
    done = store.keys()

    async def call(advance: Callable[[Trial], None]) -> None:
        def record(trial: Trial) -> None:
            store.add(trial)
            advance(trial)

        runner = Runner(
            cast.agents, record, min(settings.concurrency, plan.calls), settings.retries
        )
        async with cast.running:
            await runner.run(schedule(plan, store.salt, cast.kb_path, done))

    try:
        with show_progress(dossier.id, len(done), plan.calls, visible=progress) as advance:
            run_blocking(call(advance))
    except Halt as halt:
        return str(halt)
    return None


def _contest(plan: Plan, scores: dict[str, ArmScores]) -> Contest:
    def entry(arm: Arm) -> Entry:
        missing = scores[arm.name].missing.total()
        whose = "the control's" if arm is plan.control else "its"
        gap = f"{missing:,} of {whose} {missing + scores[arm.name].trials:,} trials did not finish"
        return Entry(
            scores[arm.name],
            arm.source,
            changes_artifact=arm.changes_artifact(plan.control),
            changes_agent=arm.changes_agent(plan.control),
            gaps=(gap,) if missing else (),
        )

    settings, variants = plan.settings, tuple(map(entry, plan.variants))
    return Contest(plan.pack, entry(plan.control), variants, settings.repeats, settings.max_drop)


def _git_user(plan: Plan) -> str | None:
    repository = Repository.around(plan.project.folder)
    return repository.user_name() if repository else None
