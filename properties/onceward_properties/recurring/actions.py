"""The actions of a `recurring` scenario: what a user, an agent or the environment does in one step.

Actions are relative ("the next due time", "the latest request"), so a scenario can be written
without running anything and means the same to every implementation. An action that does not apply
when its step is reached is skipped, and is not counted. Each default is the simplest case, and the
shrinker resets fields to their defaults. Tags and field names are the format of replay files.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from onceward_properties.clock.scenario import Instant, Time
from onceward_properties.simulator.actions import (
    BaseAction,
    ClockOffsetMs,
    DurationMs,
    ScenarioPart,
    SmallCount,
)
from onceward_properties.simulator.actions import Fault as Fault
from onceward_properties.simulator.actions import FaultKind as FaultKind
from onceward_spec.recurring.calls import TurnOutcome
from onceward_spec.recurring.commands import ControlAction, ReportOutcome
from onceward_spec.zones import MINUTE_MS

MAX_ID_LENGTH = 100
MAX_TEXT_SAMPLE_LENGTH = 60

ScheduleId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{3,100}\Z")]
Conversation = Literal["chat-a", "chat-b"]
MessageSize = Literal["small", "large", "oversize"]
OutageKind = Literal["nothing", "store-reads", "runtime", "location"]
ToolKind = Literal["inspect", "report", "control"]
ToolCallerKind = Literal["passage", "coordinator", "grandchild", "stranger", "former"]
BoundaryInput = Literal[
    "title-1",
    "title-60",
    "title-60-astral",
    "title-61",
    "title-61-combining",
    "title-empty",
    "time-first",
    "time-last",
    "time-24",
    "time-24-00",
    "time-minute-60",
    "time-prefixed",
    "time-suffixed",
    "zone-three-parts",
    "zone-unknown",
    "zone-empty",
    "schedule-taken",
    "instructions-16384",
    "instructions-16385",
    "watches-32",
    "watches-33",
    "request-100",
    "request-101",
    "request-spaced",
]
FamilyChange = Literal[
    "spawn",  # Start a child session.
    "crowd",  # Start children until the family has as many sessions as its limit allows.
    "overflow",  # Start children until the family has one session more than that.
    "shell",  # Start a background shell.
    "form",  # Open a Form.
    "permission",  # Request a permission.
    "enqueue",  # Put a message in the inbox.
    "deliver",  # Deliver the inbox, which starts a turn.
    "answer",  # Answer all Forms and permission requests.
    "shell-exit",  # End a shell.
    "shell-result",  # End a shell, and send its result to the session.
    "prune",  # Drop the delivered messages from the session's history.
]


class CreateSchedule(BaseAction, frozen=True, tag="create"):
    """The user creates the schedule that the setup describes."""


class SendBoundaryInput(BaseAction, frozen=True, tag="tryedge"):
    """The user creates another schedule, in which one field is at or past a limit.

    With `schedule-taken`, it has the ID of the existing schedule.
    """

    boundary: BoundaryInput = field(name="edge")


class SendControl(BaseAction, frozen=True, tag="press"):
    """The user sends a control under a new request ID.

    The action `revive` stands for whichever of play, resume and check is available. A `lost`
    control is signed but does not arrive, unless a later `RetryRequest` sends it.
    """

    action: ControlAction | Literal["revive"]
    revision: Literal["seen", "stale", "future"] = "seen"
    second_process: bool = False
    proof_age_ms: DurationMs = 0
    lost: bool = False


class RetryRequest(BaseAction, frozen=True, tag="repeat"):
    """The user sends an earlier request again or, if `altered`, reuses its ID for another control.

    `request_offset` counts back from the latest request.
    """

    request_offset: SmallCount = field(default=0, name="back")
    altered: bool = False
    second_process: bool = False
    old_proof: bool = False


class ReadRequestStatus(BaseAction, frozen=True, tag="read"):
    """The user reads the status of an earlier request, with the time of its last proof if `proof`.

    `request_offset` counts back from the latest request. `altered` names a field of the query that
    is made to differ from the request.
    """

    request_offset: SmallCount = field(default=0, name="back")
    proof: bool = False
    second_process: bool = False
    altered: Literal["action", "revision"] | None = None


class ReadAllStatuses(BaseAction, frozen=True, tag="survey"):
    """The user reads the status of every request so far."""

    proofs: bool = False


class EditSchedule(BaseAction, frozen=True, tag="edit"):
    """The user changes the title, sets the daily `time`, and adds or removes the watch `toggle`."""

    time: Time | None = None
    toggle: Conversation | None = None


class ReadSnapshot(BaseAction, frozen=True, tag="look"):
    """The user reads a snapshot while other calls or commands are still open.

    With `boundary`, it is that of the latest schedule that tested a limit, at any time.
    """

    boundary: bool = False


class WaitForChange(BaseAction, frozen=True, tag="wait"):
    """Time passes and timers fire on time, until a snapshot changes or `ms` has elapsed.

    With `one_wake`, it also ends after the first timer that causes a port call.
    """

    ms: DurationMs = 90 * MINUTE_MS
    one_wake: bool = False


class SuspendUntilDue(BaseAction, frozen=True, tag="nextdue"):
    """The machine is suspended until `offset_ms` after a due instant, so its timers fire late.

    It skips `skip_days` due instants first. With `after_max_time`, they are counted from the latest
    time that the wall clock has ever shown, and not from now. Where a gap or a fold leaves a choice
    of due instants, it takes the first or, with `latest_choice`, the last.
    """

    skip_days: Annotated[int, Meta(ge=0, le=400)] = 0
    offset_ms: ClockOffsetMs = 0
    after_max_time: bool = field(default=False, name="past_peak")
    latest_choice: bool = False


class ShiftClock(BaseAction, frozen=True, tag="jump"):
    """The wall clock is set forward by `ms`, or back if `ms` is negative. Timers do not move."""

    ms: ClockOffsetMs


class Restart(BaseAction, frozen=True, tag="restart"):
    """Every process is killed, and one boots again after `down_ms`."""

    down_ms: DurationMs = 0


class ReleaseCall(BaseAction, frozen=True, tag="release"):
    """One delayed port call continues. `index` counts from the oldest, and wraps around."""

    index: SmallCount = field(default=0, name="which")


class DeliverAbandonedCalls(BaseAction, frozen=True, tag="land"):
    """The runtime receives the calls whose senders timed out or crashed."""


class SetOutage(BaseAction, frozen=True, tag="outage"):
    """Every call of one kind fails from now on. The kind `nothing` ends the outage."""

    kind: OutageKind = field(default="nothing", name="of")


class PostMessage(BaseAction, frozen=True, tag="post"):
    """`count` messages arrive in a watched conversation.

    All small messages fit in one start input together. One large message fits, and two do not. An
    oversize message does not fit with the instructions and a separator. With `duplicated`, each
    message is followed by another with the same text.
    """

    conversation: Conversation = "chat-a"
    size: MessageSize = "small"
    count: Annotated[int, Meta(ge=1, le=1000)] = 1
    duplicated: bool = False


class DeleteConversation(BaseAction, frozen=True, tag="deletewatch"):
    """A watched conversation is deleted."""

    conversation: Conversation = "chat-a"


class ChangeFamily(BaseAction, frozen=True, tag="work"):
    """One change happens in the latest passage's family.

    `session_index` selects among the sessions that it can apply to, oldest first, and wraps around.
    """

    change: FamilyChange = field(name="what")
    session_index: SmallCount = field(default=0, name="who")


class GrowFamily(BaseAction, frozen=True, tag="grow"):
    """The latest family gains `count` sessions: the last is active, and the others have finished.

    They are children of one active session or, if `nested`, each is the child of the one before.
    """

    count: Annotated[int, Meta(ge=1, le=5000)] = 1
    nested: bool = False


class DelegateTask(BaseAction, frozen=True, tag="delegate"):
    """The coordinator calls `mission_delegate` to start an independent actor."""


class SubmitReport(BaseAction, frozen=True, tag="report"):
    """The active session at `session_index` calls `mission_report`.

    With `fixed_summary`, the summary equals that of the session's other such reports.
    """

    outcome: ReportOutcome = "completed"
    final: bool = True
    session_index: SmallCount = field(default=0, name="who")
    fixed_summary: bool = False


class AttachMission(BaseAction, frozen=True, tag="attach"):
    """A session outside any passage becomes the coordinator of a one-time mission."""


class CallTool(BaseAction, frozen=True, tag="tool"):
    """A session calls a tool, and with `selector` names the journal of another mission.

    The `caller` is an active session of the latest `passage`, the `former` coordinator of an
    archived one, the `coordinator` of the one-time mission or its `grandchild`, or a `stranger`
    that belongs to no mission. `variant` selects the name under which a control is tried as a tool.
    An odd `variant` also makes a former coordinator's report final.
    """

    tool: ToolKind = field(name="what")
    caller: ToolCallerKind = field(default="passage", name="who")
    selector: bool = False
    variant: SmallCount = field(default=0, name="name")


class EndTurn(BaseAction, frozen=True, tag="endturn"):
    """The turn of the active session at `session_index` ends."""

    session_index: SmallCount = field(default=0, name="who")
    ending: TurnOutcome = "succeeded"
    notifies_parent: bool = field(default=False, name="tells_parent")
    hint_lost: bool = False


class FinishWork(BaseAction, frozen=True, tag="finish"):
    """All work of the latest passage ends, after a final report if `report` is given."""

    report: Literal["completed", "failed"] | None = None
    ending: TurnOutcome = "succeeded"
    hint_lost: bool = False


UserAction = (
    CreateSchedule
    | SendBoundaryInput
    | SendControl
    | RetryRequest
    | ReadRequestStatus
    | ReadAllStatuses
    | EditSchedule
    | ReadSnapshot
)
EnvironmentAction = (
    WaitForChange
    | SuspendUntilDue
    | ShiftClock
    | Restart
    | ReleaseCall
    | DeliverAbandonedCalls
    | SetOutage
    | PostMessage
    | DeleteConversation
)
AgentAction = (
    ChangeFamily
    | GrowFamily
    | DelegateTask
    | SubmitReport
    | AttachMission
    | CallTool
    | EndTurn
    | FinishWork
)
Action = UserAction | EnvironmentAction | AgentAction


class Step(ScenarioPart, frozen=True):
    """One action on the schedule at index `schedule`, with the faults to inject while it runs."""

    action: Action
    faults: tuple[Fault, ...] = ()
    schedule: Literal[0, 1] = 0


class Setup(ScenarioPart, frozen=True):
    """The schedule's settings and the environment's, which are fixed for a whole scenario."""

    start: Instant = 1_528_113_600_000  # 2018-06-04 12:00 UTC
    time: Time = "07:00"
    zone: str = "UTC"
    watches: tuple[Conversation, ...] = ()
    independent: bool = False  # The task mode lets the coordinator start independent actors.
    no_hints: bool = False
    slow_inbox: bool = False  # A message stays in the inbox until a step delivers it.
    small_limits: bool = False  # The limits on history, family and start input are lowered.
    newest_call_first: bool = False  # Open port calls are answered in reverse order.
    two_schedules: bool = False
    few_records: bool = False  # The limits on control records and retired requests are lowered.
    schedule_ids: tuple[ScheduleId, ScheduleId] = ("alpha", "beta")
    prefix_ids: bool = False  # The IDs of requests, messages and calls are prefixes of one another.
    # It is inserted into the title, the instructions, watched messages and report summaries.
    text_sample: Annotated[str, Meta(max_length=MAX_TEXT_SAMPLE_LENGTH)] = ""
    long_instructions: bool = False
    # An `unknown` fault hides only the sessions that have work left, or else the last of the read.
    partial_unknown: bool = False
    # Requests and watched messages have IDs such as `constructor` and `998`, which are unique only
    # within their schedule or conversation.
    unusual_ids: bool = False
    coordinator_last: bool = False  # The coordinator's profile is the last in the list.
    idle_watch_count: Annotated[int, Meta(ge=0, le=30)] = 0  # They precede the last watch.
    second_time: Time | None = None  # The second schedule's daily time, if it differs.

    def __post_init__(self) -> None:
        if self.schedule_ids[0] == self.schedule_ids[1]:
            raise ValueError(f"schedule_ids has {self.schedule_ids[0]!r} twice")


class Scenario(ScenarioPart, frozen=True, tag_field="profile", tag="recurring"):
    """The whole input of one simulation."""

    setup: Setup
    steps: tuple[Step, ...]
