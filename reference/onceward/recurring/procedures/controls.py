"""Executing a control: commit its intent, apply its effects, and record its completion.

The intent is durable before any effect, so a failure or a crash after it leaves the control in
force with an unresolved record, and the reply is `partial`. A retry of Pause, Stop or Edit then
applies the effects again. A retry of any other control does not, because it could start work twice.
"""

from onceward.ports import PortError, capture_port_error
from onceward.recurring.decisions.controls import record_intent
from onceward.recurring.decisions.document import ControlRecord, Schedule
from onceward.recurring.decisions.records import (
    RETRYABLE_ACTIONS,
    STARTING_ACTIONS,
    find_record,
    record_completion,
    record_failed_start,
)
from onceward.recurring.decisions.request_status import check_not_retired, check_proof
from onceward.recurring.decisions.snapshot import project_next_due
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures.start import start_passage
from onceward.recurring.procedures.storage import load_schedule, update_schedule
from onceward_spec.recurring.commands import ControlCommand, EditCommand, Reply


async def handle_control(ports: RecurringPorts, command: ControlCommand | EditCommand) -> Reply:
    """Execute `command`, or a retry of it, and return a `completed` or `partial` reply."""
    schedule, is_new = await commit_intent(ports, command)
    record = find_record(schedule, command.request)
    assert record is not None
    if not (is_new or should_retry(record)):
        return Reply("completed" if record.completed else "partial")
    try:
        # The intent is already durable, so waiting here for a send in progress cannot lose a Pause.
        async with ports.get_effects_lock(schedule.id):
            await apply_effects(ports, await load_schedule(ports, schedule.id), record)
    except PortError as error:
        return await handle_failed_effect(ports, schedule.id, record, error)
    if record.action != "run-now":  # Its passage's admission or archive completes a Run now.
        try:
            await update_schedule(
                ports, schedule.id, lambda stored: record_completion(stored, record.request)
            )
        except PortError as error:
            return Reply("partial", detail=error.code)
    if record.action in STARTING_ACTIONS:
        # Tell the user if this starts a missed day, as the snapshot did while there was no Job.
        return Reply("completed", detail=project_next_due(schedule, False, ports.now_ms).notice)
    return Reply("completed")


async def commit_intent(
    ports: RecurringPorts, command: ControlCommand | EditCommand
) -> tuple[Schedule, bool]:
    """Record `command`. Return the document that has its record, and whether the record is new."""
    # Only Resume and Check depend on the live Job. The others must work even if reading it fails.
    depends_on_job = isinstance(command, ControlCommand) and command.action in ("resume", "check")
    job_role = await ports.jobs.read(command.schedule) if depends_on_job else None
    is_new = False

    def add_intent(stored: Schedule) -> Schedule:
        nonlocal is_new
        changed = record_intent(stored, command, job_role, ports.limits.controls)
        is_new = changed is not stored
        if is_new:
            # While the request waited for this transaction, its proof may have expired, and a
            # status read may have retired it.
            check_not_retired(ports.memory, command.schedule, command.request)
            check_proof(command.issued_at, ports.now_ms)
        return changed

    schedule = await update_schedule(ports, command.schedule, add_intent)
    return schedule, is_new


def should_retry(record: ControlRecord) -> bool:
    """Return whether a retry of the request of `record` applies its effects again."""
    return not record.completed and record.action in RETRYABLE_ACTIONS


async def apply_effects(ports: RecurringPorts, schedule: Schedule, record: ControlRecord) -> None:
    """Apply the effects of the control `record`, unless a later control has superseded it.

    The caller holds the effects lock, and has read `schedule` while holding it.
    """
    match record.action, schedule.state:
        case "play" | "resume", "running":
            await ports.jobs.start(schedule.id, "daily")
        case ("pause", "paused") | ("stop", "stopped"):
            await apply_stopping_effects(ports, schedule)
        case "check", "paused" | "stopped" if schedule.pending:
            await ports.jobs.start(schedule.id, "observer")
        case "edit", "running":
            # Restart a live Job, so that it computes its sleep from the new clock.
            if await ports.jobs.read(schedule.id) == "daily":
                await ports.jobs.start(schedule.id, "daily")
        case "run-now", _ if schedule.pending:
            start_error = await capture_port_error(start_passage(ports, schedule))
            await observe_manual_passage(ports, schedule)  # That Job also retries a failed start.
            if start_error:
                raise start_error


async def apply_stopping_effects(ports: RecurringPorts, schedule: Schedule) -> None:
    """End the daily Job of the paused or stopped `schedule`, and interrupt its coordinator.

    Both are attempted even if the first fails. The passage stays pending, because an interrupt
    does not prove that its family has stopped. After Stop, an observer remains to settle it.
    """
    pending = schedule.pending
    if schedule.state == "stopped" and pending:
        job_error = await capture_port_error(ports.jobs.start(schedule.id, "observer"))
    else:
        job_error = await capture_port_error(ports.jobs.cancel(schedule.id))
    if pending and pending.input is not None:  # Without an input, nothing was ever sent.
        await ports.runtime.interrupt(pending.passage.session)
    if job_error:
        raise job_error


async def observe_manual_passage(ports: RecurringPorts, schedule: Schedule) -> None:
    """Wake the daily Job of `schedule` by restarting it, or start an observer if it has none.

    If reading the Job fails, neither happens, so an observer never displaces a live daily Job.
    """
    if schedule.state == "running" and await ports.jobs.read(schedule.id) == "daily":
        await ports.jobs.start(schedule.id, "daily")
    else:
        await ports.jobs.start(schedule.id, "observer")


async def handle_failed_effect(
    ports: RecurringPorts, schedule_id: str, record: ControlRecord, error: PortError
) -> Reply:
    """Return the reply to the control `record`, one of whose effects raised `error`."""
    if record.action in STARTING_ACTIONS:
        schedule = await resolve_failed_start(ports, schedule_id, record.request)
        current_record = find_record(schedule, record.request) if schedule else None
        if current_record and current_record.completed:
            return Reply("completed", detail="The Job did not start. Press Resume to try again.")
    return Reply("partial", detail=error.code)


async def resolve_failed_start(
    ports: RecurringPorts, schedule_id: str, request_id: str
) -> Schedule | None:
    """Record that the Play or Resume `request_id` failed, if `schedule_id` has no daily Job.

    An error from starting a Job does not prove that it is not running, so the registry is read.
    Return the updated document, or None if the Job is running or a port call fails.
    """
    try:
        if await ports.jobs.read(schedule_id) == "daily":
            return None
        return await update_schedule(
            ports, schedule_id, lambda stored: record_failed_start(stored, request_id)
        )
    except PortError:
        return None
