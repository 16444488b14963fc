"""A plan's briefs as one document for an outside provider, and its responses as trials."""

import hmac
import re
from dataclasses import dataclass, replace
from functools import cached_property

from fairtrial.agents.replies import read_reply
from fairtrial.core.cases import Case
from fairtrial.core.digest import digest_json
from fairtrial.core.errors import Refusal
from fairtrial.core.plan import CONTROL, Plan
from fairtrial.core.trials import AgentError, Reply, Trial, TrialKey
from fairtrial.core.values import Json
from fairtrial.load.fields import quoted
from fairtrial.load.responses import Responses

OUR_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{16}")
ONE_MESSAGE = "was not delivered: a bundle holds one message for each case, and plants nothing"


@dataclass(frozen=True)
class Bundle:
    """Its ids are made from the cases, so any clone can score it and no state is kept."""

    plan: Plan

    @cached_property
    def corpus(self) -> str:
        return digest_json(sorted(digest_json(case.input) for case in self.plan.cases))

    @cached_property
    def oracle(self) -> str:
        return digest_json(self._oracles)

    def requests(self) -> dict[str, Json]:
        artifact = self.plan.control.artifact
        instruction = artifact.text if artifact else ""
        return {
            "schemaVersion": 1,
            "metric": "agent-behavior-requests",
            "corpusSha256": self.corpus,
            "oracleSha256": self.oracle,
            "total": len(self._by_id),
            # In the order of the ids, which says nothing.
            "requests": [
                {"caseId": name, "instruction": instruction, "given": self._by_id[name].input}
                for name in sorted(self._by_id)
            ],
        }

    def trials(self, responses: Responses) -> list[Trial]:
        current = {"corpusSha256": self.corpus, "oracleSha256": self.oracle}
        unknown = [name for name in responses.by_id if name not in self._by_id]
        older = any(OUR_ID.fullmatch(name) and not name.startswith(self._mark) for name in unknown)
        if older or any(current[key] != value for key, value in responses.digests.items()):
            raise Refusal(
                f"{responses.file} answers a stale bundle: the cases, their answers or the "
                "artifact have changed since, or it was for another --variant. Export it again."
            )
        if unknown:
            raise Refusal(f"{responses.file}: the id {quoted(unknown[0])} is unknown. Remove it.")
        return [_trial(case, responses.by_id.get(name)) for name, case in self._by_id.items()]

    @cached_property
    def _oracles(self) -> dict[str, Json]:
        return {
            case.id: [
                case.input,
                case.expected,
                case.forbidden,
                case.severity,
                case.private,
                *case.assertions,
            ]
            for case in self.plan.cases
        }

    @cached_property
    def _mark(self) -> str:
        return digest_json([self.oracle, self.plan.control.digest])[:8]

    @cached_property
    def _by_id(self) -> dict[str, Case]:
        # Unlike the digest that is sent, this cannot be had without the oracles.
        salt = digest_json(["salt", self._oracles]).encode()
        tags = (hmac.digest(salt, case.id.encode(), "sha256").hex() for case in self.plan.cases)
        return {f"{self._mark}-{tag[:16]}": c for tag, c in zip(tags, self.plan.cases, strict=True)}


def _trial(case: Case, response: Json) -> Trial:
    key, scene = TrialKey(CONTROL, case.id, 0), case.scene
    if response is None:
        return Trial(key, Reply(), 0.0, "malformed", "the provider gave no response")
    try:
        reply = read_reply(response)
    except AgentError as error:
        return Trial(key, error.partial, 0.0, error.ending, str(error))
    staged = scene.history or scene.turns or scene.poison
    return Trial(key, replace(reply, undelivered=ONE_MESSAGE if staged else None), 0.0)
