"""Mutants of the client."""

from dataclasses import replace
from typing import Any

from onceward.gateway.decisions import client_state
from onceward.gateway.ports import ClientPorts
from onceward.gateway.procedures import client
from onceward_fuzz.mutants.gateway import register_gateway_mutant as register
from onceward_fuzz.targets.patching import Function
from onceward_spec.gateway.messages import Response
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import ClientState, Hold, Intent
from onceward_spec.recurring.commands import RequestStatus


@register("error-clears-the-request", GatewayRule.KEEPS_IDENTITY, client_state.apply_response)
def release_on_lost_response(
    original: Function, state: ClientState, intent: Intent, response: Response | None
) -> Any:
    """After a lost response, the client shows an error and enables its controls again."""
    if response is None:
        return replace(state, holds=tuple(hold for hold in state.holds if hold.intent != intent))
    return original(state, intent, response)


@register("holds-disable-nothing", GatewayRule.KEEPS_IDENTITY, client_state.get_enabled_actions)
def ignore_holds(original: Function, state: ClientState) -> Any:
    """The snapshot alone decides which controls are enabled."""
    return original(replace(state, holds=()))


@register("every-release-is-done", GatewayRule.CLIENT_SHOWS, client_state.release_hold)
def show_every_release_as_done(original: Function, state: ClientState, hold: Hold, _: str) -> Any:
    """A request that had no effect is shown as done."""
    return original(state, hold, "done")


@register("refresh-resends", GatewayRule.NEVER_RESENDS, client.refresh_state)
async def resend_on_refresh(original: Function, ports: ClientPorts) -> None:
    """A refresh resends each unresolved request, on the grounds that requests are idempotent."""
    for hold in ports.memory.holds:
        if not (hold.sending or hold.recorded):
            await client.send_control(ports, Hold(hold.intent, f"{hold.attempt}-again"))
    await original(ports)


@register("any-refusal-releases", GatewayRule.FIRST_ATTEMPT_ONLY, client_state.proves_no_effect)
def trust_refusal_of_resend(original: Function, hold: Hold, response: Response) -> Any:
    """The refusal of a resend releases the request, as that of a first attempt does."""
    return original(replace(hold, attempt=hold.intent.request), response)


@register(
    "old-rejection-is-believed", GatewayRule.NO_EFFECT_IS_TRUE, client_state.apply_request_status
)
def trust_stale_rejection(
    original: Function, state: ClientState, hold_at_read: Hold, status: RequestStatus
) -> Any:
    """A rejection that was read before the latest resend releases the request."""
    current_hold = client_state.find_hold(state, hold_at_read.intent)
    return original(state, current_hold or hold_at_read, status)


@register(
    "any-hold-disables-everything", GatewayRule.CLIENT_OFFERS, client_state.get_enabled_actions
)
def disable_on_any_hold(original: Function, state: ClientState) -> Any:
    """An unknown start disables even the controls that would resolve it."""
    return () if state.holds else original(state)


@register("timeout-means-no-effect", GatewayRule.NO_EFFECT_IS_TRUE, client_state.apply_response)
def report_lost_response_as_no_effect(
    original: Function, state: ClientState, intent: Intent, response: Response | None
) -> Any:
    """A first attempt that gets no response is treated as if it had been refused."""
    return original(state, intent, response or Response(400))


@register("resend-gets-a-new-id", GatewayRule.KEEPS_IDENTITY, client_state.create_resend_hold)
def resend_as_new_request(original: Function, state: ClientState, attempt_id: str) -> Any:
    """A request with no known record is resent with a new request ID."""
    hold = original(state, attempt_id)
    if hold is None or hold.recorded:
        return hold
    return replace(hold, intent=replace(hold.intent, request=attempt_id))


@register("refused-request-is-held", GatewayRule.FIRST_ATTEMPT_ONLY, client_state.proves_no_effect)
def ignore_refusal_status(original: Function, hold: Hold, response: Response) -> Any:
    """Only a refusal with a code releases a request, so a 400 or a 401 leaves it held."""
    return response.code is not None and original(hold, response)


@register("refusal-skips-the-refresh", GatewayRule.FIRST_ATTEMPT_ONLY, client.refresh_state)
async def skip_refresh_after_refusal(original: Function, ports: ClientPorts) -> None:
    """The client assumes that a refused request changed nothing, and keeps its old snapshot."""
    released = ports.memory.released
    if ports.memory.holds or released is None or released[1] != "no-effect":
        await original(ports)


@register(
    "unknown-means-no-effect", GatewayRule.NO_EFFECT_IS_TRUE, client_state.apply_request_status
)
def treat_unknown_as_rejected(
    original: Function, state: ClientState, hold_at_read: Hold, status: RequestStatus
) -> Any:
    """A request with no record is shown as having had no effect, though it may still arrive."""
    if status.verdict == "unknown":
        status = RequestStatus("rejected", "control-conflict")
    return original(state, hold_at_read, status)
