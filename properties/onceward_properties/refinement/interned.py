"""The simulator's mutable store and runtime as immutable values that compare by identity."""

from collections.abc import Callable, Hashable
from copy import deepcopy
from typing import Any, Protocol

from onceward_properties.refinement.tasks import CALL_FAILED
from onceward_properties.simulator.environment import CallRejectedError


class HasStateKey(Protocol):
    """A mutable object that can summarize its state as a hashable value."""

    def get_state_key(self) -> Hashable:
        """Return a value that is equal for two objects exactly if their states are equal."""


class Interned[T: HasStateKey]:
    """One state of a simulated component. `value` must not be mutated: use `apply`."""

    def __init__(self, value: T, origin: Interned[T] | None = None) -> None:
        """Wrap `value`. It shares the intern tables of `origin`, which it was derived from."""
        self.value = value
        self._states: dict[Hashable, Interned[T]]
        self._states = origin._states if origin else {value.get_state_key(): self}
        self._results: dict[Hashable, Any] = origin._results if origin else {}
        self._transitions: dict[Hashable, tuple[Interned[T], Any]] = {}

    def apply(
        self, operation: Callable[[T, Any], Any], argument: Hashable = None
    ) -> tuple[Interned[T], Any]:
        """Return the state after `operation(value, argument)`, and its interned result."""
        if (transition := self._transitions.get((operation, argument))) is None:
            value = deepcopy(self.value)
            try:
                result = operation(value, argument)
            except CallRejectedError:
                result = CALL_FAILED
            successor = self._states.setdefault(value.get_state_key(), Interned(value, self))
            transition = successor, self._results.setdefault(result, result)
            self._transitions[operation, argument] = transition
        return transition
