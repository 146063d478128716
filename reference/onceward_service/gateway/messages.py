"""The messages on the service's socket, beyond those of the reference gateway."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, field

from onceward_service.runtimes.launch import LaunchConfig, OsString
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import IssueRecord
from onceward_spec.gateway.messages import Id, Response
from onceward_spec.protocol.wire import Message
from onceward_spec.recurring.commands import ScheduleSnapshot

ID_PATTERN = r"[A-Za-z0-9_-]{1,100}"
ResourceId = Annotated[str, Meta(pattern=rf"^{ID_PATTERN}\Z")]
# Large enough to share the store's commits, and half the size of the gateway's permit table.
MAX_CONTROL_BATCH_SIZE = 32
ControlBatch = Annotated[list[Raw], Meta(max_length=MAX_CONTROL_BATCH_SIZE)]


class DataResponse(Response, frozen=True):
    """A response, with the result of one of the service's own routes in `data`."""

    data: Any = None


class EmptyBody(Message, frozen=True):
    """The body of a route that takes no argument."""


class IdBody(Message, frozen=True):
    """The body of a route that takes the ID of a schedule, an issue or a device."""

    id: ResourceId


class LogsBody(IdBody, frozen=True):
    """Asks for the output of `run`, which belongs to the schedule or issue `id`."""

    run: str


class InviteBody(Message, frozen=True):
    """Asks for a login code: for `device`, or without it for a browser on this machine."""

    device: ResourceId | None = None


class LoginBody(Message, frozen=True):
    """Exchanges a login code for a token."""

    code: str


UserIssueCommand = (
    commands.Create
    | commands.Assign
    | commands.Move
    | commands.AddComment
    | commands.AddProduct
    | commands.OpenWait
    | commands.Resolve
    | commands.Cancel
)


class IssueRequest(Message, frozen=True):
    """One user action on an issue. However often it is sent, each command applies once."""

    request: Id
    commands: Annotated[tuple[UserIssueCommand, ...], Meta(min_length=1, max_length=2)]
    expected_revision: int | None = None  # For commands that were chosen by reading the issue.
    launch: LaunchConfig | None = None  # Defines the agent to which the issue is assigned.
    directory: OsString | None = None  # Sets the issue's directory.
    default_directory: OsString | None = None  # The same, only for an issue that has none.
    unless_done: bool = False  # Whether the request is stale if the issue is done.
    issued_at: int | None = None  # When it was first sent, in Unix milliseconds.


class IssueRequestResult(Message, frozen=True):
    """What became of an `IssueRequest`.

    `repeated` means that it had been applied before. A `stale` request expected another state of
    the issue, so it was not applied.
    """

    outcome: Literal["completed", "repeated", "stale", "refused", "unknown"]
    detail: str | None = None


class DamagedDocument(Message, frozen=True):
    """A schedule or an issue whose stored document cannot be read."""

    id: str
    error: str


class ScheduleList(Message, frozen=True):
    """Every schedule of the project."""

    schedules: list[ScheduleSnapshot]
    damaged: list[DamagedDocument]


class WatchNotice(Message, frozen=True):
    """What a passage's input lacks. `undelivered` means that lines were or may have been lost."""

    kind: Literal["undelivered", "watch"]
    message: str


class PassageView(Message, frozen=True):
    """What the service knows about a passage, beyond its entry in the snapshot."""

    passage: str
    session: str
    started_at: int | None
    late_ms: int | None
    # The first and last of the days just before it that had no passage.
    skipped_days: tuple[str, str] | None = field(name="passedOver")
    note: str | None
    output: str | None = None  # The end of the output of a passage that did not complete.
    watch_notices: tuple[WatchNotice, ...] = ()


class ScheduleView(Message, frozen=True):
    """A schedule's snapshot, with its settings and passages."""

    snapshot: ScheduleSnapshot
    instructions: str
    watches: tuple[str, ...]
    launch: LaunchConfig | None
    passages: list[PassageView]  # The history, and then the pending passage.
    requests: list[str]  # The IDs of the requests that the document records.


class IssueView(Message, frozen=True):
    """An issue's record, with what a user needs to act on it."""

    issue: IssueRecord
    revision: int
    title: str
    description: str
    explanation: str = field(name="why")
    comments: list[tuple[str, str]]  # The latest, each as its author and its text.
    approvals: dict[str, str]  # The question of each open approval, by wait ID.
    directory: str | None = None
    result: str | None = None  # The summary with which an agent completed it.
    ancestors: tuple[str, ...] = ()


class IssueList(Message, frozen=True):
    """Every issue of the project."""

    issues: list[IssueView]
    damaged: list[DamagedDocument]


class FormField(Message, frozen=True):
    """One input of an `OpenQuestion`."""

    key: str
    type: str
    text: str
    options: list[str]


class OpenQuestion(Message, frozen=True):
    """An unanswered form of an OpenCode session."""

    session: str
    form: str
    fields: list[FormField]


class Problem(Message, frozen=True):
    """Something about `subject` that needs a person's attention."""

    subject: str
    kind: Literal[
        "interrupted", "stuck", "failed", "undelivered", "damaged", "down", "approval", "watch"
    ]
    message: str
    subject_kind: Literal["schedule", "issue", "run"] | None = None
    output: str | None = None  # The end of the failed run's output.

    @property
    def is_warning(self) -> bool:
        """Whether it is no failure, and so leaves the exit status of `onceward status` at 0."""
        return self.kind in ("approval", "watch")


class HealthReport(Message, frozen=True):
    """What `onceward status` shows."""

    schedule_count: int = field(name="schedules")
    issue_count: int = field(name="issues")
    problems: list[Problem]
    warnings: list[Problem] = field(default_factory=list)


class Overview(Message, frozen=True):
    """Everything that the page shows, from one reading of the store."""

    project: str
    health: HealthReport
    schedules: ScheduleList
    issues: IssueList
