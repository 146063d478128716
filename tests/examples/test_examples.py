"""The oracle finds the known faults of real libraries, and passes an independent implementation."""

import json
import subprocess
import sys

import pytest

from support import ROOT, detect_rule_violation, needs_node, run_cli, run_cli_json

CLOCK_EXAMPLES = ROOT / "examples/clock"
NODE_EXAMPLE = ROOT / "examples/node"
DAY_FIRES_TWICE = ("once-per-day", "a second time for")
SLOT_FIRES_TWICE = ("once-per-slot", "a second time for the slot")
SKIPPED_DAY_FIRES = ("civil-time", "2011-12-30 does not exist")
ANSWER_IN_THE_PAST = ("next-is-later", "not later")
needs_npm_packages = pytest.mark.skipif(
    not (CLOCK_EXAMPLES / "node_modules").exists(), reason="needs `npm install` in examples/clock"
)


def get_violations(report):
    return [(failure["rule"], failure["message"]) for failure in report["failures"]]


def assert_reports(report, *expected_violations):
    violations = get_violations(report)
    for expected_rule, expected_text in expected_violations:
        assert any(
            rule == expected_rule and expected_text in message for rule, message in violations
        ), violations


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "expected_violations", "expected_differences"),
    [
        (
            "croniter",
            [DAY_FIRES_TWICE, SLOT_FIRES_TWICE, SKIPPED_DAY_FIRES],
            ["wildcard-skips-gap"],
        ),
        ("cronsim", [ANSWER_IN_THE_PAST, SKIPPED_DAY_FIRES, ("slot-time", "Timeout")], []),
        (
            "apscheduler",
            [DAY_FIRES_TWICE, ("civil-time", "by when it is asked")],
            ["gap-first-instant"],
        ),
    ],
)
def test_python_library_faults_are_found(library, expected_violations, expected_differences):
    adapter = CLOCK_EXAMPLES / f"{library}_adapter.py"
    status, report = run_cli_json("check", "--seed", 1, "--", sys.executable, adapter)
    assert status == 1
    assert_reports(report, *expected_violations)
    assert [difference["rule"] for difference in report["differences"]] == expected_differences


@needs_node
@needs_npm_packages
@pytest.mark.slow
def test_croner_faults_are_found():
    adapter = CLOCK_EXAMPLES / "croner_adapter.mjs"
    status, report = run_cli_json("check", "--seed", 1, "--", "node", adapter)
    assert status == 1
    assert_reports(report, ("civil-time", "is skipped"), ("slot-time", "is skipped"))


@needs_node
@needs_npm_packages
@pytest.mark.parametrize(
    ("row", "adapter"), [("cron-parser", "cron_parser_adapter.mjs"), ("cron", "cron_adapter.mjs")]
)
def test_published_npm_result_reproduces(row, adapter):
    replay_path = min((ROOT / "examples/results" / row).glob("slot-time-*.json"))
    status, report = run_cli_json("replay", replay_path, "--", "node", CLOCK_EXAMPLES / adapter)
    assert status == 1
    assert_reports(report, ("slot-time", ""))


@needs_node
@pytest.mark.slow
def test_independent_implementation_passes():
    status, report = run_cli_json("check", "--seed", 1, "--", "node", NODE_EXAMPLE / "adapter.mjs")
    assert (status, get_violations(report)) == (0, [])
    assert {difference["rule"] for difference in report["differences"]} == {
        *("gap-first-instant", "fold-first", "input-limits", "refusal-reasons"),
        *("results-explained", "snapshot-details", "watched-text-is-data", "frozen-input"),
    }
    statuses = {rule["id"]: rule["status"] for rule in report["rules"]}
    assert statuses["exact-wakes"] == "not-checked"  # It needs the feature `jobs`.


@needs_node
@pytest.mark.slow
@pytest.mark.parametrize("mutant_index", range(8))
def test_node_example_mutant_is_detected(mutant_index):
    listing = subprocess.check_output(["node", NODE_EXAMPLE / "bugs.mjs", "--list"])
    name, rule = list(json.loads(listing).items())[mutant_index]
    assert detect_rule_violation(("node", str(NODE_EXAMPLE / "bugs.mjs"), name), "recurring", rule)


@needs_node
def test_replay_is_inconclusive_without_a_feature_and_locates_each_difference():
    run_cli("explain", "job-starts-despite-the-error", "--save", "saved.json")
    adapter = NODE_EXAMPLE / "adapter.mjs"
    status, report = run_cli_json("replay", "saved.json", "--", "node", adapter)
    assert (status, report["verdict"]) == (3, "inconclusive")
    step_counts = {each["rule"]: each["steps"] for each in report["differences"]}
    assert step_counts["snapshot-details"] == 1 < report["steps"]
