"""The actions that move time: waiting, suspending the machine, and setting the wall clock."""

from typing import Literal

from onceward_properties.oracle.calendar import get_first_day_after, get_following_day
from onceward_properties.oracle.results import CheckResults
from onceward_properties.recurring import actions, events
from onceward_properties.recurring.environment import RecurringEnvironment, RecurringHost
from onceward_properties.recurring.snapshots import SnapshotTaker
from onceward_properties.recurring.user import SimulatedUser

MAX_TIMERS_PER_WAIT = 200


class TimeController:
    """Performs the time actions. Each method that takes an action returns whether it applied."""

    def __init__(
        self,
        environment: RecurringEnvironment,
        users: list[SimulatedUser],
        snapshots: SnapshotTaker,
        results: CheckResults,
    ) -> None:
        self._environment = environment
        self._users = users
        self._snapshots = snapshots
        self._results = results
        self._max_wall_ms = environment.now

    def wait(self, action: actions.WaitForChange) -> bool:
        """Fire timers on time until `action.ms` has passed, or a user would see a change."""
        environment = self._environment
        start_ms = environment.uptime_ms
        end_ms = start_ms + action.ms
        was_quiescent = environment.is_quiescent
        change_count = self._get_snapshot_change_count()
        wake_count = 0
        for _ in range(MAX_TIMERS_PER_WAIT):
            timer = environment.get_next_timer()
            if timer is None or timer[0] > end_ms:
                environment.advance_time(max(0, end_ms - environment.uptime_ms), was_quiescent)
                break
            due_ms, host, timer_id = timer
            environment.advance_time(due_ms - environment.uptime_ms, was_quiescent)
            timer_count = sum(
                each.due_uptime_ms <= due_ms and not each.is_brief for each in host.timers.values()
            )
            wake_count += self._fire_timer(host, timer_id, was_quiescent) * max(timer_count, 1)
            if (
                self._results.has_violation
                or environment.is_quiescent != was_quiescent
                or self._get_snapshot_change_count() != change_count
                or (action.one_wake and wake_count)
            ):
                return True
        if len(self._users) == len(environment.hosts) == 1:
            duration_ms = environment.uptime_ms - start_ms
            environment.emit(None, events.IdlePeriodEnded(duration_ms, wake_count))
        return True

    def suspend_until_due(self, action: actions.SuspendUntilDue) -> bool:
        """Advance time at once to the instant that `action` describes, if it is in the future."""
        environment = self._environment
        clock = self._users[0].current_settings.clock
        self._max_wall_ms = max(self._max_wall_ms, environment.now)
        after_ms = self._max_wall_ms if action.after_max_time else environment.now
        day, due_window = get_first_day_after(clock.time, clock.zone, after_ms)
        for _ in range(action.skip_days):
            day, due_window = get_following_day(clock.time, clock.zone, day)
        due_ms = due_window.last if action.latest_choice else due_window.first
        duration_ms = due_ms + action.offset_ms - environment.now
        if duration_ms > 0:
            environment.advance_time(duration_ms, timers_on_time=False)
        return duration_ms > 0

    def shift_clock(self, action: actions.ShiftClock) -> bool:
        """Add `action.ms` to the wall clock."""
        self._max_wall_ms = max(self._max_wall_ms, self._environment.now)
        self._environment.shift_wall_clock(action.ms)
        return True

    def _fire_timer(self, host: RecurringHost, timer_id: int, was_quiescent: bool) -> bool:
        """Fire one timer, emit what came of it, and return whether it caused a port call."""
        environment = self._environment
        injected_kinds = environment.fault_injector.injected_kinds
        job = host.find_job(host.timers[timer_id].job_run)
        call_count = environment.call_count
        fired_timer_count = environment.fired_timer_count
        write_count = environment.issued_write_count
        injected_kinds.clear()
        environment.fire_timer(host, timer_id)
        environment.run_until_idle()
        is_only_timer = environment.fired_timer_count == fired_timer_count + 1
        is_only_timer &= environment.finish_brief_sleeps()
        has_written = environment.issued_write_count > write_count
        if self._snapshots.is_stale():
            self._snapshots.end_segment()
        if job is not None:
            sleeps_ms = [each.delay_ms for each in host.timers.values() if each.job_run == job.run]
            is_isolated = is_only_timer and environment.hosts == [host] and len(sleeps_ms) < 2
            is_isolated &= was_quiescent and environment.is_quiescent
            disturbance = self._classify_faults() if is_isolated else "other"
            sleep_ms = sleeps_ms[0] if sleeps_ms else None
            woke = events.JobWoke(job.role, disturbance, sleep_ms, has_written)
            environment.emit(job.schedule, woke)
        if environment.call_count == call_count:
            return False
        environment.emit(None, events.TimerCausedCalls(bool(injected_kinds)))
        return True

    def _classify_faults(self) -> Literal["none", "unreadable", "gone", "other"]:
        injector = self._environment.fault_injector
        if not injector.injected_kinds:
            return "none"
        if injector.injected_kinds == {"outage"} and injector.outage == "store-reads":
            return "unreadable"
        return "gone" if injector.injected_kinds == {"gone"} else "other"

    def _get_snapshot_change_count(self) -> int:
        return self._users[0].snapshot_change_count + self._users[-1].snapshot_change_count
