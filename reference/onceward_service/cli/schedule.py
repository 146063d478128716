"""`onceward schedule`."""

import os
from typing import IO, Any, get_args

import click

from onceward_cli.command import InputError, json_option, show_progress
from onceward_service.cli import inputs
from onceward_service.cli.command import ServiceGroup, create_client
from onceward_service.cli.output import print_logs, print_result
from onceward_service.cli.schedule_text import (
    format_headline,
    format_schedule,
    format_schedule_list,
    get_short_name,
)
from onceward_service.errors import ServiceError, UnknownOutcomeError
from onceward_service.gateway.messages import IdBody, ScheduleList, ScheduleView
from onceward_spec.gateway.messages import CreateBody, EditBody
from onceward_spec.recurring.commands import (
    COORDINATOR_ROLE,
    ClockSetting,
    ControlAction,
    CreateCommand,
    EditCommand,
    RoleProfile,
)
lazy from onceward.ports import PortError
lazy from onceward_cli.clock_input import parse_clock_options
lazy from onceward_service.gateway.client import generate_request_id
lazy from onceward_service.gateway.outbox import open_outbox_entry
lazy from onceward_service.gateway.schedule_actions import apply_control, resume_all

CONTROL_HELP: dict[ControlAction, str] = {
    "play": "Let a paused schedule run each day.",
    "pause": "Start no more passages, and end the pending one.",
    "resume": "Continue after a restart or a pause.",
    "stop": "End a schedule permanently.",
    "run-now": "Start one extra passage now.",
    "check": "Observe the pending passage of a paused or stopped schedule.",
}
schedule_id_argument = click.argument("schedule_id", metavar="ID")
instructions_file_option = click.option(
    "--instructions-file", type=click.File("rb"), help="A file with the instructions, or -."
)
watch_option = click.option(
    "--watch", "watches", multiple=True, help="A JSON Lines file, or an OpenCode session."
)


@click.group("schedule", cls=ServiceGroup)
def schedule_group() -> None:
    """Create and control daily schedules."""


@schedule_group.command("create")
@click.option("--title", required=True)
@click.option("--time", required=True, metavar="HH:MM")
@click.option("--zone", required=True, help="An IANA time zone, such as Europe/Paris.")
@click.option("--instructions", help="What the agent reads on stdin.")
@instructions_file_option
@watch_option
@click.option("--id", "schedule_id", help="Default: generated from the title.")
@click.option("--opencode", is_flag=True, help="Run on OpenCode, instead of a command.")
@click.option("--role", "roles", multiple=True, help="With --opencode: a role to delegate to.")
@inputs.add_launch_options
@json_option
async def create_schedule(
    title: str,
    time: str,
    zone: str,
    instructions: str | None,
    instructions_file: IO[bytes] | None,
    watches: tuple[str, ...],
    schedule_id: str | None,
    opencode: bool,
    roles: tuple[str, ...],
    as_json: bool,
    **launch_options: Any,
) -> None:
    """Create a paused schedule that runs COMMAND each day, without a shell."""
    if opencode == bool(launch_options["command"]):
        raise InputError("give either the agent's command after `--`, or --opencode")
    for name in ("report_on_exit", "background_limit"):
        if opencode and launch_options[name]:
            raise InputError(f"--{name.replace('_', '-')} is for a command, not for --opencode")
    if roles and not opencode:
        raise InputError("--role needs --opencode")
    if (text := inputs.read_text_option("--instructions", instructions, instructions_file)) is None:
        raise InputError("give --instructions or --instructions-file")
    clock, watches = _parse_clock(time, zone), _resolve_watches(watches)
    launch, client = inputs.build_launch_config(**launch_options), create_client()
    launch_name = await client.call("/launch", launch, str)
    profiles = tuple(RoleProfile(role, launch_name) for role in (COORDINATOR_ROLE, *roles))
    task_mode = "independent" if roles else "native"
    settings = title, text, clock, watches, profiles, task_mode, "custom"
    with open_outbox_entry(client, ("schedule", schedule_id, settings), CreateCommand) as entry:
        new_id = inputs.generate_id(title) if schedule_id is None else schedule_id
        command = entry.earlier_request or CreateCommand(new_id, generate_request_id(), *settings)
        entry.save(command)
        body, new_id = CreateBody(client.project.name, command), command.schedule
        await client.write_once("/create", body, lambda: _is_recorded(command))
        try:
            snapshot = (await _read_schedule(new_id)).snapshot
        except (ServiceError, PortError) as error:
            raise UnknownOutcomeError(
                f"{new_id} was created, but cannot be read: {error}"
            ) from None
    message = f"Created {new_id}, paused. To start it: onceward schedule play {new_id}"
    print_result(as_json, snapshot, [message])


@schedule_group.command("edit")
@schedule_id_argument
@click.option("--title")
@click.option("--time", metavar="HH:MM")
@click.option("--zone")
@click.option("--instructions")
@instructions_file_option
@watch_option
@click.option("--no-watches", is_flag=True, help="Remove every watch.")
@json_option
async def edit_schedule(
    schedule_id: str,
    title: str | None,
    time: str | None,
    zone: str | None,
    instructions: str | None,
    instructions_file: IO[bytes] | None,
    watches: tuple[str, ...],
    no_watches: bool,
    as_json: bool,
) -> None:
    """Change the title, clock, instructions or watches. Any --watch replaces them all."""
    text = inputs.read_text_option("--instructions", instructions, instructions_file)
    if {title, time, zone, text} == {None} and not watches and not no_watches:
        raise InputError("give at least one option: see `onceward schedule edit --help`")
    current, client = await _read_schedule(schedule_id), create_client()
    clock = current.snapshot.clock
    command = EditCommand(
        schedule_id,
        generate_request_id(),
        current.snapshot.revision,
        current.snapshot.title if title is None else title,
        current.instructions if text is None else text,
        _parse_clock(clock.time if time is None else time, clock.zone if zone is None else zone),
        _resolve_watches(watches) if watches or no_watches else current.watches,
    )
    body = EditBody(client.project.name, command)
    await client.write_once("/edit", body, lambda: _is_recorded(command))
    snapshot = (await _read_schedule(schedule_id)).snapshot
    print_result(as_json, snapshot, [format_headline(snapshot)])


def _add_control_command(action: ControlAction) -> None:
    @click.argument("schedule_id", metavar="ID", required=action != "resume")
    @json_option
    async def send_control(schedule_id: str | None, as_json: bool, is_all: bool = False) -> None:
        if is_all == (schedule_id is not None):
            raise InputError("give either a schedule's ID or --all")
        if schedule_id is None:
            await _resume_all(as_json)
        else:
            snapshot, notice = await apply_control(create_client(), schedule_id, action)
            print_result(as_json, snapshot, filter(None, (notice, format_headline(snapshot))))

    if action == "resume":
        help_text = "Resume every Interrupted schedule."
        click.option("--all", "is_all", is_flag=True, help=help_text)(send_control)
    schedule_group.command(action, help=CONTROL_HELP[action])(send_control)


for control_action in get_args(ControlAction):
    _add_control_command(control_action)


@schedule_group.command("discard-parked")
@schedule_id_argument
@json_option
async def discard_parked_messages(schedule_id: str, as_json: bool) -> None:
    """Delete undelivered OpenCode messages that keep a passage pending."""
    snapshot = (await _read_schedule(schedule_id)).snapshot
    count = await create_client().call("/discard-parked", IdBody(schedule_id), int)
    lines = [f"Parked messages discarded: {count}."]
    if count and (snapshot.state == "interrupted" or "check" in snapshot.actions):
        action = "check" if "check" in snapshot.actions else "resume"
        lines.append(f"To archive the passage: onceward schedule {action} {schedule_id}")
    print_result(as_json, {"discarded": count}, lines)


@schedule_group.command("list")
@json_option
async def list_schedules(as_json: bool) -> None:
    """List every schedule."""
    listing = await create_client().call("/schedules", {}, ScheduleList)
    print_result(as_json, listing, format_schedule_list(listing))


@schedule_group.command("show")
@schedule_id_argument
@json_option
async def show_schedule(schedule_id: str, as_json: bool) -> None:
    """Show a schedule with its history."""
    view = await _read_schedule(schedule_id)
    print_result(
        as_json,
        view.snapshot,
        format_schedule(view),
        passages=view.passages,
        instructions=view.instructions,
        watches=view.watches,
        launch=view.launch,
    )


@schedule_group.command("logs")
@schedule_id_argument
@click.option("--passage", "passage_name", help="As `show` names it. Default: the latest.")
@json_option
async def print_passage_logs(schedule_id: str, passage_name: str | None, as_json: bool) -> None:
    """Print the output of a passage's command."""
    view = await _read_schedule(schedule_id)
    sessions = [
        passage.session
        for passage in view.passages
        if passage_name in (None, passage.passage, get_short_name(passage))
    ]
    if not sessions:
        raise InputError(f"{schedule_id} has no passage {passage_name or 'yet'}")
    if view.launch and not view.launch.command:
        raise InputError(f"OpenCode has that conversation, in its session {sessions[-1]}")
    await print_logs(create_client(), schedule_id, sessions[-1], as_json)


async def _resume_all(as_json: bool) -> None:
    with show_progress() as update_progress:
        results = await resume_all(
            create_client(),
            lambda fraction: update_progress("resuming", fraction),
        )
    lines = [f"{format_headline(snapshot)} {notice or ''}" for snapshot, notice in results]
    snapshots = [result.snapshot for result in results]
    print_result(as_json, {"schedules": snapshots}, lines or ["Nothing is Interrupted."])


async def _read_schedule(schedule_id: str) -> ScheduleView:
    inputs.check_id_argument("the schedule's ID", schedule_id)
    return await create_client().call("/schedule", IdBody(schedule_id), ScheduleView)


async def _is_recorded(command: CreateCommand | EditCommand) -> bool:
    return command.request in (await _read_schedule(command.schedule)).requests


def _parse_clock(time: str, zone: str) -> ClockSetting:
    clock = parse_clock_options(time, zone)
    return ClockSetting(clock.time, clock.zone)


def _resolve_watches(watches: tuple[str, ...]) -> tuple[str, ...]:
    """Return `watches` with absolute paths for files. Anything else must be a session ID."""
    for watch in watches:
        if not os.path.isfile(watch) and not watch.startswith("ses_"):
            raise InputError(f"there is no file {watch!r} to watch")
    return tuple(os.path.abspath(watch) if os.path.isfile(watch) else watch for watch in watches)
