"""`fairtrial run`: plan, run, score, decide, record."""

from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Literal, overload

from fairtrial.api.boundary import boundary
from fairtrial.api.experiment import conduct
from fairtrial.api.planning.freeze import frozen_plan
from fairtrial.api.session import Session
from fairtrial.core.errors import Unchanged
from fairtrial.core.verdict import Verdict
from fairtrial.evidence.cache import reuse_control
from fairtrial.evidence.dossier import open_dossier, starting_event


@overload
def run(
    file: str | PathLike[str] = ...,
    *,
    base: str | None = ...,
    try_: bool = ...,
    if_changed: Literal[False] = ...,
    progress: bool = ...,
) -> Verdict: ...
@overload
def run(
    file: str | PathLike[str] = ...,
    *,
    base: str | None = ...,
    try_: bool = ...,
    if_changed: bool,
    progress: bool = ...,
) -> Verdict | None: ...
def run(
    file: str | PathLike[str] = "experiment.yaml",
    *,
    base: str | None = None,
    try_: bool = False,
    if_changed: bool = False,
    progress: bool = False,
) -> Verdict | None:
    """Run an experiment, or resume it, and decide.

    `base` is the git ref of the control, HEAD by default. `try_` is a quick look: it is disclosed
    and spends α, but is no evidence. With `if_changed`, returns None where there is no edit.
    `progress` draws a bar on standard error. Raises `Refusal` for bad input, before any call.
    """
    with boundary(), ExitStack() as cleanup:
        try:
            plan = cleanup.enter_context(frozen_plan(Path(file), base))
        except Unchanged:
            if if_changed:
                return None
            raise
        if if_changed and not plan.has_a_change:
            return None
        session = Session(plan, cleanup, progress)
        dossier = open_dossier(plan, starting_event(plan, "try" if try_ else "run"), cleanup)
        if try_ or plan.settings.cache:
            reuse_control(dossier)
        return conduct(plan, session, dossier)
