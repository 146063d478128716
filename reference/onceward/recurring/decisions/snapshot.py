"""The snapshot, which shows a schedule to the user. Nothing here determines what runs."""

from typing import NamedTuple

from onceward.clock import BadClock, due_on, get_civil_date, next_due
from onceward.recurring.decisions.controls import (
    get_available_actions,
    get_displayed_state,
    is_observed,
)
from onceward.recurring.decisions.document import ArchivedPassage, Passage, PendingPassage, Schedule
from onceward.recurring.decisions.passages import get_due_day, is_new_day
from onceward.recurring.decisions.records import get_unresolved_records
from onceward_spec.recurring.calls import JobRole, PassageClaim
from onceward_spec.recurring.commands import (
    ClockSetting,
    HistoryEntry,
    LastError,
    PendingReason,
    PendingStatus,
    PendingSummary,
    ScheduleSnapshot,
    Trigger,
    UnresolvedControl,
)


class DueProjection(NamedTuple):
    """The next due instant to display, and a `notice` that explains anything unexpected."""

    next_due_at: int | None
    notice: str | None = None


def build_snapshot(
    schedule: Schedule, job_role: JobRole | None, last_error: LastError | None, now_ms: int
) -> ScheduleSnapshot:
    """Return the snapshot of `schedule` at `now_ms`.

    `job_role` is the role of its live Job, and `last_error` the stored error of a failed wake.
    """
    state = get_displayed_state(schedule, job_role)
    has_observer = is_observed(schedule, job_role)
    projection = project_next_due(schedule, state == "running", now_ms)
    history = tuple(_build_history_entry(archived) for archived in schedule.history)
    interruption_reason = None
    if state == "interrupted":
        interruption_reason = "error" if schedule.job_failed else "service-restart"
    pending = None
    if schedule.pending:
        pending = build_pending_summary(schedule.pending, has_observer, last_error is not None)
    return ScheduleSnapshot(
        id=schedule.id,
        title=schedule.plan.title,
        clock=ClockSetting(schedule.plan.time, schedule.plan.zone),
        revision=schedule.revision,
        state=state,
        actions=get_available_actions(schedule, job_role),
        history=history,
        next_due_at=projection.next_due_at,
        interruption_reason=interruption_reason,
        pending=pending,
        latest_result=history[-1] if history else None,
        last_error=last_error if has_observer or state == "interrupted" else None,
        notice=projection.notice,
        unresolved=tuple(
            UnresolvedControl(record.request, record.action, record.expected_revision)
            for record in get_unresolved_records(schedule)
        ),
    )


def project_next_due(schedule: Schedule, has_daily_job: bool, now_ms: int) -> DueProjection:
    """Return the first instant after `now_ms` at which `schedule` can start a daily passage.

    Unless the schedule `has_daily_job`, the notice warns of a missed day that Play would start.
    """
    if schedule.state == "stopped":
        return DueProjection(None)
    try:
        clock = schedule.plan.clock
    except BadClock as error:
        return DueProjection(None, str(error))
    due = next_due(clock, now_ms)
    last_daily = schedule.last_daily
    if last_daily is not None and not is_new_day(due.day, last_daily):
        # The clock was set back, or edited. The zone may also skip the day after `last_daily`.
        next_due_at = due_on(clock, last_daily + 1) or due_on(clock, last_daily + 2)
        last_date = get_civil_date(last_daily)
        notice = f"{last_date} has had its passage, so nothing is due until the day after."
        return DueProjection(next_due_at, notice)
    missed_day = None if has_daily_job or schedule.pending else get_due_day(schedule, now_ms)
    if missed_day is not None:
        notice = f"{get_civil_date(missed_day)} was missed: Play or Resume starts it at once."
        return DueProjection(due.at, notice)
    return DueProjection(due.at)


def build_pending_summary(
    pending: PendingPassage, has_observer: bool, has_last_error: bool
) -> PendingSummary:
    """Return `pending` as the snapshot shows it.

    `has_observer` says whether a live Job observes it, and `has_last_error` whether that Job's
    latest wake failed.
    """
    status: PendingStatus
    reason: PendingReason | None = None
    if not has_observer:
        status, reason = "uncertain", "not-observed"
    elif pending.stage == "reserved" and has_last_error:
        status, reason = "uncertain", "admission-failing"
    elif pending.stage == "reserved":
        status = "starting"
    elif pending.stage == "admitted":
        status = "running"
    else:
        status = "settling"
    passage = pending.passage
    return PendingSummary(
        passage=passage.id,
        session=passage.session,
        message=passage.message,
        trigger=_get_trigger(passage),
        status=status,
        day=_format_day(passage),
        request=passage.request,
        reason=reason,
    )


def build_claim(schedule: Schedule, passage: Passage) -> PassageClaim:
    """Return the claim that marks a session as working for `passage` of `schedule`."""
    return PassageClaim(schedule.id, _get_trigger(passage), _format_day(passage), passage.request)


def _build_history_entry(archived: ArchivedPassage) -> HistoryEntry:
    passage, result = archived.passage, archived.verdict
    return HistoryEntry(
        passage=passage.id,
        trigger=_get_trigger(passage),
        outcome=result.outcome,
        day=_format_day(passage),
        request=passage.request,
        reason=result.reason,
        summary=result.summary,
    )


def _get_trigger(passage: Passage) -> Trigger:
    return "manual" if passage.day is None else "daily"


def _format_day(passage: Passage) -> str | None:
    return None if passage.day is None else get_civil_date(passage.day).isoformat()
