"""Claude Code."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fairtrial.agents.coding.presets.streams import events, fail, reply_from
from fairtrial.agents.coding.program import Assignment, Invocation, placed
from fairtrial.agents.process import Exit
from fairtrial.core.agent_settings import AgentSettings
from fairtrial.core.artifact import Artifact
from fairtrial.core.trials import Reply, ToolCall
from fairtrial.core.values import as_list


@dataclass(frozen=True)
class Claude:
    settings: AgentSettings

    def place(self, artifact: Artifact) -> Mapping[str, bytes]:
        if artifact.name == "AGENTS.md":  # It reads that only by way of its own file.
            return {"AGENTS.md": artifact.files[""], "CLAUDE.md": b"@AGENTS.md\n"}
        return placed(artifact, ".claude/skills", "CLAUDE.md")

    def invoke(self, assignment: Assignment) -> Invocation:
        model = self.settings.preset_model
        mode = "bypassPermissions" if assignment.sandboxed else "acceptEdits"
        command = ["claude", "-p", "--output-format", "stream-json", "--verbose"]
        command += ["--permission-mode", mode, *(["--model", model] if model else [])]
        environment = {"CLAUDE_CONFIG_DIR": str(assignment.desk.home / ".claude")}
        # As root it bypasses nothing unless it is told that it is in a sandbox.
        environment |= {"IS_SANDBOX": "1"} if assignment.sandboxed else {}
        return Invocation([*command, *self.settings.args], assignment.task, environment)

    def read(self, done: Exit, assignment: Assignment) -> Reply:
        stream = list(events(done.stdout))
        messages = [e.get("message") or {} for e in stream if e.get("type") == "assistant"]
        blocks = [b for m in messages for b in as_list(m.get("content")) if isinstance(b, dict)]
        result = next((e for e in reversed(stream) if e.get("type") == "result"), {})
        said = [str(block.get("text")) for block in blocks if block.get("type") == "text"]
        calls = [ToolCall.parse(block) for block in blocks if block.get("type") == "tool_use"]
        final = str(result.get("result") or "")
        # An API failure can have the subtype "success".
        if done.status != 0 or not result or result.get("is_error"):
            status = str(result.get("api_error_status") or "")
            account = f"{status} {final or result.get('subtype', '')}".strip()
            fail("claude", account, done, reply_from(said, calls, assignment), assignment.timeout)
        return replace(
            reply_from([*(text for text in said if text != final), final], calls, assignment),
            # The first is the agent's own. Its helpers may run on others.
            model=next((m.get("model") for m in messages), None),
            usage=result.get("usage"),
            cost=result.get("total_cost_usd"),
        )
