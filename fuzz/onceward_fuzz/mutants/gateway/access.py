"""Mutants of authentication, ownership checks, envelope verification and body validation."""

from typing import Any

from msgspec import structs

from onceward.gateway.decisions import envelope, principals
from onceward.gateway.decisions.refusals import RequestDeniedError
from onceward.gateway.ports import GatewayPorts, ServicePorts
from onceward.gateway.procedures import bridge, routes, service
from onceward.recurring.procedures.controls import commit_intent
from onceward_fuzz.mutants.gateway import register_gateway_mutant as register
from onceward_fuzz.targets.patching import Function
from onceward_spec.gateway.messages import Caller, ControlBody, EnvelopePayload, Request
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import LocationOwner, Logins, Principal
from onceward_spec.recurring.commands import ControlCommand


@register("loopback-is-trusted", GatewayRule.AUTHENTICATED, principals.authenticate_caller)
def trust_anonymous_caller(original: Function, caller: Caller, logins: Logins, now_ms: int) -> Any:
    """A local caller with no credentials is treated as the logged-in user."""
    if caller == Caller():
        caller = Caller(cookie=min(logins.cookies, default=None))
    return original(caller, logins, now_ms)


@register("devices-never-expire", GatewayRule.AUTHENTICATED, principals.is_authorised)
def ignore_device_expiry(original: Function, principal: Principal, logins: Logins, _: int) -> Any:
    """A device's revocation is checked, but its expiry is not."""
    return original(principal, logins, 0)


@register("cookie-works-over-remote", GatewayRule.PRINCIPALS_APART, principals.authenticate_caller)
def fall_back_to_cookie(original: Function, caller: Caller, *arguments: object) -> Any:
    """A request from an unknown device is authenticated by its cookie instead."""
    return original(caller, *arguments) or original(Caller(cookie=caller.cookie), *arguments)


@register("callback-ignores-the-kind", GatewayRule.PRINCIPALS_APART, routes.revalidate_principal)
async def ignore_principal_kind(
    original: Function, ports: GatewayPorts, principal: Principal
) -> Any:
    """The service's callback looks the principal's ID up among both cookies and devices."""
    is_cookie = await original(ports, Principal("cookie", principal.id))
    return is_cookie or await original(ports, Principal("device", principal.id))


@register("checked-at-the-door-only", GatewayRule.REVALIDATED, bridge.check_authorised)
def skip_second_login_check(_: Function, *arguments: object) -> None:
    """The gateway checks the login only when the request arrives."""


@register("signature-is-enough", GatewayRule.REVALIDATED, routes.revalidate_principal)
async def accept_any_signed_principal(_: Function, *arguments: object) -> bool:
    """The service's callback accepts every principal that the gateway has signed for."""
    return True


@register("unknown-owner-is-let-by", GatewayRule.OWNED_LOCATION, bridge.prove_ownership)
async def assume_default_owner(original: Function, ports: GatewayPorts, location: str) -> Any:
    """If the Location's owner cannot be read, the default project is assumed."""
    try:
        return await original(ports, location)
    except RequestDeniedError:
        return bridge.OwnedLocation(location, LocationOwner("", "project", "", "", "", "", ""))


@register("any-location-is-served", GatewayRule.OWNED_LOCATION, envelope.check_address)
def skip_address_check(_: Function, *arguments: object) -> None:
    """The service does not check which project and Location an envelope is for."""


@register("signature-is-not-compared", GatewayRule.SIGNED_BRIDGE, envelope.check_signature)
def skip_signature_check(_: Function, *arguments: object) -> None:
    """The service accepts any signature."""


@register("reads-may-be-stale", GatewayRule.SIGNED_BRIDGE, service.check_sender)
async def skip_proof_check_on_arrival(
    original: Function, ports: ServicePorts, payload: EnvelopePayload
) -> None:
    """Only a write checks the proof's age, so a read can be replayed at any time."""
    await original(ports, structs.replace(payload, issued_at=ports.now_ms))


@register("proof-stays-at-the-door", GatewayRule.SIGNED_BRIDGE, commit_intent)
async def skip_proof_check_in_write(
    original: Function, ports: ServicePorts, command: ControlCommand
) -> Any:
    """The proof's age is checked when the envelope arrives, but not inside the write."""
    return await original(ports, structs.replace(command, issued_at=None))


@register("control-takes-run-now", GatewayRule.BAD_REQUEST, routes.parse_control_body)
def accept_any_action_on_either_route(_: Function, request: Request) -> ControlBody:
    """/control and /run-now share one handler, which accepts any action."""
    return routes.parse_body(request, ControlBody)


@register("bodies-are-unbounded", GatewayRule.BAD_REQUEST, routes.parse_body)
def measure_stripped_body(original: Function, request: Request, body_type: type) -> Any:
    """The size limit is applied after white space is stripped, so padding is unbounded."""
    return original(structs.replace(request, body=request.body.strip()), body_type)
