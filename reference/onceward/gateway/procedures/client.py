"""The client's response to each user action. Only a user action ever sends a control."""

from dataclasses import asdict

from msgspec import json

from onceward.gateway.decisions import client_state
from onceward.gateway.ports import ClientPorts
from onceward.ports import PortError
from onceward_spec.gateway.calls import UserAction, UserRefresh, UserSubmit
from onceward_spec.gateway.messages import (
    ControlBody,
    RequestBody,
    Response,
    SnapshotBody,
    StatusBody,
)
from onceward_spec.gateway.state import Hold


async def handle_user_action(ports: ClientPorts, user_action: UserAction) -> bool:
    """Apply `user_action` to `ports.memory`, and return whether it was enabled."""
    if not isinstance(user_action, UserRefresh):
        if isinstance(user_action, UserSubmit):
            hold = client_state.create_hold(ports.memory, user_action.action, user_action.id)
        else:
            hold = client_state.create_resend_hold(ports.memory, user_action.id)
        if hold is None:
            return False
        await send_control(ports, hold)
    await refresh_state(ports)
    return True


async def send_control(ports: ClientPorts, hold: Hold) -> None:
    """Store `hold`, post its request to the gateway, and apply the response."""
    ports.memory = client_state.store_hold(ports.memory, hold)
    path = "/run-now" if hold.intent.action == "run-now" else "/control"
    body = ControlBody(**asdict(hold.intent), attempt=hold.attempt, retry=hold.recorded)
    response = await post_body(ports, path, body)
    ports.memory = client_state.apply_response(ports.memory, hold.intent, response)


async def refresh_state(ports: ClientPorts) -> None:
    """Read the status of every held request, newest first, and then read a snapshot."""
    for hold in reversed(ports.memory.holds):
        # The user may have resent this request while an earlier read was in flight.
        current_hold = client_state.find_hold(ports.memory, hold.intent)
        await read_hold_status(ports, current_hold or hold)
    body = SnapshotBody(ports.memory.location, ports.memory.schedule)
    response = await post_body(ports, "/snapshot", body)
    if response is not None and response.snapshot is not None:
        ports.memory = client_state.apply_snapshot(ports.memory, response.snapshot)


async def read_hold_status(ports: ClientPorts, hold: Hold) -> None:
    """Read the status of the request in `hold`, and apply it."""
    response = await post_body(ports, "/status", StatusBody(**asdict(hold.intent)))
    if response is not None and response.fate is not None:
        ports.memory = client_state.apply_request_status(ports.memory, hold, response.fate)


async def post_body(ports: ClientPorts, path: str, body: RequestBody) -> Response | None:
    """Post `body` to the gateway's route at `path`. Return None if no response arrives."""
    try:
        return await ports.post(path, json.encode(body))
    except PortError:
        return None
