"""The model checker, on models whose answers are known independently."""

from itertools import combinations, pairwise
from random import Random

import pytest

from onceward_properties.model_checker import itf, traces
from onceward_properties.model_checker.checker import ModelChecker, SearchLimits
from onceward_spec.models.tla import (
    Model,
    Record,
    action,
    action_property,
    constant,
    invariant,
    leads_to,
    weakly_fair_action,
    witness,
)
from onceward_spec.models.two_phase_commit import TwoPhaseCommitModel


@pytest.mark.parametrize(
    ("manager_count", "state_count"),
    [(3, 288), (5, 8_832), pytest.param(7, 296_448, marks=pytest.mark.slow)],
)
def test_two_phase_commit_has_its_published_state_count(manager_count, state_count):
    outcome = ModelChecker(TwoPhaseCommitModel(MANAGER_COUNT=manager_count)).run()
    assert outcome == (state_count, True, [], None)


class CounterModel(Model):
    """Counts up to MAXIMUM in steps of one or three."""

    name = "counter"
    MAXIMUM = constant(9)
    FORBIDDEN_VALUE = constant(None)
    FORBIDDEN_STEP = constant(None)
    MAY_STOP = constant(True)

    def init(self):
        yield 0

    def is_final(self, state):
        return self.MAY_STOP

    @action("add")
    def add(self, state):
        yield from (value for value in (state + 1, state + 3) if value <= self.MAXIMUM)

    NEXT = (add,)

    @invariant("avoids-value")
    def avoids_value(self, state):
        return state != self.FORBIDDEN_VALUE

    @action_property("avoids-step")
    def avoids_step(self, state, successor):
        return (state, successor) != self.FORBIDDEN_STEP

    @witness("reaches-five")
    def reaches_five(self, state):
        return state == 5


@pytest.mark.parametrize(
    ("constants", "expected"),
    [
        ({}, []),
        ({"FORBIDDEN_VALUE": 0}, [("invariant", [0])]),
        ({"FORBIDDEN_VALUE": 7}, [("invariant", [0, 1, 4, 7])]),
        # The forbidden step leads to a state that the search has already found.
        ({"FORBIDDEN_STEP": (2, 3)}, [("step", [0, 1, 2, 3])]),
        ({"MAXIMUM": 6, "MAY_STOP": False}, [("deadlock", [0, 3, 6])]),
        ({"MAXIMUM": 4}, [("witness", [])]),
    ],
)
def test_each_kind_of_violation_is_reported_with_a_shortest_path(constants, expected):
    counterexamples = ModelChecker(CounterModel(**constants)).run().counterexamples
    assert [(each.kind, each.states) for each in counterexamples] == expected


@pytest.mark.parametrize(("max_states", "is_complete"), [(9, False), (10, True)])
def test_search_is_complete_only_within_the_state_limit(max_states, is_complete):
    assert ModelChecker(CounterModel()).run(SearchLimits(max_states)).is_complete == is_complete


@pytest.mark.parametrize("arguments", [{"MAXIMUN": 3}, {"without": frozenset({"no-late-send"})}])
def test_undeclared_constant_or_assumption_is_refused(arguments):
    with pytest.raises(ValueError, match=r"MAXIMUN|no-late-send"):
        CounterModel(**arguments)


GOAL = 5


class RandomGraphModel(Model):
    """Three random actions over six states. The first two actions are fair."""

    def __init__(self, rng):
        super().__init__()
        states = range(GOAL + 1)
        self.edges_by_action = [
            {state: [target for target in states if rng.random() < 0.22] for state in states}
            for _ in range(3)
        ]

    def init(self):
        yield 0

    def is_final(self, state):
        return True

    @weakly_fair_action("first")
    def take_first(self, state):
        return self.edges_by_action[0][state]

    @weakly_fair_action("second")
    def take_second(self, state):
        return self.edges_by_action[1][state]

    @action("third")
    def take_third(self, state):
        return self.edges_by_action[2][state]

    NEXT = (take_first, take_second, take_third)

    @leads_to("reaches-goal")
    def reaches_goal(self, state):
        return state == 0, state == GOAL

    def has_edge(self, state, target):
        return any(target in edges[state] for edges in self.edges_by_action)

    def is_fair_cycle(self, states, steps):
        """Return whether each fair action is disabled in one of `states`, or is one of `steps`."""
        return all(
            any(set(edges[state]) <= {state} for state in states)
            or any(target in edges[state] for state, target in steps)
            for edges in self.edges_by_action[:2]
        )

    def get_reachable(self, start, allowed):
        reached = {start}
        for _ in allowed:
            reached |= {new for new in allowed for old in reached if self.has_edge(old, new)}
        return reached

    def can_avoid_goal(self):
        """Try every set of states as the cycle of a fair behaviour that avoids the goal."""
        reachable = self.get_reachable(0, range(GOAL))
        for size in range(1, GOAL + 1):
            for states in map(set, combinations(reachable, size)):
                steps = [(old, new) for old in states for new in states if old != new]
                is_connected = all(self.get_reachable(each, states) == states for each in states)
                if is_connected and self.is_fair_cycle(states, steps):
                    return True
        return False


def test_liveness_agrees_with_brute_force_and_each_lasso_is_a_fair_behaviour():
    long_cycle_count = 0
    for seed in range(1500):
        model = RandomGraphModel(Random(seed))
        counterexamples = ModelChecker(model).run().counterexamples
        assert bool(counterexamples) == model.can_avoid_goal(), seed
        for lasso in counterexamples:
            cycle = lasso.states[lasso.loop_index :]
            assert all(model.has_edge(*step) for step in pairwise(lasso.states))
            assert GOAL not in lasso.states
            assert cycle[0] == cycle[-1]
            assert model.is_fair_cycle(cycle, list(pairwise(cycle)))
            long_cycle_count += len(cycle) > 2
    assert long_cycle_count > 200  # Otherwise the graphs would exercise little but stuttering.


class Pair(Record, frozen=True):
    left: int
    right: str


@pytest.mark.parametrize(
    ("value", "text", "encoded"),
    [
        (True, "true", True),
        (-3, "-3", {"#bigint": "-3"}),
        (("a", "b"), "<a, b>", ["a", "b"]),
        (frozenset("ba"), "{a, b}", {"#set": ["a", "b"]}),
        (frozendict(a=False), "[a: false]", {"#map": [["a", False]]}),
        (Pair(1, "a"), "[left: 1, right: a]", {"left": {"#bigint": "1"}, "right": "a"}),
    ],
)
def test_value_is_formatted_as_text_and_as_itf(value, text, encoded):
    assert (traces.format_value(value), itf.encode_value(value)) == (text, encoded)


def test_itf_refuses_none():
    with pytest.raises(TypeError, match="NoneType"):
        itf.encode_value(None)
