"""The slots of cron expressions, `onceward due --cron`, and the `cron` feature of `clock`."""

import json
import sys
from datetime import datetime
from itertools import islice
from random import Random

import pytest
from click.testing import CliRunner

from onceward_fuzz.cli import main
from onceward_properties.clock.cron_expressions import generate_cron_expression
from onceward_properties.clock.cron_monitor import CronMonitor
from onceward_properties.clock.monitor import ClockExchange
from onceward_properties.clock.zone_transitions import choose_stable_transition
from onceward_properties.oracle.calendar import format_local_time, parse_day
from onceward_properties.oracle.slots import IntervalSchedule, InvalidCronError, parse_cron
from onceward_spec.zones import DAY_MS, MINUTE_MS
from support import ROOT, parse_instant, run_cli_json

NEW_YORK = "America/New_York"


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        ("30 2 * * 0", "2026-03-07T00:00Z", [("Sun 08 Mar 03:00 EDT", "gap", False)]),
        ("30 1 1 * *", "2026-10-02T00:00Z", [("Sun 01 Nov 01:30 EDT", "fold", False)]),
        ("30 * * * *", "2026-03-08T06:30Z", [("Sun 08 Mar 03:00 EDT", "gap", True)]),
        ("30 0-23 * * *", "2026-11-01T05:00Z", [("Sun 01 Nov 01:30 EDT", "fold", True)]),
        ("0 9 * * MON-FRI", "2026-01-09T14:00Z", [("Mon 12 Jan 09:00 EST", "plain", False)]),
        ("0 9 31 * *", "2026-01-31T14:00Z", [("Tue 31 Mar 09:00 EDT", "plain", False)]),
        ("0 0 29 2 *", "2097-01-01T00:00Z", [("Fri 29 Feb 00:00 EST", "plain", False)]),
        ("@weekly", "2026-01-01T00:00Z", [("Sun 04 Jan 00:00 EST", "plain", False)]),
    ],
)
def test_next_slot(expression, after, expected):
    slots = islice(parse_cron(expression, NEW_YORK).iter_slots_after(parse_instant(after)), 1)
    assert [
        (format_local_time(NEW_YORK, slot.window.first), slot.window.kind, slot.is_optional)
        for slot in slots
    ] == expected


def test_skipped_day_has_no_slot():
    slots = parse_cron("0 9 30 * *", "Pacific/Apia").iter_slots_after(
        parse_instant("2011-12-01T00:00Z")
    )
    assert next(slots).wall_ms // DAY_MS == parse_day("2012-01-30")


def test_forward_and_backward_iteration_and_counting_agree():
    rng = Random(1)
    for _ in range(60):
        zone, transition = choose_stable_transition(rng)
        schedule = parse_cron(generate_cron_expression(rng, transition), zone)
        at = transition.at + rng.randrange(-90, 90) * MINUTE_MS
        earlier = list(islice(schedule.iter_slots_before(at), 8))[::-1]
        slots = [*earlier, *islice(schedule.iter_slots_after(at), 8)]
        assert slots == list(islice(schedule.iter_slots_from_wall_time(slots[0].wall_ms), 16))
        if zone != "Pacific/Apia":  # A skipped day has wall times but no slots.
            assert schedule.count_wall_times(slots[0].wall_ms, slots[-1].wall_ms) == 15


def test_wall_times_are_counted_across_centuries():
    start, end = (parse_day(day) * DAY_MS for day in ("2000-01-01", "2400-01-01"))
    assert parse_cron("0 0,12 29 2 *", "UTC").count_wall_times(start, end) == 2 * 97


def test_interval_slots_repeat_from_the_anchor():
    schedule = IntervalSchedule(period_ms=300, anchor_ms=1010)
    assert [schedule.get_latest_instant(at) for at in (9, 110, 1309, 1310)] == [
        -190,
        110,
        1010,
        1310,
    ]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("0 0 9 * * *", "expected 5 fields"),
        ("60 * * * *", "bad minute"),
        ("0 0 30 2 *", "bad day-of-month"),
        ("0 0 1 * */0", "bad day-of-week"),
        ("0," * 600 + "0 * * * *", "over 1000 characters"),
    ],
)
def test_invalid_expression_is_refused_with_its_cause(expression, cause):
    with pytest.raises(InvalidCronError, match=cause):
        parse_cron(expression, "UTC")


@pytest.mark.parametrize(
    ("expression", "exchanges", "expected_rules"),
    [
        # On 2026-11-01, New York's 01:00 to 02:00 is at 05:00Z and again at 06:00Z.
        ("30 1 * * 0", [("04:00", "05:30")], []),
        ("30 1 * * 0", [("04:00", "06:30")], ["fold-first"]),
        ("30 1 * * 0", [("04:00", "05:30"), ("05:30", "06:30")], ["once-per-slot"]),
        ("30 1 * * 0", [("04:00", "06:00")], ["slot-time"]),
        ("30 1,9 * * *", [("04:00", "14:30")], ["slot-time"]),
        ("30 * * * *", [("05:00", "05:30"), ("05:30", "06:30"), ("06:30", "07:30")], []),
        ("30 * * * *", [("05:00", "07:30")], ["wildcard-repeats-fold"]),
        ("30 * * * *", [("05:00", "08:30")], ["slot-time"]),
        ("30 * * * *", [("06:10", "05:30")], ["next-is-later"]),
        ("30 * * * *", [("09:00", "09:10")], ["slot-time"]),
    ],
)
def test_cron_monitor(expression, exchanges, expected_rules):
    monitor = CronMonitor(parse_cron(expression, NEW_YORK))
    for times in exchanges:
        monitor.check_exchange(ClockExchange(*(parse_instant(f"2026-11-01T{t}Z") for t in times)))
    assert list(monitor.results.violations) == expected_rules


def invoke_due(*arguments):
    result = CliRunner().invoke(main, ["due", "--json", "--zone", NEW_YORK, *arguments])
    return result.exit_code, json.loads(result.stdout)


def test_due_lists_both_occurrences_of_a_wildcard_slot_in_order():
    _, output = invoke_due("--cron", "0,30 * * * *", "--from", "2026-11-01", "--days", "1")
    instants = [datetime.fromisoformat(row["due"]) for row in output["days"]]
    assert (len(instants), instants) == (50, sorted(instants))
    assert [row["time"] for row in output["days"] if row["mark"]] == ["01:00", "01:30"] * 2


def test_due_counts_only_days_that_have_a_slot():
    _, output = invoke_due("--cron", "30 2 8 * *", "--from", "2026-02-09", "--days", "2")
    assert [(row["due"], row["mark"]) for row in output["days"]] == [
        ("2026-03-08T07:00:00Z", "gap"),
        ("2026-04-08T06:30:00Z", None),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "either --time or --cron"),
        (("--cron", "@daily", "--time", "7:00"), "either --time or --cron"),
        (("--cron", "x"), "expected 5 fields"),
        (("--cron", "* * * * *", "--days", "100"), "over 100,000 rows"),
    ],
)
def test_due_refuses_bad_options(arguments, cause):
    status, output = invoke_due(*arguments)
    assert (status, cause in output["error"]) == (2, True)


# The reference's answers, except for an error if the condition in argv[2] holds.
REFUSING_ADAPTER = """
import sys
sys.path.insert(0, sys.argv[1])
from datetime import UTC, datetime
from clock_adapter import serve
from onceward_fuzz.targets.cron_clock import get_next_cron_due

def get_next_due(cron, after):
    zone = after.tzinfo.key
    if zone == sys.argv[2]:
        raise ValueError("no such zone")
    at = get_next_cron_due(cron, zone, round(after.timestamp() * 1000))
    return datetime.fromtimestamp(at / 1000, UTC)

serve("refusing", get_next_due, ["cron"])
"""


@pytest.mark.parametrize(
    ("zone", "expected_violations"),
    [("Europe/Berlin", [("slot-time", True)]), ("US/Pacific", [])],
)
def test_error_is_a_violation_unless_the_zone_is_an_alias(zone, expected_violations, tmp_path):
    replay_file = json.loads((ROOT / "tests/data/cron-replay.json").read_text())
    replay_file["scenario"]["setup"]["zone"] = zone
    (tmp_path / "replay.json").write_text(json.dumps(replay_file))
    adapter = [sys.executable, "-c", REFUSING_ADAPTER, ROOT / "examples/clock", zone]
    status, report = run_cli_json("replay", "replay.json", "--", *adapter)
    violations = [(each["rule"], "no such zone" in each["message"]) for each in report["failures"]]
    assert (status == 1, status != 2, violations) == (bool(violations), True, expected_violations)
