"""The port calls and inputs of the client, the gateway, and the service's end of the bridge."""

from onceward_spec.gateway.messages import Envelope
from onceward_spec.gateway.state import Connections, Logins, Principal
from onceward_spec.protocol.lockstep import StepInput
from onceward_spec.protocol.wire import Message, TaggedMessage
from onceward_spec.recurring.commands import ControlAction


class PostRequest(TaggedMessage, frozen=True, tag="route"):
    """The client posts the JSON `body` to the gateway's route at `path`."""

    path: str
    body: bytes


class SendEnvelope(TaggedMessage, frozen=True, tag="bridge"):
    """The gateway sends `envelope` to the service over the bridge."""

    envelope: Envelope


class ReadOwner(TaggedMessage, frozen=True, tag="location.owner"):
    """The gateway reads the owner of `location`."""

    location: str


class ReplyToForm(TaggedMessage, frozen=True, tag="form.reply"):
    """The gateway gives the runtime `answer` for the `form` that `session` has opened."""

    location: str
    session: str
    form: str
    answer: str


class ReadForm(TaggedMessage, frozen=True, tag="form.read"):
    """The gateway or the service reads the form with the ID `form` from the runtime."""

    form: str


class ReadOrigin(TaggedMessage, frozen=True, tag="session.origin"):
    """The service reads which subagent call last prompted `session`."""

    session: str


class RevalidatePrincipal(TaggedMessage, frozen=True, tag="gateway.vouch"):
    """The service asks the gateway whether `principal` is still authorised.

    This is a port call for the service, and a command for the gateway.
    """

    principal: Principal


class AccessUpdate(StepInput, frozen=True):
    """An input that gives the gateway its current `logins` and its `connections` to the service."""

    logins: Logins
    connections: Connections


class UserSubmit(Message, frozen=True):
    """The user presses the button for `action`. `id` is a unique ID for the new request."""

    action: ControlAction
    id: str


class UserResend(Message, frozen=True):
    """The user asks to resend an unresolved request. `id` is a unique ID for the new attempt."""

    id: str


class UserRefresh(Message, frozen=True):
    """The user asks the client to read the status of its held requests, and a new snapshot."""


UserAction = UserSubmit | UserResend | UserRefresh
