"""The model checker's overhead, against a bare breadth-first search of the same model."""

from collections import deque

from onceward_properties.model_checker.checker import ModelChecker
from onceward_spec.models.two_phase_commit import TwoPhaseCommitModel

MAX_SLOWDOWN = 1.5


def run_bare_search():
    """Count the states with no invariants, no parents for a trace, and no limits."""
    model = TwoPhaseCommitModel()
    actions = [action.get_successors for action in model.get_actions()]
    queue = deque(model.init())
    seen = set(queue)
    while queue:
        state = queue.popleft()
        for get_successors in actions:
            for successor in get_successors(state):
                if successor not in seen:
                    seen.add(successor)
                    queue.append(successor)
    return len(seen)


def run_model_checker():
    """Check the two-phase commit model, and return its number of states."""
    return ModelChecker(TwoPhaseCommitModel()).run().state_count


def test_model_checker_overhead_is_within_its_goal(compare_throughput, publish):
    """The model checker takes at most `MAX_SLOWDOWN` times as long as the bare search."""
    workloads = {"checker": run_model_checker, "bare": run_bare_search}
    checker_rate, bare_rate = compare_throughput(workloads).values()
    publish(
        f"two-phase commit: {checker_rate:,.0f} states/s; bare search: {bare_rate:,.0f} states/s;"
        f" takes {bare_rate / checker_rate:.2f} times as long (goal: at most {MAX_SLOWDOWN})"
    )
    assert bare_rate / checker_rate <= MAX_SLOWDOWN
