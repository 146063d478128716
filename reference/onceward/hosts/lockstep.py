"""The recurring reference as a lockstep process.

`TaskHost` runs the commands. This module adds the loop of each Job: run one wake, set a timer for
the sleep that the wake returns, and wake again when the timer fires. A hint shortens that sleep.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from onceward.hosts.recurring_ports import LockstepRecurringPorts
from onceward.hosts.tasks import Procedure, Task, TaskHost
from onceward.recurring.decisions.timing import JobState, Sleep, get_sleep_ms_after_hint
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures.commands import handle_command
from onceward.recurring.procedures.wake import run_wake
from onceward_spec.protocol.lockstep import StepInput, TimerInput
from onceward_spec.recurring.calls import JobRole
from onceward_spec.recurring.commands import Command
from onceward_spec.recurring.lockstep import Boot, Hint, Limits, RunJob, StopJob


class WakeRequest(NamedTuple):
    """The arguments of one wake of a Job."""

    schedule_id: str
    role: JobRole
    job_state: JobState


@dataclass
class JobRun:
    """A live Job. It is asleep if it has a `timer_id`, and in the middle of a wake otherwise."""

    next_wake: WakeRequest
    timer_id: int | None = None
    sleep_ms: int = 0
    is_hinted: bool = False  # Whether a hint has arrived since the latest wake began.


def create_procedure(ports: RecurringPorts, request: WakeRequest | Command) -> Procedure:
    """Return the coroutine that handles `request` through `ports`."""
    if isinstance(request, WakeRequest):
        return run_wake(ports, request.schedule_id, request.role, request.job_state)
    return handle_command(ports, request)


class LockstepProcess(TaskHost[LockstepRecurringPorts]):
    """One process of the recurring reference, which `send` drives one input at a time."""

    def __init__(self) -> None:
        super().__init__(self._create_ports(Boot(now=0, limits=Limits(), hints=False, seed=0)))

    def expects(self, message: StepInput) -> bool:
        """Return False if `message` names a port call, timer or Job that does not exist."""
        match message:
            case TimerInput():
                return message.id in self._run_id_by_timer_id
            case StopJob():
                return message.run in self._jobs
        return super().expects(message)

    def _create_ports(self, boot: Boot) -> LockstepRecurringPorts:
        return LockstepRecurringPorts(boot)

    def _reset(self, ports: LockstepRecurringPorts) -> None:
        super()._reset(ports)
        self._jobs: dict[int, JobRun] = {}  # By run ID.
        self._run_id_by_timer_id: dict[int, int] = {}

    def _create_procedure(self, request: Any) -> Procedure:
        return create_procedure(self.ports, request)

    def _handle_input(self, message: StepInput) -> None:
        match message:
            case TimerInput():
                self._start_wake(self._run_id_by_timer_id.pop(message.id))
            case Hint():
                self._handle_hint()
            case RunJob():
                first_wake = WakeRequest(message.schedule, message.role, JobState())
                self._jobs[message.run] = JobRun(first_wake)
                self._start_wake(message.run)
            case StopJob():
                # A wake in progress continues. That is safe, because each of its writes is decided
                # on the stored document inside a transaction.
                self._cancel_timer(self._jobs.pop(message.run))
            case Boot():
                self._reset(self._create_ports(message))

    def _start_wake(self, run_id: int) -> None:
        job = self._jobs[run_id]
        job.timer_id = None
        job.is_hinted = False
        self._start_task(run_id, job.next_wake)

    def _finish_task(self, task: Task, result: Any) -> None:
        if isinstance(task.request, WakeRequest):
            self._finish_wake(task.owner_id, result)
        else:
            super()._finish_task(task, result)

    def _finish_wake(self, run_id: int, sleep: Sleep | None) -> None:
        job = self._jobs.get(run_id)
        if job is None:
            return  # The Job was cancelled or replaced during this wake.
        if sleep is None:
            del self._jobs[run_id]
            self._append_output("exited", run_id)
            return
        job.next_wake = job.next_wake._replace(job_state=sleep.job_state)
        sleep_ms = sleep.duration_ms
        if job.is_hinted:
            sleep_ms = get_sleep_ms_after_hint(sleep.job_state, sleep_ms)
        self._start_sleep(run_id, sleep_ms)

    def _handle_hint(self) -> None:
        for run_id, job in self._jobs.items():
            # Only the first hint resets the timer, so a stream of hints cannot postpone the wake.
            if job.timer_id is not None and not job.is_hinted:
                sleep_ms = get_sleep_ms_after_hint(job.next_wake.job_state, job.sleep_ms)
                if sleep_ms < job.sleep_ms:
                    self._cancel_timer(job)
                    self._start_sleep(run_id, sleep_ms)
            job.is_hinted = True

    def _start_sleep(self, run_id: int, sleep_ms: int) -> None:
        job = self._jobs[run_id]
        job.timer_id = self._set_timer(sleep_ms, run_id)
        job.sleep_ms = sleep_ms
        self._run_id_by_timer_id[job.timer_id] = run_id

    def _cancel_timer(self, job: JobRun) -> None:
        if job.timer_id is not None:
            del self._run_id_by_timer_id[job.timer_id]
            self._append_output("cancelled", job.timer_id)
