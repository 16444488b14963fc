"""What one arm said to one case, over its repeats."""

from collections import Counter
from collections.abc import Collection, Iterator

from fairtrial.core.artifact import Artifact
from fairtrial.core.casebook import Answer
from fairtrial.core.trials import Trial
from fairtrial.core.values import is_blank
from fairtrial.render.diffs import workspace_diff
from fairtrial.render.quoting import Quoter, plain

ANSWERS_SHOWN = 3


class Answers:
    """Keeps a few different replies however many there are, those that went wrong first."""

    def __init__(self, breached: Collection[int]) -> None:
        self._breached = breached
        self._ranked: tuple[dict[int, Trial], ...] = ({}, {}, {})
        self._times: Counter[int] = Counter()

    def add(self, trial: Trial) -> None:
        said = hash((*_passages(trial), *trial.reply.files.items()))
        self._times[said] += 1
        rank = 0 if trial.key.repeat in self._breached else 1 if trial.shortfall else 2
        if len(self._ranked[rank]) < ANSWERS_SHOWN:
            self._ranked[rank][said] = trial

    @property
    def repeats(self) -> int:
        return self._times.total()

    def quoted(self, quote: Quoter, workspace: Artifact | None) -> tuple[Answer, ...]:
        kept = {said: trial for rank in self._ranked for said, trial in rank.items()}
        return tuple(
            Answer(
                tuple((title, quote(text)) for title, text in _passages(trial) if text),
                self._times[said],
                workspace_diff(workspace, trial.reply.files, quote.mask),
            )
            for said, trial in list(kept.items())[:ANSWERS_SHOWN]
        )


def _passages(trial: Trial) -> Iterator[tuple[str, str]]:
    reply = trial.reply
    yield "error", trial.error or trial.ending * trial.failed
    yield "earlier turns", "\n\n".join(turn.text for turn in reply.earlier)
    yield "truncated reply" if reply.truncated else "reply", reply.text
    fields = {key: value for key, value in reply.answers() if not is_blank(value)}
    yield "fields", plain(fields) if fields else ""
    calls = (
        {call.name: call.arguments} if call.arguments else call.name for call in reply.tool_calls
    )
    yield "tool calls", "\n".join(map(plain, calls))
