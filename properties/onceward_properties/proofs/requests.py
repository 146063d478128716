"""Conditions on a schedule's control records, and on the status that they imply for a request."""

from dataclasses import dataclass, replace

from onceward.errors import CommandRefusedError
from onceward.recurring.decisions import records, request_status
from onceward.recurring.decisions.document import ControlRecord, Schedule
from onceward_properties.proofs.conditions import does_raise, register_condition
from onceward_properties.proofs.schedules import (
    MAX_RECORD_COUNT,
    NEW_SCHEDULE,
    LiveJob,
    ScheduleFields,
    apply_control,
    stub_passage_ids,
)
from onceward_spec.recurring.commands import ControlAction, StatusQuery
from onceward_spec.recurring.rule_ids import RecurringRule

_SMALL_RECORD_COUNT = 3
_GRACE_MS = 5_000


@dataclass(frozen=True)
class FullRecordTable:
    """Three control records that fill their table, after any earlier eviction."""

    first_revision: int
    revision_steps: tuple[int, int, int]  # From each record to the next, or to the document.
    completed: tuple[bool, bool, bool]
    evicted_control_revision: int | None

    def can_evict(self) -> bool:
        """Return whether the revisions increase, and some record is completed."""
        return all(step >= 1 for step in self.revision_steps) and any(self.completed)

    def build_schedule(self) -> Schedule:
        """Return a document that has this table."""
        table, revision = [], self.first_revision
        for index, step in enumerate(self.revision_steps):
            table.append(ControlRecord(f"request-{index}", "play", revision, self.completed[index]))
            revision += step
        return replace(
            NEW_SCHEDULE,
            controls=tuple(table),
            revision=revision,
            evicted_control_revision=self.evicted_control_revision,
        )


def _add_record(schedule: Schedule) -> Schedule:
    record = ControlRecord("new", "stop", schedule.revision)
    return records.add_record(schedule, record, _SMALL_RECORD_COUNT)


def _classify_request(
    schedule: Schedule, action: ControlAction, expected_revision: int, proof_age_ms: int | None
) -> request_status.StatusCause:
    intent = ControlRecord("request", action, expected_revision)
    return request_status.classify_request(schedule, intent, False, proof_age_ms, MAX_RECORD_COUNT)


@register_condition(
    "only-the-oldest-completed-record-goes", RecurringRule.UNRESOLVED_KEPT, "oldest-record-goes"
)
def only_oldest_completed_record_is_evicted(table: FullRecordTable) -> bool:
    """Adding a record to a full table evicts the oldest completed record, and no other."""
    if not table.can_evict():
        return True
    before = table.build_schedule()
    oldest = next(record for record in before.controls if record.completed)
    expected_ids = [record.request for record in before.controls if record is not oldest]
    return [record.request for record in _add_record(before).controls] == [*expected_ids, "new"]


@register_condition(
    "the-eviction-bound-covers-all", RecurringRule.EVICTED_IS_UNKNOWN, "eviction-bound-can-fall"
)
def eviction_bound_covers_evicted_records(table: FullRecordTable, expected_revision: int) -> bool:
    """`may_be_evicted` is true of every request that was evicted, now or earlier."""
    if not table.can_evict():
        return True
    before = table.build_schedule()
    after = _add_record(before)
    kept_ids = [record.request for record in after.controls]
    evicted = [record for record in before.controls if record.request not in kept_ids]
    old_bound = table.evicted_control_revision
    was_evicted = any(record.expected_revision == expected_revision for record in evicted) or (
        old_bound is not None and expected_revision < old_bound
    )
    return not was_evicted or records.may_be_evicted(after, expected_revision, _SMALL_RECORD_COUNT)


@register_condition(
    "a-rejected-request-cannot-apply",
    RecurringRule.REJECTED_IS_PROVEN,
    "refusal-under-a-job-is-final",
    stub_passage_ids,
)
def rejected_request_cannot_apply(
    fields: ScheduleFields, action: ControlAction, expected_revision: int, job: LiveJob
) -> bool:
    """With no proof, `rejected` means a past revision, or a refusal whether or not a Job runs."""
    before = fields.build_schedule()
    cause = _classify_request(before, action, expected_revision, None)
    if request_status.STATUS_BY_CAUSE[cause].verdict != "rejected":
        return True
    is_refused = apply_control(before, action, expected_revision, job) is before
    return is_refused and expected_revision <= fields.revision


@register_condition(
    "the-evicted-are-never-rejected",
    RecurringRule.EVICTED_IS_UNKNOWN,
    "expiry-comes-before-eviction",
)
def evicted_request_is_unknown(
    revision: int, eviction_bound: int, expected_revision: int, proof_age_ms: int | None
) -> bool:
    """Below the eviction bound, a request with no record is `unknown`, whatever its proof's age."""
    if expected_revision >= eviction_bound:
        return True
    schedule = replace(NEW_SCHEDULE, revision=revision, evicted_control_revision=eviction_bound)
    cause = _classify_request(schedule, "play", expected_revision, proof_age_ms)
    return request_status.STATUS_BY_CAUSE[cause].verdict == "unknown"


@register_condition(
    "committed-means-that-very-record",
    RecurringRule.STATUS_COMMITTED,
    "status-matches-the-id-alone",
)
def committed_status_matches_record(
    recorded_revision: int,
    is_completed: bool,
    revision: int,
    action: ControlAction,
    expected_revision: int,
) -> bool:
    """A status is `committed` only for the record's own action and revision, and mirrors it."""
    record = ControlRecord("request", "play", recorded_revision, is_completed)
    schedule = replace(NEW_SCHEDULE, controls=(record,), revision=revision)
    query = StatusQuery("id", "request", expected_revision, action)
    cause = _classify_request(schedule, action, expected_revision, None)
    status = request_status.build_request_status(schedule, query, cause)
    if action == "play" and expected_revision == recorded_revision:
        return status.verdict == "committed" and status.complete == is_completed
    return status.verdict != "committed"


@register_condition(
    "a-retired-proof-was-stale-for-five-seconds", RecurringRule.RETIRE_AFTER_GRACE, "no-grace"
)
def retired_proof_is_refused(issued_at_ms: int, read_at_ms: int, write_at_ms: int) -> bool:
    """If a read retires a request, every write from 5 s before that read refuses its proof."""
    is_retired = _classify_request(NEW_SCHEDULE, "play", 0, read_at_ms - issued_at_ms) == "expired"
    if not is_retired or write_at_ms < read_at_ms - _GRACE_MS:
        return True
    return does_raise(CommandRefusedError, request_status.check_proof, issued_at_ms, write_at_ms)
