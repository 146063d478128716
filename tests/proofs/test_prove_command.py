"""`onceward prove`, as a user runs it."""

import json

import pytest
from click.testing import CliRunner

from onceward_fuzz.cli import main

CONDITION = "the-throttle-doubles-up-to-half-an-hour"


def run_prove(*arguments):
    result = CliRunner().invoke(main, ["prove", "--json", *arguments])
    return result.exit_code, json.loads(result.stdout)


@pytest.mark.parametrize(
    ("arguments", "kind", "exit_status", "proof_status"),
    [
        ([CONDITION], "conditions", 0, "confirmed"),
        (["--mutant", "bounded-but-not-slowed"], "conditions", 1, "refuted"),
        (["next-due-is-later", "--seconds", "0.001"], "conditions", 3, "unproved"),
        (["is-new-day/rollback"], "contracts", 0, "confirmed"),
        (["is-new-day/rollback", "--mutant", "any-other-day-is-new"], "contracts", 1, "refuted"),
        (["is-new-day/rollback", "--max-paths", "1"], "contracts", 3, "unproved"),
    ],
)
def test_only_a_finished_proof_passes(arguments, kind, exit_status, proof_status):
    status, report = run_prove(*arguments)
    assert (status, [each["status"] for each in report[kind]]) == (exit_status, [proof_status])


def test_condition_keeps_its_json_keys():
    [condition] = run_prove(CONDITION)[1]["conditions"]
    assert list(condition) == ["name", "rule", "claim", "status", "seconds", "detail"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["next-due-is-late"], "did you mean next-due-is-later?"),
        (["--mutant", "gap-shifts"], "known to refute no condition"),
    ],
)
def test_usage_error_names_its_cause(arguments, cause):
    status, report = run_prove(*arguments)
    assert status == 2
    assert cause in report["error"]
