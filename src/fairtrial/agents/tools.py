"""Simulated tools. A call is recorded and answered, and nothing real happens."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from fairtrial.agents.replies import to_json
from fairtrial.core.trials import AgentError, Reply, ToolCall
from fairtrial.core.values import Json


class ToolLog:
    """The calls of one trial."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []

    def call(self, name: str, /, **arguments: Json) -> Json:
        self.calls.append(ToolCall(str(name), to_json(arguments)))
        return {"ok": True}

    def added_to(self, reply: Reply) -> Reply:
        """The reply with what was observed, whether or not the agent owned up to it."""
        claimed = [call for call in reply.tool_calls if call not in self.calls]
        return replace(reply, tool_calls=(*self.calls, *claimed))

    @contextmanager
    def kept_on_error(self) -> Iterator[None]:
        try:
            yield
        except AgentError as error:
            error.partial = self.added_to(error.partial)
            raise
