"""The continuation reference with one issue, checked against the `continuation` model."""

import dataclasses
from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar, NamedTuple, override

from onceward.continuation.decisions import inputs
from onceward.continuation.decisions.document import Issue, IssueHistory
from onceward.continuation.decisions.settings import SchedulerSettings
from onceward.continuation.procedures.storage import GATES_KEY, build_writes, get_issue_key
from onceward.hosts.continuation import TICK, ContinuationPorts, start_procedure
from onceward_properties.refinement.base import RefinementModel
from onceward_properties.refinement.store import (
    ATOMIC_TRANSACTIONS,
    InternedStore,
    StoreStep,
    create_store,
    get_store_steps,
    is_commit,
    is_store_call,
)
from onceward_properties.refinement.tasks import (
    CALL_FAILED,
    ProcedureRunner,
    TaskState,
    add_task,
    remove_task,
)
from onceward_properties.simulator.fault_injector import get_operation_name
from onceward_properties.simulator.store import SimulatedStore
from onceward_spec.continuation import commands
from onceward_spec.continuation.calls import ReadAlive, StartRun, StopRun
from onceward_spec.models.continuation import ContinuationModel, IssueModelState, LockPhase
from onceward_spec.models.tla import (
    Record,
    action,
    constant,
    leads_to,
    replace,
    weakly_fair_action,
    witness,
)
from onceward_spec.zones import DAY_MS

_ISSUE_ID, _NOW_MS = "DOT-2", DAY_MS
_ISSUE_KEY = get_issue_key(_ISSUE_ID)
_NORMALIZED_RUN_ID = f"{_ISSUE_ID}.0"


class ContinuationBounds(NamedTuple):
    """How many times each event can happen."""

    overlaps: int  # Procedures that start while another runs, as a second scheduler's may.
    inputs: int  # Comments and pauses.
    faults: int  # Failed calls and lost replies.


class SchedulerState(Record, frozen=True):
    """The store, the scheduler's tasks, the agent's processes, and what is left of the bounds."""

    store: InternedStore
    overlaps_left: int
    inputs_left: int
    faults_left: int
    tasks: tuple[TaskState, ...] = ()
    live_runs: frozenset[str] = frozenset()  # Their processes are working.
    used_runs: frozenset[str] = frozenset()  # They were started or stopped, so they cannot start.
    has_crashed: bool = False  # In the latest step. Liveness is not required across crashes.

    def get_finishing_runs(self) -> set[str]:
        """Return the runs whose results are being reported. Their processes count as alive."""
        return {task.purpose.run for task in self.tasks if type(task.purpose) is commands.Finish}


class ContinuationRefinement(RefinementModel[SchedulerState, IssueModelState]):
    """The actions of a person, an agent and the scheduler, on one issue."""

    name = "reference-continuation"
    abstract_model: ContinuationModel = ContinuationModel()
    merged_actions = ("process-is-lost", "orphan-is-reaped")
    reductions: ClassVar = (
        ATOMIC_TRANSACTIONS,
        "one issue, whose agent claims done, yields, fails, reports nothing or dies",
        "at quiescence every delay is over, and the history, used keys and counters are dropped",
    )

    BOUNDS = constant(
        (ContinuationBounds(1, 1, 0), ContinuationBounds(0, 1, 1)),
        deep=(ContinuationBounds(1, 1, 1), ContinuationBounds(1, 2, 0)),
    )

    def __init__(
        self, deep: bool = False, without: frozenset[str] = frozenset(), **constants: object
    ) -> None:
        super().__init__(deep, without, **constants)
        ports = ContinuationPorts(SchedulerSettings(), _NOW_MS)
        self._runner = ProcedureRunner(ports, start_procedure, is_commit)
        self._get_store_steps = cache(self._compute_store_steps)
        self._build_issue_state = cache(_build_issue_state)

    @override
    def describe_bounds(self) -> str:
        return "crashes: any; " + "; or ".join(
            f"overlapping procedures: {bounds.overlaps}, comments or pauses: {bounds.inputs},"
            f" failed calls or lost replies: {bounds.faults}"
            for bounds in self.BOUNDS
        )

    @override
    def init(self) -> Iterator[SchedulerState]:
        draft = Issue(_ISSUE_ID, "Task", "Do it.", "todo", "ada")
        issue, _ = inputs.create_issue(draft, None, _NOW_MS)
        store = create_store(build_writes(None, issue))
        for bounds in self.BOUNDS:
            yield _normalize_state(SchedulerState(store, *bounds))

    @weakly_fair_action("tick-begins")
    def start_tick(self, state: SchedulerState) -> Iterator[SchedulerState]:
        """A scheduler starts a tick."""
        if not state.tasks or state.overlaps_left:
            yield self._start_task(state, TICK)

    @action("person-acts")
    def send_input(self, state: SchedulerState) -> Iterator[SchedulerState]:
        """A person comments, pauses or resumes. Resuming does not count against the bounds."""
        if state.tasks and not state.overlaps_left:
            return
        if _is_paused(state.store):
            yield self._start_task(state, commands.Pause(_ISSUE_ID, False))
        if state.inputs_left:
            counted = replace(state, inputs_left=state.inputs_left - 1)
            comment = commands.AddComment(_ISSUE_ID, f"comment-{state.inputs_left}", "Note this.")
            yield self._start_task(counted, comment)
            yield self._start_task(counted, commands.Pause(_ISSUE_ID, True))

    @action("run-ends")
    def end_run(self, state: SchedulerState) -> Iterator[SchedulerState]:
        """An agent's process dies, or exits and reports any result."""
        for run_id in sorted(state.live_runs):
            ended = replace(state, live_runs=state.live_runs - {run_id})
            yield _normalize_state(ended)
            if not state.tasks or state.overlaps_left:
                yield from (self._start_task(ended, finish) for finish in _get_results(run_id))

    @action("crash")
    def crash(self, state: SchedulerState) -> Iterator[SchedulerState]:
        """The scheduler loses its tasks. The agent's processes survive."""
        if state.tasks:
            yield _normalize_state(replace(state, tasks=(), has_crashed=True))

    @weakly_fair_action("call-goes-on")
    def advance_task(self, state: SchedulerState) -> Iterator[SchedulerState]:
        """The port call of a task completes or fails."""
        for index, task in enumerate(state.tasks):
            others = remove_task(state.tasks, index)
            for successor, resumed, is_fault in self._complete_call(state, task):
                faults_left = state.faults_left - 1 if is_fault else state.faults_left
                tasks = add_task(others, resumed)
                yield _normalize_state(replace(successor, tasks=tasks, faults_left=faults_left))

    NEXT = (start_tick, send_input, end_run, crash, advance_task)

    def _start_task(self, state: SchedulerState, purpose: Any) -> SchedulerState:
        overlaps_left = state.overlaps_left - 1 if state.tasks else state.overlaps_left
        tasks = add_task(state.tasks, self._runner.start(purpose, _NOW_MS))
        return replace(state, tasks=tasks, overlaps_left=overlaps_left, has_crashed=False)

    def _complete_call(
        self, state: SchedulerState, task: TaskState
    ) -> Iterator[tuple[SchedulerState, TaskState, bool]]:
        """Yield the state, the task and whether it was a fault, for each outcome of the call."""
        may_fail = state.faults_left > 0
        if is_store_call(task.call):
            for store, resumed, is_fault in self._get_store_steps(state.store, task, may_fail):
                yield replace(state, store=store), resumed, is_fault
            return
        successor, result = _apply_runtime_call(state, task.call)
        yield successor, self._resume(task, result), False
        if may_fail:  # The call fails with no effect, or takes effect and loses its reply.
            for outcome in dict.fromkeys((state, successor)):
                yield outcome, self._resume(task, CALL_FAILED), True

    def _compute_store_steps(
        self, store: InternedStore, task: TaskState, may_fail: bool
    ) -> list[StoreStep]:
        return list(get_store_steps(store, task, self._resume, may_fail))

    def _resume(self, task: TaskState, result: Any) -> TaskState:
        return self._runner.resume(task, result, _NOW_MS)

    @override
    def compute_abstract_state(self, state: SchedulerState) -> IssueModelState:
        starting_count = sum(
            type(task.call) is StartRun and task.call.run not in state.used_runs
            for task in state.tasks
        )
        working_runs, run = state.live_runs, state.store.value.values[_ISSUE_KEY].run
        if run and run.status == "running" and run.id in state.get_finishing_runs():
            working_runs |= {run.id}
        return self._build_issue_state(state.store, starting_count, len(working_runs))

    @override
    def describe_step(
        self, action_name: str, state: SchedulerState, successor: SchedulerState
    ) -> str:
        before, after = set(state.tasks), set(successor.tasks)
        if action_name == "call-goes-on":
            task = min(before - after or before)
            outcome = " fails" if successor.faults_left < state.faults_left else ""
            return f"{_get_task_name(task)}: {get_operation_name(task.call)}{outcome}"
        return f"{_get_task_name(min(after - before))} starts" if after - before else action_name

    @leads_to("never-stranded")
    def never_stranded(self, state: SchedulerState) -> tuple[bool, bool]:
        """Once crashes stop, an open issue that is not paused gets an agent to work on it."""
        issue = self.get_abstract_state(state)
        needs_run = issue.status == "open" and not issue.paused and not state.live_runs
        return True, state.has_crashed or not needs_run

    @witness("it-is-escalated-after-eight-runs")
    def issue_is_escalated(self, state: SchedulerState) -> bool:
        """The issue is blocked after its last automatic run."""
        return self.abstract_model.issue_is_escalated(self.get_abstract_state(state))

    @witness("a-comment-is-deferred")
    def comment_is_deferred(self, state: SchedulerState) -> bool:
        """A comment waits for a run to end."""
        return self.get_abstract_state(state).deferred


def _build_issue_state(
    store: InternedStore, starting_count: int, working_count: int
) -> IssueModelState:
    issue: Issue = store.value.values[_ISSUE_KEY]
    lock: LockPhase = "free"
    if issue.run:
        lock = "running" if issue.run.status == "running" else "queued"
    return IssueModelState(
        agent="does-anything",
        status=issue.status if issue.status == "done" or issue.status == "blocked" else "open",
        lock=lock,
        user_caused=issue.run is not None and issue.run.wake.is_user_initiated,
        deferred=issue.deferred is not None,
        automatic_run_count=issue.streak,
        paused=_is_paused(store),
        starting_count=starting_count,
        working_count=working_count,
    )


def _is_paused(store: InternedStore) -> bool:
    gates = store.value.values.get(GATES_KEY)
    return bool(gates and gates.paused)


def _normalize_state(state: SchedulerState) -> SchedulerState:
    """Return `state` without the data that can no longer affect it, if no task is in progress."""
    if state.tasks:
        return state
    store, old_run_id = state.store.apply(_normalize_issue)
    live_runs = state.live_runs
    if old_run_id in live_runs:
        live_runs = live_runs - {old_run_id} | {_NORMALIZED_RUN_ID}
    return replace(state, store=store, live_runs=live_runs, used_runs=live_runs)


def _normalize_issue(store: SimulatedStore, _: None) -> str | None:
    """Reset the issue's counters, and return the ID that the run with the lock had."""
    issue: Issue = store.values[_ISSUE_KEY]
    run = issue.run
    if run:
        wake = dataclasses.replace(run.wake, number=0, key=None, retry_of=None)
        run = dataclasses.replace(run, id=_NORMALIZED_RUN_ID, wake=wake, scheduled_at=None)
    # The keys with two slashes hold archived history, used idempotency keys and the run budget.
    store.values = {key: value for key, value in store.values.items() if key.count("/") < 2}
    store.values[_ISSUE_KEY] = dataclasses.replace(
        issue,
        run=run,
        deferred=issue.deferred and dataclasses.replace(issue.deferred, number=-1),
        wakes=0,
        revision=0,
        idle_since=0,
        last_run=None,
        handoff=None,
        past=IssueHistory(),
    )
    return issue.run.id if issue.run else None


def _apply_runtime_call(
    state: SchedulerState, call: StartRun | StopRun | ReadAlive
) -> tuple[SchedulerState, Any]:
    if isinstance(call, ReadAlive):
        alive_runs = state.live_runs | state.get_finishing_runs()
        return state, _intern_flags(tuple(run_id in alive_runs for run_id in call.runs))
    if isinstance(call, StopRun):
        live_runs = state.live_runs - {call.run}
    else:
        live_runs = state.live_runs | ({call.run} - state.used_runs)
    return replace(state, live_runs=live_runs, used_runs=state.used_runs | {call.run}), None


@cache
def _intern_flags(flags: tuple[bool, ...]) -> tuple[bool, ...]:
    """Return the one tuple that stands for every tuple equal to `flags`."""
    return flags


@cache
def _get_results(run_id: str) -> list[commands.Finish]:
    """Return one command for each kind of result that `run_id` can report."""
    continuation = commands.Continuation("same_agent", "Half done.", run_id.replace(".", "-"))
    reports = None, commands.Claim("Finished."), commands.Yielded(continuation)
    return [
        *(commands.Finish(_ISSUE_ID, run_id, report) for report in reports),
        commands.Finish(_ISSUE_ID, run_id, error="fatal"),
    ]


def _get_task_name(task: TaskState) -> str:
    return "tick" if task.purpose == TICK else get_operation_name(task.purpose)
