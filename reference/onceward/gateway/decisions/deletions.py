"""Pending deletions. A Location with one gets no new permit, so its existing permits can drain.

Each deletion has an ID, so that a delayed message can neither end another deletion nor restart
its own.
"""

from dataclasses import replace

from onceward.gateway.decisions.permits import MAX_REMEMBERED_IDS, GatewayState
from onceward.gateway.decisions.refusals import RequestDeniedError

MAX_PENDING_DELETIONS = 64


def add_deletion(state: GatewayState, location: str, deletion_id: str) -> GatewayState:
    """Return `state` with the deletion `deletion_id` of `location` pending.

    Raises `RequestDeniedError` if that deletion has already ended, or too many are pending.
    """
    if deletion_id in state.seen_ids:
        raise RequestDeniedError("duplicate")
    pending_deletions = state.pending_deletions | {(location, deletion_id)}
    if len(pending_deletions) > MAX_PENDING_DELETIONS:
        detail = f"{MAX_PENDING_DELETIONS} deletions are already pending, which is the limit"
        raise RequestDeniedError("deleting", detail)
    return replace(state, pending_deletions=pending_deletions)


def remove_deletion(state: GatewayState, location: str, deletion_id: str) -> GatewayState:
    """Return `state` after the deletion `deletion_id` of `location` is finished or cancelled."""
    return replace(
        state,
        pending_deletions=state.pending_deletions - {(location, deletion_id)},
        seen_ids=(*state.seen_ids, deletion_id)[-MAX_REMEMBERED_IDS:],
    )


def may_delete(state: GatewayState, location: str, deletion_id: str) -> bool:
    """Return whether the deletion `deletion_id` is pending and `location` has no permit."""
    has_permit = any(permit.intent.location == location for permit in state.permits)
    return (location, deletion_id) in state.pending_deletions and not has_permit
