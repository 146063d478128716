"""`onceward adapter`."""

import sys
from contextlib import nullcontext

import click

from onceward_cli.command import Subcommand, json_option
from onceward_fuzz.cli.target_options import find_mutant
lazy from onceward_fuzz.targets.adapter import ReferenceAdapter, build_hello_result
lazy from onceward_fuzz.targets.patching import patch_reference
lazy from onceward_fuzz.targets.scheduler_adapter import SchedulerAdapter


@click.command("adapter", cls=Subcommand)
@click.option("--mutant", "mutant_name", metavar="NAME", help="Apply this mutant.")
@click.option("--scheduler", is_flag=True, help="Serve the `scheduler` profile, and no other.")
@json_option
def adapter_command(mutant_name: str | None, scheduler: bool, as_json: bool) -> None:
    """Run the reference on the wire protocol, on stdin and stdout.

    All that it prints is JSON, with or without --json.
    """
    mutant = None if mutant_name is None else find_mutant(mutant_name)
    hello = build_hello_result(mutant_name)
    with patch_reference(mutant.replacement) if mutant else nullcontext():
        if scheduler or (mutant and mutant.profile == "scheduler"):
            SchedulerAdapter(hello.name, sys.stdout.buffer).serve(sys.stdin.buffer)
        else:
            ReferenceAdapter(hello).serve(sys.stdin.buffer, sys.stdout.buffer)
