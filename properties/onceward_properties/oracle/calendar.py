"""The oracle's calendar: the instants at which a wall time in a zone may be due.

It shares no logic with the reference. The reference converts wall times to instants, which is
ambiguous around a change of UTC offset. This module only converts instants to wall times, which is
never ambiguous. It finds the zone's transitions by bisection, and then compares a wall time with
the wall times on either side of each transition.

An instant is Unix milliseconds. A wall time is milliseconds since 1970-01-01 00:00 on the zone's
own clocks. A day is a count of days since 1970-01-01. A gap is the range of wall times that a
transition skips, and a fold is the range that it repeats.
"""

from bisect import bisect_left
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple

from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS, load_zone

_EPOCH_DATE = date(1970, 1, 1)
_CACHE_BLOCK_MS = 32 * DAY_MS


class ZoneTransition(NamedTuple):
    """A change of a zone's UTC offset at the instant `at`."""

    at: int
    old_offset_ms: int
    new_offset_ms: int


class DueWindow(NamedTuple):
    """The instants at which one wall time may be due.

    A plain wall time has one instant, so `first == last`. In a gap, `first` is the end of the gap
    and `last` is one gap's length later. In a fold, they are the two occurrences.
    """

    first: int
    last: int
    kind: Literal["plain", "gap", "fold"]

    def allows(self, at: int) -> bool:
        """Return whether a conforming implementation may be due at the instant `at`."""
        if self.kind == "gap":
            return self.first <= at <= self.last
        return at in (self.first, self.last)


def get_offset_ms(zone: str, at: int) -> int:
    """Return the milliseconds by which `zone` is ahead of UTC at the instant `at`."""
    zone_info = load_zone(zone)
    offset = zone_info.utcoffset(datetime.fromtimestamp(at // 1000, zone_info))
    assert offset is not None
    return int(offset.total_seconds()) * 1000


def get_wall_ms(time: str, day: int) -> int:
    """Return the wall time of `time` ("HH:MM") on `day`."""
    return day * DAY_MS + int(time[:2]) * HOUR_MS + int(time[3:]) * MINUTE_MS


def get_transitions(zone: str, start: int, end: int) -> list[ZoneTransition]:
    """Return the transitions of `zone` from the instant `start` to `end` inclusive, in order."""
    return [
        transition
        for block_index in range(start // _CACHE_BLOCK_MS, end // _CACHE_BLOCK_MS + 1)
        for transition in _find_block_transitions(zone, block_index)
        if start <= transition.at <= end
    ]


@lru_cache(maxsize=65_536)
def _find_block_transitions(zone: str, block_index: int) -> tuple[ZoneTransition, ...]:
    # One probe a day is enough: no zone has changed its offset twice within a day since 1970.
    transitions = []
    block_start = block_index * _CACHE_BLOCK_MS - 1000
    old_offset_ms = get_offset_ms(zone, block_start)
    for day_start in range(block_start, block_start + _CACHE_BLOCK_MS, DAY_MS):
        new_offset_ms = get_offset_ms(zone, day_start + DAY_MS)
        if new_offset_ms != old_offset_ms:
            seconds = range(day_start, day_start + DAY_MS + 1, 1000)
            index = bisect_left(
                seconds, True, key=lambda at: get_offset_ms(zone, at) == new_offset_ms
            )
            transitions.append(ZoneTransition(seconds[index], old_offset_ms, new_offset_ms))
            old_offset_ms = new_offset_ms
    return tuple(transitions)


def resolve_wall_time(zone: str, wall_ms: int) -> DueWindow | None:
    """Return when `wall_ms` may be due in `zone`, or None if the zone skipped its whole day."""
    midnight_ms = wall_ms - wall_ms % DAY_MS
    nearby_transitions = get_transitions(zone, wall_ms - 2 * DAY_MS, wall_ms + 2 * DAY_MS)
    for at, old_offset_ms, new_offset_ms in nearby_transitions:
        # At the instant `at`, the zone's clocks jump from one of these wall times to the other.
        old_wall_ms, new_wall_ms = at + old_offset_ms, at + new_offset_ms
        if old_wall_ms <= midnight_ms and midnight_ms + DAY_MS <= new_wall_ms:
            return None
        if old_wall_ms <= wall_ms < new_wall_ms:
            return DueWindow(at, at + new_offset_ms - old_offset_ms, "gap")
        if new_wall_ms <= wall_ms < old_wall_ms:
            return DueWindow(wall_ms - old_offset_ms, wall_ms - new_offset_ms, "fold")
        if wall_ms < old_wall_ms:
            return DueWindow(wall_ms - old_offset_ms, wall_ms - old_offset_ms, "plain")
    at = wall_ms - get_offset_ms(zone, wall_ms + 2 * DAY_MS)
    return DueWindow(at, at, "plain")


@lru_cache(maxsize=65_536)
def get_due_window(time: str, zone: str, day: int) -> DueWindow | None:
    """Return when `time` ("HH:MM") on `day` may be due, or None if `zone` skipped that day."""
    return resolve_wall_time(zone, get_wall_ms(time, day))


@lru_cache(maxsize=4096)
def get_following_day(time: str, zone: str, day: int) -> tuple[int, DueWindow]:
    """Return the first day after `day` that occurs in `zone`, with its due window for `time`."""
    while (window := get_due_window(time, zone, day + 1)) is None:
        day += 1
    return day + 1, window


def get_first_day_after(time: str, zone: str, at: int) -> tuple[int, DueWindow]:
    """Return the first day whose due window opens later than the instant `at`, with that window."""
    day, window = get_following_day(time, zone, at // DAY_MS - 2)
    while window.first <= at:
        day, window = get_following_day(time, zone, day)
    return day, window


def parse_day(iso: str) -> int:
    """Return the day that `iso` ("YYYY-MM-DD") names."""
    return (date.fromisoformat(iso) - _EPOCH_DATE).days


def get_date(day: int) -> date:
    """Return `day` as a date."""
    return _EPOCH_DATE + timedelta(days=day)


def format_day(day: int) -> str:
    """Format `day` as YYYY-MM-DD."""
    return get_date(day).isoformat()


def format_time_of_day(wall_ms: int) -> str:
    """Format the time of day of `wall_ms` as HH:MM."""
    hours, remainder_ms = divmod(wall_ms % DAY_MS, HOUR_MS)
    return f"{hours:02}:{remainder_ms // MINUTE_MS:02}"


def format_local_time(zone: str, at: int) -> str:
    """Format the instant `at` in `zone`, with seconds and milliseconds only if they are not 0."""
    if not 0 <= at < 10**14:
        return f"Unix millisecond {at}"
    local = datetime.fromtimestamp(at // 1000, load_zone(zone))
    fraction = f".{at % 1000:03}" if at % 1000 else ""
    seconds = f":{local:%S}{fraction}" if at % MINUTE_MS else ""
    return f"{local:%a %d %b %H:%M}{seconds} {local:%Z}"


def format_duration(duration_ms: int) -> str:
    """Format `duration_ms` in its two largest nonzero units, such as "1 h 30 min"."""
    units = (("d", DAY_MS), ("h", HOUR_MS), ("min", MINUTE_MS), ("s", 1000), ("ms", 1))
    parts = []
    for unit_name, unit_ms in units:
        count, duration_ms = divmod(duration_ms, unit_ms)
        if count:
            parts.append(f"{count} {unit_name}")
    return " ".join(parts[:2]) or "0 s"
