"""Conditions on principals, permits, the client's holds, and the human gate."""

from typing import Literal

from onceward.gateway.decisions import client_state, marks, permits, principals
from onceward.gateway.decisions.refusals import RequestDeniedError
from onceward_properties.proofs.conditions import does_raise, register_condition
from onceward_spec.gateway.messages import Caller, DecideCall, MarkCommand, RefusalCode, Response
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import (
    Connections,
    Device,
    Form,
    Hold,
    Intent,
    LocationOwner,
    Logins,
    Mark,
    Permit,
    PermitPhase,
    SessionOrigin,
)
from onceward_spec.recurring.commands import ControlAction, RequestStatus

type StoredMark = Literal["pending", "confirmed"] | None

_OWNER = LocationOwner("ours", "", "", "", "", "", "")
_OTHER_OWNER = LocationOwner("another", "", "", "", "", "", "")


def _build_permit(
    serial: int,
    action: ControlAction,
    expected_revision: int,
    phase: PermitPhase,
    owner: LocationOwner = _OWNER,
) -> Permit:
    intent = Intent("main", "id", f"request-{serial}", expected_revision, action)
    return Permit(serial, intent, 1, phase, owner, 0)


def _build_state(*held_permits: Permit) -> permits.GatewayState:
    return permits.GatewayState("", connections=Connections(1), permits=held_permits)


def _build_marks(first: StoredMark, second: StoredMark) -> marks.FormMarks:
    attempts = ("first", first), ("second", second)
    return marks.FormMarks(
        tuple(
            Mark("form", "child", name, 0, mark == "confirmed") for name, mark in attempts if mark
        )
    )


@register_condition("a-device-needs-all-three", GatewayRule.AUTHENTICATED, "devices-never-expire")
def device_must_be_valid(
    expires_at_ms: int, now_ms: int, is_revoked: bool, is_connected: bool
) -> bool:
    """A device is accepted only while unexpired, unrevoked and connected, even with a cookie."""
    logins = Logins(frozenset({"id"}), (Device("id", expires_at_ms, is_revoked),), is_connected)
    is_accepted = principals.authenticate_caller(Caller("id", "id"), logins, now_ms) is not None
    return is_accepted == (now_ms < expires_at_ms and is_connected and not is_revoked)


@register_condition(
    "only-a-proven-start-is-passed", GatewayRule.ONE_HOLDER, "partial-pause-is-superseded"
)
def only_proven_start_is_superseded(
    action: ControlAction,
    held_action: ControlAction,
    held_phase: PermitPhase,
    has_same_owner: bool,
    was_read: bool,
) -> bool:
    """A control is dispatched beside a permit only to supersede a start read under its owner."""
    held = _build_permit(1, held_action, 0, held_phase, _OWNER if has_same_owner else _OTHER_OWNER)
    new = _build_permit(2, action, 1, "preparing")
    state, read_intents = _build_state(held, new), frozenset([held.intent] if was_read else [])
    is_refused = does_raise(
        RequestDeniedError, permits.dispatch_permit, state, new, _OWNER, read_intents, 0
    )
    is_unresolved_start = held_action not in ("pause", "stop") and held_phase in (
        "uncertain",
        "partial",
    )
    may_supersede = action not in ("play", "run-now")
    return is_refused != (is_unresolved_start and may_supersede and has_same_owner and was_read)


@register_condition(
    "a-permit-goes-only-when-it-is-over", GatewayRule.PERMIT_KEPT, "recorded-releases"
)
def permit_is_released_only_when_finished(
    phase: PermitPhase,
    expected_revision: int,
    verdict: Literal["committed", "rejected", "unknown"],
    is_complete: bool,
    revision: int | None,
) -> bool:
    """A read releases a permit only if complete, rejected, or unrecorded and past its revision."""
    if phase == "preparing" or expected_revision < 0:
        return True
    permit = _build_permit(1, "play", expected_revision, phase)
    if verdict == "committed":
        status = RequestStatus(verdict, complete=is_complete, revision=revision)
        is_finished = is_complete
    else:
        status = RequestStatus(verdict, revision=revision)
        is_finished = verdict == "rejected" or (
            revision is not None and revision > expected_revision
        )
    after = permits.record_request_status(_build_state(permit), permit.intent, status)
    return is_finished == (not after.permits)


@register_condition(
    "a-rejection-restores-the-older-permit", GatewayRule.RESTORED, "no-effect-clears-the-schedule"
)
def rejection_restores_older_permit(
    older_revision: int, newer_revision: int, phase: PermitPhase
) -> bool:
    """Rejecting a superseding control releases its own permit and no other."""
    if phase == "preparing":
        return True
    play = _build_permit(1, "play", older_revision, "partial")
    pause = _build_permit(2, "pause", newer_revision, phase)
    state, status = _build_state(play, pause), RequestStatus("rejected")
    after = permits.record_request_status(state, pause.intent, status)
    return [permit.serial for permit in after.permits] == [1]


@register_condition(
    "only-a-first-refusal-releases", GatewayRule.FIRST_ATTEMPT_ONLY, "any-refusal-releases"
)
def only_first_refusal_releases_hold(
    is_first_attempt: bool, http_status: int, code: RefusalCode | None
) -> bool:
    """A response proves no effect only for a first attempt, and only by a code, 400 or 401."""
    intent = Intent("main", "id", "request", 0, "play")
    hold = Hold(intent, "request" if is_first_attempt else "repeat")
    is_definite = code is not None or http_status in (400, 401)
    proves_no_effect = client_state.proves_no_effect(hold, Response(http_status, code))
    return proves_no_effect == (is_first_attempt and is_definite)


@register_condition(
    "only-its-own-confirmation-confirms", GatewayRule.MARK_TWO_PHASE, "marked-in-one-phase"
)
def only_confirmation_confirms_mark(
    first: StoredMark, second: StoredMark, step: Literal["confirm", "prepare", "remove"]
) -> bool:
    """A Form gains a confirmed mark only when a pending attempt is confirmed, and keeps it."""
    command = MarkCommand(step, "child", "form", "first")
    after = marks.apply_mark_command(_build_marks(first, second), command, 0)
    expected = "confirmed" in (first, second) or (first == "pending" and step == "confirm")
    return any(mark.confirmed for mark in after.attempts) == expected


@register_condition("the-gate-needs-everything", GatewayRule.HUMAN_GATE, "pending-mark-counts")
def gate_requires_every_check(
    first: StoredMark,
    second: StoredMark,
    answer: Literal["Yes"] | None,
    is_fresh: bool,
    parent_id: Literal["root", ""],
    call_id: Literal["call", ""],
    prompt: Literal["Ask: ship?", ""],
) -> bool:
    """The gate opens exactly for a confirmed answer in a fresh child of the declared call."""
    denial_reason = marks.get_gate_denial_reason(
        DecideCall("root", "", "child", "call", "ship?", "form"),
        SessionOrigin(parent_id, call_id, prompt, is_fresh),
        Form("child", answer),
        _build_marks(first, second),
    )
    is_confirmed = "confirmed" in (first, second)
    expected = is_confirmed and all((answer, parent_id, call_id, prompt)) and is_fresh
    return (denial_reason is None) == expected
