"""The end of every generated scenario: faults stop, and the user does what a snapshot offers.

The phase consists of ordinary steps. They only give the liveness monitors the undisturbed hours
that they need, so a failure in this phase shrinks and replays like any other.
"""

from collections.abc import Iterator

from onceward_properties.invariants.recurring import get_overdue_day
from onceward_properties.invariants.recurring_history import IdlePoint
from onceward_properties.recurring import actions
from onceward_properties.recurring.actions import Step
from onceward_properties.recurring.simulation import RecurringSimulation
from onceward_properties.recurring.user import SimulatedUser
from onceward_spec.recurring.commands import ControlCommand
from onceward_spec.zones import MINUTE_MS

_MAX_SETTLE_ATTEMPTS = 5


def run_liveness_phase(simulation: RecurringSimulation) -> None:
    """Recover from all faults in `simulation`, and run the next daily passage to its archive."""
    recover_from_faults(simulation)
    users = simulation.users
    previous_results = [user.snapshot and user.snapshot.latest_result for user in users]
    simulation.perform(Step(actions.SuspendUntilDue(after_max_time=True, latest_choice=True)))
    for user, previous_result in zip(users, previous_results, strict=True):
        snapshot = user.snapshot
        if snapshot and not snapshot.pending and snapshot.latest_result == previous_result:
            simulation.perform(Step(actions.WaitForChange()))  # The passage has not started yet.
        _perform_all(simulation, user, _settle_pending_passage(user))


def recover_from_faults(simulation: RecurringSimulation) -> None:
    """End every fault, and bring each schedule that is not stopped back to running and idle."""
    simulation.perform(Step(actions.SetOutage()))
    for _ in range(len(simulation.environment.delayed_calls)):
        simulation.perform(Step(actions.ReleaseCall()))
    for user in simulation.users:
        _perform_all(simulation, user, _recover_schedule(user))
        if _has_outstanding_work(simulation, user):
            simulation.perform(Step(actions.WaitForChange()))
            _perform_all(simulation, user, _settle_pending_passage(user))


def _has_outstanding_work(simulation: RecurringSimulation, user: SimulatedUser) -> bool:
    """Return whether the idle schedule of `user` has an error to clear, or a due day to start.

    The next passage would hide either, so the monitors need an undisturbed hour before it.
    """
    snapshot, now_ms = user.snapshot, simulation.environment.now
    if not snapshot or snapshot.pending or snapshot.state != "running":
        return False
    starts = simulation.oracles[user.schedule].history.daily_starts
    newest_day = starts[-1].day if starts else None
    overdue = get_overdue_day(IdlePoint(now_ms + 2 * MINUTE_MS, snapshot.clock, 0, newest_day))
    return user.has_last_error or bool(overdue and overdue[1].first > simulation.setup.start)


def _perform_all(
    simulation: RecurringSimulation, user: SimulatedUser, user_actions: Iterator[actions.Action]
) -> None:
    for action in user_actions:
        simulation.perform(Step(action, schedule=0 if user is simulation.users[0] else 1))


def _recover_schedule(user: SimulatedUser) -> Iterator[actions.Action]:
    yield actions.CreateSchedule()
    for offset, request in enumerate(reversed(user.requests)):
        is_halt = isinstance(request, ControlCommand) and request.action in ("pause", "stop")
        if is_halt and user.outcomes.get(request.request) not in ("completed", "refused"):
            yield actions.RetryRequest(offset)
    yield from _settle_pending_passage(user)
    yield actions.SendControl("revive")


def _settle_pending_passage(user: SimulatedUser) -> Iterator[actions.Action]:
    """Yield actions lazily, because each depends on the snapshot after the one before."""
    for _ in range(_MAX_SETTLE_ATTEMPTS):
        if not (user.snapshot and user.snapshot.pending):
            return
        yield actions.SendControl("revive")
        yield actions.FinishWork("completed")
        if user.snapshot.pending:
            yield actions.WaitForChange()
