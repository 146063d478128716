"""The gateway's decisions, as tables of inputs and results."""

from dataclasses import replace

import pytest
from icontract import ViolationError

from onceward.gateway.decisions import client_state, deletions, marks, permits
from onceward.gateway.decisions.marks import FormMarks
from onceward.gateway.decisions.permits import GatewayState
from onceward.gateway.decisions.principals import authenticate_caller
from onceward.gateway.decisions.refusals import RequestDeniedError, build_refusal_response
from onceward_spec.gateway.messages import Caller, DecideCall, MarkCommand, Response
from onceward_spec.gateway.state import (
    ClientState,
    Connections,
    Device,
    Form,
    Hold,
    Intent,
    LocationOwner,
    Logins,
    Mark,
    Permit,
    Principal,
    SessionOrigin,
)
from onceward_spec.recurring.commands import RequestStatus

OWNER = LocationOwner("workspace", "project", "/repo", "/repo/main", "checkout", "/disk", "default")
PLAY = Intent("main", "alpha", "request-1", 4, "play")
NOT_DISPATCHED = "recurrence-not-dispatched"


def build_permit(phase, action="play", serial=1):
    intent = Intent("main", "alpha", f"request-{serial}", 3 + serial, action)
    return Permit(serial, intent, connection=1, phase=phase, owner=OWNER, issued_at=0)


def build_state(*held_permits):
    return GatewayState("gateway", connections=Connections(1), permits=held_permits)


@pytest.mark.parametrize(
    ("caller", "remote_connected", "expected_principal"),
    [
        (Caller(cookie="cookie"), True, Principal("cookie", "cookie")),
        (Caller(device="phone"), True, Principal("device", "phone")),
        (Caller(device="phone"), False, None),
        (Caller(device="expired"), True, None),
        (Caller(device="revoked"), True, None),
        (Caller(cookie="phone"), True, None),
        (Caller(device="cookie"), True, None),
        (Caller(cookie="cookie", device="unpaired"), True, None),
        (Caller(), True, None),
    ],
)
def test_caller_is_authenticated_only_as_its_own_kind(caller, remote_connected, expected_principal):
    devices = Device("phone", 1001), Device("expired", 1000), Device("revoked", 1001, revoked=True)
    logins = Logins(frozenset({"cookie"}), devices, remote_connected)
    assert authenticate_caller(caller, logins, now_ms=1000) == expected_principal


@pytest.mark.parametrize(
    ("action", "older_action", "older_phase", "was_read_as_partial", "is_dispatched"),
    [
        ("pause", "play", "partial", True, True),
        ("resume", "run-now", "partial", True, True),
        ("pause", "play", "partial", False, False),
        ("pause", "play", "in-flight", True, False),
        ("pause", "play", "preparing", True, False),
        ("stop", "pause", "partial", True, False),
        ("run-now", "play", "partial", True, False),
    ],
)
def test_only_a_proved_unknown_start_is_superseded(
    action, older_action, older_phase, was_read_as_partial, is_dispatched
):
    older, newer = build_permit(older_phase, older_action), build_permit("preparing", action, 2)
    partial_intents = frozenset([older.intent] if was_read_as_partial else [])
    arguments = build_state(older, newer), newer, OWNER, partial_intents, 0
    if is_dispatched:
        phases = [permit.phase for permit in permits.dispatch_permit(*arguments).permits]
        assert phases == ["partial", "in-flight"]
    else:
        with pytest.raises(RequestDeniedError) as raised:
            permits.dispatch_permit(*arguments)
        assert raised.value.cause == "conflicting-permit"


@pytest.mark.parametrize(
    ("status", "expected_phases"),
    [
        (RequestStatus("committed", complete=True), []),
        (RequestStatus("committed", complete=False), ["partial"]),
        (RequestStatus("rejected", "control-conflict"), []),
        (RequestStatus("unknown"), ["uncertain"]),
        (RequestStatus("unknown", revision=4), ["uncertain"]),
        (RequestStatus("unknown", revision=5), []),
    ],
)
def test_status_releases_a_permit_only_if_its_request_is_over(status, expected_phases):
    state = permits.record_request_status(build_state(build_permit("uncertain")), PLAY, status)
    assert [permit.phase for permit in state.permits] == expected_phases


@pytest.mark.parametrize(("now_ms", "expected_proof"), [(30_000, None), (30_001, 0)])
def test_proof_is_offered_only_after_thirty_seconds(now_ms, expected_proof):
    assert permits.get_expired_proof(build_permit("uncertain"), now_ms) == expected_proof


def test_number_of_pending_deletions_is_bounded():
    state = build_state()
    for number in range(deletions.MAX_PENDING_DELETIONS):
        state = deletions.add_deletion(state, "main", f"deletion-{number}")
    with pytest.raises(RequestDeniedError) as raised:
        deletions.add_deletion(state, "main", "one-too-many")
    assert raised.value.detail == "64 deletions are already pending, which is the limit"


@pytest.mark.parametrize(
    ("cause", "may_be_new", "expected"),
    [
        ("conflicting-permit", True, (409, NOT_DISPATCHED)),
        ("conflicting-permit", False, (409, None)),
        ("no-connection", True, (503, NOT_DISPATCHED)),
        ("held", True, (409, None)),
        ("revision-conflict", False, (409, "recurrence-revision-conflict")),
    ],
)
def test_not_dispatched_code_is_given_only_to_a_new_request(cause, may_be_new, expected):
    response = build_refusal_response(RequestDeniedError(cause), may_be_new)
    assert (response.status, response.code) == expected


@pytest.mark.parametrize(
    ("attempt", "response", "expected_outcome"),
    [
        ("request-1", Response(200, fate=RequestStatus("committed", complete=True)), "done"),
        ("request-1", Response(202, fate=RequestStatus("committed", complete=False)), None),
        ("request-1", Response(503, NOT_DISPATCHED), "no-effect"),
        ("request-1", Response(400), "no-effect"),
        ("request-1", Response(401), "no-effect"),
        ("request-1", Response(409), None),
        ("request-1", Response(502), None),
        ("request-1", None, None),
        ("second-attempt", Response(503, NOT_DISPATCHED), None),
        ("second-attempt", Response(401), None),
    ],
)
def test_client_releases_a_hold_only_on_proof(attempt, response, expected_outcome):
    state = ClientState("main", "alpha", holds=(Hold(PLAY, attempt),))
    state = client_state.apply_response(state, PLAY, response)
    assert state.released == (expected_outcome and (PLAY, expected_outcome))
    assert len(state.holds) == (0 if expected_outcome else 1)


@pytest.mark.parametrize(
    ("commands", "expected_marks"),
    [
        (["prepare a"], {"a": False}),
        (["prepare a", "prepare a"], {"a": False}),
        (["prepare a", "confirm a"], {"a": True}),
        (["prepare a", "remove a"], {}),
        (["confirm a"], {}),
        (["prepare a", "confirm b"], {"a": False}),
        (["prepare a", "prepare b", "remove a", "confirm b"], {"b": True}),
        (["prepare a", "confirm a", "remove a", "prepare b"], {"a": True}),
    ],
)
def test_mark_is_confirmed_only_by_its_own_attempt(commands, expected_marks):
    stored = FormMarks()
    for step, attempt in map(str.split, commands):
        stored = marks.apply_mark_command(stored, MarkCommand(step, "child", "form", attempt), 0)
    assert {mark.attempt: mark.confirmed for mark in stored.attempts} == expected_marks


def test_only_the_latest_marks_of_a_form_are_kept():
    stored = FormMarks()
    for number in range(17):
        command = MarkCommand("prepare", "child", "form", str(number))
        stored = marks.apply_mark_command(stored, command, 0)
    assert [mark.attempt for mark in stored.attempts] == [str(number) for number in range(1, 17)]


ORIGIN = SessionOrigin("parent", "call", "Ask: ship?", fresh=True)
CONFIRMED = Mark("form", "child", "attempt", 0, confirmed=True)


@pytest.mark.parametrize(
    ("origin", "form", "mark", "expected_reason"),
    [
        (ORIGIN, Form("child", "Yes"), CONFIRMED, None),
        (None, Form("child", "Yes"), CONFIRMED, "was not started by"),
        (replace(ORIGIN, call="other"), Form("child", "Yes"), CONFIRMED, "was not started by"),
        (replace(ORIGIN, fresh=False), Form("child", "Yes"), CONFIRMED, "was resumed"),
        (replace(ORIGIN, prompt="Ask: wait?"), Form("child", "Yes"), CONFIRMED, "`assignment`"),
        (ORIGIN, Form("other", "Yes"), CONFIRMED, "does not belong"),
        (ORIGIN, Form("child"), CONFIRMED, "no answer yet"),
        (ORIGIN, Form("child", "Yes"), replace(CONFIRMED, confirmed=False), "user interface"),
    ],
)
def test_gate_names_the_first_unmet_condition(origin, form, mark, expected_reason):
    call = DecideCall("parent", "decide-call", "child", "call", "ship?", "form")
    reason = marks.get_gate_denial_reason(call, origin, form, FormMarks((mark,)))
    assert reason is None if expected_reason is None else expected_reason in reason


HOLDING_PLAY = ClientState("main", "alpha", holds=(Hold(PLAY, "request-1"),))
IN_FLIGHT = build_permit("in-flight")
CONTRACT_VIOLATIONS = {
    "permits-out-of-order": lambda: build_state(build_permit("partial", serial=2), IN_FLIGHT),
    "dispatched-without-proof": lambda: build_state(replace(IN_FLIGHT, issued_at=None)),
    "dispatched-twice": lambda: permits.dispatch_permit(
        build_state(IN_FLIGHT), IN_FLIGHT, OWNER, frozenset(), 0
    ),
    "unknown-as-rejection": lambda: permits.get_rejection_cause(RequestStatus("unknown")),
    "duplicate-attempt-id": lambda: FormMarks((CONFIRMED, CONFIRMED)),
    "marks-of-another-form": lambda: marks.apply_mark_command(
        FormMarks((CONFIRMED,)), MarkCommand("prepare", "child", "other", "attempt"), 0
    ),
    "request-id-reused": lambda: client_state.create_hold(HOLDING_PLAY, "pause", "request-1"),
    "resend-as-first-attempt": lambda: client_state.create_resend_hold(HOLDING_PLAY, "request-1"),
}


@pytest.mark.parametrize("misuse", CONTRACT_VIOLATIONS.values(), ids=CONTRACT_VIOLATIONS)
def test_preconditions_and_class_invariants_reject_misuse(misuse):
    with pytest.raises(ViolationError):
        misuse()
