"""One wake of a Job: recover a reserved passage, settle an admitted one, and start a due day.

A daily Job does all three. An observer does the first two, and exits once nothing is pending. A
wake reads everything that it needs from the store, so a new Job continues where a crashed one
stopped. A failed wake is retried with backoff, and only the error `gone` ends the Job.
"""

from onceward.clock import BadClock, next_due
from onceward.errors import CommandRefusedError
from onceward.ports import PortError, capture_port_error
from onceward.recurring.decisions.document import Schedule
from onceward.recurring.decisions.passages import reserve_daily_passage
from onceward.recurring.decisions.records import record_fatal_exit
from onceward.recurring.decisions.timing import (
    JobState,
    Sleep,
    get_sleep_after_failure,
    get_sleep_after_success,
)
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures.settlement import settle_passage
from onceward.recurring.procedures.start import start_passage
from onceward.recurring.procedures.storage import get_error_key, load_schedule, update_schedule
from onceward_spec.recurring.calls import JobRole
from onceward_spec.recurring.commands import LastError


async def run_wake(
    ports: RecurringPorts, schedule_id: str, role: JobRole, job_state: JobState
) -> Sleep | None:
    """Run one wake of the Job of `schedule_id`, which has `role` and `job_state`.

    Return the sleep until the next wake, or None if the Job exits.
    """
    loaded_revision = 0
    try:
        schedule = await load_schedule(ports, schedule_id)
        loaded_revision = schedule.revision
        schedule = await advance_schedule(ports, schedule, role)
        # This must precede the next await. If the due instant passed during it, the result would
        # be the time until tomorrow, and today's passage would be late.
        until_due_ms = get_ms_until_due(schedule, ports.now_ms) if role == "daily" else None
        if job_state.error_stored:
            await clear_error(ports, schedule_id)
        if not has_work(schedule, role):
            return None
        pending_passage_id = schedule.pending.passage.id if schedule.pending else None
        return get_sleep_after_success(job_state, until_due_ms, pending_passage_id, ports.hints)
    except CommandRefusedError:
        return None  # The schedule does not exist.
    except BadClock:
        return await back_off_after_error(ports, schedule_id, "unknown-zone", job_state)
    except PortError as error:
        if error.code == "gone":
            await exit_on_fatal_error(ports, schedule_id, loaded_revision)
            return None
        return await back_off_after_error(ports, schedule_id, error.code, job_state)


async def advance_schedule(ports: RecurringPorts, schedule: Schedule, role: JobRole) -> Schedule:
    """Do all that a Job with `role` can do for `schedule` now, and return the new document."""
    if not has_work(schedule, role):
        return schedule
    if schedule.pending and schedule.pending.stage == "reserved":
        schedule = await start_reserved_passage(ports, schedule.id)
    if schedule.pending and schedule.pending.stage != "reserved":
        schedule = await settle_passage(ports, schedule)
    # The decision is first tried on this copy, so that an idle wake opens no transaction.
    while role == "daily" and reserve_daily_passage(schedule, ports.now_ms) is not schedule:
        await commit_reservation(ports, schedule)
        schedule = await start_reserved_passage(ports, schedule.id)
    return schedule


def has_work(schedule: Schedule, role: JobRole) -> bool:
    """Return whether `schedule` still needs a Job with `role`."""
    return schedule.state == "running" if role == "daily" else schedule.pending is not None


def get_ms_until_due(schedule: Schedule, now_ms: int) -> int:
    """Return the time from `now_ms` to the next due instant of `schedule`."""
    return next_due(schedule.plan.clock, now_ms).at - now_ms


async def commit_reservation(ports: RecurringPorts, schedule: Schedule) -> None:
    """Reserve the due day of `schedule`, if its stored document still allows that."""
    await update_schedule(
        ports, schedule.id, lambda stored: reserve_daily_passage(stored, ports.now_ms)
    )


async def start_reserved_passage(ports: RecurringPorts, schedule_id: str) -> Schedule:
    """Start the reserved passage of `schedule_id` under the effects lock. Return the document."""
    async with ports.get_effects_lock(schedule_id):
        return await start_passage(ports, await load_schedule(ports, schedule_id))


async def back_off_after_error(
    ports: RecurringPorts, schedule_id: str, error_code: str, job_state: JobState
) -> Sleep:
    """Store `error_code` for `schedule_id`, and return the backoff that follows `job_state`."""
    await store_error(ports, schedule_id, error_code)
    return get_sleep_after_failure(job_state)


async def exit_on_fatal_error(
    ports: RecurringPorts, schedule_id: str, loaded_revision: int
) -> None:
    """Record that the Job of `schedule_id` exits, in a wake that read `loaded_revision`.

    This write precedes the exit, and Resume is refused until the exit, so `job_failed` cannot be
    set after a Resume has cleared it.
    """
    await store_error(ports, schedule_id, "gone")
    await capture_port_error(
        update_schedule(
            ports, schedule_id, lambda stored: record_fatal_exit(stored, loaded_revision)
        )
    )


async def store_error(ports: RecurringPorts, schedule_id: str, error_code: str) -> None:
    """Store `error_code` as the `lastError` of `schedule_id`. A failure to do so is ignored."""
    last_error = LastError(error_code, ports.now_ms)
    await capture_port_error(ports.store.put(get_error_key(schedule_id), last_error))


async def clear_error(ports: RecurringPorts, schedule_id: str) -> None:
    """Delete the `lastError` of `schedule_id`."""
    await ports.store.delete(get_error_key(schedule_id))
