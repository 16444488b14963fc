"""The control from git, and each variant beside it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fairtrial.api.planning.project import existing
from fairtrial.core.artifact import SKILL_FILE, Artifact
from fairtrial.core.errors import BadSetting, Refusal
from fairtrial.core.plan import CONTROL, Arm, Project
from fairtrial.core.settings import NO_AGENT, AgentSettings, Experiment
from fairtrial.git.repository import Repository
from fairtrial.load.artifacts import read_artifact

DRAFT = "draft"


@dataclass(frozen=True)
class Casting:
    settings: Experiment
    project: Project
    base: str | None

    @cached_property
    def commit(self) -> str | None:
        """The control's commit, or None where git does not track the artifact."""
        return self._committed[0] if self._committed else None

    @cached_property
    def control(self) -> Arm:
        agent, name = self.settings.agent or NO_AGENT, self.settings.artifact
        if name is None:
            return Arm(CONTROL, agent, None, str(agent))
        if self._committed:
            commit, artifact = self._committed
            return Arm(CONTROL, agent, artifact, f"{name} at {commit[:7]}")
        return Arm(
            CONTROL, agent, self._on_disk(name, "artifact"), f"{name} on disk, not committed"
        )

    def variant(self, name: str, agent: AgentSettings) -> Arm:
        settings, where = self.settings.variants[name], ("variants", name)
        if name == CONTROL:
            raise BadSetting(where, f'"{CONTROL}" is the committed version. Choose another name.')
        if not (settings.file or settings.ref):
            return Arm(name, agent, self.control.artifact, f"the control's artifact on {agent}")
        self._require_artifact()
        if settings.file:
            artifact, source = self._on_disk(settings.file, *where), settings.file
        else:
            try:
                commit, artifact = self._at(str(settings.ref))
            except Refusal as refusal:
                raise BadSetting(where, str(refusal)) from None
            source = f"{settings.ref} at {commit[:7]}"
        return self._like_control(Arm(name, agent, artifact, source), where)

    def draft(self) -> Arm:
        """The one variant of an experiment that names none: the uncommitted edit."""
        name = self._require_artifact()
        arm = Arm(DRAFT, self.control.agent, self._on_disk(name, "artifact"), f"{name} on disk")
        if not arm.changes_artifact(self.control):
            advice = (
                f"{name} has no edit since {self.base or 'HEAD'}. Edit it, pass --base REF"
                if self.commit
                else f"{name} is not committed, so it is its own control. Commit it, then edit it"
            )
            raise BadSetting(("artifact",), f"nothing to compare: {advice}, or list `variants`.")
        return self._like_control(arm, ("artifact",))

    def _require_artifact(self) -> str:
        if self.settings.artifact is None:
            problem = '"artifact" is missing. Name what is under test:  artifact: prompts/system.md'
            raise BadSetting((), problem)
        return self.settings.artifact

    def _like_control(self, arm: Arm, where: tuple[str, ...]) -> Arm:
        """A draft goes by the artifact's own name, so that no path gives its arm away."""
        ours, theirs = arm.artifact, self.control.artifact
        assert ours is not None
        assert theirs is not None
        if ours.is_folder != theirs.is_folder:
            kind = "folder" if theirs.is_folder else "file"
            raise BadSetting(where, f"the control is a {kind}, so {arm.source} must be one too.")
        return replace(arm, artifact=replace(ours, name=theirs.name))

    @cached_property
    def _repository(self) -> Repository | None:
        return Repository.around(self.project.artifact or self.project.folder)

    @cached_property
    def _committed(self) -> tuple[str, Artifact] | None:
        if self.base is not None:
            return self._at(self.base)
        if self._repository is None or self.project.artifact is None:
            return None
        commit = self._repository.commit("HEAD")
        artifact = commit and self._repository.read(commit, self.project.artifact)
        return (
            (commit, self._shown(artifact, self.project.artifact)) if commit and artifact else None
        )

    def _at(self, ref: str) -> tuple[str, Artifact]:
        name, path = self._require_artifact(), self.project.artifact
        if self._repository is None or path is None:
            raise Refusal(f'"{ref}" cannot be read: {name} is not in a git repository. Commit it.')
        if (commit := self._repository.commit(ref)) is None:
            raise Refusal(f'git knows no commit "{ref}". Check its spelling, or fetch it first.')
        if (artifact := self._repository.read(commit, path)) is None:
            raise Refusal(f'{name} is not in "{ref}". Name a commit that has it.')
        return commit, self._shown(artifact, path)

    def _on_disk(self, name: str, *setting: str) -> Artifact:
        path = existing(self.project, name, *setting)
        # What git ignores could never be in a committed control, so it is no edit.
        tracked = self.commit and path == self.project.artifact and path.is_dir()
        ignored = self._repository.ignored(path) if tracked and self._repository else set()
        return self._shown(read_artifact(path, lambda file: file not in ignored), path)

    def _shown(self, artifact: Artifact, path: Path) -> Artifact:
        """A folder without the answer keys that lie inside it."""
        hidden = [
            inner for inner in self.project.hidden if inner != path and inner.is_relative_to(path)
        ]
        if SKILL_FILE in artifact.files:
            hidden.append(path / "evals")
        files = {
            name: content
            for name, content in artifact.files.items()
            if not any(map((path / name).is_relative_to, hidden))
        }
        return replace(artifact, files=files)
