"""From whatever an agent returned to a `Reply`."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from enum import Enum

from fairtrial.core.trials import AgentError, Reply, ToolCall
from fairtrial.core.values import Json, as_list, as_text

FENCE = re.compile(r"```[\w-]*(.*)```", re.DOTALL)
MAX_DEPTH = 100


def read_reply(value: Json) -> Reply:
    """Raises AgentError for an object that breaks the contract."""
    if value is None:
        raise AgentError("malformed", "the agent returned nothing. Return text or an object")
    fields = _as_object(value) if isinstance(value, str) else value
    if not isinstance(fields, dict):
        return Reply(text=as_text(value))
    if _too_deep(fields):
        problem = f"the reply is nested over {MAX_DEPTH} deep"
        raise AgentError("malformed", problem, Reply(text=as_text(value)))
    fields = dict(fields)
    text, listed = fields.pop("text", None), as_list(fields.pop("tool_calls", None))
    text = "" if text is None else as_text(text)
    calls = []
    for call in listed:
        with suppress(ValueError):
            calls.append(ToolCall.parse(call))
    if len(calls) < len(listed):
        partial = Reply(text=text, fields=fields | {"calls": listed}, tool_calls=tuple(calls))
        raise AgentError("malformed", "tool_calls must be a list of {name, arguments}", partial)
    model, cost = fields.get("model"), fields.get("cost")
    return Reply(
        text=text,
        fields=fields,
        tool_calls=tuple(calls),
        model=model if isinstance(model, str) and model else None,
        usage=fields.get("usage"),
        truncated=fields.get("truncated") is True,
        cost=cost if isinstance(cost, int | float) and abs(cost) < 1e300 else None,
    )


def salvage(output: str) -> Reply:
    """What can be read of a failed call's output."""
    try:
        return read_reply(output)
    except AgentError as error:
        return error.partial


def to_json(value: object) -> Json:
    """A Python agent's objects as plain JSON values."""
    return value if type(value) is str else json.loads(json.dumps(value, default=_plain))


def _plain(value: object) -> Json:
    if isinstance(value, Reply):
        metadata = {"model": value.model, "usage": value.usage, "cost": value.cost}
        metadata["truncated"] = value.truncated or None
        return value.to_dict() | {k: v for k, v in metadata.items() if v is not None}
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    # pydantic's models, and numpy's numbers and arrays.
    convert = getattr(value, "model_dump", None) or getattr(value, "tolist", None)
    return convert() if convert else str(value)


def _as_object(text: str) -> Json:
    body = text.strip()
    if fenced := FENCE.fullmatch(body):
        body = fenced[1].strip()
    with suppress(ValueError, RecursionError):
        return json.loads(body) if body.startswith("{") else None
    return None


def _too_deep(value: Json) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (v.values() if isinstance(v, dict) else v for v in level)
        if not (level := [c for group in children for c in group if isinstance(c, dict | list)]):
            return False
    return True
