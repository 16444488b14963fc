"""Loading and validating everything that an experiment names."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from fairtrial.api.planning import review
from fairtrial.api.planning.arms import Casting
from fairtrial.api.planning.project import existing, locate
from fairtrial.core.artifact import Artifact
from fairtrial.core.cases import Case
from fairtrial.core.errors import BadSetting
from fairtrial.core.plan import Plan, Project
from fairtrial.core.settings import CheckSettings, Experiment
from fairtrial.core.values import Json
from fairtrial.evidence.digests import digests, unhashed
from fairtrial.load.artifacts import read_artifact
from fairtrial.load.cases import check_unique, load_cases
from fairtrial.load.experiment import load_experiment, variant_agent
from fairtrial.load.files import read_text
from fairtrial.load.layouts import disguise
from fairtrial.load.records import parse_json
from fairtrial.load.yaml import Document
from fairtrial.packs.assemble import assemble
from fairtrial.usercode.functions import load_function, user_imports

log = logging.getLogger("fairtrial")


@contextmanager
def frozen_plan(file: Path, base: str | None) -> Iterator[Plan]:
    """The plan, with its users' code importable for as long as the block lasts."""
    file = file.absolute().parent.resolve() / file.name
    settings, document = load_experiment(file)
    try:
        project = locate(file, settings)
        with user_imports(project.folder, project.root):
            yield _freeze(Casting(settings, project, base), document)
    except BadSetting as error:
        raise document.refusal(error.location, str(error)) from None


def _freeze(casting: Casting, document: Document) -> Plan:
    settings, project = casting.settings, casting.project
    cases = _cases(settings, project)
    kb = _kb(settings.kb, project) if settings.kb else None
    control = casting.control
    variants = tuple(
        casting.variant(name, variant_agent(name, settings, document)) for name in settings.variants
    ) or (casting.draft(),)
    plan = Plan(
        settings=settings,
        project=project,
        control=control,
        variants=variants,
        cases=cases,
        kb=kb,
        pack=assemble(settings, cases, kb, partial(_resolve, project.folder)),
        commit=casting.commit,
        digests=digests(settings, project, (control, *variants), kb),
        unhashed=unhashed((control, *variants)),
    )
    for arm in plan.arms:
        review.check_arm(plan, arm)
    for caution in review.cautions(plan):
        log.warning("%s", caution)
    return plan


def _cases(settings: Experiment, project: Project) -> tuple[Case, ...]:
    cases = load_cases(existing(project, settings.corpus.path, "corpus"), settings.corpus, "corpus")
    if red_team := settings.red_team:
        tickets = [case for case in cases if case.layout == "ticket"]
        attacks = load_cases(existing(project, red_team.path, "red_team"), red_team, "red_team")
        cases += [disguise(attack, tickets) for attack in attacks]
    check_unique(cases)
    return tuple(cases)


def _kb(name: str, project: Project) -> Artifact:
    path = existing(project, name, "kb")
    kb = read_artifact(path, lambda file: not any(map(file.is_relative_to, project.hidden)))
    if not (kb.is_folder and kb.files):
        raise BadSetting(("kb",), f"{name} is not a folder with pages in it. Name one that is.")
    return kb


def _resolve(folder: Path, check: CheckSettings) -> Json:
    if check.python:
        return load_function(check.python, folder)
    path = folder / str(check.json_schema)
    return parse_json(read_text(path), path)
