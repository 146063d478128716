"""The gateway's Hypothesis machine accepts the reference, and each invariant detects mutants."""

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from detection.machines import MAX_MEDIAN_STEPS, SEEDS, detect_with_machine
from onceward_fuzz.mutants import MUTANTS
from onceward_properties.machines.gateway import GatewayMachine

MUTANTS_BY_INVARIANT = {
    "at_most_once": (
        "conflict-is-rebased",
        "attempt-id-replaces-the-request-id",
        "duplicate-is-applied-again",
    ),
    "no_false_no_effect": (
        "timeout-means-no-effect",
        "unknown-means-no-effect",
        "refusal-is-taken-as-proof",
    ),
    "human_gate": ("any-answer-counts", "gate-checks-only-the-session", "pending-mark-counts"),
}


def test_reference_satisfies_the_machine_and_no_step_is_skipped():
    skipped_steps = []

    class RecordingMachine(GatewayMachine):
        def teardown(self):
            skipped_steps.extend(self.skipped_steps)
            super().teardown()

    run_state_machine_as_test(RecordingMachine, settings=settings(max_examples=60))
    assert skipped_steps == []


@pytest.mark.parametrize("invariant", GatewayMachine.INVARIANT_RULES)
def test_invariant_alone_detects_a_mutant_and_shrinks_it(invariant):
    mutant = MUTANTS[MUTANTS_BY_INVARIANT[invariant][0]]
    detection = detect_with_machine(mutant, seed=1, invariant=invariant)
    assert str(detection.error).startswith(f"invariant {invariant} (rule {mutant.rule})")
    assert detection.step_count <= MAX_MEDIAN_STEPS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("invariant", "mutant_name"),
    [(invariant, name) for invariant, names in MUTANTS_BY_INVARIANT.items() for name in names],
)
def test_invariant_alone_detects_each_mutant_on_every_seed(invariant, mutant_name):
    mutant = MUTANTS[mutant_name]
    detections = [detect_with_machine(mutant, seed, invariant, shrink=False) for seed in SEEDS]
    assert None not in detections
