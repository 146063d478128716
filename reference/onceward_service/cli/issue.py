"""`onceward issue`."""

import json
import os
import secrets
from collections.abc import Callable
from typing import IO, Any, get_args

import click
from msgspec import to_builtins

from onceward_cli.command import InputError, json_option
from onceward_service.cli import inputs
from onceward_service.cli.command import ServiceGroup, create_client
from onceward_service.cli.mission import ReportCommand, get_current_run
from onceward_service.cli.output import format_local_time, format_table, print_logs, print_result
from onceward_service.errors import ServiceError
from onceward_service.gateway.messages import (
    IdBody,
    IssueList,
    IssueRequest,
    IssueView,
    UserIssueCommand,
)
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import Risk, Status, WaitRecord
lazy from onceward.continuation.decisions.throttle import RUN_TIMEOUT_MS
lazy from onceward.continuation.decisions.validation import validate_command
lazy from onceward.ports import PortError
lazy from onceward_service.gateway import issue_actions

issue_id_argument = click.argument("issue_id", metavar="ID")
agent_option = click.option("--agent", help="The agent's name. With a COMMAND, this defines it.")


@click.group("issue", cls=ServiceGroup)
def issue_group() -> None:
    """Give agents work that continues from run to run until it is done."""


@issue_group.command("create")
@click.option("--title", required=True)
@click.option("--description", help="What the agent reads on stdin, after the title.")
@click.option("--description-file", type=click.File("rb"), help="A file, or - for stdin.")
@click.option("--id", "issue_id", help="Default: generated from the title.")
@click.option(
    "--risk",
    type=click.Choice(get_args(Risk)),
    default="low",
    help="A governed issue is done only with a product as evidence.",
)
@click.option("--parent", metavar="ID", help="Create a sub-issue of this issue.")
@agent_option
@inputs.add_launch_options
@json_option
async def create_issue(
    title: str,
    description: str | None,
    description_file: IO[bytes] | None,
    issue_id: str | None,
    risk: Risk,
    parent: str | None,
    agent: str | None,
    as_json: bool,
    **launch_options: Any,
) -> None:
    """Create an issue. With an agent, work on it starts at once."""
    text = inputs.read_text_option("--description", description, description_file) or ""
    agent, fields = _parse_assignment(agent, launch_options)
    new_id = inputs.generate_id(title) if issue_id is None else issue_id
    command = commands.Create(new_id, title, text, agent, "todo", risk, parent)
    arguments = "create", (issue_id, title, text, agent, risk, parent), fields
    await _send_commands(arguments, [command], as_json, **fields)


@issue_group.command("assign")
@issue_id_argument
@agent_option
@inputs.add_launch_options
@json_option
async def assign_issue(
    issue_id: str, agent: str | None, as_json: bool, **launch_options: Any
) -> None:
    """Assign an issue to an agent. It keeps its directory unless you give --directory."""
    if agent is None and not launch_options["command"]:
        raise InputError("give --agent NAME, or the agent's command after `--`")
    agent, fields = _parse_assignment(agent, launch_options)
    command = commands.Assign(issue_id, agent)
    await _send_at_revision(
        issue_id, ("assign", agent, fields), lambda _: command, as_json, **fields
    )


@issue_group.command("comment")
@issue_id_argument
@click.argument("text")
@json_option
async def add_comment(issue_id: str, text: str, as_json: bool) -> None:
    """Comment on an issue. A person's comment wakes its agent."""
    command = commands.AddComment(issue_id, secrets.token_hex(8), text)
    await _send_commands(("comment", (issue_id, text), None), [command], as_json)


@issue_group.command("ask")
@issue_id_argument
@click.argument("question")
@json_option
async def request_approval(issue_id: str, question: str, as_json: bool) -> None:
    """Suspend an issue until a person approves or declines."""
    wait_id = f"approval-{secrets.token_hex(3)}"
    open_wait = commands.OpenWait(issue_id, WaitRecord(wait_id, "approval"), question)
    comment = commands.AddComment(issue_id, wait_id, question)
    await _send_commands(("ask", (issue_id, question), None), [open_wait, comment], as_json)


def _add_resolve_command(name: str, help_text: str) -> None:
    @issue_group.command(name, help=help_text)
    @issue_id_argument
    @click.option("--wait", "wait_id", help="Which approval, if several are open.")
    @click.option("--message", help="Text for the agent's next prompt.")
    @json_option
    async def resolve_approval(
        issue_id: str, wait_id: str | None, message: str | None, as_json: bool
    ) -> None:
        chosen_id = wait_id

        def choose_command(view: IssueView) -> UserIssueCommand:
            nonlocal chosen_id  # A retry must not answer a question that was asked meanwhile.
            open_ids = list(view.approvals)
            if chosen_id is None and len(open_ids) > 1:
                raise InputError(f"several approvals are open: give --wait {' or '.join(open_ids)}")
            if not open_ids or chosen_id not in (None, *open_ids):
                raise InputError(f"{issue_id} awaits no {'such ' if open_ids else ''}approval")
            chosen_id = chosen_id or open_ids[0]
            return commands.Resolve(issue_id, chosen_id, message, declined=name == "decline")

        await _send_at_revision(issue_id, (name, wait_id, message), choose_command, as_json)


_add_resolve_command("approve", "Grant the approval that an issue waits for.")
_add_resolve_command("decline", "Decline the approval that an issue waits for.")


@issue_group.command("cancel")
@issue_id_argument
@click.option("--run-only", is_flag=True, help="Keep the issue open, until a person comments.")
@json_option
async def cancel_issue(issue_id: str, run_only: bool, as_json: bool) -> None:
    """Cancel an issue and its sub-issues, and end their runs."""
    inputs.check_id_argument("the issue's ID", issue_id)
    cancel = issue_actions.cancel_run if run_only else issue_actions.cancel_issue
    await _print_change(await cancel(create_client(), issue_id), as_json)


@issue_group.command("move")
@issue_id_argument
@click.argument("status", type=click.Choice(get_args(Status)))
@json_option
async def move_issue(issue_id: str, status: Status, as_json: bool) -> None:
    """Set an issue's status, for example to close or reopen it."""
    command = commands.Move(issue_id, status)
    await _send_at_revision(issue_id, ("move", status), lambda _: command, as_json)


@issue_group.command("product")
@issue_id_argument
@click.argument("product", metavar="WHAT")
@json_option
async def add_product(issue_id: str, product: str, as_json: bool) -> None:
    """Record a work product, such as a commit. It counts as progress and as evidence."""
    command = commands.AddProduct(issue_id, product)
    await _send_commands(("product", (issue_id, product), None), [command], as_json)


@issue_group.command("report", cls=ReportCommand)
@click.argument("status", type=click.Choice(["done", "yielded"]))
@click.option("--summary", required=True, help="After a yield, the next run reads it.")
@click.option("--evidence", multiple=True, help="A product of this issue.")
@json_option
def spool_report(status: str, summary: str, evidence: tuple[str, ...], as_json: bool) -> None:
    """From inside a run: claim that the issue is done, or ask for another run."""
    run = get_current_run("issue")
    yielded = commands.Yielded(commands.Continuation("same_agent", summary, run.id))
    validate_command(commands.Finish("", run.id, yielded))  # Limits the length of `summary`.
    run.directory.spool_report(commands.Claim(summary, evidence) if status == "done" else yielded)
    run.directory.mark_report_accepted(is_final=True)
    print_result(as_json, {"outcome": "kept"}, ["It will count when this run exits with status 0."])


@issue_group.command("show")
@issue_id_argument
@json_option
async def show_issue(issue_id: str, as_json: bool) -> None:
    """Show why an issue is running, waiting or blocked, and list its latest runs."""
    view = await _read_issue(issue_id)
    print_result(
        as_json,
        view.issue,
        _format_issue(view),
        title=view.title,
        why=view.explanation,
        comments=view.comments,
        approvals=view.approvals,
        directory=view.directory,
        result=view.result,
    )


@issue_group.command("list")
@json_option
async def list_issues(as_json: bool) -> None:
    """List every issue."""
    listing = await create_client().call("/issues", {}, IssueList)
    views = listing.issues
    rows = [(view.issue.id, str(view.issue.status), view.title, view.explanation) for view in views]
    rows += [(entry.id, "damaged", "-", entry.error) for entry in listing.damaged]
    lines = format_table([("ID", "STATUS", "TITLE", "WHY"), *rows]) if rows else ["No issues yet."]
    issues = [
        to_builtins(view.issue) | {"title": view.title, "why": view.explanation} for view in views
    ]
    print_result(as_json, listing, lines, issues=issues)


@issue_group.command("export")
@issue_id_argument
@json_option
async def export_runs(issue_id: str, as_json: bool) -> None:
    """Print all of an issue's runs as JSON that `onceward audit` reads."""
    inputs.check_id_argument("the issue's ID", issue_id)
    runs = await create_client().call("/issue-runs", IdBody(issue_id), list)
    print_result(as_json, {"runs": runs}, json.dumps(runs, indent=1).splitlines())


@issue_group.command("logs")
@issue_id_argument
@click.option("--run", "run_id", help="Default: the latest that started.")
@json_option
async def print_run_logs(issue_id: str, run_id: str | None, as_json: bool) -> None:
    """Print the output of a run."""
    started_ids = [run.id for run in (await _read_issue(issue_id)).issue.runs if run.started_at]
    if not started_ids:
        raise InputError(f"{issue_id} has had no run yet")
    await print_logs(create_client(), issue_id, run_id or started_ids[-1], as_json)


def _parse_assignment(
    agent: str | None, launch_options: dict[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    """Return the agent's name, and the fields of `IssueRequest` that say how and where it runs."""
    directory = launch_options["directory"] and os.path.abspath(launch_options["directory"])
    fields: dict[str, Any] = {"directory": directory, "default_directory": os.getcwd()}
    if not launch_options["command"]:
        for name in ("report_on_exit", "time_limit", "background_limit"):
            if launch_options[name]:
                raise InputError(f"--{name.replace('_', '-')} needs a command after `--`")
        return agent, fields
    launch = inputs.build_launch_config(**launch_options)
    if (launch.time_limit_s or 0) * 1000 > RUN_TIMEOUT_MS:
        time_limit = launch_options["time_limit"]
        raise InputError(f"--time-limit is {time_limit!r}, but an issue's run ends after an hour")
    return agent or f"agent-{launch.name[:8]}", fields | {"launch": launch}


async def _read_issue(issue_id: str) -> IssueView:
    inputs.check_id_argument("the issue's ID", issue_id)
    return await issue_actions.read_issue(create_client(), issue_id)


async def _send_commands(
    arguments: object, issue_commands: list[UserIssueCommand], as_json: bool, **fields: Any
) -> None:
    """Apply `issue_commands`. `arguments` identifies a repeat of the same command line."""

    async def build_request() -> IssueRequest:
        return issue_actions.build_issue_request(*issue_commands, **fields)

    change = await issue_actions.change_issue(create_client(), arguments, build_request)
    await _print_change(change, as_json)


async def _send_at_revision(
    issue_id: str,
    arguments: object,
    choose_command: Callable[[IssueView], UserIssueCommand],
    as_json: bool,
    **fields: Any,
) -> None:
    """Apply the result of `choose_command`, only to the revision of the issue that it was given."""

    async def build_request() -> IssueRequest:
        view = await _read_issue(issue_id)
        command = choose_command(view)
        return issue_actions.build_issue_request(command, expected_revision=view.revision, **fields)

    change = await issue_actions.change_issue(create_client(), (issue_id, arguments), build_request)
    await _print_change(change, as_json)


async def _print_change(change: issue_actions.AppliedChange, as_json: bool) -> None:
    issue_id, is_repeat = change
    lines = ["The earlier command had taken effect: nothing was done twice."] if is_repeat else []
    try:
        view = await _read_issue(issue_id)
    except ServiceError, PortError:  # An error would invite a repeat of what has succeeded.
        print_result(as_json, {"id": issue_id}, [*lines, f"Recorded for {issue_id}."])
        return
    status, explanation = view.issue.status, view.explanation
    lines.append(f"{issue_id} is {status}{'' if explanation == status else f' ({explanation})'}.")
    print_result(as_json, view.issue, lines, why=explanation)


def _format_issue(view: IssueView) -> list[str]:
    issue = view.issue
    facts = {
        "title": view.title,
        "why": view.explanation,
        "assignee": issue.assignee or "-",
        "directory": view.directory,
        "result": view.result,
        **view.approvals,
    }
    rows = [(label, value) for label, value in facts.items() if value is not None]
    lines = [f"{issue.id} is {issue.status}.", *format_table(rows, "  ")]
    if issue.runs:
        run_rows = [("RUN", "AGENT", "STARTED", "STATUS", "BECAUSE OF")]
        for run in issue.runs:
            started, reason = format_local_time(run.started_at), run.context_snapshot.wake_reason
            run_rows.append((run.id, run.agent_id, started, run.status, reason))
        lines += ["", *format_table(run_rows, "  ")]
    if view.comments:
        lines += ["", *format_table([(f"{author}:", text) for author, text in view.comments], "  ")]
    return lines
