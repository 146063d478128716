"""Conditions on the due-instant arithmetic, in any zone that changes its UTC offset once."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, cast
from unittest.mock import patch

from onceward import clock
from onceward_properties.proofs.conditions import register_condition
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import DAY_MS, HOUR_MS

_MAX_OFFSET_MS = 15 * HOUR_MS


@dataclass(frozen=True)
class SingleTransitionZone:
    """A zone whose UTC offset changes from `old_offset_ms` to `new_offset_ms` at one instant."""

    transition_ms: int
    old_offset_ms: int
    new_offset_ms: int

    def get_offset_at_instant(self, instant_ms: int) -> int:
        """Return the UTC offset at `instant_ms`."""
        return self.old_offset_ms if instant_ms < self.transition_ms else self.new_offset_ms

    def get_offset_of_wall_time(self, wall_ms: int) -> int:
        """Return the offset that zoneinfo gives for `wall_ms`: in a gap or fold, the old one."""
        is_before = wall_ms < self.transition_ms + max(self.old_offset_ms, self.new_offset_ms)
        return self.old_offset_ms if is_before else self.new_offset_ms

    def get_wall_time(self, instant_ms: int) -> int:
        """Return what the wall clock reads at `instant_ms`."""
        return instant_ms + self.get_offset_at_instant(instant_ms)

    def skips_day(self, day: int) -> bool:
        """Return whether no instant has the date `day`."""
        last_day_before = (self.transition_ms - 1 + self.old_offset_ms) // DAY_MS
        return last_day_before < day < (self.transition_ms + self.new_offset_ms) // DAY_MS


@dataclass(frozen=True)
class SymbolicClock:
    """A stand-in for `DailyClock`. `stub_zone_database` gives its zone the rules in `offsets`."""

    time_ms: int
    offsets: SingleTransitionZone
    zone = "UTC"

    def is_realistic(self) -> bool:
        """Return whether the time is within a day, and the offsets are within the real range."""
        old_ms, new_ms = self.offsets.old_offset_ms, self.offsets.new_offset_ms
        # `&` builds one solver expression, where `and` would create a path for each operand.
        is_time_valid = (self.time_ms >= 0) & (self.time_ms < DAY_MS)
        are_offsets_valid = (abs(old_ms) <= _MAX_OFFSET_MS) & (abs(new_ms) <= _MAX_OFFSET_MS)
        return is_time_valid & are_offsets_valid & (abs(new_ms - old_ms) <= DAY_MS)

    def as_daily_clock(self) -> clock.DailyClock:
        """Return this object, typed as the class that it stands in for."""
        return cast("clock.DailyClock", self)


UTC_CLOCK = SymbolicClock(7 * HOUR_MS, SingleTransitionZone(0, 0, 0))


def stub_zone_database(daily: SymbolicClock, **_: object) -> AbstractContextManager[Any]:
    """Make the reference's clock read the offsets of `daily`, instead of the zone database."""
    return patch.multiple(
        clock,
        load_zone=lambda _: daily.offsets,
        _get_offset_at_instant=SingleTransitionZone.get_offset_at_instant,
        _get_offset_of_wall_time=SingleTransitionZone.get_offset_of_wall_time,
        _find_gap_start=lambda zone, *_: zone.transition_ms,
    )


@contextmanager
def _stub_next_due(daily: SymbolicClock, next_day: int, **_: object) -> Iterator[None]:
    with (
        stub_zone_database(daily),
        patch.object(clock, "next_due", lambda *_: clock.Due(0, next_day)),
    ):
        yield


@register_condition(
    "only-a-skipped-day-is-never-due",
    RecurringRule.CIVIL_TIME,
    "gap-skips-the-day",
    stub_zone_database,
)
def only_skipped_day_is_never_due(daily: SymbolicClock, day: int) -> bool:
    """A day has no due instant if, and only if, the zone skipped it."""
    if not daily.is_realistic():
        return True
    return (clock.due_on(daily.as_daily_clock(), day) is None) == daily.offsets.skips_day(day)


@register_condition(
    "due-at-the-first-instant", RecurringRule.CIVIL_TIME, "gap-fires-early", stub_zone_database
)
def day_is_due_at_first_instant(daily: SymbolicClock, day: int, earlier_ms: int) -> bool:
    """A day is due at the first instant at which the wall clock has reached its time."""
    if not daily.is_realistic() or (due_ms := clock.due_on(daily.as_daily_clock(), day)) is None:
        return True
    due_wall_ms = day * DAY_MS + daily.time_ms
    is_first = earlier_ms >= due_ms or daily.offsets.get_wall_time(earlier_ms) < due_wall_ms
    return is_first and daily.offsets.get_wall_time(due_ms) >= due_wall_ms


@register_condition(
    "next-due-is-later", RecurringRule.NEXT_IS_LATER, "compares-wall-times", stub_zone_database
)
def next_due_is_later(daily: SymbolicClock, after_ms: int) -> bool:
    """`next_due` returns an instant later than its argument, and the day due at that instant."""
    if not daily.is_realistic():
        return True
    due = clock.next_due(daily.as_daily_clock(), after_ms)
    return due.at > after_ms and due.at == clock.due_on(daily.as_daily_clock(), due.day)


@register_condition(
    "next-due-passes-over-no-day", RecurringRule.CIVIL_TIME, "gap-skips-the-day", stub_zone_database
)
def next_due_omits_no_day(daily: SymbolicClock, after_ms: int, earlier_day: int) -> bool:
    """Every day before the one that `next_due` returns was already due, or does not occur."""
    if not daily.is_realistic():
        return True
    if earlier_day >= clock.next_due(daily.as_daily_clock(), after_ms).day:
        return True
    due_ms = clock.due_on(daily.as_daily_clock(), earlier_day)
    return daily.offsets.skips_day(earlier_day) if due_ms is None else due_ms <= after_ms


@register_condition(
    "the-latest-day-comes-just-before-the-next",
    RecurringRule.CIVIL_TIME,
    "gap-skips-the-day",
    _stub_next_due,
)
def latest_day_precedes_next_day(daily: SymbolicClock, next_day: int) -> bool:
    """The latest due day is the last day that occurs before the next due day."""
    if not daily.is_realistic():
        return True
    expected_day = next_day - (2 if daily.offsets.skips_day(next_day - 1) else 1)
    return clock.latest_due(daily.as_daily_clock(), 0).day == expected_day
