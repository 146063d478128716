"""Conditions on one transition of a schedule's document, from any state."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal
from unittest.mock import patch

from onceward.clock import Due
from onceward.errors import CommandRefusedError
from onceward.recurring.decisions import controls, document, journal, passages, timing
from onceward.recurring.decisions.document import (
    ArchivedPassage,
    ControlRecord,
    EditableSettings,
    PassageResult,
    PendingPassage,
    Schedule,
)
from onceward_properties.proofs.clock import UTC_CLOCK, stub_zone_database
from onceward_properties.proofs.conditions import register_condition
from onceward_properties.proofs.schedules import (
    INPUT_CURSORS,
    MAX_RECORD_COUNT,
    NEW_SCHEDULE,
    OLD_CURSORS,
    LiveJob,
    ScheduleFields,
    apply_control,
    build_passage,
    stub_passage_ids,
)
from onceward_spec.recurring.commands import ControlAction, ControlCommand, PassageOutcome
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import HOUR_MS

_MAX_HISTORY_LENGTH = 30
_FULL_HISTORY = tuple(
    ArchivedPassage(build_passage(str(index)), PassageResult("failed"))
    for index in range(_MAX_HISTORY_LENGTH)
)


@contextmanager
def _stub_clock(latest: Due, **_: object) -> Iterator[None]:
    """Make `latest` the latest due day. The clock has conditions of its own, so any day will do."""
    with (
        stub_passage_ids(),
        patch.object(passages, "latest_due", lambda *_: latest),
        stub_zone_database(UTC_CLOCK),
        patch.object(EditableSettings, "clock", UTC_CLOCK),
    ):
        yield


def _get_reserved_day(fields: ScheduleFields, latest: Due) -> int | None:
    before = fields.build_schedule()
    after = passages.reserve_daily_passage(before, latest.at)
    return after.pending.passage.day if after is not before and after.pending else None


def _archive_pending(schedule: Schedule, outcome: PassageOutcome) -> Schedule:
    assert schedule.pending is not None
    passage, passage_result = schedule.pending.passage, PassageResult(outcome)
    return passages.archive_passage(schedule, passage, passage_result, _MAX_HISTORY_LENGTH)


@register_condition(
    "a-reserved-day-is-after-the-last", RecurringRule.ROLLBACK, "any-other-day-is-new", _stub_clock
)
def reserved_day_is_after_last_daily(fields: ScheduleFields, latest: Due) -> bool:
    """Whatever the clock says, no day up to the last settled one is reserved."""
    day = _get_reserved_day(fields, latest)
    return day is None or fields.last_daily is None or day > fields.last_daily


@register_condition(
    "only-the-latest-day-is-reserved",
    RecurringRule.NO_BACKLOG,
    "replays-every-missed-day",
    _stub_clock,
)
def only_latest_day_is_reserved(fields: ScheduleFields, latest: Due) -> bool:
    """However many days were missed, the reserved day is the latest that is due."""
    day = _get_reserved_day(fields, latest)
    return day is None or day == latest.day


@register_condition(
    "an-owed-day-is-reserved", RecurringRule.DUE_WORK_STARTS, "nothing-is-ever-due", _stub_clock
)
def due_day_is_reserved(fields: ScheduleFields, latest: Due) -> bool:
    """A day is reserved if, and only if, it is new and the schedule is running and idle."""
    is_reserved = _get_reserved_day(fields, latest) is not None
    if fields.state != "running" or fields.has_pending:
        return not is_reserved
    is_new = fields.last_daily is None or latest.day > fields.last_daily
    return is_reserved == (is_new and latest.at >= fields.created_at)


@register_condition(
    "no-control-renews-a-day",
    RecurringRule.ONCE_PER_DAY,
    "resume-forgets-the-last-day",
    stub_passage_ids,
)
def control_keeps_last_daily(fields: ScheduleFields, action: ControlAction, job: LiveJob) -> bool:
    """No control changes the last settled day."""
    after = apply_control(fields.build_schedule(), action, fields.revision, job)
    return after.last_daily == fields.last_daily


@register_condition("an-archive-spends-its-day", RecurringRule.ONCE_PER_DAY, "failed-day-stays-new")
def archive_settles_its_day(fields: ScheduleFields, outcome: PassageOutcome) -> bool:
    """One step adds the result, clears the passage and settles its day, whatever the outcome."""
    if not fields.has_pending:
        return True
    after = _archive_pending(fields.build_schedule(), outcome)
    expected_day = fields.last_daily if fields.pending_day is None else fields.pending_day
    return after.pending is None and len(after.history) == 1 and after.last_daily == expected_day


@register_condition(
    "cursors-advance-on-completion-only",
    RecurringRule.COMPLETED_ONLY_CURSORS,
    "any-outcome-advances-cursors",
)
def cursors_advance_only_on_completion(fields: ScheduleFields, outcome: PassageOutcome) -> bool:
    """An archive moves the cursors to the end of the input if, and only if, it is `completed`."""
    if not fields.has_pending:
        return True
    expected_cursors = INPUT_CURSORS if outcome == "completed" else OLD_CURSORS
    return _archive_pending(fields.build_schedule(), outcome).cursors == expected_cursors


@register_condition(
    "the-history-keeps-the-newest-thirty", RecurringRule.HISTORY_BOUND, "history-is-trimmed-first"
)
def history_keeps_newest_entries(length: int, outcome: PassageOutcome) -> bool:
    """From any length up to 30, an archive drops only the oldest entry, and only at 30."""
    if not 0 <= length <= _MAX_HISTORY_LENGTH:
        return True
    history = _FULL_HISTORY[:length]
    pending = PendingPassage(build_passage("pending", day=1))
    before = replace(NEW_SCHEDULE, state="running", pending=pending, history=history)
    return _archive_pending(before, outcome).history[:-1] == history[1 - _MAX_HISTORY_LENGTH :]


@register_condition(
    "a-stale-control-changes-nothing",
    RecurringRule.CAS_NON_OVERWRITE,
    "revision-not-compared",
    stub_passage_ids,
)
def stale_control_changes_nothing(
    fields: ScheduleFields, action: ControlAction, expected_revision: int, job: LiveJob
) -> bool:
    """A control that expects any revision but the stored one leaves the document unchanged."""
    if expected_revision == fields.revision:
        return True
    before = fields.build_schedule()
    return apply_control(before, action, expected_revision, job) is before


@register_condition(
    "every-write-raises-the-revision", RecurringRule.REVISION_RISES, "only-controls-count"
)
def write_increments_revision(fields: ScheduleFields, claimed_revision: int) -> bool:
    """A written document has a higher revision, whatever revision its writer gave it."""
    before = fields.build_schedule()
    after = document.increment_revision(before, replace(before, revision=claimed_revision))
    return after.revision > fields.revision


@register_condition(
    "no-control-replaces-the-passage",
    RecurringRule.NO_OVERLAP,
    "run-now-while-pending",
    stub_passage_ids,
)
def control_keeps_pending_passage(
    fields: ScheduleFields, action: ControlAction, job: LiveJob
) -> bool:
    """A pending passage is still the pending one after any control."""
    if not fields.has_pending:
        return True
    pending = apply_control(fields.build_schedule(), action, fields.revision, job).pending
    return pending is not None and pending.passage.id == "pending"


@register_condition(
    "stopped-stays-stopped", RecurringRule.STOP_IS_FINAL, "run-now-bypasses-stop", stub_passage_ids
)
def stopped_stays_stopped(fields: ScheduleFields, action: ControlAction, job: LiveJob) -> bool:
    """No control restarts a stopped schedule, or gives it a passage."""
    before = replace(fields, state="stopped").build_schedule()
    after = apply_control(before, action, fields.revision, job)
    return after.state == "stopped" and after.pending is before.pending


@register_condition(
    "a-halted-passage-is-not-sent", RecurringRule.PAUSE_HOLDS, "retry-ignores-pause"
)
def withdrawn_passage_is_not_sent(
    action: Literal["pause", "stop"], day: int, revision: int
) -> bool:
    """After Pause or Stop, a reserved passage may not be dispatched."""
    reserved = PendingPassage(build_passage("pending", day))
    before = replace(NEW_SCHEDULE, state="running", pending=reserved, revision=revision)
    pending = apply_control(before, action, revision, "daily").pending
    return pending is not None and not passages.may_dispatch(pending)


@register_condition(
    "a-repeat-changes-nothing", RecurringRule.IDEMPOTENT_REQUESTS, "revision-before-request-id"
)
def repeated_request_changes_nothing(
    action: ControlAction, expected_revision: int, revision: int, is_completed: bool
) -> bool:
    """A recorded request is neither refused nor applied again, at any revision."""
    record = ControlRecord("request", action, expected_revision, is_completed)
    before = replace(NEW_SCHEDULE, controls=(record,), revision=revision)
    command = ControlCommand("id", "request", expected_revision, action)
    try:
        return controls.record_intent(before, command, None, MAX_RECORD_COUNT) is before
    except CommandRefusedError:
        return False


@register_condition(
    "the-outcome-follows-the-report", RecurringRule.OUTCOMES, "interruption-hides-failure"
)
def outcome_follows_precedence(
    reported: Literal["completed", "failed"] | None, has_failed: bool, was_cut: bool
) -> bool:
    """A final report decides the outcome. Without one a failure does, and then a cut turn."""
    report = journal.JournalEntry("", "", reported, "") if reported else None
    result = journal.decide_result(report, has_failed, was_cut)
    if reported or has_failed:
        return result.outcome == (reported or "failed")
    return result.outcome == "ended-without-report" and (result.reason == "interrupted") == was_cut


@register_condition("a-sleep-ends-in-time", RecurringRule.HOURLY_CEILING, "sleeps-until-due")
def sleep_is_bounded(
    until_due_ms: int,
    poll_count: Literal[0, 1, 2],
    pending_id: Literal["passage"] | None,
    has_hints: bool,
) -> bool:
    """A sleep is positive, at most an hour long, and never ends after the due instant."""
    if until_due_ms <= 0:
        return True
    job_state = timing.JobState(0, poll_count, "passage")
    sleep = timing.get_sleep_after_success(job_state, until_due_ms, pending_id, has_hints)
    return 0 < sleep.duration_ms <= min(until_due_ms, HOUR_MS)
