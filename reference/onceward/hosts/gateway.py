"""A client, a gateway and a service, each hosted as a lockstep process.

Each port call is yielded to the simulator, which decides when and how it returns. The ports are
documented in `onceward.gateway.ports`.
"""

from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

from onceward.gateway.decisions.permits import GatewayState
from onceward.gateway.procedures.client import handle_user_action
from onceward.gateway.procedures.routes import handle_request, revalidate_principal
from onceward.gateway.procedures.service import handle_message
from onceward.hosts.lockstep import LockstepProcess, WakeRequest, create_procedure
from onceward.hosts.lockstep_ports import yield_call
from onceward.hosts.recurring_ports import LockstepRecurringPorts
from onceward.hosts.tasks import Procedure, ProcessContext, TaskHost
from onceward_spec.gateway import calls
from onceward_spec.gateway.messages import AnswerBody, Envelope, Request, Response
from onceward_spec.gateway.state import ClientState, Form, LocationOwner, Principal, SessionOrigin
from onceward_spec.protocol.lockstep import StepInput
from onceward_spec.recurring.commands import Reply
from onceward_spec.recurring.lockstep import Boot


class LockstepClientPorts(ProcessContext):
    """Implements `ClientPorts`, starting from `state`."""

    def __init__(self, state: ClientState) -> None:
        self.memory = state

    def post(self, path: str, body: bytes) -> Awaitable[Response]:
        """Issue the call that posts `body` to the gateway's route at `path`."""
        return yield_call(calls.PostRequest(path, body))


class LockstepGatewayPorts(ProcessContext):
    """Implements `GatewayPorts`, starting from `state` and signing with `secret`."""

    def __init__(self, state: GatewayState, secret: bytes) -> None:
        self.memory = state
        self.secret = secret

    def read_owner(self, location: str) -> Awaitable[LocationOwner | None]:
        """Issue `location.owner` for `location`."""
        return yield_call(calls.ReadOwner(location))

    def send_envelope(self, envelope: Envelope) -> Awaitable[Reply]:
        """Issue the call that sends `envelope` over the bridge."""
        return yield_call(calls.SendEnvelope(envelope))

    def reply_to_form(self, answer: AnswerBody) -> Awaitable[None]:
        """Issue `form.reply` for `answer`."""
        call = calls.ReplyToForm(answer.location, answer.session, answer.form, answer.answer)
        return yield_call(call)

    def read_form(self, form: str) -> Awaitable[Form | None]:
        """Issue `form.read` for the form with the ID `form`."""
        return yield_call(calls.ReadForm(form))


class LockstepServicePorts(LockstepRecurringPorts):
    """Implements `ServicePorts` for the project and Location in `address`."""

    def __init__(self, boot: Boot, secret: bytes, address: tuple[str, str]) -> None:
        super().__init__(boot)
        self.secret = secret
        self.address = address

    def revalidate_principal(self, principal: Principal) -> Awaitable[bool]:
        """Issue the call that asks the gateway whether `principal` is still authorised."""
        return yield_call(calls.RevalidatePrincipal(principal))

    def read_form(self, form: str) -> Awaitable[Form | None]:
        """Issue `form.read` for the form with the ID `form`."""
        return yield_call(calls.ReadForm(form))

    def read_origin(self, session: str) -> Awaitable[SessionOrigin | None]:
        """Issue `session.origin` for `session`."""
        return yield_call(calls.ReadOrigin(session))


def start_gateway_procedure(
    ports: LockstepGatewayPorts, command: Request | calls.RevalidatePrincipal
) -> Procedure:
    """Return the gateway's procedure for `command`: a request, or the service's callback."""
    if isinstance(command, calls.RevalidatePrincipal):
        return revalidate_principal(ports, command.principal)
    return handle_request(ports, command)


def start_service_procedure(ports: LockstepServicePorts, command: Any) -> Procedure:
    """Return the service's procedure for `command`: a Job's wake, an envelope or a tool call."""
    if isinstance(command, WakeRequest):
        return create_procedure(ports, command)
    return handle_message(ports, command)


class ClientProcess(TaskHost[LockstepClientPorts]):
    """A client that starts from `state`. Its commands are user actions."""

    def __init__(self, state: ClientState) -> None:
        super().__init__(LockstepClientPorts(state))

    def _create_procedure(self, request: Any) -> Procedure:
        return handle_user_action(self.ports, request)

    def _handle_input(self, message: StepInput) -> None:
        raise ValueError(f"`message` is a {type(message).__name__}, which a client does not accept")


class GatewayProcess(TaskHost[LockstepGatewayPorts]):
    """A gateway called `process_name`, with permits for up to `max_schedule_count` schedules."""

    def __init__(self, process_name: str, secret: bytes, max_schedule_count: int) -> None:
        state = GatewayState(process_name, max_schedule_count)
        super().__init__(LockstepGatewayPorts(state, secret))

    def _create_procedure(self, request: Any) -> Procedure:
        return start_gateway_procedure(self.ports, request)

    def _handle_input(self, message: StepInput) -> None:
        assert isinstance(message, calls.AccessUpdate)
        self.ports.memory = replace(
            self.ports.memory, logins=message.logins, connections=message.connections
        )


class ServiceProcess(LockstepProcess):
    """A recurring service at `address`, which accepts envelopes that are signed with `secret`."""

    def __init__(self, secret: bytes, address: tuple[str, str]) -> None:
        self._secret = secret
        self._address = address
        super().__init__()

    def _create_ports(self, boot: Boot) -> LockstepRecurringPorts:
        return LockstepServicePorts(boot, self._secret, self._address)

    def _create_procedure(self, request: Any) -> Procedure:
        assert isinstance(self.ports, LockstepServicePorts)
        return start_service_procedure(self.ports, request)
