"""A fault exempts a request from a gateway rule only if it can explain a departure."""

from collections import Counter
from random import Random

import pytest

from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.targets.patching import patch_reference
from onceward_properties.gateway import actions
from onceward_properties.gateway.actions import Setup, Step
from onceward_properties.gateway.generators.scenarios import generate_scenario
from onceward_properties.gateway.simulation import GatewaySimulation
from onceward_properties.simulator.actions import Fault
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.rules import RULES

PLAY, PAUSE = actions.SubmitControl("play"), actions.SubmitControl("pause")
UNKNOWN_PLAY = Step(PLAY, (Fault("lose-reply", "job.start"),))


def run_steps(steps):
    simulation = GatewaySimulation(Setup())
    for step in steps:
        simulation.perform(step)
    return simulation


@pytest.mark.parametrize(
    ("mutant_name", "steps"),
    [
        pytest.param(
            "nothing-supersedes",
            [UNKNOWN_PLAY, Step(PAUSE, (Fault("duplicate", "route.control"),))],
            id="duplicate-explains-no-refusal",
        ),
        pytest.param(
            "nothing-supersedes",
            [
                UNKNOWN_PLAY,
                Step(PAUSE, (Fault("delay", "location.owner"),)),
                Step(actions.ReleaseMessage()),
            ],
            id="delay-explains-no-refusal",
        ),
        pytest.param(
            "nothing-supersedes",
            [
                UNKNOWN_PLAY,
                Step(actions.RefreshClient(), (Fault("delay", "bridge.snapshot"),), client=1),
                Step(PAUSE),
            ],
            id="other-open-request-explains-no-refusal",
        ),
        pytest.param(
            "lost-reply-is-not-read",
            [Step(PLAY, (Fault("lose-reply", "bridge.control"),))],
            id="lost-reply-explains-no-skipped-read",
        ),
        pytest.param(
            "failed-owner-read-is-409",
            [Step(PLAY, (Fault("fail", "location.owner"),))],
            id="failed-read-explains-no-409",
        ),
        pytest.param(
            "only-passages-are-marked",
            [
                Step(actions.OpenForm()),
                Step(actions.AnswerForm(), (Fault("lose-reply", "route.answer"),)),
            ],
            id="lost-response-explains-no-missing-mark",
        ),
        pytest.param(
            "signature-is-enough",
            [
                Step(PLAY, (Fault("delay", "bridge.control"),)),
                Step(actions.RevokeLogin()),
                Step(actions.ReleaseMessage(), (Fault("lose-reply", "store.commit"),)),
            ],
            id="unknown-reply-explains-no-write",
        ),
    ],
)
def test_unrelated_fault_does_not_hide_a_violation(mutant_name, steps):
    assert not run_steps(steps).results.violations
    mutant = MUTANTS[mutant_name]
    with patch_reference(mutant.replacement):
        simulation = run_steps(steps)
    assert simulation.performed == steps, "every step applies, with all of its faults"
    assert list(simulation.results.violations) == [mutant.rule]


def test_failed_status_read_exempts_the_control_that_needed_it():
    results = run_steps([UNKNOWN_PLAY, Step(PAUSE, (Fault("fail", "bridge.status"),))]).results
    assert not results.violations
    assert results.exempted == {GatewayRule.ROUTE_WORKS: 1}


def test_every_required_rule_is_evaluated_under_faults_and_no_safety_rule_is_exempted():
    reached_under_fault, exempted = Counter(), Counter()
    with patch_reference():
        for seed in range(400):
            scenario = generate_scenario(Random(seed))
            simulation = GatewaySimulation(scenario.setup)
            for step in scenario.steps:
                simulation.perform(step)
            simulation.results.end_segment()  # The liveness phase has no faults, so it is omitted.
            assert not simulation.results.violations, seed
            reached_under_fault += simulation.results.reached_under_fault
            exempted += simulation.results.exempted
    required_rules = [rule for rule in GatewayRule if RULES[rule].is_required]
    assert [rule for rule in required_rules if not reached_under_fault[rule]] == []
    progress_rules = {GatewayRule.ROUTE_WORKS, GatewayRule.NEVER_BLOCKED, GatewayRule.GATE_OPENS}
    assert set(exempted) == progress_rules
