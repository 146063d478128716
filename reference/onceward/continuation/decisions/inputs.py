"""The changes that people, and agents through their tools, make to an issue."""

from dataclasses import replace

from onceward.continuation.decisions import queue, throttle
from onceward.continuation.decisions.arbiter import get_gated_status
from onceward.continuation.decisions.document import (
    OPERATOR_CANCELLED,
    Comment,
    Issue,
    Wait,
    WaitResolution,
    Wake,
)
from onceward.contracts import ensure, require
from onceward.errors import CommandRefusedError
from onceward_spec.continuation.records import CLOSED_STATUSES, Status
from onceward_spec.continuation.rule_ids import ContinuationRule

MAX_OPEN_WAITS = 64
MAX_UNREAD_COMMENTS = 64
MAX_PRODUCTS = 64  # Older work products are dropped, and no longer serve as evidence.
MAX_RESOLUTIONS = 64  # Older ones are dropped, and reach no prompt.
MAX_TREE_DEPTH = 16


def apply_user_input(issue: Issue) -> Issue:
    """Reset the counters of `issue`, and end its escalation or an operator's cancel."""
    status = issue.status
    if status == "blocked" and issue.recovery_action not in (None, OPERATOR_CANCELLED):
        status = get_gated_status(issue) or "in_progress"
    return replace(throttle.reset_recovery_counters(issue), status=status, recovery_action=None)


@require(lambda issue: issue.run is None and issue.wakes == 0, ContinuationRule.DURABLE_RECORDS)
def create_issue(issue: Issue, parent: Issue | None, now_ms: int) -> tuple[Issue, Issue | None]:
    """Return the new `issue` with its first wake, and `parent` with a wait for it.

    A child counts as progress of its parent.
    """
    if parent is not None:
        if len(parent.ancestors) + 1 >= MAX_TREE_DEPTH:
            detail = "parent {!r} is at depth {}, which is the limit for a tree of issues"
            raise CommandRefusedError("invalid", detail, parent.id, MAX_TREE_DEPTH)
        issue = replace(issue, ancestors=(parent.id, *parent.ancestors))
        parent = throttle.record_progress(open_wait(parent, Wait(issue.id, "child")))
    return queue.enqueue_wake(issue, Wake("issue_assigned"), now_ms), parent


def assign_issue(issue: Issue, assignee: str | None, now_ms: int) -> Issue:
    """Assign `issue` to `assignee` and wake that agent, unless it already is the assignee."""
    if assignee == issue.assignee:
        return issue
    issue = replace(apply_user_input(issue), assignee=assignee)
    return queue.enqueue_wake(issue, Wake("issue_assigned"), now_ms)


def move_issue(issue: Issue, status: Status, now_ms: int) -> Issue:
    """Give `issue` the `status`. A move to `todo` wakes the agent, unless it is running."""
    issue = replace(apply_user_input(issue), status=status)
    if status == "todo" and queue.get_running_run(issue) is None:
        return queue.enqueue_wake(issue, Wake("issue_assigned"), now_ms)
    return issue


@ensure(
    lambda result, issue, comment: comment.run is None or result.streak == issue.streak,
    ContinuationRule.CONVERGES,
)
@ensure(
    lambda result, issue: issue.status not in CLOSED_STATUSES or result.status == issue.status,
    ContinuationRule.DONE_STAYS_DONE,
)
def add_comment(issue: Issue, comment: Comment, now_ms: int) -> Issue:
    """Record `comment` on `issue`. A person's comment also wakes the agent."""
    issue = replace(issue, past=replace(issue.past, comments=(*issue.past.comments, comment)))
    if comment.run is not None:
        return issue
    if len(issue.unread) >= MAX_UNREAD_COMMENTS:
        detail = "issue {!r} has {} comments that no run has read, which is the limit"
        raise CommandRefusedError("invalid", detail, issue.id, MAX_UNREAD_COMMENTS)
    issue = replace(apply_user_input(issue), unread=(*issue.unread, comment))
    return queue.enqueue_wake(issue, Wake("issue_commented", comment=comment.id), now_ms)


def request_wake(issue: Issue, key: str, now_ms: int) -> Issue:
    """Add a person's wake to `issue`, under an idempotency `key` that is not spent."""
    return queue.enqueue_wake(apply_user_input(issue), Wake("wake_requested", key=key), now_ms)


@ensure(
    lambda result, issue, product: product not in issue.products or result is issue,
    ContinuationRule.CONVERGES,
)
def add_product(issue: Issue, product: str) -> Issue:
    """Record the work product `product` on `issue`. It counts as progress only if it is new."""
    if product in issue.products:
        return issue
    products = (*issue.products, product)[-MAX_PRODUCTS:]
    return replace(throttle.record_progress(issue), products=products)


def open_wait(issue: Issue, wait: Wait) -> Issue:
    """Add `wait` to `issue`. Opening the same wait again changes nothing."""
    if wait in issue.waits:
        return issue
    if any(other.id == wait.id for other in issue.waits):
        detail = "issue {!r} already has a different wait with the ID {!r}"
        raise CommandRefusedError("conflict", detail, issue.id, wait.id)
    if len(issue.waits) >= MAX_OPEN_WAITS:
        detail = "issue {!r} has {} open waits and children, which is the limit"
        raise CommandRefusedError("invalid", detail, issue.id, MAX_OPEN_WAITS)
    return replace(issue, waits=(*issue.waits, wait))


def resolve_wait(
    issue: Issue, wait_id: str, now_ms: int, answer: str | None = None, declined: bool = False
) -> Issue:
    """Close the wait `wait_id` of `issue`, and wake the agent with `answer` and `declined`."""
    wait = next((wait for wait in issue.waits if wait.id == wait_id), None)
    if wait is None:
        detail = "issue {!r} has no open wait {!r}"
        raise CommandRefusedError("not-found", detail, issue.id, wait_id[:100])
    if declined and wait.kind != "approval":
        detail = "wait {!r} has the kind {!r}; only an approval can be declined"
        raise CommandRefusedError("conflict", detail, wait.id, wait.kind)
    was_gated = issue.status == get_gated_status(issue)
    other_waits = tuple(other for other in issue.waits if other != wait)
    resolutions = (*issue.resolutions, WaitResolution(wait, answer, declined))[-MAX_RESOLUTIONS:]
    issue = apply_user_input(replace(issue, waits=other_waits, resolutions=resolutions))
    if was_gated:
        issue = replace(issue, status=get_gated_status(issue) or "in_progress")
    return queue.enqueue_wake(issue, Wake("wait_resolved"), now_ms)


@ensure(lambda result: result.recovery_action is not None, ContinuationRule.CANCEL_HOLDS)
def cancel_run(issue: Issue, run_id: str, now_ms: int) -> Issue:
    """Record an operator's cancel of `run_id`. A running run keeps the lock until it is stopped."""
    run = issue.run
    if run is None or run.id != run_id:
        detail = "run {!r} does not hold issue {!r}"
        raise CommandRefusedError("conflict", detail, run_id[:100], issue.id)
    issue = replace(issue, recovery_action=OPERATOR_CANCELLED)
    if run.status == "running":
        return replace(issue, run=replace(run, cancelling=True))
    return queue.release_run(issue, "cancelled", OPERATOR_CANCELLED, now_ms)
