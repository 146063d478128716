"""The state of the recurring refinement models, its normal form, and its abstraction."""

import dataclasses
from functools import cache

from onceward.clock import get_civil_date
from onceward.recurring.decisions.document import ControlRecord, Schedule
from onceward_properties.recurring.runtime import SimulatedRuntime
from onceward_properties.refinement.schedule import (
    CREATION_DAY,
    SCHEDULE_KEY,
    InternedRuntime,
    get_model_day,
    get_schedule,
)
from onceward_properties.refinement.store import InternedStore
from onceward_properties.refinement.tasks import TaskState
from onceward_properties.simulator.store import SimulatedStore
from onceward_spec.models.passages import PassagesModel, PassagesState, Turn, get_daily_passage
from onceward_spec.models.tla import Record, replace
from onceward_spec.recurring import calls

PASSAGES_MODEL = PassagesModel()
_SENDING_CALLS = (calls.CreateSession, calls.Prompt)


class RecurringState(Record, frozen=True):
    """One process with one schedule, its store and runtime, and what is left of the bounds."""

    store: InternedStore
    runtime: InternedRuntime
    controls_left: int
    faults_left: int
    today: int = 0
    job: calls.JobRole | None = "daily"
    wake: TaskState | None = None  # The Job's task, unless the Job is asleep.
    other_tasks: tuple[TaskState, ...] = ()  # Commands, and the wakes of Jobs that were replaced.
    ran_manual: bool = False
    dropped_passages: frozenset[str] = frozenset()  # They ran, and their sessions were dropped.
    has_crashed: bool = False  # In the latest step. Liveness is not required across crashes.

    @property
    def tasks(self) -> tuple[TaskState, ...]:
        """Every task that is in progress."""
        return (self.wake, *self.other_tasks) if self.wake else self.other_tasks

    @property
    def is_quiescent(self) -> bool:
        """Whether the process is up, and has no task in progress."""
        return self.wake is None and not self.other_tasks and not self.has_crashed


def normalize_state(state: RecurringState) -> RecurringState:
    """Return `state` without the data that can no longer affect it, if no task is in progress.

    Otherwise revisions would rise forever, and every cycle would look like progress.
    """
    if state.wake or state.other_tasks:
        return state
    store, runtime, dropped = _normalize_components(state.store, state.runtime)
    dropped_passages = state.dropped_passages | dropped if dropped else state.dropped_passages
    return replace(state, store=store, runtime=runtime, dropped_passages=dropped_passages)


def _normalize_components(
    store: InternedStore, runtime: InternedRuntime
) -> tuple[InternedStore, InternedRuntime, frozenset[str]]:
    pending = get_schedule(store).pending
    runtime, dropped = runtime.apply(_drop_idle_sessions, pending and pending.passage.session)
    return store.apply(_normalize_document)[0], runtime, dropped


def _drop_idle_sessions(runtime: SimulatedRuntime, pending_session: str | None) -> frozenset[str]:
    """Drop the idle sessions other than `pending_session`, and return the passages that ran."""
    idle_sessions = [
        session
        for session in runtime.sessions.values()
        if session.id != pending_session and not session.get_activity()
    ]
    for session in idle_sessions:
        del runtime.sessions[session.id]
    return frozenset(_get_passage(session.id) for session in idle_sessions if session.messages)


def _normalize_document(store: SimulatedStore, _: None) -> None:
    """Drop the history in `store`, and renumber the unresolved records from revision 0.

    When no task holds a copy of the document, only their actions and their order matter.
    """
    schedule: Schedule = store.values[SCHEDULE_KEY]
    newest_first = [record.action for record in reversed(schedule.controls) if not record.completed]
    unresolved_actions = reversed(dict.fromkeys(newest_first))
    controls = tuple(
        ControlRecord(f"{action}-{revision}", action, revision)
        for revision, action in enumerate(unresolved_actions)
    )
    store.values[SCHEDULE_KEY] = dataclasses.replace(
        schedule, history=(), controls=controls, revision=len(controls)
    )


def get_sending_passages(state: RecurringState) -> list[str]:
    """Return the passages whose session or prompt a task of `state` is sending."""
    calls_in_progress = [task.call for task in state.tasks]
    return [
        _get_passage(call.session) for call in calls_in_progress if type(call) in _SENDING_CALLS
    ]


def build_passages_state(
    store: InternedStore,
    runtime: InternedRuntime,
    today: int,
    ran_manual: bool,
    dropped_passages: frozenset[str],
    *sending: str,
) -> PassagesState:
    """Return the state of the `passages` model for these parts of a `RecurringState`."""
    [initial_state] = PASSAGES_MODEL.init()
    turns: dict[str, Turn] = {**initial_state.turn, **dict.fromkeys(dropped_passages, "ended")}
    runs = {**initial_state.runs, **dict.fromkeys(dropped_passages, 1)}
    for session in runtime.value.sessions.values():
        if session.messages:
            passage = _get_passage(session.id)
            turns[passage] = "working" if session.in_turn else "ended"
            runs[passage] += len(session.messages)
    schedule = get_schedule(store)
    pending = schedule.pending
    return PassagesState(
        today=today,
        desired=schedule.state,
        last_daily=get_model_day(schedule.last_daily),
        pending=_get_passage(pending.passage.session) if pending else "none",
        admitted=pending is not None and pending.stage != "reserved",
        withdrawn=pending is not None and pending.withdrawn,
        sending=frozenset(sending),
        turn=frozendict(turns),
        runs=frozendict(runs),
        ran_manual=ran_manual,
    )


@cache
def _get_passage(session_id: str) -> str:
    """Return the model's name for the passage of `session_id`, from the date in that ID."""
    for day in range(1, PASSAGES_MODEL.DAY_COUNT + 1):
        if str(get_civil_date(CREATION_DAY + day)) in session_id:
            return get_daily_passage(day)
    return "manual"
