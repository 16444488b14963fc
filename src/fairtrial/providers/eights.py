"""TheEights, an MCP server that takes proposals. These two calls are all that it ever gets."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from fairtrial.core.errors import Undelivered
from fairtrial.core.registry import Eights
from fairtrial.core.values import Json
from fairtrial.core.wording import excerpt

TIMEOUT = 60
REGISTER, PROPOSE = "eights.identity.register_actor", "eights.evolution.propose"


async def send(settings: Eights, root: Path, trace: str, proposal: dict[str, str]) -> str:
    """Returns the proposal's id there. `proposal` has rid, candidate_content and justification."""
    try:
        from mcp import ClientSession, StdioServerParameters, stdio_client
    except ImportError:
        raise Undelivered(
            'that needs the mcp extra. In a clone of fairtrial:  pip install ".[mcp]"'
        ) from None
    program, *arguments = settings.command
    server = StdioServerParameters(command=program, args=arguments, cwd=root, env=dict(os.environ))
    try:
        with Path(os.devnull).open("w") as quiet:
            async with (
                asyncio.timeout(TIMEOUT),
                stdio_client(server, errlog=quiet) as streams,
                ClientSession(*streams, validate_tool_results=False) as session,
            ):
                await session.initialize()
                return await _exchange(session.call_tool, settings, trace, proposal)
    except Exception as error:
        raise _explained(error, program) from None


async def _exchange(
    call: Callable[[str, Json], Awaitable[Json]],
    settings: Eights,
    trace: str,
    proposal: dict[str, str],
) -> str:
    actor = _field(await call(REGISTER, {"name": "act_fairtrial", "kind": "system"}), "actor_id")
    envelope = {
        "actor_id": actor,
        "project_id": settings.project,
        "domain": settings.domain,
        "trace_id": trace,
    }
    return _field(await call(PROPOSE, {"envelope": envelope, **proposal}), "proposal_id")


def _field(result: Json, key: str) -> str:
    text = next((block.text for block in result.content if block.type == "text"), "")
    try:
        answer = dict(json.loads(text))
    except (ValueError, TypeError):
        answer = {}
    if result.is_error or not answer.get(key):
        raise Undelivered(f"it answered: {excerpt(str(answer.get('error') or text or 'nothing'))}")
    return str(answer[key])


def _explained(error: BaseException, program: str) -> Undelivered:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Undelivered):
        return error
    problem = f"no answer within {TIMEOUT} s" if isinstance(error, TimeoutError) else str(error)
    return Undelivered(f"{excerpt(problem or type(error).__name__)}. Check that {program} runs")
