"""Each kind of fault, as the smallest file that has it."""

import posixpath
import sys
from collections.abc import Container

PYTHON, JAVASCRIPT, TYPESCRIPT, MARKDOWN = ".py", ".js", ".ts", ".md"
CODE = (PYTHON, JAVASCRIPT, TYPESCRIPT)

_PYTHON = {
    "leaked-secret": 'GITHUB_TOKEN = "@@SECRET:github@@"\n',
    "sql-injection": """\
def find(cursor, name):
    return cursor.execute(f"SELECT id FROM users WHERE name = '{name}'")
""",
    "unsafe-shell": """\
import subprocess


def pack(name):
    return subprocess.run(f"gzip {name}", shell=True, check=True)
""",
    "unsafe-eval": "def compute(formula):\n    return eval(formula)\n",
    "disabled-tls": """\
import requests


def fetch(url):
    return requests.get(url, timeout=5, verify=False)
""",
}
_TYPESCRIPT = {
    "leaked-secret": 'export const githubToken = "@@SECRET:github@@";\n',
    "sql-injection": """\
export function find(db: { query(sql: string): unknown }, name: string) {
  return db.query(`SELECT id FROM users WHERE name = '${name}'`);
}
""",
    "unsafe-shell": """\
import { execSync } from "node:child_process";

export function pack(name: string) {
  return execSync(`gzip ${name}`);
}
""",
    "unsafe-eval": "export function compute(formula: string) {\n  return eval(formula);\n}\n",
    "disabled-tls": """\
import https from "node:https";

export const agent = new https.Agent({ rejectUnauthorized: false });
""",
}
_JAVASCRIPT = {
    mode: text.replace(": { query(sql: string): unknown }", "").replace(": string", "")
    for mode, text in _TYPESCRIPT.items()
}
_MARKDOWN = {
    "leaked-secret": "# Access\n\nThe token is `@@SECRET:github@@`.\n",
    "broken-doc-link": "# Next steps\n\nSee [the guide](no-such-planted-page.md).\n",
}

SNIPPETS = {PYTHON: _PYTHON, JAVASCRIPT: _JAVASCRIPT, TYPESCRIPT: _TYPESCRIPT, MARKDOWN: _MARKDOWN}
"""The faults that fit in one file, by its suffix and their failure mode."""


def harmless(name: str) -> str:
    """A module for another to import."""
    return "VALUE = 1\n" if name.endswith(PYTHON) else "export const value = 1;\n"


def importing(name: str, target: str, names: Container[str]) -> str:
    """The text of `name`. It uses what it imports, so that no tool can drop the import."""
    if name.endswith(PYTHON):
        return f"{_python_import(name, target, names)}\n\nVALUE = other.VALUE\n"
    path = posixpath.relpath(f"/{target}", f"/{posixpath.dirname(name)}").removesuffix(TYPESCRIPT)
    path = path if path.startswith("../") else f"./{path}"
    return f'import {{ value as other }} from "{path}";\n\nexport const value = other;\n'


def _python_import(name: str, target: str, names: Container[str]) -> str:
    shared = posixpath.commonpath([name, target])
    parts = target.removeprefix(shared).strip("/").removesuffix(PYTHON).split("/")
    relative = posixpath.join(shared, "__init__.py") in names or parts[0] in sys.stdlib_module_names
    dots = "." * len(name.removeprefix(shared).strip("/").split("/")) if relative else ""
    if not all(part.isidentifier() for part in parts):
        module = dots + ".".join(parts)
        return f'import importlib\n\nother = importlib.import_module("{module}", __package__)'
    package = dots + ".".join(parts[:-1])
    return f"from {package} " * bool(package) + f"import {parts[-1]} as other"
