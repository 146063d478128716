"""The recurring reference in one process, checked against the `passages` model.

Three models share these actions. Each spends its bounds on a different dimension: crashes, races
between controls, or sequences of controls with a failed call.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, ClassVar, get_args, override

from onceward.hosts.lockstep_ports import LockRequest
from onceward.recurring.decisions.controls import is_always_refused
from onceward.recurring.decisions.document import ControlRecord
from onceward_properties.recurring.environment import RUNTIME_EFFECTS
from onceward_properties.recurring.runtime import SimulatedRuntime
from onceward_properties.refinement.base import RefinementModel
from onceward_properties.refinement.recurring_state import (
    PASSAGES_MODEL,
    RecurringState,
    build_passages_state,
    get_sending_passages,
    normalize_state,
)
from onceward_properties.refinement.schedule import (
    NOW_MS_BY_DAY,
    SCHEDULE,
    SCHEDULE_ID,
    SCHEDULE_KEY,
    SEPARATE_STEP,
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
    ATOMIC_TRANSACTIONS,
    InternedStore,
    StoreStep,
    create_store,
    get_store_steps,
    is_commit,
    is_store_call,
)
from onceward_properties.refinement.tasks import CALL_FAILED, TaskState, add_task, remove_task
from onceward_spec.models.passages import PassagesState, get_daily_passage
from onceward_spec.models.tla import (
    action,
    constant,
    leads_to,
    replace,
    weakly_fair_action,
    witness,
)
from onceward_spec.recurring import calls
from onceward_spec.recurring.commands import ControlAction, ControlCommand

_ALL_CONTROLS: tuple[ControlAction, ...] = get_args(ControlAction)


class RecurringRefinement(RefinementModel[RecurringState, PassagesState]):
    """The actions of a user, an agent and one recurring process."""

    abstract_model = PASSAGES_MODEL
    reductions: ClassVar = (
        ATOMIC_TRANSACTIONS,
        "a family is one session, and makes no report",
        "the Resume, Check or retry that recovers from a fault is one step",
        "days change and Jobs wake only while no procedure runs",
        "sleeps, and calls whose result never varies or matters, are skipped",
        "at quiescence the history, its sessions and the revision are dropped, and so are all"
        " control records but the latest unresolved one of each action",
    )

    DAY_COUNT = constant(2)
    CONTROL_COUNT = constant(1)
    CONTROL_ACTIONS: tuple[ControlAction, ...] = constant(_ALL_CONTROLS)
    CONTROLS_RACE = constant(True)  # If False, a control is sent only at quiescence.
    FAULT_COUNT = constant(0)
    MAY_CRASH = constant(True)

    def __init__(
        self, deep: bool = False, without: frozenset[str] = frozenset(), **constants: object
    ) -> None:
        super().__init__(deep, without, **constants)
        self._runner = create_runner(_is_intermediate)
        self._get_store_steps = cache(self._compute_store_steps)
        self._start_control = cache(self._start_uncached_control)
        self._start_wake = cache(partial(start_wake, self._runner))
        self._build_passages_state = cache(build_passages_state)

    @override
    def describe_bounds(self) -> str:
        return (
            f"days: {self.DAY_COUNT}; crashes: {'any' if self.MAY_CRASH else 0};"
            f" controls {'at any port call' if self.CONTROLS_RACE else 'in sequence'}:"
            f" {self.CONTROL_COUNT} ({', '.join(self.CONTROL_ACTIONS)});"
            f" failed calls or lost replies: {self.FAULT_COUNT}"
        )

    @override
    def init(self) -> Iterator[RecurringState]:
        store = create_store({SCHEDULE_KEY: SCHEDULE})
        yield RecurringState(store, create_runtime(), self.CONTROL_COUNT, self.FAULT_COUNT)

    @override
    def is_final(self, state: RecurringState) -> bool:
        return state.today == self.DAY_COUNT and get_schedule(state.store).pending is None

    # The user and the environment.

    @action("control")
    def send_control(self, state: RecurringState) -> Iterator[RecurringState]:
        """The user sends a control that the document does not rule out."""
        may_send = not state.has_crashed if self.CONTROLS_RACE else state.is_quiescent
        if not (state.controls_left and may_send):
            return
        for control_action in self.CONTROL_ACTIONS:
            if control_action == "run-now" and state.ran_manual:
                continue
            if task := self._start_control(state.store, control_action, state.today):
                other_tasks = add_task(state.other_tasks, task)
                yield replace(state, other_tasks=other_tasks, controls_left=state.controls_left - 1)

    @weakly_fair_action("boot")
    def boot(self, state: RecurringState) -> Iterator[RecurringState]:
        """The process starts again after a crash."""
        if state.has_crashed:
            yield replace(state, has_crashed=False)

    @weakly_fair_action("user-recovers")
    def recover(self, state: RecurringState) -> Iterator[RecurringState]:
        """The user sends the control that a fault calls for. It runs alone, and cannot fail."""
        if state.is_quiescent and (task := self._start_recovery(state)):
            recovering = replace(state, other_tasks=(task,), faults_left=0)
            while recovering.other_tasks:
                [recovering] = self.advance_other_task(recovering)
            yield replace(recovering, faults_left=state.faults_left)

    @action("day-passes")
    def advance_day(self, state: RecurringState) -> Iterator[RecurringState]:
        """The next day becomes due."""
        if state.today < self.DAY_COUNT and state.is_quiescent:
            yield replace(state, today=state.today + 1)

    @weakly_fair_action("agent-finishes")
    def end_turn(self, state: RecurringState) -> Iterator[RecurringState]:
        """The agent ends its turn."""
        runtime, _ = state.runtime.apply(end_turns)
        if runtime is not state.runtime:
            yield replace(state, runtime=runtime)

    @action("crash")
    def crash(self, state: RecurringState) -> Iterator[RecurringState]:
        """The process loses its Job and its tasks, and the runtime restarts with it."""
        if self.MAY_CRASH and not state.has_crashed:
            runtime, _ = state.runtime.apply(_restart_runtime)
            yield normalize_state(
                replace(
                    state, runtime=runtime, job=None, wake=None, other_tasks=(), has_crashed=True
                )
            )

    # The reference.

    @weakly_fair_action("job-wakes")
    def wake_job(self, state: RecurringState) -> Iterator[RecurringState]:
        """The Job starts a wake."""
        if state.job and state.is_quiescent:
            yield replace(state, wake=self._start_wake(state.job, state.today))

    @weakly_fair_action("job-goes-on")
    def advance_job(self, state: RecurringState) -> Iterator[RecurringState]:
        """The port call of the Job's wake completes. A wake that returns None ends the Job."""
        if state.wake is not None:
            for successor, task in self._complete_call(replace(state, wake=None), state.wake):
                if task.call is not None:
                    yield replace(successor, wake=task)
                else:
                    yield normalize_state(replace(successor, job=task.result and state.job))

    @weakly_fair_action("call-goes-on")
    def advance_other_task(self, state: RecurringState) -> Iterator[RecurringState]:
        """The port call of a command, or of a replaced Job's wake, completes."""
        for index, task in enumerate(state.other_tasks):
            without_task = replace(state, other_tasks=remove_task(state.other_tasks, index))
            for successor, resumed in self._complete_call(without_task, task):
                other_tasks = add_task(successor.other_tasks, resumed)
                yield normalize_state(replace(successor, other_tasks=other_tasks))

    NEXT = (
        *(send_control, boot, recover, advance_day, end_turn, crash),
        *(wake_job, advance_job, advance_other_task),
    )

    def _start_recovery(self, state: RecurringState) -> TaskState | None:
        """Start the retry, Resume or Check that `state` needs. Return None if it needs none."""
        schedule = get_schedule(state.store)
        for record in schedule.controls:
            if record.action == "pause" or record.action == "stop":
                retry = ControlCommand(
                    SCHEDULE_ID, record.request, record.expected_revision, record.action
                )
                return self._runner.start(retry, NOW_MS_BY_DAY[state.today])
        if schedule.state == "running" and state.job != "daily":
            return self._start_control(state.store, "resume", state.today)
        if schedule.pending and not state.job:
            return self._start_control(state.store, "check", state.today)
        return None

    def _start_uncached_control(
        self, store: InternedStore, control_action: ControlAction, today: int
    ) -> TaskState | None:
        """Start `control_action` on the day `today`, or return None if `store` always refuses it.

        Two controls with the same action and revision are one request that is sent twice.
        """
        schedule = get_schedule(store)
        request = f"{control_action}-{schedule.revision}"
        if is_always_refused(schedule, ControlRecord(request, control_action, schedule.revision)):
            return None
        command = ControlCommand(SCHEDULE_ID, request, schedule.revision, control_action)
        return self._runner.start(command, NOW_MS_BY_DAY[today])

    def _complete_call(
        self, state: RecurringState, task: TaskState
    ) -> Iterator[tuple[RecurringState, TaskState]]:
        """Yield the state and task after each outcome of the call. `state` must not hold `task`."""
        today, faults_left = state.today, state.faults_left
        is_lock_held = any([other.holds_lock for other in state.tasks])  # noqa: C419
        if type(task.call) is LockRequest:
            if not is_lock_held:
                yield state, self._resume(today, is_lock_held, task, None)
        elif is_store_call(task.call):
            steps = self._get_store_steps(state.store, task, today, is_lock_held, faults_left > 0)
            for store, resumed, is_fault in steps:
                pending = get_schedule(store).pending
                ran_manual = state.ran_manual or bool(pending and pending.passage.day is None)
                left = faults_left - 1 if is_fault else faults_left
                yield replace(state, store=store, faults_left=left, ran_manual=ran_manual), resumed
        else:
            successor, result = self._apply_call(state, task.call)
            yield successor, self._resume(today, is_lock_held, task, result)
            if faults_left:  # The call fails with no effect, or takes effect and loses its reply.
                failed = self._resume(today, is_lock_held, task, CALL_FAILED)
                for outcome in dict.fromkeys((state, successor)):
                    yield replace(outcome, faults_left=faults_left - 1), failed

    def _compute_store_steps(
        self, store: InternedStore, task: TaskState, today: int, is_lock_held: bool, may_fail: bool
    ) -> list[StoreStep]:
        resume = partial(self._resume, today, is_lock_held)
        return list(get_store_steps(store, task, resume, may_fail))

    def _resume(self, today: int, is_lock_held: bool, task: TaskState, result: Any) -> TaskState:
        """Give `result` to `task`, and run it up to its next call that is a step of its own."""
        while result is not SEPARATE_STEP:
            task = self._runner.resume(task, result, NOW_MS_BY_DAY[today])
            result = _get_fixed_result(task.call, is_lock_held)
        return task

    def _apply_call(self, state: RecurringState, call: Any) -> tuple[RecurringState, Any]:
        """Return `state` after a call of the runtime or the Job registry, and the call's result."""
        if effect := RUNTIME_EFFECTS.get(type(call)):
            runtime, result = state.runtime.apply(effect, call)
            return replace(state, runtime=runtime), result
        if type(call) is calls.ReadJob:
            return state, state.job
        job = call.role if type(call) is calls.StartJob else None
        # The wake of a Job that is replaced or cancelled keeps running.
        other_tasks = add_task(state.other_tasks, state.wake) if state.wake else state.other_tasks
        wake = job and self._start_wake(job, state.today)
        return replace(state, job=job, wake=wake, other_tasks=other_tasks), None

    # Abstraction and properties.

    @override
    def compute_abstract_state(self, state: RecurringState) -> PassagesState:
        return self._build_passages_state(
            *(state.store, state.runtime, state.today, state.ran_manual, state.dropped_passages),
            *get_sending_passages(state),
        )

    @override
    def describe_step(
        self, action_name: str, state: RecurringState, successor: RecurringState
    ) -> str:
        before, after = set(state.tasks), set(successor.tasks)
        if action_name == "control":
            return f"{min(after - before or after).purpose.action} is sent"
        if action_name in ("job-goes-on", "call-goes-on"):
            outcome = " fails" if successor.faults_left < state.faults_left else ""
            return describe_call(min(before - after or before)) + outcome
        return action_name

    @leads_to("settles")
    def settles(self, state: RecurringState) -> tuple[bool, bool]:
        """Once crashes stop, no passage stays pending, and a running schedule has no day due."""
        schedule = get_schedule(state.store)
        is_due = schedule.state == "running" and get_model_day(schedule.last_daily) < state.today
        return True, state.has_crashed or not (is_due or schedule.pending)

    @witness("every-day-runs")
    def every_day_runs(self, state: RecurringState) -> bool:
        """The passage of every day has run and is archived."""
        runs = self.get_abstract_state(state).runs
        days = range(1, self.DAY_COUNT + 1)
        return self.is_final(state) and all(runs[get_daily_passage(day)] for day in days)

    @witness("the-whole-budget-is-spent")
    def bounds_are_reached(self, state: RecurringState) -> bool:
        """Every control and every fault that the bounds allow has happened."""
        return state.controls_left == state.faults_left == 0


class OneControlRefinement(RecurringRefinement):
    """Any one control at any port call, with any number of crashes."""

    name = "reference-one-control"
    FAULT_COUNT = constant(0, deep=1)


class RacingControlsRefinement(RecurringRefinement):
    """Two controls that race with each other and with the Job."""

    name = "reference-racing-controls"
    DAY_COUNT = constant(1)
    CONTROL_COUNT = constant(2)
    CONTROL_ACTIONS = constant(("pause", "resume", "stop"), ("pause", "resume", "stop", "check"))
    MAY_CRASH = constant(False, deep=True)


class ThreeControlsRefinement(RecurringRefinement):
    """Three controls in sequence, with crashes and a failed call."""

    name = "reference-three-controls"
    CONTROL_COUNT = constant(3)
    CONTROL_ACTIONS = constant(("pause", "resume", "stop", "run-now"), deep=_ALL_CONTROLS)
    CONTROLS_RACE = constant(False)
    FAULT_COUNT = constant(1, deep=2)


def _get_fixed_result(call: object, is_lock_held: bool) -> Any:
    """Extend `get_fixed_result` for `call`: no family reports here, so every journal is absent."""
    is_journal_read = getattr(call, "key", SCHEDULE_KEY) != SCHEDULE_KEY
    return None if is_journal_read else get_fixed_result(call, is_lock_held)


def _is_intermediate(call: object) -> bool:
    return is_commit(call) or _get_fixed_result(call, is_lock_held=True) is not SEPARATE_STEP


def _restart_runtime(runtime: SimulatedRuntime, _: None) -> None:
    runtime.restart()
