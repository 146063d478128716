"""Checks the runs of one job of a real scheduler.

Theory of operation
-------------------
The harness sees only that a run starts, with an ID and perhaps a `scheduledFor`. The monitor first
attributes the run to a slot: the one that its label names, or else the one that explains it best.
A daily job's slots are civil days, which the recurring contract's invariants then check.

A backlog is a matter of count, and not of labels. The runs that start while one slot is the latest
form a period, and a period that includes a run for an older slot may have no other run.
"""

from dataclasses import dataclass

from onceward_properties.invariants.recurring_history import DailyStart
from onceward_properties.oracle.calendar import (
    format_day,
    format_local_time,
    format_time_of_day,
    get_due_window,
)
from onceward_properties.oracle.civil_days import check_daily_start
from onceward_properties.oracle.results import CheckResults
from onceward_properties.oracle.slots import Slot
from onceward_properties.scheduler.policy import Policy
from onceward_properties.scheduler.scenario import JobSpec, SchedulerSetup
from onceward_properties.scheduler.timetable import TOLERANCE_MS, Timetable
from onceward_spec.recurring.commands import ClockSetting
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.scheduler.rule_ids import SchedulerRule
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS

# A `scheduledFor` that is further than this from the present is ignored as meaningless.
_MAX_LABEL_DISTANCE_MS = 1000 * DAY_MS
_MAX_EARLY_START_MS = 3 * HOUR_MS


@dataclass(slots=True)
class WallClock:
    """The scheduler's wall clock: `now`, its highest reading, and how often it was set back."""

    now: int
    max_ms: int
    rollback_count: int = 0

    def set(self, now: int) -> None:
        """Record that the clock reads `now`."""
        self.rollback_count += now < self.now
        self.now, self.max_ms = now, max(self.max_ms, now)


class JobMonitor:
    """Checks `job` of `setup` against `policy`, at the times of `clock`, and fills `results`."""

    def __init__(
        self,
        job: JobSpec,
        setup: SchedulerSetup,
        policy: Policy,
        clock: WallClock,
        results: CheckResults,
    ) -> None:
        self.job, self.timetable = job, Timetable(job.cron, setup.zone)
        self.is_paused = False
        # True from a restart until the scheduler starts a run or is resumed.
        self.is_idle_since_restart = False
        # Once it has resumed by itself, a restart no longer explains a slot without a run.
        self.has_resumed_itself = False
        # For each slot that has started: how often the clock had been set back by then.
        self.started_slots: dict[Slot, int] = {}
        self._setup, self._policy, self._clock, self._results = setup, policy, clock, results
        self._once_rule = RecurringRule.ONCE_PER_DAY if job.time else SchedulerRule.ONCE_PER_SLOT
        self._time_rule = RecurringRule.CIVIL_TIME if job.time else SchedulerRule.SLOT_TIME
        self._slots_by_run_id: dict[str, Slot] = {}
        self._active_run_ids: set[str] = set()
        self._interrupted_run_ids: set[str] = set()
        self._effect_times: dict[str, int] = {}  # When each run, by ID, had done its work.
        self._failure_counts: dict[Slot, int] = {}
        self._failed_slot: Slot | None = None  # Its last attempt failed, and nothing has followed.
        self._missed_slots: list[Slot] = []
        self._owed_slots: list[Slot] = []  # Those that the policy `catch-up=all` must run.
        self._period_slot: Slot | None = None
        self._period_runs: list[Slot] = []
        self._is_period_late = False
        self._in_flight_slot: Slot | None = None  # It was due before the pause, and may yet start.

    def format_slot(self, slot: Slot) -> str:
        """Name `slot`: by its day, and also by its time if the job is not daily."""
        day = format_day(slot.wall_ms // DAY_MS)
        return day if self.job.time else f"{day} {format_time_of_day(slot.wall_ms)}"

    def is_run_due(self) -> bool:
        """Return whether a slot that has had no run can still start on time."""
        slots = () if self.is_paused else self.timetable.get_open_slots(self._clock.now)
        return any(slot not in self.started_slots for slot in slots)

    def check_run_start(self, run_id: str, label: int | None, is_other_run_held: bool) -> str:
        """Check that `run_id` starts now with the `scheduledFor` `label`, and describe that."""
        self._active_run_ids.add(run_id)
        slot = self._slots_by_run_id.get(run_id)
        if slot and run_id in self._interrupted_run_ids:
            self._interrupted_run_ids.remove(run_id)
            self._results.reached[SchedulerRule.CRASH_LOSES_NO_RUN] += 1
            message = f"it enters the run for {self.format_slot(slot)} again, under the same ID"
            self._results.record_violation(SchedulerRule.EFFECT_ONCE, message)
            return f"a run starts for {self.format_slot(slot)}"
        latest_slot = self.timetable.get_latest_slot(self._clock.now)
        self._enter_period(latest_slot)
        is_inferred = slot is None and label is None
        slot = self._slots_by_run_id[run_id] = slot or self._attribute_run(label, latest_slot)
        name = self.format_slot(slot)
        if slot == self._failed_slot and self._policy.retries:
            self._failed_slot = None
            self._results.check_rule(
                self._once_rule,
                self._failure_counts[slot] <= self._policy.retries,
                f"{name} is retried more often than the policy retries={self._policy.retries}",
            )
            return f"the run for {name} is retried"
        self._check_new_run(slot, latest_slot)
        if is_other_run_held and self._policy.overlap == "forbid":
            message = f"a run for {name} began while another runs"
            self._results.record_violation(RecurringRule.NO_OVERLAP, message)
        is_uncertain = is_inferred and slot.window.first < latest_slot.window.first
        return "another run starts" if is_uncertain else f"a run starts for {name}"

    def record_run_end(self, run_id: str, has_failed: bool = False) -> None:
        """Note that the run `run_id` has ended, with an error if `has_failed`."""
        self._active_run_ids.discard(run_id)
        if run_id in self._interrupted_run_ids:
            self._interrupted_run_ids.remove(run_id)
            self._results.reached[SchedulerRule.CRASH_LOSES_NO_RUN] += 1
        if has_failed and (slot := self._slots_by_run_id.get(run_id)):
            self._failed_slot = slot
            self._failure_counts[slot] = self._failure_counts.get(slot, 0) + 1
        if run_id in self._slots_by_run_id:
            self.record_effect_done(run_id)

    def record_effect_done(self, run_id: str) -> None:
        """Note that `run_id` did its work before a crash, so that forgetting it loses nothing."""
        self._effect_times[run_id] = self._clock.now

    def record_kill(self, is_at_write: bool = False) -> None:
        """Note that every process was killed, which interrupts the active runs.

        If the kill `is_at_write`, that may be the write that records the end of the last run.
        """
        self._results.reached[SchedulerRule.EFFECT_ONCE] += len(self._active_run_ids)
        self._interrupted_run_ids |= self._active_run_ids
        if is_at_write:
            self._interrupted_run_ids.update(
                run_id
                for run_id, ended_at in self._effect_times.items()
                if 0 <= self._clock.now - ended_at <= TOLERANCE_MS
            )
        self._active_run_ids, self._missed_slots, self._owed_slots = set(), [], []
        self.is_idle_since_restart = True

    def record_pause(self, may_be_in_flight: bool) -> None:
        """Note an acknowledged pause. If `may_be_in_flight`, the latest slot may still start."""
        self.is_paused, self._missed_slots, self._owed_slots = True, [], []
        latest_slot = self.timetable.get_latest_slot(self._clock.now)
        self._in_flight_slot = latest_slot if may_be_in_flight else None

    def record_missed_slots(self, slots: list[Slot], is_run_owed: bool = True) -> None:
        """Note that `slots` could not run on time. `is_run_owed` applies the catch-up policy."""
        slots = [slot for slot in slots if not slot.is_optional and not self._is_skipped(slot)]
        self._missed_slots = [] if self.is_paused else slots
        self._owed_slots = self._missed_slots if is_run_owed else []
        self._results.reached[RecurringRule.NO_BACKLOG] += len(slots) > 1

    def check_slot_passed(self, slot: Slot, is_run_required: bool) -> None:
        """Check `slot`, once the scheduler has seen every instant at which that may be due."""
        results, name = self._results, self.format_slot(slot)
        if self.is_paused:
            results.reached[RecurringRule.PAUSE_HOLDS] += 1
        elif any(slot.window.first <= each.window.first for each in self.started_slots):
            is_repeat = slot.window.last + TOLERANCE_MS < self._clock.max_ms - TOLERANCE_MS
            is_rolled_back = is_repeat and self._clock.rollback_count
            results.reached[RecurringRule.ROLLBACK if is_rolled_back else self._once_rule] += 1
        if not is_run_required or self._is_skipped(slot):
            return
        if slot in self.started_slots:
            results.reached[RecurringRule.DUE_WORK_STARTS] += 1
            self._check_no_run_lost_before(slot)
            return
        rule = RecurringRule.DUE_WORK_STARTS if self._is_ordinary(slot) else self._time_rule
        due_time = format_local_time(self._setup.zone, slot.window.first)
        results.record_violation(rule, f"no run for {name} within a minute of {due_time}")

    def _is_skipped(self, slot: Slot) -> bool:
        return slot.window.kind == "gap" and self._policy.gap == "skip"

    def _is_ordinary(self, slot: Slot) -> bool:
        """Return whether the zone's offset is the same at `slot` as one day earlier."""
        time, day = format_time_of_day(slot.wall_ms), slot.wall_ms // DAY_MS
        previous = get_due_window(time, self._setup.zone, day - 1)
        is_same_offset = previous is not None and previous.first + DAY_MS == slot.window.first
        return slot.window.kind == "plain" and is_same_offset

    def _enter_period(self, latest_slot: Slot) -> None:
        if latest_slot != self._period_slot:
            self._period_slot, self._period_runs = latest_slot, []
            is_late = self._clock.now > latest_slot.window.last + TOLERANCE_MS
            self._is_period_late = is_late or latest_slot in self._missed_slots

    def _attribute_run(self, label: int | None, latest_slot: Slot) -> Slot:
        if label is None or abs(label - self._clock.now) >= _MAX_LABEL_DISTANCE_MS:
            return self._infer_slot(latest_slot)
        at = label - label % MINUTE_MS
        slots = [slot for slot in self.timetable.get_open_slots(at) if slot.window.allows(at)]
        slot = min(
            slots, key=lambda each: (each in self.started_slots, each.is_optional), default=None
        )
        # A single catch-up run conforms whatever its label says.
        is_catch_up = self._is_period_late and latest_slot not in self.started_slots
        if is_catch_up and not self._period_runs:
            newest_ms = max((each.window.first for each in self.started_slots), default=0)
            is_missed = slot and newest_ms < slot.window.first <= self._clock.now
            return slot if slot and (is_missed or slot == self._failed_slot) else latest_slot
        if slot is None:
            label_time = format_local_time(self._setup.zone, label)
            message = f"a run scheduled for {label_time}, which is no due time"
            self._results.record_violation(self._time_rule, message)
        return slot or self._infer_slot(latest_slot)

    def _infer_slot(self, latest_slot: Slot) -> Slot:
        """Return the slot that best explains a run that starts now and has no `scheduledFor`."""
        now, created_at = self._clock.now, self._setup.start
        # At the moment of creation, it may also run the last slot that was due before then.
        may_run_latest = latest_slot.window.last >= created_at or now <= created_at + TOLERANCE_MS
        open_slots = sorted(self.timetable.get_open_slots(now), key=lambda each: each.is_optional)
        for slot in (*open_slots, *[latest_slot] * may_run_latest):
            if slot not in self.started_slots and not self._is_skipped(slot):
                return slot
        if self._failed_slot and (self._policy.retries or self._failed_slot == latest_slot):
            return self._failed_slot
        if self._is_period_late:
            for slot in self.timetable.get_earlier_slots(latest_slot, len(self._period_runs) + 1):
                if slot in self._period_runs or self._is_skipped(slot):
                    continue
                if slot not in self.started_slots and slot.window.last >= created_at:
                    return slot
                break
        next_slot = self.timetable.get_next_slot(now)
        early_ms, late_ms = next_slot.window.first - now, now - latest_slot.window.first
        return next_slot if early_ms <= min(_MAX_EARLY_START_MS, late_ms) else latest_slot

    def _check_new_run(self, slot: Slot, latest_slot: Slot) -> None:
        results, name = self._results, self.format_slot(slot)
        if self.is_paused and slot != self._in_flight_slot:
            message = f"{name} started while the schedule was paused"
            results.record_violation(RecurringRule.PAUSE_HOLDS, message)
        if slot not in self.started_slots:
            self._check_backlog(slot, latest_slot)
        if self._is_skipped(slot):
            message = f"{name} started, although its time is skipped and the policy is gap=skip"
            results.record_violation(self._time_rule, message)
        earlier_starts = {
            each: rollback_count
            for each, rollback_count in sorted(self.started_slots.items())
            # A backlog that the policy allows may run in any order.
            if self._policy.catch_up == "latest" or each == slot or each not in self._period_runs
        }
        if self.job.time:
            self._check_day(slot, earlier_starts, ClockSetting(self.job.time, self._setup.zone))
        else:
            self._check_cron_slot(slot, earlier_starts)
        self.started_slots[slot] = self._clock.rollback_count
        if self.is_idle_since_restart:
            self.is_idle_since_restart, self.has_resumed_itself = False, True
            message = "it resumes by itself after a restart"
            results.record_violation(SchedulerRule.WAITS_FOR_RESUME, message)
        if self._missed_slots:
            missed_slot, self._missed_slots = self._missed_slots[-1], []
            results.check_rule(
                SchedulerRule.MISSED_DAY_RUNS,
                slot.window.first <= missed_slot.window.first,
                f"it skips {self.format_slot(missed_slot)}, the latest day that it missed",
            )

    def _check_backlog(self, slot: Slot, latest_slot: Slot) -> None:
        self._period_runs.append(slot)
        open_slots = self.timetable.get_open_slots(self._clock.now)
        due_runs = [each for each in self._period_runs if each.window.first <= self._clock.now]
        has_old_run = any(each not in (latest_slot, *open_slots) for each in due_runs)
        if has_old_run and len(due_runs) > 1 and self._policy.catch_up == "latest":
            message = "a second run to catch up; expected one at most"
            self._results.record_violation(RecurringRule.NO_BACKLOG, message)

    def _check_day(self, slot: Slot, earlier_starts: dict[Slot, int], clock: ClockSetting) -> None:
        # With 0 as its earliest time, no run is a backlog for being old: `_check_backlog` counts.
        starts = [
            DailyStart(each.wall_ms // DAY_MS, (clock,), 0, self._clock.max_ms, rollback_count)
            for each, rollback_count in (
                *earlier_starts.items(),
                (slot, self._clock.rollback_count),
            )
        ]
        check_daily_start(self._results, starts, "running")

    def _check_cron_slot(self, slot: Slot, earlier_starts: dict[Slot, int]) -> None:
        results, name = self._results, self.format_slot(slot)
        for earlier, rollback_count in earlier_starts.items():
            if rollback_count < self._clock.rollback_count:
                is_new = earlier != slot and earlier.window.first <= slot.window.last
                message = f"{name} started after the clock was set back past a later run"
                results.check_rule(RecurringRule.ROLLBACK, is_new, message)
        results.check_rule(
            self._once_rule, slot not in earlier_starts, f"{name} started a second time"
        )
        due_time = format_local_time(self._setup.zone, slot.window.first)
        is_due = slot.window.first <= self._clock.max_ms
        results.check_rule(self._time_rule, is_due, f"{name} started before {due_time}")

    def _check_no_run_lost_before(self, slot: Slot) -> None:
        for run_id in sorted(self._interrupted_run_ids - self._effect_times.keys()):
            if (lost_slot := self._slots_by_run_id[run_id]).window.first < slot.window.first:
                message = f"it loses the run for {self.format_slot(lost_slot)} to the crash"
                self._results.record_violation(SchedulerRule.CRASH_LOSES_NO_RUN, message)
        for owed_slot in self._owed_slots if self._policy.catch_up == "all" else ():
            self._results.check_rule(
                RecurringRule.NO_BACKLOG,
                owed_slot in self.started_slots,
                f"no run for {self.format_slot(owed_slot)}, although the policy is catch-up=all",
            )
