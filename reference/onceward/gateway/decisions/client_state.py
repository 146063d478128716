"""The client's decisions: hold each request until a response proves its outcome.

A request without a response may or may not have been applied. If the user could press the button
again, the second request would have a new ID, and no idempotency check would match the two. So the
client keeps a hold on the request, disables its controls, and reads the request's status.
"""

from dataclasses import replace

from onceward.contracts import ensure, require
from onceward.gateway.decisions.permits import SUPERSEDABLE_ACTIONS, is_forgotten
from onceward.recurring.decisions.records import STOPPING_ACTIONS
from onceward_spec.gateway.messages import Response
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import ClientState, Hold, HoldOutcome, Intent
from onceward_spec.recurring.commands import (
    ControlAction,
    RequestStatus,
    ScheduleSnapshot,
    UnresolvedControl,
)


def get_enabled_actions(state: ClientState) -> tuple[ControlAction, ...]:
    """Return the actions that the user may submit in `state`.

    Any hold disables all of them, unless it is a start that the snapshot lists as unresolved.
    """
    if state.snapshot is None:
        return ()
    for hold in state.holds:
        is_start = hold.intent.action in SUPERSEDABLE_ACTIONS
        if not (is_start and is_listed_as_unresolved(state, hold.intent)):
            return ()
    return state.snapshot.actions


@require(
    lambda state, request_id: all(hold.intent.request != request_id for hold in state.holds),
    GatewayRule.KEEPS_IDENTITY,
)
def create_hold(state: ClientState, action: ControlAction, request_id: str) -> Hold | None:
    """Return the hold for a new request to do `action`, or None if `action` is disabled."""
    if state.snapshot is None or action not in get_enabled_actions(state):
        return None
    intent = Intent(state.location, state.schedule, request_id, state.snapshot.revision, action)
    return Hold(intent, attempt=request_id)


@require(
    lambda state, attempt_id: all(hold.intent.request != attempt_id for hold in state.holds),
    GatewayRule.FIRST_ATTEMPT_ONLY,
)
@ensure(
    lambda result: (
        result is None or not result.recorded or result.intent.action in STOPPING_ACTIONS
    ),
    GatewayRule.NEVER_RESENDS,
)
def create_resend_hold(state: ClientState, attempt_id: str) -> Hold | None:
    """Return the hold for the attempt `attempt_id` to resend a request, or None if none may be.

    The user may resend a request with no known record, or a partial Pause or Stop.
    """
    for hold in reversed(state.holds):
        if hold.sending:
            return None
        is_recorded = hold.recorded or is_listed_as_unresolved(state, hold.intent)
        if hold.intent.action in STOPPING_ACTIONS or not is_recorded:
            return Hold(hold.intent, attempt_id, recorded=is_recorded)
    # A partial Pause or Stop from another client, or from before this client started.
    for control in get_unresolved_controls(state):
        if control.action == "pause" or control.action == "stop":
            identity = control.request, control.expected_revision, control.action
            intent = Intent(state.location, state.schedule, *identity)
            return Hold(intent, attempt_id, recorded=True)
    return None


@require(
    lambda state, hold: (
        (hold.intent.location, hold.intent.schedule) == (state.location, state.schedule)
    ),
    GatewayRule.KEEPS_IDENTITY,
)
def store_hold(state: ClientState, hold: Hold) -> ClientState:
    """Return `state` with `hold` as its newest hold, replacing any hold on the same request."""
    other_holds = (other for other in state.holds if other.intent != hold.intent)
    return replace(state, holds=(*other_holds, hold))


@require(lambda state, hold: find_hold(state, hold.intent) is not None, GatewayRule.CLIENT_SHOWS)
def release_hold(state: ClientState, hold: Hold, outcome: HoldOutcome) -> ClientState:
    """Return `state` without `hold`, and with `outcome` for the user to see."""
    other_holds = tuple(other for other in state.holds if other.intent != hold.intent)
    return replace(state, holds=other_holds, released=(hold.intent, outcome))


def apply_response(state: ClientState, intent: Intent, response: Response | None) -> ClientState:
    """Return `state` after an attempt to send `intent` ends. `response` is None if it was lost."""
    hold = find_hold(state, intent)
    if hold is None:
        return state
    hold = replace(hold, sending=False)
    if response is not None and proves_no_effect(hold, response):
        return release_hold(state, hold, "no-effect")
    state = store_hold(state, hold)
    if response is None or response.fate is None:
        return state
    return apply_request_status(state, hold, response.fate)


@ensure(
    lambda result, hold: not result or hold.attempt == hold.intent.request,
    GatewayRule.FIRST_ATTEMPT_ONLY,
)
def proves_no_effect(hold: Hold, response: Response) -> bool:
    """Return whether `response` proves that the request in `hold` had no effect.

    A refusal describes one attempt, so it decides the request only if there was no other attempt.
    """
    is_first_attempt = hold.attempt == hold.intent.request
    return is_first_attempt and (response.code is not None or response.status in (400, 401))


def apply_request_status(
    state: ClientState, hold_at_read: Hold, status: RequestStatus
) -> ClientState:
    """Return `state` after a read returns `status`. `hold_at_read` is the hold when it was sent.

    A rejection is ignored if the user has resent the request since the read was sent, because a
    restarted service may have accepted the newer attempt.
    """
    hold = find_hold(state, hold_at_read.intent)
    if hold is None:
        return state
    if status.verdict == "committed" and status.complete:
        return release_hold(state, hold, "done")
    if status.verdict == "committed":
        return store_hold(state, replace(hold, recorded=True))
    if status.verdict == "rejected" and hold.attempt == hold_at_read.attempt:
        return release_hold(state, hold, "no-effect")
    if is_forgotten(hold.intent, status):
        return release_hold(state, hold, "forgotten")
    return state


def apply_snapshot(state: ClientState, snapshot: ScheduleSnapshot) -> ClientState:
    """Return `state` with `snapshot`, unless it already has a snapshot of a later revision."""
    if state.snapshot is not None and state.snapshot.revision > snapshot.revision:
        return state
    return replace(state, snapshot=snapshot)


def find_hold(state: ClientState, intent: Intent) -> Hold | None:
    """Return the hold on `intent` in `state`, or None if there is none."""
    return next((hold for hold in state.holds if hold.intent == intent), None)


def is_listed_as_unresolved(state: ClientState, intent: Intent) -> bool:
    """Return whether the snapshot in `state` lists `intent` as recorded and incomplete."""
    return any(control.request == intent.request for control in get_unresolved_controls(state))


def get_unresolved_controls(state: ClientState) -> tuple[UnresolvedControl, ...]:
    """Return the controls that the snapshot in `state` lists as recorded and incomplete."""
    if state.snapshot is None:
        return ()
    return state.snapshot.unresolved or ()
