"""The base class that runs procedures as a lockstep process, without an event loop.

A procedure is a coroutine, and each of its port calls yields a request to the host. The host
assigns the request an ID, adds it to the current step's output, and suspends the task. When an
input brings the result for that ID, the host resumes the task with it. Every task is therefore
blocked again by the time that `send` returns, as the lockstep protocol requires.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from onceward.hosts.lockstep_ports import LockRequest
from onceward.ports import PortError
from onceward_spec.protocol.lockstep import (
    CallRequest,
    CallResultInput,
    CommandInput,
    CommandResult,
    StepInput,
    StepOutput,
    TimerRequest,
)

Procedure = Coroutine[Any, Any, Any]


class ProcessContext:
    """What a procedure can read without a port call.

    `now_ms` is the wall clock. `memory` is an immutable value that procedures of one process share
    and replace, and that is lost in a crash.
    """

    now_ms: int = 0
    memory: Any = None


@dataclass(eq=False)
class Task:
    """A `procedure` in progress, and the `request` (such as a command) that it handles.

    `owner_id` is the ID of that command, or of whatever else the host started the task for.
    """

    owner_id: int
    request: Any
    procedure: Procedure


class TaskHost[P: ProcessContext](ABC):
    """Runs commands, port calls and locks. A subclass adds its procedures and its other inputs."""

    def __init__(self, ports: P) -> None:
        self._output: defaultdict[str, list[Any]] = defaultdict(list)
        self._reset(ports)

    def send(self, message: StepInput) -> StepOutput:
        """Handle the input `message`, run until every task is blocked, and return the output."""
        self._output = defaultdict(list, calls=[])
        self.ports.now_ms = message.now
        if isinstance(message, CallResultInput):
            self._resume_task(self._task_by_call_id.pop(message.id), message.value, message.error)
        elif isinstance(message, CommandInput):
            self._start_task(message.id, message.command)
        else:
            self._handle_input(message)
        return StepOutput(**self._output)

    def expects(self, message: StepInput) -> bool:
        """Return False if `message` is the result of a port call that is not open."""
        return not isinstance(message, CallResultInput) or message.id in self._task_by_call_id

    @abstractmethod
    def _create_procedure(self, request: Any) -> Procedure:
        """Return the coroutine that handles `request`."""

    @abstractmethod
    def _handle_input(self, message: StepInput) -> None:
        """Handle an input that is neither a command nor the result of a port call."""

    def _finish_task(self, task: Task, result: Any) -> None:
        """Report `result`, which the procedure of `task` returned, as the reply to its command."""
        self._append_output("done", CommandResult(task.owner_id, result))

    def _reset(self, ports: P) -> None:
        """Discard every task and lock, as a restart does, and use `ports` from now on."""
        self.ports = ports
        self._task_by_call_id: dict[int, Task] = {}
        self._lock_queues: dict[str, list[Task]] = {}  # The waiting tasks of each held lock.
        self._last_id = 0

    def _start_task(self, owner_id: int, request: Any) -> None:
        self._resume_task(Task(owner_id, request, self._create_procedure(request)))

    def _resume_task(self, task: Task, value: Any = None, error: str | None = None) -> None:
        """Give `task` the `value` or `error` that it waits for, and run it until it blocks."""
        try:
            call = task.procedure.throw(PortError(error)) if error else task.procedure.send(value)
        except StopIteration as stop:
            self._finish_task(task, stop.value)
            return
        if not isinstance(call, LockRequest):
            call_id = self._allocate_id()
            self._task_by_call_id[call_id] = task
            self._append_output("calls", CallRequest(call_id, call))
        elif call.acquire:
            self._acquire_lock(task, call.name)
        else:
            self._release_lock(task, call.name)

    def _acquire_lock(self, task: Task, name: str) -> None:
        if name in self._lock_queues:
            self._lock_queues[name].append(task)
        else:
            self._lock_queues[name] = []
            self._resume_task(task)

    def _release_lock(self, task: Task, name: str) -> None:
        if waiting_tasks := self._lock_queues[name]:
            self._resume_task(waiting_tasks.pop(0))
        else:
            del self._lock_queues[name]
        self._resume_task(task)

    def _set_timer(self, delay_ms: int, run_id: int | None = None) -> int:
        """Request a timer and return its ID. `run_id` names the Job whose sleep it is, if any."""
        timer_id = self._allocate_id()
        self._append_output("timers", TimerRequest(timer_id, delay_ms, run_id))
        return timer_id

    def _allocate_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _append_output(self, field_name: str, entry: object) -> None:
        """Append `entry` to the list `field_name` of the current step's `StepOutput`."""
        self._output[field_name].append(entry)
