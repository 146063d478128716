"""The reference refines each model, and a mutant of it does not."""

import pytest

from onceward_fuzz.exploration import ModelCheckRequest, check_model
from onceward_fuzz.targets.patching import patch_reference
from onceward_properties.model_checker.checker import ModelChecker, SearchLimits
from onceward_properties.model_checker.registry import REFINEMENT_MODELS
from onceward_properties.refinement.tasks import ProcedureRunner, TaskState

# The number of concrete states depends on how CPython lays out frames, and on which local variables
# the reference has. The number of abstract states that they stand for depends only on behaviour.
ABSTRACT_STATE_COUNTS = {
    "reference-one-control": 174,
    "reference-racing-controls": 30,
    "reference-three-controls": 487,
    "reference-document": 519,
    "reference-gateway": 975,
    "reference-human-mark": 64,
    "reference-continuation": 137,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REFINEMENT_MODELS)
def test_reference_refines_the_model_and_reaches_the_expected_abstract_states(name):
    with patch_reference():
        model = REFINEMENT_MODELS[name]()
        checker = ModelChecker(model)
        outcome = checker.run()
    assert (outcome.is_complete, outcome.counterexamples) == (True, [])
    assert len(set(map(model.get_abstract_state, checker.states))) == ABSTRACT_STATE_COUNTS[name]


@pytest.mark.parametrize("name", REFINEMENT_MODELS)
def test_initial_states_are_reachable_in_the_abstract_model(name):
    """The refinement check covers steps only, so it needs this as its base case."""
    model = REFINEMENT_MODELS[name]()
    checker = ModelChecker(model.abstract_model)
    checker.run(SearchLimits(max_states=20))
    assert set(map(model.get_abstract_state, model.init())) <= set(checker.states)


@pytest.mark.parametrize(
    ("name", "mutant"),
    [
        ("reference-one-control", "tick-writes-its-old-copy"),
        ("reference-one-control", "retry-ignores-pause"),
        ("reference-racing-controls", "state-checked-outside-the-guard"),
        pytest.param(
            "reference-three-controls", "resume-forgets-the-last-day", marks=pytest.mark.slow
        ),
        ("reference-document", "tick-writes-its-old-copy"),
        ("reference-document", "revision-not-compared"),
        ("reference-document", "any-outcome-advances-cursors"),
        ("reference-document", "failed-day-stays-new"),
        ("reference-gateway", "expiry-is-trusted-to-last"),
        ("reference-gateway", "permit-ends-with-the-call"),
        ("reference-continuation", "checks-before-locking"),
        ("reference-human-mark", "pending-mark-counts"),
    ],
)
def test_mutant_does_not_refine_the_model(name, mutant):
    [counterexample] = check_model(ModelCheckRequest(name, mutant=mutant)).counterexamples
    assert counterexample.name == "refines-the-model"
    assert 0 < len(counterexample.trace.steps) < 30


def test_scheduler_that_starts_nothing_fails_with_a_lasso():
    request = ModelCheckRequest("reference-one-control", mutant="nothing-is-ever-due")
    [counterexample] = check_model(request).counterexamples
    assert (counterexample.name, counterexample.kind) == ("settles", "leads-to")


@pytest.mark.parametrize("name", ["reference-one-control", "reference-human-mark"])
def test_merged_tasks_have_the_same_successors(name, monkeypatch):
    """Frames are an implementation detail of CPython, so check what the search infers from them."""
    run_step, histories_by_task, steps = ProcedureRunner.run_step, {}, []

    def run_and_record_step(runner, task, task_input):
        runner.is_intermediate = lambda call: False  # Intern every task, to compare by identity.
        successor = run_step(runner, task, task_input)
        histories_by_task.setdefault(successor, []).append((*task.inputs, task_input))
        steps.append((runner, task, task_input, successor))
        return successor

    monkeypatch.setattr(ProcedureRunner, "run_step", run_and_record_step)
    replay_count = 0
    with patch_reference():
        ModelChecker(REFINEMENT_MODELS[name]()).run(SearchLimits(max_states=8_000))
        for runner, task, task_input, successor in steps:
            for history in histories_by_task.get(task, [])[1:3]:
                merged_task = TaskState(task.purpose, history, task.holds_lock)
                assert run_step(runner, merged_task, task_input) is successor
                replay_count += 1
    assert replay_count > 100  # Otherwise too few tasks were merged for this to show anything.
