"""Runs the Hypothesis machines on random seeds for a given time.

    python -m onceward_fuzz.testing.fuzz --seconds 600 [--profile NAME] [-- ADAPTER COMMAND]

Failures are kept in an example database, so a later run tries them first.
"""

import sys
from itertools import cycle
from pathlib import Path
from time import monotonic

import click
from hypothesis.database import DirectoryBasedExampleDatabase
from hypothesis.stateful import run_state_machine_as_test

from onceward_cli.escaping import escape_unprintable_lines
from onceward_fuzz.testing.machines import MACHINES, build_machine_settings, build_state_machine
from onceward_properties.machines.base import InvariantViolationError
from onceward_properties.simulator.errors import AdapterError

EXAMPLES_PER_BATCH = 50  # The time limit is checked between batches.


@click.command()
@click.option("--seconds", type=click.IntRange(min=0), default=600, show_default=True)
@click.option(
    "--profile",
    "profiles",
    type=click.Choice(list(MACHINES)),
    multiple=True,
    help="A machine to run. The default is all for the reference, and `recurring` for a COMMAND.",
)
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".onceward",
    show_default=True,
    help="Where replay files go. The example database is its subdirectory `hypothesis`.",
)
@click.argument("command", nargs=-1)
def run_machines(
    seconds: int, profiles: tuple[str, ...], output_directory: Path, command: tuple[str, ...]
) -> None:
    """Run the machines in turn on the adapter COMMAND, or else on the reference.

    Each machine runs at least one batch. Exits 1 at the first failure, and 2 if the adapter breaks.
    """
    profiles = profiles or (("recurring",) if command else tuple(MACHINES))
    try:
        machines = {
            name: build_state_machine(
                command or None, profile=name, output_directory=output_directory
            )
            for name in profiles
        }
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    batch_counts = dict.fromkeys(machines, 0)
    deadline = monotonic() + seconds
    for name in cycle(machines):
        if batch_counts[name] and monotonic() >= deadline:
            break
        database = DirectoryBasedExampleDatabase(output_directory / "hypothesis" / name)
        settings = build_machine_settings(
            max_examples=EXAMPLES_PER_BATCH, database=database, derandomize=False
        )
        try:
            run_state_machine_as_test(machines[name], settings=settings)
        except (InvariantViolationError, AdapterError) as error:
            report = "\n".join((f"FAIL {name}: {error}", *getattr(error, "__notes__", ())))
            click.echo(escape_unprintable_lines(report))
            sys.exit(2 if isinstance(error, AdapterError) else 1)
        batch_counts[name] += 1
    for name, batch_count in batch_counts.items():
        click.echo(f"PASS {name}: {batch_count} x {EXAMPLES_PER_BATCH} examples")


if __name__ == "__main__":
    run_machines()
