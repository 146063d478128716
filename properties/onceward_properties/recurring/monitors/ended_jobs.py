"""Checks that a Job that must have ended does no more work, without the `jobs` feature."""

from onceward_properties.oracle.calendar import format_duration
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.segment import (
    BRIEF_SLEEP_MS,
    ONE_WAKE_MS,
    TraceSegment,
    format_passage,
)
from onceward_spec.recurring.rule_ids import RecurringRule


class EndedJobMonitor(ScheduleMonitor):
    """Checks `no-rearm`, `one-job`, `observer` and `fatal-exit` by archives and wakes."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        # The rule that forbids any Job until the next control, if there is one.
        self._forbidding_rule: RecurringRule | None = RecurringRule.CREATE_PAUSED
        self._last_interval_ms = 0

    def on_time_advanced(self, event: events.TimeAdvanced) -> None:
        """Count time in which no Job may wake."""
        self._last_interval_ms = event.elapsed_ms
        if self._forbidding_rule and event.elapsed_ms > BRIEF_SLEEP_MS:
            self.results.reached[self._forbidding_rule] += 1

    def on_timer_caused_calls(self, event: events.TimerCausedCalls) -> None:
        """Check that no timer is set again once every Job has ended."""
        rule, undisturbed_ms = self._forbidding_rule, self.get_open_segment().timing.undisturbed_ms
        # A leftover timer may fire once and find no work, and so may the debounce of a hint.
        is_new_timer = undisturbed_ms > ONE_WAKE_MS and self._last_interval_ms > BRIEF_SLEEP_MS
        if rule and is_new_timer and self.is_only_schedule:
            message = (
                f"a Job still wakes {format_duration(undisturbed_ms)} after it should have ended"
            )
            self.results.record_violation(rule, message)

    def check_transition(self, segment: TraceSegment) -> None:
        """Check that nothing was archived without a Job, and update whether one may be alive."""
        disturbances, after = segment.disturbances, segment.after
        active = [attempt for attempt in segment.activity.attempts if attempt.may_have_effects]
        if active or disturbances.has_second_process:
            self._forbidding_rule = None
        if self._forbidding_rule and segment.changes.archived:
            passage = format_passage(segment.changes.archived[0][0])
            message = f"{passage} was archived, although no Job may be alive until the next control"
            self.results.record_violation(self._forbidding_rule, message)
        if self._forbidding_rule is RecurringRule.CREATE_PAUSED and after.snapshot.last_error:
            message = "lastError shows on a schedule that has never had a Job"
            self.results.record_violation(RecurringRule.LAST_ERROR, message)
        if disturbances.has_second_process:
            return
        attempt = segment.sole_attempt
        if disturbances.had_restart and all(each.precedes_restart for each in active):
            self._forbidding_rule = RecurringRule.NO_REARM
        elif (
            attempt
            and active
            and attempt.is_new
            and attempt.is_accepted
            and attempt.outcome == "completed"
        ):
            is_idle_stop = attempt.action == "stop" and after.pending is None
            if attempt.action == "pause" or is_idle_stop:
                self._forbidding_rule = RecurringRule.ONE_JOB
        elif segment.changes.archived and not after.pending and after.snapshot.state != "running":
            self._forbidding_rule = RecurringRule.OBSERVER
        elif self.is_only_schedule and segment.is_fatal_wake:
            self._forbidding_rule = RecurringRule.FATAL_EXIT
