"""The service's entry point. Users' commands come over the bridge, and agents' as tool calls."""

from msgspec.structs import replace

from onceward.errors import CommandRefusedError
from onceward.gateway.decisions.envelope import check_address, verify_envelope
from onceward.gateway.decisions.marks import FormMarks, apply_mark_command, get_gate_denial_reason
from onceward.gateway.ports import ServicePorts
from onceward.recurring.decisions.journal import HumanDecision, record_decision
from onceward.recurring.decisions.request_status import check_proof
from onceward.recurring.procedures.commands import convert_errors_to_reply, handle_command
from onceward.recurring.procedures.tools import find_mission, update_journal
from onceward_spec.gateway.messages import (
    HUMAN_DECISION_REQUIRED,
    DecideCall,
    Envelope,
    EnvelopePayload,
    MarkCommand,
    RelayedRequest,
)
from onceward_spec.recurring.commands import (
    Command,
    ControlCommand,
    DelegateToolCall,
    EditCommand,
    InspectToolCall,
    Reply,
    ReportToolCall,
    UnknownToolCall,
)


async def handle_message(ports: ServicePorts, message: Envelope | DecideCall | Command) -> Reply:
    """Handle `message`, which is an envelope or a tool call. Any other command is refused."""
    if isinstance(message, Envelope):
        return await convert_errors_to_reply(handle_envelope(ports, message))
    if isinstance(message, DecideCall):
        return await convert_errors_to_reply(handle_decide(ports, message))
    if isinstance(message, ReportToolCall | InspectToolCall | DelegateToolCall | UnknownToolCall):
        return await handle_command(ports, message)
    return Reply("refused", "invalid", "a user's command must come over the bridge")


async def handle_envelope(ports: ServicePorts, envelope: Envelope) -> Reply | None:
    """Verify `envelope`, and run its command. None means that the command completed."""
    payload = verify_envelope(envelope, ports.secret)
    await check_sender(ports, payload)
    command = payload.command
    if isinstance(command, RelayedRequest):
        raise CommandRefusedError("not-found", f"this service has no route {command.path!r}")
    if isinstance(command, MarkCommand):
        await write_mark(ports, command)
        return None
    if isinstance(command, ControlCommand | EditCommand):
        # The proof's age is checked again inside the transaction that records the command.
        command = replace(command, issued_at=payload.issued_at)
    return await handle_command(ports, command)


async def check_sender(ports: ServicePorts, payload: EnvelopePayload) -> None:
    """Raise unless `payload` is for this service, is fresh, and has an authorised principal."""
    check_address(payload, ports.address)
    check_proof(payload.issued_at, ports.now_ms)
    if not await ports.revalidate_principal(payload.principal):
        detail = f"the envelope's {payload.principal.kind} principal is no longer authorised"
        raise CommandRefusedError("invalid", detail)


async def write_mark(ports: ServicePorts, command: MarkCommand) -> None:
    """Apply `command` to the stored marks of its form."""
    if command.step == "prepare":
        await check_mission_form(ports, command)
    await ports.store.transact(
        get_marks_key(command.session, command.form),
        FormMarks,
        lambda marks: apply_mark_command(marks or FormMarks(), command, ports.now_ms),
    )


async def check_mission_form(ports: ServicePorts, command: MarkCommand) -> None:
    """Raise unless the session in `command` belongs to a mission, and has opened the form."""
    await find_mission(ports, command.session)
    form = await ports.read_form(command.form)
    if form is None or form.session != command.session:
        detail = f"session {command.session!r} has no form {command.form!r}"
        raise CommandRefusedError("not-found", detail)


async def handle_decide(ports: ServicePorts, call: DecideCall) -> None:
    """Check `call` against the human gate, and record the decision in the caller's journal."""
    origin = await ports.read_origin(call.child)
    form = await ports.read_form(call.form)
    marks = await ports.store.get(get_marks_key(call.child, call.form), FormMarks) or FormMarks()
    if reason := get_gate_denial_reason(call, origin, form, marks):
        raise CommandRefusedError("invalid", f"{HUMAN_DECISION_REQUIRED} ({reason})")
    mission = await find_mission(ports, call.session)
    decision = HumanDecision(call.form, (form and form.answer) or "")
    await update_journal(
        ports, mission.journal_key, lambda journal: record_decision(journal, decision)
    )


def get_marks_key(session_id: str, form_id: str) -> str:
    """Return the store key of the marks of the form `form_id` in the session `session_id`."""
    return f"human-marks-v1/{session_id}/{form_id}"
