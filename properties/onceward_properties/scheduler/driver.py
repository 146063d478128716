"""Takes a real scheduler through the steps of a scenario, with an adapter or without one.

The driver decides when the clock moves, when the scheduler is killed and restarted, and which slots
must have a run. `Session` answers what the scheduler does meanwhile, and `JobMonitor` checks it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from onceward_properties.oracle.calendar import format_duration
from onceward_properties.oracle.slots import Slot
from onceward_properties.oracle.trace import TraceNote, TraceStep
from onceward_properties.recurring.actions import Restart, ShiftClock
from onceward_properties.scheduler.deployment import (
    Deployment,
    ProcessFailure,
    RunEvent,
    SchedulerTarget,
)
from onceward_properties.scheduler.monitor import JobMonitor
from onceward_properties.scheduler.scenario import (
    MAX_WRITE_INDEX,
    Elapse,
    InterceptWrite,
    MissDueTimes,
    PassDueTime,
    PauseSchedule,
    ResumeSchedule,
    RunFault,
    SchedulerStep,
    StartFirstProcess,
    StartSecondProcess,
)
from onceward_properties.scheduler.session import History, KillPoint, Session, WriteObserver
from onceward_properties.scheduler.timetable import TOLERANCE_MS
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.scheduler.rule_ids import SchedulerRule
from onceward_spec.zones import HOUR_MS, MINUTE_MS

RESTART_DELAY_MS = 30_000  # The simulated time from a kill to the restart.
RESTART_RETRY_DELAY_MS = 10 * MINUTE_MS  # Lets the lease of a killed process expire.
PAUSE_WAIT_MS = 20_000  # How long a run is held for the acknowledgement of a pause.
# After this many silences in a row, a request with no response is waiting for the held run.
MAX_SILENCE_COUNT = 6
_RUN_FAULT_FEATURES = {"fail": "run-failure", "pause-while-running": "pause"}


class SchedulerDriver:
    """Performs steps on `deployment`, which belongs to `target`, and records them in `history`."""

    def __init__(
        self,
        target: SchedulerTarget,
        deployment: Deployment,
        history: History,
        observe_write: WriteObserver | None = None,
    ) -> None:
        self._target, self._deployment, self._history = target, deployment, history
        self._session = Session(deployment, history, observe_write)
        self._results, self._clock, self._monitors = (
            history.results,
            history.clock,
            history.monitors,
        )
        self._process_count = 0
        self._next_interception: InterceptWrite | None = None
        self._is_abandoned = False  # It is unknown whether the job is paused.
        # A timer that was set before the clock was stepped forward may fire late until this time.
        self._late_until_ms = 0

    def perform_step(self, step: SchedulerStep) -> None:
        """Perform `step`, unless it does not apply or a required rule has been violated."""
        if self._results.has_violation or self._is_abandoned or not self._is_applicable(step):
            return
        if isinstance(step, InterceptWrite):
            self._next_interception = step
            return
        if not isinstance(step, StartFirstProcess):
            self.create_jobs_once()
            if self._results.has_violation:
                return
        interception, self._next_interception = self._next_interception, None
        self._history.performed_steps += [interception, step] if interception else [step]
        with self._recovering():
            self._dispatch_step(step, interception)

    def create_jobs_once(self) -> None:
        """Start the first process, unless a step has done so."""
        if not self._process_count:
            with self._recovering():
                self._create_jobs()

    def continue_from_kill(self, circumstance: str) -> None:
        """Continue a copied history, whose last step a kill at the write `circumstance` ends."""
        with self._recovering():
            self._kill_and_restart(
                self._clock.now + RESTART_DELAY_MS, KillPoint(circumstance, is_at_write=True)
            )

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        """Restart the scheduler if the block kills it, and record it if the scheduler fails."""
        try:
            try:
                yield
            except KillPoint as kill_point:
                self._session.intercept_writes(None)
                self._kill_and_restart(self._clock.now + RESTART_DELAY_MS, kill_point)
            if not self._results.has_violation:
                self._session.intercept_writes(None)
                self._session.run_fault = "finish"
                self._repeat_unacknowledged_control()
        except ProcessFailure as failure:
            self._record_failure(failure)
        self._history.locate_violations()
        if self._results.has_violation:
            self._add_stderr_to_trace()

    def _is_applicable(self, step: SchedulerStep) -> bool:
        features, is_paused = self._target.features, self._monitors[0].is_paused
        match step:
            case PauseSchedule() | ResumeSchedule():
                changes_state = is_paused == isinstance(step, ResumeSchedule)
                # While a run is held the request may get no response, and so may not take effect.
                return "pause" in features and changes_state and not self._session.long_runs
            case PassDueTime(run_fault=run_fault) if run_fault in _RUN_FAULT_FEATURES:
                return _RUN_FAULT_FEATURES[run_fault] in features
            case StartFirstProcess():
                return self._target.is_blackbox and not self._process_count
            case StartSecondProcess():
                return "two-processes" in features and self._process_count < 2
            case InterceptWrite(fault=fault):
                can_pause = "pause" in features and not is_paused
                return self._target.can_intercept_writes and (fault != "pause" or can_pause)
        return True

    def _dispatch_step(self, step: SchedulerStep, interception: InterceptWrite | None) -> None:
        now = self._clock.now
        if isinstance(step, PassDueTime):
            slots = [monitor.timetable.get_next_slot(now) for monitor in self._monitors]
            window = min(slot.window for slot in slots)
            self._pass_time(window.last + TOLERANCE_MS, step.run_fault, interception, window.first)
            return
        self._session.intercept_writes(interception)
        match step:
            case Elapse():
                self._pass_time(now + step.ms)
            case MissDueTimes():
                self._miss_due_times(step)
            case ShiftClock():
                direction = "forward" if step.ms > 0 else "back"
                text = f"the clock is set {direction} {format_duration(abs(step.ms))}"
                self._set_clock(now + step.ms, text, is_elapsed=False)
            case Restart():
                self._kill_and_restart(now + step.down_ms)
            case PauseSchedule() | ResumeSchedule():
                self._send_control(is_pause=isinstance(step, PauseSchedule))
                if error := self._session.control_error:
                    raise error
            case StartFirstProcess():
                self._create_jobs()
            case StartSecondProcess():
                self._add_note(TraceNote("scheduler", "a second process opens the directory"))
                self._start_process()

    def _pass_time(
        self,
        end: int,
        run_fault: RunFault = "finish",
        interception: InterceptWrite | None = None,
        fault_from: int = 0,
    ) -> None:
        """Let time pass until `end`. `interception` applies from just before `fault_from`."""
        session, start, max_wall_ms = self._session, self._clock.now, self._clock.max_ms
        earlier_long_runs, trace_length = list(session.long_runs), len(self._history.trace_steps)
        self._results.reached[RecurringRule.NO_OVERLAP] += len(earlier_long_runs)
        instants, passed_slots = {end}, {}
        for monitor in self._monitors:
            slots = monitor.timetable.get_slots_between(start, end)
            for slot in (*monitor.timetable.get_open_slots(start), *slots):
                instants |= monitor.timetable.get_probe_instants(slot)
            passed_slots[monitor] = [s for s in slots if s.window.last + TOLERANCE_MS <= end]

        session.run_fault = run_fault
        for instant in sorted(instants):
            if interception and instant >= fault_from:
                session.intercept_writes(interception)
                interception = None
            if self._clock.now < instant <= end:
                self._advance_to(instant)
        session.run_fault = "finish"
        names = [each.format_slot(slots[-1]) for each, slots in passed_slots.items() if slots]
        if names and len(self._history.trace_steps) == trace_length:
            text = f"the due time of {names[0]} has passed, with no run"
            self._add_note(TraceNote("world", text))
        for monitor in self._monitors:
            required_slots = []
            for slot in passed_slots[monitor]:
                # A slot that the clock had passed before a rollback may have been skipped for good.
                is_new = slot.window.first > max(max_wall_ms, self._late_until_ms)
                if is_new and not self._is_excused(monitor, slot, bool(earlier_long_runs)):
                    required_slots.append(slot)
            self._check_slots(monitor, passed_slots[monitor], required_slots)
        self._release_long_runs(earlier_long_runs)

    def _is_excused(self, monitor: JobMonitor, slot: Slot, had_long_run: bool) -> bool:
        """Return whether `slot` may have no run. `had_long_run` is about the step's beginning."""
        if had_long_run:  # A scheduler may run one job at a time.
            is_blocked = self._target.policy.overlap == "forbid"
        else:  # The run that is now held may be an older one, begun late.
            is_blocked = bool(self._session.long_runs) and slot not in monitor.started_slots
        is_pausing = monitor is self._monitors[0] and bool(self._history.is_pause_requested)
        return is_blocked or is_pausing or monitor.is_paused or slot.is_optional

    def _check_slots(self, monitor: JobMonitor, slots: list[Slot], required: list[Slot]) -> None:
        """Check the `slots` of `monitor` that have passed, of which `required` must have run."""
        if self._results.has_violation:
            return
        may_await_resume = monitor.is_idle_since_restart and not monitor.has_resumed_itself
        if required and may_await_resume and "pause" in self._target.features:
            self._results.reached[SchedulerRule.WAITS_FOR_RESUME] += 1
            monitor.record_missed_slots(required, is_run_owed=False)
            self._send_control(is_pause=False, job_index=self._monitors.index(monitor))
            self._history.is_pause_requested = None  # A job that is not paused may refuse it.
            return
        for slot in slots:
            monitor.check_slot_passed(slot, slot in required)
        if self._results.has_violation and len(self._monitors) > 1:
            self._add_note(TraceNote("world", f"{monitor.job.name} has had no run"))
        self._history.locate_violations()

    def _advance_to(self, now: int) -> None:
        """Let the scheduler work until `now`, and again for as long as that starts more runs."""
        while not self._results.has_violation:
            run_start_count = self._history.run_start_count
            self._deployment.advance_to(now)
            self._session.handle_events()
            if self._session.brief_runs and not self._results.has_violation:
                self._end_brief_runs()
            elif self._history.run_start_count == run_start_count:
                return

    def _end_brief_runs(self) -> None:
        session = self._session
        if session.run_fault == "kill-while-running":
            raise KillPoint("while the run is in progress")
        if session.run_fault == "pause-while-running" and not self._monitors[0].is_paused:
            self._add_note(TraceNote("user", "pause, while the run is in progress"))
            session.send_control(is_pause=True)
            session.handle_events()
        session.run_fault = "finish"
        if session.is_control_in_flight and self._deployment.has_virtual_clock:
            # The pause may wait for a timer, such as the scheduler's next poll.
            runs, session.brief_runs = session.brief_runs, []
            session.long_runs += runs
            self._advance_to(self._clock.now + PAUSE_WAIT_MS)
            session.brief_runs = [run for run in runs if run in session.long_runs]
            session.long_runs = [run for run in session.long_runs if run not in runs]
        while session.brief_runs and not self._results.has_violation:
            self._add_note(TraceNote("runtime", "the run ends"))
            self._deployment.release_run(session.brief_runs.pop(0))
            session.handle_events()

    def _release_long_runs(self, runs: list[RunEvent]) -> None:
        session = self._session
        # A slow machine is as silent as a request that waits for the held run, and an overlapping
        # run that is received after the release would go undetected. Waiting for more silences
        # takes no time if every request already has its response.
        for _ in range(MAX_SILENCE_COUNT if runs else 0):
            session.handle_events()
        if not runs or self._results.has_violation:
            return
        self._add_note(TraceNote("runtime", "the long run ends"))
        for run in [run for run in session.long_runs if run in runs]:
            session.long_runs.remove(run)
            self._deployment.release_run(run)
        self._settle()

    def _settle(self) -> None:
        """Let the scheduler react to a change. On its own timers, that may take a minute."""
        delay_ms = TOLERANCE_MS if self._deployment.has_virtual_clock else 0
        self._advance_to(self._deployment.now + delay_ms)

    def _miss_due_times(self, step: MissDueTimes) -> None:
        self._release_long_runs(list(self._session.long_runs))
        timetable, now = self._monitors[0].timetable, self._clock.now
        for _ in range(step.days):
            window = timetable.get_next_slot(now).window
            now = window.first
        now = window.last + 2 * HOUR_MS
        if step.down:
            self._kill_and_restart(now)
        else:
            jump = format_duration((now - self._clock.now) // 1000 * 1000)
            self._set_clock(
                now, f"the clock has jumped {jump}, as after a suspend", is_elapsed=True
            )

    def _move_clock(self, now: int, is_elapsed: bool) -> None:
        for monitor in self._monitors:
            missed_slots = monitor.timetable.get_slots_between(self._clock.max_ms, now)
            if missed_slots or now < self._clock.now:
                monitor.record_missed_slots(missed_slots, is_run_owed=is_elapsed)
        self._clock.set(now)
        self._deployment.set_clock(now, is_elapsed)

    def _set_clock(self, now: int, trace_text: str, is_elapsed: bool) -> None:
        if self._deployment.has_virtual_clock and not is_elapsed and now > self._clock.now:
            # A sleep until the next slot is as much too long as the step was.
            slots = (each.timetable.get_next_slot(self._clock.max_ms) for each in self._monitors)
            due_ms = max(self._late_until_ms, *(slot.window.last for slot in slots))
            self._late_until_ms = due_ms + now - self._clock.now
        self._move_clock(now, is_elapsed)
        self._add_note(TraceNote("world", trace_text, "clock"))
        self._settle()

    def _send_control(self, is_pause: bool, job_index: int = 0) -> None:
        self._add_note(TraceNote("user", "pause" if is_pause else "resume"))
        self._session.send_control(is_pause, job_index)
        self._session.handle_events()
        if not is_pause:
            self._settle()

    def _repeat_unacknowledged_control(self) -> None:
        """Send a pause or resume again that a kill or a race kept from being acknowledged."""
        is_pause = self._history.is_pause_requested
        if is_pause is not None and not self._session.is_control_in_flight:
            self._send_control(is_pause)
        self._is_abandoned = self._history.is_pause_requested is not None

    def _create_jobs(self) -> None:
        self._add_note(
            TraceNote("user", f"the {'jobs are' if self._monitors[1:] else 'job is'} created")
        )
        self._start_process(is_first=True)

    def _start_process(self, is_first: bool = False) -> None:
        self._process_count += 1
        self._deployment.start_process(is_first)
        self._session.handle_events()
        self._settle()

    def _kill_and_restart(self, restart_at: int, kill_point: KillPoint | None = None) -> None:
        if self._results.has_violation:
            return
        kill_point = kill_point or KillPoint()
        self._add_note(TraceNote("world", f"SIGKILL {kill_point.circumstance}".rstrip(), "crash"))
        for monitor in self._monitors:
            monitor.record_kill(kill_point.is_at_write)
        try:
            self._restart(restart_at)
        except ProcessFailure as failure:
            self._add_note(TraceNote("scheduler", failure.summary))
            self._restart(self._clock.now + RESTART_RETRY_DELAY_MS)
        self._results.reached[SchedulerRule.RESTARTS_AFTER_CRASH] += 1

    def _restart(self, restart_at: int) -> None:
        self._session.kill()
        self._process_count = self._late_until_ms = 0
        self._move_clock(restart_at, is_elapsed=True)
        self._add_note(TraceNote("scheduler", "restart on the same directory"))
        self._start_process()

    def _record_failure(self, failure: ProcessFailure) -> None:
        """Record `failure` as a violation, or raise it if it shows nothing about scheduling."""
        rule: SchedulerRule | RecurringRule
        if any(monitor.is_idle_since_restart for monitor in self._monitors):
            rule, message = (
                SchedulerRule.RESTARTS_AFTER_CRASH,
                "it cannot start again after the kill",
            )
        elif self._target.is_blackbox and self._history.run_event_count:
            rule, message = RecurringRule.DUE_WORK_STARTS, "it has stopped scheduling"
        elif any(map(_is_race, self._history.performed_steps)):
            rule, message = RecurringRule.DUE_WORK_STARTS, "it fails in this race"
        else:
            raise failure
        self._add_note(TraceNote("scheduler", failure.summary))
        self._results.record_violation(rule, message)

    def _add_stderr_to_trace(self) -> None:
        """Put the end of stderr before the last step, to which the violation's message refers."""
        if tail := self._deployment.get_stderr_tail():
            steps = self._history.trace_steps
            note = TraceNote("scheduler", f"the end of its stderr: {' | '.join(tail.splitlines())}")
            steps.insert(-1, TraceStep.from_notes(steps[-1].when, note))
            rule, violation = list(self._results.violations.items())[-1]
            self._results.violations[rule] = violation._replace(trace_step_count=len(steps))

    def _add_note(self, note: TraceNote) -> None:
        self._history.add_trace_step(note)


def _is_race(step: SchedulerStep) -> bool:
    if isinstance(step, InterceptWrite):
        return step.fault in ("pause", "delay") and step.index < MAX_WRITE_INDEX
    return isinstance(step, StartSecondProcess)
