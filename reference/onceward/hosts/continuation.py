"""The continuation reference as a lockstep process. The tick timer is its only loop."""

from collections.abc import Awaitable, Sequence
from typing import Any

from onceward.continuation.decisions.settings import SchedulerSettings, parse_settings
from onceward.continuation.procedures.commands import handle_command
from onceward.continuation.procedures.tick import run_tick
from onceward.hosts.lockstep_ports import LockstepStore, yield_call
from onceward.hosts.tasks import Procedure, ProcessContext, Task, TaskHost
from onceward_spec.continuation import calls
from onceward_spec.continuation.lockstep import Boot
from onceward_spec.protocol.lockstep import StepInput, TimerInput

TICK = "tick"


class LockstepRunner:
    """The `Runner` port, which sends each operation to the harness as a port call."""

    def start(self, run: calls.StartRun) -> Awaitable[None]:
        """Issue `run.start` for `run`."""
        return yield_call(run)

    def stop(self, run: str) -> Awaitable[None]:
        """Issue `run.stop` for `run`."""
        return yield_call(calls.StopRun(run))

    def alive(self, runs: tuple[str, ...]) -> Awaitable[Sequence[bool | None]]:
        """Issue `run.alive` for `runs`."""
        return yield_call(calls.ReadAlive(runs))


class ContinuationPorts(ProcessContext):
    """The `SchedulerPorts` of a lockstep process that was booted with `settings` at `now_ms`."""

    store = LockstepStore()
    runner = LockstepRunner()

    def __init__(self, settings: SchedulerSettings, now_ms: int) -> None:
        self.settings = settings
        self.now_ms = now_ms


def start_procedure(ports: ContinuationPorts, request: Any) -> Procedure:
    """Return the coroutine for `request`, which is `TICK` or a command."""
    return run_tick(ports) if request == TICK else handle_command(ports, request)


class ContinuationProcess(TaskHost[ContinuationPorts]):
    """Runs a tick at boot, and another each time that the timer set by the last one fires."""

    def __init__(self) -> None:
        super().__init__(ContinuationPorts(SchedulerSettings(), 0))
        self._tick_timer_id: int | None = None

    def expects(self, message: StepInput) -> bool:
        """Return whether `message` refers to a timer or call that this process has open."""
        if type(message) is TimerInput:
            return message.id == self._tick_timer_id
        return super().expects(message)

    def _create_procedure(self, request: Any) -> Procedure:
        return start_procedure(self.ports, request)

    def _handle_input(self, message: StepInput) -> None:
        if type(message) is Boot:
            self._reset(
                ContinuationPorts(parse_settings(message.env, message.secrets), message.now)
            )
        self._tick_timer_id = None
        self._start_task(0, TICK)

    def _finish_task(self, task: Task, result: Any) -> None:
        if task.request != TICK:
            super()._finish_task(task, result)
        elif result is not None:
            self._tick_timer_id = self._set_timer(result)
