"""The events that the recurring simulation sends to its monitors.

No event depends on how an implementation stores or names its data. The central one is
`QuiescenceReached`: no port call is open and no command is running, so a snapshot shows the whole
state. Monitors compare each such snapshot with the previous one, given the events between them.
"""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

from onceward_properties.simulator.events import ConcurrencyStarted as ConcurrencyStarted
from onceward_properties.simulator.events import Event as Event
from onceward_properties.simulator.events import FaultInjected as FaultInjected
from onceward_properties.simulator.events import LivelockDetected as LivelockDetected
from onceward_properties.simulator.events import ProcessRestarted as ProcessRestarted
from onceward_properties.simulator.events import SecondProcessStarted as SecondProcessStarted
from onceward_properties.simulator.events import TimeAdvanced as TimeAdvanced
from onceward_properties.simulator.events import WallClockSet as WallClockSet
from onceward_spec.recurring.calls import CreateSession, JobRole, PassageClaim, Prompt
from onceward_spec.recurring.commands import (
    AttachCommand,
    ControlCommand,
    CreateCommand,
    DelegateToolCall,
    EditCommand,
    InspectToolCall,
    Reply,
    ReportToolCall,
    ScheduleSnapshot,
    StatusQuery,
    UnknownToolCall,
)

ToolCall = AttachCommand | ReportToolCall | InspectToolCall | UnknownToolCall


class FamilyActivity(StrEnum):
    """The work that keeps a family from being quiescent. The value is for messages only."""

    COORDINATOR_TURN = "the coordinator is active"
    CHILD_TURN = "a child is active"
    ACTOR_TURN = "an independent actor is active"
    SHELL = "a shell is running"
    INBOX_MESSAGE = "an inbox holds a message"
    FORM = "a form is unanswered"
    PERMISSION_REQUEST = "a permission request is unanswered"


class FamilyState(Struct, frozen=True, gc=False):
    """The actual state of all the sessions of one passage in the simulated runtime."""

    is_admitted: bool = False
    """The runtime has admitted a message for the coordinator."""
    activity: FamilyActivity | None = None
    """None if the family is quiescent."""
    session_count: int = 0
    has_failed_turn: bool = False
    has_cut_turn: bool = False
    was_cut_or_interrupted: bool = False
    """A turn was cut or interrupted at some time, even if no status shows that any longer."""
    was_pruned: bool = False
    had_late_prompt: bool = False
    """A prompt was delivered after its sender had timed out or crashed."""


# Requests from the user


class RequestSent(Event, frozen=True):
    """`command` was sent to `process`. Each attempt has its own `id` and proof time `issued_at`."""

    id: int
    command: CreateCommand | ControlCommand | EditCommand
    process: int
    issued_at: int | None


class RequestLost(Event, frozen=True):
    """`command` was signed and has not been delivered."""

    command: ControlCommand


class StatusQuerySent(Event, frozen=True):
    """`query` was sent. If `altered`, it has a request's ID with another action or revision."""

    id: int
    query: StatusQuery
    process: int
    altered: bool


class StatusSweepStarted(Event, frozen=True):
    """The status of every earlier request is about to be read."""


class ReplyReceived(Event, frozen=True):
    """The request or status query that was sent as `id` was answered with `reply`."""

    id: int
    reply: Reply


class BoundaryInputSent(Event, frozen=True):
    """`command` tried to create a single-use schedule with one field at or past a limit."""

    command: CreateCommand
    reply: Reply
    is_id_taken: bool = False
    """`command` has the ID of the existing schedule, and is otherwise valid."""


class BoundarySnapshotRead(Event, frozen=True):
    """`reply` answers a snapshot query for the schedule that `creation` tried to create."""

    creation: BoundaryInputSent
    reply: Reply


# Tool calls. Each is sent with no `reply` when the call starts, and again if a reply arrives.


class ReportToolCalled(Event, frozen=True):
    """A session of the passage `claim` called `mission_report`."""

    claim: PassageClaim
    report: ReportToolCall
    from_coordinator: bool
    reply: Reply | None


class DelegateToolCalled(Event, frozen=True):
    """The coordinator of the passage `claim` called `mission_delegate`."""

    claim: PassageClaim
    call: DelegateToolCall
    reply: Reply | None


class ToolCalled(Event, frozen=True):
    """A session called a tool. Its `mission` is a passage, a one-time coordinator's ID, or None."""

    mission: PassageClaim | str | None
    command: ToolCall
    reply: Reply | None


# The agent runtime


class RuntimeCallIssued(Event, frozen=True):
    """The implementation issued `call` for the passage `claim`. The call may still fail."""

    claim: PassageClaim
    call: CreateSession | Prompt
    to_coordinator: bool


class StartMessageAdmitted(Event, frozen=True):
    """The runtime admitted a message with `text` for the coordinator of the passage `claim`."""

    claim: PassageClaim
    text: str


class SessionInterrupted(Event, frozen=True):
    """The runtime received an interrupt for `session`."""

    session: str


class FamilyChanged(Event, frozen=True):
    """The sessions of the passage `claim` now have the state `family`."""

    claim: PassageClaim
    family: FamilyState


class HintDelivered(Event, frozen=True):
    """The implementation was notified that a turn of the passage `claim` has ended."""

    claim: PassageClaim


class WatchedMessagePosted(Event, frozen=True):
    """`conversation` received a message, or two equal ones, with the unique text `marker`."""

    conversation: str
    marker: str
    marker_count: int
    """How often `marker` occurs in a start text that omits nothing."""
    capacity_share: float
    """Messages are certain to fit in one start input if their shares add up to at most 1."""
    is_oversize: bool


class ConversationDeleted(Event, frozen=True):
    """The watched `conversation` no longer exists."""

    conversation: str


# Timers and Jobs


class TimerCausedCalls(Event, frozen=True):
    """A timer of any kind fired on time and led to port calls, of which one failed if `faulted`."""

    faulted: bool


class JobSleepStarted(Event, frozen=True):
    """A Job set a timer for `duration_ms`."""

    duration_ms: int


class JobWoke(Event, frozen=True):
    """A Job's timer fired. This is sent after the snapshot that followed the wake."""

    role: JobRole
    disturbance: Literal["none", "unreadable", "gone", "other"]
    """`unreadable` is an outage of store reads. `other` is any other fault, or concurrency."""
    sleep_ms: int | None
    """The Job's next sleep, or None if it has ended."""
    has_written: bool = False
    """The wake committed, put or deleted, even if that changed no value."""


class IdlePeriodEnded(Event, frozen=True):
    """The snapshot did not change for `duration_ms`, while `wake_count` timers led to calls.

    Timers that fire at the same instant are counted separately.
    """

    duration_ms: int
    wake_count: int


# The implementation as a whole


class StoreWriteIssued(Event, frozen=True):
    """The implementation issued a write to the store while a command was running."""


class UnexpectedSideEffect(Event, frozen=True):
    """The implementation issued the call `op` only because it booted or served a snapshot."""

    cause: Literal["boot", "snapshot"]
    op: str


class CommandTimedOut(Event, frozen=True):
    """A command with no open port call did not finish within `timeout_ms` of simulated time."""

    timeout_ms: int


class QuiescenceReached(Event, frozen=True):
    """No call or command is open. `reply` answers a snapshot query that met no fault."""

    reply: Reply
    jobs: tuple[JobRole, ...] | None
    """The schedule's live Jobs, or None without the `jobs` feature."""

    @property
    def snapshot(self) -> ScheduleSnapshot | None:
        """The snapshot in `reply`, or None if the query was refused."""
        return self.reply.snapshot
