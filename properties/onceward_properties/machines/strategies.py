"""Hypothesis strategies for zones, offset transitions, IDs, texts and fault positions.

Every value is built from Hypothesis's own draws, so it shrinks: to UTC, to a plain ID, to an empty
text, to the first port call. Values are plain dicts, strings and numbers, so that the steps of a
failure run as they are printed.
"""

from datetime import UTC, datetime
from functools import cache
from string import ascii_letters, digits
from typing import TypedDict

from hypothesis import strategies as st

from onceward_properties.clock import zone_transitions
from onceward_properties.oracle.calendar import (
    ZoneTransition,
    format_time_of_day,
    get_transitions,
    parse_day,
)
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS

MAX_ID_LENGTH = 100
_MINUTES_PER_DAY = DAY_MS // MINUTE_MS
_PLAIN_CALENDAR: Calendar = {"zone": "UTC", "time": "07:00", "start": "2018-06-04T12:00+00:00"}
# Substitution patterns, quotes and separators of common languages and formats.
_SPECIAL_TOKENS = ("$&", "$1", "${x}", "{0}", "%s", '"', "'", "\\", "\n", "</x>", "é", "日", "😀")


class Calendar(TypedDict):
    """A schedule that is due daily at `time` in `zone`, and the ISO 8601 instant of its `start`."""

    zone: str
    time: str
    start: str


def parse_start_ms(calendar: Calendar) -> int:
    """Return the start of `calendar` in Unix milliseconds."""
    return int(datetime.fromisoformat(calendar["start"]).timestamp()) * 1000


@cache
def _get_stable_transitions(zone: str) -> list[tuple[str, ZoneTransition]]:
    years = zone_transitions.STABLE_YEARS
    start_ms, end_ms = (parse_day(f"{year}-01-01") * DAY_MS for year in (years.start, years.stop))
    return [(zone, transition) for transition in get_transitions(zone, start_ms, end_ms)]


@st.composite
def transitions(draw: st.DrawFn) -> tuple[str, ZoneTransition]:
    """A zone and one change of its offset, on which all recent time zone databases agree."""
    zones = [zone for zone in zone_transitions.STABLE_ZONES if _get_stable_transitions(zone)]
    choice = draw(st.sampled_from([*zones, *zone_transitions.STABLE_IRREGULAR_TRANSITIONS]))
    if isinstance(choice, str):
        return draw(st.sampled_from(_get_stable_transitions(choice)))
    zone, date = choice
    return zone, zone_transitions.find_transition_near(zone, date)


times_of_day = st.integers(0, _MINUTES_PER_DAY - 1).map(lambda m: format_time_of_day(m * MINUTE_MS))


def times_near(transition: ZoneTransition) -> st.SearchStrategy[str]:
    """Mostly a time of day in, or at the edge of, the gap or the fold of `transition`."""
    low_offset_ms, high_offset_ms = sorted((transition.old_offset_ms, transition.new_offset_ms))
    first_wall_ms = transition.at + low_offset_ms
    length_minutes = (high_offset_ms - low_offset_ms) // MINUTE_MS
    inside = st.integers(0, length_minutes - 1)
    edges = st.sampled_from((0, length_minutes - 1, length_minutes, -1))
    minutes = st.one_of(inside, edges, st.integers(0, _MINUTES_PER_DAY - 1))
    return minutes.map(lambda minute: format_time_of_day(first_wall_ms + minute * MINUTE_MS))


@st.composite
def transition_calendars(draw: st.DrawFn) -> Calendar:
    """A calendar that starts up to three days before a change of its zone's offset."""
    zone, transition = draw(transitions())
    lead_hours = draw(st.sampled_from((5, 14, 29, 53)))
    start = datetime.fromtimestamp((transition.at - lead_hours * HOUR_MS) // 1000, UTC)
    time = draw(times_near(transition))
    return {"zone": zone, "time": time, "start": start.isoformat(timespec="minutes")}


@st.composite
def calendars(draw: st.DrawFn) -> Calendar:
    """A calendar that is near a transition most of the time, and that shrinks to a day in UTC."""
    return draw(transition_calendars()) if draw(st.integers(0, 7)) else _PLAIN_CALENDAR


identifiers = st.one_of(
    st.text(ascii_letters + digits + "_-", min_size=3, max_size=MAX_ID_LENGTH),
    st.sampled_from(("__proto__", "constructor", "null", "000", "x" * MAX_ID_LENGTH)),
)


def texts(max_size: int) -> st.SearchStrategy[str]:
    """A text of up to `max_size` characters, with tokens that break naive string handling."""
    printable = st.characters(categories=("L", "N", "P", "S"))
    tokens = st.lists(st.sampled_from(_SPECIAL_TOKENS) | printable, max_size=12)
    return tokens.map(lambda parts: "".join(parts)[:max_size])


# How many matching port calls a fault lets through first.
fault_positions = st.integers(0, 2) | st.integers(0, 12)
