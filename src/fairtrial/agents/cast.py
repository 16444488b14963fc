"""The agents of one run, and the resources that they hold."""

import inspect
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fairtrial.agents import staging
from fairtrial.agents.coding.agent import Equipment
from fairtrial.agents.coding.casting import coding_agent
from fairtrial.agents.command import CommandAgent
from fairtrial.agents.enclosure import Enclosure
from fairtrial.agents.http import HttpAgent
from fairtrial.agents.model import ModelAgent
from fairtrial.agents.pool import WorkerPool
from fairtrial.agents.process import Launch
from fairtrial.agents.python import AgentLoop, PythonAgent
from fairtrial.agents.sandboxed import SandboxedAgent
from fairtrial.agents.scratch import Scratch
from fairtrial.agents.stage import Library, Stage
from fairtrial.agents.tools import Simulators
from fairtrial.core.errors import Refusal
from fairtrial.core.plan import Arm, Plan
from fairtrial.core.tools import declared_tools, offered_tools, tool_list
from fairtrial.core.trials import Agent, Job, Reply
from fairtrial.providers.http import Client
from fairtrial.providers.model import Model
from fairtrial.sandbox.isolation import choose
from fairtrial.usercode.functions import load_function


class Cast:
    """Built before any call, so that a bad set-up is a refusal.

    Files and threads are released by `cleanup`; workers by leaving `running`.
    """

    def __init__(
        self, plan: Plan, client: Client, cleanup: ExitStack, equipment: Equipment | None
    ) -> None:
        self._equipment = equipment
        self._plan, self._project, self._timeout = plan, plan.project, plan.settings.timeout
        self._cleanup = cleanup
        self._client = client
        self.running = AsyncExitStack()
        try:
            library = None
            if plan.kb and plan.pages:
                library = Library(
                    plan.kb, plan.pages, staging.write(plan.kb, self._folder() / "kb")
                )
            self._shared_kb = library.path if library else None
            self._stages = {
                arm.name: Stage(self._agent(arm), arm.agent, self._simulators(arm), library)
                for arm in plan.callers
            }
        except OSError as error:
            raise Refusal(
                f"a scratch copy cannot be made: {error}. Check that and TMPDIR."
            ) from None

    async def play(self, job: Job) -> Reply:
        return await self._stages[job.key.arm].play(job)

    def _simulators(self, arm: Arm) -> Simulators:
        tools = declared_tools(self._plan.settings, arm).values()
        return Simulators(
            results={tool.name: tool.result for tool in tools if tool.result is not None},
            functions={tool.name: self._function(tool.python) for tool in tools if tool.python},
            allowed=tool_list(self._plan.settings, arm),
            skill=arm.artifact if arm.artifact and arm.artifact.is_folder else None,
        )

    def _function(self, reference: str) -> Callable[..., Any]:
        function = load_function(reference, self._project.folder)
        if inspect.iscoroutinefunction(function):
            raise Refusal(f"{reference} is async. Make a simulated tool a plain function.")
        return function

    def _agent(self, arm: Arm) -> Agent:
        if model := arm.agent.model:
            tools = offered_tools(self._plan.settings, arm, self._plan.callers)
            model = model.model_copy(update={"tools": tools})
            return ModelAgent(Model(model, self._client, self._timeout))
        if arm.agent.preset or any(case.scene.workspace for case in self._plan.cases):
            return coding_agent(arm, self._project, self._timeout, self._equipment)
        agent = self._users_agent(arm)
        return staging.Staged(agent, arm.artifact) if arm.artifact else agent

    def _users_agent(self, arm: Arm) -> Agent:
        settings, folder = arm.agent, self._project.folder
        if settings.http:
            service = HttpAgent(settings.http, self._client, self._timeout)
            self.running.callback(service.warn_of_unmatched_paths)
            return service
        if settings.sandbox:
            return self._sandboxed(arm)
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

    def _sandboxed(self, arm: Arm) -> Agent:
        project = self._project
        enclosure = Enclosure(arm.agent, project, self._plan.settings.depends_on, self._folder())
        if arm.agent.checkout:
            self._fill(Scratch(project.root, enclosure.mirror(project.root)), arm, enclosure.base)
        enclosure.fill()
        return SandboxedAgent(choose(), enclosure, self._shared_kb, self._timeout)

    def _checkout(self, arm: Arm) -> Scratch:
        root = self._project.root
        return self._fill(Scratch(root, self._folder() / (root.name or "project")), arm)

    def _fill(self, scratch: Scratch, arm: Arm, *without: Path) -> Scratch:
        project = self._project
        scratch.fill({*project.hidden, *filter(None, [project.artifact]), *without})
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
