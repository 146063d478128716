"""`onceward mission`, which an agent runs from inside its passage."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args

import click

from onceward_cli.command import InputError, json_option
from onceward_service.cli.command import ServiceCommand, ServiceGroup, create_client
from onceward_service.cli.output import print_result
from onceward_service.errors import ServiceUnavailableError
from onceward_service.runtimes.launch import IDENTITY_VARIABLE, RUN_DIRECTORY_VARIABLE
from onceward_spec.recurring.commands import InspectToolCall, Reply, ReportOutcome, ReportToolCall
lazy from onceward.ports import PortError
lazy from onceward.recurring.decisions.journal import Journal, record_report
lazy from onceward_service.gateway.client import generate_request_id
lazy from onceward_service.runtimes.run_directory import RunDirectory


class CurrentRun(NamedTuple):
    """The run that this process is part of."""

    id: str
    directory: RunDirectory


class ReportCommand(ServiceCommand):
    """A report command. If it fails, `--report-on-exit` must not turn the run into a success."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse `args`, and record a usage error in the run's directory."""
        with _record_rejection():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and record its failure in the run's directory."""
        with _record_rejection():
            return super().invoke(ctx)


@contextmanager
def _record_rejection() -> Iterator[None]:
    try:
        yield
    except click.ClickException as error:
        if path := os.environ.get(RUN_DIRECTORY_VARIABLE):
            RunDirectory(Path(path)).mark_report_rejected(error.format_message())
        raise


def get_current_run(kind: str) -> CurrentRun:
    """Return this process's run. Raise `InputError` unless it is in a run of `kind`."""
    variables = {RUN_DIRECTORY_VARIABLE, IDENTITY_VARIABLE, f"ONCEWARD_{kind.upper()}"}
    if not variables <= os.environ.keys():
        raise InputError(f"only a command that the service started for its {kind} can do this")
    run_id = os.environ[IDENTITY_VARIABLE].rpartition(" ")[0]
    return CurrentRun(run_id, RunDirectory(Path(os.environ[RUN_DIRECTORY_VARIABLE])))


@click.group("mission", cls=ServiceGroup)
def mission_group() -> None:
    """Report from inside a passage."""


@mission_group.command("report", cls=ReportCommand)
@click.option("--outcome", type=click.Choice(get_args(ReportOutcome)), default="completed")
@click.option("--summary", required=True)
@click.option("--final/--progress", default=None, help="Default: final, unless it is blocked.")
@json_option
async def send_report(
    outcome: ReportOutcome, summary: str, final: bool | None, as_json: bool
) -> None:
    """Report how the work went. The report is kept even if the service is down."""
    run = get_current_run("schedule")
    is_final = outcome != "blocked" if final is None else final
    report = ReportToolCall(run.id, generate_request_id(), outcome, summary, is_final)
    record_report(Journal(), report, from_coordinator=True)  # Refuses an invalid report.
    spool_path = run.directory.spool_report(report)
    reply = Reply("unknown")
    with suppress(ServiceUnavailableError, PortError):
        reply = await create_client().call("/tool", report, Reply)
    if reply.outcome != "unknown":
        spool_path.unlink()
    if reply.outcome == "refused":
        raise InputError(reply.detail or "the report was refused")
    run.directory.mark_report_accepted(is_final)
    if reply.outcome == "unknown":
        print_result(as_json, {"outcome": "kept"}, ["Kept until the service can record it."])
    else:
        print_result(as_json, reply, ["Reported."])


@mission_group.command("inspect")
@json_option
async def inspect_journal(as_json: bool) -> None:
    """Print the summaries that this passage has reported."""
    call = InspectToolCall(get_current_run("schedule").id, "inspect")
    reply = await create_client().call("/tool", call, Reply)
    if reply.reports is None:
        raise InputError(reply.detail or "the call was refused")
    print_result(as_json, reply, reply.reports)
