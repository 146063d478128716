"""The continuation machine passes the reference, and each invariant alone detects mutants."""

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from detection.machines import detect_with_machine
from onceward_fuzz.mutants import MUTANTS
from onceward_properties.machines.continuation import ContinuationMachine

MUTANTS_BY_INVARIANT = {
    "never_stranded": (
        "success-needs-no-recovery",
        "succeeded-todo-is-skipped",
        "reaping-leaves-the-deferred",
    ),
    "one_run_at_a_time": (
        "timeout-only-releases-the-lock",
        "reaped-but-not-stopped",
        "comment-ignores-the-lock",
    ),
    "one_wake_per_decision": (
        "key-is-stored-not-checked",
        "key-is-spent-after-the-run",
        "repeated-yield-wakes-again",
    ),
    "bounded_recovery": (
        "lost-runs-are-not-counted",
        "limit-is-off-by-one",
        "own-comment-is-progress",
    ),
    "done_stays_done": (
        "result-reopens-the-issue",
        "reaping-reopens-the-issue",
        "failure-reopens-the-issue",
    ),
}


def test_the_reference_satisfies_the_machine_and_no_rule_is_skipped():
    skipped_steps = []

    class RecordingMachine(ContinuationMachine):
        def teardown(self):
            skipped_steps.extend(self.skipped_steps)
            super().teardown()

    run_state_machine_as_test(
        RecordingMachine, settings=settings(max_examples=15, stateful_step_count=25)
    )
    assert skipped_steps == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("invariant", "mutant_name"),
    [(invariant, name) for invariant, names in MUTANTS_BY_INVARIANT.items() for name in names],
)
def test_each_invariant_alone_detects_a_mutant(invariant, mutant_name):
    detection = detect_with_machine(MUTANTS[mutant_name], 1, invariant, shrink=False)
    assert detection is not None
    assert str(detection.error).startswith(f"invariant {invariant} ")
