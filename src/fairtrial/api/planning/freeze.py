"""Loading and validating everything that an experiment names."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from fairtrial.agents.keys import environment_secrets, keys_in_use
from fairtrial.api.planning import corpora, review
from fairtrial.api.planning.arms import Casting
from fairtrial.api.planning.project import existing, locate
from fairtrial.core.cases import Suite
from fairtrial.core.errors import BadSetting
from fairtrial.core.plan import Arm, Plan, Project
from fairtrial.core.rubric import Rubric
from fairtrial.core.settings import CheckSettings, Experiment
from fairtrial.core.values import Json, as_list
from fairtrial.evidence.digests import digests, unhashed
from fairtrial.load.cases import with_recording
from fairtrial.load.experiment import load_experiment, variant_agent
from fairtrial.load.files import read_text
from fairtrial.load.records import parse_json
from fairtrial.load.rubrics import default_rubrics, holds_rubrics, parse_rubrics, read_rubrics
from fairtrial.load.yaml import Document
from fairtrial.packs.assemble import assemble, for_attacks_alone
from fairtrial.packs.materials import Materials
from fairtrial.packs.support.regrading import regrading_pack
from fairtrial.usercode.functions import load_function, user_imports

log = logging.getLogger("fairtrial")


@contextmanager
def frozen_plan(file: Path, base: str | None, shadow: Suite | None = None) -> Iterator[Plan]:
    """The plan, with its users' code importable for as long as the block lasts.

    With `shadow`, a plan for the control alone on that suite.
    """
    file = file.absolute().parent.resolve() / file.name
    settings, document = load_experiment(file)
    try:
        project = locate(file, settings)
        with user_imports(project.folder, project.root):
            casting = Casting(settings, project, base)
            plan = _freeze(casting, () if shadow else _variants(casting, document))
            review.check_thresholds(plan)
            plan = _narrowed(plan, shadow) if shadow else plan
            review.check(plan)
            for caution in review.cautions(plan):
                log.warning("%s", caution)
            yield plan
    except BadSetting as error:
        raise document.refusal(error.location, str(error)) from None


def _variants(casting: Casting, document: Document) -> tuple[Arm, ...]:
    settings = casting.settings
    named = (casting.variant(n, variant_agent(n, settings, document)) for n in settings.variants)
    return tuple(named) or (casting.draft(),)


def _freeze(casting: Casting, variants: tuple[Arm, ...]) -> Plan:
    settings, project, control = casting.settings, casting.project, casting.control
    arms = (control, *variants)
    regrades = control.artifact is not None and holds_rubrics(control.artifact)
    cases = corpora.read_cases(settings, project)
    if regrades:  # A rubric grades tickets, and the agent's own safety is not on trial.
        cases = tuple(with_recording(case) for case in cases if not case.is_attack)
    kb, pages = corpora.read_kb(settings.kb, project) if settings.kb else (None, None)
    if pages:
        corpora.check_pages(cases, pages)
    materials = Materials(
        settings=settings,
        arms=arms,
        cases=cases,
        kb=kb,
        pages=pages,
        rubrics=() if regrades else _rubrics(settings, project),
        keys=keys_in_use(settings, arms),
        resolve=partial(_resolve, project.folder),
    )
    if regrades:
        versions = {arm.name: _version(arm, settings, project) for arm in arms}
        pack = regrading_pack(materials.desk, versions, cases)
    else:
        pack = assemble(materials)
    return Plan(
        settings=settings,
        project=project,
        control=control,
        variants=variants,
        cases=cases,
        kb=kb,
        pages=pages,
        regrades=regrades,
        pack=pack,
        commit=casting.commit,
        secrets=materials.keys | environment_secrets(),
        digests=digests(settings, project, arms, kb),
        unhashed=unhashed(settings, arms),
    )


def _narrowed(plan: Plan, suite: Suite) -> Plan:
    cases = tuple(case for case in plan.cases if case.suite == suite)
    if not cases:
        raise BadSetting((), "there are no attacks to run. Add:  red_team: builtin")
    pack = for_attacks_alone(plan.pack) if suite == "red_team" else plan.pack
    return replace(plan, cases=cases, pack=pack, digests={**plan.digests, "suite": suite})


def _rubrics(settings: Experiment, project: Project) -> tuple[Rubric, ...]:
    if settings.rubrics is None:
        return default_rubrics() if settings.pack == "support" else ()
    paths = (existing(project, name, "rubrics") for name in as_list(settings.rubrics))
    return tuple(rubric for path in paths for rubric in read_rubrics(path))


def _version(arm: Arm, settings: Experiment, project: Project) -> tuple[Rubric, ...]:
    assert arm.artifact is not None
    draft = settings.variants[arm.name].file if arm.name in settings.variants else None
    return parse_rubrics(arm.artifact, project.folder / str(draft or settings.artifact))


def _resolve(folder: Path, check: CheckSettings) -> Json:
    if check.python:
        return load_function(check.python, folder)
    if check.rubric:
        return read_rubrics(folder / check.rubric)
    path = folder / str(check.json_schema)
    return parse_json(read_text(path), path)
