"""`onceward explore`, as a user runs it."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from onceward_fuzz.cli import main
from onceward_properties.model_checker.registry import MODELS
from onceward_spec.models.two_phase_commit import TwoPhaseCommitModel
from support import run_cli_json


def test_recovery_loop_is_a_lasso_in_json_and_in_itf():
    without = ("--without", "claims-are-accepted", "--without", "recovery-is-bounded")
    status, report = run_cli_json("explore", *without)
    [model] = report["models"]
    [violation] = model["violations"]
    cycle = [line.partition(":")[0] for line in violation["story"][violation["loop"] :]]
    assert (status, report["verdict"], model["verdict"]) == (1, "fail", "fail")
    assert cycle == ["reconciler-wakes", "run-is-claimed", "process-starts", "run-claims-done"]
    assert " ".join(model) == (
        "name calibration states complete seconds limit bounds reductions without properties"
        " violations verdict"
    )
    assert " ".join(violation) == "kind name claim loop steps story file"

    trace = json.loads(Path(violation["file"]).read_text("utf-8"))
    assert (trace["loop"], len(trace["states"])) == (violation["loop"], violation["steps"])
    assert trace["states"][1]["starting"] == {"#bigint": "1"}


@pytest.mark.parametrize("limit", [("--max-states", 1000), ("--max-memory", 1)])
def test_exceeded_limit_is_inconclusive(limit):
    status, report = run_cli_json("explore", "two-phase-commit", *limit)
    assert (status, report["verdict"]) == (3, "inconclusive")
    assert not report["models"][0]["complete"]


def test_total_excludes_the_calibration_model(monkeypatch):
    monkeypatch.setitem(MODELS, "two-phase-commit", ThreeManagerModel)
    result = CliRunner().invoke(main, ["explore", "two-phase-commit", "family", "human-mark"])
    assert result.exit_code == 0
    assert "PASS: 132 states, not counting 288 states" in result.output


class ThreeManagerModel(TwoPhaseCommitModel):
    def __init__(self, deep, without):
        super().__init__(deep, without, MANAGER_COUNT=3)


def test_list_describes_every_model_and_its_assumptions():
    report = json.loads(CliRunner().invoke(main, ["explore", "--list", "--json"]).output)
    assert [model["name"] for model in report["models"]] == list(MODELS)
    assert "no-late-send" in report["models"][0]["assumptions"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["passage"], "did you mean passages?"),
        (["--without", "no-late-sends"], "did you mean no-late-send?"),
        (["family", "--without", "no-late-send"], "of passages, which is not being checked"),
        (["family", "--mutant", "gap-shifts"], "name a reference-"),
    ],
)
def test_usage_error_names_its_cause(arguments, cause):
    result = CliRunner().invoke(main, ["explore", *arguments])
    assert result.exit_code == 2
    assert cause in result.output
