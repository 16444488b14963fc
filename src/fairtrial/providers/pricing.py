"""What a request cost, from the API's token counts and the user's prices."""

from fairtrial.core.agent_settings import Price
from fairtrial.core.values import Json, dig

PER = 1_000_000


def cost_of(usage: Json, price: Price) -> float | None:
    """None where the server did not count: a missing cost is unknown, not zero."""
    if (prompt := _tokens(usage, "prompt_tokens")) is not None:
        # OpenAI counts cached tokens inside the prompt's, and Anthropic beside them.
        cached = min(prompt, _tokens(usage, "prompt_tokens_details.cached_tokens") or 0)
        fresh: float | None = prompt - cached
        written, output = 0.0, _tokens(usage, "completion_tokens")
    else:
        cached = _tokens(usage, "cache_read_input_tokens") or 0
        written = _tokens(usage, "cache_creation_input_tokens") or 0
        fresh, output = _tokens(usage, "input_tokens"), _tokens(usage, "output_tokens")
    if fresh is None or output is None:
        return None
    return (
        fresh * price.input
        + cached * (price.input if price.cache_read is None else price.cache_read)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + output * price.output
    ) / PER


def _tokens(usage: Json, path: str) -> float | None:
    try:
        found = dig(usage, path)
    except LookupError:
        return None
    return float(found) if isinstance(found, int | float) and 0 <= found < 1e15 else None
