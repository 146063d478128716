"""The gateway's /answer route. A failure to mark an answer never prevents its delivery."""

from dataclasses import replace

from msgspec import structs

from onceward.gateway.decisions.principals import is_authorised
from onceward.gateway.decisions.refusals import RequestDeniedError
from onceward.gateway.ports import GatewayPorts
from onceward.gateway.procedures.bridge import (
    OwnedLocation,
    check_connected,
    prove_ownership,
    send_command,
)
from onceward.ports import PortError, capture_port_error
from onceward_spec.gateway.messages import AnswerBody, MarkCommand, Response
from onceward_spec.gateway.state import Principal


async def handle_answer(
    ports: GatewayPorts, principal: Principal | None, body: AnswerBody
) -> Response:
    """Forward the answer in `body`, with a mark if `principal` gave it in the user interface."""
    target = await prove_ownership(ports, body.location)
    if principal is not None and requests_mark(body):
        prepare = MarkCommand("prepare", body.session, body.form, allocate_attempt_id(ports))
        is_prepared = await send_mark_command(ports, principal, target, prepare)
        if is_prepared and is_authorised(principal, ports.memory.logins, ports.now_ms):
            return await forward_marked_answer(ports, principal, target, body, prepare)
    if await forward_answer(ports, body):
        return Response(200)
    raise RequestDeniedError("failed")


def requests_mark(body: AnswerBody) -> bool:
    """Return whether `body` says that a person chose the answer."""
    return body.human


def allocate_attempt_id(ports: GatewayPorts) -> str:
    """Return an attempt ID that no gateway process has used."""
    ports.memory = replace(ports.memory, last_serial=ports.memory.last_serial + 1)
    return f"{ports.memory.process_name}-{ports.memory.last_serial}"


async def forward_marked_answer(
    ports: GatewayPorts,
    principal: Principal,
    target: OwnedLocation,
    body: AnswerBody,
    prepare: MarkCommand,
) -> Response:
    """Forward the answer in `body`, then confirm or remove the mark that `prepare` has written."""
    if await forward_answer(ports, body):
        await send_mark_command(ports, principal, target, structs.replace(prepare, step="confirm"))
        return Response(200)
    if not await is_form_unanswered(ports, body.form):
        raise RequestDeniedError("uncertain")  # The mark stays pending, so the gate ignores it.
    await send_mark_command(ports, principal, target, structs.replace(prepare, step="remove"))
    raise RequestDeniedError("failed")


async def forward_answer(ports: GatewayPorts, body: AnswerBody) -> bool:
    """Give the answer in `body` to the runtime, and return whether it is known to be accepted."""
    check_connected(ports)
    return await capture_port_error(ports.reply_to_form(body)) is None


async def is_form_unanswered(ports: GatewayPorts, form_id: str) -> bool:
    """Return whether a read shows the form `form_id` still open. A failed read gives False."""
    try:
        form = await ports.read_form(form_id)
    except PortError:
        return False
    return form is not None and form.answer is None


async def send_mark_command(
    ports: GatewayPorts, principal: Principal, target: OwnedLocation, command: MarkCommand
) -> bool:
    """Send `command` to the service at `target`, and return whether it is known to be applied."""
    try:
        reply = await send_command(ports, principal, target, command)
    except RequestDeniedError:
        return False
    return reply.outcome == "completed"
