"""`fairtrial init`."""

import shlex
from typing import TextIO

import click

import fairtrial
from fairtrial.cli.options import json_option
from fairtrial.cli.output import Exit, print_json
from fairtrial.core.wording import printable


@click.command()
@click.argument("template", metavar="support|router|skill|coding", required=False)
@click.argument("folder", metavar="[DIR]", default=".")
@click.option(
    "--agent-skill", is_flag=True, help="Add a skill that teaches coding agents to use this."
)
@json_option
@click.pass_obj
def init(out: TextIO, template: str | None, folder: str, agent_skill: bool, as_json: bool) -> Exit:
    """Write a small working project to edit."""
    names = list(map(str, fairtrial.init(template, folder, agent_skill=agent_skill)))
    if as_json:
        print_json({"files": names}, out)
        return Exit.PASSED
    print("Wrote:", *(f"  {printable(name)}" for name in names), sep="\n", file=out)
    if template:
        enter = "" if folder == "." else f"cd {printable(shlex.quote(folder))} && "
        print(f"Next:  {enter}fairtrial run", file=out)
    return Exit.PASSED
