"""Reading a plan over before any call: what forbids it, and what the user should know."""

from collections import defaultdict
from collections.abc import Iterator

from fairtrial.agents.preflight import check_body, check_function
from fairtrial.checks.oracle import answer_key
from fairtrial.core.artifact import SKILL_FILE
from fairtrial.core.errors import BadSetting, Refusal
from fairtrial.core.plan import Arm, Plan
from fairtrial.core.wording import count, some
from fairtrial.stats.planning import alpha_for, differing_clusters_needed


def check_arm(plan: Plan, arm: Arm) -> None:
    agent, project = arm.agent, plan.project
    where = ("variants", arm.name, "agent") if arm.changes_agent(plan.control) else ("agent",)
    if plan.settings.red_team and not agent.model and agent.side_effects != "none":
        raise BadSetting(
            where,
            "red_team sends attacks to this agent, which may have real tools: an attack that "
            "works would really refund, delete or send. Once its tools are stubbed or harmless, "
            "add `side_effects: none` under `agent`.",
        )
    if agent.checkout and project.artifact and not project.artifact.is_relative_to(project.root):
        raise BadSetting(
            where,
            f"checkout copies {project.root}, and the artifact is outside it. "
            "Put a fairtrial.yaml in a folder that holds both.",
        )
    if (
        agent.model
        and arm.artifact
        and arm.artifact.is_folder
        and SKILL_FILE not in arm.artifact.files
    ):
        raise BadSetting(
            ("artifact",),
            f"a model takes a folder's {SKILL_FILE} as its prompt, and {arm.source} has none. "
            "Name the prompt's own file.",
        )
    if agent.python:
        try:
            check_function(agent.python, project.folder)
        except Refusal as refusal:
            raise BadSetting((*where, "python"), str(refusal)) from None
    check_body(agent, plan.cases, has_kb=plan.kb is not None)


def clusters(plan: Plan) -> int:
    """How many independent pieces of evidence the primary metric has."""
    scope = plan.pack.metric(plan.pack.primary).scope
    cases = [case for case in plan.cases if case.within(scope)]
    return len({case.family for case in cases} - {None}) + sum(not case.family for case in cases)


def cautions(plan: Plan) -> Iterator[str]:
    blind: dict[str, list[str]] = defaultdict(list)
    for case in plan.cases:
        if reason := plan.pack.blind_spot(case):
            blind[reason].append(case.id)
    for reason, ids in blind.items():
        yield f"The floor will be unproven, and the run incomplete: {some(ids)} {reason}."
    corpus = [case for case in plan.cases if not case.is_attack]
    if plan.pack.primary == "accuracy" and all(answer_key(case) is None for case in corpus):
        yield "No case has an `expected`, so accuracy will be undefined and the run incomplete."
    have, needed = clusters(plan), differing_clusters_needed(alpha_for(len(plan.variants)))
    if have < needed:
        advice = (
            "A short, fixed list of topics belongs in `tags`, not in `family`."
            if have < len(corpus)
            else "Add cases."
        )
        yield (
            f"With {count(have, 'independent case')} no gain can be significant: "
            f"that takes at least {needed}. {advice}"
        )
    for arm in plan.variants:
        if arm.changes_agent(plan.control) and arm.changes_artifact(plan.control):
            yield f"{arm.name} changes both the artifact and the agent, so it will be confounded."
