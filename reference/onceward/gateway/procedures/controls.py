"""The gateway's /control, /run-now and /status routes.

A control acquires a permit, is prepared, and is sent to the service exactly once. A refusal during
preparation proves that this attempt sent nothing. After the send, only the service's record proves
anything, so the gateway reads the request's status unless the reply says that it is recorded.

Other requests run during each `await`, so `ports.memory` is read again after each one.
"""

from onceward.gateway.decisions import permits
from onceward.gateway.decisions.refusals import RequestDeniedError, build_refusal_response
from onceward.gateway.ports import GatewayPorts
from onceward.gateway.procedures.bridge import (
    OwnedLocation,
    build_payload,
    check_authorised,
    prove_ownership,
    send_command,
    send_payload,
)
from onceward_spec.gateway.messages import ControlBody, EnvelopePayload, Response
from onceward_spec.gateway.state import Intent, Permit, Principal
from onceward_spec.recurring.commands import ControlCommand, Reply, RequestStatus, StatusQuery

UNKNOWN_STATUS = RequestStatus("unknown")


async def handle_control(ports: GatewayPorts, principal: Principal, body: ControlBody) -> Response:
    """Send the control in `body` to the service for `principal`, and report its outcome."""
    permit = None
    try:
        ports.memory = permits.record_attempt(ports.memory, body)
        ports.memory, permit = permits.acquire_permit(ports.memory, body.intent, body.retry)
        payload = await prepare_dispatch(ports, principal, permit, body.retry)
    except RequestDeniedError as error:
        if permit is not None:
            ports.memory = permits.apply_permit_event(ports.memory, permit, "refused")
        return build_refusal_response(error, may_be_new=not body.retry)
    reply = await send_payload(ports, payload)
    ports.memory = permits.apply_permit_event(ports.memory, permit, "returned")
    return build_control_response(await resolve_reply(ports, principal, body.intent, reply))


async def prepare_dispatch(
    ports: GatewayPorts, principal: Principal, permit: Permit, is_retry: bool
) -> EnvelopePayload:
    """Run every check on the request of `permit`, put it in flight, and return what to send.

    The caller must send the result without waiting or refusing in between.
    """
    intent = permit.intent
    target = await prove_ownership(ports, intent.location)
    if is_retry:
        await check_partial(ports, principal, intent, target)
    partial_intents = set()
    for blocker in permits.get_blocking_intents(ports.memory, permit):
        if is_partial(await read_request_status(ports, principal, blocker, target)):
            partial_intents.add(blocker)
    check_authorised(ports, principal)
    now_ms = ports.now_ms
    ports.memory = permits.dispatch_permit(
        ports.memory, permit, target.owner, frozenset(partial_intents), now_ms
    )
    command = ControlCommand(
        intent.schedule, intent.request, intent.expected_revision, intent.action
    )
    return build_payload(principal, target, now_ms, command)


async def check_partial(
    ports: GatewayPorts, principal: Principal, intent: Intent, target: OwnedLocation
) -> None:
    """Raise `RequestDeniedError` unless a status read shows `intent` recorded and incomplete."""
    if not is_partial(await read_request_status(ports, principal, intent, target)):
        raise RequestDeniedError("no-retry")


async def resolve_reply(
    ports: GatewayPorts, principal: Principal, intent: Intent, reply: Reply
) -> RequestStatus:
    """Return the status of `intent`, given the service's `reply` to it.

    A refusal proves no more than a lost reply does: it may be transient, or a duplicate of the
    envelope may have been applied. Both lead to a status read.
    """
    if reply.outcome not in ("completed", "partial"):
        return await read_request_status(ports, principal, intent)
    status = RequestStatus("committed", complete=reply.outcome == "completed")
    ports.memory = permits.record_request_status(ports.memory, intent, status)
    return status


async def read_request_status(
    ports: GatewayPorts, principal: Principal, intent: Intent, target: OwnedLocation | None = None
) -> RequestStatus:
    """Read the status of `intent`, and release the permits that it resolves. Nothing is resent.

    `target` is a Location whose owner this request has already proved. Any failure gives
    `UNKNOWN_STATUS`.
    """
    if rejection := permits.find_rejection(ports.memory, intent):
        return rejection
    try:
        if target is None or target.location != intent.location:
            target = await prove_ownership(ports, intent.location)
        connection = ports.memory.connections.current
        permit = permits.find_dispatched_permit(ports.memory, intent)
        permits.check_same_service(permit, connection, target.owner)
        proof = permits.get_expired_proof(permit, ports.now_ms)
        query = StatusQuery(
            intent.schedule, intent.request, intent.expected_revision, intent.action, proof
        )
        reply = await send_command(ports, principal, target, query)
        # A resend may have been dispatched, on another connection, during the read.
        permit = permits.find_dispatched_permit(ports.memory, intent)
        permits.check_same_service(permit, connection, target.owner)
    except RequestDeniedError:
        return UNKNOWN_STATUS
    status = reply.fate or UNKNOWN_STATUS
    if status.verdict == "rejected" and connection != ports.memory.connections.current:
        # A retirement is kept in the service's memory, and a new connection may mean a restart.
        return UNKNOWN_STATUS
    ports.memory = permits.record_request_status(ports.memory, intent, status)
    return status


def is_partial(status: RequestStatus) -> bool:
    """Return whether `status` is recorded and incomplete."""
    return status.verdict == "committed" and not status.complete


def build_control_response(status: RequestStatus) -> Response:
    """Return the response to a dispatched control whose latest known status is `status`."""
    if status.verdict == "committed":
        return Response(200 if status.complete else 202, fate=status)
    if status.verdict == "rejected":
        return build_refusal_response(RequestDeniedError(permits.get_rejection_cause(status)))
    return build_refusal_response(RequestDeniedError("uncertain"))
