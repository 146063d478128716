"""The slots of a cron expression or a fixed interval.

A slot is one occasion on which a schedule is due. For a cron expression it is a wall time that the
expression matches. cronsim parses the expression and enumerates those wall times, but it is never
given a zone: `calendar.resolve_wall_time` decides what a gap or a fold does to each of them.

A slot at a fixed hour follows the same rule as a civil day: it is due exactly once, at an instant
of its due window. Slots whose windows share an instant, such as 02:00 and 03:00 across a gap, may
share one run. If the hour is a wildcard, a slot inside a gap or a fold is optional: it may be
skipped, and in a fold it may be due at both occurrences.
"""

from bisect import bisect_left, bisect_right
from calendar import isleap
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from onceward_properties.oracle.calendar import (
    DueWindow,
    get_date,
    get_offset_ms,
    resolve_wall_time,
)
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS

EVERY_DAY = "* * *"
MAX_EXPRESSION_LENGTH = 1000
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_YEAR_RANGE = range(2, 9999)
# One year for each of the 14 calendars, by whether it is a leap year and the weekday of 1 January.
_SAMPLE_YEARS = {(isleap(year), date(year, 1, 1).weekday()): year for year in range(2001, 2029)}


class InvalidCronError(ValueError):
    """The text is not a five-field cron expression that matches some date."""


class Slot(NamedTuple):
    """One occasion on which a schedule is due. `wall_ms` identifies it within the schedule."""

    wall_ms: int
    window: DueWindow
    is_optional: bool = False


@dataclass(frozen=True, slots=True)
class CronSchedule:
    """A schedule that is due at each of `times_ms` on every day that `day_fields` matches.

    `times_ms` holds sorted milliseconds since midnight. `day_fields` is the last three fields of a
    cron expression: day of month, month and day of week.
    """

    times_ms: tuple[int, ...]
    day_fields: str
    zone: str
    has_wildcard_hour: bool = False

    def iter_slots_after(self, at: int) -> Iterator[Slot]:
        """Yield, in order, the slots whose due window opens later than the instant `at`."""
        # Every wall time before the one at `at` has already occurred or been skipped.
        slots = self.iter_slots_from_wall_time(at + get_offset_ms(self.zone, at))
        return (slot for slot in slots if slot.window.first > at)

    def iter_slots_from_wall_time(self, wall_ms: int) -> Iterator[Slot]:
        """Yield, in order, the slots at or after the wall time `wall_ms`."""
        for day in self.iter_days(wall_ms // DAY_MS, step=1):
            first_index = bisect_left(self.times_ms, wall_ms - day * DAY_MS)
            for time_ms in self.times_ms[first_index:]:
                if slot := self.resolve_slot(day * DAY_MS + time_ms):
                    yield slot

    def iter_slots_before(self, at: int) -> Iterator[Slot]:
        """Yield, latest first, the slots whose due window has opened by the instant `at`."""
        # After a fold begins its second pass, later wall times than the present one have occurred.
        wall_ms = at + max(get_offset_ms(self.zone, at), get_offset_ms(self.zone, at - DAY_MS))
        for day in self.iter_days(wall_ms // DAY_MS, step=-1):
            end_index = bisect_right(self.times_ms, wall_ms - day * DAY_MS)
            for time_ms in reversed(self.times_ms[:end_index]):
                slot = self.resolve_slot(day * DAY_MS + time_ms)
                if slot and slot.window.first <= at:
                    yield slot

    def count_wall_times(self, start_wall_ms: int, end_wall_ms: int) -> int:
        """Count the matching wall times from `start_wall_ms` up to but excluding `end_wall_ms`."""
        first_year, last_year = (get_date(ms // DAY_MS).year for ms in (start_wall_ms, end_wall_ms))
        whole_year_count = sum(
            len(_get_matching_days(self.day_fields, year)[1]) * len(self.times_ms)
            for year in range(first_year, last_year)
        )
        return (
            whole_year_count
            - self._count_earlier_in_year(start_wall_ms)
            + self._count_earlier_in_year(end_wall_ms)
        )

    def _count_earlier_in_year(self, wall_ms: int) -> int:
        day, time_ms = divmod(wall_ms, DAY_MS)
        new_year_day, day_offsets = _get_matching_days(self.day_fields, get_date(day).year)
        count = bisect_left(day_offsets, day - new_year_day) * len(self.times_ms)
        if day - new_year_day in day_offsets:
            count += bisect_left(self.times_ms, time_ms)
        return count

    def resolve_slot(self, wall_ms: int) -> Slot | None:
        """Return the slot at the wall time `wall_ms`, or None if the zone skipped that day."""
        window = resolve_wall_time(self.zone, wall_ms)
        return window and Slot(wall_ms, window, self.has_wildcard_hour and window.kind != "plain")

    def iter_days(self, first_day: int, step: int = 1) -> Iterator[int]:
        """Yield the matching days from `first_day` on, forwards if `step` is 1, else backwards."""
        year = get_date(first_day).year
        while year in _YEAR_RANGE:
            new_year_day, day_offsets = _get_matching_days(self.day_fields, year)
            if step == 1:
                remaining = day_offsets[bisect_left(day_offsets, first_day - new_year_day) :]
            else:
                remaining = day_offsets[: bisect_right(day_offsets, first_day - new_year_day)][::-1]
            for day_offset in remaining:
                yield new_year_day + day_offset
            year += step


@dataclass(frozen=True, slots=True)
class IntervalSchedule:
    """A schedule that is due every `period_ms` of elapsed time, including at `anchor_ms`.

    No zone affects it, so it has no gaps or folds.
    """

    period_ms: int
    anchor_ms: int = 0

    def get_latest_instant(self, at: int) -> int:
        """Return the instant of the latest slot that is due by the instant `at`."""
        return at - (at - self.anchor_ms) % self.period_ms


@lru_cache(maxsize=1024)
def parse_cron(expression: str, zone: str) -> CronSchedule:
    """Return the schedule of the five-field cron `expression` in `zone`.

    Macros such as `@daily` are accepted. The hour is a wildcard if its field starts with `*` or
    matches all 24 hours. Raise InvalidCronError if `expression` is not valid.
    """
    fields = _MACROS.get(expression.strip().lower(), expression).split()
    problem = f"{expression[:80]!r} is not a cron expression"
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise InvalidCronError(f"{problem}: it has over {MAX_EXPRESSION_LENGTH} characters")
    if len(fields) != 5:
        raise InvalidCronError(
            f"{problem}: expected 5 fields (minute, hour, day of month, month, day of week), "
            f"found {len(fields)}"
        )
    try:
        next(CronSim(" ".join(fields), datetime(2001, 1, 1)))
    except CronSimError as error:
        raise InvalidCronError(f"{problem}: {str(error).lower()}") from None
    except StopIteration:
        raise InvalidCronError(f"{problem}: it matches no date") from None
    minute_field, hour_field, *day_fields = fields
    midnight = datetime(2001, 1, 1)
    times = _enumerate_wall_times(
        f"{minute_field} {hour_field} {EVERY_DAY}", midnight, midnight + timedelta(days=1)
    )
    return CronSchedule(
        times_ms=tuple(time.hour * HOUR_MS + time.minute * MINUTE_MS for time in times),
        day_fields=" ".join(day_fields),
        zone=zone,
        has_wildcard_hour=hour_field.startswith("*") or len({time.hour for time in times}) == 24,
    )


def _enumerate_wall_times(expression: str, start: datetime, end: datetime) -> list[datetime]:
    wall_times = CronSim(expression, start - timedelta(seconds=1))
    return list(takewhile(lambda wall_time: wall_time < end, wall_times))


def _get_matching_days(day_fields: str, year: int) -> tuple[int, tuple[int, ...]]:
    """Return 1 January of `year` as a day, and the offsets from it of the days that match."""
    new_year = date(year, 1, 1)
    sample_year = _SAMPLE_YEARS[isleap(year), new_year.weekday()]
    return new_year.toordinal() - _EPOCH_ORDINAL, _enumerate_day_offsets(day_fields, sample_year)


@lru_cache(maxsize=4096)
def _enumerate_day_offsets(day_fields: str, year: int) -> tuple[int, ...]:
    start, end = datetime(year, 1, 1), datetime(year + 1, 1, 1)
    if day_fields == EVERY_DAY:
        return tuple(range((end - start).days))
    midnights = _enumerate_wall_times(f"0 0 {day_fields}", start, end)
    return tuple((midnight - start).days for midnight in midnights)
