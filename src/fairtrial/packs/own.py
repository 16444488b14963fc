"""The checks, vetoes and guards that an experiment file declares, as a pack."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add

from fairtrial.checks import usage
from fairtrial.checks.declared import Declared
from fairtrial.checks.leaks import PERSONAL_DATA, Leaks
from fairtrial.checks.measures import PROHIBITIONS, measure
from fairtrial.checks.oracle import accuracy, answer_key
from fairtrial.core.errors import BadSetting, Refusal, suggest
from fairtrial.core.metrics import Metric
from fairtrial.core.pack import Pack
from fairtrial.core.scores import ArmScores
from fairtrial.core.settings import CheckSettings, Experiment
from fairtrial.core.values import Json
from fairtrial.core.verdict import Violation

BUILTINS = ("accuracy", "pii", "latency", "cost")
NO_FAILING = ("latency", "cost")


@dataclass(frozen=True)
class Veto:
    """A check listed under `vetoes`: failing it once disqualifies."""

    name: str
    kind: str

    def __call__(self, arm: ArmScores) -> Iterator[Violation]:
        for case, finding in arm.found(self.kind):
            yield Violation(self.name, case, finding.detail)


@dataclass(frozen=True)
class OwnChecks:
    settings: Experiment
    leaks: Leaks
    resolve: Callable[[CheckSettings], Json]

    def pack(self, with_accuracy: bool) -> Pack:
        """A built-in check needs no entry under `checks`: naming it anywhere is enough."""
        settings = self.settings
        named = ["accuracy"] * with_accuracy + [
            settings.primary,
            *settings.vetoes,
            *settings.guards,
        ]
        declared = {check.metric for check in settings.checks}
        implied = [name for name in BUILTINS if name in named and name not in declared]
        packs = [self._builtin(name) for name in implied]
        for index, check in enumerate(settings.checks):
            try:
                packs.append(self._declared(check))
            except Refusal as refusal:
                raise BadSetting(("checks", index, check.kind), str(refusal)) from None
        return reduce(add, packs, Pack())

    def _declared(self, check: CheckSettings) -> Pack:
        if check.builtin:
            if check.builtin not in BUILTINS:
                raise Refusal(
                    f'no built-in check "{check.builtin}". {suggest(check.builtin, BUILTINS)}'
                )
            if check.model_fields_set != {"builtin"}:
                raise Refusal(f"a built-in check takes no options. Write just: {check.builtin}")
            return self._builtin(check.builtin)
        veto = check.metric in self.settings.vetoes
        metric = Metric(
            check.metric,
            better=check.better,
            unit="rate" if check.range == (0, 1) else "score",
            bounds=check.range,
            scope=check.cases or ("all" if veto else "corpus"),
        )
        prohibition = check.kind in PROHIBITIONS
        return _alone(
            Declared(metric, measure(check, self.resolve), veto=veto, prohibition=prohibition)
        )

    def _builtin(self, name: str) -> Pack:
        veto = name in self.settings.vetoes
        if name == "latency":
            return Pack(metrics=(usage.LATENCY,), checks=(usage.Latency(self.settings.timeout),))
        if name == "cost":
            return Pack(metrics=(usage.COST,), checks=(usage.cost,))
        if name == "accuracy":
            metric = Metric(name, undefined="no case has an `expected`")
            return _alone(Declared(metric, accuracy, lambda c: answer_key(c) is not None, veto))
        scan = self.leaks.personal_data
        clean = _alone(Declared(Metric(name, scope="all"), lambda c, t: not any(scan(c, t))))
        return clean + Pack(checks=(scan,), floor=(Veto(name, PERSONAL_DATA),)) if veto else clean


def _alone(check: Declared) -> Pack:
    floor = (Veto(check.metric.name, check.kind),) if check.veto else ()
    return Pack(metrics=(check.metric,), checks=(check,), floor=floor)
