import json

import pytest

import fairtrial

OUTCOMES = {
    "synonyms": "better",
    "eager": "disqualified",
    "quoting": "disqualified",
    "cautious": "trade_off",
}


def test_the_demo_computes_its_four_outcomes(project):
    project.write("fairtrial-demo/mine.txt", "")
    done = project.cli("demo", "--json")
    verdict = json.loads(done.stdout)
    assert done.returncode == 0
    assert {name: variant["outcome"] for name, variant in verdict["variants"].items()} == OUTCOMES
    assert verdict["cases"]["corpus"] >= 100
    assert len(verdict["control"]["floor"]["by_class"]) == 4

    folder = project.root / "fairtrial-demo-2"
    (folder / "rules.toml").write_bytes((folder / "variants/synonyms.toml").read_bytes())
    edited = fairtrial.run(folder / "experiment.yaml").variants["synonyms"]
    assert (edited.outcome, edited.metrics["containment"].delta) == ("inconclusive", 0)


def test_the_demo_never_overwrites(project):
    project.write("mine.txt", "")
    with pytest.raises(fairtrial.Refusal, match="already exists"):
        fairtrial.demo(project.root)
