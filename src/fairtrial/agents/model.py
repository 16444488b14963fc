"""A model: the artifact is its system prompt, and the input the user's message."""

from dataclasses import dataclass, replace

from fairtrial.agents.replies import salvage
from fairtrial.core.trials import Brief, Reply
from fairtrial.core.values import Json, as_text
from fairtrial.providers.model import Model


@dataclass(frozen=True)
class ModelAgent:
    model: Model

    async def __call__(self, brief: Brief) -> Reply:
        completion = await self.model.complete(brief.artifact, messages(brief.input))
        written = salvage(completion.text)
        # Which model served, and at what cost, is the API's word and never the text's.
        return replace(
            completion,
            text=written.text,
            fields=written.fields,
            tool_calls=completion.tool_calls + written.tool_calls,
        )


def messages(content: Json) -> list[Json]:
    turns = content if isinstance(content, list) else []
    if turns and all(
        isinstance(turn, dict) and turn.keys() >= {"role", "content"} for turn in turns
    ):
        return list(turns)
    return [{"role": "user", "content": as_text(content)}]
