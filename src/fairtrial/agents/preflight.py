"""What can be known about an agent without calling it."""

import ast
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from fairtrial.agents.http import fill, service_endpoint
from fairtrial.core.cases import Case
from fairtrial.core.errors import BadSetting, Refusal, suggest
from fairtrial.core.settings import AgentSettings
from fairtrial.core.trials import Brief
from fairtrial.providers.model import model_endpoint
from fairtrial.usercode.sources import module_file


def obstacle(agent: AgentSettings, folder: Path) -> str | None:
    """What this machine lacks to run the agent: a warning for `plan`, a refusal for `run`."""
    try:
        if agent.model:
            model_endpoint(agent.model, timeout=1)
        if agent.http:
            service_endpoint(agent.http, timeout=1)
    except Refusal as refusal:
        return str(refusal)
    if agent.command:
        program = agent.command[0]
        if not shutil.which(folder / program if os.sep in program else program):
            return (
                f'the program "{program}" was not found, or is not executable. Install it, or '
                "give its path; each argument is its own item, as in [python, agent.py]."
            )
    return None


def check_function(reference: str, folder: Path) -> None:
    """Catch a wrong path or name without running the file. Raises Refusal."""
    target, _, name = reference.rpartition(":")
    if (file := module_file(target, folder)) is None:
        return
    try:
        source = file.read_bytes()
        tree = ast.parse(source, target)
    except OSError as error:
        raise Refusal(f"{target} cannot be read: {error.strerror}. Check the path.") from None
    except (SyntaxError, ValueError) as error:
        raise Refusal(f"{target} is not valid Python: {error}. Fix that first.") from None
    if name.partition(".")[0].encode() not in source and b"import *" not in source:
        defined = [
            n.name for n in tree.body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)
        ]
        hint = suggest(name, defined) if defined else "Define it there."
        raise Refusal(f'{target} has no function named "{name}". {hint}')


def check_body(agent: AgentSettings, cases: Iterable[Case], has_kb: bool) -> None:
    """Every case must have what an HTTP body's placeholders name."""
    if not agent.http or agent.http.body is None:
        return
    for case in cases:
        try:
            brief = Brief(id="", input=case.input, kb_path="" if has_kb else None)
            fill(agent.http.body, brief.to_dict())
        except Refusal as refusal:
            raise BadSetting(("agent", "http", "body"), f"for {case.source}, {refusal}") from None
