"""The `scheduler` profile on a small scheduler with a lease, both conforming and with bugs."""

import sys

import pytest

from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.stdio import open_stdio_target
from onceward_properties.recurring.actions import Restart, ShiftClock
from onceward_properties.scheduler.generator import DIRECTED_SCENARIOS
from onceward_properties.scheduler.scenario import (
    PassDueTime,
    PauseSchedule,
    ResumeSchedule,
    SchedulerScenario,
    SchedulerSetup,
    StartSecondProcess,
)
from onceward_spec.zones import DAY_MS
from support import ROOT

# It recovers an interrupted run when its five-minute lease expires, and delays the next day.
LEASE_SCHEDULER_SOURCE = """
import json, os, sys, threading
sys.path.insert(0, sys.argv[1])
import harness
from onceward import DailyClock, latest_due, next_due
BUG_NAME = sys.argv[2]

class LeaseScheduler:
    thread = None
    def set_clock(self, now):
        self.now = now
    def save(self, **changes):
        self.job.update(changes)
        with open(f"{self.file}.{threading.get_native_id()}", "w") as file:
            json.dump(self.job, file)
        os.replace(file.name, self.file)
    def open(self, folder, time, zone, first):
        self.file, self.clock, self.job = folder + "/job", DailyClock(time, zone), {}
        if first:
            find_due = latest_due if BUG_NAME == "eager" else next_due
            due = find_due(self.clock, self.now).at
            self.save(due=due, run=None, paused=False)
        self.job = json.load(open(self.file))
        if BUG_NAME == "exclusive-open":
            os.mkdir(self.file + ".lock")
    def get_next_due(self):
        return next_due(self.clock, self.now).at
    def pause(self):
        self.save(paused=True)
    def resume(self):
        if BUG_NAME == "resume-recomputes":
            self.save(due=self.get_next_due())
        self.job["paused"] = False
        if BUG_NAME != "resume-unsaved":
            self.save()
    def body(self):
        harness.run(self.job["run"])
        self.save(run=None)
    def count_active_runs(self):
        return int(bool(self.thread and self.thread.is_alive()))
    def tick(self):
        job = self.job
        harness.settle(self.count_active_runs)
        is_due = self.now >= job["lease" if job["run"] else "due"]
        if is_due and not (self.count_active_runs() or job["paused"]):
            if not job["run"]:
                job.update(run=os.urandom(4).hex(), due=self.get_next_due())
            self.save(lease=self.now + 300_000)
            self.thread = threading.Thread(target=self.body)
            self.thread.start()
        harness.settle(self.count_active_runs)

leased = LeaseScheduler()
harness.serve("leased", leased, leased.set_clock, ["pause", "two-processes"])
"""
ROLLBACK = (
    PassDueTime(),
    PassDueTime(),
    ShiftClock(-2 * DAY_MS),
    PassDueTime(),
    PauseSchedule(),
    ResumeSchedule(),
    PassDueTime(),
)
TWO_RESTARTS = (
    Restart(),
    PassDueTime(),
    PauseSchedule(),
    ResumeSchedule(),
    Restart(),
    PassDueTime(),
)


def find_violated_rules(bug_name, steps):
    command = [
        sys.executable,
        "-c",
        LEASE_SCHEDULER_SOURCE,
        str(ROOT / "examples/scheduler"),
        bug_name,
    ]
    with open_stdio_target(command) as target:
        setup = SchedulerSetup(1_528_113_600_000, "14:00", "UTC")
        results = (
            PROFILES["scheduler"].run_scenario(SchedulerScenario(setup, steps), target).results
        )
    assert results.has_violation or results.reached["civil-time"], "no run started"
    return list(results.violations)[-1:] if results.has_violation else []


@pytest.mark.parametrize(
    ("bug_name", "steps"),
    [
        ("none", (PassDueTime("kill-while-running"), PassDueTime("hold"))),
        ("none", (PassDueTime("kill-at-end"), PassDueTime("kill-while-running"), PassDueTime())),
        ("none", (PassDueTime("hold"), PauseSchedule(), Restart(), PassDueTime())),
        ("none", ROLLBACK),
        ("eager", (PassDueTime(),)),
    ],
)
def test_conforming_scheduler_has_no_violation(bug_name, steps):
    assert find_violated_rules(bug_name, steps) == []


@pytest.mark.parametrize(
    ("bug_name", "steps", "rule"),
    [
        ("resume-recomputes", ROLLBACK, "rollback"),
        ("resume-unsaved", TWO_RESTARTS, "due-work-starts"),
    ],
)
def test_directed_scenario_detects_a_resume_bug(bug_name, steps, rule):
    assert ("plain", steps) in DIRECTED_SCENARIOS
    assert find_violated_rules(bug_name, steps) == [rule]


def test_two_processes_with_separate_copies_of_the_job_run_the_day_twice():
    assert find_violated_rules("none", (StartSecondProcess(), PassDueTime())) == ["once-per-day"]


def test_error_that_a_race_causes_is_a_violation_and_does_not_end_the_check():
    assert find_violated_rules("exclusive-open", (StartSecondProcess(),)) == ["due-work-starts"]
