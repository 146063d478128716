"""Checks that a snapshot has the reference's codes and times where the contract is silent."""

from onceward_properties.oracle.calendar import (
    format_day,
    get_first_day_after,
    get_following_day,
    parse_day,
)
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.requests import STARTING_ACTIONS, RequestState
from onceward_properties.recurring.monitors.recording.segment import QuiescentState, TraceSegment
from onceward_spec.recurring.commands import ScheduleSnapshot
from onceward_spec.recurring.rule_ids import RecurringRule

_ERROR_CODES = ("unavailable", "gone", "unknown-coverage")


class SnapshotDetailMonitor(ScheduleMonitor):
    """Checks the implementation-defined rule `snapshot-details`."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._may_be_settling = False  # A disturbance may have delayed the pending archive.
        self._last_archived_day: int | None = None
        self._is_last_day_known = True

    def on_job_woke(self, event: events.JobWoke) -> None:
        """Check the error code of a Job that exited because its Location is gone."""
        last = self.get_open_segment().last
        if event.disturbance == "gone" and last and last.snapshot.state == "interrupted":
            error = last.snapshot.last_error
            is_explained = error and error.code == "gone"
            self._check(
                None if is_explained else "the Job exited, and lastError's code is not gone"
            )

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the snapshot at the end of `segment`."""
        snapshot = segment.after.snapshot
        for claim, _ in segment.changes.archived:
            if claim.day:
                self._last_archived_day, self._is_last_day_known = parse_day(claim.day), True
        if segment.changes.has_history_overflowed:
            self._is_last_day_known = False
        was_disturbed = self._may_be_settling or not segment.disturbances.is_fault_free
        self._may_be_settling = was_disturbed and snapshot.pending is not None
        if snapshot is not segment.before.snapshot and not self.results.has_violation:
            self._check(
                _find_repeat_mismatch(segment)
                or _find_fatal_reason_mismatch(segment)
                or _find_code_mismatch(snapshot)
                or self._find_pending_mismatch(segment.after)
                or self._find_next_due_mismatch(snapshot, segment.timing.now_ms)
            )

    def _check(self, mismatch: str | None) -> None:
        self.results.check_rule(RecurringRule.SNAPSHOT_DETAILS, not mismatch, mismatch or "")

    def _find_pending_mismatch(self, state: QuiescentState) -> str | None:
        snapshot = state.snapshot
        error, pending = snapshot.last_error, snapshot.pending
        if pending is None:
            return None
        if pending.status == "settling" and not self._may_be_settling:
            return "the passage is still settling, although nothing delayed its archive"
        if pending.reason == "not-observed":
            is_stale = error and snapshot.state != "interrupted"
            return "lastError still shows after its Job has ended" if is_stale else None
        if "check" in snapshot.actions:
            return "Check is offered for a passage that is observed"
        allowed: list[tuple[str, str | None]] = [("running", None), ("settling", None)]
        if state.pending not in state.recorded_admissions:
            allowed.append(("uncertain", "admission-failing") if error else ("starting", None))
        if (pending.status, pending.reason) not in allowed:
            return f"the passage is {pending.status} ({pending.reason}), with lastError {error}"
        return None

    def _find_next_due_mismatch(self, snapshot: ScheduleSnapshot, now_ms: int) -> str | None:
        due_ms, time, zone = snapshot.next_due_at, snapshot.clock.time, snapshot.clock.zone
        if snapshot.state == "stopped":
            return None if due_ms is None else "a stopped schedule has a nextDueAt"
        if due_ms is None:
            return f"a schedule that is {snapshot.state} has no nextDueAt"
        day, window = get_first_day_after(time, zone, now_ms)
        if self._last_archived_day is not None and day <= self._last_archived_day:
            day, window = get_following_day(time, zone, self._last_archived_day)
        if window.allows(due_ms) or not self._is_last_day_known:
            return None
        return f"nextDueAt is {due_ms}; expected the due instant of {format_day(day)}"


def _find_repeat_mismatch(segment: TraceSegment) -> str | None:
    attempt, activity = segment.isolated_attempt, segment.activity
    if not attempt or attempt.prior_state is not RequestState.COMPLETED:
        return None
    has_changed = segment.after.snapshot.revision != segment.before.snapshot.revision
    if has_changed and not (activity.elapsed_ms or activity.had_hint):
        return f"a repeat of a completed {attempt.action} changed the revision"
    return None


def _find_fatal_reason_mismatch(segment: TraceSegment) -> str | None:
    disturbances, after = segment.disturbances, segment.after.snapshot
    if not disturbances.faults or after.state != "interrupted":
        return None
    # Any other disturbance could have kept the Job from writing its reason.
    if disturbances.had_restart or disturbances.had_concurrency or disturbances.has_second_process:
        return None
    if any(fault.kind != "gone" for fault in disturbances.faults):
        return None
    had_job = segment.before.snapshot.state != "interrupted" or any(
        attempt.action in STARTING_ACTIONS and attempt.is_accepted and attempt.may_apply
        for attempt in segment.activity.attempts
    )
    if had_job and after.interruption_reason != "error":
        return f"the Location is gone, and interruptionReason is {after.interruption_reason}"
    return None


def _find_code_mismatch(snapshot: ScheduleSnapshot) -> str | None:
    error, state = snapshot.last_error, snapshot.state
    reasons = ("error", "service-restart") if state == "interrupted" else (None,)
    if snapshot.interruption_reason not in reasons:
        return f"the schedule is {state}, with interruptionReason {snapshot.interruption_reason}"
    if error and (error.code not in _ERROR_CODES or not error.at):
        return f"lastError is {error.code} at {error.at}, which matches no failed call"
    has_unresolved_control = any(each.action != "edit" for each in snapshot.unresolved or ())
    offers_only_resume = "resume" in snapshot.actions and "play" not in snapshot.actions
    if state == "paused" and has_unresolved_control and not offers_only_resume:
        return "Resume does not replace Play while a control is unresolved"
    return None
