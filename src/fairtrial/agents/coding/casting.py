"""From an arm's settings to a coding agent."""

from fairtrial.agents.coding.agent import CodingAgent, Equipment
from fairtrial.agents.coding.jail import Jail
from fairtrial.agents.coding.presets import preset
from fairtrial.agents.coding.program import Command, Program
from fairtrial.agents.coding.scripts import portable
from fairtrial.agents.enclosure import hidden_paths, mounts_of, withheld
from fairtrial.agents.sheet import Role
from fairtrial.core.plan import Project


def coding_agent(
    role: Role, project: Project, timeout: float, equipment: Equipment | None
) -> CodingAgent:
    settings, secret = role.agent, withheld(project)
    found = portable(settings.command or [str(settings.preset)], project.folder)
    program: Program = preset(settings) if settings.preset else Command(found.command)
    mounts = mounts_of(settings, project)
    # Naming a reference fix as the agent's script must not make it readable.
    own = (path for path in found.readable if not any(map(path.resolve().is_relative_to, secret)))
    jail = Jail(
        unisolated=not settings.sandbox,
        readable=(*own, *mounts),
        hidden=hidden_paths(project, mounts),
        variables=tuple(settings.env),
        network=settings.has_network,
    )
    return CodingAgent(program, role.artifact, jail, timeout, equipment)
