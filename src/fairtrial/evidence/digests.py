"""A digest of every input that bears on the result. Equal digests mean the same experiment."""

import glob
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairtrial.agents.judge import judge_digest
from fairtrial.core.artifact import Artifact
from fairtrial.core.digest import digest_bytes, digest_json
from fairtrial.core.plan import EVIDENCE, LOCAL, Arm, Project
from fairtrial.core.settings import Experiment
from fairtrial.core.tools import declared_tools
from fairtrial.core.values import as_list
from fairtrial.load.artifacts import LITTER, files_under
from fairtrial.load.files import read_bytes
from fairtrial.packs.assemble import SCORER_VERSION
from fairtrial.usercode.sources import command_sources, function_sources

log = logging.getLogger("fairtrial")

# These change how a run is labelled or paced, never what a trial holds.
NOT_LOAD_BEARING = {"id", "proposed_by", "summary", "concurrency", "retries"}


def digests(
    settings: Experiment, project: Project, arms: Sequence[Arm], kb: Artifact | None
) -> dict[str, str]:
    """Keyed `arm:NAME`, `file:PATH`, `setting:KEY`, `judge` and `scorers`."""
    # Defaults are left out, so that a setting added by a later release changes no digest.
    declared = settings.model_dump(exclude=NOT_LOAD_BEARING, exclude_defaults=True)
    files = {path: digest_bytes(read_bytes(path)) for path in _files(settings, project, arms)}
    if kb and settings.kb:
        files[(project.folder / settings.kb).resolve()] = kb.digest
    return {
        **{f"arm:{arm.name}": arm.digest for arm in arms if arm.digest},
        **{f"file:{project.relative(path)}": files[path] for path in sorted(files)},
        **{f"setting:{key}": digest_json(value) for key, value in declared.items()},
        **({"judge": judge_digest(settings.judge)} if settings.judge else {}),
        "scorers": digest_json(SCORER_VERSION),
    }


def unhashed(settings: Experiment, arms: Sequence[Arm]) -> tuple[str, ...]:
    remote = [str(arm.agent) for arm in arms if arm.agent.http or arm.agent.model]
    remote += [f"the judge {settings.judge}"] if settings.judge else []
    return tuple(dict.fromkeys(f"what is behind {agent}" for agent in remote))


def changes(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """The inputs that differ, in words."""
    words = {
        "arm": "the artifact of {}",
        "file": "{}",
        "setting": "the setting {}",
        "judge": "the judge",
    }
    changed = (key.partition(":") for key in before | after if before.get(key) != after.get(key))
    return [words.get(kind, "fairtrial's scorers").format(name) for kind, _, name in changed]


def _files(settings: Experiment, project: Project, arms: Sequence[Arm]) -> set[Path]:
    folder, root = project.folder, project.root
    named = settings.corpus_files
    named += [c.json_schema for c in settings.checks if isinstance(c.json_schema, str)]
    files = {(folder / name).resolve() for name in named}
    for rubrics in filter(None, (*as_list(settings.rubrics), *(c.rubric for c in settings.checks))):
        files |= {f for f in files_under((folder / rubrics).resolve()) if f != project.artifact}
    tools = [tool for arm in arms for tool in declared_tools(settings, arm).values()]
    for reference in filter(None, [c.python for c in settings.checks] + [t.python for t in tools]):
        files |= function_sources(reference, folder, root)
    further = set(_depended_on(settings.depends_on, project))
    for arm in arms:
        if arm.agent.python:
            further |= function_sources(arm.agent.python, folder, root)
        if arm.agent.command:
            further |= command_sources(arm.agent.command, folder, root)
    # Each arm has its own digest of the artifact. What is on disk may be neither.
    return files | {
        p for p in further if not (project.artifact and p.is_relative_to(project.artifact))
    }


def _depended_on(patterns: Sequence[str], project: Project) -> Iterator[Path]:
    ours = (project.root / EVIDENCE, project.root / LOCAL)
    for pattern in patterns:
        matches = glob.glob(pattern, root_dir=project.folder, recursive=True)  # noqa: PTH207
        if not matches:
            log.warning('depends_on: "%s" matches no file.', pattern)
        for match in (
            project.folder / name for name in matches if LITTER.isdisjoint(Path(name).parts)
        ):
            files = (file.resolve() for file in files_under(match))
            yield from (file for file in files if not any(map(file.is_relative_to, ours)))
