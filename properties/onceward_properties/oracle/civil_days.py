"""Applies the invariants on civil days to each run that starts.

The `recurring` and `scheduler` profiles both see daily runs start, and both check them here.
"""

from collections.abc import Sequence

from onceward_properties.invariants.recurring import (
    find_backlog_passage,
    find_civil_time_error,
    find_duplicate_passage,
    find_rollback_repeat,
)
from onceward_properties.invariants.recurring_history import DailyStart, ScheduleHistory
from onceward_properties.oracle.calendar import format_day, get_due_window
from onceward_properties.oracle.results import CheckResults
from onceward_spec.recurring.commands import ClockSetting
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import DAY_MS

_RULE_FORBIDDING_START = {
    "paused": RecurringRule.PAUSE_HOLDS,
    "stopped": RecurringRule.STOP_IS_FINAL,
    "interrupted": RecurringRule.NO_REARM,
}
# One start can violate several invariants. The first names the cause most precisely.
_DAY_INVARIANTS = (
    (RecurringRule.ROLLBACK, find_rollback_repeat),
    (RecurringRule.ONCE_PER_DAY, find_duplicate_passage),
    (RecurringRule.CIVIL_TIME, find_civil_time_error),
    (RecurringRule.NO_BACKLOG, find_backlog_passage),
)


def check_daily_start(results: CheckResults, starts: Sequence[DailyStart], state: str) -> None:
    """Check the last of `starts`, which began in the displayed `state`, and update `results`."""
    *earlier_starts, start = starts
    if state != "running":
        message = f"{format_day(start.day)} started while the schedule was {state}"
        results.record_violation(_RULE_FORBIDDING_START[state], message)
    # The earlier starts have been checked, and one for an earlier day cannot conflict with `start`.
    history = ScheduleHistory(
        daily_starts=tuple([each for each in starts if each.day >= start.day])
    )
    for rule, find_violation in _DAY_INVARIANTS:
        if violation := find_violation(history):
            results.record_violation(rule, violation)
    results.reached[RecurringRule.CIVIL_TIME] += 1
    if earlier_starts:
        previous = earlier_starts[-1]
        results.reached[RecurringRule.ONCE_PER_DAY] += 1
        results.reached[RecurringRule.NO_BACKLOG] += start.day > previous.day + 1
        results.reached[RecurringRule.ROLLBACK] += start.rollback_count > previous.rollback_count


def count_prevented_start(
    results: CheckResults, state: str, clock: ClockSetting, newest_day: int | None, now_ms: int
) -> None:
    """Count in `results` the rule that forbids a start at `now_ms`, given that none happened.

    `state` and `clock` are the schedule's, and `newest_day` is the latest day that has started.
    """
    if state != "running":
        results.reached[_RULE_FORBIDDING_START[state]] += 1
    elif newest_day is not None and (window := get_due_window(clock.time, clock.zone, newest_day)):
        if now_ms < window.first:
            results.reached[RecurringRule.ROLLBACK] += 1
        elif now_ms < window.first + DAY_MS:
            results.reached[RecurringRule.ONCE_PER_DAY] += 1


class CivilDayChecker:
    """Tracks the wall clock and the started days for a caller that has no trace segments."""

    def __init__(self, results: CheckResults, now: int) -> None:
        """Start at the wall-clock instant `now`, and record conclusions in `results`."""
        self.now = self.max_wall_ms = now
        self.started_days: set[int] = set()
        self.newest_day: int | None = None
        self._results = results
        self._starts: list[DailyStart] = []
        self._rollback_count = 0

    def set_clock(self, now: int) -> None:
        """Record that the wall clock reads `now`."""
        self._rollback_count += now < self.now
        self.max_wall_ms = max(self.max_wall_ms, now)
        self.now = now

    def count_idle_coverage(self, state: str, clock: ClockSetting) -> None:
        """Record that no run started now, on a schedule with the given `state` and `clock`."""
        count_prevented_start(self._results, state, clock, self.newest_day, self.now)

    def check_run_start(
        self, day: int, state: str, clocks: Sequence[ClockSetting], min_wall_ms: int
    ) -> None:
        """Check a run for `day`, begun in `state` since `min_wall_ms` under one of `clocks`."""
        start = DailyStart(day, tuple(clocks), min_wall_ms, self.max_wall_ms, self._rollback_count)
        self._starts.append(start)
        check_daily_start(self._results, self._starts, state)
        self.started_days.add(day)
        self.newest_day = max(self.started_days)
