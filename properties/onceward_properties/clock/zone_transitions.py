"""Chooses changes of UTC offset, and times of day near them, for the scenario generators."""

from random import Random

from onceward_properties.oracle.calendar import (
    ZoneTransition,
    format_time_of_day,
    get_transitions,
    parse_day,
)
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS

# "Stable" means that every time zone database since 2020 agrees on these zones in these years.
# An implementation that cannot report its offsets is checked on stable transitions only.
STABLE_YEARS = range(2009, 2019)
STABLE_ZONES = (
    "America/New_York",
    "Europe/Berlin",
    "America/Los_Angeles",
    "Europe/Paris",
    "Europe/London",
    "Australia/Sydney",
    "America/Sao_Paulo",  # Midnight is skipped, and the last hour of a day repeats.
    "America/Havana",  # Midnight repeats.
    "America/St_Johns",  # Until 2011, the repeated hour spans midnight.
    "Australia/Lord_Howe",  # The offset changes by half an hour.
    "Pacific/Chatham",
    "Antarctica/Troll",  # The offset changes by two hours.
    "Asia/Kolkata",  # The offset never changes.
)
# Transitions of a rare kind, each as a zone and a date shortly before the transition.
SKIPPED_DAY_TRANSITION = ("Pacific/Apia", "2011-12-29")
DAY_END_GAP_TRANSITION = ("Asia/Dhaka", "2009-06-18")
STABLE_IRREGULAR_TRANSITIONS = (
    SKIPPED_DAY_TRANSITION,
    DAY_END_GAP_TRANSITION,
    ("America/St_Johns", "2010-11-06"),
)
RECENT_YEARS = range(2010, 2031)
RECENT_IRREGULAR_TRANSITIONS = (
    ("America/Nuuk", "2026-03-27"),  # The last hour of a day is skipped.
    ("Asia/Pyongyang", "2018-05-03"),
    ("America/New_York", "2026-10-31"),
)
IRREGULAR_PROBABILITY = 0.15


def find_transition_near(zone: str, iso_date: str) -> ZoneTransition:
    """Return the first transition of `zone` in the four days from the date `iso_date`."""
    start = parse_day(iso_date) * DAY_MS
    return get_transitions(zone, start, start + 4 * DAY_MS)[0]


def choose_transition_in_year(rng: Random, zone: str, year: int) -> ZoneTransition:
    """Choose a transition of `zone` in `year`, or a random hour if the zone has none."""
    start = parse_day(f"{year}-01-01") * DAY_MS
    if transitions := get_transitions(zone, start, start + 365 * DAY_MS):
        return rng.choice(transitions)
    return ZoneTransition(start + rng.randrange(365 * 24) * HOUR_MS, 0, 0)


def choose_stable_transition(rng: Random) -> tuple[str, ZoneTransition]:
    """Choose a zone and one of its transitions, on which all time zone databases agree."""
    if rng.random() < IRREGULAR_PROBABILITY:
        zone, iso_date = rng.choice(STABLE_IRREGULAR_TRANSITIONS)
        return zone, find_transition_near(zone, iso_date)
    zone = rng.choice(STABLE_ZONES)
    return zone, choose_transition_in_year(rng, zone, rng.choice(STABLE_YEARS))


def choose_wall_time_near_transition(rng: Random, transition: ZoneTransition) -> int:
    """Choose a wall time, usually inside or at an edge of the gap or fold of `transition`.

    The others are midnight and a random minute, for which only the time of day is meaningful.
    """
    start_ms, end_ms = sorted(
        (transition.at + transition.old_offset_ms, transition.at + transition.new_offset_ms)
    )
    middle_ms = (start_ms + end_ms) // 2
    random_ms = rng.randrange(24 * 60) * MINUTE_MS
    inside = (start_ms, start_ms, middle_ms, middle_ms, end_ms - MINUTE_MS)
    return rng.choice((*inside, end_ms, start_ms - 1, 0, random_ms))


def choose_time_near_transition(rng: Random, transition: ZoneTransition) -> str:
    """Return the time of day, as HH:MM, of `choose_wall_time_near_transition`."""
    return format_time_of_day(choose_wall_time_near_transition(rng, transition))
