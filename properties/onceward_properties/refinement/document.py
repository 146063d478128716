"""The recurring reference in two processes on one store, checked against the `document` model.

Both processes run the schedule's daily Job, and the schedule watches one conversation. Here a
transaction is two steps, as in the model: its begin takes the store's lock and reads, and its
commit writes and releases the lock. The lock that orders effects is local to each process.
"""

import dataclasses
from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar, NamedTuple, override

from onceward.hosts.lockstep import WakeRequest
from onceward.hosts.lockstep_ports import LockRequest
from onceward.recurring.decisions.document import Cursor, Schedule
from onceward.recurring.decisions.journal import Journal, JournalEntry
from onceward.recurring.procedures.storage import get_journal_key
from onceward_properties.recurring.environment import RUNTIME_EFFECTS
from onceward_properties.refinement.base import RefinementModel
from onceward_properties.refinement.schedule import (
    NOW_MS_BY_DAY,
    SCHEDULE,
    SCHEDULE_ID,
    SCHEDULE_KEY,
    SEPARATE_STEP,
    InternedRuntime,
    create_runner,
    create_runtime,
    describe_call,
    end_turns,
    get_fixed_result,
    get_model_day,
    get_schedule,
    start_wake,
)
from onceward_properties.refinement.store import (
    InternedStore,
    apply_store_call,
    create_store,
    is_store_call,
)
from onceward_properties.refinement.tasks import TaskState, add_task, remove_task
from onceward_properties.simulator.store import BLOCKING_CALL_TYPES, SimulatedStore
from onceward_spec.models.document import (
    WRITERS,
    ArchivedDay,
    ControlRequest,
    DocumentModel,
    DocumentRecord,
    DocumentState,
)
from onceward_spec.models.tla import (
    Record,
    action,
    action_property,
    constant,
    invariant,
    replace,
    witness,
)
from onceward_spec.protocol.store import Commit, Get
from onceward_spec.recurring import calls
from onceward_spec.recurring.commands import ControlCommand

_UNMERGED_CALLS = (LockRequest, calls.Prompt)
_COMPLETED_JOURNAL = Journal(final=JournalEntry("call", "session", "completed", "Done."))


class DocumentBounds(NamedTuple):
    """How many times each input can still happen."""

    days: int
    messages: int
    controls: int
    second_wakes: int  # Wakes of the second process. Those of the first are unbounded.


class TwoProcessState(Record, frozen=True):
    """The shared store and runtime, and the tasks of each process."""

    store: InternedStore
    runtime: InternedRuntime
    remaining: DocumentBounds
    tasks: frozendict[str, tuple[TaskState, ...]] = frozendict.fromkeys(WRITERS, ())
    requests: frozenset[ControlRequest] = frozenset()
    today: int = 0
    message_count: int = 0

    def find_lock_holder(self) -> str | None:
        """Return the process that has a transaction open, if one does."""
        for process, tasks in self.tasks.items():
            for task in tasks:
                if type(task.call) is Commit:
                    return process
        return None


class DocumentRefinement(RefinementModel[TwoProcessState, DocumentState]):
    """Two processes race on one document with a watched conversation."""

    name = "reference-document"
    # The reference writes more often than the model's own bound allows.
    abstract_model: DocumentModel = DocumentModel(REQUEST_COUNT=2, MAX_REVISION=100)
    reductions: ClassVar = (
        "a family is one session, which reports completion or makes no report",
        "both processes always have a daily Job, so calls of the Job registry are skipped",
        "tasks interleave only at their calls on the document and at their prompts",
        "sleeps, and calls whose result never varies or matters, are skipped",
    )

    BOUNDS: tuple[DocumentBounds, ...] = constant(
        (DocumentBounds(2, 1, 0, 0), DocumentBounds(1, 1, 0, 1), DocumentBounds(1, 1, 1, 0)),
        deep=(DocumentBounds(2, 1, 0, 1), DocumentBounds(1, 0, 1, 1)),
    )

    def __init__(
        self, deep: bool = False, without: frozenset[str] = frozenset(), **constants: object
    ) -> None:
        super().__init__(deep, without, **constants)
        self._runner = create_runner(_is_merged)
        self._get_abstract_document = cache(
            lambda store: _build_abstract_document(get_schedule(store))
        )

    @override
    def describe_bounds(self) -> str:
        return "two processes; crashes: any; " + "; or ".join(
            f"days: {bounds.days}, watched messages: {bounds.messages},"
            f" controls: {bounds.controls}, wakes of the second process: {bounds.second_wakes}"
            for bounds in self.BOUNDS
        )

    @override
    def init(self) -> Iterator[TwoProcessState]:
        plan = dataclasses.replace(SCHEDULE.plan, watches=("chat",))
        store = create_store({SCHEDULE_KEY: dataclasses.replace(SCHEDULE, plan=plan)})
        runtime = create_runtime()
        for bounds in self.BOUNDS:
            yield TwoProcessState(store, runtime, bounds)

    # The user and the environment.

    @action("day-passes")
    def advance_day(self, state: TwoProcessState) -> Iterator[TwoProcessState]:
        """The next day becomes due."""
        if state.remaining.days:
            remaining = state.remaining._replace(days=state.remaining.days - 1)
            yield replace(state, today=state.today + 1, remaining=remaining)

    @action("message-arrives")
    def receive_message(self, state: TwoProcessState) -> Iterator[TwoProcessState]:
        """The watched conversation gets a message."""
        if state.remaining.messages:
            remaining = state.remaining._replace(messages=state.remaining.messages - 1)
            yield replace(state, message_count=state.message_count + 1, remaining=remaining)

    @action("control-is-sent")
    def send_control(self, state: TwoProcessState) -> Iterator[TwoProcessState]:
        """The user sends Pause or Resume to the first process. The processes are symmetric."""
        if state.remaining.controls:
            schedule = get_schedule(state.store)
            revision, is_running = schedule.revision, schedule.state == "running"
            command = ControlCommand(
                SCHEDULE_ID, f"control-{revision}", revision, "pause" if is_running else "resume"
            )
            task = self._runner.start(command, NOW_MS_BY_DAY[state.today])
            yield replace(
                _add_process_task(state, WRITERS[0], task),
                requests=state.requests
                | {ControlRequest("paused" if is_running else "running", revision)},
                remaining=state.remaining._replace(controls=state.remaining.controls - 1),
            )

    @action("agent-finishes")
    def end_turn(self, state: TwoProcessState) -> Iterator[TwoProcessState]:
        """The agent ends its turn, with no report or with a final report of completion."""
        runtime, _ = state.runtime.apply(end_turns)
        if runtime is not state.runtime:
            yield replace(state, runtime=runtime)
            yield replace(state, runtime=runtime, store=state.store.apply(_report_completion)[0])

    @action("crash", over=WRITERS)
    def crash(self, state: TwoProcessState, process: str) -> Iterator[TwoProcessState]:
        """A process loses its tasks, which aborts its open transaction."""
        if state.tasks[process]:
            yield replace(state, tasks=state.tasks | {process: ()})

    # The reference.

    @action("job-wakes", over=WRITERS)
    def wake_job(self, state: TwoProcessState, process: str) -> Iterator[TwoProcessState]:
        """The daily Job of a process starts a wake."""
        if process == WRITERS[1]:
            if not state.remaining.second_wakes:
                return
            remaining = state.remaining._replace(second_wakes=state.remaining.second_wakes - 1)
            state = replace(state, remaining=remaining)
        if not any(type(task.purpose) is WakeRequest for task in state.tasks[process]):
            yield _add_process_task(state, process, start_wake(self._runner, "daily", state.today))

    @action("call-completes", over=WRITERS)
    def advance_task(self, state: TwoProcessState, process: str) -> Iterator[TwoProcessState]:
        """A port call of a process completes, unless it waits for a lock."""
        tasks = state.tasks[process]
        for index, task in enumerate(tasks):
            others = remove_task(tasks, index)
            is_lock_held = any(other.holds_lock for other in others)
            if type(task.call) is LockRequest and is_lock_held:
                continue
            if type(task.call) in BLOCKING_CALL_TYPES and state.find_lock_holder():
                continue
            successor, result = _apply_call(state, task)
            resumed = task
            while result is not SEPARATE_STEP:
                resumed = self._runner.resume(resumed, result, NOW_MS_BY_DAY[state.today])
                result = get_fixed_result(resumed.call, is_lock_held)
                if result is SEPARATE_STEP and _is_merged(resumed.call):
                    successor, result = _apply_call(successor, resumed)
            yield replace(successor, tasks=state.tasks | {process: add_task(others, resumed)})

    NEXT = (advance_day, receive_message, send_control, end_turn, crash, wake_job, advance_task)

    # Abstraction and properties.

    @override
    def compute_abstract_state(self, state: TwoProcessState) -> DocumentState:
        stored, holder = self._get_abstract_document(state.store), state.find_lock_holder()
        copies = frozendict({holder: stored} if holder else {})
        return DocumentState(stored, copies, state.requests, state.today, state.message_count)

    @override
    def describe_step(
        self, action_name: str, state: TwoProcessState, successor: TwoProcessState
    ) -> str:
        for process, tasks in state.tasks.items():
            if action_name == f"call-completes({process})":
                completed = set(tasks) - set(successor.tasks[process])
                return f"{process}, {describe_call(min(completed or tasks))}"
        return action_name

    # The model is checked for fewer writes than occur here, so its properties are checked again.

    @invariant("once-per-day")
    def once_per_day(self, state: TwoProcessState) -> bool:
        """No day has two passages."""
        return self.abstract_model.once_per_day(self.get_abstract_state(state))

    @action_property("cas-non-overwrite")
    def cas_non_overwrite(self, state: TwoProcessState, successor: TwoProcessState) -> bool:
        """Each write builds on the stored revision, and no control applies at any other."""
        return state.store is successor.store or self.abstract_model.cas_non_overwrite(
            self.get_abstract_state(state), self.get_abstract_state(successor)
        )

    @action_property("completed-only-cursors")
    def completed_only_cursors(self, state: TwoProcessState, successor: TwoProcessState) -> bool:
        """Only archiving a completed passage moves the cursor, and to the end of its input."""
        return state.store is successor.store or self.abstract_model.completed_only_cursors(
            self.get_abstract_state(state), self.get_abstract_state(successor)
        )

    @witness("unprocessed-message-is-sent-again")
    def unprocessed_message_is_sent_again(self, state: TwoProcessState) -> bool:
        """The second passage has completed with the messages that the first did not process."""
        return self.abstract_model.unprocessed_message_is_sent_again(self.get_abstract_state(state))

    @witness("both-processes-send-the-prompt")
    def both_processes_send_prompt(self, state: TwoProcessState) -> bool:
        """Both processes are sending a prompt at the same time."""
        return all(
            any(type(task.call) is calls.Prompt for task in tasks) for tasks in state.tasks.values()
        )


def _add_process_task(state: TwoProcessState, process: str, task: TaskState) -> TwoProcessState:
    return replace(state, tasks=state.tasks | {process: add_task(state.tasks[process], task)})


def _is_merged(call: object) -> bool:
    """Return whether `call` is part of the step before it, instead of a step of its own."""
    if type(call) is Get:
        return call.key != SCHEDULE_KEY
    return call is not None and not is_store_call(call) and type(call) not in _UNMERGED_CALLS


def _apply_call(state: TwoProcessState, task: TaskState) -> tuple[TwoProcessState, Any]:
    """Return `state` after the call of `task`, and the call's result."""
    call = task.call
    if is_store_call(call):
        store, result = apply_store_call(state.store, task)
        return replace(state, store=store), result
    if type(call) is calls.ReadConversation:
        return state, _get_messages(int(call.after or 0), state.message_count)
    if effect := RUNTIME_EFFECTS.get(type(call)):
        runtime, result = state.runtime.apply(effect, call)
        return replace(state, runtime=runtime), result
    return state, None  # The lock, or the Job registry.


@cache
def _get_messages(cursor: int, message_count: int) -> tuple[calls.WatchedMessage, ...]:
    """Return the watched messages after `cursor`, up to `message_count`. Each ID is a number."""
    numbers = range(cursor + 1, message_count + 1)
    return tuple(calls.WatchedMessage(str(number), "Hello.") for number in numbers)


def _report_completion(store: SimulatedStore, _: None) -> None:
    if pending := store.values[SCHEDULE_KEY].pending:
        store.values[get_journal_key(pending.passage)] = _COMPLETED_JOURNAL


def _build_abstract_document(schedule: Schedule) -> DocumentRecord:
    """Return `schedule` as a document of the `document` model."""
    pending = schedule.pending
    start_input = pending.input if pending else None
    cursor = _get_message_number(schedule.cursors)
    return DocumentRecord(
        revision=schedule.revision,
        desired="running" if schedule.state == "running" else "paused",
        last_daily=get_model_day(schedule.last_daily),
        pending=get_model_day(pending.passage.day if pending else None),
        input_frozen=start_input is not None,
        input_end=_get_message_number(start_input.cursors if start_input else ()) or cursor,
        cursor=cursor,
        history=tuple(
            ArchivedDay(
                get_model_day(entry.passage.day),
                "completed" if entry.verdict.outcome == "completed" else "not-completed",
            )
            for entry in schedule.history
        ),
    )


def _get_message_number(cursors: tuple[Cursor, ...]) -> int:
    return int(cursors[0].message) if cursors else 0
