"""Checks that required work happens, given enough undisturbed time.

Time counts toward a deadline only while the implementation is quiescent and its timers fire on
time. A fault, clock change, restart or control restarts the count, and each deadline allows for
the longest sleep that the contract permits.
"""

from onceward_properties.invariants.recurring import find_civil_time_error, get_overdue_day
from onceward_properties.invariants.recurring_history import ScheduleHistory
from onceward_properties.oracle.calendar import format_day, format_duration
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.segment import (
    ONE_POLL_MS,
    ONE_WAKE_MS,
    OpenSegment,
    QuiescentState,
    TraceSegment,
    format_passage,
)
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import MINUTE_MS

_MAX_DEBOUNCE_MS = 5_000
_HINT_DEADLINE_MS = 29_000  # For the archive. It allows brief sleeps, but not the first poll.
_TWO_POLLS_MS = 11 * MINUTE_MS


class ProgressMonitor(ScheduleMonitor):
    """Checks that due days start, unsent passages are sent, and quiescent ones are archived."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._family_unchanged_ms = 0
        # For the pending passage's latest change, with no disturbance since.
        self._has_hint = False
        self._hinted_passage: PassageClaim | None = None  # Since that change, in the open segment.
        self._requested_passage: PassageClaim | None = None  # By a Run now, with no fault since.
        self._last_called_passage: PassageClaim | None = None

    def on_family_changed(self, event: events.FamilyChanged) -> None:
        """Restart the deadline for an archive."""
        self._family_unchanged_ms, self._has_hint, self._hinted_passage = 0, False, None

    def on_hint_delivered(self, event: events.HintDelivered) -> None:
        """Remember that the implementation was notified of the pending passage's change."""
        self._has_hint = event.claim == self.get_open_segment().pending
        self._hinted_passage = event.claim

    def on_runtime_call_issued(self, event: events.RuntimeCallIssued) -> None:
        """Remember that a send may have been attempted."""
        self._last_called_passage = event.claim

    def on_time_advanced(self, event: events.TimeAdvanced) -> None:
        """Check every deadline."""
        segment = self.get_open_segment()
        undisturbed_ms, last = segment.timing.undisturbed_ms, segment.last
        self._family_unchanged_ms += event.elapsed_ms
        if undisturbed_ms < self._family_unchanged_ms:
            self._family_unchanged_ms, self._has_hint = undisturbed_ms, False
        if last and last.pending and last.is_observed:
            self._check_debounce(last.pending, event.elapsed_ms, segment)
            self._check_pending_passage(last.pending, last, segment)
        idle_points = segment.history.idle_points
        if undisturbed_ms and idle_points and idle_points[-1].now_ms == event.now:
            self._check_due_day(ScheduleHistory(idle_points=idle_points[-1:]), segment)

    def check_transition(self, segment: TraceSegment) -> None:
        """Count the work that `segment` completed."""
        reached, changes, before = self.results.reached, segment.changes, segment.before
        for claim, _ in changes.archived:
            was_cut = segment.runtime.get_family(claim).has_cut_turn
            reached[RecurringRule.CUT_TURN_SETTLES if was_cut else RecurringRule.SETTLES] += 1
            reached[RecurringRule.EVENT_WAKE] += self._has_hint and segment.is_scheduler_only
        if any(call.claim == before.pending for call in segment.activity.runtime_calls):
            reached[RecurringRule.START_RETRIED] += before.pending not in before.recorded_admissions
        if any(claim.day for claim in changes.begun):
            was_paused = before.desired_state == "paused"
            reached[
                RecurringRule.CATCH_UP_ON_PLAY if was_paused else RecurringRule.DUE_WORK_STARTS
            ] += 1
        if changes.archived or not segment.is_scheduler_only:
            self._family_unchanged_ms = 0
            self._has_hint = self._has_hint_during_delay(segment)
            self._requested_passage = _get_requested_passage(segment)
        self._hinted_passage = None

    def _has_hint_during_delay(self, segment: TraceSegment) -> bool:
        """Return whether the pending passage's hint arrived in `segment`, which only had delays."""
        is_hinted = self._hinted_passage and self._hinted_passage == segment.after.pending
        has_only_delays = segment.disturbances.has_only_delays and not segment.activity.attempts
        return bool(is_hinted and has_only_delays)

    def _check_due_day(self, history: ScheduleHistory, segment: OpenSegment) -> None:
        [point] = history.idle_points
        overdue = get_overdue_day(point)
        if overdue is None:
            return
        day, window = overdue
        if message := find_civil_time_error(history):
            self.results.record_violation(RecurringRule.CIVIL_TIME, message)
        elif window.first > point.on_time_since_ms:
            delay = format_duration(point.now_ms - window.last)
            message = f"{format_day(day)} has been due for {delay}, and has no passage"
            self.results.record_violation(RecurringRule.DUE_WORK_STARTS, message)
        elif (
            segment.timing.undisturbed_ms > ONE_WAKE_MS
            and window.first > segment.timing.creation_range_ms[1]
        ):
            message = f"{format_day(day)} was missed while paused, and is skipped"
            self.results.record_violation(RecurringRule.CATCH_UP_ON_PLAY, message)

    def _check_debounce(self, claim: PassageClaim, interval_ms: int, segment: OpenSegment) -> None:
        """Check `interval_ms`, in which no timer fired, if it followed a hint for `claim`."""
        family = segment.runtime.get_family(claim)
        is_first_interval = self._has_hint and interval_ms == self._family_unchanged_ms
        has_recovered = segment.timing.since_recovery_ms >= interval_ms
        is_settleable = not family.activity and family.session_count <= self.limits.family
        if is_first_interval and has_recovered and is_settleable and interval_ms > _MAX_DEBOUNCE_MS:
            message = (
                f"no timer fired for {format_duration(interval_ms)} after a hint; expected 3 s"
            )
            self.results.record_violation(RecurringRule.EVENT_WAKE, message)

    def _check_pending_passage(
        self, claim: PassageClaim, last: QuiescentState, segment: OpenSegment
    ) -> None:
        runtime, waited_ms = segment.runtime, self._family_unchanged_ms
        family = runtime.get_family(claim)
        if waited_ms <= _HINT_DEADLINE_MS:
            return
        is_unrecorded = family.is_admitted and claim not in last.recorded_admissions
        if is_unrecorded and not family.was_pruned and waited_ms > ONE_WAKE_MS:
            message = (
                f"{format_passage(claim)} has its message, "
                f"and does not show as running after {format_duration(waited_ms)}"
            )
            self.results.record_violation(RecurringRule.START_RETRIED, message)
        if family.activity or family.session_count > self.limits.family:
            return
        if not family.is_admitted:
            is_unsendable = (
                last.desired_state != "running"
                or runtime.deleted_conversations
                or runtime.input_may_overflow
            )
            # A send that was attempted may still be delivered, so not archiving is safe.
            may_wait = is_unsendable and self._last_called_passage == claim
            is_first_attempt = claim == self._requested_passage
            if waited_ms > (ONE_POLL_MS if is_first_attempt else ONE_WAKE_MS) and not may_wait:
                message = f"{format_passage(claim)} is unsent after {format_duration(waited_ms)}"
                self.results.record_violation(
                    RecurringRule.RUN_NOW if is_first_attempt else RecurringRule.START_RETRIED,
                    message,
                )
        elif rule := self._get_missed_archive_rule(family, waited_ms, segment):
            message = (
                f"{format_passage(claim)} is still pending "
                f"after {format_duration(waited_ms)} of quiescence"
            )
            if error := last.snapshot.last_error:
                # The Job does wake, and fails for a reason of its own.
                rule, message = RecurringRule.SETTLES, f"{message}, with lastError {error.code}"
            self.results.record_violation(rule, message)

    def _get_missed_archive_rule(
        self, family: events.FamilyState, waited_ms: int, segment: OpenSegment
    ) -> RecurringRule | None:
        """Return the rule whose deadline has passed if `family` is unarchived after `waited_ms`."""
        if waited_ms > 2 * ONE_WAKE_MS:
            if family.has_cut_turn:
                return RecurringRule.CUT_TURN_SETTLES
            return (
                RecurringRule.FAMILY_CEILING
                if family.session_count == self.limits.family
                else RecurringRule.SETTLES
            )
        if family.has_cut_turn or segment.timing.since_recovery_ms < waited_ms:
            return None
        if self._has_hint:
            return RecurringRule.EVENT_WAKE
        return (
            RecurringRule.FALLBACK_POLLING
            if not self.has_hints and waited_ms > _TWO_POLLS_MS
            else None
        )


def _get_requested_passage(segment: TraceSegment) -> PassageClaim | None:
    """Return the passage that a Run now began in `segment`, if nothing can postpone its start."""
    attempt, claim = segment.isolated_attempt, segment.after.pending
    is_requested = attempt and attempt.is_new and claim and claim.request == attempt.request
    return claim if is_requested and segment.timing.since_recovery_ms >= 0 else None
