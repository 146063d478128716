"""The environment of the `gateway` profile: clients, one gateway and one service on a network.

Each of the three is a lockstep process of the reference. This module gives a process one input,
turns the calls that it makes into network messages, and reports all of it to the monitors. The
gateway has no locks or timers, so all the output for one input is the work of a single request.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import json

from onceward.gateway.decisions.permits import GatewayState
from onceward.hosts.gateway import ClientProcess, GatewayProcess
from onceward_properties.gateway import events
from onceward_properties.gateway.actions import Setup
from onceward_properties.gateway.network import FAILURE, Network, NetworkCall, NetworkResult
from onceward_properties.gateway.service_environment import (
    LOCATION,
    PROJECT,
    SECRET,
    ServiceEnvironment,
)
from onceward_properties.simulator.environment import CallRejectedError
from onceward_properties.simulator.events import Event, FaultInjected, ProcessRestarted
from onceward_properties.simulator.fault_injector import get_operation_name
from onceward_spec.gateway import calls
from onceward_spec.gateway.messages import (
    Caller,
    ControlBody,
    Envelope,
    EnvelopePayload,
    Request,
    RequestBody,
    SnapshotBody,
    StatusBody,
)
from onceward_spec.gateway.state import ClientState, Connections, LocationOwner, Logins, Principal
from onceward_spec.protocol.lockstep import CallResultInput, CommandInput, StepInput
from onceward_spec.recurring.commands import Reply

ORIGINAL_OWNER = LocationOwner(
    "workspace", PROJECT, "/repo", "/repo/main", "checkout", "/disk/repo", "default"
)
MAX_MESSAGES_PER_STEP = 5_000
_BODY_TYPE_BY_PATH: dict[str, type[RequestBody]] = {
    "/control": ControlBody,
    "/run-now": ControlBody,
    "/status": StatusBody,
    "/snapshot": SnapshotBody,
}
# The service's other events are for the monitors of the recurring profile.
_FORWARDED_SERVICE_EVENTS = (
    FaultInjected,
    ProcessRestarted,
    events.RecordWriteIssued,
    events.ScheduleStored,
    events.MarksStored,
    events.FormAnswered,
)


@dataclass(frozen=True, slots=True, eq=False)
class OpenClient:
    """A client process that the user at `user_index` has opened on one schedule."""

    id: int
    user_index: int
    process: ClientProcess

    @property
    def state(self) -> ClientState:
        """The client's current state."""
        state: ClientState = self.process.ports.memory
        return state

    @property
    def address(self) -> str:
        """The client's name on the network."""
        return f"client-{self.id}"


class GatewayEnvironment:
    """Boots a gateway and a service as `setup` describes, and reports every event to `emit`."""

    def __init__(self, setup: Setup, emit: Callable[[Event], None]) -> None:
        self.emit = emit
        self.service = ServiceEnvironment(
            setup.few_records, self._handle_service_event, self._revalidate_principal
        )
        self.network = Network(self.service.fault_injector, emit, self.restart_gateway)
        self.gateway_now_ms = self.service.now
        self.logins = Logins(open_answers=setup.open_answers)
        self.connections = Connections(1, frozenset({1}))
        self.owner: LocationOwner | None = ORIGINAL_OWNER
        self.callers = [Caller(), Caller()]  # The credentials of each user.
        self._max_schedule_count = setup.max_schedule_count
        self._open_requests: dict[int, NetworkCall] = {}  # By request number.
        self.service.boot()
        self._boot_gateway()

    @property
    def gateway_state(self) -> GatewayState:
        """The gateway's current in-memory state."""
        state: GatewayState = self._gateway.ports.memory
        return state

    @property
    def is_quiescent(self) -> bool:
        """Whether neither the gateway nor the service has an open request or call."""
        return self.service.is_quiescent and not self._open_requests

    def allocate_id(self) -> int:
        """Return a number that is unique in this environment."""
        return self.service.allocate_id()

    def run_until_idle(self) -> None:
        """Process messages and service calls until only delayed ones remain."""
        for _ in range(MAX_MESSAGES_PER_STEP):
            self.service.run_until_idle()
            if not self.network.process_next_message():
                return
        raise AssertionError(f"one step has sent more than {MAX_MESSAGES_PER_STEP} messages")

    def publish_access(self) -> None:
        """Give the current logins, connections and owner to the gateway and the monitors."""
        self._gateway.send(calls.AccessUpdate(self.gateway_now_ms, self.logins, self.connections))
        self.emit(events.AccessChanged(self.logins, self.connections, self.owner))

    def reconnect(self, keep_old_open: bool = False) -> None:
        """Give the gateway a new connection, and close the others unless `keep_old_open`."""
        connection = self.allocate_id() + 1  # The first connection is number 1.
        still_open = self.connections.live if keep_old_open else frozenset()
        self.connections = Connections(connection, still_open | {connection})
        self.publish_access()

    def restart_gateway(self) -> None:
        """Kill the gateway, and boot a new one."""
        self.network.drop_process("gateway")
        self._open_requests.clear()
        self.emit(events.GatewayRestarted())
        self._boot_gateway()

    def open_client(self, user_index: int, schedule_id: str) -> OpenClient:
        """Start a client on `schedule_id` for the user at `user_index`."""
        process = ClientProcess(ClientState(LOCATION, schedule_id))
        return OpenClient(self.allocate_id(), user_index, process)

    def close_client(self, client: OpenClient) -> None:
        """Kill `client`. The requests that it has sent stay in transit."""
        self.network.drop_process(client.address)
        self.emit(events.ClientClosed(client.id))

    def start_user_action(self, client: OpenClient, user_action: calls.UserAction) -> None:
        """Give `user_action` to `client`."""
        action_number = self.allocate_id()
        self.emit(events.UserActionStarted(client.id, action_number, user_action))
        self._step_client(client, action_number, CommandInput(0, action_number, user_action))

    def post_request(
        self,
        request: Request,
        body: RequestBody | None,
        on_result: Callable[[NetworkResult], None] | None = None,
        sender: str = "user",
    ) -> None:
        """Send `request` from `sender` to the gateway. `body` is None if it is malformed."""
        operation = f"route.{request.path.removeprefix('/')}"
        serve = partial(self._start_request, request, body)
        self.network.send(NetworkCall(operation, sender, "gateway", serve, on_result))

    def deliver_envelope(
        self,
        envelope: Envelope,
        payload: EnvelopePayload,
        flaw: events.EnvelopeFlaw | None = None,
        network_call: NetworkCall | None = None,
    ) -> None:
        """Give the service `envelope` (`payload` with `flaw`), and reply to `network_call`."""
        envelope_number = self.allocate_id()
        self.emit(events.EnvelopeDelivered(envelope_number, payload, flaw))
        on_reply = partial(self._finish_envelope, envelope_number, network_call)
        self.service.send_command(envelope_number, envelope, on_reply, self.service.hosts[0])

    def _boot_gateway(self) -> None:
        process_name = f"gateway-{self.allocate_id()}"
        self._gateway = GatewayProcess(process_name, SECRET, self._max_schedule_count)
        self.publish_access()

    def _handle_service_event(self, _: str | None, event: Event) -> None:
        if isinstance(event, _FORWARDED_SERVICE_EVENTS):
            self.emit(event)
        if isinstance(event, ProcessRestarted):
            self.network.drop_process("service")
            self.reconnect()

    def _step_client(self, client: OpenClient, action_number: int, message: StepInput) -> None:
        """Give `message` to `client`, and send its calls to the gateway."""
        previous_state = client.state
        output = client.process.send(message)
        if client.state is not previous_state:
            self.emit(events.ClientStateChanged(client.id, previous_state, client.state))
        for call_request in output.calls or ():
            post: calls.PostRequest = call_request.call
            body = json.decode(post.body, type=_BODY_TYPE_BY_PATH[post.path])
            self.emit(events.ClientPosted(client.id, action_number, body))
            on_result = partial(self._resume_client, client, action_number, call_request.id, body)
            request = Request(post.path, self.callers[client.user_index], post.body)
            self.post_request(request, body, on_result, client.address)
        for finished in output.done or ():
            self.emit(events.UserActionFinished(client.id, action_number, finished.reply))

    def _resume_client(
        self,
        client: OpenClient,
        action_number: int,
        call_id: int,
        body: RequestBody,
        result: NetworkResult,
    ) -> None:
        self.emit(events.ClientGotResponse(client.id, action_number, body, result.value))
        self._step_client(client, action_number, _build_result_input(0, call_id, result))

    def _start_request(
        self, request: Request, body: RequestBody | None, network_call: NetworkCall
    ) -> None:
        request_number = self.allocate_id()
        self._open_requests[request_number] = network_call
        self.emit(events.RequestArrived(request_number, request, body))
        message = CommandInput(self.gateway_now_ms, request_number, request)
        self._step_gateway(request_number, message)

    def _step_gateway(self, request_number: int, message: StepInput) -> None:
        """Give `message` to the gateway, and send the calls and the response that it outputs."""
        before = self.gateway_state
        output = self._gateway.send(message)
        after = self.gateway_state
        if (after.permits, after.pending_deletions) != (before.permits, before.pending_deletions):
            change = events.PermitTableChanged(
                request_number,
                before.permits,
                after.permits,
                before.pending_deletions,
                after.pending_deletions,
            )
            self.emit(change)
        for call_request in output.calls or ():
            self._send_gateway_call(request_number, call_request.id, call_request.call)
        for finished in output.done or ():
            self.emit(events.ResponseSent(request_number, finished.reply))
            network_call = self._open_requests.pop(request_number)
            self.network.reply(network_call, NetworkResult(finished.reply))

    def _send_gateway_call(self, request_number: int, call_id: int, call: Any) -> None:
        observed_call: events.GatewayCall = call
        operation = get_operation_name(call)
        callee = "disk" if isinstance(call, calls.ReadOwner) else "service"
        serve = partial(self._serve_runtime_call, request_number, call)
        if isinstance(call, calls.SendEnvelope):
            observed_call = payload = json.decode(call.envelope.body, type=EnvelopePayload)
            operation = f"bridge.{get_operation_name(payload.command)}"
            serve = partial(self.deliver_envelope, call.envelope, payload, None)
        elif isinstance(call, calls.ReadForm):
            operation = "form.reread"  # So that a fault can tell it from the service's own read.
        self.emit(events.GatewayCallIssued(request_number, observed_call))
        on_result = partial(self._resume_gateway, request_number, call_id, observed_call)
        self.network.send(NetworkCall(operation, "gateway", callee, serve, on_result))

    def _resume_gateway(
        self, request_number: int, call_id: int, call: events.GatewayCall, result: NetworkResult
    ) -> None:
        self.emit(events.GatewayCallReturned(request_number, call, *result))
        message = _build_result_input(self.gateway_now_ms, call_id, result)
        self._step_gateway(request_number, message)

    def _serve_runtime_call(
        self, request_number: int, call: Any, network_call: NetworkCall
    ) -> None:
        """Reply to `network_call` with the result of `call`, which is about an owner or a form."""
        if isinstance(call, calls.ReadOwner):
            result = NetworkResult(self.owner)
        elif isinstance(call, calls.ReadForm):
            result = NetworkResult(self.service.forms.get(call.form))
        else:
            result = self._reply_to_form(request_number, call)
        self.network.reply(network_call, result)

    def _reply_to_form(self, request_number: int, call: calls.ReplyToForm) -> NetworkResult:
        if self.service.forms[call.form].session != call.session:
            return FAILURE
        try:
            self.service.answer_form(call.form, call.answer, request_number)
        except CallRejectedError:
            return FAILURE
        return NetworkResult(None)

    def _finish_envelope(
        self, envelope_number: int, network_call: NetworkCall | None, reply: Reply
    ) -> None:
        self.emit(events.EnvelopeHandled(envelope_number, reply))
        if network_call is not None:
            self.network.reply(network_call, NetworkResult(reply))

    def _revalidate_principal(self, principal: Principal) -> bool:
        command = CommandInput(self.gateway_now_ms, 0, calls.RevalidatePrincipal(principal))
        [finished] = self._gateway.send(command).done or ()
        return bool(finished.reply)


def _build_result_input(now_ms: int, call_id: int, result: NetworkResult) -> CallResultInput:
    return CallResultInput(
        now_ms, call_id, result.value, "unavailable" if result.has_failed else None
    )
