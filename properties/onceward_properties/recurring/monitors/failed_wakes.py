"""Checks `lastError` and the backoff from snapshots and timers, without the `jobs` feature.

A wake has certainly failed if nothing but timers ran, and a new `lastError` shows, every read of
the store failed, or the start message could not be sent. Each consequence is checked only after
`BRIEF_SLEEP_MS`, so that an implementation may retry within the wake first.

The position in the backoff is not visible, so the monitor keeps two bounds on it. Each failed wake
needs a fault, so the faults since the last success bound it from above. The consecutive certain
failures bound it from below.
"""

from onceward_properties.oracle.calendar import format_duration
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.intervals import (
    BACKOFF_INTERVALS_MS,
    get_interval_ms,
    is_due_instant,
)
from onceward_properties.recurring.monitors.recording.segment import (
    BRIEF_SLEEP_MS,
    ONE_WAKE_MS,
    OpenSegment,
    TraceSegment,
)
from onceward_spec.recurring.rule_ids import RecurringRule

# An unrelated timer can cause a retry, so only this many early retries in a row are a violation.
_EARLY_RETRY_LIMIT = 3
_BRIEF_RETRY_LIMIT = 20  # Likewise for retries within one wake.
# A wake may store progress that no snapshot shows before it fails, but not every time.
_REVISION_CHANGE_LIMIT = 3
_MAX_FAILURE_COUNT = len(BACKOFF_INTERVALS_MS)


class FailedWakeMonitor(ScheduleMonitor):
    """Checks `last-error` and `wake-backoff`."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._has_failed = False  # The last wake certainly failed, and nothing has happened since.
        self._has_succeeded = False  # Likewise for success.
        self._max_failure_count = 0
        self._min_failure_count = 0
        self._early_retry_count = 0
        self._brief_retry_count = 0
        self._unexplained_revision_count = 0
        self._sleep_ms = 0  # The undisturbed time before the latest timer.

    def on_fault_injected(self, event: events.FaultInjected) -> None:
        """Count a fault as a possible failed wake."""
        self._has_failed = self._has_succeeded = False
        self._max_failure_count += 1

    def on_wall_clock_set(self, event: events.WallClockSet) -> None:
        """Forget the last wake, because the time since it is no longer measured."""
        self._reset()

    def on_time_advanced(self, event: events.TimeAdvanced) -> None:
        """Check the snapshot and the timers once the last wake must be over."""
        segment = self.get_open_segment()
        last, sleep_ms = segment.last, segment.timing.undisturbed_ms
        self._sleep_ms = sleep_ms
        if not event.timers_on_time:
            self._reset()  # Overdue timers fire without a `TimerCausedCalls` event.
        if last is None or not last.is_observed or sleep_ms <= BRIEF_SLEEP_MS:
            return
        error = last.snapshot.last_error
        if self._has_failed:
            self.results.check_rule(
                RecurringRule.LAST_ERROR, error, "a wake failed, and no lastError shows"
            )
            if self.is_only_schedule:
                self._check_retry_is_not_late(sleep_ms)
        elif last.has_late_error:
            self.results.record_exemption(RecurringRule.LAST_ERROR)
        elif error and not self._may_fail_without_fault(segment):
            has_succeeded = self._has_succeeded and event.elapsed_ms > BRIEF_SLEEP_MS
            if has_succeeded or sleep_ms > ONE_WAKE_MS:
                cause = "a wake that met" if has_succeeded else f"{format_duration(sleep_ms)} with"
                message = f"lastError is still {error.code} after {cause} no fault"
                self.results.record_violation(RecurringRule.LAST_ERROR, message)

    def on_timer_caused_calls(self, event: events.TimerCausedCalls) -> None:
        """Record a wake that met no fault."""
        if event.faulted:
            return
        self._reset()
        segment = self.get_open_segment()
        if segment.last and self.is_only_schedule and self._sleep_ms > BRIEF_SLEEP_MS:
            self._has_succeeded = not self._may_fail_without_fault(segment)
            if not segment.last.snapshot.last_error:
                self._max_failure_count = 0

    def check_transition(self, segment: TraceSegment) -> None:
        """Record whether `segment` was a wake that certainly failed."""
        self._check_revision_is_unchanged(segment)
        disturbances = segment.disturbances
        has_other_failures = disturbances.had_concurrency or disturbances.has_second_process
        if has_other_failures or self._is_over_ceiling(segment):
            self._max_failure_count = _MAX_FAILURE_COUNT
        if self._is_failed_wake(segment):
            if self.is_only_schedule:
                self._check_retry_is_not_early(segment)
            self._has_failed = True
            self.results.reached[RecurringRule.LAST_ERROR] += (
                segment.after.snapshot.last_error is not None
            )
        elif (
            segment.activity.had_hint
            or not segment.is_scheduler_only
            or segment.after.pending != segment.before.pending
            or segment.activity.runtime_calls
        ):
            self._reset()

    def _check_revision_is_unchanged(self, segment: TraceSegment) -> None:
        """Check that wakes that change nothing but `lastError` leave the revision alone."""
        before, after = segment.before.snapshot, segment.after.snapshot
        if after.last_error in (None, before.last_error) or not segment.has_only_wakes:
            return
        is_same_document = (before.pending, before.history) == (after.pending, after.history)
        is_unexplained = (
            is_same_document and before.state == after.state and before.revision != after.revision
        )
        count = self._unexplained_revision_count + 1 if is_unexplained else 0
        self._unexplained_revision_count = count
        message = f"{count} failed wakes in a row each changed the revision"
        self.results.check_rule(RecurringRule.LAST_ERROR, count < _REVISION_CHANGE_LIMIT, message)

    def _reset(self) -> None:
        self._has_failed = self._has_succeeded = False
        self._min_failure_count = self._early_retry_count = self._brief_retry_count = 0

    def _is_failed_wake(self, segment: TraceSegment) -> bool:
        disturbances, claim = segment.disturbances, segment.after.pending
        is_observed = segment.before.is_observed and segment.after.is_observed
        if not (disturbances.faults and segment.has_only_wakes and is_observed):
            return False
        if segment.after.snapshot.last_error not in (None, segment.before.snapshot.last_error):
            return True
        if disturbances.had_fault_on("store."):
            # After any other store fault, the error itself may have been impossible to write.
            is_outage = all(fault.kind == "outage" for fault in disturbances.faults)
            return is_outage and self.is_only_schedule
        return (
            claim is not None
            and not segment.runtime.get_family(claim).is_admitted
            and any(call.claim == claim for call in segment.activity.runtime_calls)
            and disturbances.had_fault_on("session.create", "session.prompt")
            and not disturbances.had_fatal_fault
        )

    def _check_retry_is_not_late(self, sleep_ms: int) -> None:
        max_sleep_ms = get_interval_ms(BACKOFF_INTERVALS_MS, self._max_failure_count - 1)
        message = (
            f"a failed wake was not retried in {format_duration(sleep_ms)}; "
            f"expected at most {format_duration(max_sleep_ms)}"
        )
        self.results.check_rule(
            RecurringRule.WAKE_BACKOFF, sleep_ms <= max_sleep_ms + BRIEF_SLEEP_MS, message
        )

    def _check_retry_is_not_early(self, segment: TraceSegment) -> None:
        """Check the sleep that preceded the failed wake in `segment`."""
        sleep_ms, failure_count = self._sleep_ms, self._min_failure_count
        if failure_count == 0:
            self._min_failure_count = 1
            return
        min_sleep_ms = get_interval_ms(BACKOFF_INTERVALS_MS, failure_count - 1)
        ends_at_due = is_due_instant(segment.after.snapshot.clock, segment.timing.now_ms)
        if sleep_ms <= BRIEF_SLEEP_MS:
            self._brief_retry_count += 1
        elif not ends_at_due:
            self._brief_retry_count = 0
            self._min_failure_count += 1
            self._early_retry_count = self._early_retry_count + 1 if sleep_ms < min_sleep_ms else 0
        # An unrelated timer would not reproduce one of the backoff's own intervals.
        has_restarted_backoff = (
            sleep_ms < min_sleep_ms and sleep_ms in BACKOFF_INTERVALS_MS and not ends_at_due
        )
        is_early = has_restarted_backoff or (
            self._early_retry_count >= _EARLY_RETRY_LIMIT
            or self._brief_retry_count >= _BRIEF_RETRY_LIMIT
        )
        message = (
            f"after {failure_count} failed wakes, the next came in {format_duration(sleep_ms)}; "
            f"expected {format_duration(min_sleep_ms)}"
        )
        self.results.check_rule(RecurringRule.WAKE_BACKOFF, not is_early, message)

    def _may_fail_without_fault(self, segment: OpenSegment) -> bool:
        """Return whether the pending passage's state lets even a fault-free wake fail."""
        claim = segment.pending
        if claim is None:
            return False
        is_over_ceiling = segment.runtime.get_family(claim).session_count > self.limits.family
        return is_over_ceiling or not segment.is_pending_and_admitted(claim)

    def _is_over_ceiling(self, segment: TraceSegment) -> bool:
        claim = segment.after.pending
        return bool(claim and segment.runtime.get_family(claim).session_count > self.limits.family)
