"""Arguments and options that several commands share."""

import click

from fairtrial.core.verdict import ACCEPTED

experiment_file = click.argument("file", default="experiment.yaml")
experiment_id = click.argument("id_", metavar="[ID]", required=False)
base_option = click.option("--base", metavar="REF", help="The control's git ref.  [default: HEAD]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
format_option = click.option(
    "--format",
    "style",
    type=click.Choice(["terminal", "markdown"]),
    default="terminal",
    show_default=True,
    help="How to print the report.",
)
require_option = click.option(
    "--require",
    type=click.Choice(list(ACCEPTED)),
    default="safe",
    show_default=True,
    help="The level that a variant must reach to pass.",
)
