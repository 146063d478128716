"""The `recurring` profile: the whole contract for daily missions, in lockstep.

A check mixes random scenarios with the entries of a fixed table: every sweep, every row of a state
table, and the scenarios of first days and of large counts. A default check runs each entry once.
"""

from collections.abc import Iterator
from functools import lru_cache
from random import Random

from msgspec.structs import replace

from onceward_fuzz.profiles import base
from onceward_fuzz.profiles.base import ScenarioResult
from onceward_fuzz.profiles.lockstep import LockstepProfile, build_result, replace_action
from onceward_fuzz.targets.base import Target
from onceward_properties.oracle.trace import Trace
from onceward_properties.recurring import actions, liveness_phase, trace_formatter
from onceward_properties.recurring.actions import Scenario, Setup
from onceward_properties.recurring.generators import scenarios
from onceward_properties.recurring.generators.first_days import FIRST_DAY_GENERATORS
from onceward_properties.recurring.generators.large_counts import (
    LARGE_COUNT_GENERATORS,
    ScenarioGenerator,
)
from onceward_properties.recurring.generators.state_tables import TABLE_ROWS
from onceward_properties.recurring.generators.sweeps import SWEEPS, Sweep, run_sweep
from onceward_properties.recurring.generators.table_rows import TableRow, run_table_row
from onceward_properties.recurring.simulation import RecurringSimulation
from onceward_properties.simulator.seeding import ScenarioRandom

type PlanEntry = Sweep | TableRow | ScenarioGenerator

SYSTEMATIC_TABLE: tuple[PlanEntry, ...] = (
    *SWEEPS,
    *TABLE_ROWS,
    *FIRST_DAY_GENERATORS,
    *LARGE_COUNT_GENERATORS,
)
RANDOM_SCENARIO_COUNT = 100
DEFAULT_SCENARIO_COUNT = len(SYSTEMATIC_TABLE) + RANDOM_SCENARIO_COUNT


@lru_cache(maxsize=1)
def plan_campaign(campaign_seed: int) -> list[PlanEntry]:
    """Return what each scenario number of a default check runs. A longer check repeats the plan.

    Everything but the sweeps of races and of two faults tends to come first, because it finds the
    most for its cost, which suits a short check.
    """
    rng = Random(campaign_seed)

    def draw_position(entry: PlanEntry) -> float:
        is_early = not isinstance(entry, Sweep) or entry.is_basic
        return rng.random() * (0.4 if is_early else 1)

    random_entries: list[PlanEntry] = [scenarios.generate_scenario] * RANDOM_SCENARIO_COUNT
    return sorted([*SYSTEMATIC_TABLE, *random_entries], key=draw_position)


class RecurringProfile(LockstepProfile[RecurringSimulation]):
    """Connects the recurring generators, simulation and trace formatter to the campaign."""

    name = "recurring"
    default_scenario_count = DEFAULT_SCENARIO_COUNT
    coupled_setup_fields = ("start", "time", "zone")

    def generate_and_run(self, rng: Random, index: int, target: Target) -> Iterator[ScenarioResult]:
        """Run the sweep, row or scenario that the campaign's plan has at `index`."""
        assert isinstance(rng, ScenarioRandom)
        entry = plan_campaign(rng.campaign_seed)[index % DEFAULT_SCENARIO_COUNT]
        if isinstance(entry, Sweep):
            simulations = run_sweep(entry, rng, target)
        elif isinstance(entry, TableRow):
            simulations = run_table_row(entry, rng, target)
        else:
            yield self.run_scenario(entry(rng), target, with_liveness=True)
            return
        for simulation in simulations:
            yield build_result(Scenario(simulation.setup, ()), simulation)

    def create_simulation(self, setup: Setup, target: Target) -> RecurringSimulation:
        return RecurringSimulation(target, setup)

    def run_liveness_phase(self, simulation: RecurringSimulation) -> None:
        liveness_phase.run_liveness_phase(simulation)

    def trace_scenario(
        self, scenario: Scenario, target: Target
    ) -> tuple[RecurringSimulation, Trace]:
        return trace_formatter.run_with_trace(scenario, target)

    def get_shrink_candidates(self, scenario: Scenario) -> Iterator[base.Scenario]:
        """Also try the default zone and day, and a daily passage in place of Run now."""
        setup, default = scenario.setup, Setup()
        if setup.zone != default.zone:
            ordinary_day = replace(setup, start=default.start, time=default.time, zone=default.zone)
            yield replace(scenario, setup=ordinary_day)
        yield from super().get_shrink_candidates(scenario)
        for step_index, step in enumerate(scenario.steps):
            if isinstance(step.action, actions.SendControl) and step.action.action == "run-now":
                yield replace_action(scenario, step_index, actions.SuspendUntilDue())
