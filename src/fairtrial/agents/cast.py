"""The agents of one run, and the resources that they hold."""

from contextlib import AsyncExitStack, ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from fairtrial.agents import staging
from fairtrial.agents.command import CommandAgent
from fairtrial.agents.http import HttpAgent
from fairtrial.agents.model import ModelAgent
from fairtrial.agents.pool import WorkerPool
from fairtrial.agents.process import Launch
from fairtrial.agents.python import AgentLoop, PythonAgent
from fairtrial.agents.scratch import Scratch
from fairtrial.core.errors import Refusal
from fairtrial.core.plan import Arm, Plan
from fairtrial.core.trials import Agent
from fairtrial.providers.http import Client
from fairtrial.providers.model import Model
from fairtrial.usercode.functions import load_function


class Cast:
    """Built before any call, so that a bad set-up is a refusal.

    Files and threads are released by `cleanup`; connections and workers by leaving `running`.
    """

    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self._project, self._timeout = plan.project, plan.settings.timeout
        self._cleanup = cleanup
        self._client = Client()
        self.running = AsyncExitStack()
        self.running.push_async_callback(self._client.aclose)
        try:
            self.kb_path = str(staging.write(plan.kb, self._folder() / "kb")) if plan.kb else None
            self.agents = {arm.name: self._agent(arm) for arm in plan.arms}
        except OSError as error:
            raise Refusal(
                f"a scratch copy cannot be made: {error}. Check that and TMPDIR."
            ) from None

    def _agent(self, arm: Arm) -> Agent:
        if arm.agent.model:
            return ModelAgent(Model(arm.agent.model, self._client, self._timeout))
        agent = self._users_agent(arm)
        return staging.Staged(agent, arm.artifact) if arm.artifact else agent

    def _users_agent(self, arm: Arm) -> Agent:
        settings, folder = arm.agent, self._project.folder
        if settings.http:
            return HttpAgent(settings.http, self._client, self._timeout)
        scratch = self._checkout(arm) if settings.checkout else None
        if settings.command:
            launch = Launch(settings.command, folder)
            if scratch:
                command = [scratch.relocate(word) for word in settings.command]
                launch = Launch(command, Path(scratch.relocate(str(folder))), scratch.environment())
            return CommandAgent(launch, self._timeout)
        assert settings.python is not None
        if scratch:
            pool = WorkerPool(scratch.relocate(settings.python), scratch, folder, self._timeout)
            self.running.push_async_callback(pool.aclose)
            return pool
        return PythonAgent(load_function(settings.python, folder), self._loop, self._timeout)

    def _checkout(self, arm: Arm) -> Scratch:
        project = self._project
        scratch = Scratch(project.root, self._folder() / (project.root.name or "project"))
        scratch.fill(without=project.hidden | ({project.artifact} if project.artifact else set()))
        if arm.artifact and project.artifact:
            staging.write(arm.artifact, scratch.root / project.artifact.relative_to(project.root))
        return scratch

    def _folder(self) -> Path:
        folder = self._cleanup.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        return Path(folder).resolve()

    @cached_property
    def _loop(self) -> AgentLoop:
        loop = AgentLoop()
        self._cleanup.callback(loop.close)
        return loop
