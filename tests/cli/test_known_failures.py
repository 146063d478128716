"""Failures that a check remembers: saved replay files, and the known-failures file."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from onceward_fuzz.campaign.stats import get_signature
from onceward_properties.oracle.results import Violation
from support import ROOT, run_cli, run_cli_json

CLOCK = ("--profile", "clock", "--scenarios", 300, "--seed", 1)
CLOCK_MUTANT = ("--mutant", "short-day-skips-the-next")
READ_KNOWN = ("--known-failures", "known.json")
WRITE_KNOWN = ("--write-known-failures", "known.json")
SAMPLE = ROOT / "tests/data/known-failures-format-1.json"
ONE_SCENARIO = ("--profile", "recurring", "--scenarios", 1, "--seed", 2)
RARE_MUTANT = ("--mutant", "resume-forgets-the-last-day")
# A clock with two independent bugs under the rule `civil-time`, each enabled by an argument.
TWO_BUG_CLOCK = """
import json, sys
from onceward import DailyClock, next_due
for request in map(json.loads, sys.stdin):
    params, reply = request["params"], {"error": {"code": -32601}}
    if request["method"] == "hello":
        reply = {"result": {"name": "clock", "profiles": ["clock"]}}
    elif request["method"] == "clock.next":
        clock = DailyClock(params["time"], params["zone"])
        at = next_due(clock, params["after"]).at
        if "skips-days" in sys.argv and params["zone"].startswith("America/"):
            at = next_due(clock, at).at
        if "runs-late" in sys.argv and params["zone"].startswith("Europe/"):
            at += 7 * 60_000
        reply = {"result": {"at": at}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def read_entries():
    return json.loads(Path("known.json").read_text())["failures"]


def write_entries(*entries):
    Path("known.json").write_text(json.dumps({"onceward_known_failures": 1, "failures": entries}))


def get_status(report, rule_id):
    return next(each["status"] for each in report["rules"] if each["id"] == rule_id)


def test_saved_failure_is_found_again_by_a_campaign_that_would_miss_it():
    _, baseline = run_cli_json("check", *ONE_SCENARIO, *RARE_MUTANT)
    assert baseline["failures"] == []
    Path(".onceward").mkdir(exist_ok=True)
    shutil.copy(ROOT / "tests/data/replay-format-1.json", ".onceward/mine.json")
    Path(".onceward/package.json").write_text("{}")
    Path(".onceward/results-270108.json").write_text("{}")
    Path(".onceward/list.json").write_text("[")
    status, report = run_cli_json("check", *ONE_SCENARIO, *RARE_MUTANT)
    assert (status, report["replayed"], report["failures"][0]["rule"]) == (1, 1, "once-per-day")
    assert (report["scenarios"], report["steps"]) == (baseline["scenarios"], baseline["steps"])
    assert run_cli_json("check", *ONE_SCENARIO)[1]["failures"] == []
    assert run_cli_json("check", *ONE_SCENARIO, *RARE_MUTANT, "--shard", "2/2")[1]["replayed"] == 0


def test_damaged_replay_file_is_an_error():
    Path(".onceward").mkdir()
    Path(".onceward/mine.json").write_text('{"onceward_replay": 1, "scenario": {}}')
    process = run_cli("check", *CLOCK)
    assert (process.returncode, "mine.json is not a replay file" in process.stderr) == (2, True)


def test_written_failure_is_expected_on_another_seed_and_fails_once_fixed():
    assert run_cli("check", *CLOCK, *CLOCK_MUTANT, *WRITE_KNOWN).returncode == 0
    assert {each["rule"] for each in read_entries()} == {"civil-time"}
    status, report = run_cli_json("check", *CLOCK, "--seed", 2, *CLOCK_MUTANT, *READ_KNOWN)
    assert (status, report["failures"], get_status(report, "civil-time")) == (0, [], "known")
    assert report["known"][0]["story"]
    process = run_cli("check", *CLOCK, *READ_KNOWN)
    assert (process.returncode, "FIXED civil-time" in process.stdout) == (1, True)
    assert (run_cli("check", *CLOCK, *WRITE_KNOWN).returncode, read_entries()) == (0, [])


@pytest.mark.parametrize(
    ("known_bug", "new_bug"), [("skips-days", "runs-late"), ("runs-late", "skips-days")]
)
def test_known_failure_does_not_excuse_another_bug_under_its_rule(known_bug, new_bug):
    adapter = ("--", sys.executable, "-c", TWO_BUG_CLOCK, known_bug)
    assert run_cli("check", *CLOCK, *WRITE_KNOWN, *adapter).returncode == 0
    assert run_cli("check", *CLOCK, *READ_KNOWN, *adapter).returncode == 0
    status, report = run_cli_json("check", *CLOCK, *READ_KNOWN, *adapter, new_bug)
    assert status == 1
    assert "civil-time" in {each["rule"] for each in report["failures"]}
    assert "civil-time" in {each["rule"] for each in report["known"]}


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("a second passage for 2018-06-05", "a second passage for 2031-01-30", True),
        ("due at Mon 04 Jun 12:00 CEST", "due at Sun 30 Mar 02:30 -03", True),
        ("it lacks 'a b' of request r-1", 'it lacks "c" of request r-22', True),
        ("the schedule is interrupted", "the schedule is running", False),
    ],
)
def test_signature_ignores_the_data_of_a_scenario(first, second, is_same):
    signatures = {get_signature(Violation("rule", message)) for message in (first, second)}
    assert (len(signatures) == 1) == is_same


def test_entry_of_format_1_is_expected_even_if_the_campaign_misses_it():
    shutil.copy(SAMPLE, "known.json")
    _, report = run_cli_json("check", *ONE_SCENARIO, *RARE_MUTANT, *READ_KNOWN)
    assert get_status(report, "once-per-day") == "known"


def test_entry_does_not_excuse_another_rule_or_profile():
    write_entries({"rule": "once-per-day", "flaky": True})
    assert run_cli("check", *CLOCK, *CLOCK_MUTANT, *READ_KNOWN).returncode == 1
    assert run_cli("check", *CLOCK, *READ_KNOWN).returncode == 0
    [recurring_entry] = json.loads(SAMPLE.read_text())["failures"]
    write_entries({**recurring_entry, "rule": "civil-time"})
    assert run_cli("check", *CLOCK, *CLOCK_MUTANT, *READ_KNOWN).returncode == 1
    assert run_cli("check", *CLOCK, *READ_KNOWN).returncode == 0


def test_writing_keeps_notes_and_entries_of_other_profiles():
    [recurring_entry] = json.loads(SAMPLE.read_text())["failures"]
    write_entries(recurring_entry, {"rule": "civil-time", "note": "ticket 12"})
    run_cli("check", *CLOCK, *CLOCK_MUTANT, *WRITE_KNOWN)
    clock_entry, *_, other_entry = read_entries()
    assert (clock_entry["note"], clock_entry["scenario"]["profile"]) == ("ticket 12", "clock")
    assert {**other_entry, "scenario": None} == {**recurring_entry, "scenario": None}


def test_only_the_merge_of_all_shards_reports_a_fixed_entry():
    write_entries({"rule": "civil-time"})
    for shard in (1, 2):
        process = run_cli("check", "--json", *CLOCK, *READ_KNOWN, "--shard", f"{shard}/2")
        assert process.returncode == 0
        Path(f"{shard}.json").write_text(process.stdout)
    assert run_cli("merge", "1.json").returncode == 3
    assert run_cli("merge", "1.json", "2.json").returncode == 1


def test_every_shard_expects_a_known_failure():
    run_cli("check", *CLOCK, *CLOCK_MUTANT, *WRITE_KNOWN)
    for shard in (1, 2):
        options = (*CLOCK, *CLOCK_MUTANT, *READ_KNOWN, "--shard", f"{shard}/2")
        Path(f"{shard}.json").write_text(run_cli("check", "--json", *options).stdout)
    status, report = run_cli_json("merge", "1.json", "2.json")
    assert (status, get_status(report, "civil-time")) == (0, "known")


def test_merge_keeps_an_entry_that_no_shard_replayed():
    shutil.copy(SAMPLE, "target.json")
    Path("known.json").symlink_to("target.json")
    notes = [entry["note"] for entry in read_entries()]
    Path("1.json").write_text(run_cli("check", "--json", *ONE_SCENARIO, "--scenarios", 5).stdout)
    status, report = run_cli_json("merge", "1.json", *WRITE_KNOWN)
    assert (status, get_status(report, "once-per-day")) == (3, "holds")
    assert [entry["note"] for entry in read_entries()] == notes
    assert Path("known.json").is_symlink()


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (None, "No such file"),
        ('{"name": "mine"}', "it has no `onceward_known_failures`"),
        ('{"onceward_known_failures": 2}', "has format 2"),
        ('{"onceward_known_failures": 1, "failures": [{"rule": "civil"}]}', "mean civil-time?"),
        (
            '{"onceward_known_failures": 1, "failures": [{"rule": "rollback", "flakey": 1}]}',
            "flakey",
        ),
    ],
)
def test_bad_file_names_its_cause_and_is_not_overwritten(content, expected_error):
    if content:
        Path("known.json").write_text(content)
    process = run_cli("check", *CLOCK, *READ_KNOWN, *WRITE_KNOWN)
    assert (process.returncode, expected_error in process.stderr) == (2, True)
    assert not content or Path("known.json").read_text() == content
