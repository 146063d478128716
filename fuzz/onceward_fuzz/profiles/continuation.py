"""The `continuation` profile: the whole contract for durable continuation, in lockstep."""

from collections.abc import Iterator
from random import Random

from msgspec.structs import replace

from onceward_fuzz.profiles import base
from onceward_fuzz.profiles.lockstep import SweepingProfile, replace_action
from onceward_fuzz.targets.base import Target
from onceward_properties.continuation import trace_formatter
from onceward_properties.continuation.actions import EndRun, Scenario, Setup
from onceward_properties.continuation.generators import scenarios
from onceward_properties.continuation.simulation import ContinuationSimulation
from onceward_properties.oracle.trace import Trace
from onceward_properties.simulator.actions import FaultKind


class ContinuationProfile(SweepingProfile[ContinuationSimulation]):
    """Connects the continuation generators, simulation and trace formatter to the campaign."""

    name = "continuation"
    default_scenario_count = scenarios.DEFAULT_SCENARIO_COUNT

    def generate_scenario(self, rng: Random, index: int) -> Scenario:
        return scenarios.generate_scenario(rng, index)

    def generate_sweep(self, rng: Random, index: int) -> tuple[Scenario, FaultKind] | None:
        kind = scenarios.get_swept_fault_kind(index)
        return kind and (scenarios.generate_scenario(rng, index), kind)

    def create_simulation(self, setup: Setup, target: Target) -> ContinuationSimulation:
        return ContinuationSimulation(target, setup)

    def run_liveness_phase(self, simulation: ContinuationSimulation) -> None:
        scenarios.run_liveness_phase(simulation)

    def trace_scenario(
        self, scenario: Scenario, target: Target
    ) -> tuple[ContinuationSimulation, Trace]:
        return trace_formatter.run_with_trace(scenario, target)

    def get_shrink_candidates(self, scenario: Scenario) -> Iterator[base.Scenario]:
        """Also try lower issue indices, fewer repetitions, and a new key for a repeated one."""
        steps = scenario.steps
        if steps and all(step.issue for step in steps):
            renumbered = tuple(replace(step, issue=step.issue - 1) for step in steps)
            yield replace(scenario, steps=renumbered)
        yield from super().get_shrink_candidates(scenario)
        for step_index, step in enumerate(steps):
            for repeat in sorted({step.repeat // 2, step.repeat * 7 // 8} - {0}):
                shorter = replace(step, repeat=repeat)
                yield replace(
                    scenario, steps=(*steps[:step_index], shorter, *steps[step_index + 1 :])
                )
            if isinstance(step.action, EndRun) and step.action.how == "yield-same-key":
                yield replace_action(scenario, step_index, replace(step.action, how="yield"))
