"""`onceward audit` on generated logs: conforming jobs pass, and injected faults are found.

The due instants come from the reference and the built-in cron clock, not from the audit's calendar.
"""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from random import Random

import pytest
from audit_support import list_findings, run_audit, write_file

from onceward import DailyClock, due_on
from onceward_fuzz.targets.cron_clock import get_next_cron_due
from onceward_properties.clock import zone_transitions
from onceward_properties.clock.cron_expressions import generate_cron_expression
from onceward_properties.oracle.calendar import format_day
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS


def format_instant(at):
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=at)).isoformat()


def get_subjects(report, key="findings"):
    return {diagnostic["subject"] for diagnostic in report[key]}


def generate_daily_runs(rng, clock, first_day):
    """Return (start, end, day) for a conforming scheduler that is sometimes down."""
    due_days = [(due_on(clock, day), day) for day in range(first_day, first_day + 30)]
    runs = []
    for (at, day), (next_at, _) in pairwise(each for each in due_days if each[0]):
        draw = rng.random()
        if draw < 0.85 or len(runs) < 3:
            is_on_time = draw < 0.7 or len(runs) < 3
            start = at + rng.randrange(5000 if is_on_time else max(next_at - at - 70_000, 1))
            runs.append((start, max(start, min(start + rng.randrange(HOUR_MS), next_at)), day))
    return runs


def inject_daily_fault(rule, runs, rng, clock):
    """Make `runs` violate `rule`, and return the day that the report must name, if any."""
    start, end, day = runs[1]
    if rule == "once-per-day":
        runs.append((end + 1 + rng.randrange(MINUTE_MS), end + MINUTE_MS, day))
        return format_day(day)
    if rule == "no-overlap":
        runs[1] = (start, runs[2][0] + 2000, day)
        return None
    last_day = runs[-1][2] + 4
    restart = due_on(clock, last_day) + 2 * HOUR_MS
    runs += [(restart + n * MINUTE_MS, restart + n * MINUTE_MS, last_day - 2 + n) for n in range(3)]
    return format_day(last_day)


@pytest.mark.parametrize("has_labels", [False, True])
def test_daily_jobs_across_transitions(has_labels):
    rng, rows, expected_findings = Random(has_labels), [], set()
    for index in range(300):
        zone, transition = zone_transitions.choose_stable_transition(rng)
        clock = DailyClock(zone_transitions.choose_time_near_transition(rng, transition), zone)
        runs = generate_daily_runs(rng, clock, transition.at // DAY_MS - rng.randrange(1, 25))
        if rule := rng.choice([None, None, None, "once-per-day", "no-backlog", "no-overlap"]):
            expected_findings.add((rule, f"s{index}", inject_daily_fault(rule, runs, rng, clock)))
        for start, end, day in runs:
            label = format_instant(due_on(clock, day)) if has_labels else ""
            times = f"{format_instant(start)},{format_instant(end)},{label}"
            rows.append(f"s{index},{times},{clock.time},{zone}\n")
    header = "schedule,started_at,ended_at,scheduled_for,time,zone\n"
    status, report = run_audit(write_file(header + "".join(rows)))
    assert (status, set(list_findings(report)), report["doubts"]) == (1, expected_findings, [])
    rng.shuffle(rows)
    assert run_audit(write_file(header + "".join(rows))) == (status, report)
    _, report = run_audit("runs.csv", "--map", "time=", "--map", "zone=")
    assert get_subjects(report) <= {subject for _, subject, _ in expected_findings}


def generate_cron_starts(rng, expression, zone, transition):
    """Return starts on both sides of `transition`, with short delays and a few missed slots."""
    first = get_next_cron_due(expression, zone, transition.at + 3 * DAY_MS)
    second = get_next_cron_due(expression, zone, first)
    at = transition.at - rng.randrange(4, 16) * min(second - first, 31 * DAY_MS)
    starts = []
    for index in range(rng.randrange(25, 60)):
        at = get_next_cron_due(expression, zone, at)
        if index < 8 or rng.random() < 0.93:
            starts.append(at + rng.randrange(-1500, 20_000))
    return starts


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_cron_jobs_across_transitions(seed):
    rng, rows, faulty_subjects = Random(seed), [], set()
    for index in range(150):
        zone, transition = zone_transitions.choose_stable_transition(rng)
        expression = generate_cron_expression(rng, transition)
        starts = generate_cron_starts(rng, expression, zone, transition)
        if rng.random() < 0.3:
            faulty_subjects.add(f"s{index}")
            starts.append(rng.choice(starts) + rng.choice((-2000, 1000, 30_000)))
        rows += (f's{index},{format_instant(at)},"{expression}",{zone}\n' for at in starts)
    path = write_file("schedule,started_at,cron,zone\n" + "".join(rows))
    _, report = run_audit(path)
    assert (get_subjects(report), report["doubts"]) == (faulty_subjects, [])
    for options in (("--map", "cron="), ("--map", "cron=", "--map", "zone=")):
        _, report = run_audit(path, *options)
        assert get_subjects(report) <= faulty_subjects
        assert faulty_subjects <= get_subjects(report) | get_subjects(report, "doubts")
        assert len(get_subjects(report)) >= 0.9 * len(faulty_subjects)


@pytest.mark.parametrize("style", ["fixed rate", "fixed delay", "restarts"])
def test_interval_jobs(style):
    rng, rows, faulty_subjects = Random(style), [], set()
    for index in range(100):
        period_ms = rng.choice((MINUTE_MS, 5 * MINUTE_MS, 45 * MINUTE_MS, 6 * HOUR_MS, 2 * DAY_MS))
        at, starts = 1_750_000_000_000 + rng.randrange(DAY_MS), []
        for _ in range(rng.randrange(20, 80)):
            delay_ms = rng.randrange(period_ms // 15)
            starts.append(at + delay_ms)
            at += period_ms + delay_ms * (style == "fixed delay")
            if style == "restarts" and rng.random() < 0.1:
                at += rng.randrange(20 * period_ms)
        if rng.random() < 0.3:
            faulty_subjects.add(f"s{index}")
            starts.append(rng.choice(starts) + rng.randrange(1, 3000))
        rows += (f"s{index},{format_instant(at)},{period_ms // 1000}s\n" for at in starts)
    path = write_file("schedule,started_at,every\n" + "".join(rows))
    assert get_subjects(run_audit(path)[1]) == faulty_subjects
    _, report = run_audit(path, "--map", "every=")
    assert get_subjects(report) <= faulty_subjects
    assert len(get_subjects(report)) >= 0.9 * len(faulty_subjects)


RANDOM_OPTIONS = (
    (),
    ("--time", "02:30"),
    ("--cron", "*/20 * * * *"),
    ("--cron", "0,30 2 29 2,3 *"),
    ("--every", "90s"),
    ("--every", "3d", "--until", "2026-01-01T00:00Z"),
    ("--fail-on", "missed", "--until", "2029-01-01T00:00Z"),
)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_arbitrary_runs_always_get_a_verdict(seed):
    rng = Random(seed)
    for _ in range(12):
        rows = []
        for job_index in range(12):
            step_ms = rng.choice((1000, MINUTE_MS, HOUR_MS, DAY_MS, 7 * DAY_MS))
            at, label_kind = 1_774_400_000_000, rng.choice(("none", "none", "instant", "date"))
            for _ in range(rng.choice((1, 2, 3, 6, 30))):
                at += rng.choice((step_ms, step_ms, step_ms, 0, 1, rng.randrange(9 * step_ms)))
                label = format_instant(at + step_ms * rng.choice((0, 0, 0, -1, -40, 40)))
                label = {"none": "", "instant": label, "date": label[:10]}[label_kind]
                end = rng.choice(("", format_instant(at + 5000)))
                status = rng.choice(("ok", "ok", "failed", "started", "retrying"))
                rows.append(f"j{job_index},{format_instant(at)},{end},{label},{status}\n")
        path = write_file("schedule,started_at,ended_at,scheduled_for,status\n" + "".join(rows))
        for options in rng.sample(RANDOM_OPTIONS, 3):
            status, report = run_audit(
                path, "--zone", "Europe/Berlin", "--html", "a.html", *options
            )
            assert status != 2, report["error"]
