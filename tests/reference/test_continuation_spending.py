"""The bounds that an agent cannot reset, cancelling a tree, and a person's answers."""

from itertools import count

import pytest

from continuation_driver import IssueDriver
from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import EndRun
from onceward_properties.continuation.generators.fragments import NEXT_TICK
from onceward_properties.simulator.actions import Fault
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import WaitRecord

CREATE_CHILD = actions.CreateIssue(child=True)


@pytest.mark.parametrize(("outcome", "gaps_minutes"), [("fatal", [0]), ("transient", [0, 1, 2])])
def test_failures_back_off_and_block_though_each_run_records_a_product(outcome, gaps_minutes):
    driver = IssueDriver().perform(EndRun(outcome, always=True, adds_product=True))
    assert driver.gaps_minutes == gaps_minutes
    assert (driver.issue.status, driver.issue.recovery_action) == ("blocked", "retries_exhausted")


@pytest.mark.parametrize(
    "end",
    [
        EndRun("yield", always=True, adds_product=True),
        EndRun("die", always=True, adds_product=True),
        EndRun("quota", always=True),
    ],
    ids=["progress", "lost-runs", "quota-waits"],
)
def test_a_tree_is_blocked_after_fifty_automatic_runs_until_a_person_comments(end):
    driver = IssueDriver().perform(end, repeat=20)
    assert len(driver.wake_reasons) == 50
    assert (driver.issue.status, driver.issue.recovery_action) == ("blocked", "tree_budget_spent")
    driver.perform(actions.PostComment(), EndRun("yield"))
    assert driver.wake_reasons[50:] == ["issue_commented", "issue_status_changed"]


def test_monitor_waits_spend_the_budget():
    driver = IssueDriver()
    for _ in range(51):
        driver.perform(
            actions.OpenIssueWait("monitor"), EndRun("yield", "monitor"), actions.SkipTime()
        )
    assert driver.wake_reasons == ["monitor_due"] * 50
    assert driver.issue.recovery_action == "tree_budget_spent"


def test_an_agent_that_creates_two_children_in_each_run_stops_at_the_budget():
    driver, numbers = IssueDriver(), count()
    processes = driver.environment.processes
    while processes and len(driver.starts) < 500:
        call = next(iter(processes.values()))
        for number in (next(numbers), next(numbers)):
            driver.send_command(
                commands.Create(f"child-{number}", "Part", "", "ada", parent=call.issue)
            )
        driver.environment.end_process(call.run)
        driver.send_command(commands.Finish(call.issue, call.run, commands.Claim("Done.")))
    assert len(driver.starts) == 51


def test_another_tree_has_its_own_budget():
    driver = IssueDriver().perform(EndRun("yield", always=True, adds_product=True), repeat=6)
    driver.perform(actions.CreateIssue(), EndRun("yield"), issue=1)
    assert driver.issues["DOT-2"].runs[-1].status == "running"


def build_tree():
    """Return a root, a done child and two further descendants, with all three open ones running."""
    driver = IssueDriver().perform(CREATE_CHILD, issue=1, repeat=3)
    return driver.perform(EndRun("done"), issue=1).perform(actions.PostComment(), issue=3)


def get_statuses(driver):
    return [issue.status for issue in driver.issues.values()]


def test_cancelling_the_root_ends_its_tree_without_a_tick():
    driver = build_tree().perform(actions.CreateIssue(), issue=4)
    driver.perform(actions.MoveIssue("cancelled"))
    assert get_statuses(driver) == ["cancelled", "done", "cancelled", "cancelled", "in_progress"]
    assert [call.issue for call in driver.environment.processes.values()] == ["DOT-5"]


@pytest.mark.parametrize("kind", ["fail", "lose-reply", "crash-after"])
def test_a_recorded_cancellation_is_completed_after_a_fault_at_any_call(kind):
    for call_index in count(2):  # The first two calls record it.
        driver = build_tree()
        step = actions.Step(actions.MoveIssue("cancelled"), (Fault(kind, skip=call_index),))
        driver.simulation.perform(step)
        if not driver.simulation.performed[-1].faults:
            break
        driver.perform(NEXT_TICK)
        assert get_statuses(driver) == ["cancelled", "done", "cancelled", "cancelled"]
        assert driver.environment.processes == {}
        assert driver.environment.store.values["issue-gates"].cancellations == ()
    assert call_index > 15


def test_a_cancelled_issue_takes_no_child_and_its_descendants_can_be_reopened():
    driver = build_tree().perform(actions.MoveIssue("cancelled"))
    reply = driver.send_command(commands.Create("late", "Late", "", "ada", parent="DOT-3"))
    assert (reply.reason, "reopen it" in reply.detail) == ("conflict", True)
    driver.perform(actions.MoveIssue("todo"), NEXT_TICK, issue=2)
    assert driver.issues["DOT-3"].runs[-1].status == "running"


@pytest.mark.parametrize(("declined", "verb"), [(False, "granted"), (True, "declined")])
def test_the_prompt_has_the_question_and_answer_until_a_run_succeeds(declined, verb):
    driver = IssueDriver().perform(actions.OpenIssueWait("approval"), EndRun())
    driver.perform(actions.ResolveWait(with_answer=True, declined=declined))
    expected = (
        f"## A person {verb} the approval wait-1\n\n"
        "Question: Question 1 is whether to use [redacted] here.\n\n"
        "Answer: The answer at 0 ms is to use [redacted] instead."
    )
    assert driver.last_prompt.endswith(expected)
    assert driver.perform(EndRun("fatal")).last_prompt.endswith(expected)
    assert "approval" not in driver.perform(EndRun("yield")).last_prompt


def test_an_answer_during_a_run_reaches_the_next_run():
    driver = IssueDriver().perform(actions.OpenIssueWait(), actions.ResolveWait(with_answer=True))
    assert "The answer at" in driver.perform(EndRun()).last_prompt


def test_only_an_approval_can_be_declined():
    driver = IssueDriver()
    driver.send_command(commands.OpenWait("DOT-1", WaitRecord("w", "blocker")))
    reply = driver.send_command(commands.Resolve("DOT-1", "w", declined=True))
    assert (reply.reason, "only an approval" in reply.detail) == ("conflict", True)
