"""The schedule document: the whole durable state of a schedule, in one value with one revision.

These classes are stored as JSON, so their field names are part of the storage format. No invariant
compares a timestamp with the clock: setting the clock back must not make a document invalid.
"""

from dataclasses import dataclass, replace
from typing import Literal

from onceward.clock import DailyClock
from onceward.contracts import ensure, invariant, require
from onceward_spec.recurring.commands import ControlAction, PassageOutcome
from onceward_spec.recurring.rule_ids import RecurringRule


@dataclass(frozen=True)
class Cursor:
    """A position in a watched `conversation`: `message` is the ID of the last message read."""

    conversation: str
    message: str


@invariant(lambda self: (self.day is None) != (self.request is None), RecurringRule.RUN_NOW)
@dataclass(frozen=True)
class Passage:
    """The identity of one execution of a schedule, which no retry changes.

    `session` and `message` are the IDs of its coordinator and of that session's start message. A
    daily passage has a `day` number, and a manual passage has the ID of its Run now `request`.
    """

    id: str
    session: str
    message: str
    day: int | None = None
    request: str | None = None


@dataclass(frozen=True)
class StartInput:
    """The `text` of a start message, and the `cursors` just after the watched messages in it."""

    text: str
    cursors: tuple[Cursor, ...]


@invariant(
    lambda self: self.stage == "reserved" or self.input is not None, RecurringRule.FROZEN_INPUT
)
@dataclass(frozen=True)
class PendingPassage:
    """The progress of the `passage` that is reserved and not yet archived.

    `input` is stored before the first send, so None proves that nothing was sent. `withdrawn` is
    set by Pause and Stop, and forbids any further send until Play or Resume clears it.
    """

    passage: Passage
    stage: Literal["reserved", "admitted", "settling"] = "reserved"
    input: StartInput | None = None
    withdrawn: bool = False


@dataclass(frozen=True)
class PassageResult:
    """How a passage ended. `reason` is a code, and `summary` is text for the user."""

    outcome: PassageOutcome
    reason: str | None = None
    summary: str | None = None


@dataclass(frozen=True)
class ArchivedPassage:
    """An entry of the history: a `passage`, with its result in `verdict`."""

    passage: Passage
    verdict: PassageResult


@dataclass(frozen=True)
class ControlRecord:
    """The record of an accepted control. It is `completed` once the control's effects are done."""

    request: str
    action: ControlAction | Literal["edit"]
    expected_revision: int
    completed: bool = False

    @property
    def revision(self) -> int:
        """The revision at which this record was first written."""
        return self.expected_revision + 1


@dataclass(frozen=True)
class FrozenSettings:
    """The settings that creation fixes permanently, with the ID of the creating `request`."""

    request: str
    created_at: int
    profiles: tuple[tuple[str, str], ...]  # Pairs of a role and its profile's name.
    task_mode: str
    template: str


@dataclass(frozen=True)
class EditableSettings:
    """The settings that the `edit` command replaces."""

    title: str
    instructions: str
    time: str
    zone: str
    watches: tuple[str, ...]  # The IDs of the watched conversations.

    @property
    def clock(self) -> DailyClock:
        """`time` and `zone` as a clock. Raises `BadClock` if tzdata no longer has the zone.

        The zone is validated here and not on loading, so that such a document can still be read.
        """
        return DailyClock(self.time, self.zone)


def _is_pending_day_new(schedule: Schedule) -> bool:
    pending_day = schedule.pending.passage.day if schedule.pending else None
    return pending_day is None or schedule.last_daily is None or pending_day > schedule.last_daily


def _is_pending_withdrawn_unless_allowed(schedule: Schedule) -> bool:
    """Outside the running state, only a Run now on a paused schedule may still be sent."""
    if schedule.pending is None or schedule.pending.withdrawn or schedule.state == "running":
        return True
    return schedule.state == "paused" and schedule.pending.passage.day is None


@invariant(lambda self: _is_pending_day_new(self), RecurringRule.ONCE_PER_DAY)
@invariant(lambda self: _is_pending_withdrawn_unless_allowed(self), RecurringRule.PAUSE_HOLDS)
@invariant(
    lambda self: (
        self.evicted_control_revision is None or self.evicted_control_revision <= self.revision
    ),
    RecurringRule.EVICTED_IS_UNKNOWN,
)
@dataclass(frozen=True)
class Schedule:
    """The stored document of one schedule."""

    id: str
    setup: FrozenSettings
    plan: EditableSettings
    state: Literal["paused", "running", "stopped"] = "paused"  # The state that the user asked for.
    job_failed: bool = False  # Whether the Job failed to start, or exited on a fatal error.
    last_daily: int | None = None  # The day number of the latest archived daily passage.
    pending: PendingPassage | None = None
    history: tuple[ArchivedPassage, ...] = ()  # Oldest first.
    cursors: tuple[Cursor, ...] = ()  # What completed passages read, least recent advance first.
    controls: tuple[ControlRecord, ...] = ()  # Oldest first.
    evicted_control_revision: int | None = None  # No evicted record has a higher revision.
    revision: int = 0
    format: Literal[1] = 1


@require(lambda stored, changed: changed.id == stored.id, "both documents are of one schedule")
@require(
    lambda stored, changed: changed.revision == stored.revision, RecurringRule.CAS_NON_OVERWRITE
)
@require(lambda stored, changed: changed.setup == stored.setup, RecurringRule.FROZEN_PROFILES)
@require(
    lambda stored, changed: stored.state != "stopped" or changed.state == "stopped",
    RecurringRule.STOP_IS_FINAL,
)
@ensure(lambda result, stored: result.revision > stored.revision, RecurringRule.REVISION_RISES)
def increment_revision(stored: Schedule, changed: Schedule) -> Schedule:
    """Return `changed`, which was derived from `stored`, with the next revision.

    Every write to an existing document passes through here, so the preconditions hold for all.
    """
    return replace(changed, revision=stored.revision + 1)
