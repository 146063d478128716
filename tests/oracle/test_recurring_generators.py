"""The recurring generators reach every port call, and their data stays within the protocol."""

import re
from random import Random

import pytest
from msgspec import json

from onceward_fuzz.formats.replay_file import MAX_STEP_COUNT
from onceward_fuzz.profiles.recurring import SYSTEMATIC_TABLE, plan_campaign
from onceward_properties.recurring import actions
from onceward_properties.recurring.generators.first_days import FIRST_DAY_GENERATORS
from onceward_properties.recurring.generators.large_counts import LARGE_COUNT_GENERATORS
from onceward_properties.recurring.generators.operations import OPERATIONS
from onceward_properties.recurring.generators.perturbations import PERTURBATIONS
from onceward_properties.recurring.generators.scenarios import generate_scenario
from onceward_properties.recurring.generators.sweeps import SWEEPS, Sweep, run_sweep
from onceward_properties.recurring.identifiers import IdGenerator
from onceward_properties.recurring.reference import ReferenceImplementation
from onceward_properties.recurring.trace_formatter import run_with_trace


def test_default_check_runs_every_table_entry_and_is_at_least_a_tenth_random():
    plan = plan_campaign(1)
    assert all(entry in plan for entry in SYSTEMATIC_TABLE)
    assert plan.count(generate_scenario) >= len(plan) // 10


def test_every_operation_and_every_perturbation_is_in_some_sweep():
    assert {sweep.operation for sweep in SWEEPS} == set(OPERATIONS)
    assert {sweep.perturbation for sweep in SWEEPS} == set(PERTURBATIONS)


def get_swept_calls(operation, perturbation):
    """Return the name and occurrence of each call that a sweep of the reference perturbs."""
    simulations = run_sweep(Sweep(operation, perturbation), Random(1), ReferenceImplementation())
    kind = PERTURBATIONS[perturbation].fault_kinds[0]
    faults = [fault for each in simulations for step in each.performed for fault in step.faults]
    return [(fault.op, fault.skip) for fault in faults if fault.kind == kind]


def test_sweep_fails_each_call_of_its_operation_once():
    transactions = [
        ("store.begin", 0),
        ("store.commit", 0),
        ("store.begin", 1),
        ("store.commit", 1),
    ]
    effects = [("store.get", 0), ("job.cancel", 0)]
    expected = [*transactions[:2], *effects, *transactions[2:]]
    assert get_swept_calls("Pause when idle", "failure") == expected


def test_sweep_crashes_only_after_writes():
    expected = [("store.commit", 0), ("job.cancel", 0), ("store.commit", 1)]
    assert get_swept_calls("Pause when idle", "crash") == expected


def test_sweep_perturbs_every_read_of_a_family_only_if_the_family_is_its_concern():
    def count_reads(perturbation):
        calls = get_swept_calls("wake with a running shell", perturbation)
        return sum(name.startswith("session.") for name, _ in calls)

    assert count_reads("failure") > 2
    assert count_reads("Run now or Resume") == 1


def test_generated_scenarios_survive_a_replay_file():
    rng = Random(1)
    for generate in (*LARGE_COUNT_GENERATORS, *FIRST_DAY_GENERATORS, *[generate_scenario] * 100):
        scenario = generate(rng)
        assert len(scenario.steps) < MAX_STEP_COUNT - 50  # The liveness phase adds steps.
        assert json.decode(json.encode(scenario), type=actions.Scenario) == scenario


@pytest.mark.parametrize("prefix_ids", [False, True])
@pytest.mark.parametrize("stem", ["job", "x" * 100])
def test_generated_ids_are_distinct_and_valid(stem, prefix_ids):
    generator = IdGenerator(prefix_ids)
    ids = [generator.generate_id(stem) for _ in range(120)]
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{3,100}", each) for each in ids)


def test_unusual_ids_are_distinct_and_valid_within_a_scope():
    generator = IdGenerator(prefix_ids=False, unusual_ids=True)
    ids = [generator.format_scoped_id("job", number) for number in range(1, 120)]
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{3,100}", each) for each in ids)
    assert generator.format_scoped_id("other", 1) == ids[0]


def test_prefix_ids_both_extend_and_truncate_earlier_ids():
    generator = IdGenerator(prefix_ids=True)
    first, second, third = (generator.generate_id("call") for _ in range(3))
    assert third.startswith(first)
    assert first.startswith(second)


def test_trace_lists_reads_and_writes_only_for_steps_that_overlap():
    steps = (
        actions.Step(actions.CreateSchedule()),
        actions.Step(actions.SendControl("play")),
        actions.Step(actions.SuspendUntilDue(), (actions.Fault("delay", "store.begin"),)),
        actions.Step(actions.SendControl("pause")),
    )
    _, trace = run_with_trace(actions.Scenario(actions.Setup(), steps), ReferenceImplementation())
    play, wake, pause = (step.text for step in trace.steps[1:])
    assert play == "play: shows running"
    assert wake.endswith("reads schedule/alpha v3, store.begin is delayed")
    assert pause.startswith("pause: reads schedule/alpha v3, writes schedule/alpha v4")
