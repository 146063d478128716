"""The reference's clock against a brute-force search, at every transition of every zone.

The proofs replace the zone database with a stub, and this check covers the real lookups. It shares
no code with the reference or with the oracle's calendar: it reads the wall clock at every instant
that could be due, and takes the first at which the daily time has been reached.

Instants and wall times are in seconds here, unless a name ends in `_ms`.
"""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime
from importlib.resources import files
from itertools import accumulate
from typing import NamedTuple

from onceward import clock
from onceward_spec.zones import get_zone_names, load_zone

_MINUTE_S, _DAY_S = 60, 86_400
_CHECKED_INSTANTS = range(
    0, 2_145_916_800, _DAY_S
)  # Each midnight UTC from 1970 to the end of 2037.


class ZoneCheckResult(NamedTuple):
    """How much of a zone was checked, or else its first `mismatch`."""

    zone_count: int = 0
    transition_count: int = 0
    query_count: int = 0
    mismatch: str | None = None


class _ClockQuery(NamedTuple):
    """A call of `due_on` for `day`, or of `next_due` for `after_ms`, and its correct result."""

    daily_time: int
    day: int | None
    after_ms: int
    expected_ms: int | None


def group_identical_zones() -> list[list[str]]:
    """Return every zone name, grouped so that the names in a group have the same zone file."""
    names_by_contents: dict[bytes, list[str]] = {}
    for name in sorted(get_zone_names()):
        contents = files("tzdata").joinpath(f"zoneinfo/{name}").read_bytes()
        names_by_contents.setdefault(contents, []).append(name)
    return list(names_by_contents.values())


def check_zone(names: list[str]) -> ZoneCheckResult:
    """Check the clock at every transition of the zone that all of `names` refer to."""
    zone, query_count = names[0], 0
    transitions = list(_find_transitions(zone))
    for transition in transitions:
        for query in _generate_queries(zone, transition):
            query_count += 1
            hours, minutes = divmod(query.daily_time // _MINUTE_S, 60)
            daily = clock.DailyClock(f"{hours:02}:{minutes:02}", zone)
            if query.day is None:
                actual_ms: int | None = clock.next_due(daily, query.after_ms).at
            else:
                actual_ms = clock.due_on(daily, query.day)
            if actual_ms != query.expected_ms:
                asked = f"after {query.after_ms}" if query.day is None else f"on day {query.day}"
                mismatch = f"{daily.time} {zone} {asked} gives {actual_ms}, not {query.expected_ms}"
                return ZoneCheckResult(mismatch=mismatch)
    return ZoneCheckResult(len(names), len(transitions), query_count)


def _get_offset(zone: str, instant: int) -> int:
    offset = datetime.fromtimestamp(instant, load_zone(zone)).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def _find_transitions(zone: str) -> Iterator[int]:
    """Yield the instant of each transition. No zone has had two within a day since 1970."""
    old_offset = _get_offset(zone, _CHECKED_INSTANTS[0])
    for start in _CHECKED_INSTANTS:
        new_offset = _get_offset(zone, start + _DAY_S)
        if new_offset != old_offset:
            instants = range(start, start + _DAY_S + 1)
            index = bisect_left(instants, True, key=lambda at: _get_offset(zone, at) == new_offset)
            yield instants[index]
        old_offset = new_offset


def _generate_queries(zone: str, transition: int) -> Iterator[_ClockQuery]:
    old_offset, new_offset = _get_offset(zone, transition - 1), _get_offset(zone, transition)
    edges = transition + old_offset, transition + new_offset
    near_edges = [edge + delta for edge in edges for delta in (-_MINUTE_S, 0, _MINUTE_S)]
    chosen_wall_times = *near_edges, sum(edges) // 2, 0, -_MINUTE_S
    daily_times = {wall_time % _DAY_S // _MINUTE_S * _MINUTE_S for wall_time in chosen_wall_times}
    days = range(min(edges) // _DAY_S - 1, max(edges) // _DAY_S + 3)

    # A due instant is either the transition, or a daily time under one of the nearby offsets.
    offsets = {old_offset, new_offset}
    offsets |= {
        _get_offset(zone, transition - 3 * _DAY_S),
        _get_offset(zone, transition + 4 * _DAY_S),
    }
    due_wall_times = [day * _DAY_S + daily_time for day in days for daily_time in daily_times]
    candidates = {wall_time - offset for wall_time in due_wall_times for offset in offsets}
    instants = sorted({transition - 1, transition, *candidates})
    wall_times = [instant + _get_offset(zone, instant) for instant in instants]
    occurring_days = {wall_time // _DAY_S for wall_time in wall_times}
    highest_wall_times = list(accumulate(wall_times, max))

    for daily_time in daily_times:
        due_ms_by_day = {
            day: instants[bisect_left(highest_wall_times, day * _DAY_S + daily_time)] * 1000
            for day in days
            if day in occurring_days
        }
        for day in days:
            yield _ClockQuery(daily_time, day, 0, due_ms_by_day.get(day))
        for after_ms in (transition * 1000 - 1, transition * 1000, *due_ms_by_day.values()):
            if later := [due_ms for due_ms in due_ms_by_day.values() if due_ms > after_ms]:
                yield _ClockQuery(daily_time, None, after_ms, later[0])
