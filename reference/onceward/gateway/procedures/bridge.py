"""The gateway's end of the bridge: the checks that precede each call to the service."""

from typing import NamedTuple

from onceward.gateway.decisions.envelope import sign_envelope
from onceward.gateway.decisions.principals import is_authorised
from onceward.gateway.decisions.refusals import RequestDeniedError
from onceward.gateway.ports import GatewayPorts
from onceward.ports import PortError
from onceward_spec.gateway.messages import BridgeCommand, EnvelopePayload
from onceward_spec.gateway.state import LocationOwner, Principal
from onceward_spec.recurring.commands import Reply


class OwnedLocation(NamedTuple):
    """A Location whose owner the current request has proved."""

    location: str
    owner: LocationOwner


async def prove_ownership(ports: GatewayPorts, location: str) -> OwnedLocation:
    """Read the owner of `location`, or raise `RequestDeniedError` if no owner can be read."""
    try:
        owner = await ports.read_owner(location)
    except PortError:
        owner = None
    if owner is None:
        raise RequestDeniedError("not-owned")
    return OwnedLocation(location, owner)


def check_authorised(ports: GatewayPorts, principal: Principal) -> None:
    """Raise `RequestDeniedError` unless `principal` is authorised now.

    A login can end during any `await`, so call this after the last one before an effect.
    """
    if not is_authorised(principal, ports.memory.logins, ports.now_ms):
        raise RequestDeniedError("unauthenticated")


def check_connected(ports: GatewayPorts) -> None:
    """Raise `RequestDeniedError` unless the gateway has a connection to the service."""
    if ports.memory.connections.current is None:
        raise RequestDeniedError("no-connection")


async def send_command(
    ports: GatewayPorts, principal: Principal, target: OwnedLocation, command: BridgeCommand
) -> Reply:
    """Send `command` to the service at `target` for `principal`, and return the reply.

    `RequestDeniedError` means that nothing was sent.
    """
    check_authorised(ports, principal)
    check_connected(ports)
    return await send_payload(ports, build_payload(principal, target, ports.now_ms, command))


def build_payload(
    principal: Principal, target: OwnedLocation, issued_at: int, command: BridgeCommand
) -> EnvelopePayload:
    """Return the payload that sends `command` to `target` for `principal`, dated `issued_at`."""
    return EnvelopePayload(target.owner.project, target.location, principal, issued_at, command)


async def send_payload(ports: GatewayPorts, payload: EnvelopePayload) -> Reply:
    """Sign and send `payload`. If the call fails, return a reply with the outcome `unknown`."""
    try:
        return await ports.send_envelope(sign_envelope(payload, ports.secret))
    except PortError as error:
        return Reply("unknown", detail=error.code)
