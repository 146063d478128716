"""Civil time: when a daily schedule is due.

One definition covers every change of UTC offset. Day D is due at the first instant at which the
zone's wall clock reads D + time or later, provided that D occurs at all. It follows that:

- a time inside a gap (the clock skips forward) is due when the gap ends, even if that is midnight;
- a time inside a fold (the clock repeats an interval) is due at its first occurrence;
- a day that the zone skipped entirely is never due.

An instant is a count of milliseconds since the Unix epoch. A wall time is an instant plus the
zone's UTC offset. A day number is a wall time divided by `DAY_MS`, so day 0 is 1970-01-01.
"""

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from difflib import get_close_matches
from functools import partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

from onceward.contracts import ensure, require
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS, get_zone_names, load_zone

_EPOCH = datetime(1970, 1, 1)
_MILLISECOND = timedelta(milliseconds=1)
_SECOND_MS = 1000
_TIME_PATTERN = re.compile(r"([01][0-9]|2[0-3]):[0-5][0-9]")


class BadClock(ValueError):
    """The `time` or the `zone` of a `DailyClock` is invalid."""


@dataclass(frozen=True)
class DailyClock:
    """A `time` of day, written HH:MM, in the IANA time zone named `zone`.

    The constructor raises `BadClock` if either is invalid.
    """

    time: str
    zone: str

    def __post_init__(self) -> None:
        if not _TIME_PATTERN.fullmatch(self.time):
            raise BadClock(f"{self.time!r} is not a time of day: write HH:MM, 00:00 to 23:59")
        if self.zone not in get_zone_names():
            raise BadClock(f"{self.zone!r} is not a time zone: {_suggest_zone(self.zone)}")

    @property
    def time_ms(self) -> int:
        """`time` in milliseconds after midnight."""
        hours, minutes = self.time.split(":")
        return int(hours) * HOUR_MS + int(minutes) * MINUTE_MS


class Due(NamedTuple):
    """The instant `at` which the day numbered `day` is due."""

    at: int
    day: int

    @property
    def date(self) -> date:
        """`day` as a calendar date."""
        return get_civil_date(self.day)


def get_civil_date(day: int) -> date:
    """Return the calendar date of the day numbered `day`."""
    return _EPOCH.date() + timedelta(days=day)


def get_day_number(civil_date: date) -> int:
    """Return the number of days from 1970-01-01 to `civil_date`."""
    return civil_date.toordinal() - _EPOCH.toordinal()


def next_due(clock: DailyClock, after_ms: int) -> Due:
    """Return the first due instant of `clock` that is later than `after_ms`, with its day."""
    wall_ms = after_ms + _get_offset_at_instant(load_zone(clock.zone), after_ms)
    day = (wall_ms - clock.time_ms) // DAY_MS + 1
    # That day may have been skipped. Inside a fold it may also have been due already, although
    # the wall clock now reads an earlier time.
    while (due_ms := due_on(clock, day)) is None or due_ms <= after_ms:
        day += 1
    return Due(due_ms, day)


def latest_due(clock: DailyClock, now_ms: int) -> Due:
    """Return the last due instant of `clock` that is not later than `now_ms`, with its day.

    The result never decreases as `now_ms` increases, even inside a fold that spans midnight.
    """
    day = next_due(clock, now_ms).day - 1
    while (due_ms := due_on(clock, day)) is None:
        day -= 1
    return Due(due_ms, day)


def due_on(clock: DailyClock, day: int) -> int | None:
    """Return the instant at which `clock` is due on `day`, or None if its zone skipped that day."""
    return _resolve_wall_time(load_zone(clock.zone), day * DAY_MS + clock.time_ms)


@require(
    lambda wall_ms, gap_ms, old_offset_ms, new_offset_ms: (
        gap_ms + old_offset_ms <= wall_ms < gap_ms + new_offset_ms
    ),
    "the gap skips wall_ms",
)
@ensure(lambda result, gap_ms: result is None or result == gap_ms, RecurringRule.CIVIL_TIME)
def resolve_gap(wall_ms: int, gap_ms: int, old_offset_ms: int, new_offset_ms: int) -> int | None:
    """Return the instant at which the skipped wall time `wall_ms` is due.

    At the instant `gap_ms`, the UTC offset rose from `old_offset_ms` to `new_offset_ms`. The
    result is that instant, or None if the gap covers the whole day that contains `wall_ms`.
    """
    day_start_ms = wall_ms - wall_ms % DAY_MS
    day_end_ms = day_start_ms + DAY_MS
    if gap_ms + old_offset_ms <= day_start_ms and day_end_ms <= gap_ms + new_offset_ms:
        return None
    return gap_ms


def _resolve_wall_time(zone: ZoneInfo, wall_ms: int) -> int | None:
    """Return the instant at which `wall_ms` is due in `zone`, or None if its day was skipped."""
    old_offset_ms = _get_offset_of_wall_time(zone, wall_ms)
    instant_ms = wall_ms - old_offset_ms
    new_offset_ms = _get_offset_at_instant(zone, instant_ms)
    if new_offset_ms == old_offset_ms:
        return instant_ms
    gap_ms = _find_gap_start(zone, wall_ms, old_offset_ms, new_offset_ms)
    return resolve_gap(wall_ms, gap_ms, old_offset_ms, new_offset_ms)


def _find_gap_start(zone: ZoneInfo, wall_ms: int, old_offset_ms: int, new_offset_ms: int) -> int:
    """Return the instant of the transition that skips `wall_ms`, by binary search over seconds."""
    candidates = range(wall_ms - new_offset_ms, wall_ms - old_offset_ms + 1, _SECOND_MS)
    index = bisect_left(candidates, new_offset_ms, key=partial(_get_offset_at_instant, zone))
    return candidates[index]


def _get_offset_of_wall_time(zone: ZoneInfo, wall_ms: int) -> int:
    """Return the UTC offset of `wall_ms`. In a gap or a fold, it is the one before the change."""
    # `utcoffset` reads only the date and the time of its argument, and not its zone.
    offset = zone.utcoffset(datetime.fromtimestamp(wall_ms // _SECOND_MS, UTC))
    assert offset is not None
    return offset // _MILLISECOND


def _get_offset_at_instant(zone: ZoneInfo, instant_ms: int) -> int:
    offset = zone.utcoffset(datetime.fromtimestamp(instant_ms // _SECOND_MS, zone))
    assert offset is not None
    return offset // _MILLISECOND


def _suggest_zone(name: str) -> str:
    """Return advice for the unknown zone `name`, with the nearest city or zone name if any."""
    zones = sorted(get_zone_names(), reverse=True)
    zone_by_spelling = {zone.rpartition("/")[2].lower(): zone for zone in zones}
    zone_by_spelling |= {zone.lower(): zone for zone in zones}
    matches = get_close_matches(name[:64].lower().replace(" ", "_"), zone_by_spelling, n=1)
    if not matches:
        return "write one like Europe/Paris"
    return f"did you mean {zone_by_spelling[matches[0]]}?"
