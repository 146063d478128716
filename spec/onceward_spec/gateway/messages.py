"""The messages between the client and the gateway, and between the gateway and the service."""

from typing import Annotated, Literal

from msgspec import Meta

from onceward_spec.gateway.state import Intent, Principal
from onceward_spec.protocol.wire import Instant, Message, TaggedMessage
from onceward_spec.recurring.commands import (
    AttachCommand,
    ControlAction,
    ControlCommand,
    CreateCommand,
    EditCommand,
    RequestStatus,
    ScheduleSnapshot,
    SnapshotQuery,
    StatusQuery,
)

MAX_BODY_BYTES = 256 * 1024
HUMAN_DECISION_REQUIRED = (
    "Human decision required: the user must answer this question from the interface"
)
Id = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{3,100}\Z")]
Name = Annotated[str, Meta(min_length=1, max_length=1024)]
RefusalCode = Literal[
    "recurrence-not-dispatched", "recurrence-revision-conflict", "recurrence-control-conflict"
]


class Caller(Message, frozen=True):
    """The credentials of a request.

    `device` identifies the Remote Control socket on which the request arrived, so unlike `cookie`
    it cannot be set by a header.
    """

    cookie: str | None = None
    device: str | None = None


class Request(Message, frozen=True):
    """A request from `caller` to the gateway's route at `path`, with an unparsed JSON `body`."""

    path: str
    caller: Caller
    body: bytes


class Response(Message, frozen=True):
    """The gateway's response: an HTTP `status`, and in `fate` the status of a control request."""

    status: int
    code: RefusalCode | None = None
    detail: str | None = None
    fate: RequestStatus | None = None
    snapshot: ScheduleSnapshot | None = None


class RequestBody(Message, frozen=True):
    """The base of every request body. `location` is the project checkout that it addresses."""

    location: Name


class DeletionBody(RequestBody, frozen=True):
    """The body of /delete and /keep. `deletion` is the ID of the deletion."""

    deletion: Id


class SnapshotBody(RequestBody, frozen=True):
    """The body of /snapshot."""

    schedule: Id


class StatusBody(SnapshotBody, frozen=True):
    """The body of /status, which identifies one control request."""

    request: Id
    expected_revision: Annotated[int, Meta(ge=0, le=2**53)]
    action: ControlAction

    @property
    def intent(self) -> Intent:
        """The identity of the control request."""
        return Intent(
            self.location, self.schedule, self.request, self.expected_revision, self.action
        )


class ControlBody(StatusBody, frozen=True):
    """The body of /control and /run-now.

    `attempt` differs each time that the request is sent. `retry` asks the service to finish a
    partial Pause or Stop.
    """

    attempt: Id
    retry: bool = False


class CreateBody(RequestBody, frozen=True):
    """The body of /create."""

    create: CreateCommand


class EditBody(RequestBody, frozen=True):
    """The body of /edit."""

    edit: EditCommand


class AnswerBody(RequestBody, frozen=True):
    """The body of /answer.

    The user interface sets `human` if a person chose the answer. Automation can set it too, so it
    is not sufficient for a mark.
    """

    session: Name
    form: Name
    answer: str
    human: bool = False


class MarkCommand(TaggedMessage, frozen=True, tag="mark"):
    """One `step` in the two-phase write of the mark for an `attempt` to answer `form`."""

    step: Literal["prepare", "confirm", "remove"]
    session: str
    form: str
    attempt: str


class RelayedRequest(TaggedMessage, frozen=True, tag="relay"):
    """A request for a route that a host has added, such as the service's routes for issues."""

    path: str
    body: bytes


BridgeCommand = (
    AttachCommand
    | CreateCommand
    | ControlCommand
    | EditCommand
    | StatusQuery
    | SnapshotQuery
    | MarkCommand
    | RelayedRequest
)


class EnvelopePayload(Message, frozen=True):
    """A `command` with its address, its `principal`, and the time when it was signed."""

    project: str
    location: str
    principal: Principal
    issued_at: Instant
    command: BridgeCommand


class Envelope(Message, frozen=True):
    """A message on the bridge: an `EnvelopePayload` as JSON in `body`, and its HMAC-SHA256."""

    body: bytes
    signature: bytes


class DecideCall(TaggedMessage, frozen=True, tag="mission_decide"):
    """The tool call with which an agent asks to pass the human gate.

    The agent in `session` claims that it started the session `child` with `subagent_call` and
    `assignment`, and that a person has answered the child's `form`. `call` is this call's own ID.
    """

    session: str
    call: str
    child: str
    subagent_call: str
    assignment: str
    form: str
