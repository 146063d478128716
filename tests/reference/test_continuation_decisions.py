"""The continuation decisions, one input at a time. The tables also serve as examples."""

from dataclasses import replace

import pytest
from icontract import ViolationError

from onceward.continuation.decisions import arbiter, gates, queue, recovery, throttle, tree
from onceward.continuation.decisions.document import Agent, Gates, Issue, Run, Wait, Wake
from onceward_spec.zones import HOUR_MS, MINUTE_MS

NOW_MS = 10 * HOUR_MS
RUNNING = Run("run", "ada", Wake("issue_assigned"), NOW_MS, "running", started_at=NOW_MS)
ISSUE = Issue("child", "Task", "", "in_progress", "ada", ancestors=("parent", "root"))
RECOVERY, COMMENT = Wake("issue_continuation_needed"), Wake("issue_commented")
CLAIM, YIELD = arbiter.CompletionClaimed("Done.", ("patch",)), arbiter.RunYielded("retry", "", "k")
APPROVAL = Wait("wait", "approval")


@pytest.mark.parametrize(
    ("fields", "outcome", "expected_status", "expected_wake_reason"),
    [
        ({}, None, "in_progress", None),
        ({}, CLAIM, "done", None),
        ({"risk": "governed"}, CLAIM, "in_progress", "issue_status_changed"),
        ({"risk": "governed", "products": ("patch",)}, CLAIM, "done", None),
        ({"waits": (APPROVAL,)}, CLAIM, "in_review", None),
        ({"waits": (Wait("wait", "blocker"),)}, CLAIM, "blocked", None),
        ({"waits": (APPROVAL,)}, YIELD, "in_progress", "issue_status_changed"),
        ({}, replace(YIELD, kind="monitor"), "in_progress", "monitor_due"),
        ({"status": "done"}, YIELD, "done", None),
        ({"status": "backlog"}, CLAIM, "backlog", None),
        ({}, arbiter.RunFailed("fatal"), "in_progress", "retry_failed_run"),
        ({"failures": 1}, arbiter.RunFailed("fatal"), "blocked", None),
        ({"failures": 3}, arbiter.RunFailed("quota"), "in_progress", None),
    ],
)
def test_a_result_decides_a_status_and_a_wake(
    fields, outcome, expected_status, expected_wake_reason
):
    decision = arbiter.decide_status(replace(ISSUE, **fields), RUNNING, outcome, NOW_MS)
    assert decision.status == expected_status
    assert (decision.wake and decision.wake.reason) == expected_wake_reason


@pytest.mark.parametrize(
    ("fields", "stored_gates", "for_recovery", "for_comment"),
    [
        ({}, Gates(), None, None),
        ({}, Gates(paused=("root",)), "paused", "paused"),
        ({}, Gates(paused=("sibling",)), None, None),
        ({}, Gates(agents=(Agent("ada", False),)), "agent_not_invokable", "agent_not_invokable"),
        ({}, Gates(agents=(Agent("ada", budget=0),)), "budget_spent", "budget_spent"),
        ({"waits": (APPROVAL,)}, Gates(), "approval_pending", None),
        ({"waits": (Wait("wait", "monitor", NOW_MS + 1),)}, Gates(), "monitor_pending", None),
        ({"waits": (Wait("wait", "monitor", NOW_MS),)}, Gates(), None, None),
        ({"waits": (Wait("wait", "stage", agent="bob"),)}, Gates(), None, None),
        ({"recovery_action": "operator_cancelled"}, Gates(), "operator_cancelled", None),
    ],
)
def test_a_gate_suppresses_automatic_wakes_and_only_some_suppress_a_persons(
    fields, stored_gates, for_recovery, for_comment
):
    issue = replace(ISSUE, **fields)
    reasons = [
        gates.get_suppression_reason(issue, stored_gates, "ada", wake, NOW_MS)
        for wake in (RECOVERY, COMMENT)
    ]
    assert reasons == [for_recovery, for_comment]


@pytest.mark.parametrize(
    ("cancelling", "alive", "age_ms", "expected"),
    [
        (False, True, HOUR_MS - 1, None),
        (False, None, HOUR_MS - 1, None),
        (False, False, 0, "interrupted"),
        (False, None, HOUR_MS, "timed_out"),
        (True, False, 0, "cancelled"),
    ],
)
def test_a_tick_ends_only_a_run_that_is_lost_hung_or_cancelled(cancelling, alive, age_ms, expected):
    run = replace(RUNNING, cancelling=cancelling)
    assert recovery.get_forced_ending(run, alive, NOW_MS + age_ms) == expected


def test_the_throttle_delay_doubles_up_to_half_an_hour():
    delays = [throttle.get_throttle_delay_ms(count) // MINUTE_MS for count in range(8)]
    assert delays == [0, 0, 2, 4, 8, 16, 30, 30]


@pytest.mark.parametrize(
    ("ancestors", "wake", "expected"),
    [
        ((), Wake("issue_assigned", number=1), False),
        (("root",), Wake("issue_assigned", number=1), True),
        (("root",), Wake("issue_commented", number=2), False),
        ((), Wake("monitor_due", number=2, waited=True), True),
    ],
)
def test_automatic_runs_and_a_childs_first_run_are_charged_to_the_tree(ancestors, wake, expected):
    issue = replace(ISSUE, ancestors=ancestors)
    assert tree.is_charged_to_tree(issue, replace(RUNNING, wake=wake)) == expected


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: queue.close_run(ISSUE, "failed", NOW_MS),
        lambda: queue.escalate_issue(replace(ISSUE, status="done"), "no_progress", NOW_MS),
        lambda: gates.charge_agent_budget(Gates(agents=(Agent("ada", budget=0),)), "ada"),
        lambda: replace(ISSUE, run=replace(RUNNING, status="succeeded")),
        lambda: replace(ISSUE, waits=(APPROVAL, APPROVAL)),
        lambda: replace(RUNNING, started_at=None),
        lambda: Wait("wait", "monitor"),
    ],
)
def test_a_precondition_or_class_invariant_rejects_an_invalid_state(misuse):
    with pytest.raises(ViolationError):
        misuse()
