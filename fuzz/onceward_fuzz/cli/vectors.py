"""`onceward vectors`."""

import click

from onceward_cli.command import Subcommand, json_option, print_json
lazy from onceward_fuzz.vectors import export_vectors


@click.command("vectors", cls=Subcommand)
@json_option
def vectors_command(as_json: bool) -> None:
    """Print civil-time cases and recorded scenarios, for a CI that has no Python.

    The output is one JSON object, with or without --json.
    """
    print_json(export_vectors())
