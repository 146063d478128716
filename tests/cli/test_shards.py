"""Splitting a campaign into shards, merging their reports, and interrupting a campaign."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from support import ONCEWARD, ROOT, run_cli, run_cli_json

CLOCK = ("--profile", "clock", "--scenarios", 150)
MUTANT = ("--mutant", "short-day-skips-the-next")
# Answers as the reference does, and logs each query.
LOGGING_ADAPTER = """
import json, sys
import onceward
log = open("queries.log", "a", buffering=1)
for line in sys.stdin:
    request = json.loads(line)
    reply = {"error": {"code": -32601}}
    if request["method"] == "hello":
        reply = {"result": {"name": "logged", "profiles": ["clock"]}}
    elif request["method"] == "clock.next":
        log.write(json.dumps(params := request["params"]) + "\\n")
        clock = onceward.DailyClock(params["time"], params["zone"])
        reply = {"result": {"at": onceward.next_due(clock, params["after"]).at}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
LOGGED = ("--", sys.executable, "-c", LOGGING_ADAPTER)


def run_shard(number, count, *options):
    path = Path(f"shard-{number}.json")
    process = run_cli(
        "check", "--json", "--shard", f"{number}/{count}", "--out", f"out{number}", *options
    )
    path.write_text(process.stdout)
    return path


def consume_query_log():
    queries = sorted(Path("queries.log").read_text().splitlines())
    Path("queries.log").unlink()
    return queries


def test_shards_run_each_scenario_once_and_merge_into_the_whole_report():
    _, whole = run_cli_json("check", "--seed", 1, *CLOCK, *LOGGED)
    queries = consume_query_log()
    status, merged = run_cli_json("merge", *(run_shard(n, 3, *CLOCK, *LOGGED) for n in (3, 1, 2)))
    assert consume_query_log() == queries
    assert (status, merged["shards"]) == (0, [1, 2, 3])
    for key in ("verdict", "scenarios", "steps", "rules", "seed"):
        assert merged[key] == whole[key]


def test_merge_reports_each_failure_once_and_saves_its_replay_file():
    files = [run_shard(n, 2, *CLOCK, *MUTANT) for n in (1, 2)]
    assert all(json.loads(file.read_text())["failures"] for file in files)
    status, merged = run_cli_json("merge", *files)
    [failure] = merged["failures"]
    assert status == run_cli("replay", failure["file"], *MUTANT).returncode == 1
    assert f"replay {failure['file']} {' '.join(MUTANT)}" in run_cli("merge", *files).stdout


def test_missing_shard_is_inconclusive_and_a_merged_report_merges_again():
    first, second, third = (run_shard(n, 3, *CLOCK) for n in (1, 2, 3))
    assert json.loads(first.read_text())["verdict"] == "pass"
    process = run_cli("merge", first, third)
    assert (process.returncode, "no report of shard 2" in process.stdout) == (3, True)
    Path("some.json").write_text(run_cli("merge", "--json", first, third).stdout)
    assert run_cli("merge", "some.json", second).returncode == 0


def test_shard_with_no_scenario_is_inconclusive_by_itself():
    status, report = run_cli_json("check", "--profile", "clock", "--scenarios", 2, "--shard", "3/3")
    assert (status, report["scenarios"]) == (3, 0)


@pytest.mark.slow
def test_reports_that_do_not_belong_together_are_refused():
    first = run_shard(1, 2, *CLOCK)
    valid_report = json.loads(run_shard(2, 2, *CLOCK).read_text())
    for change, expected_error in [
        ({"shards": [1]}, "both hold shard 1/2"),
        ({"arguments": ["--", "other"]}, "another command"),
        ({"extent": "scenarios: 1, seconds: None"}, "another number of scenarios"),
        ({"seed": 9}, "another seed"),
        ({"target": "other"}, "another target"),
        ({"shard_count": 3}, "another number of shards"),
        ({"shards": [5]}, "claims shard 5 of 2"),
        ({"tzdata": "1999a"}, "tzdata 1999a"),
        ({"rules": valid_report["rules"][1:]}, "another onceward"),
        ({"onceward_report": 2}, "has format 2"),
        ({"seed": None}, "of a replay"),
    ]:
        Path("other.json").write_text(json.dumps({**valid_report, **change}))
        status, report = run_cli_json("merge", first, "other.json")
        assert (status, expected_error in report["error"]) == (2, True), report
    Path("error.json").write_text(run_cli("check", "--json", "--", "false").stdout)
    assert "the adapter is broken" in run_cli("merge", first, "error.json").stderr


@pytest.mark.parametrize("shard_option", ["0/2", "3/2", "2", "1/0", "a/b", "1/99999"])
def test_bad_shard_is_refused(shard_option):
    process = run_cli("check", "--shard", shard_option)
    assert (process.returncode, "I counts from 1 to N" in process.stderr) == (2, True)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("offset", "verdict"), [("", "inconclusive"), (" + 1", "fail")])
def test_ctrl_c_gives_the_report_so_far(workers, offset, verdict):
    adapter = LOGGING_ADAPTER.replace('"after"]).at', f'"after"]).at{offset}')
    options = ["--json", "--seconds", "600", "--workers", str(workers), *LOGGED[:-1], adapter]
    command = [*ONCEWARD, "check", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as check:
        log = Path("queries.log")
        while check.poll() is None and not (log.exists() and log.stat().st_size):
            time.sleep(0.02)
        os.killpg(check.pid, signal.SIGINT)  # As a terminal does.
        report = json.loads(check.communicate(timeout=60)[0])
    assert (report["verdict"], report["interrupted"]) == (verdict, True)
    assert check.returncode == {"fail": 1, "inconclusive": 3}[verdict]
    assert report["scenarios"] > 0


@pytest.mark.slow
def test_commands_of_the_github_example_work():
    jobs = yaml.safe_load((ROOT / "examples/ci/github-actions.yml").read_text())["jobs"]
    scripts = {step.get("name"): step.get("run") for job in jobs.values() for step in job["steps"]}
    check = re.sub(r"--scenarios \d+", "--scenarios 100", scripts["Check"])
    check = check.replace("node adapter.mjs", "python adapter.py")
    Path("known-failures.json").write_text('{"onceward_known_failures": 1, "failures": []}')

    def run_script(script, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {**os.environ, "PATH": path, **variables}
        return subprocess.run(["bash", "-e", "-c", script], env=env, timeout=100).returncode

    assert run_script(check, SHARD="1", SHARDS="2") == 1  # There is no adapter yet.
    for offset, verdict in (("", 0), (" + 1", 1)):
        Path("adapter.py").write_text(LOGGING_ADAPTER.replace("]).at", f"]).at{offset}"))
        assert [run_script(check, SHARD=n, SHARDS="2") for n in "12"] == [0, 0]
        assert run_script(scripts["Merge"]) == verdict
    assert "civil-time" in Path("report/junit.xml").read_text()
