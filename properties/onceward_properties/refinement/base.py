"""Checking that the reference implementation refines an abstract model.

A refinement model's actions run the reference's real procedures, and interleave them at their port
calls. `compute_abstract_state` maps each state to a state of the abstract model. Every step must
map to a step of that model, or leave the abstract state unchanged. The abstract model's invariants
and action properties then hold of the code. Liveness does not carry over in this way, so a
refinement model that claims it has a leads-to property of its own.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any, ClassVar, override

from onceward_spec.models.tla import Model, action_property


class _Memo[K: Hashable, V](dict[K, V]):
    """The results of `compute`. Unlike `functools.cache`, it allocates no key for each lookup."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute

    def __missing__(self, key: K) -> V:
        value = self[key] = self._compute(key)
        return value


class RefinementModel[S: Hashable, A: Hashable](Model[S]):
    """A model over states `S` of the reference, which must refine a model over states `A`."""

    abstract_model: Model[A]
    # The abstract actions that may follow another in one step, because no port call separates them.
    merged_actions: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, deep: bool = False, without: frozenset[str] = frozenset(), **constants: object
    ) -> None:
        super().__init__(deep, without, **constants)
        actions = self.abstract_model.get_actions()
        self._abstract_actions = [action.get_successors for action in actions]
        self._merged_actions = [
            action.get_successors
            for action in actions
            if action.name.partition("(")[0] in self.merged_actions
        ]
        self.get_abstract_state = _Memo(self.compute_abstract_state).__getitem__
        self._is_abstract_step = cache(self._search_abstract_step)
        self._get_merged_successors = cache(self._compute_merged_successors)

    def compute_abstract_state(self, state: S) -> A:
        """Return the state of `abstract_model` that `state` stands for."""
        raise NotImplementedError

    @override
    def get_variables(self, state: Any) -> Mapping[str, object]:
        return self.abstract_model.get_variables(self.get_abstract_state(state))

    @action_property("refines-the-model")
    def refines_model(self, state: S, successor: S) -> bool:
        """Each step of the reference is a step of the model, or leaves its state unchanged."""
        before, after = self.get_abstract_state(state), self.get_abstract_state(successor)
        return after is before or self._is_abstract_step(before, after)

    def _search_abstract_step(self, before: A, after: A) -> bool:
        """Return whether at most one abstract action, then any merged ones, lead to `after`."""
        reached = {before}
        for get_successors in self._abstract_actions:
            reached.update(get_successors(before))
        frontier = reached
        while frontier and after not in reached:
            frontier = set().union(*map(self._get_merged_successors, frontier)) - reached
            reached |= frontier
        return after in reached

    def _compute_merged_successors(self, state: A) -> set[A]:
        return {each for get_successors in self._merged_actions for each in get_successors(state)}
