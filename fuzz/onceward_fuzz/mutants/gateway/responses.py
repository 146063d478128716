"""Mutants of what the gateway does with a control, and of what it reports about the outcome."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from onceward.gateway.decisions import permits, refusals
from onceward.gateway.decisions.permits import GatewayState
from onceward.gateway.decisions.refusals import RequestDeniedError
from onceward.gateway.ports import GatewayPorts
from onceward.gateway.procedures import bridge, controls, routes
from onceward.ports import PortError
from onceward.recurring.decisions.controls import record_intent
from onceward.recurring.decisions.document import Schedule
from onceward.recurring.decisions.records import find_record
from onceward_fuzz.mutants.gateway import register_gateway_mutant as register
from onceward_fuzz.targets.patching import Function
from onceward_spec.gateway.messages import ControlBody, Request
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Intent, Permit
from onceward_spec.recurring.commands import ControlCommand, Reply, RequestStatus


@register("nothing-supersedes", GatewayRule.ROUTE_WORKS, permits.may_supersede)
def never_supersede(_: Function, *arguments: object) -> bool:
    """An unknown start blocks even the Pause that would resolve it."""
    return False


@register("retry-needs-a-permit", GatewayRule.ROUTE_WORKS, permits.check_retry_allowed)
def require_original_permit(
    original: Function, state: GatewayState, intent: Intent, originals: list[Permit]
) -> None:
    """A retry needs its original's permit, so a gateway restart strands a partial Pause."""
    if not originals:
        raise RequestDeniedError("no-retry")
    original(state, intent, originals)


@register("conflict-is-rebased", GatewayRule.AT_MOST_ONCE, record_intent)
def rebase_stale_control(
    original: Function, schedule: Schedule, command: ControlCommand, *arguments: Any
) -> Any:
    """To avoid a conflict, the service applies a stale control at the current revision."""
    if find_record(schedule, command.request) is None:
        command = structs.replace(command, expected_revision=schedule.revision)
    return original(schedule, command, *arguments)


@register("refusal-is-taken-as-proof", GatewayRule.NO_EFFECT_IS_TRUE, controls.resolve_reply)
async def report_unknown_as_rejected(original: Function, *arguments: object) -> Any:
    """A control whose bridge call fails is reported as a conflict."""
    status = await original(*arguments)
    return RequestStatus("rejected", "control-conflict") if status.verdict == "unknown" else status


@register("copies-are-welcome", GatewayRule.NO_EFFECT_IS_TRUE, permits.record_attempt)
def forget_attempts(_: Function, state: GatewayState, body: ControlBody) -> GatewayState:
    """A duplicate of a request that was refused as not dispatched is treated as new."""
    return state


@register("copy-outlives-a-401", GatewayRule.NO_EFFECT_IS_TRUE, routes.record_refused_attempt)
def forget_unauthenticated_attempts(_: Function, *arguments: object) -> None:
    """A device's request is refused while it is disconnected, and a duplicate is accepted later."""


@register(
    "rejections-are-left-to-the-service", GatewayRule.NO_EFFECT_IS_TRUE, permits.find_rejection
)
def forget_rejections(_: Function, *arguments: object) -> None:
    """The gateway does not remember rejections, although the service loses them in a restart."""


@register("partial-answers-200", GatewayRule.DONE_IS_TRUE, controls.build_control_response)
def report_partial_as_complete(original: Function, status: RequestStatus) -> Any:
    """Every recorded control is reported as complete."""
    return original(structs.replace(status, complete=True))


@register("retry-is-coded-too", GatewayRule.REFUSAL_CODES, refusals.build_refusal_response)
def always_add_code(original: Function, error: RequestDeniedError, may_be_new: bool = False) -> Any:
    """Every refusal before dispatch has the not-dispatched code, even that of a retry."""
    return original(error, may_be_new=True)


@register("every-obstacle-is-503", GatewayRule.REFUSAL_CODES, refusals.build_refusal_response)
def report_conflict_as_outage(original: Function, *arguments: object, **options: bool) -> Any:
    """A request that is blocked by another permit gets 503, as if the service were down."""
    response = original(*arguments, **options)
    if response.code == refusals.NOT_DISPATCHED:
        return structs.replace(response, status=503)
    return response


@register("proof-is-offered-at-once", GatewayRule.OWN_PROOF, permits.get_expired_proof)
def send_unexpired_proof(_: Function, permit: Permit | None, now_ms: int) -> Any:
    """Every status read carries the proof, so only the service's clock decides its expiry."""
    return permit and permit.issued_at


@register("unheld-request-gets-a-proof", GatewayRule.OWN_PROOF, permits.get_expired_proof)
def invent_expired_proof(original: Function, permit: Permit | None, now_ms: int) -> Any:
    """A request with no permit is assumed to have expired a minute ago."""
    return original(permit, now_ms) if permit else now_ms - 60_000


@register("every-commit-answers-202", GatewayRule.ANSWERS_AGREE, controls.build_control_response)
def never_respond_200(original: Function, status: RequestStatus) -> Any:
    """Every recorded control gets 202, and only the body says that it is complete."""
    response = original(status)
    return structs.replace(response, status=202) if response.status == 200 else response


@register("attempt-id-replaces-the-request-id", GatewayRule.AT_MOST_ONCE, routes.parse_control_body)
def forward_attempt_id(original: Function, request: Request) -> Any:
    """The gateway identifies a control by its attempt ID, so a resend looks like a new request."""
    body = original(request)
    return structs.replace(body, request=body.attempt)


@register("lost-reply-is-not-read", GatewayRule.ROUTE_WORKS, controls.resolve_reply)
async def skip_status_read_after_lost_reply(original: Function, *arguments: Any) -> Any:
    """After a failed bridge call, the gateway returns 502 without reading the request's status."""
    reply: Reply = arguments[-1]
    return controls.UNKNOWN_STATUS if reply.outcome == "unknown" else await original(*arguments)


@register("failed-owner-read-is-409", GatewayRule.REFUSAL_CODES, bridge.prove_ownership)
async def report_failed_read_as_conflict(_: Function, ports: GatewayPorts, location: str) -> Any:
    """If reading the owner fails, the Location is assumed to be in the middle of a deletion."""
    try:
        owner = await ports.read_owner(location)
    except PortError:
        raise RequestDeniedError("deleting") from None
    if owner is None:
        raise RequestDeniedError("not-owned")
    return bridge.OwnedLocation(location, owner)


@register("conflict-codes-are-merged", GatewayRule.REFUSAL_CODES, permits.get_rejection_cause)
def report_every_conflict_alike(_: Function, rejection: RequestStatus) -> str:
    """A revision conflict is reported with the code of a control conflict."""
    return "control-conflict"


@register("duplicate-is-applied-again", GatewayRule.AT_MOST_ONCE, record_intent)
def reapply_duplicate(
    original: Function, schedule: Schedule, command: ControlCommand, *arguments: Any
) -> Any:
    """A duplicate of a completed request replaces its record, and is applied a second time."""
    record = find_record(schedule, command.request)
    if record is not None and record.completed:
        other_records = tuple(other for other in schedule.controls if other is not record)
        schedule = replace(schedule, controls=other_records)
        command = structs.replace(command, expected_revision=schedule.revision)
    return original(schedule, command, *arguments)
