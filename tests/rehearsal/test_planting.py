"""Faults planted in a copy of the user's own repository."""

import pytest

import fairtrial

LAYERS = {"layers": ["src/ui", "src/db"]}


def planted(project, **settings):
    project.write("fairtrial.yaml", settings)
    return {fault.failure_mode: fault for fault in fairtrial.plant_faults(project.root).results}


def having(status, results):
    return {mode for mode, fault in results.items() if fault.status == status}


def contents(project):
    return {path: path.is_file() and path.read_bytes() for path in project.root.rglob("*")}


@pytest.mark.parametrize("suffix", [".py", ".js", ".ts"])
def test_every_kind_is_caught_in_each_language(project, suffix):
    for name in (f"src/ui/planted{suffix}", f"src/db/rows{suffix}", "README.md"):
        project.write(name, "")
    project.write("fairtrial.yaml", LAYERS)
    before = contents(project)
    results = planted(project, **LAYERS)
    assert len(having("caught", results)) == len(results) == 8
    assert results["unsafe-eval"].detail.endswith(suffix)
    assert contents(project) == before


@pytest.mark.parametrize(
    ("layers", "marker"),
    [
        (["app/ui", "app/db"], "app/__init__.py"),
        (["web-ui", "db"], "db/__init__.py"),
        (["app/http", "app/db"], "app/db/rows.py"),
        (["app", "app/db"], "app/__init__.py"),
    ],
)
def test_python_layers_of_any_shape(project, layers, marker):
    for name in (marker, f"{layers[0]}/view.py", f"{layers[1]}/rows.py"):
        project.write(name, "")
    assert having("caught", planted(project, layers=layers)) >= {
        "layer-violation",
        "dependency-cycle",
    }


def test_only_files_that_the_gates_see_count(project, tmp_path):
    for name in ("build/a.py", "old/b.ts", "../outside/c.js"):
        project.write(name, "")
    project.write(".gitignore", "build/\n")
    project.write("README.md", "[built](build/a.py)")
    (project.root / "link").symlink_to(tmp_path / "outside")
    gate = {"command": ["sh", "-c", "! ls -d build old link 2>&- | grep . && ! grep -rq ghp[_] ."]}
    gates = {"secrets": gate | {"covers": ["leaked-secret"]}}
    results = planted(project, exclude=["old"], gates=gates)
    assert having("caught", results) == {"leaked-secret", "broken-doc-link"}
    assert having("missed", results) == set()
    assert results["layer-violation"].detail == "no layers are declared"


@pytest.mark.parametrize(
    ("command", "detail"),
    [("true", "silent on"), ("false", "already fires"), ("no-such-gate", "exited 127")],
)
def test_a_dead_gate_catches_nothing(project, command, detail):
    project.write("README.md", "")
    fault = planted(project, gates={"check-docs": [command]})["broken-doc-link"]
    assert (fault.status, detail in fault.detail) == ("missed", True)


def test_our_gate_catches_nothing_while_it_fires(project):
    project.write("README.md", "[gone](gone.md)")
    fault = planted(project)["broken-doc-link"]
    assert (fault.status, fault.detail.endswith("at README.md:1")) == ("missed", True)


def test_a_script_that_goes_to_its_own_repository_stays_in_the_copy(project):
    project.write("README.md", "")
    project.write("tools/links.sh", 'cd "$(dirname "$0")/.."; touch ran; ! grep -q "](" *.md')
    results = planted(project, gates={"check-docs": ["sh", "tools/links.sh"]})
    assert results["broken-doc-link"].status == "caught"
    assert not (project.root / "ran").exists()


def test_the_command_fails_until_something_is_caught(project):
    assert project.cli("rehearse", "gates", "--plant", ".").returncode == 1
    project.write("app.py", "")
    status, found = project.json("rehearse", "gates", "--plant", ".")
    assert (status, list(found["results"][0])) == (0, ["failureMode", "gate", "status", "detail"])


@pytest.mark.parametrize("name", ["absent", "app.py"])
def test_only_a_folder_is_taken(project, name):
    project.write("app.py", "")
    with pytest.raises(fairtrial.Refusal, match=name):
        fairtrial.plant_faults(project.root / name)
