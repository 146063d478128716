"""Mutants that mishandle an agent's tool call."""

from typing import Any

from msgspec import convert, structs

from onceward.errors import CommandRefusedError
from onceward.recurring.decisions import (
    journal,
)
from onceward.recurring.decisions.journal import Journal
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import commands, storage, tools
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.commands import (
    Command,
    ControlCommand,
    ReportToolCall,
    UnknownToolCall,
)
from onceward_spec.recurring.rule_ids import RecurringRule


@register_mutant("tools-need-a-running-schedule", RecurringRule.JOURNAL, tools.load_claimed_passage)
async def refuse_tools_unless_running(
    original: Function, ports: RecurringPorts, claim: PassageClaim | None
) -> Any:
    """Only running schedules are searched for the caller, so a paused one loses its report."""
    schedule, passage = await original(ports, claim)
    if schedule.state != "running":
        raise CommandRefusedError("not-found", "no running schedule has this session")
    return schedule, passage


@register_mutant(
    "any-session-may-conclude", RecurringRule.COORDINATOR_REPORTS, journal.record_report
)
def accept_final_report_from_child(
    original: Function, passage_journal: Journal, report: ReportToolCall, from_coordinator: bool
) -> Any:
    """A final report is accepted from any session of the family."""
    return original(passage_journal, report, from_coordinator=True)


@register_mutant("delegation-is-dropped", RecurringRule.DELEGATION_WORKS, tools.handle_delegate)
async def skip_delegation(*_: object) -> None:
    """`mission_delegate` replies `completed` without starting an actor."""


@register_mutant(
    "any-passage-is-the-pending-one", RecurringRule.TOOL_ROUTING, tools.load_claimed_passage
)
async def route_to_pending_passage(
    original: Function, ports: RecurringPorts, claim: PassageClaim | None
) -> Any:
    """A session of an archived passage is routed to the journal of the pending passage."""
    schedule = await storage.load_schedule(ports, claim.schedule) if claim else None
    if schedule and schedule.pending:
        return schedule, schedule.pending.passage
    return await original(ports, claim)


@register_mutant("model-picks-the-journal", RecurringRule.TOOL_ROUTING, tools.handle_report)
async def trust_journal_argument(
    original: Function, ports: RecurringPorts, call: ReportToolCall
) -> None:
    """The model's `journal` argument selects the journal."""
    await original(ports, structs.replace(call, session=call.journal or call.session))


@register_mutant("only-parents-are-followed", RecurringRule.TOOL_ROUTING, tools.find_claim)
async def follow_one_parent_only(original: Function, ports: RecurringPorts, session_id: str) -> Any:
    """The search for a one-time mission's coordinator stops at the caller's parent."""
    [session_status] = await ports.runtime.read_statuses((session_id,))
    if session_status is None or session_status.claim:
        return await original(ports, session_id)
    return session_status.parent or session_id, None


@register_mutant("anybody-gets-a-journal", RecurringRule.NO_MISSION_REFUSED, tools.find_mission)
async def create_journal_for_any_session(
    original: Function, ports: RecurringPorts, session_id: str
) -> Any:
    """A session that works for no mission is given a one-time journal of its own."""
    try:
        return await original(ports, session_id)
    except CommandRefusedError:
        return tools.MissionContext(storage.get_one_time_journal_key(session_id), session_id)


@register_mutant("control-is-a-tool", RecurringRule.NO_CONTROL_TOOL, commands.handle_command)
async def expose_control_as_tool(
    original: Function, ports: RecurringPorts, command: Command
) -> Any:
    """Agents can send controls through a tool named `schedule_control`."""
    if isinstance(command, UnknownToolCall) and command.name == "schedule_control":
        command = convert(command.arguments, ControlCommand)
    return await original(ports, command)
