"""Mutants that start a passage incorrectly, or recover a failed start incorrectly."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from onceward.ports import capture_port_error
from onceward.recurring.decisions import (
    passages,
)
from onceward.recurring.decisions.document import (
    ControlRecord,
    Passage,
    Schedule,
)
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import controls as control_procedures
from onceward.recurring.procedures import start, storage, wake
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.commands import (
    COORDINATOR_ROLE,
)
from onceward_spec.recurring.rule_ids import RecurringRule


@register_mutant("session-before-record", RecurringRule.WRITE_AHEAD, wake.commit_reservation)
async def create_session_before_reservation(
    original: Function, ports: RecurringPorts, schedule: Schedule
) -> None:
    """The coordinator's session is created before the passage is recorded as pending."""
    if pending := passages.reserve_daily_passage(schedule, ports.now_ms).pending:
        passage = pending.passage
        request = start.build_session_request(schedule, passage, passage.session, COORDINATOR_ROLE)
        await ports.runtime.create(request)
    await original(ports, schedule)


@register_mutant("fresh-id-for-a-retry", RecurringRule.STABLE_IDENTITY, start.dispatch_passage)
async def retry_with_new_message_id(
    original: Function, ports: RecurringPorts, schedule: Schedule, passage: Passage, text: str
) -> None:
    """A retried start is sent under a new message ID."""
    is_retry = bool(await ports.store.get(f"sent/{passage.id}", bool))
    await ports.store.put(f"sent/{passage.id}", True)
    message_id = f"{passage.message}.retry" if is_retry else passage.message
    await original(ports, schedule, replace(passage, message=message_id), text)


@register_mutant(
    "resume-nudges-the-agent", RecurringRule.ONE_MESSAGE, control_procedures.apply_effects
)
async def prompt_again_on_resume(
    original: Function, ports: RecurringPorts, schedule: Schedule, record: ControlRecord
) -> None:
    """Resume sends the coordinator of an admitted passage a second prompt, to continue."""
    if record.action == "resume" and schedule.pending and schedule.pending.stage != "reserved":
        passage = schedule.pending.passage
        await ports.runtime.prompt(passage.session, f"{passage.message}.again", "Continue.")
    await original(ports, schedule, record)


@register_mutant("failed-start-is-left", RecurringRule.START_RETRIED, start.start_passage)
async def skip_start_retry(original: Function, ports: RecurringPorts, schedule: Schedule) -> Any:
    """A start is sent once. Later wakes only check whether it was admitted."""
    pending = schedule.pending
    if pending is None or pending.input is None or not passages.may_dispatch(pending):
        return await original(ports, schedule)
    if await start.was_admitted(ports, pending.passage):
        return await original(ports, schedule)
    return schedule


@register_mutant(
    "marked-run-though-unsent",
    RecurringRule.NOT_STARTED,
    start.dispatch_passage,
    "anthropics/claude-code#67195",
)
async def archive_after_failed_send(
    original: Function, ports: RecurringPorts, schedule: Schedule, passage: Passage, text: str
) -> None:
    """A transient failure of the send archives the passage as not started."""

    def archive(stored: Schedule) -> Schedule:
        return passages.archive_passage(stored, passage, passages.NOT_STARTED, ports.limits.history)

    if error := await capture_port_error(original(ports, schedule, passage, text)):
        await storage.update_schedule(ports, schedule.id, archive)
        raise error


@register_mutant("deleted-watch-is-skipped", RecurringRule.NOT_STARTED, start.read_start_input)
async def drop_unreadable_watches(
    original: Function, ports: RecurringPorts, schedule: Schedule
) -> Any:
    """A passage whose input cannot be built starts without any watched messages."""
    without_watches = replace(schedule, plan=replace(schedule.plan, watches=()))
    return await original(ports, schedule) or await original(ports, without_watches)


@register_mutant("only-running-schedules-send", RecurringRule.NOT_STARTED, start.read_start_input)
async def send_only_while_running(
    original: Function, ports: RecurringPorts, schedule: Schedule
) -> Any:
    """Nothing is sent unless the schedule is running, so Run now fails on a paused schedule."""
    return await original(ports, schedule) if schedule.state == "running" else None


@register_mutant("only-the-message-counts", RecurringRule.LOST_ADMISSION, start.has_run_a_turn)
async def ignore_evidence_of_turns(*_: object) -> bool:
    """A message that is absent counts as never admitted, even if its session has run a turn."""
    return False


@register_mutant("sends-are-not-ordered", RecurringRule.NO_STRAY_START, wake.start_reserved_passage)
async def start_without_lock(_: Function, ports: RecurringPorts, schedule_id: str) -> Schedule:
    """Wakes take no lock, so one can archive a passage as not started while another sends it."""
    return await start.start_passage(ports, await storage.load_schedule(ports, schedule_id))


@register_mutant(
    "actors-share-one-profile", RecurringRule.FROZEN_PROFILES, start.build_session_request
)
def use_coordinator_profile(
    original: Function, schedule: Schedule, passage: Passage, session_id: str, role: str
) -> Any:
    """Every role runs under the coordinator's profile."""
    return structs.replace(original(schedule, passage, session_id, COORDINATOR_ROLE), role=role)


@register_mutant(
    "instructions-are-left-out", RecurringRule.GIVEN_INSTRUCTIONS, start.read_start_input
)
async def send_title_as_instructions(
    original: Function, ports: RecurringPorts, schedule: Schedule
) -> Any:
    """The start text contains the title instead of the instructions."""
    settings = replace(schedule.plan, instructions=schedule.plan.title)
    return await original(ports, replace(schedule, plan=settings))
