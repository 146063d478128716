"""Breadth-first search of a model's state space.

States are numbered in order of discovery, so the list of states is also the search queue.
Invariants, action properties and deadlock are checked as each state is expanded, which makes their
counterexamples as short as possible. Leads-to properties and witnesses need the whole state space,
so they are checked afterwards.

Only the parent of each state is stored, plus its successors if the model has a leads-to property.
`traces.py` recovers the action of each step of a counterexample.
"""

import gc
import sys
from collections.abc import Callable, Hashable, Iterator
from resource import RUSAGE_SELF, getrusage
from typing import Any, Literal, NamedTuple

from onceward_properties.model_checker.liveness import find_fair_lasso
from onceward_spec.models.tla import Model, ModelProperty, Role

CounterexampleKind = Literal["invariant", "step", "deadlock", "leads-to", "witness"]

_LIMIT_CHECK_INTERVAL = 2048  # In expanded states.


class SearchLimits(NamedTuple):
    """A search that exceeds either limit stops, and is inconclusive."""

    max_states: int = 5_000_000
    max_memory_mib: int = 4096


class Counterexample(NamedTuple):
    """A behaviour that violates the property `name`. An unreached witness has no states."""

    kind: CounterexampleKind
    name: str
    claim: str
    states: list[Any]
    loop_index: int | None = None  # For a lasso: the last state equals the state at this index.


class SearchOutcome(NamedTuple):
    """What a search found. It is complete if it expanded every reachable state."""

    state_count: int
    is_complete: bool
    counterexamples: list[Counterexample]
    exceeded_limit: str | None = None


class ModelChecker:
    """One search of one model. After `run`, `states` holds every state that was found."""

    def __init__(self, model: Model[Any]) -> None:
        self._model = model
        actions = model.get_actions()
        self._fair_actions = [action.get_successors for action in actions if action.is_fair]
        self._unfair_actions = [action.get_successors for action in actions if not action.is_fair]
        self._invariants = model.get_properties(Role.INVARIANT)
        self._action_properties = model.get_properties(Role.ACTION_PROPERTY)
        self._liveness_properties = model.get_properties(Role.LEADS_TO)

        self.states: list[Hashable] = list(dict.fromkeys(model.init()))
        self._index_by_state = {state: index for index, state in enumerate(self.states)}
        self._parents: list[int | None] = [None] * len(self.states)
        self._edges: list[list[int]] = []
        self._may_stutter: set[int] = set()  # The states in which no fair action is enabled.

    def run(
        self, limits: SearchLimits | None = None, on_progress: Callable[[int], None] | None = None
    ) -> SearchOutcome:
        """Search within `limits`, and call `on_progress` periodically with the number of states."""
        gc.disable()  # The search creates no reference cycles, and looking for them is slow.
        try:
            return self._search(limits or SearchLimits(), on_progress)
        finally:
            # Move the states to the oldest generation, or the next collection would scan them all.
            gc.freeze()
            gc.unfreeze()
            gc.enable()

    def _search(
        self, limits: SearchLimits, on_progress: Callable[[int], None] | None
    ) -> SearchOutcome:
        for index, state in enumerate(self.states):  # `_expand` appends to the list.
            if counterexample := self._expand(index, state):
                return SearchOutcome(len(self.states), False, [counterexample])
            if index % _LIMIT_CHECK_INTERVAL == 0 or len(self.states) > limits.max_states:
                if exceeded_limit := _find_exceeded_limit(len(self.states), limits):
                    return SearchOutcome(len(self.states), False, [], exceeded_limit)
                if on_progress:
                    on_progress(len(self.states))
        counterexamples = list(self._check_liveness())
        # Switching an assumption off changes the model, so its witnesses no longer apply.
        if not counterexamples and not self._model.without:
            counterexamples = list(self._check_witnesses())
        return SearchOutcome(len(self.states), True, counterexamples)

    def _expand(self, index: int, state: Hashable) -> Counterexample | None:
        """Check `state` and every step from it, and add its new successors to the queue."""
        for invariant in self._invariants:
            if not invariant.evaluate(state):
                return self._build_counterexample("invariant", invariant, self._get_path(index))

        targets = self._discover_successors(index, state, self._fair_actions)
        may_stutter = targets.count(index) == len(targets)
        targets += self._discover_successors(index, state, self._unfair_actions)
        if not targets and not self._model.is_final(state):
            deadlock = ModelProperty("deadlock", "Some action is always enabled.", bool)
            return self._build_counterexample("deadlock", deadlock, self._get_path(index))

        states = self.states
        for action_property in self._action_properties:
            holds = action_property.evaluate
            for target in targets:
                if target != index and not holds(state, states[target]):
                    path = [*self._get_path(index), target]
                    return self._build_counterexample("step", action_property, path)

        if self._liveness_properties:
            self._edges.append(targets)
            if may_stutter:
                self._may_stutter.add(index)
        return None

    def _discover_successors(
        self, index: int, state: Hashable, actions: list[Callable[[Any], Any]]
    ) -> list[int]:
        """Return the indexes of the successors of `state` by `actions`, numbering the new ones."""
        states, index_by_state, targets = self.states, self._index_by_state, []
        for get_successors in actions:
            for successor in get_successors(state):
                target = index_by_state.get(successor)
                if target is None:
                    target = index_by_state[successor] = len(states)
                    states.append(successor)
                    self._parents.append(index)
                targets.append(target)
        return targets

    def _check_liveness(self) -> Iterator[Counterexample]:
        fair_actions = list(map(self._convert_to_index_function, self._fair_actions))
        for leads_to in self._liveness_properties:
            truth_values = list(map(leads_to.evaluate, self.states))
            if lasso := find_fair_lasso(self._edges, truth_values, fair_actions, self._may_stutter):
                stem = self._get_path(lasso.stem[0])[:-1] + lasso.stem
                counterexample = self._build_counterexample(
                    "leads-to", leads_to, stem + lasso.cycle
                )
                yield counterexample._replace(loop_index=len(stem) - 1)

    def _check_witnesses(self) -> Iterator[Counterexample]:
        for witness in self._model.get_properties(Role.WITNESS):
            if not any(map(witness.evaluate, reversed(self.states))):
                claim = f"No reachable state satisfies this witness: {witness.claim}"
                yield Counterexample("witness", witness.name, claim, [])

    def _convert_to_index_function(
        self, get_successors: Callable[[Any], Any]
    ) -> Callable[[int], list[int]]:
        """Return `get_successors` as a function on indexes, without its stuttering steps."""

        def get_targets(index: int) -> list[int]:
            targets = map(self._index_by_state.__getitem__, get_successors(self.states[index]))
            return [target for target in targets if target != index]

        return get_targets

    def _get_path(self, index: int) -> list[int]:
        """Return a shortest path from an initial state to the state at `index`."""
        path = [index]
        while (parent := self._parents[path[-1]]) is not None:
            path.append(parent)
        return path[::-1]

    def _build_counterexample(
        self, kind: CounterexampleKind, violated: ModelProperty, path: list[int]
    ) -> Counterexample:
        states = [self.states[index] for index in path]
        return Counterexample(kind, violated.name, violated.claim, states)


def _find_exceeded_limit(state_count: int, limits: SearchLimits) -> str | None:
    if state_count > limits.max_states:
        return f"{limits.max_states:,} states"
    # `ru_maxrss` is in bytes on macOS, and in KiB on Linux.
    peak_mib = getrusage(RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    return f"{limits.max_memory_mib:,} MiB" if peak_mib > limits.max_memory_mib else None
