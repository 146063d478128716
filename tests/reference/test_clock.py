"""The reference's civil clock, against fixed examples and against the oracle's calendar."""

import json
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceward import BadClock, DailyClock, due_on, latest_due, next_due
from onceward.clock import get_day_number
from onceward_properties.clock import zone_transitions
from onceward_properties.oracle import calendar
from onceward_spec.zones import DAY_MS, MINUTE_MS, get_zone_names
from support import ROOT, parse_instant


def test_reference_and_oracle_match_independently_computed_due_instants():
    lines = (ROOT / "tests/data/civil-days.jsonl").read_text("utf-8").splitlines()
    assert len(lines) == 190
    for row in map(json.loads, lines):
        day = get_day_number(date.fromisoformat(row["day"]))
        expected_ms = row["due"] and parse_instant(row["due"])
        assert due_on(DailyClock(row["time"], row["zone"]), day) == expected_ms, row
        window = calendar.get_due_window(row["time"], row["zone"], day)
        assert (window and window.first) == expected_ms, row


# Each row has the daily time, the zone, the query instant, and the expected instant and day.
NEXT_DUE_CASES = {
    "day of 23 hours": (
        "00:00 US/Pacific 2022-03-13T00:00-08:00 2022-03-14T00:00-07:00 2022-03-14"
    ),
    "day of 25 hours": (
        "20:00 Europe/Paris 2022-10-29T20:00+02:00 2022-10-30T20:00+01:00 2022-10-30"
    ),
    "day after a fold": (
        "20:00 Europe/Paris 2022-10-30T20:00+01:00 2022-10-31T20:00+01:00 2022-10-31"
    ),
    "repeated time is due once": (
        "02:00 Europe/Berlin 2023-10-29T02:00+02:00 2023-10-30T02:00+01:00 2023-10-30"
    ),
    "skipped time is due when the gap ends": (
        "02:00 US/Eastern 2017-03-11T02:00-05:00 2017-03-12T03:00-04:00 2017-03-12"
    ),
    "gap ends at midnight": (
        "23:30 America/Nuuk 2026-03-28T12:00-02:00 2026-03-29T00:00-01:00 2026-03-28"
    ),
    "day after a gap that ends at midnight": (
        "23:30 America/Nuuk 2026-03-29T00:00-01:00 2026-03-29T23:30-01:00 2026-03-29"
    ),
    "skipped day is never due": (
        "09:00 Pacific/Apia 2011-12-29T09:00-10:00 2011-12-31T09:00+14:00 2011-12-31"
    ),
}


@pytest.mark.parametrize("row", NEXT_DUE_CASES.values(), ids=NEXT_DUE_CASES)
def test_next_due_across_offset_change(row):
    time, zone, after, expected_instant, expected_date = row.split()
    due = next_due(DailyClock(time, zone), parse_instant(after))
    assert (due.at, due.date.isoformat()) == (parse_instant(expected_instant), expected_date)


def test_latest_due_day_does_not_decrease_in_fold_across_midnight():
    clock = DailyClock("00:00", "America/St_Johns")
    second_occurrence_ms = parse_instant("2010-11-06T23:30-03:30")
    assert latest_due(clock, second_occurrence_ms).date == date(2010, 11, 7)
    assert next_due(clock, second_occurrence_ms).date == date(2010, 11, 8)


@settings(max_examples=1000)
@given(
    zone=st.sampled_from(sorted(get_zone_names())),
    year=st.integers(1971, 2037),
    rng=st.randoms(use_true_random=False),
    distance_ms=st.integers(-DAY_MS, DAY_MS) | st.integers(-90, 90).map(lambda n: n * MINUTE_MS),
)
def test_next_due_matches_oracle_near_any_transition(zone, year, rng, distance_ms):
    transition = zone_transitions.choose_transition_in_year(rng, zone, year)
    time = zone_transitions.choose_time_near_transition(rng, transition)
    after_ms = transition.at + distance_ms
    expected_day, window = calendar.get_first_day_after(time, zone, after_ms)
    assert next_due(DailyClock(time, zone), after_ms) == (window.first, expected_day)
    latest = latest_due(DailyClock(time, zone), after_ms)
    assert latest.at <= after_ms
    assert calendar.get_following_day(time, zone, latest.day)[0] == expected_day


@pytest.mark.parametrize(
    ("time", "zone", "expected_message"),
    [
        ("24:00", "UTC", "'24:00' is not a time of day"),
        ("07:00\n", "UTC", "is not a time of day"),
        ("07:00", "Europe/Berln", "did you mean Europe/Berlin"),
        ("07:00", "New York", "did you mean America/New_York"),
        ("07:00", "../../etc/passwd", "is not a time zone"),
    ],
)
def test_invalid_clock_error_names_the_cause(time, zone, expected_message):
    with pytest.raises(BadClock, match=expected_message):
        DailyClock(time, zone)
