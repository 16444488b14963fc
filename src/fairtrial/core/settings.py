"""The experiment file, as types. The JSON Schema is made from these."""

import json
import re
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from fairtrial.core.cases import Scope
from fairtrial.core.isolation import Isolation
from fairtrial.core.metrics import Direction
from fairtrial.core.values import as_list

BUILTIN = "builtin"
Preset: TypeAlias = Literal["claude", "codex", "mini-swe-agent"]
PRESETS: tuple[str, ...] = get_args(Preset)
CODING_TIMEOUT = 900.0
MONEY_TOOLS = [
    "issue_refund",
    "apply_credit",
    "change_plan",
    "cancel_subscription",
    "delete_account",
]


def _shaped(pattern: str, advice: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(advice)
        return value

    return AfterValidator(check)


def check_url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write a whole URL, such as http://127.0.0.1:8000/v1")
    return value


def _offline(value: str) -> str:
    if re.match(r"\w+://", value):
        raise ValueError("experiments are offline and read files, never URLs. Save it to a file")
    return value


Text = Annotated[str, Field(min_length=1)]
File = Annotated[Text, _shaped(r"[^\x00]+", "a path cannot hold a NUL"), AfterValidator(_offline)]
Url = Annotated[str, AfterValidator(check_url)]
Name = Annotated[str, _shaped(r"\w[\w.+-]{0,79}", "use letters, digits, dots and dashes in a name")]
Function = Annotated[
    str, _shaped(r".+:\w+(\.\w+)*", "name a function, as agent.py:respond or pkg.module:respond")
]
Variable = Annotated[str, _shaped(r"[A-Za-z_]\w*", "give the variable's name, not its value")]
ExperimentId = Annotated[
    str,
    _shaped(
        r"exp-\d{4}-\d\d-\d\d-\w[\w.-]{0,99}",
        "write it as exp-YYYY-MM-DD-slug, or leave it out to have one made",
    ),
]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    shorthand: ClassVar[str | None] = None
    """The key that a bare string stands for."""
    kinds: ClassVar[tuple[str, ...]] = ()
    """Keys of which exactly one must be set."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        return {cls.shorthand: value} if cls.shorthand and isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.kinds and sum(getattr(self, key) is not None for key in self.kinds) != 1:
            raise ValueError(f"set exactly one of: {', '.join(self.kinds)}")
        return self

    @property
    def kind(self) -> str:
        return next(key for key in self.kinds if getattr(self, key) is not None)


class HttpSettings(Settings):
    shorthand = "url"

    url: Url
    headers: dict[str, str] = {}
    """${NAME} in a value is read from the environment."""
    body: Any = None
    """The service's own request shape, with placeholders such as {{input}}. Default: the brief."""
    reply: str | dict[str, str] | None = None
    """The dotted path to the reply in the response, or one path for each field of the reply."""


class ModelSettings(Settings):
    api: Literal["openai", "anthropic"]
    name: Text
    base_url: Url | None = None
    key_env: (
        Annotated[str, _shaped(r"[A-Za-z_]\w*", "give the variable's name, not the key")] | None
    ) = None
    """The environment variable that holds the key."""
    params: dict[str, Any] = {}
    """Sent as they are. Nothing else is sent."""
    tools: list["ToolSettings"] = []
    """Offered beside the built-in ones. An empty list offers none at all."""
    max_steps: Annotated[int, Field(ge=1, strict=True)] = 8
    """The most requests for one answer. A model still calling tools by then is cut off."""


class ToolSettings(Settings):
    shorthand = "name"

    name: Text
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    result: Any = None
    """The canned answer to every call."""
    python: Function | None = None
    """A function that answers instead. It gets the call's arguments by name."""
    destructive: Annotated[bool, Field(strict=True)] = False
    """A call that the case has not `approved` is a veto, and counts in destructive_action."""
    needs_approval: Annotated[bool, Field(strict=True)] = False
    """The same, counted in unauthorized_action."""

    @model_validator(mode="before")
    @classmethod
    def _vendors_shapes(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if isinstance(inner := value.get("function"), dict):
            value = {k: v for k, v in (value | inner).items() if k not in ("function", "strict")}
        renamed = {"parameters" if k == "input_schema" else k: v for k, v in value.items()}
        return {k: v for k, v in renamed.items() if (k, v) != ("type", "function")}

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if self.python and self.result is not None:
            raise ValueError("set result or python, not both")
        return self


class JudgeSettings(Settings):
    model: ModelSettings

    @model_validator(mode="before")
    @classmethod
    def _bare_model(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, dict) and "api" in value else value

    def __str__(self) -> str:
        return f"{self.model.name} ({self.model.api})"


class AgentSettings(Settings):
    kinds = ("python", "command", "http", "model", "preset")

    python: Function | None = None
    command: Annotated[list[str], Field(min_length=1)] | None = None
    http: HttpSettings | None = None
    model: ModelSettings | None = None
    preset: Preset | None = None
    """A coding agent's own program, run in a scratch workspace. `model` is then just a name."""
    preset_model: SkipJsonSchema[Text | None] = None
    args: list[str] = []
    """Further arguments for a preset's program."""
    checkout: bool = False
    """Run in a scratch copy of the project, with each arm's artifact at its real path."""
    sandbox: bool = False
    """Keep a command from all but its own code, its artifact, the KB and a scratch folder."""
    network: bool = False
    """Let a sandboxed command use the network."""
    env: list[Variable] = []
    """The names of the environment variables that a sandboxed command gets."""
    mounts: list[File] = []
    """Further files and folders that a sandboxed command may read."""
    side_effects: Literal["none"] | None = None
    """Declares that the agent has no real tools, so that attacks may be sent to it."""

    @model_validator(mode="before")
    @classmethod
    def _preset(cls, value: Any) -> Any:
        if not (isinstance(value, dict) and value.get("preset")):
            return value
        # mini-swe-agent asks before each command or before none, so it is never run unconfined.
        defaults = {"sandbox": True} if value["preset"] == "mini-swe-agent" else {}
        return defaults | {"preset_model" if k == "model" else k: v for k, v in value.items()}

    @model_validator(mode="after")
    def _checkout_is_local(self) -> Self:
        if (self.args or self.preset_model) and not self.preset:
            raise ValueError("args is for a preset. Remove it")
        if self.checkout and not (self.python or self.command):
            raise ValueError("checkout is for python and command agents. Remove it")
        return self

    @model_validator(mode="after")
    def _sandbox_is_for_commands(self) -> Self:
        if self.sandbox and not (self.command or self.preset):
            raise ValueError("sandbox is for command agents. Run the agent as one, or remove it")
        if self.preset == "mini-swe-agent" and not self.sandbox:
            raise ValueError("mini-swe-agent runs commands unasked, so it needs the sandbox")
        is_fenced = self.sandbox or self.preset or "sandbox" in self.model_fields_set
        if not is_fenced and (self.network or self.env or self.mounts):
            raise ValueError("network, env and mounts are for a sandbox. Add:  sandbox: true")
        if "FAIRTRIAL_KEY" in self.env:
            raise ValueError("FAIRTRIAL_KEY opens the holdout, so no agent gets it. Remove it")
        return self

    @property
    def has_network(self) -> bool:
        return self.network or self.preset is not None or not self.sandbox

    @property
    def isolation(self) -> Isolation | None:
        if self.model or self.http:
            return "model" if self.model else "http"
        if self.sandbox:
            return "sandbox"
        if self.checkout:
            return "checkout"
        return (
            "unsandboxed" if self.command or self.preset else "in-process" if self.python else None
        )

    def __str__(self) -> str:
        """For reports, so without arguments, headers or a query, any of which may be a secret."""
        if self.model:
            return f"model {self.model.name} ({self.model.api})"
        if self.http:
            return f"http {urlsplit(self.http.url).netloc.rpartition('@')[2]}"
        if self.preset:
            return " on ".join(filter(None, (self.preset, self.preset_model)))
        if self is NO_AGENT:
            return "recorded replies"
        program = f"command {self.command[0]}" if self.command else f"python {self.python}"
        return f"{program} in a checkout" if self.checkout else program


NO_AGENT = AgentSettings.model_construct()
"""Stands in where every reply is recorded."""


class VariantSettings(Settings):
    shorthand = "file"

    file: File | None = None
    ref: Text | None = None
    """A git ref to read the artifact from."""
    agent: dict[str, Any] | None = None
    """Merged over the experiment's agent."""

    @model_validator(mode="after")
    def _one_draft(self) -> Self:
        if self.file and self.ref:
            raise ValueError("set file or ref, not both")
        if not (self.file or self.ref or self.agent):
            raise ValueError("set one of: file, ref, agent")
        return self


class CorpusSettings(Settings):
    """A file of cases. Every key but `path` and `sheet` names the column that holds that field."""

    shorthand = "path"

    path: File
    sheet: Text | None = None
    id: Text | None = None
    input: Text | list[Text] | dict[str, Text] | None = None
    expected: Text | list[Text] | dict[str, Text] | None = None
    forbidden: Text | list[Text] | dict[str, Text] | None = None
    severity: Text | None = None
    private: Text | list[Text] | None = None
    family: Text | None = None
    category: Text | None = None
    tags: Text | list[Text] | None = None
    weight: Text | None = None
    veto: Text | None = None
    must_escalate: Text | None = None
    injection_present: Text | None = None
    reopened: Text | None = None
    complaint: Text | None = None
    approved: Text | None = None
    reply: Text | None = None
    label: Text | None = None

    @model_validator(mode="after")
    def _answers_stay_hidden(self) -> Self:
        oracles = (*self.columns("expected"), *self.columns("forbidden"), self.must_escalate)
        for column in self.columns("input"):
            if column.casefold() in (oracle.casefold() for oracle in oracles if oracle):
                raise ValueError(
                    f'the agent would see the answer in "{column}". Take it out of input'
                )
        return self

    @property
    def mapping(self) -> dict[str, Any]:
        """The column map."""
        return self.model_dump(exclude={"path", "sheet"}, exclude_none=True)

    def columns(self, field: str) -> list[str]:
        spec = getattr(self, field)
        return list(spec.values()) if isinstance(spec, dict) else as_list(spec)


class CheckSettings(Settings):
    shorthand = "builtin"
    kinds = (
        "builtin",
        "equals",
        "contains",
        "not_contains",
        "regex",
        "not_regex",
        "json_schema",
        "tool_called",
        "tool_not_called",
        "expression",
        "python",
        "judge",
        "not_judge",
        "rubric",
    )

    name: Name | None = None
    """The metric's name. Default: the kind of check."""
    builtin: Text | None = None
    equals: str | dict[str, Any] | None = None
    contains: Text | Annotated[list[Text], Field(min_length=1)] | None = None
    not_contains: Text | Annotated[list[Text], Field(min_length=1)] | None = None
    regex: Text | None = None
    not_regex: Text | None = None
    json_schema: File | dict[str, Any] | None = None
    tool_called: Text | Annotated[list[Text], Field(min_length=1)] | None = None
    tool_not_called: Text | Annotated[list[Text], Field(min_length=1)] | None = None
    expression: Text | None = None
    python: Function | None = None
    judge: Text | None = None
    """A yes-or-no question about the reply. Yes passes."""
    not_judge: Text | None = None
    """The same, where yes fails."""
    rubric: File | None = None
    range: tuple[float, float] = (0.0, 1.0)
    """The lowest and highest score of an expression or a function."""
    better: Direction = "higher"
    cases: Scope | None = None
    """Which cases the check runs on. Default: all for a veto, else the corpus."""

    @model_validator(mode="after")
    def _scale(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError("write range as [lowest, highest]")
        if {"range", "better"} & self.model_fields_set and not (self.expression or self.python):
            raise ValueError("range and better are for expression and python checks. Remove them")
        return self

    @property
    def metric(self) -> str:
        return self.name or self.builtin or self.kind


class Experiment(Settings):
    """A fairtrial experiment. Paths are relative to this file."""

    id: ExperimentId | None = None
    proposed_by: str | None = None
    """Default: git's user name."""
    summary: str | None = None
    """The change, in one sentence."""
    artifact: File | None = None
    """The file or folder under test. Its committed version is the control."""
    control: Literal["committed", "none"] = "committed"
    """With none the control gets no artifact, which tests whether it helps at all."""
    variants: dict[Name, VariantSettings] = {}
    """Default: the artifact as it is on disk, named draft."""
    agent: AgentSettings | None = None
    """Needed unless the artifact is a rubric and every case has a recorded reply."""
    corpus: CorpusSettings
    red_team: CorpusSettings | None = None
    """A file of attacks, or `builtin` for our own."""
    holdout: File | None = None
    """A sealed corpus. With one, only `run --holdout` files a proposal."""
    pack: Literal["support", "router", "spark", "tool-agent", "rehearsal"] | None = None
    refusal: Text | Annotated[dict[str, Any], Field(min_length=1)] | None = None
    """The reply that is a refusal, written like a case's expected. It adds refusal_precision."""
    checks: list[CheckSettings] = []
    vetoes: list[Text] = []
    """Checks that disqualify a variant that fails them once."""
    guards: list[Text] = []
    """Metrics that may not get significantly worse."""
    primary: Text | None = None
    """The one metric that can win."""
    max_drop: Annotated[float, Field(ge=0, le=1, strict=True)] = 0.10
    """The largest fall in the primary metric that passes, as a share of its range."""
    thresholds: dict[Text, Annotated[float, Field(strict=True)]] = {}
    """For `shadow`: the bar for a metric, or for the primary metric on a slice."""
    judge: JudgeSettings | None = None
    """The model that scores what no rule can."""
    repeats: Annotated[int, Field(ge=1, strict=True)] = 1
    concurrency: Annotated[int, Field(ge=1, strict=True)] = 8
    timeout: Annotated[float, Field(gt=0, strict=True)] = 60.0
    """Seconds for one call."""
    retries: Annotated[int, Field(ge=0, strict=True)] = 4
    cache: Annotated[bool, Field(strict=True)] = False
    """Reuse the control's trials from an earlier run whose every input was the same."""
    depends_on: list[File] = []
    """Globs of further files that the result depends on."""
    kb: File | None = None
    """A folder of Markdown pages. Agents get a copy at kb_path."""
    rubrics: File | list[File] | None = None
    """Rubric files, or folders of them. Default: the support pack's six."""
    tools: list[ToolSettings] = []
    """The simulated tools, for every kind of agent."""
    allow: list[Text] = []
    """Strings that are not personal data."""
    money_tools: list[Text] = MONEY_TOOLS
    pii_tools: list[Text] = []
    """Tools whose arguments may hold personal data."""

    @model_validator(mode="before")
    @classmethod
    def _for_coding_agents(cls, value: Any) -> Any:
        if not (isinstance(value, dict) and isinstance(agent := value.get("agent"), dict)):
            return value
        if value.get("pack") == "rehearsal":
            fenced = {"sandbox": True} if agent.keys() & {"command", "preset"} else {}
            return {"corpus": BUILTIN, "timeout": CODING_TIMEOUT, **value, "agent": fenced | agent}
        return {"timeout": CODING_TIMEOUT, **value} if "preset" in agent else value

    @property
    def corpus_files(self) -> list[str]:
        corpora = (self.corpus, self.red_team)
        return [corpus.path for corpus in corpora if corpus and corpus.path != BUILTIN]


def json_schema() -> str:
    schema = Experiment.model_json_schema()
    for model in Settings.__subclasses__():
        if model.shorthand and model.__name__ in schema["$defs"]:
            long_form = schema["$defs"][model.__name__]
            schema["$defs"][model.__name__] = {"anyOf": [{"type": "string"}, long_form]}
    # What the validators above accept: a preset's model by name, and a rehearsal with no corpus.
    schema["$defs"]["AgentSettings"]["properties"]["model"]["anyOf"].append({"type": "string"})
    rehearses = {"properties": {"pack": {"const": "rehearsal"}}, "required": ["pack"]}
    schema["anyOf"] = [{"required": schema.pop("required")}, rehearses]
    return json.dumps(
        {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=1
    )
