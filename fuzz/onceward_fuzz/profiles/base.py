"""The interface through which the campaign, the shrinker and the reports use a profile."""

from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple, Protocol

from onceward_fuzz.targets.base import Target
from onceward_properties.clock import scenario as clock
from onceward_properties.continuation import actions as continuation
from onceward_properties.gateway import actions as gateway
from onceward_properties.oracle.results import CheckResults
from onceward_properties.oracle.trace import Trace
from onceward_properties.recurring import actions as recurring
from onceward_properties.scheduler import scenario as scheduler

Scenario = (
    clock.ClockScenario
    | scheduler.SchedulerScenario
    | recurring.Scenario
    | gateway.Scenario
    | continuation.Scenario
)


class ScenarioResult(NamedTuple):
    """The outcome of running one scenario."""

    scenario: Scenario  # Only the steps and faults that applied, so that it replays exactly.
    results: CheckResults
    call_count: int
    crash_point_count: int = 0  # The kills at storage writes that this run stands for.
    notes: frozenset[str] = frozenset()  # What qualifies the verdict, such as a declared policy.


def get_profile_name(scenario: Scenario) -> str:
    """Return the name of the profile that runs `scenario`."""
    return str(scenario.__struct_config__.tag)


class Profile(Protocol):
    """One way to check an implementation: a scenario generator, a driver and monitors."""

    name: str
    default_scenario_count: int
    # Whether it drives real processes. Such a scenario is slow, and a race in it may not repeat.
    uses_real_time: bool

    def get_default_progress(self, scenario_count: int, crash_point_count: int) -> float:
        """Return the fraction of a default check that has been done after these counts."""
        return scenario_count / self.default_scenario_count

    def generate_and_run(self, rng: Random, index: int, target: Target) -> Iterator[ScenarioResult]:
        """Generate scenario number `index` from `rng`, and run it or its variants on `target`."""

    def run_scenario(self, scenario: Any, target: Target) -> ScenarioResult:
        """Run exactly the steps of `scenario` on `target`."""

    def get_shrink_candidates(self, scenario: Any) -> Iterator[Scenario]:
        """Yield variants of `scenario` with the same number of steps and one simpler detail."""

    def run_with_trace(self, scenario: Any, target: Target) -> tuple[ScenarioResult, Trace]:
        """Run `scenario` on `target`, and also describe each step in words."""
