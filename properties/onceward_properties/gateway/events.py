"""The events that the gateway's simulated environment reports to its monitors.

This profile checks only the reference, so its monitors see internal state too: the permit table,
each client's holds, and the service's records. The environment numbers each request that reaches
the gateway (`request_number`), each open client (`client_id`) and each user action
(`action_number`).
"""

from typing import Literal

from msgspec import Struct

from onceward_properties.simulator.events import Event, FaultInjected
from onceward_spec.gateway.calls import ReadForm, ReadOwner, ReplyToForm, UserAction
from onceward_spec.gateway.messages import (
    DecideCall,
    EnvelopePayload,
    Request,
    RequestBody,
    Response,
)
from onceward_spec.gateway.state import (
    ClientState,
    Connections,
    Intent,
    LocationOwner,
    Logins,
    Mark,
    Permit,
    SessionOrigin,
)
from onceward_spec.recurring.commands import Reply

GatewayCall = EnvelopePayload | ReadOwner | ReplyToForm | ReadForm
EnvelopeFlaw = Literal[
    "unsigned", "altered", "garbled", "oversized", "stale", "foreign", "foreign-project"
]
# The prefixes of the names that faults use for the gateway's own calls.
GATEWAY_OPERATIONS = ("bridge.", "location.owner", "form.reply", "form.reread")


def is_service_error(fault: FaultInjected) -> bool:
    """Return whether `fault` made one of the service's own port calls fail. A delay does not."""
    is_on_network = fault.operation.startswith(("route.", *GATEWAY_OPERATIONS))
    return not is_on_network and fault.kind not in ("delay", "delay-reply")


class ClocksObserved(Event, frozen=True):
    """The two wall clocks, at the start of each step and after any change."""

    gateway_now_ms: int
    service_now_ms: int


class AccessChanged(Event, frozen=True):
    """The logins, the connections to the service, or the Location's owner changed."""

    logins: Logins
    connections: Connections
    owner: LocationOwner | None


class GatewayRestarted(Event, frozen=True):
    """The gateway was killed, and has lost its permits and its open requests."""


class ControlSubmitted(Event, frozen=True):
    """A user asked for the control `intent`, at the revision that they could see."""

    intent: Intent


class UserActionStarted(Event, frozen=True):
    """A client received `user_action`."""

    client_id: int
    action_number: int
    user_action: UserAction


class ClientPosted(Event, frozen=True):
    """A client posted `body` to the gateway."""

    client_id: int
    action_number: int
    body: RequestBody


class ClientGotResponse(Event, frozen=True):
    """A client received the `response` to `body`, or None if the call failed."""

    client_id: int
    action_number: int
    body: RequestBody
    response: Response | None


class ClientStateChanged(Event, frozen=True):
    """A client's state changed from `previous_state` to `state`."""

    client_id: int
    previous_state: ClientState
    state: ClientState


class UserActionFinished(Event, frozen=True):
    """A client finished a user action, or ignored it because it was not enabled."""

    client_id: int
    action_number: int
    was_enabled: bool


class ClientClosed(Event, frozen=True):
    """A client was closed, and has lost its state."""

    client_id: int


class RequestArrived(Event, frozen=True):
    """`request` reached the gateway. `body` is its parsed body, or None if that is malformed."""

    request_number: int
    request: Request
    body: RequestBody | None


class GatewayCallIssued(Event, frozen=True):
    """The gateway made `call` while serving a request."""

    request_number: int
    call: GatewayCall


class GatewayCallReturned(Event, frozen=True):
    """The gateway's `call` returned `value`, or failed."""

    request_number: int
    call: GatewayCall
    value: object
    has_failed: bool


class PermitTableChanged(Event, frozen=True):
    """A request changed the gateway's permits or its pending deletions."""

    request_number: int
    previous_permits: tuple[Permit, ...]
    permits: tuple[Permit, ...]
    previous_deletions: frozenset[tuple[str, str]]
    deletions: frozenset[tuple[str, str]]  # Each is a Location and a deletion ID.


class ResponseSent(Event, frozen=True):
    """The gateway finished a request with `response`."""

    request_number: int
    response: Response


class EnvelopeDelivered(Event, frozen=True):
    """An envelope reached the service. It was built from `payload`, and then given `flaw`."""

    envelope_number: int
    payload: EnvelopePayload
    flaw: EnvelopeFlaw | None


class EnvelopeHandled(Event, frozen=True):
    """The service finished with an envelope, and sent `reply`."""

    envelope_number: int
    reply: Reply


class RecordWriteIssued(Event, frozen=True):
    """The service asked the store to commit a record of the request `intent`."""

    intent: Intent


class ScheduleStored(Event, frozen=True):
    """A new version of a schedule's document was committed."""

    schedule: str
    revision: int
    recorded: tuple[Intent, ...]  # The control requests that have a record, oldest first.
    completed: tuple[Intent, ...]  # Those whose record is complete.
    completed_edits: tuple[str, ...]  # Request IDs.
    coordinator: str | None  # The session of the pending passage.


class MarksStored(Event, frozen=True):
    """The stored marks of `form` changed to `marks`."""

    form: str
    marks: tuple[Mark, ...]


class FormContext(Struct, frozen=True):
    """The ground truth about a form: the session that opened it, and that session's ancestry."""

    form: str
    session: str
    mission: Literal["passage", "one-time"] | None
    coordinator: str
    origin: SessionOrigin


class FormOpened(Event, frozen=True):
    """A session opened the form that `context` describes."""

    context: FormContext


class FormAnswered(Event, frozen=True):
    """The runtime accepted an answer to `form`. `request_number` is None if an agent gave it."""

    form: str
    request_number: int | None


class GateCallSent(Event, frozen=True):
    """A coordinator called the human gate."""

    call: DecideCall


class GateCallReturned(Event, frozen=True):
    """The human gate answered `call`. It opened if the outcome of `reply` is `completed`."""

    call: DecideCall
    reply: Reply


class JournalInspected(Event, frozen=True):
    """A coordinator read its journal after the gate had opened for `answer`."""

    answer: str
    reply: Reply


class LivenessPhaseEnded(Event, frozen=True):
    """Faults have stopped, and the users have taken every action that could resolve a request."""
