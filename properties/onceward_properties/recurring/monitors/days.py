"""Checks each daily passage: the state in which it began, and the day that it is for."""

from onceward_properties.invariants.recurring_history import DailyStart
from onceward_properties.oracle.calendar import format_day, get_due_window
from onceward_properties.oracle.civil_days import (
    check_daily_start,
    count_prevented_start,
)
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.requests import (
    STARTING_ACTIONS,
    STOPPING_ACTIONS,
)
from onceward_properties.recurring.monitors.recording.segment import TraceSegment
from onceward_spec.recurring.rule_ids import RecurringRule

_MIN_IDLE_MS = 1000  # A shorter advance of the clock is no evidence that a start was prevented.


class DailyStartMonitor(ScheduleMonitor):
    """Checks the invariants on civil days, and that only a running schedule starts a day."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._has_ever_run = False

    def on_time_advanced(self, event: events.TimeAdvanced) -> None:
        """Count idle time as evidence for the rule that forbids a start during it."""
        segment = self.get_open_segment()
        last, starts = segment.last, segment.history.daily_starts
        if self._has_ever_run and last and not last.pending and event.elapsed_ms >= _MIN_IDLE_MS:
            newest_day = starts[-1].day if starts else None
            snapshot = last.snapshot
            count_prevented_start(
                self.results, snapshot.state, snapshot.clock, newest_day, event.now
            )

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the daily passages that began in `segment`."""
        self._has_ever_run |= segment.after.desired_state == "running"
        new_count = sum(claim.day is not None for claim in segment.changes.begun)
        starts = segment.history.daily_starts
        for index in range(len(starts) - new_count, len(starts)):
            start, state = starts[index], _get_most_permissive_state(segment)
            if state != "running" and not self._has_ever_run:
                message = f"{format_day(start.day)} started before any Play"
                self.results.record_violation(RecurringRule.CREATE_PAUSED, message)
            check_daily_start(self.results, starts[: index + 1], state)
            if index == 0 and not self.results.has_violation:
                self._check_since_creation(start, segment.timing.creation_range_ms[0])

    def _check_since_creation(self, start: DailyStart, min_creation_ms: int) -> None:
        windows = [get_due_window(clock.time, clock.zone, start.day) for clock in start.clocks]
        is_after_creation = any(window and window.last >= min_creation_ms for window in windows)
        message = f"{format_day(start.day)} started, and was due before the schedule existed"
        self.results.check_rule(RecurringRule.SINCE_CREATION, is_after_creation, message)


def _get_most_permissive_state(segment: TraceSegment) -> str:
    """Return `running` if a passage can have begun while running, or else the state that held."""
    if segment.may_have_run(*STARTING_ACTIONS):
        return "running"
    before = segment.before.snapshot
    for attempt in segment.activity.attempts:
        # A control that was accepted at the first revision preceded every other write.
        was_first = attempt.may_apply and attempt.command.expected_revision == before.revision
        if attempt.action in STOPPING_ACTIONS and attempt.is_accepted and was_first:
            return "paused" if attempt.action == "pause" else "stopped"
    # Snapshots come from the first process, and the second may have a Job.
    if before.state == "interrupted" and segment.disturbances.has_second_process:
        return "running"
    return before.state
