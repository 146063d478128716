"""`rule_tests`, run by a separate pytest process."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from onceward_fuzz.testing.xdist_shards import ShardDispatcher
from onceward_spec.rules import RULES
from support import ONCEWARD

CLOCK_RULES = [rule.id for rule in RULES.values() if "clock" in rule.profiles and not rule.feature]
PRELUDE = """
import os
import msgspec
import onceward
from onceward.hosts.lockstep import LockstepProcess
from onceward_fuzz.testing import rule_tests
from onceward_spec.recurring.lockstep import FEATURES, INPUTS

def next_due(time, zone, after):
    with open("queries.log", "a") as log:
        log.write(f"{os.getpid()} {time} {zone} {after}\\n")
    return onceward.next_due(onceward.DailyClock(time, zone), after).at

def next_due_late(time, zone, after):
    return next_due(time, zone, after) + 7_200_001

class Scheduler:
    def __init__(self):
        self.process = LockstepProcess()

    def handle(self, method, params):
        if method == "hello":
            return {"name": "mine", "profiles": ["recurring"], "features": ["jobs"]}
        kind = next(kind for kind in INPUTS if kind.method == method)
        return msgspec.to_builtins(self.process.send(msgspec.convert(params, kind)))
"""


def run_pytest(line, *options):
    """Run `test_rule = LINE`, and return each test's JUnit tag and text, by rule ID."""
    Path("test_mine.py").write_text(f"{PRELUDE}\ntest_rule = {line}\n")
    command = [sys.executable, "-m", "pytest", "--strict-markers", "--junitxml=out.xml", *options]
    subprocess.run(command, capture_output=True, timeout=200)
    return {
        case.get("name").partition("[")[2].rstrip("]"): (
            (case[0].tag, ElementTree.tostring(case[0], "unicode")) if len(case) else ("passed", "")
        )
        for case in ElementTree.parse("out.xml").iter("testcase")
    }


def consume_query_log():
    lines = [line.split(" ", 1) for line in Path("queries.log").read_text().splitlines()]
    Path("queries.log").unlink()
    return {pid for pid, _ in lines}, sorted(query for _, query in lines)


@pytest.mark.parametrize(
    "workers",
    [("-n", "2"), ("--dist", "load", "--tx", "popen//chdir=.", "--tx", "popen//chdir=.")],
    ids=["local", "as-remote"],
)
@pytest.mark.slow
def test_function_gets_a_test_for_each_rule_and_xdist_runs_no_scenario_twice(workers):
    line = "rule_tests(next_due, scenarios=300)"
    results = run_pytest(line)
    assert [rule for rule, (tag, _) in results.items() if tag == "passed"] == CLOCK_RULES
    _, single_process_queries = consume_query_log()
    assert run_pytest(line, *workers) == results
    assert consume_query_log()[1] == single_process_queries


@pytest.mark.parametrize("options", [(), ("-n", "2")])
def test_only_the_violated_rule_fails_and_shows_its_replay_command(options):
    command = [*ONCEWARD, "adapter", "--mutant", "short-day-skips-the-next"]
    results = run_pytest(f"rule_tests({command}, profile='clock', scenarios=100)", *options)
    assert [rule for rule, (tag, _) in results.items() if tag == "failure"] == ["civil-time"]
    [saved] = Path(".onceward").iterdir()
    assert f"replay: onceward replay {saved} -- " in results["civil-time"][1]


@pytest.mark.parametrize("target", ["Scheduler", "Scheduler()"])
def test_object_serves_the_protocol_and_too_few_scenarios_do_not_pass(target):
    results = run_pytest(f"rule_tests({target})", "--onceward-scenarios", "2")
    assert results["create-paused"][0] == "passed"
    assert "it needs the feature `status`" in results["status-committed"][1]
    failed = [text for tag, text in results.values() if tag == "failure"]
    assert failed
    assert all("no scenario reached" in text for text in failed)


def test_known_failure_is_an_xfail_and_fails_once_fixed():
    known = '{"onceward_known_failures": 1, "failures": [{"rule": "civil-time"}]}'
    Path("k.json").write_text(known)
    options = "scenarios=50, known_failures='k.json'"
    assert "pytest.xfail" in run_pytest(f"rule_tests(next_due_late, {options})")["civil-time"][1]
    assert (
        run_pytest(f"rule_tests(next_due_late, {options})", "--runxfail")["civil-time"][0]
        == "failure"
    )
    tag, text = run_pytest(f"rule_tests(next_due, {options})", "-n", "2")["civil-time"]
    assert (tag, "remove it from the list" in text) == ("failure", True)


@pytest.mark.parametrize(
    ("target", "expected_error"),
    [
        ("'no-such-program --flag'", "cannot run"),
        ("type('Failing', (Scheduler,), {'handle': lambda *_: 1 / 0})", "ZeroDivisionError"),
        ("lambda time, zone, after: 'noon'", "`clock.next` is malformed"),
        ("type('Needy', (Scheduler,), {'__init__': lambda self, db: None})", "cannot be created"),
        ("next_due, profile='recurring'", "not recurring"),
        ("next_due, known_failures='absent.json'", "cannot read absent.json"),
    ],
)
def test_without_a_verdict_every_test_fails_with_the_cause(target, expected_error):
    results = run_pytest(f"rule_tests({target})")
    assert results
    assert all(tag == "failure" and expected_error in text for tag, text in results.values())


BY_ENVIRONMENT = """rule_tests(
    lambda *args: (next_due_late if os.environ["CLOCK"] == "late" else next_due)(*args),
    scenarios=60,
)"""
FIXTURE = """
import pytest
@pytest.fixture(autouse=True, params=["correct", "late"])
def clock(request, monkeypatch):
    monkeypatch.setenv("CLOCK", request.param)
"""


@pytest.mark.parametrize("options", [(), ("-n", "2")])
@pytest.mark.slow
def test_each_value_of_a_fixture_gets_its_own_campaign(options):
    results = run_pytest(BY_ENVIRONMENT + FIXTURE, *options)
    assert [name for name, (tag, _) in results.items() if tag == "failure"] == ["late-civil-time"]


@pytest.mark.slow
def test_each_environment_gets_its_own_campaign():
    workers = ("--tx", "popen//env:CLOCK=correct", "--tx", "popen//env:CLOCK=late")
    run_pytest(BY_ENVIRONMENT, "--dist", "each", *workers)
    assert ElementTree.parse("out.xml").find("testsuite").get("failures") == "1"


def test_shard_of_a_dead_worker_is_assigned_to_a_waiting_one():
    dispatcher = ShardDispatcher()

    def create_worker():
        channel = SimpleNamespace(replies=[])
        channel.send = channel.replies.append
        channel.setcallback = lambda callback, endmarker: setattr(channel, "request", callback)
        return dispatcher.register_worker(channel)

    dying, surviving = create_worker(), create_worker()
    dying.request(("campaign", 2, {}))
    surviving.request(("campaign", 2, {}))
    surviving.request(("campaign", 2, {2: "second"}))
    assert (dying.replies, surviving.replies) == ([1], [2])
    dying.request(None)
    surviving.request(("campaign", 2, {1: "first"}))
    assert surviving.replies == [2, 1, ["first", "second"]]


def test_unrelated_pytest_run_loads_only_the_plugin():
    Path("test_other.py").write_text(
        "import sys\ndef test_it(): print(*(m for m in sys.modules if m.startswith('onceward')))"
    )
    command = [sys.executable, "-m", "pytest", "-qs", "test_other.py"]
    first_line = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()[0]
    assert sorted(first_line.split()) == [
        "onceward_fuzz",
        "onceward_fuzz.testing",
        "onceward_fuzz.testing.plugin",
        "onceward_fuzz.testing.xdist_shards",
    ]
