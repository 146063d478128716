"""The continuation examples. The one in Node shares no code with the reference."""

import json
import runpy
import subprocess

import pytest

from support import ROOT, detect_rule_violation, needs_node, run_cli_json

EXAMPLE = ROOT / "examples/continuation-node"
CHECK = ("check", "--seed", 1, "--workers", 1, "--profile", "continuation")
MANUAL = (ROOT / "docs/continuation.md").read_text("utf-8")


def get_rule_ids(violations):
    return {violation["rule"] for violation in violations}


@needs_node
@pytest.mark.slow
def test_the_node_example_passes_and_differs_where_the_manual_says():
    status, report = run_cli_json(*CHECK, "--scenarios", 200, "--", "node", EXAMPLE / "adapter.mjs")
    assert (status, report["failures"]) == (0, [])
    differences = get_rule_ids(report["differences"])
    assert differences >= {"arbiter-order", "retry-schedule", "cancel-ends-tree"}


@needs_node
@pytest.mark.parametrize("index", range(5))
@pytest.mark.slow
def test_each_mutant_of_the_node_example_violates_its_rule(index):
    rules_by_name = json.loads(subprocess.check_output(["node", EXAMPLE / "bugs.mjs", "--list"]))
    name, rule = list(rules_by_name.items())[index]
    assert detect_rule_violation(("node", str(EXAMPLE / "bugs.mjs"), name), "continuation", rule)


def test_the_manual_shows_what_the_dot_2_loop_costs():
    table = runpy.run_path(str(ROOT / "examples/dot2.py"))["format_table"]()
    assert "| no fixes, no bounds | 3,600 s | 25 | 0 | `in_progress` |" in table
    assert table in MANUAL
