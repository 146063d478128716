"""Checks that wakes are neither too rare nor too frequent, without the `jobs` feature.

While timers are on time, the simulator stops the clock at each timer. One `TimeAdvanced` event is
therefore an interval in which no timer fired.
"""

from onceward_properties.oracle.calendar import format_duration
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.intervals import POLL_INTERVALS_MS, get_interval_ms
from onceward_properties.recurring.monitors.recording.segment import (
    BRIEF_SLEEP_MS,
    OpenSegment,
    TraceSegment,
)
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import HOUR_MS, MINUTE_MS

# The bounds on the number of wakes are loose, because an implementation may have other timers.
_SPARE_WAKE_COUNT = 8
_MIN_MEAN_PENDING_INTERVAL_MS = 4 * MINUTE_MS
_MIN_MEAN_IDLE_INTERVAL_MS = 10 * MINUTE_MS


class WakeIntervalMonitor(ScheduleMonitor):
    """Checks `hourly-ceiling`, `no-polling`, `fallback-polling` and the debounce of a hint."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._max_poll_count = 0  # An upper bound on the polls since the Job was last idle.

    def on_livelock_detected(self, event: events.LivelockDetected) -> None:
        """Report a loop in which no time advances."""
        message = f"more than {event.input_count} calls and timers occurred at one instant"
        self.results.record_violation(RecurringRule.NO_POLLING, message)

    def on_time_advanced(self, event: events.TimeAdvanced) -> None:
        """Check that an interval with no timer is no longer than the Job may sleep."""
        segment = self.get_open_segment()
        last, claim = segment.last, segment.pending
        is_undisturbed = event.timers_on_time and not segment.disturbances.has_second_process
        if is_undisturbed and last and last.is_observed:
            self._check_interval(RecurringRule.HOURLY_CEILING, event.elapsed_ms, HOUR_MS)
            has_recovered = segment.timing.since_recovery_ms >= event.elapsed_ms
            if claim and has_recovered and self._must_poll(claim, segment):
                max_ms = get_interval_ms(POLL_INTERVALS_MS, self._max_poll_count)
                self._check_interval(RecurringRule.FALLBACK_POLLING, event.elapsed_ms, max_ms)
        if claim:
            self._max_poll_count += 1 if is_undisturbed else len(POLL_INTERVALS_MS)
        elif segment.activity.runtime_calls:
            self._max_poll_count += 1  # A passage has begun that no snapshot shows yet.

    def on_idle_period_ended(self, event: events.IdlePeriodEnded) -> None:
        """Check the number of wakes in a period in which nothing changed."""
        segment = self.get_open_segment()
        if not (segment.last and segment.last.is_observed):
            return
        is_polling = segment.pending and not self.has_hints
        rule = RecurringRule.FALLBACK_POLLING if is_polling else RecurringRule.NO_POLLING
        if segment.timing.since_recovery_ms < 0:
            self.results.record_exemption(rule)
            return
        interval_ms = (
            _MIN_MEAN_PENDING_INTERVAL_MS if segment.pending else _MIN_MEAN_IDLE_INTERVAL_MS
        )
        max_count = _SPARE_WAKE_COUNT + event.duration_ms // interval_ms
        message = (
            f"{event.wake_count} wakes in {format_duration(event.duration_ms)} found no change"
        )
        self.results.check_rule(rule, event.wake_count <= max_count, message)

    def check_transition(self, segment: TraceSegment) -> None:
        """Check that a hint in `segment` did not cause an archive before the debounce."""
        activity = segment.activity
        if segment.changes.archived and segment.is_scheduler_only and not segment.after.pending:
            self._max_poll_count = 0
        elif not segment.is_scheduler_only and segment.after.pending:
            # A control may wake the Job, and a disturbance may cause any number of wakes.
            was_pending = segment.before.pending is not None
            is_fault_free = segment.disturbances.is_fault_free
            self._max_poll_count += was_pending if is_fault_free else len(POLL_INTERVALS_MS)
        is_immediate = activity.had_hint and segment.is_scheduler_only and activity.elapsed_ms == 0
        if is_immediate and segment.changes.archived:
            message = "a hint caused an archive immediately, with no debounce"
            self.results.record_violation(RecurringRule.EVENT_WAKE, message)

    def _must_poll(self, claim: PassageClaim, segment: OpenSegment) -> bool:
        is_within_ceiling = segment.runtime.get_family(claim).session_count <= self.limits.family
        return not self.has_hints and segment.is_pending_and_admitted(claim) and is_within_ceiling

    def _check_interval(self, rule: RecurringRule, elapsed_ms: int, max_ms: int) -> None:
        self.results.reached[rule] += 1
        if elapsed_ms > max_ms + BRIEF_SLEEP_MS:
            message = (
                f"no timer fired for {format_duration(elapsed_ms)}; "
                f"expected one within {format_duration(max_ms)}"
            )
            self.results.record_violation(rule, message)
