"""Parses columns of timestamps.

A column in one common layout is converted in a few C loops. Any other column is parsed cell by
cell, which also gives each error its line.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import compress, repeat
from operator import sub
from typing import Any, NamedTuple

import msgspec

from onceward_fuzz.audit.instants import EPOCH, MILLISECOND, Instant, get_daily_offsets
from onceward_fuzz.audit.reading.batch import RowBatch, normalize_cells
from onceward_properties.oracle.calendar import resolve_wall_time

_WALL_EPOCH = EPOCH.replace(tzinfo=None)
# A missing time often turns into 1970, and 9999 stands for "never".
_FIRST_YEAR, _END_YEAR = "1971", "9000"
# From 2001 to 2286 a Unix time in seconds has ten digits, so the length gives the unit.
_UNITS_PER_SECOND_BY_LENGTH = {10: 1, 13: 10**3, 16: 10**6, 19: 10**9}
_UNIX_TIME = re.compile(r"[0-9]+([.,][0-9]*)?")
_DATE = re.compile(r" ?\d{4}-\d\d-\d\d ?")
_YEAR_FIRST = re.compile(
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)[T ]+(\d\d?)(:[\d:.,]+)"
    r" ?(?:([+-][\d:]+)(?: [A-Z]+)?|(Z|UTC|GMT))?",
    re.IGNORECASE,
)
_MIN_DATE_AND_TIME_CHARS = len("2025-01-01 00:00")


class AmbiguousInstant(timedelta):
    """The first occurrence of a local time that occurs twice. `second` is the other occurrence."""

    second: Instant


class TimestampParser(NamedTuple):
    """Parses the columns of `batch`.

    `zones` has each row's zone, for timestamps without an offset. `layout` is for strptime.
    `ambiguous_instants` collects the local times that were in a fold.
    """

    batch: RowBatch
    zones: Sequence[str]
    layout: str | None
    ambiguous_instants: list[AmbiguousInstant]

    def parse_instants(self, path: str, cells: list[str] | None) -> list[Any]:
        """Return an instant or None for each of `cells`, which are the values at `path`."""
        if not cells or not any(cells):
            return [None] * self.batch.row_count
        if not self.layout:
            with suppress(ValueError, TypeError):
                return self._parse_uniform_cells(cells, self.zones)
        cells = normalize_cells(cells)
        if not self.layout:
            with suppress(ValueError, TypeError):
                zones = list(compress(self.zones, cells))
                instants = iter(self._parse_uniform_cells(list(filter(None, cells)), zones))
                return [next(instants) if cell else None for cell in cells]
        return self.batch.parse_rows(partial(self._parse_cell, path), cells, self.zones)

    def parse_instants_or_days(self, path: str, cells: list[str] | None) -> list[Any]:
        """Return what `parse_instants` does, except that a date alone becomes a day (an int)."""
        if not cells or min(map(len, cells)) > 12 or not any(map(_DATE.fullmatch, cells)):
            return self.parse_instants(path, cells)
        are_dates = [bool(_DATE.fullmatch(cell)) for cell in cells]
        rows = zip(cells, are_dates, strict=True)
        cells = [f"{cell.strip()}T00:00:00Z" if is_date else cell for cell, is_date in rows]
        instants = zip(self.parse_instants(path, cells), are_dates, strict=True)
        return [instant.days if is_date else instant for instant, is_date in instants]

    def _parse_uniform_cells(self, cells: list[str], zones: Sequence[str]) -> list[Instant]:
        """Raise ValueError or TypeError unless all of `cells` have the same common layout."""
        if not cells:
            return []
        if _UNIX_TIME.fullmatch(cells[0]):
            return _parse_unix_times(cells)
        try:
            datetimes = msgspec.convert(cells, list[datetime])
        except ValueError:  # It reads only RFC 3339, which PostgreSQL's `+00` is not.
            if min(map(len, cells)) < _MIN_DATE_AND_TIME_CHARS:
                raise
            datetimes = list(map(datetime.fromisoformat, cells))
        is_this_century = "\n".join(["", *cells]).count("\n20") == len(cells)  # Faster than min.
        if not (is_this_century or _FIRST_YEAR <= min(cells) <= max(cells) < _END_YEAR):
            raise ValueError("a year is out of range")
        if datetimes[0].tzinfo:
            return list(map(sub, datetimes, repeat(EPOCH)))
        wall_times = map(sub, datetimes, repeat(_WALL_EPOCH))
        zone = zones[0]
        if not zone or zones.count(zone) < len(zones):
            return list(map(self._convert_wall_time, wall_times, zones, strict=True))
        offsets = get_daily_offsets(zone)
        return [
            self._convert_wall_time(wall_time, zone)
            if (offset := offsets[wall_time.days]) is None
            else wall_time - offset
            for wall_time in wall_times
        ]

    def _parse_cell(self, path: str, text: str, zone: str) -> Instant | None:
        if not text:
            return None
        try:
            parsed = parse_datetime(text, self.layout)
            if parsed.tzinfo:
                return parsed - EPOCH
            return self._convert_wall_time(parsed - _WALL_EPOCH, zone)
        except ValueError as error:
            raise ValueError(f"`{path}` {text[:60]!r} {error}") from None

    def _convert_wall_time(self, wall_time: timedelta, zone: str) -> Instant:
        if not zone:
            raise ValueError(
                "is ambiguous, as it has no UTC offset: give its zone with --log-zone or --zone"
            )
        if (offset := get_daily_offsets(zone)[wall_time.days]) is not None:
            return wall_time - offset
        wall_ms, remainder = divmod(wall_time, MILLISECOND)
        window = resolve_wall_time(zone, wall_ms)
        if window is None or window.kind == "gap":
            raise ValueError(
                f"does not occur in {zone}: add its UTC offset, or give --log-zone if it is in UTC"
            )
        first = window.first * MILLISECOND + remainder
        if window.kind == "plain":
            return first
        instant = AmbiguousInstant(first.days, first.seconds, first.microseconds)
        instant.second = window.last * MILLISECOND + remainder
        self.ambiguous_instants.append(instant)
        return instant


def parse_datetime(text: str, layout: str | None = None) -> datetime:
    """Parse `text` by the strptime `layout`, or else as ISO 8601 or a Unix time.

    Raise a ValueError whose message continues a sentence that starts with `text`.
    """
    parsed = _parse_any_layout(text, layout)
    if not _FIRST_YEAR <= f"{parsed.year:04}" < _END_YEAR:
        raise ValueError(f"is not between {_FIRST_YEAR} and {_END_YEAR}")
    return parsed


def _parse_any_layout(text: str, layout: str | None) -> datetime:
    if layout:
        with suppress(ValueError, re.error):
            return datetime.strptime(text, layout)
    if _UNIX_TIME.fullmatch(text):
        return EPOCH + _parse_unix_times([text.replace(",", ".")])[0]
    iso_text = text
    if parts := _YEAR_FIRST.fullmatch(text):
        year, month, day, hour, after_hour, offset, utc_name = parts.groups("")
        iso_text = f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{after_hour}{offset}{utc_name and 'Z'}"
    if re.search(r"[T ]\d\d", iso_text):  # A date alone would be read as midnight.
        with suppress(ValueError):
            return datetime.fromisoformat(iso_text)
    if re.fullmatch(r"[\d.,]+E\+?\d+", text, re.IGNORECASE):
        raise ValueError("may have been rounded by a spreadsheet: export the column as text")
    if layout:
        raise ValueError(f"does not match {layout!r}")
    if re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d", text):
        raise ValueError(
            "is ambiguous, as the day or the month may come first: "
            "give its layout, such as --timestamps '%d/%m/%Y %H:%M'"
        )
    raise ValueError(
        "is not a timestamp: write 2025-11-02T05:30:00Z or a Unix time, or give --timestamps"
    )


def _parse_unix_times(cells: list[str]) -> list[Instant]:
    if units_per_second := _UNITS_PER_SECOND_BY_LENGTH.get(len(cells[0].partition(".")[0])):
        seconds = [number / units_per_second for number in map(float, cells)]
        has_only_digits = "".join(cells).replace(".", "").isdecimal()
        if has_only_digits and min(seconds) >= 1e9 and max(seconds) < 1e10:
            return msgspec.convert(seconds, list[timedelta], strict=False)
    raise ValueError("is not a Unix time from 2001 to 2286, in s, ms, µs or ns")
