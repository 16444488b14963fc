"""OpenAI's chat completions, which most local servers speak too."""

from fairtrial.core.settings import ModelSettings
from fairtrial.core.trials import Reply, ToolCall
from fairtrial.core.values import Json
from fairtrial.providers.chat import Dialect, text_of


def _request(settings: ModelSettings, system: str, messages: list[Json]) -> Json:
    prompt = [{"role": "system", "content": system}] if system else []
    body = {"model": settings.name, **settings.params, "messages": prompt + messages}
    if settings.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": tool.model_dump(include={"name", "description", "parameters"}),
            }
            for tool in settings.tools
        ]
    return body


def _reply(body: Json) -> Reply:
    choice = body["choices"][0]
    message = choice["message"]
    return Reply(
        text=text_of(message.get("content") or message.get("refusal")),
        tool_calls=tuple(map(ToolCall.parse, message.get("tool_calls") or ())),
        model=body.get("model"),
        usage=body.get("usage"),
        truncated=choice.get("finish_reason") in ("length", "content_filter"),
    )


OPENAI = Dialect(
    key_env="OPENAI_API_KEY",
    base_url_env="OPENAI_BASE_URL",
    default_base_url="https://api.openai.com/v1",
    url=lambda base: f"{base}/chat/completions",
    headers=lambda key: {"Authorization": f"Bearer {key}"} if key else {},
    request=_request,
    reply=_reply,
)
