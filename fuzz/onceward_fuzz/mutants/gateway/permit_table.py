"""Mutants of the permit table and of pending deletions."""

from dataclasses import replace
from typing import Any

from onceward.gateway.decisions import deletions, permits
from onceward.gateway.decisions.permits import GatewayState, PermitEvent
from onceward.gateway.procedures import controls
from onceward_fuzz.mutants.gateway import register_gateway_mutant as register
from onceward_fuzz.targets.patching import Function
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Intent, LocationOwner, Permit
from onceward_spec.recurring.commands import RequestStatus


@register("partial-pause-is-superseded", GatewayRule.ONE_HOLDER, permits.may_supersede)
def supersede_any_action(original: Function, intent: Intent, older: Permit) -> Any:
    """Any recorded control may be superseded, including a partial Pause."""
    return original(intent, replace(older, intent=replace(older.intent, action="play")))


@register("preparing-permits-do-not-count", GatewayRule.ONE_HOLDER, permits.get_conflicting_permits)
def ignore_active_permits(original: Function, state: GatewayState, permit: Permit) -> Any:
    """Only an uncertain or partial permit conflicts, so two controls can be in flight at once."""
    return [older for older in original(state, permit) if permits.is_idle(older)]


@register("uncertain-start-is-superseded", GatewayRule.SUPERSEDING, permits.is_proven_partial)
def supersede_without_proof(_: Function, *arguments: object) -> bool:
    """A start is superseded whether or not it has a record."""
    return True


@register("superseded-under-any-owner", GatewayRule.SUPERSEDING, permits.is_proven_partial)
def supersede_under_any_owner(
    original: Function, permit: Permit, _: LocationOwner, partial_intents: frozenset[Intent]
) -> Any:
    """A start is superseded after a fresh read, but the Location's owner is not compared."""
    return original(permit, permit.owner, partial_intents)


@register("permit-ends-with-the-call", GatewayRule.PERMIT_KEPT, permits.apply_permit_event)
def release_when_call_returns(
    original: Function, state: GatewayState, permit: Permit, event: PermitEvent
) -> Any:
    """The permit is released in a `finally` block, whatever the bridge call returned."""
    return original(state, permit, "finished" if event == "returned" else event)


@register("recorded-releases", GatewayRule.PERMIT_KEPT, permits.is_finished)
def release_when_recorded(original: Function, intent: Intent, status: RequestStatus) -> Any:
    """The permit of a partial control is released."""
    return status.verdict == "committed" or original(intent, status)


@register("no-effect-clears-the-schedule", GatewayRule.RESTORED, permits.record_request_status)
def release_superseded_on_rejection(
    original: Function, state: GatewayState, intent: Intent, status: RequestStatus
) -> Any:
    """Rejecting a superseding control also releases the permit that it superseded."""
    if status.verdict == "rejected" and (permit := permits.find_dispatched_permit(state, intent)):
        for older in permits.get_conflicting_permits(state, permit):
            state = permits.apply_permit_event(state, older, "replaced")
    return original(state, intent, status)


@register("superseded-permit-stays", GatewayRule.SUPERSEDED_RETIRED, permits.retire_superseded)
def keep_superseded_permit(_: Function, state: GatewayState, permit: Permit) -> GatewayState:
    """A superseded permit is kept until its own client reads its status."""
    return state


@register("failed-preparation-leaks", GatewayRule.NO_ORPHAN, permits.apply_permit_event)
def leak_refused_permit(
    original: Function, state: GatewayState, permit: Permit, event: PermitEvent
) -> Any:
    """An early return skips the release of a refused request's permit."""
    return state if event == "refused" else original(state, permit, event)


@register("evicted-request-is-held-for-ever", GatewayRule.PERMITS_DRAIN, permits.is_forgotten)
def keep_evicted_request(_: Function, *arguments: object) -> bool:
    """A request whose record was evicted reads as unknown, and is never released."""
    return False


@register("table-has-no-bound", GatewayRule.TABLE_BOUND, permits.is_table_full)
def ignore_table_capacity(_: Function, *arguments: object) -> bool:
    """The permit table is never full."""
    return False


@register("deletion-waits-for-calls-only", GatewayRule.DELETION_WAITS, deletions.may_delete)
def delete_despite_idle_permits(original: Function, state: GatewayState, *arguments: str) -> Any:
    """A deletion waits for controls that are in flight, but not for uncertain ones."""
    active_permits = tuple(permit for permit in state.permits if not permits.is_idle(permit))
    return original(replace(state, permits=active_permits), *arguments)


@register("deletion-holds-nothing-back", GatewayRule.DELETION_WAITS, permits.check_not_deleting)
def skip_deletion_check(_: Function, *arguments: object) -> None:
    """New permits are issued while a deletion waits."""


@register("any-keep-ends-every-deletion", GatewayRule.DELETION_WAITS, deletions.remove_deletion)
def end_every_deletion(original: Function, *arguments: object) -> Any:
    """Deletions have no ID, so the delayed cancellation of one also ends the next."""
    return replace(original(*arguments), pending_deletions=frozenset())


@register("retry-is-believed", GatewayRule.EXACT_RETRY, controls.check_partial)
async def skip_status_read_before_retry(_: Function, *arguments: object) -> None:
    """The gateway trusts the client's claim that a request is partial."""


@register("retry-takes-the-permit-over", GatewayRule.EXACT_RETRY, permits.acquire_permit)
def release_original_on_arrival(original: Function, *arguments: object) -> Any:
    """A retry releases the original permit when it arrives, so a refused retry leaves none."""
    state, permit = original(*arguments)
    if original_permit := permits.find_dispatched_permit(state, permit.intent):
        state = permits.apply_permit_event(state, original_permit, "replaced")
    return state, permit


@register("any-connection-will-do", GatewayRule.REPLACED_CONNECTION, permits.check_same_service)
def skip_owner_comparison(_: Function, *arguments: object) -> None:
    """The Location's owner is not compared after a reconnect."""


@register(
    "open-connection-is-abandoned", GatewayRule.REPLACED_CONNECTION, permits.check_retry_allowed
)
def ignore_open_connections(original: Function, state: GatewayState, *arguments: object) -> None:
    """A retry uses the new connection while the original's connection is still open."""
    connections = replace(state.connections, live=frozenset())
    original(replace(state, connections=connections), *arguments)
