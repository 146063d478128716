"""The tables of docs/gateway.md, rendered from the reference's own."""

from typing import get_args

from docgen.markdown import format_table
from onceward.gateway.decisions.client_state import proves_no_effect
from onceward.gateway.decisions.permits import PERMIT_EVENT_DESCRIPTIONS, PERMIT_TRANSITIONS
from onceward.gateway.decisions.refusals import REFUSALS
from onceward_spec.gateway.messages import Response
from onceward_spec.gateway.state import Hold, Intent, PermitPhase


def render_refusals() -> str:
    """Return a table of every refusal, with the client's reaction to it."""
    first_attempt = Hold(Intent("location", "schedule", "request", 0, "play"), attempt="request")
    rows = []
    for status, code, description in REFUSALS.values():
        is_released = proves_no_effect(first_attempt, Response(status, code))
        reaction = "releases the request" if is_released else "reads its status"
        rows.append((description, str(status), f"`{code}`" if code else "", reaction))
    return format_table(("Cause", "Status", "Code", "After a first attempt, the client"), rows)


def render_permit_transitions() -> str:
    """Return a table of the next phase of a permit, for each event and each current phase."""
    phases = get_args(PermitPhase)
    cells = {key: next_phase or "**released**" for key, next_phase in PERMIT_TRANSITIONS.items()}
    rows = (
        (description, *(cells.get((phase, event), "") for phase in phases))
        for event, description in PERMIT_EVENT_DESCRIPTIONS.items()
    )
    return format_table(("Event", *phases), rows)
