"""Next-due cases around the zone transitions on which all recent time zone databases agree."""

from collections.abc import Iterator

from msgspec import Struct

from onceward import DailyClock, next_due
from onceward_properties.clock import zone_transitions
from onceward_properties.oracle import calendar
from onceward_properties.oracle.calendar import ZoneTransition
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS

_YEAR_START_MS = calendar.parse_day("2017-01-01") * DAY_MS


class CivilCase(Struct):
    """A query for the next due instant of `time` in `zone` later than `after`, and its answers."""

    time: str
    zone: str
    after: int
    at: int  # The reference's answer.
    day: str
    kind: str  # "plain", "gap" or "fold".
    latest: int  # In a gap, any instant up to this one conforms. In a fold, this one also does.
    then: int | None  # In a fold: the next answer once the day has been due, even inside the fold.


def generate_civil_cases() -> Iterator[CivilCase]:
    """Yield cases for the days around each transition, at each time of day that is near it."""
    for zone, transition in _list_transitions():
        for time in _get_times_near(transition):
            after = transition.at - 2 * DAY_MS
            while after < transition.at + DAY_MS:
                case = _build_case(time, zone, after)
                yield case
                if case.kind != "plain":
                    yield _build_case(time, zone, case.at - 1)
                after = case.latest  # Before this, the next answer is implementation-defined.


def _list_transitions() -> Iterator[tuple[str, ZoneTransition]]:
    for zone in zone_transitions.STABLE_ZONES:
        transitions = calendar.get_transitions(zone, _YEAR_START_MS, _YEAR_START_MS + 365 * DAY_MS)
        for transition in transitions or [ZoneTransition(_YEAR_START_MS, 0, 0)]:
            yield zone, transition
    for zone, date in zone_transitions.STABLE_IRREGULAR_TRANSITIONS:
        yield zone, zone_transitions.find_transition_near(zone, date)


def _get_times_near(transition: ZoneTransition) -> list[str]:
    """Return midnight, noon, and the edges and the middle of the gap or fold of `transition`."""
    offsets_ms = sorted((transition.old_offset_ms, transition.new_offset_ms))
    start, end = (transition.at + offset_ms for offset_ms in offsets_ms)
    edges = (start - MINUTE_MS, start, (start + end) // 2, end - MINUTE_MS, end)
    return sorted(set(map(calendar.format_time_of_day, (*edges, 0, 12 * HOUR_MS))))


def _build_case(time: str, zone: str, after: int) -> CivilCase:
    due = next_due(DailyClock(time, zone), after)
    day, window = calendar.get_first_day_after(time, zone, after)
    if (due.day, due.at) != (day, window.first):
        raise RuntimeError(f"the reference and the oracle disagree on {time} {zone} after {after}")
    following = _build_case(time, zone, window.last).at if window.kind == "fold" else None
    date = calendar.format_day(day)
    return CivilCase(time, zone, after, due.at, date, window.kind, window.last, following)
