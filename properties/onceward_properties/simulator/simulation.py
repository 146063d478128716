"""The interface through which campaigns and Hypothesis machines drive a component."""

from collections.abc import Sequence
from typing import Any, Protocol

from onceward_properties.oracle.results import CheckResults


class Simulation(Protocol):
    """One implementation in one simulated environment, observed by its component's monitors."""

    results: CheckResults

    @property
    def performed(self) -> Sequence[Any]:
        """The steps that applied so far, each with only the faults that were injected."""

    @property
    def call_count(self) -> int:
        """The number of port calls and network messages so far."""

    def perform(self, step: Any) -> bool:
        """Run `step`, and return whether it applied. After a violation, no step applies."""
