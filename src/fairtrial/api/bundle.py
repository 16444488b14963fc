"""`fairtrial bundle export` and `bundle score`: briefs out to a provider, and its replies back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

from fairtrial.api.boundary import boundary
from fairtrial.api.planning import review
from fairtrial.api.planning.freeze import casting_for, freeze
from fairtrial.api.session import Session
from fairtrial.api.shadow import scorecard
from fairtrial.core.digest import digest_bytes
from fairtrial.core.errors import Refusal, suggest
from fairtrial.core.plan import CONTROL, Plan
from fairtrial.core.records import Exported
from fairtrial.core.scorecard import Scorecard
from fairtrial.engine.bundle import Bundle
from fairtrial.evidence.files import write_json, writing
from fairtrial.evidence.scratchpad import scratchpad
from fairtrial.load.files import read_bytes, shown
from fairtrial.load.responses import read_responses


def export_bundle(
    file: str | PathLike[str] = "experiment.yaml",
    *,
    out: str | PathLike[str],
    variant: str = CONTROL,
) -> Exported:
    """Write one arm's briefs for an outside provider. They hold no oracle and no holdout."""
    with boundary(), _one_arm(Path(file), variant) as plan, writing():
        if plan.reads(target := Path(out).resolve()):
            raise Refusal(f"{shown(target)} is part of the experiment. Pass another --out.")
        bundle = Bundle(plan)
        write_json(target, bundle.requests())
        return Exported(shown(target), len(plan.cases), bundle.corpus, bundle.oracle)


def score_bundle(
    responses: str | PathLike[str],
    *,
    file: str | PathLike[str] = "experiment.yaml",
    variant: str = CONTROL,
    progress: bool = False,
) -> Scorecard:
    """Score a provider's responses as `shadow` would score an agent's. A missing one fails."""
    with boundary(), _one_arm(Path(file), variant) as plan, ExitStack() as cleanup:
        path = Path(responses).absolute()
        answers = read_responses(path)
        trials = Bundle(plan).trials(answers)
        plan = replace(
            plan, control=replace(plan.control, source=f"the replies of {answers.provider}")
        )
        session = Session(plan, cleanup, progress)
        digests = {**plan.digests, "responses": digest_bytes(read_bytes(path))}
        pad = scratchpad(plan.project.root, "bundle", digests, cleanup)
        for trial in trials:
            pad.store.trials.add(trial)
        return scorecard(plan, session, pad)


@contextmanager
def _one_arm(file: Path, name: str) -> Iterator[Plan]:
    with casting_for(file, base=None) as casting:
        once = replace(casting, settings=casting.settings.model_copy(update={"repeats": 1}))
        arms = {a.name: a for a in (once.control, *(once.variants() if name != CONTROL else ()))}
        if name not in arms:
            raise Refusal(f'no variant is named "{name}". {suggest(name, arms)}')
        plan = freeze(once, replace(arms[name], name=CONTROL), (), replays=True)
        review.check_thresholds(replace(plan, settings=casting.settings))
        yield plan
