"""Finding the project around an experiment file."""

from pathlib import Path

from fairtrial.core.errors import BadSetting
from fairtrial.core.plan import EVIDENCE, LOCAL, Project
from fairtrial.core.settings import Experiment
from fairtrial.git.repository import Repository
from fairtrial.load.files import missing

MARKER = "fairtrial.yaml"


def locate(file: Path, settings: Experiment) -> Project:
    folder = file.parent
    repository = Repository.around(folder)
    marked = next((parent for parent in file.parents if (parent / MARKER).is_file()), None)
    root = marked or (repository.root if repository else folder)
    artifact = (folder / settings.artifact).resolve() if settings.artifact else None
    names = settings.corpus_files
    if artifact in {(folder / name).resolve() for name in names}:
        raise BadSetting(("artifact",), "the artifact is a corpus, and would show its answers.")
    names += [variant.file for variant in settings.variants.values() if variant.file]
    hidden = {file, root / EVIDENCE, root / LOCAL, *((folder / name).resolve() for name in names)}
    return Project(root, file, artifact, frozenset(hidden - {artifact}))


def existing(project: Project, name: str, *setting: str) -> Path:
    """A path from the experiment file, refused at its line if there is nothing there."""
    path = (project.folder / name).resolve()
    if not path.exists():
        raise BadSetting(setting, missing(path))
    return path
