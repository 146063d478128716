"""An adapter that misbehaves gets exit status 2 and a quotation, and leaves no process running."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import ONCEWARD, run_cli, run_cli_json

PRELUDE = """
import json, os, subprocess, sys, time
child = subprocess.Popen(["sleep", "300"], stdout=subprocess.DEVNULL)
open("pids", "a").write(f"{os.getpid()} {child.pid} ")
print("a log line", file=sys.stderr, flush=True)
def answer(result):
    request = json.loads(input())
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
def hello(profile="recurring", **fields):
    answer({"name": "broken", "profiles": [profile], **fields})
"""
COMMIT = '{"calls": [{"id": 1, "call": {"op": "store.commit", "writes": []}}]}'
TWO_READS = [{"id": index, "call": {"op": "store.get", "key": "a"}} for index in (1, 2)]
RUN_END = '{"jsonrpc": "2.0", "id": 1, "method": "run.end", "params": {"run": "a"}}'
# For each case: the adapter's code, and a part of the expected error.
CASES = {
    "log-on-stdout": ("print('Starting \\x1b[31m', flush=True); input()", "Starting \\x1b[31m"),
    "invalid-utf-8": ("os.write(1, b'\\xff\\xfe\\n'); input()", "not a JSON-RPC response"),
    "exits": ("hello(); input(); sys.exit(7)", "exited with status 7"),
    "endless-line": ("while True: os.write(1, b'x' * 65536)", "over 16 MiB"),
    "endless-lines": ('hello()\nwhile True: print(\'{"jsonrpc":"2.0","id":1}\')', "has the ID 1"),
    "endless-stderr": ("hello()\nwhile True: os.write(2, b'a log line\\n' * 9999)", "over 64 MiB"),
    "other-version": ("answer({'protocol': 2}); input()", "it speaks protocol 2"),
    "unknown-profile": ("hello('weekly'); input()", "lists the profiles ['weekly']"),
    "unknown-feature": ("hello(features=['job']); input()", "the feature 'job'"),
    "wrong-type": ("hello('clock')\nwhile True: answer({'offset': 0, 'at': 'noon'})", "`$.at`"),
    "misspelled-field": ("hello(); answer({'call': []}); input()", "unknown field `call`"),
    "endless-requests": (
        f"hello('scheduler')\nwhile True: print({RUN_END!r})",
        "over 200 requests",
    ),
    "incomplete-batch": (
        f"hello(features=['batches']); answer({{'calls': {TWO_READS}}}); input(); "
        """print('[{"jsonrpc":"2.0","id":3,"result":{}}]', flush=True); input()""",
        "the IDs [3] of a batch; expected [3, 4]",
    ),
    "commit-without-begin": (f"hello(); answer({COMMIT}); input()", "no transaction open"),
}


def get_surviving_pids():
    def is_alive(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
        return state.stdout.strip()[:1] not in ("", "Z")

    for _ in range(50):
        if not (pids := list(filter(is_alive, Path("pids").read_text().split()))):
            break
        time.sleep(0.1)
    return pids


@pytest.mark.parametrize("case", CASES)
def test_broken_adapter_is_rejected_without_waiting_for_a_timeout(case):
    code, expected_error = CASES[case]
    timeouts = ("--startup-timeout", 3600, "--reply-timeout", 3600)
    process = run_cli("check", *timeouts, "--", sys.executable, "-c", PRELUDE + code)
    assert (process.returncode, process.stdout) == (2, "")
    assert expected_error in process.stderr
    assert "a log line" in process.stderr or case == "unknown-profile"
    assert "\x1b" not in process.stderr
    assert "onceward_fuzz" not in process.stderr
    assert get_surviving_pids() == []


@pytest.mark.parametrize(
    ("code", "option"),
    [("time.sleep(300)", "--startup-timeout"), ("hello(); time.sleep(300)", "--reply-timeout")],
)
def test_timeout_error_names_its_option(code, option):
    process = run_cli("check", option, 1.5, "--", sys.executable, "-c", PRELUDE + code)
    assert process.returncode == 2
    assert "no answer in 1.5 seconds" in process.stderr
    assert f"raise {option}" in process.stderr
    assert get_surviving_pids() == []


def test_missing_program_is_named():
    status, report = run_cli_json("check", "--", "./no-such-adapter")
    assert status == 2
    assert "No such file" in report["error"]
    assert "cannot run './no-such-adapter'" in run_cli("check", "--", "./no-such-adapter").stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_check_kills_its_adapters(signal_number):
    adapter = [sys.executable, "-c", PRELUDE + "hello(); time.sleep(300)"]
    command = [*ONCEWARD, "check", "--workers", "2", "--", *adapter]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as check:
        while not os.path.exists("pids") or len(Path("pids").read_text().split()) < 6:
            assert check.poll() is None
            time.sleep(0.05)
        check.send_signal(signal_number)
        if signal_number == signal.SIGINT:  # The first asks for a report, which the adapter blocks.
            assert b"Ctrl-C again" in check.stderr.readline()
            check.send_signal(signal_number)
        assert check.wait(20) == 128 + signal_number
    assert get_surviving_pids() == []


CLOCK_ADAPTER = """
import json, sys, time
from onceward import DailyClock, next_due
from onceward_properties.oracle.calendar import get_offset_ms
for request_index, line in enumerate(sys.stdin):
    request = json.loads(line)
    method, params = request["method"], request["params"]
    zone, error_ms = params.get("zone"), 0
    %s
    if method == "hello":
        reply = {"result": {"name": "a", "profiles": ["clock"], "features": None, "protocol": None}}
    elif method == "clock.next":
        due = next_due(DailyClock(params["time"], zone), params["after"])
        reply = {"result": {"at": due.at + error_ms}}
    else:
        reply = %s
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
OFFSET_REPLY = '{"result": {"offset": get_offset_ms(zone, params["at"])}}'
NO_OFFSET_REPLY = '{"error": {"code": -32601}}'


def check_clock_adapter(statement, offset_reply, *options):
    adapter = (sys.executable, "-c", CLOCK_ADAPTER % (statement, offset_reply))
    return run_cli_json("check", "--seed", 1, *options, "--", *adapter)


@pytest.mark.parametrize("offset_reply", [OFFSET_REPLY, NO_OFFSET_REPLY])
def test_outdated_zone_database_is_not_a_violation(offset_reply):
    use_old_rules = "zone = 'Etc/GMT+3' if zone == 'America/Nuuk' else zone"
    status, report = check_clock_adapter(use_old_rules, offset_reply)
    assert (status, report["failures"]) == (0, [])


def test_failure_that_does_not_replay_in_a_new_process_is_inconclusive():
    status, report = check_clock_adapter("error_ms = 1000 * (request_index > 200)", OFFSET_REPLY)
    assert (status, report["failures"]) == (3, [])
    assert report["unconfirmed"][0]["rule"] == "civil-time"


@pytest.mark.slow
def test_slow_start_counts_against_the_startup_timeout_alone():
    start_slowly = "time.sleep(3 * (request_index == 0))"
    options = ("--reply-timeout", 2.5, "--scenarios", 200, "--workers", 1)
    assert check_clock_adapter(start_slowly, OFFSET_REPLY, *options)[0] == 0
