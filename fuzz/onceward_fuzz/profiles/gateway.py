"""The `gateway` profile: the reference's client, gateway and bridge, in this process."""

from random import Random
from typing import override

from onceward_fuzz.profiles.lockstep import SweepingProfile
from onceward_fuzz.targets.base import Target
from onceward_properties.gateway import trace_formatter
from onceward_properties.gateway.actions import Scenario, Setup
from onceward_properties.gateway.generators import scenarios
from onceward_properties.gateway.generators.action_generators import FAULT_KINDS
from onceward_properties.gateway.simulation import GatewaySimulation
from onceward_properties.oracle.trace import Trace
from onceward_properties.simulator.actions import FaultKind

SWEEP_PROBABILITY = 1 / 300


class GatewayProfile(SweepingProfile[GatewaySimulation]):
    """Connects the gateway's generators, simulation and trace formatter to the campaign.

    The gateway has no wire protocol, so the simulation hosts the reference and ignores `target`.
    """

    name = "gateway"
    default_scenario_count = 1000

    @override
    def generate_scenario(self, rng: Random, index: int) -> Scenario:
        return scenarios.generate_scenario(rng)

    @override
    def generate_sweep(self, rng: Random, index: int) -> tuple[Scenario, FaultKind] | None:
        if rng.random() >= SWEEP_PROBABILITY:
            return None
        return scenarios.generate_sweep_scenario(rng), rng.choice(FAULT_KINDS)

    @override
    def create_simulation(self, setup: Setup, target: Target) -> GatewaySimulation:
        return GatewaySimulation(setup)

    @override
    def run_liveness_phase(self, simulation: GatewaySimulation) -> None:
        simulation.run_liveness_phase()

    @override
    def trace_scenario(self, scenario: Scenario, target: Target) -> tuple[GatewaySimulation, Trace]:
        return trace_formatter.run_with_trace(scenario)
