"""The commands that users and agents send to a recurring scheduler, and its replies."""

from datetime import date
from typing import Annotated, Any, Literal

from msgspec import Meta

from onceward_spec.protocol.wire import Instant, Message, TaggedMessage

CivilDate = Annotated[
    str,
    Meta(
        pattern=r"^\d{4}-\d\d-\d\d$",
        description="A civil day in the schedule's zone, as YYYY-MM-DD.",
    ),
]
ControlAction = Literal["play", "pause", "stop", "resume", "run-now", "check"]
DisplayedState = Literal["paused", "running", "interrupted", "stopped"]
Trigger = Literal["daily", "manual"]
PassageOutcome = Literal["completed", "failed", "ended-without-report"]
PendingStatus = Literal["starting", "running", "settling", "uncertain"]
PendingReason = Literal["not-observed", "admission-failing"]
ReportOutcome = Literal["completed", "failed", "blocked"]
RefusalReason = Literal["revision-conflict", "control-conflict", "invalid", "not-found"]
RequestVerdict = Literal["committed", "rejected", "unknown"]
ProofTimestamp = Annotated[
    int | None, Meta(description="When the gateway signed the request. Feature `proofs`.")
]
JournalSelector = Annotated[
    str | None, Meta(description="A journal that the model asks for. Feature `tools`.")
]
COORDINATOR_ROLE = "coordinator"
PROOF_LIFETIME_MS = 30_000


def check_trigger(trigger: Trigger, day: str | None, request: str | None) -> None:
    """Raise `ValueError` unless a daily `trigger` has a valid `day`, or a manual one `request`."""
    if trigger == "manual" and request is None:
        raise ValueError("a passage whose `trigger` is manual needs `request`")
    if trigger == "daily":
        if day is None:
            raise ValueError("a passage whose `trigger` is daily needs `day`")
        date.fromisoformat(day)


class ClockSetting(Message, frozen=True):
    """A `time` of day, written HH:MM, in the IANA time zone `zone`."""

    time: str
    zone: str


class RoleProfile(Message, frozen=True):
    """The `name` of the execution profile that sessions with `role` run under."""

    role: str
    name: str


class CreateCommand(TaggedMessage, frozen=True, tag="create"):
    """Stores a new paused schedule with the ID `schedule`. `request` makes a retry idempotent."""

    schedule: str
    request: str
    title: str
    instructions: str
    clock: ClockSetting
    watches: tuple[str, ...]
    profiles: tuple[RoleProfile, ...]
    task_mode: str
    template: str


class ControlCommand(TaggedMessage, frozen=True, tag="control"):
    """Applies `action` if `schedule` is at `expectedRevision`, at most once for each `request`."""

    schedule: str
    request: str
    expected_revision: int
    action: ControlAction
    issued_at: ProofTimestamp = None


class EditCommand(TaggedMessage, frozen=True, tag="edit"):
    """Replaces the title, instructions, clock and watches, like a control. Feature `edit`."""

    schedule: str
    request: str
    expected_revision: int
    title: str
    instructions: str
    clock: ClockSetting
    watches: tuple[str, ...]
    issued_at: ProofTimestamp = None


class StatusQuery(TaggedMessage, frozen=True, tag="status"):
    """Asks what became of the request with exactly these fields. Feature `status`."""

    schedule: str
    request: str
    expected_revision: int
    action: ControlAction | Literal["edit"]
    issued_at: ProofTimestamp = None


class SnapshotQuery(TaggedMessage, frozen=True, tag="snapshot"):
    """Asks for the snapshot of `schedule`."""

    schedule: str


class ReportToolCall(TaggedMessage, frozen=True, tag="mission_report"):
    """An agent reports on its mission. The runtime, not the model, sets `session` and `call`."""

    session: str
    call: str
    outcome: ReportOutcome
    summary: str
    final: bool
    journal: JournalSelector = None


class DelegateToolCall(TaggedMessage, frozen=True, tag="mission_delegate"):
    """The coordinator starts an independent actor with `role` and `text`. Feature `delegation`."""

    session: str
    call: str
    role: str
    text: str


class InspectToolCall(TaggedMessage, frozen=True, tag="mission_inspect"):
    """An agent reads its mission's journal. Feature `tools`."""

    session: str
    call: str
    journal: JournalSelector = None


class UnknownToolCall(TaggedMessage, frozen=True, tag="tool"):
    """An agent calls a tool that the contract does not have. Feature `tools`."""

    session: str
    call: str
    name: str
    arguments: dict[str, Any]


class AttachCommand(TaggedMessage, frozen=True, tag="attach"):
    """The user makes `session` the coordinator of a one-time mission. Feature `tools`."""

    session: str


Command = (
    CreateCommand
    | ControlCommand
    | EditCommand
    | StatusQuery
    | SnapshotQuery
    | AttachCommand
    | ReportToolCall
    | DelegateToolCall
    | InspectToolCall
    | UnknownToolCall
)


class PendingSummary(Message, frozen=True):
    """The pending passage in a snapshot. `reason` accompanies the `status` uncertain."""

    passage: str
    session: str
    message: str
    trigger: Trigger
    status: PendingStatus
    day: CivilDate | None = None
    request: str | None = None
    reason: PendingReason | None = None

    def __post_init__(self) -> None:
        check_trigger(self.trigger, self.day, self.request)


class HistoryEntry(Message, frozen=True):
    """An archived passage in a snapshot, with its `outcome`."""

    passage: str
    trigger: Trigger
    outcome: PassageOutcome
    day: CivilDate | None = None
    request: str | None = None
    reason: str | None = None
    summary: str | None = None

    def __post_init__(self) -> None:
        check_trigger(self.trigger, self.day, self.request)


class LastError(Message, frozen=True):
    """The error `code` of a Job's latest wake, which failed `at` that instant."""

    code: str
    at: Instant


class UnresolvedControl(Message, frozen=True):
    """A control that is recorded, and whose effects are not known to be done."""

    request: str
    action: ControlAction | Literal["edit"]
    expected_revision: int


class RequestStatus(Message, frozen=True):
    """What became of a request.

    `reason` accompanies the `verdict` rejected. `complete` and `recordedRevision` accompany
    committed.
    """

    verdict: RequestVerdict
    reason: RefusalReason | None = None
    complete: bool | None = None
    recorded_revision: int | None = None
    revision: Annotated[int | None, Meta(description="The current one. No rule checks it.")] = None


class ScheduleSnapshot(Message, frozen=True):
    """A schedule as the user sees it. `actions` lists the controls that it would accept now."""

    id: str
    title: str
    clock: ClockSetting
    revision: int
    state: DisplayedState
    actions: tuple[ControlAction, ...]
    history: Annotated[tuple[HistoryEntry, ...], Meta(description="Oldest first.")]
    next_due_at: Instant | None = None
    interruption_reason: str | None = None
    pending: PendingSummary | None = None
    latest_result: HistoryEntry | None = None
    last_error: LastError | None = None
    notice: Annotated[str | None, Meta(description="Free text. No rule checks it.")] = None
    unresolved: Annotated[
        tuple[UnresolvedControl, ...] | None, Meta(description="Feature `status`.")
    ] = ()


class Reply(Message, frozen=True):
    """The reply to any command. `reason` accompanies the `outcome` refused.

    `snapshot` answers the command of that name, `fate` answers `status`, and `reports` and
    `decisions` answer `mission_inspect`.
    """

    outcome: Literal["completed", "partial", "refused", "unknown"]
    reason: RefusalReason | None = None
    detail: Annotated[str | None, Meta(description="Free text. No rule checks it.")] = None
    snapshot: ScheduleSnapshot | None = None
    fate: RequestStatus | None = None
    reports: Annotated[tuple[str, ...] | None, Meta(description="The summary of each report.")] = (
        None
    )
    decisions: Annotated[
        tuple[str, ...] | None, Meta(description="The answers that passed the human gate.")
    ] = None
