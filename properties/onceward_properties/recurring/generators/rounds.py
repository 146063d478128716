"""Rounds: short sequences of steps that each start from a running, idle schedule.

Consecutive rounds share one simulation for as long as the schedule recovers. That costs less than
half of a new simulation for each round, and shows state that leaks from one passage to the next.
"""

from collections.abc import Callable, Iterable, Iterator

from onceward_properties.recurring import actions
from onceward_properties.recurring.actions import Setup, Step
from onceward_properties.recurring.environment import Implementation
from onceward_properties.recurring.generators.action_generators import REVIVE, Item, build_step
from onceward_properties.recurring.liveness_phase import recover_from_faults, run_liveness_phase
from onceward_properties.recurring.simulation import RecurringSimulation

MAX_FAILED_SIMULATIONS = 3  # Rounds go on after a violation, so that one bug hides no other.
MAX_STEPS_PER_SIMULATION = 120  # A longer scenario would be slow to shrink.

type Round = Callable[[RecurringSimulation], None]


def run_rounds(
    rounds: Iterable[Round], get_setup: Callable[[], Setup], implementation: Implementation
) -> Iterator[RecurringSimulation]:
    """Run `rounds` on `implementation`, and yield each finished simulation.

    Each simulation calls `get_setup`. A round is taken only after the previous one has run.
    """
    simulation, failed_count = None, 0
    for run_round in rounds:
        if simulation and not _recover_for_next_round(simulation):
            run_liveness_phase(simulation)
            yield simulation
            failed_count += simulation.results.has_violation
            if failed_count == MAX_FAILED_SIMULATIONS:
                return
            simulation = None
        simulation = simulation or _start_simulation(implementation, get_setup())
        run_round(simulation)
    if simulation:
        run_liveness_phase(simulation)
        yield simulation


def perform_items(items: Iterable[Item], simulation: RecurringSimulation) -> None:
    """Perform each of `items` in `simulation`."""
    for item in items:
        simulation.perform(build_step(item))


def _start_simulation(implementation: Implementation, setup: Setup) -> RecurringSimulation:
    simulation = RecurringSimulation(implementation, setup)
    for action in (actions.CreateSchedule(), REVIVE):
        perform_items((action, Step(action, schedule=1)), simulation)
    return simulation


def _recover_for_next_round(simulation: RecurringSimulation) -> bool:
    """Try to make every schedule running and idle, and return whether a round can follow."""
    environment = simulation.environment
    has_deleted_conversation = None in environment.runtime.conversations.values()
    if has_deleted_conversation or len(simulation.performed) > MAX_STEPS_PER_SIMULATION:
        return False
    if len(environment.hosts) > 1:
        return False  # Liveness is not checked while a second process runs.
    for _ in range(2):  # The first Resume can start a missed day, which must then settle.
        recover_from_faults(simulation)
        snapshots = [user.snapshot for user in simulation.users]
        if all(each and each.state == "running" and not each.pending for each in snapshots):
            return not simulation.results.has_violation
    return False
