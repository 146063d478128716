"""The one schedule that the recurring and gateway refinement models use, and its runtime."""

from collections.abc import Callable
from typing import Any

from onceward.clock import DailyClock, due_on
from onceward.hosts.lockstep import WakeRequest, create_procedure
from onceward.hosts.lockstep_ports import LockRequest
from onceward.hosts.recurring_ports import LockstepRecurringPorts
from onceward.recurring.decisions.document import EditableSettings, FrozenSettings, Schedule
from onceward.recurring.decisions.timing import JobState
from onceward.recurring.procedures.storage import get_error_key, get_schedule_key
from onceward_properties.recurring.runtime import SimulatedRuntime
from onceward_properties.refinement.interned import Interned
from onceward_properties.refinement.store import InternedStore
from onceward_properties.refinement.tasks import ProcedureRunner, TaskState
from onceward_properties.simulator.fault_injector import get_operation_name
from onceward_spec.recurring import calls
from onceward_spec.recurring.lockstep import Boot, Limits

type InternedRuntime = Interned[SimulatedRuntime]

SCHEDULE_ID = "alpha"
SCHEDULE_KEY, ERROR_KEY = get_schedule_key(SCHEDULE_ID), get_error_key(SCHEDULE_ID)
CREATION_DAY = 17_686  # In days since 1970. It is day 0 of the models.
_CLOCK = DailyClock("07:00", "UTC")
# The clock's reading on each of the models' days: one millisecond after the day is due.
NOW_MS_BY_DAY = [(due_on(_CLOCK, CREATION_DAY + day) or 0) + 1 for day in range(4)]
SCHEDULE = Schedule(
    SCHEDULE_ID,
    FrozenSettings("create", NOW_MS_BY_DAY[0], (("coordinator", "planner"),), "native", "custom"),
    EditableSettings("Digest", "Summarise.", _CLOCK.time, _CLOCK.zone, ()),
    "running",
)
BOOT = Boot(0, Limits(), True, 0)

# In place of the result of a call that other steps can affect, and so is a step of its own.
SEPARATE_STEP = sentinel("SEPARATE_STEP")
_ONE_EMPTY_LIST = ((),)


def create_runner(is_intermediate: Callable[[Any], bool]) -> ProcedureRunner:
    """Return a runner for a recurring process. `ProcedureRunner` explains `is_intermediate`."""
    return ProcedureRunner(LockstepRecurringPorts(BOOT), create_procedure, is_intermediate)


def create_runtime() -> InternedRuntime:
    """Return a runtime with no sessions, which delivers each prompt at once."""
    return Interned(SimulatedRuntime(lambda *_: None, [], slow_inbox=False))


def start_wake(runner: ProcedureRunner, role: calls.JobRole, day: int) -> TaskState:
    """Start a wake, on `day`, of a new Job that has `role`."""
    return runner.start(WakeRequest(SCHEDULE_ID, role, JobState()), NOW_MS_BY_DAY[day])


def get_schedule(store: InternedStore) -> Schedule:
    """Return the schedule's document in `store`."""
    schedule: Schedule = store.value.values[SCHEDULE_KEY]
    return schedule


def get_model_day(day: int | None) -> int:
    """Return the models' number for the reference's `day`. No day is 0."""
    return 0 if day is None else day - CREATION_DAY


def get_fixed_result(call: object, is_lock_held: bool) -> Any:
    """Return the result of `call` if no interleaving changes it, and SEPARATE_STEP otherwise.

    A free lock is taken at once. `is_lock_held` says whether another task holds it.
    """
    if type(call) is LockRequest:
        return SEPARATE_STEP if call.acquire and is_lock_held else None
    if type(call) is calls.ReadList and call.what != "messages":
        return _ONE_EMPTY_LIST  # A family is one session with no queues.
    return None if getattr(call, "key", None) == ERROR_KEY else SEPARATE_STEP


def describe_call(task: TaskState) -> str:
    """Return who `task` is and which call it is suspended at, for a trace."""
    caller = "the Job" if type(task.purpose) is WakeRequest else task.purpose.action
    is_lock = type(task.call) is LockRequest
    return f"{caller}: {'takes the lock' if is_lock else get_operation_name(task.call)}"


def end_turns(runtime: SimulatedRuntime, _: None) -> None:
    """End every turn in progress in `runtime` successfully."""
    for session in runtime.sessions.values():
        if session.in_turn:
            runtime.end_turn(session, "succeeded", hint=False)
