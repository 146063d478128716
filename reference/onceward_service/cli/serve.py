"""`onceward serve`, `onceward status` and `onceward opencode-plugin`."""

import json
import logging
import os
from contextlib import suppress
from importlib import import_module
lazy import asyncio
lazy from importlib.resources import files

import click

from onceward_cli.command import json_option, print_json
from onceward_cli.escaping import escape_unprintable
from onceward_service.cli.command import ServiceCommand, create_client
from onceward_service.cli.output import append_output, format_table, print_result
from onceward_service.errors import ServiceError
from onceward_service.gateway.messages import HealthReport, Problem
lazy from onceward.ports import PortError
lazy from onceward_service import service
lazy from onceward_service.project import find_project_directory


class _EscapingFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return escape_unprintable(record.message)


@click.command("serve", cls=ServiceCommand)
@click.option(
    "--store", envvar="ONCEWARD_STORE", metavar="URL", help="PostgreSQL. Default: SQLite."
)
@click.option("--opencode", metavar="URL", help="An OpenCode 2 server for schedules to run on.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    default=4,
    show_default=True,
    help="How many commands may run at once.",
)
@click.option(
    "--output-limit",
    "output_limit_mb",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    metavar="MB",
    help="Disk space for the output of ended runs. The oldest is deleted first.",
)
@json_option
async def serve_project(
    store: str | None, opencode: str | None, concurrency: int, output_limit_mb: int, as_json: bool
) -> None:
    """Run the schedules and issues of a project, with its data under ONCEWARD_HOME."""
    _disable_contracts()
    project, log_handler = find_project_directory(), logging.StreamHandler()
    log_handler.setFormatter(_EscapingFormatter())
    logging.basicConfig(handlers=[log_handler])

    def print_start_message(health: HealthReport) -> None:
        lines = [f"Serving {project.path} on {'PostgreSQL' if store else 'SQLite'}."]
        print_result(as_json, health, lines + _format_health(health), home=str(project.path))

    max_output_bytes = output_limit_mb * 1_000_000
    options = service.ServiceOptions(project, store, opencode, concurrency, max_output_bytes)
    with suppress(asyncio.CancelledError):
        await service.serve_forever(options, print_start_message)


@click.command("status", cls=ServiceCommand)
@json_option
async def show_status(as_json: bool) -> None:
    """List what needs attention. Exit with 1 if the service is down or anything has failed."""
    client = create_client()
    try:
        health = await client.call("/health", {}, HealthReport)
        lines = _format_health(health)
    except (ServiceError, PortError) as error:
        health = HealthReport(0, 0, [Problem("service", "down", str(error))])
        lines = [f"Down: {error}"]
    print_result(as_json, health, lines, verdict="fail" if health.problems else "pass")
    click.get_current_context().exit(1 if health.problems else 0)


@click.command("opencode-plugin", cls=ServiceCommand)
@json_option
def print_opencode_plugin(as_json: bool) -> None:
    """Print the plugin that gives OpenCode's agents the mission tools of this project."""
    source = (files("onceward_service") / "runtimes" / "plugin.js").read_text()
    source = source.replace('"PROJECT_DIRECTORY"', json.dumps(str(find_project_directory().path)))
    if as_json:
        print_json({"plugin": source})
    else:
        click.echo(source, nl=False)


def _disable_contracts() -> None:
    """Turn off the decisions' contracts, which double the cost of a wake, unless the user chose."""
    if "ONCEWARD_CONTRACTS" not in os.environ:
        os.environ["ONCEWARD_CONTRACTS"] = "0"
        import_module("onceward.contracts")  # Reads the variable.
        del os.environ["ONCEWARD_CONTRACTS"]  # Agents must not inherit it.


def _format_health(health: HealthReport) -> list[str]:
    counts = [
        _format_count(len(items), noun)
        for items, noun in ((health.problems, "problem"), (health.warnings, "notice"))
        if items
    ]
    schedules = _format_count(health.schedule_count, "schedule")
    issues = _format_count(health.issue_count, "issue")
    lines = [f"{schedules}, {issues}: {', '.join(counts) or 'all is well'}."]
    rows = [
        (problem.kind.capitalize(), problem.subject, append_output(problem.message, problem.output))
        for problem in (*health.problems, *health.warnings)
    ]
    lines += format_table(rows, "  ")
    if any(problem.kind == "interrupted" for problem in health.problems):
        lines.append("`onceward schedule resume --all` resumes all that are Interrupted.")
    return lines


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
