"""The I/O interfaces of the client, the gateway and the service. Any call can raise `PortError`."""

from collections.abc import Awaitable
from typing import Protocol

from onceward.gateway.decisions.permits import GatewayState
from onceward.recurring.ports import RecurringPorts
from onceward_spec.gateway.messages import AnswerBody, Envelope, Response
from onceward_spec.gateway.state import ClientState, Form, LocationOwner, Principal, SessionOrigin
from onceward_spec.recurring.commands import Reply


class ClientPorts(Protocol):
    """The ports of a client. `memory` is its in-memory state."""

    memory: ClientState

    def post(self, path: str, body: bytes) -> Awaitable[Response]:
        """Post `body` to the gateway's route at `path`, with the client's credentials."""


class GatewayPorts(Protocol):
    """The ports of a gateway. `memory` is its in-memory state.

    A call to the service uses the connection that is current when the call is made.
    """

    memory: GatewayState

    @property
    def now_ms(self) -> int:
        """The gateway's wall clock, in Unix milliseconds."""

    @property
    def secret(self) -> bytes:
        """The HMAC key that the gateway shares with the service."""

    def read_owner(self, location: str) -> Awaitable[LocationOwner | None]:
        """Return the owner of `location`, or None if it is in no workspace of this gateway."""

    def send_envelope(self, envelope: Envelope) -> Awaitable[Reply]:
        """Send `envelope` to the service, and return the service's reply."""

    def reply_to_form(self, answer: AnswerBody) -> Awaitable[None]:
        """Give `answer` to the runtime.

        Raises `PortError` unless this very call answered the form, in the session and Location
        that `answer` names.
        """

    def read_form(self, form: str) -> Awaitable[Form | None]:
        """Return the form with the ID `form`, or None if there is none."""


class ServicePorts(RecurringPorts, Protocol):
    """The ports of a recurring service that accepts its users' commands from a gateway."""

    @property
    def secret(self) -> bytes:
        """The HMAC key that the service shares with the gateway."""

    @property
    def address(self) -> tuple[str, str]:
        """This service's project and Location."""

    def revalidate_principal(self, principal: Principal) -> Awaitable[bool]:
        """Ask the gateway whether `principal` is still authorised."""

    def read_form(self, form: str) -> Awaitable[Form | None]:
        """Return the form with the ID `form`, or None if there is none."""

    def read_origin(self, session: str) -> Awaitable[SessionOrigin | None]:
        """Return the subagent call that last prompted `session`, or None if there is none."""
