"""Checks the exact duration of each sleep of a Job, which needs the `jobs` feature.

Without that feature, `failed_wakes.py` and `wake_intervals.py` check bounds on the same sleeps.
"""

from typing import NamedTuple

from onceward_properties.oracle.calendar import format_duration
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.intervals import (
    BACKOFF_INTERVALS_MS,
    DEBOUNCE_MS,
    POLL_INTERVALS_MS,
    is_due_instant,
)
from onceward_properties.recurring.monitors.recording.segment import TraceSegment
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.commands import ScheduleSnapshot
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import DAY_MS, HOUR_MS

_INTERVALS_BY_RULE = {
    RecurringRule.WAKE_BACKOFF: BACKOFF_INTERVALS_MS,
    RecurringRule.FALLBACK_POLLING: POLL_INTERVALS_MS,
}


class _ExpectedSleep(NamedTuple):
    """If the next sleep is governed by `rule`, it is that rule's interval at `interval_index`."""

    rule: RecurringRule
    interval_index: int
    passage: PassageClaim | None = None


class JobSleepMonitor(ScheduleMonitor):
    """Checks `hourly-ceiling`, `wake-backoff`, `fallback-polling` and `exact-wakes`."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._expected: _ExpectedSleep | None = None
        self._sleep_count = (
            0  # Since the last wake. More than one means that the Job was restarted.
        )
        self._last_sleep_ms = 0  # In the open segment.
        self._has_revision_changed = False  # In the last segment.
        self._snapshot_after_success: ScheduleSnapshot | None = None  # Of the last wake.

    def on_job_sleep_started(self, event: events.JobSleepStarted) -> None:
        """Check the ceiling, and that a hint does not wake an idle Job."""
        self._sleep_count += 1
        self._last_sleep_ms = duration_ms = event.duration_ms
        self.results.reached[RecurringRule.HOURLY_CEILING] += 1
        if duration_ms > HOUR_MS:
            message = f"the Job sleeps for {format_duration(duration_ms)}; the limit is 1 h"
            self.results.record_violation(RecurringRule.HOURLY_CEILING, message)
        if duration_ms == DEBOUNCE_MS and self._is_idle() and not self._ends_at_due(duration_ms):
            message = "a hint wakes a Job that has no pending passage"
            self.results.record_violation(RecurringRule.EXACT_WAKES, message)

    def on_job_woke(self, event: events.JobWoke) -> None:
        """Check the sleep that follows a wake."""
        segment = self.get_open_segment()
        last, succeeded = segment.last, event.disturbance == "none"
        if last is None:
            return
        is_same_job = self._sleep_count == 1
        if succeeded and is_same_job and last.snapshot is self._snapshot_after_success:
            self._check_redundant_wake(event)
        self._snapshot_after_success = last.snapshot if succeeded else None
        expected = self._expected if is_same_job else None
        self._expected, self._sleep_count = None, 0
        if event.sleep_ms is None:
            return
        if event.disturbance == "unreadable":
            # The error of a Job that should have been cancelled need not be shown.
            is_shown = last.snapshot.last_error or not last.is_observed
            message = "a wake could not read the document, and no lastError shows"
            self.results.check_rule(RecurringRule.LAST_ERROR, is_shown, message)
            message = "a failed wake changed the revision"
            self.results.check_rule(
                RecurringRule.LAST_ERROR, not self._has_revision_changed, message
            )
            self._check_interval(RecurringRule.WAKE_BACKOFF, None, event.sleep_ms, expected)
        elif succeeded and last.pending is None:
            message = "lastError still shows after a wake that met no fault"
            is_cleared = not last.snapshot.last_error or last.has_late_error
            self.results.check_rule(RecurringRule.LAST_ERROR, is_cleared, message)
            self._expected = _ExpectedSleep(RecurringRule.WAKE_BACKOFF, 0)
        elif succeeded and last.pending and not self.has_hints:
            is_active = segment.runtime.get_family(last.pending).activity is not None
            if is_active and last.pending in last.recorded_admissions:
                self._check_interval(
                    RecurringRule.FALLBACK_POLLING, last.pending, event.sleep_ms, expected
                )

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the first poll of a passage that began in `segment`."""
        before, after = segment.before.snapshot, segment.after.snapshot
        self._has_revision_changed = after.revision != before.revision
        sleep_ms, self._last_sleep_ms = self._last_sleep_ms, 0
        must_poll = segment.changes.begun and after.pending and not self.has_hints
        if must_poll and segment.is_scheduler_only and sleep_ms > POLL_INTERVALS_MS[0]:
            message = f"the first poll comes after {format_duration(sleep_ms)}; expected 30 s"
            self.results.record_violation(RecurringRule.EXACT_WAKES, message)

    def _is_idle(self) -> bool:
        """Return whether the Job must know that there is no passage to observe."""
        segment = self.get_open_segment()
        last, activity = segment.last, segment.activity
        if last is None or last.pending or last.snapshot.last_error:
            return False
        # One process cannot know that the other has archived the passage.
        may_be_unaware = (
            segment.timing.since_recovery_ms < 0 or segment.disturbances.has_second_process
        )
        return not (may_be_unaware or activity.attempts or activity.runtime_calls)

    def _check_redundant_wake(self, event: events.JobWoke) -> None:
        """Check a wake that found the same state as the previous one."""
        message = "a wake that found no change wrote to the store"
        self.results.check_rule(RecurringRule.EXACT_WAKES, not event.has_written, message)
        sleep_ms = event.sleep_ms
        if not (self.has_hints and sleep_ms and sleep_ms < HOUR_MS):
            return
        if event.role != "daily" or not self._ends_at_due(sleep_ms):
            message = f"the Job sleeps for only {format_duration(sleep_ms)}"
            self.results.record_violation(RecurringRule.EXACT_WAKES, message)

    def _check_interval(
        self,
        rule: RecurringRule,
        passage: PassageClaim | None,
        sleep_ms: int,
        expected: _ExpectedSleep | None,
    ) -> None:
        """Check that `sleep_ms` is the `expected` interval of `rule`, or any if that is unknown."""
        intervals_ms = allowed_ms = _INTERVALS_BY_RULE[rule]
        if expected and (expected.rule, expected.passage) == (rule, passage):
            allowed_ms = (intervals_ms[expected.interval_index],)
        ends_at_due = self._ends_at_due(sleep_ms)
        is_allowed = sleep_ms in allowed_ms or (ends_at_due and sleep_ms < allowed_ms[-1])
        allowed_text = " or ".join(map(format_duration, allowed_ms))
        message = f"the Job sleeps for {format_duration(sleep_ms)}; expected {allowed_text}"
        self.results.check_rule(rule, is_allowed, message)
        if sleep_ms in intervals_ms and not ends_at_due:
            next_index = min(intervals_ms.index(sleep_ms) + 1, len(intervals_ms) - 1)
            self._expected = _ExpectedSleep(rule, next_index, passage)

    def _ends_at_due(self, sleep_ms: int) -> bool:
        segment = self.get_open_segment()
        end_ms = segment.timing.now_ms + min(sleep_ms, DAY_MS)
        return segment.last is not None and is_due_instant(segment.last.snapshot.clock, end_ms)


class EditWakeMonitor(ScheduleMonitor):
    """Checks `edit-wakes-job`."""

    feature = "edit"

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._has_new_sleep = False  # Since the last request.

    def on_request_sent(self, event: events.RequestSent) -> None:
        """Start watching for a new sleep."""
        self._has_new_sleep = False

    def on_job_sleep_started(self, event: events.JobSleepStarted) -> None:
        """Remember that the Job has woken and set a new timer."""
        self._has_new_sleep = True

    def check_transition(self, segment: TraceSegment) -> None:
        """Check that an edit of a running schedule in `segment` woke its Job."""
        attempt = segment.isolated_attempt
        if not (attempt and attempt.action == "edit" and attempt.is_new and attempt.is_accepted):
            return
        is_running = segment.before.snapshot.state == segment.after.snapshot.state == "running"
        if is_running and not segment.disturbances.has_second_process:
            has_woken = self._has_new_sleep or segment.after.jobs is None
            message = "the Job still has the timer that it set before the edit"
            self.results.check_rule(RecurringRule.EDIT_WAKES_JOB, has_woken, message)
