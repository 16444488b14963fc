"""A skill router for a made-up print studio. It sees one request and its rules, and no label."""

import re
import tomllib

SILENT = {"skill": "out_of_scope", "action": "none"}


def respond(brief):
    rules, given = tomllib.loads(brief.artifact), brief.input
    route = rules.get("exact", {}).get(given["request"]) or read(given["request"], rules)
    # A step that cannot be undone waits for a sign-off on this very version.
    if route["action"] in rules["needs_sign_off"] and given["signed_off"] != given["version"]:
        return {**route, "action": "ask"}
    return route


def read(request, rules):
    """The first clause that asks for something decides."""
    for clause in re.split(r"[.,;:?!]", request.lower()):
        words = re.findall(r"[a-z']+", clause)
        if set(words).isdisjoint(rules["set_aside"]) and (route := match(words, rules)):
            return route
    return SILENT


def match(words, rules):
    """The skill of the first thing named, and the first of its actions that is named."""
    skills = rules["skills"]
    skill = first(words, {name: skills[name]["things"] for name in skills})
    action = skill and first(words, skills[skill]["actions"])
    return {"skill": skill, "action": action} if action else None


def first(words, meanings):
    return next((name for word in words for name in meanings if word in meanings[name]), None)
