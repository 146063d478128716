"""Answers the events of a deployment: checks each run, and injects the faults of the present step.

A run's body and an intercepted write both wait for the harness. Releasing them late is what makes
a race deterministic: while one thread is held, everything else runs until it can go no further.
A fault that kills the scheduler raises `KillPoint`, which ends the step.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from onceward_properties.oracle.calendar import format_local_time
from onceward_properties.oracle.results import CheckResults
from onceward_properties.oracle.trace import TraceNote, TraceStep
from onceward_properties.scheduler.deployment import (
    ControlResult,
    Deployment,
    Hold,
    RunEvent,
    WriteEvent,
)
from onceward_properties.scheduler.monitor import JobMonitor, WallClock
from onceward_properties.scheduler.policy import Policy
from onceward_properties.scheduler.scenario import (
    InterceptWrite,
    RunFault,
    SchedulerSetup,
    SchedulerStep,
)
from onceward_properties.simulator.errors import AdapterError

_BRIEF_HOLD_FAULTS = ("slow", "pause-while-running", "kill-while-running")
MAX_RUN_COUNT = 5000


class KillPoint(Exception):
    """The scheduler is to be killed now, in the `circumstance` that the trace gives."""

    def __init__(self, circumstance: str = "", is_at_write: bool = False) -> None:
        self.circumstance, self.is_at_write = circumstance, is_at_write


@dataclass(slots=True)
class History:
    """All that the harness knows of a scenario so far. A deep copy can continue on its own."""

    setup: SchedulerSetup
    results: CheckResults
    clock: WallClock
    monitors: list[JobMonitor]
    trace_steps: list[TraceStep] = field(default_factory=list)
    performed_steps: list[SchedulerStep] = field(default_factory=list)
    run_start_count: int = 0
    run_event_count: int = 0  # Starts and ends.
    # True or False from the request of a pause or of a resume until it is acknowledged.
    is_pause_requested: bool | None = None

    @classmethod
    def from_setup(cls, setup: SchedulerSetup, policy: Policy) -> Self:
        """Return the empty history of the jobs of `setup`, which are checked against `policy`."""
        results, clock = CheckResults(), WallClock(setup.start, setup.start)
        monitors = [JobMonitor(job, setup, policy, clock, results) for job in setup.get_jobs()]
        return cls(setup, results, clock, monitors)

    def add_trace_step(self, note: TraceNote) -> None:
        """Add `note` to the trace, at the present second."""
        local_time = format_local_time(self.setup.zone, self.clock.now // 1000 * 1000)
        self.trace_steps.append(TraceStep.from_notes(local_time, note))

    def locate_violations(self) -> None:
        """Note how many steps precede each new violation, as not every one ends the scenario."""
        for rule, violation in self.results.violations.items():
            if violation.trace_step_count is None:
                self.results.violations[rule] = violation._replace(
                    step_count=len(self.performed_steps), trace_step_count=len(self.trace_steps)
                )


# Called at each intercepted write with the step that would kill the scheduler there, and its text.
type WriteObserver = Callable[[InterceptWrite, str], None]


class Session:
    """Handles the events of `deployment`, and records them in `history`."""

    def __init__(
        self, deployment: Deployment, history: History, observe_write: WriteObserver | None = None
    ) -> None:
        self.run_fault: RunFault = "finish"
        self.long_runs: list[RunEvent] = []
        self.brief_runs: list[RunEvent] = []
        self.is_control_in_flight = False
        self.control_error: AdapterError | None = None
        self._deployment, self._history, self._observe_write = deployment, history, observe_write
        self._interception: InterceptWrite | None = None
        self._write_count = 0
        self._write_indexes: list[int] = []  # Of the writes that will be reported once done.
        self._delayed_write: WriteEvent | None = None
        self._is_control_concurrent = False

    def intercept_writes(self, interception: InterceptWrite | None) -> None:
        """Count writes from now on and apply `interception`, or stop doing so if that is None."""
        self._interception, self._write_count, self._write_indexes = interception, 0, []
        self._deployment.intercept_writes(interception is not None)

    def send_control(self, is_pause: bool, job_index: int = 0) -> None:
        """Begin to pause or resume the job at `job_index`."""
        self._history.is_pause_requested, self.is_control_in_flight = is_pause, True
        self._is_control_concurrent = self._get_hold() is not Hold.NOTHING
        if not is_pause:  # A run may start before the acknowledgement.
            monitor = self._history.monitors[job_index]
            monitor.is_paused = monitor.is_idle_since_restart = False
        self._deployment.send_control(job_index, is_pause, self._is_control_concurrent)

    def kill(self) -> None:
        """Kill the scheduler, with all that it was doing."""
        self._deployment.kill()
        self.long_runs, self.brief_runs, self._delayed_write = [], [], None
        self.run_fault, self.is_control_in_flight = "finish", False

    def handle_events(self) -> None:
        """Handle events until the deployment has no more, or a required rule is violated."""
        while not self._history.results.has_violation:
            hold = self._get_hold()
            monitors = self._history.monitors if self._deployment.has_virtual_clock else ()
            is_run_due = any(monitor.is_run_due() for monitor in monitors)
            try:
                event = self._deployment.receive_event(hold, is_run_due)
            finally:
                self._history.clock.set(self._deployment.now)
            match event:
                case RunEvent():
                    self._handle_run_event(event)
                case WriteEvent():
                    self._handle_write(event)
                case ControlResult():
                    self._handle_control_result(event)
                case None if self._delayed_write:
                    self._history.add_trace_step(TraceNote("store", "the write goes on"))
                    self._deployment.release_write(self._delayed_write)
                    self._delayed_write = None
                case None:
                    return

    def _get_hold(self) -> Hold:
        if self._delayed_write:
            return Hold.WRITE
        if self.brief_runs:
            return Hold.RUN
        return Hold.LONG_RUN if self.long_runs else Hold.NOTHING

    def _handle_run_event(self, event: RunEvent) -> None:
        history, monitor = self._history, self._history.monitors[event.job_index]
        history.run_event_count += 1
        history.run_start_count += event.phase == "start"
        if history.run_start_count > MAX_RUN_COUNT:
            raise AdapterError(f"it started over {MAX_RUN_COUNT:,} runs in one scenario")
        must_kill = self.run_fault == f"kill-at-{event.phase}"
        if must_kill:
            self._deployment.kill()  # At once, because the scheduler is racing to record the run.
        if event.phase == "end":
            # The scheduler may have ended a held run itself, as after a timeout.
            self.long_runs = [
                run
                for run in self.long_runs
                if (run.job_index, run.run_id) != (event.job_index, event.run_id)
            ]
            if must_kill:
                monitor.record_effect_done(event.run_id)
                raise KillPoint("just after its effect")
            should_fail = self.run_fault == "fail"
            if should_fail:
                history.add_trace_step(TraceNote("runtime", "the run fails", "fault"))
            monitor.record_run_end(event.run_id, should_fail)
            self._deployment.release_run(event, should_fail)
            return
        is_other_run_held = any(run.job_index == event.job_index for run in self.long_runs)
        text = monitor.check_run_start(event.run_id, event.scheduled_for, is_other_run_held)
        prefix = f"{monitor.job.name}: " if len(history.monitors) > 1 else ""
        history.add_trace_step(TraceNote("runtime", prefix + text))
        history.locate_violations()
        if history.results.has_violation:
            return
        if must_kill:
            raise KillPoint("at that moment")
        if self.run_fault == "hold":
            self.long_runs.append(event)
            self.run_fault = "finish"
            history.add_trace_step(TraceNote("runtime", "the run goes on past the next due time"))
        elif self.run_fault in _BRIEF_HOLD_FAULTS:
            self.brief_runs.append(event)
        else:
            self._deployment.release_run(event)

    def _handle_write(self, event: WriteEvent) -> None:
        interception = self._interception
        if interception is None:
            self._deployment.release_write(event)
            return
        if event.is_done:
            point = InterceptWrite("kill-after", self._write_indexes.pop())
        else:
            point = InterceptWrite("kill-before", self._write_count)
            self._write_count += 1
        write_name = f"write {point.index + 1} ({event.description})"
        circumstance = f"{'after' if event.is_done else 'before'} {write_name}"
        if self._observe_write:
            self._observe_write(point, circumstance)
        if point == interception:
            raise KillPoint(circumstance, is_at_write=True)
        is_target = point.index == interception.index
        if is_target and interception.fault in ("pause", "delay") and not event.is_done:
            self._delayed_write = event
            self._history.add_trace_step(TraceNote("store", f"{write_name} is delayed", "fault"))
            if interception.fault == "pause" and self._history.is_pause_requested is None:
                self._history.add_trace_step(TraceNote("user", "pause"))
                self.send_control(is_pause=True)
            return
        hold_after = not event.is_done and (is_target or self._observe_write is not None)
        if hold_after:
            self._write_indexes.append(point.index)
        self._deployment.release_write(event, hold_after)

    def _handle_control_result(self, result: ControlResult) -> None:
        history = self._history
        self.is_control_in_flight, self.control_error = False, result.error
        if result.error:
            return
        if history.is_pause_requested:
            if self._is_control_concurrent:
                history.add_trace_step(TraceNote("user", "the pause is acknowledged"))
            may_be_in_flight = self._is_control_concurrent or self._deployment.has_virtual_clock
            history.monitors[0].record_pause(may_be_in_flight)
        history.is_pause_requested = None
