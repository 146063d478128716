"""The five continuation invariants on constructed histories, on both sides of each boundary."""

import pytest
from msgspec.structs import replace

from onceward_properties.invariants import continuation as predicates
from onceward_properties.invariants.continuation_history import (
    ContinuationHistory,
    IssueState,
    KeyUse,
    ProcessChange,
    RecoveryEntry,
    StateInterval,
    StatusChange,
)
from onceward_spec.continuation.records import (
    Context,
    IssueRecord,
    RunRecord,
    WaitRecord,
    WakeRecord,
)
from onceward_spec.zones import DAY_MS

IDLE = IssueRecord("A", "in_progress", (), (), (), (), "ada")
RETRY = RunRecord("run", "ada", "scheduled_retry", "automation", Context("retry_failed_run"))


def build_interval(start_ms, end_ms, issue=IDLE, deadline_ms=30, **fields):
    return StateInterval(start_ms, end_ms, (IssueState(issue),), deadline_ms, **fields)


@pytest.mark.parametrize(
    ("intervals", "is_violation"),
    [
        ([build_interval(0, 29)], False),
        ([build_interval(0, 30)], True),
        ([build_interval(0, 19), build_interval(20, 30)], True),
        ([build_interval(0, 19), build_interval(20, 30, follows_disruption=True)], False),
        (
            [
                build_interval(0, 9),
                build_interval(10, 19, replace(IDLE, status="done")),
                build_interval(20, 30),
            ],
            False,
        ),
        ([build_interval(0, 99, deadline_ms=None)], False),
    ],
)
def test_an_issue_may_be_stranded_for_less_than_one_undisturbed_interval(intervals, is_violation):
    history = ContinuationHistory(intervals=tuple(intervals))
    assert bool(predicates.find_stranded_issue(history)) == is_violation


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, True),
        ({"assignee": None}, False),
        ({"status": "blocked"}, False),
        ({"recovery_action": "no_progress"}, False),
        ({"runs": (replace(RETRY, scheduled_at=DAY_MS),)}, False),
        ({"runs": (replace(RETRY, scheduled_at=DAY_MS + 1),)}, True),
        ({"wakes": (WakeRecord("wake", "queued", "monitor_due"),)}, False),
        ({"wakes": (WakeRecord("wake", "deferred", "issue_commented"),)}, True),
        ({"waits": (WaitRecord("wait", "monitor", 9 * DAY_MS),)}, False),
        ({"waits": (WaitRecord("wait", "monitor", 0),)}, True),
        ({"waits": (WaitRecord("wait", "quota", 9 * DAY_MS),)}, True),
        ({"status": "in_review", "waits": (WaitRecord("wait", "stage"),)}, False),
        ({"status": "in_review", "waits": (WaitRecord("wait", "stage", agent="bob"),)}, True),
    ],
)
def test_only_a_real_path_wait_or_disposition_keeps_an_issue_from_being_stranded(fields, expected):
    assert predicates.is_stranded(IssueState(replace(IDLE, **fields)), 0) == expected


@pytest.mark.parametrize(
    ("changes", "is_violation"),
    [
        ([("A", "1", True), ("A", "1", False), ("A", "2", True)], False),
        ([("A", "1", True), ("B", "2", True)], False),
        ([("A", "1", True), ("A", "2", True)], True),
    ],
)
def test_two_processes_overlap_only_on_one_issue(changes, is_violation):
    history = ContinuationHistory(process_changes=tuple(ProcessChange(*each) for each in changes))
    assert bool(predicates.find_overlapping_runs(history)) == is_violation


@pytest.mark.parametrize(
    ("uses", "is_violation"),
    [
        ([("decision", "request"), ("wake", "1"), ("run", "1")], False),
        ([("decision", "request"), ("decision", "request"), ("wake", "1"), ("wake", "2")], True),
        ([("decision", "run-1"), ("decision", "run-2"), ("wake", "1"), ("wake", "2")], False),
        ([("decision", "request"), ("wake", "1"), ("run", "1"), ("run", "2")], True),
    ],
)
def test_a_key_has_at_most_one_wake_and_run_for_each_decision(uses, is_violation):
    history = ContinuationHistory(key_uses=tuple(KeyUse("A", "key", *use) for use in uses))
    assert bool(predicates.find_duplicate_wake(history)) == is_violation


@pytest.mark.parametrize(
    ("script", "is_violation"),
    [("AA", False), ("AAA", True), ("AAaAA", False), ("AAbA", True), ("AABB", False)],
)
def test_recovery_is_bounded_for_each_issue_between_resets(script, is_violation):
    """In `script`, a capital letter is a run on that issue, and a small one is a reset."""
    entries = tuple(
        RecoveryEntry(letter.upper(), "run-after-failure" if letter.isupper() else "reset")
        for letter in script
    )
    history = ContinuationHistory(recovery_entries=entries, recovery_limit=2)
    assert bool(predicates.find_unbounded_recovery(history)) == is_violation


@pytest.mark.parametrize(
    ("change", "is_violation"),
    [
        (StatusChange("A", "done", "done"), False),
        (StatusChange("A", "done", "in_progress"), True),
        (StatusChange("A", "cancelled", "todo", may_be_reopened=True), False),
        (StatusChange("A", "todo", "in_progress", was_closed_by_user=True), True),
        (StatusChange("A", "done", "done", has_automatic_start=True), True),
        (StatusChange("A", "todo", "done", True, has_automatic_start=True), False),
    ],
)
def test_only_a_person_reopens_a_closed_issue(change, is_violation):
    history = ContinuationHistory(status_changes=(change,))
    assert bool(predicates.find_reopened_issue(history)) == is_violation
