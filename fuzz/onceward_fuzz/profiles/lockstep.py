"""The profile logic that `recurring`, `continuation` and `gateway` share.

These three run an implementation in lockstep with a simulated environment, so a fault can be
injected at any port call.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from random import Random
from typing import Any

from msgspec import NODEFAULT, Struct
from msgspec.structs import fields, replace

from onceward_fuzz.profiles.base import Profile, Scenario, ScenarioResult
from onceward_fuzz.targets.base import Target
from onceward_properties.oracle.trace import Trace
from onceward_properties.simulator.actions import Fault, FaultKind
from onceward_properties.simulator.simulation import Simulation

MAX_SWEPT_CALLS_PER_STEP = 100


class LockstepProfile[S: Simulation](Profile, ABC):
    """A `Profile` over one component's simulation. A subclass supplies the abstract methods."""

    uses_real_time = False
    # Fields of the setup that are valid only together, so the shrinker does not reset them singly.
    coupled_setup_fields: tuple[str, ...] = ()

    @abstractmethod
    def create_simulation(self, setup: Any, target: Target) -> S:
        """Boot `target` in a new environment that is configured by `setup`."""

    @abstractmethod
    def run_liveness_phase(self, simulation: S) -> None:
        """Stop all faults in `simulation`, and give outstanding work the time to finish."""

    @abstractmethod
    def trace_scenario(self, scenario: Any, target: Target) -> tuple[S, Trace]:
        """Run `scenario` on `target` under the component's trace formatter."""

    def run_scenario(
        self, scenario: Any, target: Target, with_liveness: bool = False
    ) -> ScenarioResult:
        """Run the steps of `scenario` on `target`, and then a liveness phase if `with_liveness`."""
        simulation = self.create_simulation(scenario.setup, target)
        for step in scenario.steps:
            simulation.perform(step)
        if with_liveness:
            self.run_liveness_phase(simulation)
        return build_result(scenario, simulation)

    def run_with_trace(self, scenario: Any, target: Target) -> tuple[ScenarioResult, Trace]:
        """Run `scenario` on `target`, and also describe each step in words."""
        simulation, trace = self.trace_scenario(scenario, target)
        return build_result(scenario, simulation), trace

    def get_shrink_candidates(self, scenario: Any) -> Iterator[Scenario]:
        """Yield `scenario` with one field of its setup, a step or an action at its default."""
        for setup in _reset_each_field(scenario.setup, self.coupled_setup_fields):
            yield replace(scenario, setup=setup)
        for step_index, step in enumerate(scenario.steps):
            for simpler_step in _reset_each_field(step):
                yield _replace_step(scenario, step_index, simpler_step)
            for action in _reset_each_field(step.action):
                yield replace_action(scenario, step_index, action)


class SweepingProfile[S: Simulation](LockstepProfile[S]):
    """A profile whose scenario numbers are each one generated scenario, or a sweep.

    A sweep runs a short scenario once for each of its port calls, with the same fault injected at
    that call. It needs no knowledge of which calls the implementation makes.
    """

    @abstractmethod
    def generate_scenario(self, rng: Random, index: int) -> Any:
        """Generate scenario number `index` from `rng`."""

    @abstractmethod
    def generate_sweep(self, rng: Random, index: int) -> tuple[Any, FaultKind] | None:
        """Return a short scenario and the fault to sweep over it, if number `index` is a sweep."""

    def generate_and_run(self, rng: Random, index: int, target: Target) -> Iterator[ScenarioResult]:
        """Run scenario number `index` on `target`, followed by a liveness phase."""
        if sweep := self.generate_sweep(rng, index):
            yield from self._sweep_fault(*sweep, target)
        else:
            yield self.run_scenario(self.generate_scenario(rng, index), target, with_liveness=True)

    def _sweep_fault(
        self, scenario: Any, kind: FaultKind, target: Target
    ) -> Iterator[ScenarioResult]:
        for step_index, step in enumerate(scenario.steps):
            for call_index in range(MAX_SWEPT_CALLS_PER_STEP):
                faulted_step = replace(step, faults=(Fault(kind, skip=call_index),))
                variant = _replace_step(scenario, step_index, faulted_step)
                result = self.run_scenario(variant, target, with_liveness=True)
                yield result
                if result.results.has_violation:
                    return
                if faulted_step not in result.scenario.steps:
                    break  # The step made no more than `call_index` calls.


def replace_action(scenario: Any, step_index: int, action: object) -> Any:
    """Return `scenario` with `action` as the action of the step at `step_index`."""
    return _replace_step(scenario, step_index, replace(scenario.steps[step_index], action=action))


def build_result(scenario: Any, simulation: Simulation) -> ScenarioResult:
    """Return the result of `simulation`, with its performed steps in place of `scenario`'s."""
    performed = replace(scenario, steps=tuple(simulation.performed))
    return ScenarioResult(performed, simulation.results, simulation.call_count)


def _replace_step(scenario: Any, step_index: int, step: object) -> Any:
    steps = list(scenario.steps)
    steps[step_index] = step
    return replace(scenario, steps=tuple(steps))


def _reset_each_field[T: Struct](value: T, excluded_fields: tuple[str, ...] = ()) -> Iterator[T]:
    for field in fields(value):
        can_reset = field.default is not NODEFAULT and field.name not in excluded_fields
        if can_reset and getattr(value, field.name) != field.default:
            yield replace(value, **{field.name: field.default})
