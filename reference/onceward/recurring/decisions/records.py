"""Control records: recognizing a retried request, resolving a record, and evicting one.

A record is unresolved from the write of its intent until its effects are known to be done or no
longer matter. A schedule keeps a bounded number of records, and evicts only completed ones. The
document also keeps an upper bound on the revisions of the evicted records, so that a status read
can tell a request that never applied from one whose record may be gone.
"""

from dataclasses import replace
from typing import Literal

from onceward.contracts import ensure, require
from onceward.errors import CommandRefusedError
from onceward.recurring.decisions.document import ControlRecord, Schedule
from onceward_spec.recurring.rule_ids import RecurringRule

PassageEvent = Literal["admission", "archive"]

STARTING_ACTIONS = ("play", "resume")
STOPPING_ACTIONS = ("pause", "stop")
# A retry of one of these applies its effects again if it is unresolved. None of them starts work.
RETRYABLE_ACTIONS = (*STOPPING_ACTIONS, "edit")
# The actions whose effects are redone or undone when the Job is restarted or cancelled.
_JOB_ACTIONS = ("play", "resume", "check", "pause", "edit")
# For each action, the actions of the older unresolved records that its completion resolves.
SUPERSEDED_ACTIONS: dict[str, tuple[str, ...]] = {
    "play": _JOB_ACTIONS,
    "resume": _JOB_ACTIONS,
    "pause": _JOB_ACTIONS,
    "stop": _JOB_ACTIONS,
    "check": ("check",),
    "edit": ("edit",),
}
# For each event of the pending passage, the actions of the unresolved records that it resolves.
ACTIONS_RESOLVED_BY_EVENT: dict[PassageEvent, tuple[str, ...]] = {
    "admission": ("run-now",),
    "archive": ("run-now", "check"),
}


def find_record(schedule: Schedule, request_id: str) -> ControlRecord | None:
    """Return the record of `request_id` in `schedule`, or None if there is none."""
    for record in schedule.controls:
        if record.request == request_id:
            return record
    return None


def get_unresolved_records(schedule: Schedule) -> list[ControlRecord]:
    """Return the records of `schedule` that are not completed, oldest first."""
    return [record for record in schedule.controls if not record.completed]


def is_duplicate_request(schedule: Schedule, intent: ControlRecord) -> bool:
    """Return whether `schedule` has a record of `intent` already.

    Refuse the command if its request ID was recorded with another action or expected revision.
    """
    record = find_record(schedule, intent.request)
    if record is None:
        return False
    if record.action != intent.action or record.expected_revision != intent.expected_revision:
        template = "request {} was already used for action {} with expectedRevision {}"
        raise CommandRefusedError(
            "control-conflict", template, record.request, record.action, record.expected_revision
        )
    return True


@require(
    lambda schedule, intent: find_record(schedule, intent.request) is None,
    RecurringRule.IDEMPOTENT_REQUESTS,
)
@require(
    lambda schedule, intent: intent.expected_revision == schedule.revision,
    RecurringRule.CAS_NON_OVERWRITE,
)
@require(
    lambda schedule, max_record_count: len(schedule.controls) <= max_record_count,
    RecurringRule.RECORDS_BOUND,
)
@ensure(
    lambda result, max_record_count: len(result.controls) <= max_record_count,
    RecurringRule.RECORDS_BOUND,
)
@ensure(
    lambda result, schedule: all(
        record in result.controls for record in get_unresolved_records(schedule)
    ),
    RecurringRule.UNRESOLVED_KEPT,
)
def add_record(schedule: Schedule, intent: ControlRecord, max_record_count: int) -> Schedule:
    """Return `schedule` with `intent` appended, evicting a record to keep `max_record_count`."""
    check_record_capacity(schedule, intent, max_record_count)
    if len(schedule.controls) >= max_record_count:
        schedule = evict_record(schedule, get_oldest_completed_record(schedule.controls))
    return replace(schedule, controls=(*schedule.controls, intent))


def check_record_capacity(schedule: Schedule, intent: ControlRecord, max_record_count: int) -> None:
    """Refuse `intent` if unresolved records fill too much of `max_record_count` in `schedule`.

    Two records are reserved for Pause and Stop, so that a schedule can always be stopped.
    """
    capacity = max_record_count
    if intent.action not in STOPPING_ACTIONS:
        capacity -= len(STOPPING_ACTIONS)
    unresolved_count = len(get_unresolved_records(schedule))
    if unresolved_count >= capacity:
        template = "action {} cannot be recorded while {} controls are unresolved"
        raise CommandRefusedError("control-conflict", template, intent.action, unresolved_count)


@require(lambda records: any(record.completed for record in records), "a record is completed")
def get_oldest_completed_record(records: tuple[ControlRecord, ...]) -> ControlRecord:
    """Return the first of `records` that is completed."""
    return next(record for record in records if record.completed)


@require(lambda record: record.completed, RecurringRule.UNRESOLVED_KEPT)
@require(
    lambda schedule, record: record.revision <= schedule.revision,
    "record was written at or before the current revision",
)
@ensure(
    lambda result, record: record.revision <= result.evicted_control_revision,
    RecurringRule.EVICTED_IS_UNKNOWN,
)
@ensure(
    lambda result, schedule: (
        schedule.evicted_control_revision is None
        or schedule.evicted_control_revision <= result.evicted_control_revision
    ),
    RecurringRule.EVICTED_IS_UNKNOWN,
)
def evict_record(schedule: Schedule, record: ControlRecord) -> Schedule:
    """Return `schedule` without `record`, and with an eviction bound that covers it."""
    if schedule.evicted_control_revision is None:
        # An older version may have evicted records from this document without keeping a bound.
        bound = schedule.revision
    else:
        bound = max(schedule.evicted_control_revision, record.revision)
    remaining = tuple(other for other in schedule.controls if other is not record)
    return replace(schedule, controls=remaining, evicted_control_revision=bound)


def may_be_evicted(schedule: Schedule, expected_revision: int, max_record_count: int) -> bool:
    """Return whether `schedule` may have evicted the record of a request at `expected_revision`.

    Without an eviction bound, that is possible only if it has `max_record_count` records.
    """
    if schedule.evicted_control_revision is not None:
        return expected_revision < schedule.evicted_control_revision
    return len(schedule.controls) >= max_record_count and expected_revision < schedule.revision


@require(
    lambda schedule, request_id: (
        not any(
            record.request == request_id and record.action == "run-now"
            for record in schedule.controls
        )
    ),
    "only its passage resolves a Run now",
)
@ensure(lambda result, schedule: result.state == schedule.state, RecurringRule.CAS_NON_OVERWRITE)
def record_completion(schedule: Schedule, request_id: str) -> Schedule:
    """Return `schedule` with the record of `request_id`, and each that it supersedes, completed."""
    finished = find_record(schedule, request_id)
    if finished is None or finished.completed:
        return schedule
    controls = tuple(
        replace(record, completed=True)
        if record is finished or (not record.completed and is_superseding(finished, record))
        else record
        for record in schedule.controls
    )
    return replace(schedule, controls=controls)


@require(lambda finished: finished.action != "run-now", "only its passage resolves a Run now")
def is_superseding(finished: ControlRecord, other: ControlRecord) -> bool:
    """Return whether the effects of `finished` have redone or undone those of `other`."""
    is_older = other.revision < finished.revision
    return is_older and other.action in SUPERSEDED_ACTIONS[finished.action]


def resolve_records(
    event: PassageEvent, records: tuple[ControlRecord, ...]
) -> tuple[ControlRecord, ...]:
    """Return `records`, with those that `event` of the pending passage resolves completed."""
    return tuple(
        replace(record, completed=True)
        if not record.completed and record.action in ACTIONS_RESOLVED_BY_EVENT[event]
        else record
        for record in records
    )


def is_unresolved_start(schedule: Schedule, request_id: str) -> bool:
    """Return whether `request_id` is an unresolved Play or Resume that is still in force.

    It is in force if `schedule` has no later Play, Resume, Pause or Stop.
    """
    for record in reversed(schedule.controls):
        if record.action in STOPPING_ACTIONS:
            return False
        if record.action in STARTING_ACTIONS:
            return record.request == request_id and not record.completed
    return False


@require(
    lambda schedule, request_id: (
        len([record for record in schedule.controls if record.request == request_id]) <= 1
    ),
    "request_id has at most one record",
)
@ensure(
    lambda result, schedule, request_id: (
        result is schedule or (result.job_failed and not is_unresolved_start(result, request_id))
    ),
    RecurringRule.FAILED_START,
)
def record_failed_start(schedule: Schedule, request_id: str) -> Schedule:
    """Return `schedule` with the start `request_id` completed and its Job marked as failed.

    The caller must have just read that the schedule has no daily Job.
    """
    if not is_unresolved_start(schedule, request_id):
        return schedule
    return replace(record_completion(schedule, request_id), job_failed=True)


def record_fatal_exit(schedule: Schedule, loaded_revision: int) -> Schedule:
    """Return `schedule` with its Job marked as failed by a wake that read `loaded_revision`.

    If a Play or Resume has replaced that Job since, the new Job is not marked.
    """
    for record in schedule.controls:
        if record.action in STARTING_ACTIONS and record.revision > loaded_revision:
            return schedule
    return replace(schedule, job_failed=True)
