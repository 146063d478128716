"""The pages and schemas in spec/ agree with the code."""

import json
from importlib import import_module

import msgspec
import pytest
from jsonschema import Draft202012Validator

from docgen.spec_pages import PAGES
from onceward.hosts.continuation import ContinuationProcess
from onceward.hosts.lockstep import LockstepProcess
from onceward_fuzz.campaign.runner import run_generated_scenario
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.local import open_local_target
from onceward_properties.simulator.fault_injector import get_operation_names
from onceward_spec.coverage import load_requirements
from onceward_spec.recurring.calls import PortCall
from onceward_spec.recurring.lockstep import FEATURES, INPUTS
from onceward_spec.rules import COMPONENTS, RULES, read_table
from support import ROOT


@pytest.mark.parametrize("file_name", PAGES)
def test_generated_page_is_up_to_date(file_name):
    assert (ROOT / "spec" / file_name).read_text("utf-8") == PAGES[file_name](), "run `make spec`"


def test_protocol_page_names_every_input_call_and_feature():
    page = (ROOT / "spec/protocol.md").read_text("utf-8")
    names = [*get_operation_names(PortCall), *FEATURES, *(each.method for each in INPUTS)]
    assert [name for name in names if f"`{name}" not in page] == []


@pytest.mark.parametrize(
    ("contract", "components"),
    [("recurring", ("recurring", "gateway")), ("continuation", ("continuation",))],
)
def test_every_required_rule_traces_to_a_requirement(contract, components):
    requirements = load_requirements(contract)
    assert all(each.rules or each.reason_unchecked for each in requirements)
    cited_ids = {rule_id for each in requirements for rule_id in each.rules}
    rules = [rule for rule in RULES.values() if rule.component in components]
    assert cited_ids <= {rule.id for rule in rules}
    assert [rule.id for rule in rules if rule.is_required and rule.id not in cited_ids] == []


def test_rule_ids_are_unique_across_components():
    tables = [read_table(component, "rules.toml") for component in COMPONENTS]
    assert sum(len(section) for table in tables for section in table.values()) == len(RULES)


@pytest.mark.parametrize("component", COMPONENTS)
def test_rule_constants_match_the_rule_texts(component):
    module = import_module(f"onceward_spec.{component}.rule_ids")
    constants = getattr(module, f"{component.title()}Rule")
    expected_ids = [rule.id for rule in RULES.values() if rule.component == component]
    assert {each.name: each.value for each in constants} == {
        rule_id.upper().replace("-", "_"): rule_id for rule_id in expected_ids
    }


@pytest.mark.parametrize(
    ("profile", "process_class", "file_name"),
    [
        ("recurring", LockstepProcess, "protocol.schema.json"),
        ("continuation", ContinuationProcess, "continuation.schema.json"),
    ],
)
def test_real_traffic_matches_the_schema(profile, process_class, file_name, monkeypatch):
    exchanges, send = [], process_class.send

    def record_exchange(process, message):
        exchanges.append((message, send(process, message)))
        return exchanges[-1][1]

    monkeypatch.setattr(process_class, "send", record_exchange)
    with open_local_target() as target:
        next(run_generated_scenario(PROFILES[profile], target, 1, 1))

    schema = json.loads(PAGES[file_name]())
    assert {message.method for message, _ in exchanges} >= {"boot", "command", "result"}
    for exchange in exchanges[:200]:
        method = exchange[0].method
        params, result = json.loads(msgspec.json.encode(exchange))
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        Draft202012Validator(schema).validate(request)
        result_schema = {"$defs": schema["$defs"], **schema["methods"][method]["result"]}
        Draft202012Validator(result_schema).validate(result)


@pytest.mark.parametrize("file_name", ["protocol.schema.json", "continuation.schema.json"])
@pytest.mark.parametrize(
    "line",
    [
        3,
        {},
        {"jsonrpc": "2.0", "id": 1},
        {"jsonrpc": "2.0", "id": 1, "method": "no-such-method", "params": {}},
        {"jsonrpc": "2.0", "id": 1, "method": "timer", "params": {"now": "noon"}},
    ],
)
def test_schema_rejects_a_line_that_is_no_protocol_message(file_name, line):
    assert not Draft202012Validator(json.loads(PAGES[file_name]())).is_valid(line)
