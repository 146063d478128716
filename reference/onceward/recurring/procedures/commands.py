"""The entry point for every command, and the handlers of `create` and `snapshot`."""

from collections.abc import Awaitable

from onceward.errors import CommandRefusedError
from onceward.ports import PortError
from onceward.recurring.decisions.creation import create_schedule
from onceward.recurring.decisions.document import Schedule
from onceward.recurring.decisions.snapshot import build_snapshot
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures.controls import handle_control
from onceward.recurring.procedures.status import read_request_status
from onceward.recurring.procedures.storage import get_error_key, get_schedule_key, load_schedule
from onceward.recurring.procedures.tools import (
    handle_attach,
    handle_delegate,
    handle_inspect,
    handle_report,
    refuse_unknown_tool,
)
from onceward_spec.recurring.commands import (
    AttachCommand,
    Command,
    ControlCommand,
    CreateCommand,
    DelegateToolCall,
    EditCommand,
    InspectToolCall,
    LastError,
    Reply,
    ReportToolCall,
    SnapshotQuery,
    StatusQuery,
    UnknownToolCall,
)


async def handle_command(ports: RecurringPorts, command: Command) -> Reply:
    """Execute `command` and return its reply. A refusal or a port error also becomes a reply."""
    return await convert_errors_to_reply(route_command(ports, command))


async def convert_errors_to_reply(handler: Awaitable[Reply | None]) -> Reply:
    """Await `handler` and return its reply, or a `completed` reply if it returns None.

    A refusal changed nothing, so it gives `refused`. A failed port call may have taken effect, so
    it gives `unknown`.
    """
    try:
        return await handler or Reply("completed")
    except CommandRefusedError as refusal:
        return Reply("refused", refusal.reason, refusal.detail)
    except PortError as error:
        return Reply("unknown", detail=error.code)


def route_command(ports: RecurringPorts, command: Command) -> Awaitable[Reply | None]:
    """Return the handler of `command`, ready to be awaited."""
    match command:
        case SnapshotQuery():
            return read_snapshot(ports, command.schedule)
        case ControlCommand() | EditCommand():
            return handle_control(ports, command)
        case StatusQuery():
            return read_request_status(ports, command)
        case CreateCommand():
            return handle_create(ports, command)
        case AttachCommand():
            return handle_attach(ports, command)
        case ReportToolCall():
            return handle_report(ports, command)
        case InspectToolCall():
            return handle_inspect(ports, command)
        case DelegateToolCall():
            return handle_delegate(ports, command)
        case UnknownToolCall():
            return refuse_unknown_tool(command)


async def handle_create(ports: RecurringPorts, command: CreateCommand) -> None:
    """Store the paused schedule that `command` describes. No Job is started."""
    await ports.store.transact(
        get_schedule_key(command.schedule),
        Schedule,
        lambda stored: create_schedule(stored, command, ports.now_ms),
    )


async def read_snapshot(ports: RecurringPorts, schedule_id: str) -> Reply:
    """Reply with the snapshot of `schedule_id`. This only reads."""
    schedule = await load_schedule(ports, schedule_id)
    job_role = await ports.jobs.read(schedule_id)
    last_error = await ports.store.get(get_error_key(schedule_id), LastError)
    return Reply("completed", snapshot=build_snapshot(schedule, job_role, last_error, ports.now_ms))
