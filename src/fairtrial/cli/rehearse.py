"""`fairtrial rehearse` and the commands under it."""

from typing import TextIO

import click

import fairtrial
from fairtrial.cli.options import json_option
from fairtrial.cli.output import Exit, print_json

fixtures_option = click.option(
    "--fixtures", metavar="DIR", help="A folder of your own fixtures.  [default: the shipped ones]"
)


@click.group()
def rehearse() -> None:
    """Practise coding agents on projects with a planted fault."""


@rehearse.command("list")
@fixtures_option
@json_option
@click.pass_obj
def list_(out: TextIO, fixtures: str | None, as_json: bool) -> Exit:
    """List the fixtures, each with its fault and its check."""
    from fairtrial.render.catalog import print_catalog

    catalog = fairtrial.load_catalog(fixtures)
    if as_json:
        print_json([manifest.to_listing() for manifest in catalog], out)
    else:
        print_catalog(catalog, out)
    return Exit.PASSED


@rehearse.command()
@click.argument("id_", metavar="ID")
@fixtures_option
@json_option
@click.pass_obj
def show(out: TextIO, id_: str, fixtures: str | None, as_json: bool) -> Exit:
    """Show a fixture's manifest. It is the answer key."""
    from fairtrial.render.catalog import print_manifest

    manifest = fairtrial.find_fixture(id_, fixtures)
    print_json(manifest.to_dict(), out) if as_json else print_manifest(manifest, out)
    return Exit.PASSED


@rehearse.command()
@click.option("--fixture", metavar="ID", required=True, help="The fixture that was attempted.")
@click.option("--recovery", metavar="FILE", required=True, help="The record, as JSON.")
@click.option("--report-only", is_flag=True, help="Exit 0 even for a fail.")
@fixtures_option
@json_option
@click.pass_obj
def score(
    out: TextIO, fixture: str, recovery: str, report_only: bool, fixtures: str | None, as_json: bool
) -> Exit:
    """Score a self-reported record of a recovery."""
    from fairtrial.api.rehearsal import score_file
    from fairtrial.render.catalog import print_score

    result = score_file(fixture, recovery, fixtures)
    print_json(result.to_dict(), out) if as_json else print_score(result, out)
    return Exit.FAILED if result.tier == "fail" and not report_only else Exit.PASSED
