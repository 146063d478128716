"""Examples of the decisions on creation, controls, their records and status reads."""

import pytest
from msgspec import structs
from recurring_documents import ADMITTED, WITHDRAWN, build_schedule

from onceward.errors import CommandRefusedError
from onceward.recurring.decisions import records
from onceward.recurring.decisions.controls import get_available_actions, record_intent
from onceward.recurring.decisions.creation import create_schedule
from onceward.recurring.decisions.document import ControlRecord
from onceward.recurring.decisions.request_status import classify_request
from onceward_spec.recurring.commands import (
    ClockSetting,
    ControlCommand,
    CreateCommand,
    RoleProfile,
)

RECORD_LIMIT = 64
COORDINATOR = RoleProfile("coordinator", "planner")
CREATE = CreateCommand(
    schedule="alpha",
    request="create",
    title="Digest",
    instructions="Summarise.",
    clock=ClockSetting("07:00", "UTC"),
    watches=(),
    profiles=(COORDINATOR,),
    task_mode="native",
    template="custom",
)
COMPLETED_PLAY = ControlRecord("play-1", "play", expected_revision=0, completed=True)


@pytest.mark.parametrize(
    ("changes", "expected_detail"),
    [
        ({"title": "  "}, "title contains only whitespace"),
        ({"title": "t" * 61}, "title must have 1 to 60 characters, not 61"),
        ({"instructions": ""}, "instructions must have 1 to 16384 characters, not 0"),
        ({"task_mode": "{0}"}, "taskMode must be one of native, independent, not '{0}'"),
        ({"template": "fancy"}, "template must be one of custom, debug, wayfinder, not 'fancy'"),
        ({"profiles": ()}, "profiles lacks the role 'coordinator'"),
        ({"profiles": (COORDINATOR, COORDINATOR)}, "profiles lists 'coordinator' twice"),
        ({"watches": ("chat", "chat")}, "watches lists 'chat' twice"),
        ({"watches": tuple(map(str, range(33)))}, "watches must have at most 32 entries, not 33"),
        ({"schedule": "a/b"}, "schedule ID 'a/b' is invalid"),
        ({"clock": ClockSetting("{}", "UTC")}, "'{}' is not a time of day"),
    ],
)
def test_invalid_creation_names_field_and_value(changes, expected_detail):
    with pytest.raises(CommandRefusedError) as refusal:
        create_schedule(None, structs.replace(CREATE, **changes), now_ms=0)
    assert refusal.value.reason == "invalid"
    assert refusal.value.detail.startswith(expected_detail)


def test_creation_is_idempotent_only_for_the_same_request():
    stored = create_schedule(None, CREATE, now_ms=0)
    assert create_schedule(stored, CREATE, now_ms=1) is stored
    with pytest.raises(CommandRefusedError, match="control-conflict"):
        create_schedule(stored, structs.replace(CREATE, request="other"), now_ms=1)


@pytest.mark.parametrize(
    ("state", "pending", "job_role", "expected_actions"),
    [
        ("paused", None, None, "play stop run-now"),
        ("paused", WITHDRAWN, None, "resume stop check"),
        ("paused", WITHDRAWN, "observer", "resume stop"),
        ("running", None, "daily", "pause stop run-now"),
        ("running", ADMITTED, "daily", "pause stop"),
        ("running", None, None, "resume pause stop run-now"),
        ("running", ADMITTED, "observer", "resume pause stop"),
        ("stopped", None, None, ""),
        ("stopped", WITHDRAWN, None, "check"),
        ("stopped", WITHDRAWN, "observer", ""),
    ],
)
def test_available_actions(state, pending, job_role, expected_actions):
    schedule = build_schedule(state=state, pending=pending)
    assert " ".join(get_available_actions(schedule, job_role)) == expected_actions


def test_unresolved_control_removes_run_now_and_replaces_play_with_resume():
    schedule = build_schedule(controls=(ControlRecord("pause-1", "pause", 0),), revision=1)
    assert get_available_actions(schedule, None) == ("resume", "stop")


@pytest.mark.parametrize(
    ("request_id", "expected_revision", "action", "expected"),
    [
        pytest.param("new", 2, "pause", "recorded", id="current revision"),
        pytest.param("new", 1, "pause", "revision-conflict", id="stale revision"),
        pytest.param("new", 3, "pause", "revision-conflict", id="future revision"),
        pytest.param("new", 2, "play", "control-conflict", id="unavailable action"),
        pytest.param("play-1", 0, "play", "unchanged", id="retry"),
        pytest.param("play-1", 2, "pause", "control-conflict", id="reused request ID"),
        pytest.param("a b", 2, "pause", "invalid", id="malformed request ID"),
    ],
)
def test_record_intent_on_running_schedule(request_id, expected_revision, action, expected):
    schedule = build_schedule(state="running", controls=(COMPLETED_PLAY,), revision=2)
    command = ControlCommand("alpha", request_id, expected_revision, action)
    try:
        changed = record_intent(schedule, command, "daily", RECORD_LIMIT)
        actual = "unchanged" if changed is schedule else "recorded"
    except CommandRefusedError as refusal:
        actual = refusal.reason
    assert actual == expected


@pytest.mark.parametrize(
    ("earlier_action", "later_action", "is_resolved"),
    [
        ("play", "pause", True),
        ("pause", "resume", True),
        ("check", "check", True),
        ("pause", "check", False),
        ("stop", "check", False),
        ("run-now", "stop", False),
    ],
)
def test_completion_resolves_superseded_record(earlier_action, later_action, is_resolved):
    earlier = ControlRecord("earlier", earlier_action, expected_revision=0)
    later = ControlRecord("later", later_action, expected_revision=1)
    schedule = build_schedule(controls=(earlier, later), revision=2)
    changed = records.record_completion(schedule, "later")
    assert [record.completed for record in changed.controls] == [is_resolved, True]


@pytest.mark.parametrize(
    ("old_bound", "expected_bound"),
    [
        pytest.param(None, 9, id="first bound is the current revision"),
        pytest.param(1, 3, id="bound rises to the evicted revision"),
        pytest.param(7, 7, id="bound never falls"),
    ],
)
def test_oldest_completed_record_is_evicted(old_bound, expected_bound):
    controls = (
        ControlRecord("unresolved", "run-now", 0),
        ControlRecord("older", "play", 2, completed=True),
        ControlRecord("newer", "pause", 4, completed=True),
    )
    schedule = build_schedule(controls=controls, evicted_control_revision=old_bound, revision=9)
    changed = records.add_record(schedule, ControlRecord("stop", "stop", 9), max_record_count=3)
    assert [record.request for record in changed.controls] == ["unresolved", "newer", "stop"]
    assert changed.evicted_control_revision == expected_bound


@pytest.mark.parametrize(
    ("request_id", "action", "expected_revision", "proof_age_ms", "expected_cause"),
    [
        pytest.param("play-9", "play", 9, None, "recorded", id="exact match"),
        pytest.param("play-9", "stop", 9, None, "outdated", id="ID with another action"),
        pytest.param("play-9", "play", 8, None, "outdated", id="ID with another revision"),
        pytest.param("lost", "stop", 4, 99_000, "evicted", id="below the eviction bound"),
        pytest.param("lost", "stop", 5, None, "outdated", id="at the eviction bound"),
        pytest.param("lost", "play", 11, None, "refused", id="refused under every Job"),
        pytest.param("lost", "resume", 11, None, "open", id="refused only under a daily Job"),
        pytest.param("lost", "stop", 11, 35_000, "open", id="within the grace period"),
        pytest.param("lost", "stop", 11, 35_001, "expired", id="after the grace period"),
    ],
)
def test_classify_request(request_id, action, expected_revision, proof_age_ms, expected_cause):
    schedule = build_schedule(
        state="running",
        controls=(ControlRecord("play-9", "play", 9, completed=True),),
        evicted_control_revision=5,
        revision=11,
    )
    intent = ControlRecord(request_id, action, expected_revision)
    cause = classify_request(schedule, intent, False, proof_age_ms, RECORD_LIMIT)
    assert cause == expected_cause
