"""The pages about the invariants, the models and the proofs agree with the code."""

import re
from inspect import getmembers, getsource, isfunction

import pytest
from cogapp import Cog

from docgen.invariant_pages import LINKS_BY_RULE, find_model_properties
from docgen.model_pages import find_counterexample
from onceward_properties.machines.continuation import ContinuationMachine
from onceward_properties.machines.gateway import GatewayMachine
from onceward_properties.machines.recurring import RecurringMachine
from onceward_properties.model_checker.registry import ABSTRACT_MODELS
from onceward_properties.proofs import CONDITIONS
from support import ROOT

PAGE_NAMES = ["invariants.md", "specification-gaps.md", "model-checking.md", "proofs.md"]
SIX_RULES = list(LINKS_BY_RULE)[:6]


def read_page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


@pytest.mark.parametrize("name", PAGE_NAMES)
def test_generated_blocks_are_up_to_date(name):
    assert Cog().process_string(read_page(name)) == read_page(name), "run `make spec`"


def test_every_assumption_is_documented():
    pages = read_page("invariants.md") + read_page("specification-gaps.md")
    names = [name for model in ABSTRACT_MODELS.values() for name in model.get_assumptions()]
    assert [name for name in names if f"--without {name}" not in pages] == []


def test_every_invariant_of_a_machine_has_a_section():
    machine_invariants = {
        method
        for machine in (RecurringMachine, ContinuationMachine, GatewayMachine)
        for _, method in getmembers(machine, isfunction)
        if hasattr(method, "hypothesis_stateful_invariant") and "predicates." in getsource(method)
    }
    assert {links.machine_method for links in LINKS_BY_RULE.values()} == machine_invariants
    assert re.findall(r'render_invariant\("(.*)"\)', read_page("invariants.md")) == [*LINKS_BY_RULE]


@pytest.mark.parametrize("rule_id", LINKS_BY_RULE)
def test_machine_and_monitors_call_the_linked_predicate(rule_id):
    links = LINKS_BY_RULE[rule_id]
    name = links.predicate.__name__
    package = ROOT / "properties/onceward_properties"
    monitor_paths = [*package.glob("*/monitors/*.py"), *package.glob("oracle/*.py")]
    assert f"{name}(" in getsource(links.machine_method)
    assert any(name in path.read_text("utf-8") for path in monitor_paths)


@pytest.mark.parametrize(
    "rule_id", [rule for rule in LINKS_BY_RULE if LINKS_BY_RULE[rule].assumptions]
)
def test_counterexample_violates_the_linked_model_property(rule_id):
    counterexample = find_counterexample(*LINKS_BY_RULE[rule_id].assumptions)
    assert counterexample.name in [each.name for _, each in find_model_properties(rule_id)]


@pytest.mark.parametrize("rule_id", SIX_RULES)
def test_recurring_invariant_has_a_guard_in_a_model_and_proofs_of_its_own_rule(rule_id):
    links = LINKS_BY_RULE[rule_id]
    assert links.assumptions
    assert {CONDITIONS[name].rule for name in links.condition_names} == {rule_id}
