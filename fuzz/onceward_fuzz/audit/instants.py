"""Instants as the audit holds them, and their conversion to and from local time.

An instant is a timedelta since the Unix epoch. It is exact, and Python builds one from a datetime
several times faster than it builds a number, which matters for a million rows.
"""

from datetime import UTC, datetime, timedelta
from functools import cache

from onceward_properties.oracle import calendar
from onceward_spec.zones import DAY_MS, load_zone

Instant = timedelta
ZERO = timedelta(0)
MILLISECOND = timedelta(milliseconds=1)
SECOND = timedelta(seconds=1)
MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class DailyOffsets(dict[int, timedelta | None]):
    """A zone's UTC offset by local day, or None for a day that has a gap or a fold."""

    def __init__(self, zone: str) -> None:
        self._zone = zone

    def __missing__(self, day: int) -> timedelta | None:
        self[day] = offset = self._find_offset(day * DAY_MS)
        return offset

    def _find_offset(self, midnight_ms: int) -> timedelta | None:
        start_ms = midnight_ms - 2 * DAY_MS
        offset_ms = calendar.get_offset_ms(self._zone, start_ms)
        for at, old_ms, new_ms in calendar.get_transitions(
            self._zone, start_ms, midnight_ms + 2 * DAY_MS
        ):
            if at + max(old_ms, new_ms) <= midnight_ms:
                offset_ms = new_ms
            elif at + min(old_ms, new_ms) < midnight_ms + DAY_MS:
                return None
        return offset_ms * MILLISECOND


get_daily_offsets = cache(DailyOffsets)


def get_local_time(at: Instant, zone: str) -> datetime:
    """Return the instant `at` as a datetime in `zone`."""
    return (EPOCH + at).astimezone(load_zone(zone))


def convert_to_wall_time(at: Instant, zone: str) -> timedelta:
    """Return the time since 1970-01-01 00:00 that the clocks of `zone` show at the instant `at`."""
    return at + (get_local_time(at, zone).utcoffset() or ZERO)


def format_instant(at: Instant, zone: str = "UTC") -> str:
    """Format the instant `at` in `zone`, to the second."""
    local = get_local_time(at, zone)
    return f"{local.isoformat(' ')[:19]} {local.tzname()}"


def format_timedelta(duration: timedelta) -> str:
    """Format `duration`, rounded to a second, in its two largest units."""
    return calendar.format_duration(round(duration / SECOND) * 1000)
