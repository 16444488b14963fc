"""The manual's links and examples hold, and it names every setting, command and option."""

import re
from collections.abc import Iterator
from pathlib import Path

import click
import pytest
from ruamel.yaml import YAML

from fairtrial.cli.commands import cli
from fairtrial.core.settings import Settings

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
INLINE_CODE = re.compile(r"`([^`]+)`")

each_page = pytest.mark.parametrize("page", [ROOT / "README.md", *MANUAL], ids=lambda p: p.name)


def read(page: Path) -> str:
    return page.read_text(encoding="utf-8")


def prose(page: Path) -> str:
    return FENCE.sub("", read(page))


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def unnamed(names: set[str]) -> list[str]:
    """Only code counts: a key such as `name` turns up in any prose."""
    code = "\n".join(
        piece
        for page in MANUAL
        for piece in (*INLINE_CODE.findall(prose(page)), *(b for _, b in FENCE.findall(read(page))))
    )
    return sorted(n for n in names if not re.search(rf"(?<![\w-]){re.escape(n)}(?![\w-])", code))


def keys(model: type[Settings]) -> Iterator[str]:
    yield from (field.alias or name for name, field in model.model_fields.items())
    for child in model.__subclasses__():
        yield from keys(child)


def usage(command: click.Command, path: str) -> Iterator[str]:
    yield path
    for parameter in command.params:
        if isinstance(parameter, click.Option) and not parameter.hidden:
            yield from parameter.opts
    for name, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from usage(child, f"{path} {name}")


@each_page
def test_relative_links_resolve(page: Path) -> None:
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", INLINE_CODE.sub("", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_yaml_blocks_parse(page: Path) -> None:
    for language, block in FENCE.findall(read(page)):
        if language == "yaml":
            assert YAML(typ="safe", pure=True).load(block)


def test_every_key_of_the_experiment_file_is_named() -> None:
    names = set(keys(Settings))
    assert {"corpus", "key_env"} <= names
    assert unnamed(names) == []


def test_every_command_and_option_is_named() -> None:
    names = set(usage(cli, "fairtrial"))
    assert {"fairtrial run", "--base"} <= names
    assert unnamed(names) == []
