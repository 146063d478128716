"""Taking the snapshots that the monitors compare.

A snapshot is taken only when the environment is quiescent, because only then does it show a state
that the implementation has settled on. Snapshots are a large share of all round trips to an
adapter, so the previous one is reused unless something has happened that can change it.
"""

from onceward_properties.recurring import events
from onceward_properties.recurring.environment import RecurringEnvironment
from onceward_properties.recurring.user import SimulatedUser
from onceward_spec.recurring import commands
from onceward_spec.zones import HOUR_MS

COMMAND_TIMEOUT_MS = 2 * HOUR_MS


class SnapshotTaker:
    """Shows each of `users` their schedule, and tells the monitors when a trace segment ends."""

    def __init__(self, environment: RecurringEnvironment, users: list[SimulatedUser]) -> None:
        self._environment = environment
        self._users = users
        self._last_events: dict[str, events.QuiescenceReached] = {}
        self._change_count_at_snapshot: int | None = None
        self._progress_at_segment_end: tuple[int, int, int] | None = None

    def is_stale(self) -> bool:
        """Return whether anything has happened that can have changed a snapshot."""
        if self._get_change_count() != self._change_count_at_snapshot:
            return True
        # An implementation may keep `lastError` in memory, and so clear it without a write.
        return self._users[0].has_last_error or self._users[-1].has_last_error

    def end_segment(self) -> None:
        """Emit `QuiescenceReached` for each schedule, or `ConcurrencyStarted` if a call is open."""
        environment = self._environment
        has_outage = environment.fault_injector.outage != "nothing"
        if environment.open_commands and not environment.delayed_calls and not has_outage:
            self._wait_for_commands()
        if not environment.is_quiescent:
            environment.emit(None, events.ConcurrencyStarted())
            return
        if self._progress_at_segment_end == self._get_progress():
            return  # The implementation took no part in this step.
        is_stale = self.is_stale()
        self._change_count_at_snapshot = self._get_change_count()
        for user in self._users:
            if is_stale:
                self._take_snapshot(user)
            environment.emit(user.schedule, self._last_events[user.schedule])
        self._progress_at_segment_end = self._get_progress()

    def _take_snapshot(self, user: SimulatedUser) -> None:
        environment = self._environment
        query = commands.SnapshotQuery(user.schedule)
        reply = environment.run_fault_free_command(query) or commands.Reply("unknown")
        user.observe_reply(reply)
        job_roles = environment.get_job_roles(user.schedule)
        self._last_events[user.schedule] = events.QuiescenceReached(reply, job_roles)

    def _wait_for_commands(self) -> None:
        """Let time pass for a command that sleeps for long, during which other timers can fire."""
        self._environment.emit(None, events.ConcurrencyStarted())
        if not self._environment.wait_for_commands(COMMAND_TIMEOUT_MS):
            self._environment.emit(None, events.CommandTimedOut(COMMAND_TIMEOUT_MS))

    def _get_change_count(self) -> int:
        return self._environment.store.write_count + self._environment.state_change_count

    def _get_progress(self) -> tuple[int, int, int]:
        environment = self._environment
        return environment.call_count, environment.state_change_count, environment.now
