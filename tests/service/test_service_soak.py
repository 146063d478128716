"""SIGKILL at random moments, among controls and daily passages. ONCEWARD_KILLS sets how many."""

import asyncio
import os
import random
import time
from collections import Counter
from contextlib import suppress
from datetime import date
from pathlib import Path

import pytest
from service_fixtures import DAY_MS, wait_until
from soak_observer import SoakObserver, read_agent_log

from onceward.clock import get_day_number
from onceward.ports import PortError
from onceward_properties.oracle.civil_days import CivilDayChecker
from onceward_properties.oracle.results import CheckResults
from onceward_service.errors import ServiceNotRunningError
from onceward_service.gateway.client import ServiceClient, generate_request_id
from onceward_service.gateway.issue_actions import build_issue_request, send_issue_request
from onceward_service.gateway.messages import IssueList, IssueRequestResult
from onceward_service.runtimes.launch import LaunchConfig
from onceward_spec.continuation.commands import AddComment, Create
from onceward_spec.gateway.messages import ControlBody
from onceward_spec.recurring.commands import ClockSetting, CreateCommand

pytestmark = pytest.mark.slow
KILL_COUNT = int(os.environ.get("ONCEWARD_KILLS", 12))
SCHEDULE_IDS = ("one", "two", "six")
ACTION_WEIGHTS = {"play": 9, "resume": 9, "check": 9, "run-now": 2, "pause": 1, None: 3}
SCHEDULE_AGENT = """
echo "${ONCEWARD_IDENTITY% *} $(($(date +%s%3N) + $(cat $ONCEWARD_HOME/clock-offset)))" >> starts
flock -n -E 9 $ONCEWARD_SCHEDULE.lock sleep 0.05; [ $? != 9 ] || touch overlap
echo "${ONCEWARD_IDENTITY% *}" >> ends
"""
ISSUE_AGENT = "/bin/sh", "-c", 'echo "${ONCEWARD_IDENTITY% *}" >> issue-starts'


class SoakDriver:
    def __init__(self, project, store_url):
        self.project, self.store_url = project, store_url
        self.rng, self.started_at_ms = random.Random(KILL_COUNT), self.get_time_ms()
        self.kills_by_phase = Counter()
        self.startup_duration_s = 0.02
        self.unanswered_requests, self.issue_count = [], 0
        for file_name in ("starts", "ends", "issue-starts"):
            Path(file_name).touch()
        self.kill_during_startup()  # The first start-up, which creates the secrets and the schema.
        self.start_service()
        self.clocks, self.observers = {}, []
        for name in SCHEDULE_IDS:
            snapshot = project.create_schedule(name, SCHEDULE_AGENT, "--report-on-exit")
            self.clocks[name] = clock = ClockSetting(**snapshot["clock"])
            command = CreateCommand(
                name, "req", name, "Do the work.", clock, (), (), "native", "custom"
            )
            self.observers.append(SoakObserver(command, self.started_at_ms))
        asyncio.run(self.check_after_restart())

    def get_time_ms(self):
        return int(time.time() * 1000) + self.project.clock_offset_ms

    def spawn_service(self):
        """Return the service's process as soon as its imports are done."""
        environment = os.environ | {"ONCEWARD_TEST_ANNOUNCE": "1"}
        self.project.service = self.project.spawn_service(store=self.store_url, env=environment)
        assert self.project.service.stdout.readline() == b"starting\n"
        return self.project.service

    def start_service(self):
        service = self.spawn_service()
        started_at = time.monotonic()
        health = service.stdout.readline()
        self.startup_duration_s = time.monotonic() - started_at
        assert b'"problems"' in health and b'"damaged"' not in health, health
        self.client = ServiceClient.from_environment(self.project.directory)

    def kill_during_startup(self):
        service = self.spawn_service()
        time.sleep(self.rng.uniform(0, self.startup_duration_s))
        service.kill()
        self.kills_by_phase["running" if service.stdout.read() else "starting"] += 1
        self.project.kill_service()

    def run_kills(self, kill_count):
        kills = self.kills_by_phase
        while kills.total() < kill_count:
            asyncio.run(self.kill_under_load())
            self.project.advance_clock(self.rng.choice((0, 1, 1, 3)) * DAY_MS)
            if kills.total() < kill_count and kills["starting"] < kills.total() / 4:
                self.kill_during_startup()
            self.start_service()
            asyncio.run(self.check_after_restart())

    async def kill_under_load(self):
        load = asyncio.gather(*map(self.send_random_controls, self.observers), self.create_issue())
        await asyncio.sleep(self.rng.uniform(0, 0.5))
        self.project.kill_service()
        self.kills_by_phase["running"] += 1
        await load

    async def check_after_restart(self):
        for observer in self.observers:
            await observer.check_after_restart(self.client, self.get_time_ms())
        while self.unanswered_requests:
            result = await send_issue_request(self.client, self.unanswered_requests.pop())
            assert result.outcome in ("completed", "repeated")

    async def send_random_controls(self, observer):
        target = self.project.directory.name, observer.schedule_id
        with suppress(PortError, ServiceNotRunningError):
            while True:
                await asyncio.sleep(self.rng.uniform(0, 0.15))
                snapshot = await observer.read_snapshot(self.client)
                actions = [
                    action for action in (*snapshot.actions, None) if action in ACTION_WEIGHTS
                ]
                [action] = self.rng.choices(actions, [*map(ACTION_WEIGHTS.get, actions)])
                if action:
                    request_id = generate_request_id()
                    body = ControlBody(*target, request_id, snapshot.revision, action, request_id)
                    await observer.send_control(self.client, body)

    async def create_issue(self):
        self.issue_count += 1
        issue_id = f"i{self.issue_count}"
        request = build_issue_request(
            Create(issue_id, "T", "", "al"),
            AddComment(issue_id, "note", "Run the tests."),
            launch=LaunchConfig(os.getcwd(), ISSUE_AGENT, report_on_exit=True),
        )
        self.unanswered_requests.append(request)
        await asyncio.sleep(self.rng.uniform(0, 0.3))
        with suppress(PortError, ServiceNotRunningError):
            result = await self.client.call("/issue-request", request, IssueRequestResult)
            assert result.outcome == "completed"
            self.unanswered_requests.remove(request)

    def check_days(self, schedule_id):
        """Check each daily passage against its real start time, and return how many there were."""
        results = CheckResults()
        checker = CivilDayChecker(results, self.started_at_ms)
        for session, started_at in read_agent_log("starts"):
            owner, _, suffix = session.removeprefix("ses_").partition(".")
            if owner == schedule_id and "." not in suffix:
                previous_ms, day = checker.now, get_day_number(date.fromisoformat(suffix))
                checker.set_clock(int(started_at))
                checker.check_run_start(day, "running", [self.clocks[schedule_id]], previous_ms)
        assert results.violations == {}
        return len(checker.started_days)

    def list_unfinished_issues(self):
        views = asyncio.run(self.client.call("/issues", {}, IssueList)).issues
        assert [len(view.comments) for view in views] == [1] * self.issue_count
        return [view for view in views if view.explanation != "done"]


def test_kills_lose_nothing_and_repeat_nothing(project, store_url):
    soak = SoakDriver(project, store_url)
    soak.run_kills(KILL_COUNT)
    project.advance_clock(DAY_MS)
    for schedule_id in SCHEDULE_IDS:
        project.run_json("schedule", "resume", schedule_id)
    wait_until(lambda: not any("pending" in project.show_schedule(name) for name in SCHEDULE_IDS))
    wait_until(lambda: not soak.list_unfinished_issues())

    starts = Counter(
        fields[0] for fields in read_agent_log("starts") + read_agent_log("issue-starts")
    )
    assert set(starts.values()) == {1}
    assert not Path("overlap").exists()
    day_count = sum(map(soak.check_days, SCHEDULE_IDS))
    control_count = sum(observer.acknowledged_count for observer in soak.observers)
    rules = set(sum((Counter(observer.results.reached) for observer in soak.observers), Counter()))
    assert day_count and control_count and soak.kills_by_phase["starting"]
    assert rules >= {"status-committed", "revision-rises", "confirmed-quiet", "honest-snapshot"}
    assert len(list(project.directory.runs_path.glob("ses_*"))) <= 31 * len(SCHEDULE_IDS)
    if store_url is None:
        with project.open_sqlite() as store:
            assert store.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    print(f"kills {dict(soak.kills_by_phase)}, {control_count} acknowledged controls,")
    print(f"{soak.issue_count} issues, {starts.total()} starts, {day_count} daily,")
    print(f"{len(rules)} rules: {' '.join(sorted(rules))}")


def test_monitors_catch_a_mutant_in_the_real_service(project, monkeypatch):
    monkeypatch.setenv("ONCEWARD_TEST_MUTANT", "replays-every-missed-day")
    with pytest.raises(AssertionError, match="rule='no-backlog'"):
        SoakDriver(project, None).run_kills(60)
