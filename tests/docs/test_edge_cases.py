"""The edge-case manual agrees with the code, on its pages and in `onceward explain`."""

import json
import re
import shlex
from importlib.resources import files
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

from docgen.edge_case_pages import PAGE_DIRECTORY, render_pages
from onceward_fuzz.campaign.check import run_replay
from onceward_fuzz.cli import main
from onceward_fuzz.edge_cases import CASES, TOPICS, comparison
from onceward_fuzz.formats.replay_file import load_replay_file
from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.local import open_local_target
from onceward_spec.rules import RULES
from support import ONCEWARD, ROOT, run_cli

DOCS = ROOT / "docs"
for_each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def run_explain(*arguments, expected_status=0):
    """Run `onceward explain` in this process, and return its output, parsed if it is JSON."""
    result = CliRunner().invoke(main, ("explain", *arguments))
    assert result.exit_code == expected_status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def split_words(markdown):
    return re.sub(r"\*\*|```", "", markdown).split()


def test_case_ids_are_unique_and_differ_from_rule_ids():
    case_ids = [case.id for topic in TOPICS.values() for case in topic.cases]
    assert len(case_ids) == len(set(case_ids) - set(RULES))


def test_every_topic_file_is_loaded():
    file_names = {path.name for path in files("onceward_fuzz.edge_cases").iterdir()}
    assert {name for name in file_names if name.endswith(".toml")} == {
        f"{topic_id}.toml" for topic_id in TOPICS
    }


@for_each_case
def test_reference_performs_every_step_and_satisfies_the_rule(case):
    with open_local_target() as target:
        performed, results, *_ = PROFILES[case.profile].run_scenario(case.scenario, target)
    assert performed == case.scenario, "a step did not apply, or a fault was not injected"
    assert results.violations == {}
    assert results.reached[case.rule]


@for_each_case
def test_saved_scenario_detects_the_mutant_under_the_rule(case):
    run_explain(case.id, "--save", "case.json")
    scenario, mutant = load_replay_file(Path("case.json")).scenario, MUTANTS[case.mutant]
    assert (scenario, mutant.rule) == (case.scenario, case.rule)
    report = run_replay(mutant.open_target, scenario, case.rule)
    assert case.rule in [failure.violation.rule for failure in report.failures]


def test_committed_pages_equal_the_generated_pages():
    paths = (DOCS / f"{PAGE_DIRECTORY}.md", *(DOCS / PAGE_DIRECTORY).iterdir())
    committed = {path.relative_to(DOCS).as_posix(): path.read_text("utf-8") for path in paths}
    assert committed == render_pages(), "run `make spec`"


@pytest.mark.parametrize("topic", TOPICS.values(), ids=TOPICS)
def test_explain_prints_the_text_of_the_page(topic):
    case = topic.cases[0]
    page = (DOCS / PAGE_DIRECTORY / f"{topic.id}.md").read_text("utf-8")
    section = page.split(f'<a id="{case.id}"></a>\n\n## ')[1].split("<a id=")[0]
    assert split_words(run_explain(case.id)) == [case.id, *split_words(section)]


def test_case_as_json_has_its_text_and_both_traces():
    case, output = CASES["autumn-fold"], run_explain("autumn-fold", "--json")
    assert (output["rule"], output["mutant"]) == (case.rule, case.mutant)
    assert output["outcome"].split() == case.outcome.split()
    assert output["wrong"][-1][1].endswith("Sun 29 Oct 02:30 CET")
    assert output["right"][-1][1].endswith("Mon 30 Oct 02:30 CET")


def test_list_has_every_rule_and_case():
    assert re.findall(r"^  (\S+)", run_explain(), re.M)[len(RULES) :] == list(CASES)
    output = run_explain("--json")
    assert [entry["id"] for entry in output["rules"] + output["cases"]] == [*RULES, *CASES]


def test_rule_without_a_case_is_explained_by_a_detected_mutant():
    output = run_explain("create-paused", "--json")
    assert (output["cases"], output["mutant"]) == ([], "created-running")
    assert output.keys() >= {"claim", "mistake", "finding", "wrong", "right"}


def test_rule_with_cases_lists_them_and_runs_no_campaign():
    with mock.patch.object(comparison, "detect_mutant") as detect_mutant:
        output = run_explain("human-gate", "--json")
        assert "\n  borrowed-mark " in run_explain("human-gate")
    detect_mutant.assert_not_called()
    assert output["cases"] == ["agent-answers-its-own-question", "borrowed-mark"]


def test_mutant_and_reference_share_no_cached_result():
    scenario = CASES["spring-gap"].scenario
    mutant = MUTANTS["gap-skips-the-day"]
    due_instants = []
    for open_target in (open_local_target, mutant.open_target, open_local_target):
        with open_target() as target:
            setup = scenario.setup
            due_instants.append(target.query_next_due(setup.time, setup.zone, scenario.steps[0]))
    assert due_instants[0] == due_instants[2] < due_instants[1]


def test_printed_commands_fail_the_mutant_and_pass_the_reference_adapter():
    commands = run_explain("several-days-missed", "--json")["commands"]
    save_arguments, replay_arguments = (shlex.split(command)[1:] for command in commands)
    assert run_cli(*save_arguments).returncode == 0
    process = run_cli(*replay_arguments)
    assert process.returncode == 1
    assert "FAIL no-backlog" in process.stdout
    assert run_cli(*replay_arguments[:2], "--", *ONCEWARD, "adapter").returncode == 0


def test_save_refuses_a_rule():
    assert "edge case" in run_explain("rollback", "--save", "case.json", expected_status=2)


@pytest.mark.parametrize("path", ["notes", "notes/case.json"])
def test_save_does_not_overwrite_an_unrelated_file(path):
    Path("notes").write_text("mine")
    assert "notes" in run_explain("spring-gap", "--save", path, expected_status=2)
    assert Path("notes").read_text() == "mine"


def test_save_can_be_repeated_but_does_not_overwrite_another_scenario():
    for _ in range(2):
        assert run_explain("spring-gap", "--save", "case.json", "--json")["file"] == "case.json"
    output = run_explain("autumn-fold", "--save", "case.json", expected_status=2)
    assert "another scenario" in output
    assert load_replay_file(Path("case.json")).scenario == CASES["spring-gap"].scenario
