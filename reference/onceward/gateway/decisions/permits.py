"""The permit table, which tracks the control requests that may still have an effect.

A request acquires a permit as soon as it arrives, before any I/O, so requests are totally ordered
and no deletion can start unnoticed. A request is dispatched only if every older permit of its
schedule is an unknown start that it may supersede.

A superseded permit stays in the table until the newer control is recorded. The contract's
"restore" and "inherit" therefore need no code: when a newer permit is released, the older one is
in force again.
"""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

from onceward.contracts import ensure, invariant, require
from onceward.gateway.decisions.refusals import RefusalCause, RequestDeniedError
from onceward.recurring.decisions.records import STOPPING_ACTIONS
from onceward_spec.gateway.messages import ControlBody
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import (
    Connections,
    Intent,
    LocationOwner,
    Logins,
    Permit,
    PermitPhase,
)
from onceward_spec.recurring.commands import PROOF_LIFETIME_MS, RequestStatus

MAX_REMEMBERED_IDS = 4096
SUPERSEDABLE_ACTIONS = ("play", "resume", "check", "run-now")
SUPERSEDING_ACTIONS = ("resume", "pause", "stop", "check")

PermitEvent = Literal["refused", "returned", "recorded", "finished", "replaced"]
PERMIT_EVENT_DESCRIPTIONS: dict[PermitEvent, str] = {
    "refused": "The request is refused before dispatch",
    "returned": "The bridge call returns or fails",
    "recorded": "The service has an incomplete record",
    "finished": "The request is complete, or can no longer apply",
    "replaced": "A superseding control is recorded, or the request's retry is dispatched",
}
# The next phase, or None to release the permit. A pair that is not listed changes nothing.
PERMIT_TRANSITIONS: dict[tuple[PermitPhase, PermitEvent], PermitPhase | None] = {
    ("preparing", "refused"): None,
    ("in-flight", "returned"): "uncertain",
    ("in-flight", "finished"): None,
    ("uncertain", "recorded"): "partial",
    ("uncertain", "finished"): None,
    ("uncertain", "replaced"): None,
    ("partial", "finished"): None,
    ("partial", "replaced"): None,
}


@invariant(
    lambda self: all(older.serial < newer.serial for older, newer in pairwise(self.permits)),
    GatewayRule.ONE_HOLDER,
)
@invariant(
    lambda self: all(
        permit.phase == "preparing" or (permit.owner is not None and permit.issued_at is not None)
        for permit in self.permits
    ),
    GatewayRule.OWN_PROOF,
)
@dataclass(frozen=True)
class GatewayState:
    """The in-memory state of a gateway process. None of it survives a restart."""

    process_name: str  # Unique to this process.
    max_schedule_count: int = 64  # The capacity of the permit table.
    logins: Logins = field(default_factory=Logins)
    connections: Connections = field(default_factory=Connections)
    permits: tuple[Permit, ...] = ()  # Oldest first.
    pending_deletions: frozenset[tuple[str, str]] = frozenset()  # Location and deletion ID.
    seen_ids: tuple[str, ...] = ()  # Attempts that have arrived, and deletions that have ended.
    rejections: tuple[tuple[Intent, RequestStatus], ...] = ()
    last_serial: int = 0  # The counter for permit serials and the attempt IDs of marks.


def record_attempt(state: GatewayState, body: ControlBody) -> GatewayState:
    """Return `state` with the attempt in `body` recorded, or raise if it has arrived before.

    A duplicate made by the network must not apply after its original was refused as not dispatched.
    """
    attempt_key = f"{body.schedule}/{body.attempt}"
    if attempt_key in state.seen_ids:
        raise RequestDeniedError("duplicate")
    return replace(state, seen_ids=(*state.seen_ids, attempt_key)[-MAX_REMEMBERED_IDS:])


def acquire_permit(
    state: GatewayState, intent: Intent, is_retry: bool
) -> tuple[GatewayState, Permit]:
    """Return `state` with a new preparing permit for `intent`, and that permit.

    `is_retry` is whether the request retries a partial Pause or Stop. Raises `RequestDeniedError`
    if an earlier attempt or a deletion blocks the request, or there is no connection.
    """
    connection = state.connections.current
    originals = [
        permit
        for permit in get_schedule_permits(state, intent)
        if permit.intent.request == intent.request
    ]
    if is_retry:
        check_retry_allowed(state, intent, originals)
    elif originals:
        raise RequestDeniedError("held")
    if connection is None:
        raise RequestDeniedError("no-connection")
    # A retry on its original's connection may finish the request that a deletion waits for.
    if not any(original.connection == connection for original in originals):
        check_not_deleting(state, intent.location)
    permit = Permit(state.last_serial + 1, intent, connection)
    return replace(state, permits=(*state.permits, permit), last_serial=permit.serial), permit


def check_retry_allowed(state: GatewayState, intent: Intent, originals: list[Permit]) -> None:
    """Raise unless a retry of `intent` may replace `originals`, the permits of earlier attempts."""
    if intent.action not in STOPPING_ACTIONS:
        raise RequestDeniedError("no-retry")
    other_open_connections = state.connections.live - {state.connections.current}
    for original in originals:
        if original.intent != intent or not is_idle(original):
            raise RequestDeniedError("held")
        if original.connection in other_open_connections:
            raise RequestDeniedError("held", "the connection of that attempt is still open")


def check_not_deleting(state: GatewayState, location: str) -> None:
    """Raise `RequestDeniedError` if a deletion of `location` is pending."""
    if any(pending_location == location for pending_location, _ in state.pending_deletions):
        raise RequestDeniedError("deleting")


def get_blocking_intents(state: GatewayState, permit: Permit) -> list[Intent]:
    """Return the requests that block `permit` and that a status read may resolve, newest first."""
    is_full = is_table_full(state, permit)
    blockers = state.permits if is_full else get_conflicting_permits(state, permit)
    return [
        blocker.intent
        for blocker in reversed(blockers)
        if is_idle(blocker) and blocker.intent != permit.intent
    ]


@require(
    lambda state, permit: permit.phase == "preparing" and permit in state.permits,
    GatewayRule.ONE_HOLDER,
)
@ensure(
    lambda result, permit: all(
        older.phase == "partial" and older.intent.action in SUPERSEDABLE_ACTIONS
        for older in get_conflicting_permits(result, permit)
    ),
    GatewayRule.ONE_HOLDER,
)
def dispatch_permit(
    state: GatewayState,
    permit: Permit,
    owner: LocationOwner,
    partial_intents: frozenset[Intent],
    now_ms: int,
) -> GatewayState:
    """Return `state` with `permit` in flight to `owner` since `now_ms`, or raise if it is blocked.

    `partial_intents` has the requests that this attempt has read as recorded and incomplete.
    """
    if rejection := find_rejection(state, permit.intent):
        raise RequestDeniedError(get_rejection_cause(rejection))
    if permit.connection != state.connections.current:
        raise RequestDeniedError("no-connection")
    for older in get_conflicting_permits(state, permit):
        is_proven = is_proven_partial(older, owner, partial_intents)
        if not (is_proven and may_supersede(permit.intent, older)):
            raise RequestDeniedError("conflicting-permit")
    if is_table_full(state, permit):
        raise RequestDeniedError("table-full")
    for original in get_schedule_permits(state, permit.intent):
        if original.intent == permit.intent and original.serial != permit.serial:
            check_same_service(original, permit.connection, owner)
            state = apply_permit_event(state, original, "replaced")
    in_flight = replace(permit, phase="in-flight", owner=owner, issued_at=now_ms)
    permits = tuple(in_flight if other == permit else other for other in state.permits)
    return replace(state, permits=permits)


def may_supersede(intent: Intent, older: Permit) -> bool:
    """Return whether the action of `intent` may supersede the permit `older`."""
    is_supersedable = is_idle(older) and older.intent.action in SUPERSEDABLE_ACTIONS
    return is_supersedable and intent.action in SUPERSEDING_ACTIONS


def is_proven_partial(
    permit: Permit, owner: LocationOwner, partial_intents: frozenset[Intent]
) -> bool:
    """Return whether `permit` is in `partial_intents`, and was sent to the current `owner`."""
    return permit.intent in partial_intents and permit.owner == owner


def check_same_service(permit: Permit | None, connection: int | None, owner: LocationOwner) -> None:
    """Raise unless `connection` leads to the service to which `permit` was sent.

    On any connection but the permit's own, the only evidence is that `owner` is unchanged.
    """
    if permit is not None and permit.connection != connection and permit.owner != owner:
        raise RequestDeniedError("not-owned", "the owner has changed since the request was sent")


def get_expired_proof(permit: Permit | None, now_ms: int) -> int | None:
    """Return the `issued_at` of `permit` if that proof has expired at `now_ms`, or else None.

    A status read that carries an expired proof allows the service to retire the request.
    """
    if permit is None or permit.issued_at is None:
        return None
    return permit.issued_at if now_ms - permit.issued_at > PROOF_LIFETIME_MS else None


def record_request_status(
    state: GatewayState, intent: Intent, status: RequestStatus
) -> GatewayState:
    """Return `state` after the service has reported `status` for `intent`."""
    if status.verdict == "rejected" and find_rejection(state, intent) is None:
        # The service forgets a retirement when it restarts, and a resend may still be in transit.
        rejections = (*state.rejections, (intent, status))[-MAX_REMEMBERED_IDS:]
        state = replace(state, rejections=rejections)
    permit = find_dispatched_permit(state, intent)
    if permit is None:
        return state
    if status.verdict == "committed":
        state = retire_superseded(state, permit)
    if is_finished(intent, status):
        return apply_permit_event(state, permit, "finished")
    if status.verdict == "committed":
        return apply_permit_event(state, permit, "recorded")
    return state


@require(lambda permit: permit.phase != "preparing", GatewayRule.SUPERSEDED_RETIRED)
def retire_superseded(state: GatewayState, permit: Permit) -> GatewayState:
    """Return `state` without the permits that `permit`, now recorded, has superseded."""
    for older in get_conflicting_permits(state, permit):
        if older.intent.expected_revision < permit.intent.expected_revision:
            state = apply_permit_event(state, older, "replaced")
    return state


def is_finished(intent: Intent, status: RequestStatus) -> bool:
    """Return whether `status` proves that `intent` can have no further effect."""
    return bool(status.complete) or status.verdict == "rejected" or is_forgotten(intent, status)


def is_forgotten(intent: Intent, status: RequestStatus) -> bool:
    """Return whether `status` shows no record of `intent`, and a later revision than it expects.

    Either its record was evicted or it was never applied. In both cases it can no longer apply.
    """
    return status.verdict == "unknown" and (status.revision or 0) > intent.expected_revision


def apply_permit_event(state: GatewayState, target: Permit, event: PermitEvent) -> GatewayState:
    """Return `state` after `event` for the permit `target`, according to `PERMIT_TRANSITIONS`."""
    permits = []
    for permit in state.permits:
        if permit.serial != target.serial or (permit.phase, event) not in PERMIT_TRANSITIONS:
            permits.append(permit)
        elif next_phase := PERMIT_TRANSITIONS[permit.phase, event]:
            permits.append(replace(permit, phase=next_phase))
    return replace(state, permits=tuple(permits))


def is_idle(permit: Permit) -> bool:
    """Return whether `permit` was dispatched, and its bridge call has returned or failed."""
    return permit.phase in ("uncertain", "partial")


def is_table_full(state: GatewayState, permit: Permit) -> bool:
    """Return whether dispatching `permit` would exceed the capacity of the table.

    The capacity counts schedules, not permits, so a full table still admits the superseding
    control or the retry that would release a permit.
    """
    dispatched = [other for other in state.permits if other.phase != "preparing"]
    schedules = {(each.intent.location, each.intent.schedule) for each in (*dispatched, permit)}
    return len(schedules) > state.max_schedule_count


def get_schedule_permits(state: GatewayState, intent: Intent) -> list[Permit]:
    """Return the permits of the schedule that `intent` addresses, oldest first."""
    return [
        permit
        for permit in state.permits
        if (permit.intent.location, permit.intent.schedule) == (intent.location, intent.schedule)
    ]


def get_conflicting_permits(state: GatewayState, permit: Permit) -> list[Permit]:
    """Return the permits of other requests on the same schedule that are older than `permit`."""
    return [
        other
        for other in get_schedule_permits(state, permit.intent)
        if other.serial < permit.serial and other.intent != permit.intent
    ]


def find_dispatched_permit(state: GatewayState, intent: Intent) -> Permit | None:
    """Return the permit under which `intent` was dispatched, or None if there is none."""
    for permit in state.permits:
        if permit.intent == intent and permit.phase != "preparing":
            return permit
    return None


def find_rejection(state: GatewayState, intent: Intent) -> RequestStatus | None:
    """Return the remembered rejection of `intent`, or None if there is none."""
    return next((status for rejected, status in state.rejections if rejected == intent), None)


@require(lambda rejection: rejection.verdict == "rejected", GatewayRule.NO_EFFECT_IS_TRUE)
def get_rejection_cause(rejection: RequestStatus) -> RefusalCause:
    """Return the cause with which the gateway reports the service's `rejection`."""
    return "revision-conflict" if rejection.reason == "revision-conflict" else "control-conflict"
