"""Mutants that mishandle a Play or Resume whose Job may not have started."""

from dataclasses import replace
from typing import Any

from onceward.ports import PortError
from onceward.recurring.decisions import (
    controls,
    records,
    request_status,
)
from onceward.recurring.decisions.document import (
    ControlRecord,
    Schedule,
)
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import controls as control_procedures
from onceward.recurring.procedures import status, storage
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.calls import JobRole
from onceward_spec.recurring.commands import (
    ControlCommand,
    Reply,
    StatusQuery,
)
from onceward_spec.recurring.rule_ids import RecurringRule


@register_mutant(
    "failed-start-stays-unknown",
    RecurringRule.FAILED_START,
    control_procedures.resolve_failed_start,
)
async def skip_job_read_after_error(*_: object) -> None:
    """After a failed `job.start`, the registry is not read, so the control stays unresolved."""


@register_mutant(
    "reason-and-record-apart", RecurringRule.FAILED_START, control_procedures.resolve_failed_start
)
async def record_failed_start_in_two_writes(
    _: Function, ports: RecurringPorts, schedule_id: str, request_id: str
) -> Schedule | None:
    """One write completes the record, and a second sets the interruption reason."""
    if await ports.jobs.read(schedule_id) == "daily":
        return None
    await storage.update_schedule(
        ports, schedule_id, lambda stored: records.record_completion(stored, request_id)
    )
    return await storage.update_schedule(
        ports, schedule_id, lambda stored: replace(stored, job_failed=True)
    )


@register_mutant(
    "error-means-not-started", RecurringRule.UNKNOWN_START, control_procedures.resolve_failed_start
)
async def infer_no_job_from_error(
    _: Function, ports: RecurringPorts, schedule_id: str, request_id: str
) -> Schedule:
    """An error from `job.start` is taken as proof that no Job is running."""
    return await storage.update_schedule(
        ports, schedule_id, lambda stored: records.record_failed_start(stored, request_id)
    )


@register_mutant("start-is-retried", RecurringRule.UNKNOWN_START, control_procedures.apply_effects)
async def retry_failed_job_start(
    original: Function, ports: RecurringPorts, schedule: Schedule, record: ControlRecord
) -> None:
    """A failed `job.start` is retried once."""
    try:
        await original(ports, schedule, record)
    except PortError:
        if record.action not in records.STARTING_ACTIONS:
            raise
        await original(ports, schedule, record)


@register_mutant(
    "doubt-changes-no-offer", RecurringRule.UNKNOWN_START, controls.get_available_actions
)
def ignore_unresolved_controls(
    original: Function, schedule: Schedule, job_role: JobRole | None
) -> Any:
    """Run now stays available while a start is unresolved."""
    return original(replace(schedule, controls=()), job_role)


@register_mutant("pause-leaves-a-start-open", RecurringRule.START_RESOLVED, records.is_superseding)
def keep_start_unresolved_after_pause(
    original: Function, finished: ControlRecord, other: ControlRecord
) -> Any:
    """A completed Pause does not resolve an earlier Play or Resume."""
    if finished.action == "pause" and other.action in records.STARTING_ACTIONS:
        return False
    return original(finished, other)


@register_mutant(
    "status-resolves-nothing", RecurringRule.START_RESOLVED, status.read_request_status
)
async def skip_resolution_in_status_read(
    _: Function, ports: RecurringPorts, query: StatusQuery
) -> Reply:
    """A status read does not resolve a start whose Job has since exited on a fatal error."""
    schedule, cause = await status.read_status_cause(ports, query)
    return Reply("completed", fate=request_status.build_request_status(schedule, query, cause))


@register_mutant("resume-keeps-the-reason", RecurringRule.NO_STALE_REASON, controls.apply_action)
def keep_error_reason_on_resume(
    original: Function, schedule: Schedule, command: ControlCommand
) -> Any:
    """Resume does not clear the reason `error`, so it appears again after the next restart."""
    return replace(original(schedule, command), job_failed=schedule.job_failed)


@register_mutant(
    "replaced-job-writes-its-reason", RecurringRule.NO_STALE_REASON, records.record_fatal_exit
)
def record_exit_of_replaced_job(_: Function, schedule: Schedule, loaded_revision: int) -> Schedule:
    """A Job that Resume has replaced still records its fatal error."""
    return replace(schedule, job_failed=True)
