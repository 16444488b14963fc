import json

import jsonschema
import pytest
from ruamel.yaml import YAML

import fairtrial
from tests.sandboxes import require_sandbox


@pytest.mark.parametrize("template", ["support", "router", "skill", "coding"])
def test_each_template_runs_as_written_and_fits_its_schema(project, template):
    if template == "coding":
        require_sandbox()
    fairtrial.init(template, project.root)
    text = (project.root / "experiment.yaml").read_text()
    schema = project.root / text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    jsonschema.validate(YAML(typ="safe").load(text), json.loads(schema.read_text()))
    result = project.run().variants["draft"]
    assert (result.outcome, result.errors) == ("better", 0)


def test_nothing_is_ever_overwritten(project):
    project.write("new/agent.py", "mine")
    done = project.cli("init", "router", "new")
    assert (done.returncode, "new/agent.py" in done.stderr) == (2, True)
    assert project.written("new") == b"mine"
    assert 'Did you mean "router"' in project.cli("init", "ruoter").stderr


def test_the_agent_skill_can_be_installed_alone(project):
    status, written = project.json("init", "--agent-skill")
    assert (status, written) == (0, {"files": [".claude/skills/fairtrial/SKILL.md"]})
    assert project.lines(written["files"][0])[:2] == ["---", "name: fairtrial"]
