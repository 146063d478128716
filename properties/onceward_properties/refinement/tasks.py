"""Running procedures as immutable values, so that a search can compare them and branch from them.

A coroutine cannot be copied, but a new one reaches the same point if it is given the same inputs.
A `TaskState` therefore records the inputs that produced it, and replays them when the search needs
another successor. Task states with equal fingerprints are interned, so they compare by identity.
"""

from collections.abc import Callable, Hashable
from itertools import count
from typing import Any, NamedTuple

from onceward.hosts.lockstep_ports import LockRequest
from onceward.hosts.tasks import Procedure, ProcessContext
from onceward.ports import PortError
from onceward_properties.refinement.fingerprints import compute_fingerprint

CALL_FAILED = sentinel("CALL_FAILED")  # In place of the result of a port call that fails.

_MAX_SPARE_COROUTINES = 16
_serial_numbers = count()


class TaskInput(NamedTuple):
    """Everything that a procedure can read when it resumes."""

    now_ms: int
    memory: Any
    call_result: Any


class TaskState:
    """A procedure that is suspended at the port call `call`, or that has returned `result`.

    `purpose` is the command or the wake that the procedure handles. `inputs` is everything that it
    has been resumed with, and `holds_lock` says whether it holds the effects lock.
    """

    __slots__ = (
        "call",
        "coroutines",
        "holds_lock",
        "inputs",
        "purpose",
        "result",
        "serial_number",
        "successors",
    )

    def __init__(
        self, purpose: Any, inputs: tuple[TaskInput, ...] = (), holds_lock: bool = False
    ) -> None:
        self.purpose, self.inputs, self.holds_lock = purpose, inputs, holds_lock
        self.serial_number = next(_serial_numbers)
        self.call: Any = None  # None once the procedure has returned `result`.
        self.result: Any = None
        # Live coroutines in this state. Each successor uses one up, or else needs a replay.
        self.coroutines: list[Procedure] = []
        self.successors: dict[Hashable, tuple[TaskState, Any, TaskInput]] = {}

    def __lt__(self, other: TaskState) -> bool:
        return self.serial_number < other.serial_number


class ProcedureRunner:
    """Runs the procedures of one kind of process, and computes each distinct step only once."""

    def __init__(
        self,
        ports: ProcessContext,
        create_procedure: Callable[[Any, Any], Procedure],
        is_intermediate: Callable[[Any], bool] = lambda call: False,
    ) -> None:
        """`is_intermediate` is true of the calls that the model always completes within a step.

        No state holds a task that is suspended at such a call, so that task is not interned.
        """
        self.is_intermediate = is_intermediate
        self._ports, self._create_procedure = ports, create_procedure
        self._unstarted_by_purpose: dict[Hashable, TaskState] = {}
        self._task_by_fingerprint: dict[Hashable, TaskState] = {}
        self._memories: dict[Hashable, Any] = {}
        self.memory: Any = ()  # The process's memory after the latest `start` or `resume`.

    def start(self, purpose: Hashable, now_ms: int, memory: Any = ()) -> TaskState:
        """Run the procedure for `purpose` up to its first port call."""
        if (unstarted := self._unstarted_by_purpose.get(purpose)) is None:
            unstarted = self._unstarted_by_purpose[purpose] = TaskState(purpose)
        return self.resume(unstarted, None, now_ms, memory)

    def resume(self, task: TaskState, call_result: Any, now_ms: int, memory: Any = ()) -> TaskState:
        """Give `call_result` to `task`, and run it up to its next port call.

        Steps are cached by the identity of `memory` and `call_result`, because hashing a document
        for each one is slow. Callers should pass interned values.
        """
        key = now_ms, id(memory), id(call_result)
        if (cached := task.successors.get(key)) is None:
            task_input = TaskInput(now_ms, memory, call_result)  # Keeps the IDs in `key` unique.
            successor = self.run_step(task, task_input)
            cached = successor, self.intern_memory(self._ports.memory), task_input
            task.successors[key] = cached
        self.memory = cached[1]
        return cached[0]

    def intern_memory(self, memory: Any) -> Any:
        """Return the one object that stands for every value equal to `memory`."""
        return self._memories.setdefault(memory, memory)

    def run_step(self, task: TaskState, task_input: TaskInput) -> TaskState:
        """Return the interned successor of `task` for `task_input`, without using the cache."""
        if task.coroutines:
            coroutine = task.coroutines.pop()
        else:
            coroutine = self._create_procedure(self._ports, task.purpose)
            for earlier_input in task.inputs:
                self._send(coroutine, earlier_input)
        holds_lock = task.call.acquire if type(task.call) is LockRequest else task.holds_lock
        successor = TaskState(task.purpose, (*task.inputs, task_input), holds_lock)
        try:
            successor.call = self._send(coroutine, task_input)
        except StopIteration as returned:
            successor.result = returned.value
        if not self.is_intermediate(successor.call):
            parts = successor.purpose, successor.call, successor.result, coroutine
            successor = self._task_by_fingerprint.setdefault(compute_fingerprint(parts), successor)
        if successor.call is not None and len(successor.coroutines) < _MAX_SPARE_COROUTINES:
            successor.coroutines.append(coroutine)
        return successor

    def _send(self, coroutine: Procedure, task_input: TaskInput) -> Any:
        self._ports.now_ms, self._ports.memory, call_result = task_input
        if call_result is CALL_FAILED:
            return coroutine.throw(PortError("unavailable"))
        return coroutine.send(call_result)


def add_task(tasks: tuple[TaskState, ...], task: TaskState) -> tuple[TaskState, ...]:
    """Return the sorted multiset `tasks` with `task` added, unless `task` has returned."""
    return tasks if task.call is None else tuple(sorted((*tasks, task)))


def remove_task(tasks: tuple[TaskState, ...], index: int) -> tuple[TaskState, ...]:
    """Return `tasks` without the one at `index`."""
    return tasks[:index] + tasks[index + 1 :]
