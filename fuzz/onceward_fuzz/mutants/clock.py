"""Mutants that compute the wrong due instant for a daily clock. The `clock` profile checks them."""

from collections.abc import Callable
from itertools import count
from typing import Any

from onceward import clock
from onceward.clock import DailyClock, Due
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_properties.oracle.calendar import DueWindow, get_due_window, get_offset_ms
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import DAY_MS


def _find_next_due(
    daily_clock: DailyClock, after_ms: int, get_instants: Callable[[int, DueWindow], list[int]]
) -> Due:
    """Return the first instant after `after_ms` that `get_instants(day, window)` says is due."""
    for day in count(after_ms // DAY_MS - 2):
        window = get_due_window(daily_clock.time, daily_clock.zone, day)
        for due_ms in get_instants(day, window) if window else ():
            if due_ms > after_ms:
                return Due(due_ms, day)
    raise AssertionError("count() is infinite")


@register_mutant(
    "repeated-hour-fires-twice",
    RecurringRule.ONCE_PER_DAY,
    clock.next_due,
    "kubernetes/kubernetes#121594",
    "clock",
)
def fire_twice_in_fold(_: Function, daily_clock: DailyClock, after_ms: int) -> Due:
    """Both occurrences of a repeated time are due."""

    def get_instants(day: int, window: DueWindow) -> list[int]:
        return [window.first, window.last] if window.kind == "fold" else [window.first]

    return _find_next_due(daily_clock, after_ms, get_instants)


@register_mutant(
    "gap-skips-the-day",
    RecurringRule.CIVIL_TIME,
    clock.resolve_gap,
    "systemd/systemd#5595",
    "clock",
)
def skip_time_in_gap(*_: object) -> None:
    """A time that a gap skips is never due."""


@register_mutant(
    "day-end-gap-skips-the-day", RecurringRule.CIVIL_TIME, clock.resolve_gap, profile="clock"
)
def skip_time_in_gap_before_midnight(
    original: Function, wall_ms: int, gap_ms: int, old_offset_ms: int, new_offset_ms: int
) -> Any:
    """A due instant is discarded if the gap moves it to the next date."""
    if (gap_ms + new_offset_ms) // DAY_MS != wall_ms // DAY_MS:
        return None
    return original(wall_ms, gap_ms, old_offset_ms, new_offset_ms)


@register_mutant("missing-day-fires", RecurringRule.CIVIL_TIME, clock.resolve_gap, profile="clock")
def fire_on_skipped_day(_: Function, wall_ms: int, gap_ms: int, *offsets_ms: int) -> int:
    """A whole day that the zone skipped is treated as an ordinary gap, and is due when it ends."""
    return gap_ms


@register_mutant("gap-fires-early", RecurringRule.CIVIL_TIME, clock.resolve_gap, profile="clock")
def fire_before_gap(
    original: Function, wall_ms: int, gap_ms: int, old_offset_ms: int, new_offset_ms: int
) -> int | None:
    """A skipped time is converted with the offset after the gap, so it is due before the gap."""
    if original(wall_ms, gap_ms, old_offset_ms, new_offset_ms) is None:
        return None
    return wall_ms - new_offset_ms


@register_mutant(
    "keeps-the-old-offset",
    RecurringRule.CIVIL_TIME,
    clock.next_due,
    "pallets-eco/croniter#25",
    "clock",
)
def convert_with_current_offset(original: Function, daily_clock: DailyClock, after_ms: int) -> Due:
    """The next wall time is converted with the UTC offset that applies when the query is made."""
    day = original(daily_clock, after_ms).day
    due_ms = day * DAY_MS + daily_clock.time_ms - get_offset_ms(daily_clock.zone, after_ms)
    return Due(due_ms if due_ms > after_ms else due_ms + DAY_MS, day)


@register_mutant(
    "short-day-skips-the-next",
    RecurringRule.CIVIL_TIME,
    clock.next_due,
    "agronholm/apscheduler#606",
    "clock",
)
def search_24_hours_later(original: Function, daily_clock: DailyClock, after_ms: int) -> Any:
    """After a run the search resumes 24 hours later, which misses the end of a 23-hour day."""
    is_due_instant = original(daily_clock, after_ms - 1).at == after_ms
    return original(daily_clock, after_ms + DAY_MS - 1 if is_due_instant else after_ms)


@register_mutant(
    "compares-wall-times", RecurringRule.NEXT_IS_LATER, clock.next_due, profile="clock"
)
def compare_wall_times(original: Function, daily_clock: DailyClock, after_ms: int) -> Any:
    """A time counts as future whenever the wall clock reads less, even in a repeated hour."""
    wall_ms = after_ms + get_offset_ms(daily_clock.zone, after_ms)
    day = (wall_ms - daily_clock.time_ms) // DAY_MS + 1
    due_ms = clock.due_on(daily_clock, day)
    return original(daily_clock, after_ms) if due_ms is None else Due(due_ms, day)


@register_mutant("gap-shifts", RecurringRule.GAP_FIRST_INSTANT, clock.next_due, profile="clock")
def shift_by_gap_length(_: Function, daily_clock: DailyClock, after_ms: int) -> Due:
    """A skipped time is delayed by the length of the gap, so 02:30 becomes 03:30."""

    def get_instants(day: int, window: DueWindow) -> list[int]:
        if window.kind != "gap":
            return [window.first]
        wall_ms = day * DAY_MS + daily_clock.time_ms
        return [wall_ms - get_offset_ms(daily_clock.zone, window.first - 1)]

    return _find_next_due(daily_clock, after_ms, get_instants)


@register_mutant("fold-takes-the-second", RecurringRule.FOLD_FIRST, clock.next_due, profile="clock")
def fire_at_second_occurrence(_: Function, daily_clock: DailyClock, after_ms: int) -> Due:
    """A repeated time is due at its second occurrence."""

    def get_instants(day: int, window: DueWindow) -> list[int]:
        return [window.last if window.kind == "fold" else window.first]

    return _find_next_due(daily_clock, after_ms, get_instants)
