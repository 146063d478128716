"""The `continuation` profile as an oracle. test_mutants.py checks that it detects each mutant."""

import json
import subprocess
from collections import Counter

import msgspec
import pytest
from jsonschema import Draft202012Validator

from docgen import spec_pages
from onceward.hosts.continuation import ContinuationProcess
from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.patching import patch_reference
from onceward_properties.continuation.actions import ResolveWait
from onceward_properties.continuation.reference import Reference
from onceward_properties.simulator.fault_injector import get_operation_names
from onceward_properties.simulator.seeding import ScenarioRandom
from onceward_spec.continuation.calls import RunCall
from onceward_spec.continuation.commands import Command, ContinuationReply, Show
from onceward_spec.continuation.lockstep import FEATURES
from onceward_spec.continuation.records import RECOVERY_WAKE_REASONS, USER_WAKE_REASONS, Snapshot
from onceward_spec.protocol.lockstep import CommandInput, CommandResult, StepOutput
from onceward_spec.rules import RULES
from support import ONCEWARD, ROOT, run_cli_json

PROFILE = PROFILES["continuation"]
PROFILE_RULES = {name: rule for name, rule in RULES.items() if rule.component == "continuation"}
NONFAILING_MUTANTS = [
    name
    for name, mutant in MUTANTS.items()
    if mutant.profile == "continuation" and not RULES[mutant.rule].is_required
]
# These measure undisturbed time. A fault restarts the measurement, so none is evaluated under one.
TIMING_RULES = {"scheduler-switch", "tick-interval", "orphans-reaped", "no-wait-for-tick"}


def run_scenarios(target, indices):
    """Return the results of the scenarios of seed 1 that have `indices`."""
    return [
        run.results
        for index in indices
        for run in PROFILE.generate_and_run(ScenarioRandom(1, index), index, target)
    ]


def build_target(process_class, features=Reference.features):
    class Target(Reference):
        def get_continuation_process(self, index):
            return process_class()

    Target.features = features
    return Target()


def record_traffic(indices, features=Reference.features):
    traffic = []

    class RecordingProcess(ContinuationProcess):
        def send(self, message):
            traffic.append((message, super().send(message)))
            return traffic[-1][1]

    with patch_reference():
        run_scenarios(build_target(RecordingProcess, features), indices)
    return traffic


@pytest.mark.slow
def test_a_default_campaign_passes_the_reference_and_evaluates_every_rule_also_under_faults():
    with patch_reference():
        all_results = run_scenarios(Reference(), range(PROFILE.default_scenario_count))
    assert [results.violations for results in all_results if results.violations] == []
    reached, under_fault, exempted = Counter(), Counter(), Counter()
    for results in all_results:
        reached.update(results.reached)
        under_fault.update(results.reached_under_fault)
        exempted.update(results.exempted)
    assert [name for name in PROFILE_RULES if not reached[name]] == []
    safety_rules = {name for name, rule in PROFILE_RULES.items() if rule.is_required} - TIMING_RULES
    assert {name: exempted[name] for name in safety_rules if not under_fault[name]} == {}


def test_the_references_own_contracts_hold():
    all_results = run_scenarios(Reference(), range(45))
    assert [results.violations for results in all_results if results.violations] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", NONFAILING_MUTANTS)
def test_a_difference_on_an_implementation_defined_rule_violates_no_required_rule(name):
    with MUTANTS[name].open_target() as target:
        all_results = run_scenarios(target, [*range(0, 175, 5), *range(1, 45, 2)])
    assert [results.violations for results in all_results if results.has_violation] == []


def test_a_scheduler_that_acknowledges_everything_and_does_nothing_fails():
    class IdleProcess:
        def send(self, message):
            if not isinstance(message, CommandInput):
                return StepOutput()
            snapshot = Snapshot((), (), 1) if isinstance(message.command, Show) else None
            reply = ContinuationReply("completed", snapshot=snapshot)
            return StepOutput(done=[CommandResult(message.id, reply)])

    all_results = run_scenarios(build_target(IdleProcess), range(20))
    assert all(results.has_violation for results in all_results)


@pytest.mark.slow
def test_a_mutant_gives_the_same_report_over_stdio_and_replays():
    options = ("--seed", 1, "--scenarios", 25, "--workers", 1, "--profile", "continuation")
    name = "cancel-looks-like-a-crash"
    status, local = run_cli_json("check", *options, "--mutant", name)
    _, remote = run_cli_json("check", *options, "--", *ONCEWARD, "adapter", "--mutant", name)
    [failure] = local["failures"]
    assert (status, failure["rule"]) == (1, "cancel-holds")
    assert (local["failures"], local["rules"]) == (remote["failures"], remote["rules"])
    assert run_cli_json("replay", failure["file"], "--mutant", name)[0] == 1
    assert run_cli_json("replay", failure["file"])[0] == 0


def test_the_python_starter_works_as_written():
    _, starter = run_cli_json("init", "--profile", "continuation", "--language", "python")
    separator_index = starter["command"].index("--")
    options = ["--json", "--seed", "1", "--scenarios", "7", "--workers", "1"]
    command = starter["command"][:separator_index] + options + starter["command"][separator_index:]
    report = json.loads(subprocess.run(command, capture_output=True).stdout)
    assert (report["failures"], report["differences"]) == ([], [])
    assert report["profiles"] == ["continuation"]
    assert report["steps"] > 50


def test_the_protocol_page_names_every_command_call_reason_and_feature():
    page = (ROOT / "spec/continuation-protocol.md").read_text("utf-8")
    names = [*get_operation_names(Command), *get_operation_names(RunCall)]
    names += [*USER_WAKE_REASONS, *RECOVERY_WAKE_REASONS, *FEATURES]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_real_traffic_fits_the_schema():
    schema = json.loads(spec_pages.PAGES["continuation.schema.json"]())
    traffic = record_traffic(range(2))
    assert {message.method for message, _ in traffic} == set(schema["methods"]) - {"hello", "step"}
    for message, output in traffic[:80]:
        for part, value in (("params", message), ("result", output)):
            validator = Draft202012Validator(
                {"$defs": schema["$defs"], **schema["methods"][message.method][part]}
            )
            validator.validate(json.loads(msgspec.json.encode(value)))


@pytest.mark.parametrize(
    ("features", "extra_fields"),
    [(frozenset(), set()), (frozenset(FEATURES), {"question", "answer", "declined"})],
)
def test_only_an_adapter_that_declares_answers_gets_the_fields_of_that_feature(
    features, extra_fields
):
    # A step may not apply, so one such scenario is not enough.
    indices = [
        index
        for index in range(PROFILE.default_scenario_count)
        for step in PROFILE.generate_scenario(ScenarioRandom(1, index), index).steps
        if isinstance(step.action, ResolveWait) and step.action.declined and step.action.with_answer
    ]
    sent = [
        msgspec.to_builtins(message.command)
        for message, _ in record_traffic(indices[:10], features)
        if isinstance(message, CommandInput)
    ]
    fields = {name for command in sent if command["op"].startswith("wait.") for name in command}
    assert fields == {"op", "issue", "wait"} | extra_fields
