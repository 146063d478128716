"""The gateway's entry point, which authenticates, parses and routes each request."""

from contextlib import suppress

from msgspec import DecodeError, json

from onceward.gateway.decisions.permits import check_not_deleting, record_attempt
from onceward.gateway.decisions.principals import authenticate_caller, is_authorised
from onceward.gateway.decisions.refusals import (
    RefusalCause,
    RequestDeniedError,
    build_refusal_response,
)
from onceward.gateway.ports import GatewayPorts
from onceward.gateway.procedures.answers import handle_answer
from onceward.gateway.procedures.bridge import prove_ownership, send_command
from onceward.gateway.procedures.controls import handle_control, read_request_status
from onceward.gateway.procedures.deletion import begin_deletion, end_deletion
from onceward_spec.gateway.messages import (
    MAX_BODY_BYTES,
    AnswerBody,
    ControlBody,
    CreateBody,
    DeletionBody,
    EditBody,
    Request,
    Response,
    SnapshotBody,
    StatusBody,
)
from onceward_spec.gateway.state import Principal
from onceward_spec.recurring.commands import CreateCommand, EditCommand, SnapshotQuery

MAX_DECODE_ERROR_LENGTH = 200


async def handle_request(ports: GatewayPorts, request: Request) -> Response:
    """Authenticate and serve `request`. A refusal is returned as a response, never raised."""
    principal = authenticate_caller(request.caller, ports.memory.logins, ports.now_ms)
    try:
        if request.path == "/answer" and (principal or ports.memory.logins.open_answers):
            return await handle_answer(ports, principal, parse_body(request, AnswerBody))
        if principal is None:
            record_refused_attempt(ports, request)
            raise RequestDeniedError("unauthenticated")
        return await route_request(ports, principal, request)
    except RequestDeniedError as error:
        return build_refusal_response(error)


def record_refused_attempt(ports: GatewayPorts, request: Request) -> None:
    """Record the attempt in the unauthenticated `request`, if it came from a paired device.

    The device may reconnect at any moment, and a duplicate of `request` must then be refused too.
    """
    if any(device.id == request.caller.device for device in ports.memory.logins.devices):
        with suppress(RequestDeniedError):
            ports.memory = record_attempt(ports.memory, parse_control_body(request))


async def route_request(ports: GatewayPorts, principal: Principal, request: Request) -> Response:
    """Pass `request` from the authenticated `principal` to the handler of its path."""
    match request.path:
        case "/control" | "/run-now":
            return await handle_control(ports, principal, parse_control_body(request))
        case "/status":
            intent = parse_body(request, StatusBody).intent
            return Response(200, fate=await read_request_status(ports, principal, intent))
        case "/snapshot":
            return await handle_snapshot(ports, principal, parse_body(request, SnapshotBody))
        case "/create":
            create_body = parse_body(request, CreateBody)
            return await send_write(ports, principal, create_body.location, create_body.create)
        case "/edit":
            edit_body = parse_body(request, EditBody)
            return await send_write(ports, principal, edit_body.location, edit_body.edit)
        case "/delete":
            return await begin_deletion(ports, principal, parse_body(request, DeletionBody))
        case "/keep":
            return end_deletion(ports, parse_body(request, DeletionBody))
    raise RequestDeniedError("no-route")


async def revalidate_principal(ports: GatewayPorts, principal: Principal) -> bool:
    """Return whether `principal` is still authorised. The service asks this for each envelope."""
    return is_authorised(principal, ports.memory.logins, ports.now_ms)


async def handle_snapshot(
    ports: GatewayPorts, principal: Principal, body: SnapshotBody
) -> Response:
    """Return a response with the snapshot of the schedule that `body` names."""
    target = await prove_ownership(ports, body.location)
    reply = await send_command(ports, principal, target, SnapshotQuery(body.schedule))
    if reply.snapshot is None:
        cause: RefusalCause = "no-route" if reply.reason == "not-found" else "failed"
        raise RequestDeniedError(cause, reply.detail)
    return Response(200, snapshot=reply.snapshot)


async def send_write(
    ports: GatewayPorts, principal: Principal, location: str, command: CreateCommand | EditCommand
) -> Response:
    """Send the creation or edit `command` to the service at `location`.

    Neither needs a permit. A new schedule is paused, and an edit starts no Job and is ordered among
    the controls by its expected revision.
    """
    target = await prove_ownership(ports, location)
    check_not_deleting(ports.memory, location)
    reply = await send_command(ports, principal, target, command)
    if reply.outcome == "completed":
        return Response(200)
    if reply.outcome != "refused":
        raise RequestDeniedError("uncertain", reply.detail)
    raise RequestDeniedError("malformed" if reply.reason == "invalid" else "refused", reply.detail)


def parse_control_body(request: Request) -> ControlBody:
    """Parse the body of `request`. Run now is valid only on /run-now, and no other action is."""
    body = parse_body(request, ControlBody)
    if (body.action == "run-now") != (request.path == "/run-now"):
        detail = f"{request.path} does not accept the action {body.action}"
        raise RequestDeniedError("malformed", detail)
    return body


def parse_body[T](request: Request, body_type: type[T]) -> T:
    """Parse the body of `request` as `body_type`. Raises `RequestDeniedError` if it is invalid."""
    if len(request.body) > MAX_BODY_BYTES:
        detail = f"the body has {len(request.body)} bytes; the limit is {MAX_BODY_BYTES}"
        raise RequestDeniedError("malformed", detail)
    try:
        return json.decode(request.body, type=body_type)
    except (DecodeError, UnicodeError, RecursionError) as error:
        raise RequestDeniedError("malformed", str(error)[:MAX_DECODE_ERROR_LENGTH]) from None
