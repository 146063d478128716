"""How the `scheduler` profile attributes runs to slots, and which rule each history violates."""

import pytest

from onceward_fuzz.formats.replay_file import load_replay_file
from onceward_properties.scheduler.policy import parse_policy
from onceward_properties.scheduler.scenario import SchedulerSetup
from onceward_properties.scheduler.session import History
from onceward_spec.rules import RULES
from onceward_spec.zones import HOUR_MS
from support import ROOT, parse_instant

DAILY = SchedulerSetup(parse_instant("2018-06-04T06:00Z"), "07:00", "UTC")
FOLD_START = parse_instant("2018-11-04T00:00Z")  # 01:30 in New York is 05:30Z and 06:30Z.


def find_violated_rules(setup, runs, policies=()):
    """Check `runs`, each an instant and a label in hours since `setup.start`."""
    history = History.from_setup(setup, parse_policy(policies))
    (monitor,) = history.monitors
    for number, (hours, label_hours) in enumerate(runs):
        history.clock.set(setup.start + int(hours * HOUR_MS))
        label = None if label_hours is None else setup.start + int(label_hours * HOUR_MS)
        monitor.check_run_start(str(number), label, is_other_run_held=False)
        monitor.record_run_end(str(number))
    return [rule for rule in history.results.violations if RULES[rule].is_required]


@pytest.mark.parametrize("label_hours", [None, 1, 25, 49, 73, 75, 97, 30])
def test_single_catch_up_run_conforms_whatever_its_label(label_hours):
    assert find_violated_rules(DAILY, [(1, 1), (75, label_hours), (97, 97)]) == []


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(1, None), (25, None)], []),
        ([(1, None), (2, None)], ["once-per-day"]),
        ([(1, None), (24, None)], ["civil-time"]),
        ([(1, None), (25, 24)], ["civil-time"]),
        ([(1, None), (75, None), (75, None)], ["no-backlog"]),
        ([(1, 1), (75, 25), (75, 49)], ["no-backlog"]),
        ([(1, None), (73, None), (73, None)], ["once-per-day"]),
        ([(1, None), (25, None), (1, None)], ["rollback"]),
    ],
)
def test_daily_runs_violate_the_expected_rule(runs, expected):
    assert find_violated_rules(DAILY, runs) == expected


@pytest.mark.parametrize(("run_count", "expected"), [(3, []), (4, ["once-per-day"])])
def test_policy_allows_one_run_for_each_missed_day(run_count, expected):
    runs = [(1, None), *[(75, None)] * run_count, (97, None)]
    assert find_violated_rules(DAILY, runs, ["catch-up=all"]) == expected


@pytest.mark.parametrize(
    ("cron", "hours", "expected"),
    [
        ("30 * * * *", [5.5, 6.5, 7.5], []),
        ("30 * * * *", [5.5, 7.5], []),
        ("30 * * * *", [5.5, 5.5], ["once-per-slot"]),
        ("30 1,13 * * *", [6.5], []),
        ("30 1,13 * * *", [5.5, 6.5], ["once-per-slot"]),
        ("30 1,13 * * *", [5.5, 17.5], ["slot-time"]),
    ],
)
def test_cron_runs_in_a_repeated_hour_violate_the_expected_rule(cron, hours, expected):
    setup = SchedulerSetup(FOLD_START, "00:00", "America/New_York", cron)
    assert find_violated_rules(setup, [(each, None) for each in hours]) == expected


def test_single_run_after_missed_days_and_a_rollback_conforms():
    setup = load_replay_file(ROOT / "tests/data/single-run-after-rollback.json").scenario.setup
    history = History.from_setup(setup, parse_policy(()))
    (monitor,) = history.monitors
    after_two_days = setup.start + 27 * HOUR_MS
    monitor.record_missed_slots(monitor.timetable.get_slots_between(setup.start, after_two_days))
    history.clock.set(after_two_days)
    history.clock.set(after_two_days - 26 * HOUR_MS)
    assert monitor.check_run_start("1", None, False) == "a run starts for 2018-06-04"
    assert not history.results.has_violation


@pytest.mark.parametrize(("is_at_write", "rule"), [(True, "effect-once"), (False, "once-per-day")])
def test_finished_run_may_be_entered_again_only_after_a_kill_at_a_write(is_at_write, rule):
    history = History.from_setup(DAILY, parse_policy(()))
    (monitor,) = history.monitors
    history.clock.set(DAILY.start + HOUR_MS)
    monitor.check_run_start("1", None, False)
    monitor.record_run_end("1")
    monitor.record_kill(is_at_write)
    monitor.check_run_start("1", None, False)
    assert list(history.results.violations) == [rule]


@pytest.mark.parametrize("declarations", [["retries=-1"], ["speed=1"], ["gap=skip", "gap=run"]])
def test_invalid_policy_is_refused(declarations):
    with pytest.raises(ValueError, match="policy"):
        parse_policy(declarations)
