"""Decisions about a whole tree of issues: its run budget, and its cancellation.

Every other bound on automatic runs yields to progress, which an agent can claim at will. The run
budget is the bound that an agent cannot reset: only a person's input renews it.

A tree can have any number of issues, so it cannot be cancelled in one transaction. The move to
`cancelled` therefore adds a `TreeCancellation` to the gates. While that is there, no descendant is
created and none starts a run. It is removed once every open descendant has been cancelled.
"""

from dataclasses import replace

from onceward.continuation.decisions import queue
from onceward.continuation.decisions.document import (
    TREE_BUDGET_SPENT,
    TREE_CANCELLED,
    Gates,
    Issue,
    Run,
    TreeCancellation,
)
from onceward.contracts import ensure, require
from onceward.errors import CommandRefusedError
from onceward_spec.continuation.records import CLOSED_STATUSES
from onceward_spec.continuation.rule_ids import ContinuationRule


def get_root_id(issue: Issue) -> str:
    """Return the ID of the root of the tree that `issue` is in."""
    return issue.ancestors[-1] if issue.ancestors else issue.id


def is_charged_to_tree(issue: Issue, run: Run) -> bool:
    """Return whether `run` spends the run budget of the tree of `issue`.

    The first wake of a child does too, because an agent may have created the child.
    """
    is_first_wake_of_child = bool(issue.ancestors) and run.wake.number == 1
    is_open = issue.status not in CLOSED_STATUSES
    return is_open and (is_first_wake_of_child or not run.wake.is_user_initiated)


@ensure(
    lambda result, issue, remaining_run_count: (
        remaining_run_count > 0
        or result is issue
        or not (run := queue.get_running_run(result))
        or not is_charged_to_tree(result, run)
    ),
    ContinuationRule.TREE_RUN_BUDGET,
)
def claim_run_in_tree(issue: Issue, gates: Gates, remaining_run_count: int, now_ms: int) -> Issue:
    """Claim the queued run of `issue`, unless its tree is being cancelled or has no runs left."""
    if queue.get_running_run(issue):
        return issue
    if is_being_cancelled(issue, gates):
        return cancel_issue(issue, now_ms)
    claimed = queue.claim_run(issue, gates, now_ms)
    run = queue.get_running_run(claimed)
    if run is None or remaining_run_count > 0 or not is_charged_to_tree(claimed, run):
        return claimed
    released = queue.release_run(issue, "cancelled", TREE_BUDGET_SPENT, now_ms)
    return queue.escalate_issue(released, TREE_BUDGET_SPENT, now_ms)


def is_being_cancelled(issue: Issue, gates: Gates) -> bool:
    """Return whether `gates` holds the unfinished cancellation of an ancestor of `issue`."""
    return any(cancellation.issue in issue.ancestors for cancellation in gates.cancellations)


def require_active_parent(parent: Issue, gates: Gates) -> None:
    """Refuse a new child of `parent` if that is cancelled, or is about to be."""
    if parent.status == "cancelled" or is_being_cancelled(parent, gates):
        detail = "parent {!r} is cancelled; reopen it before adding a child"
        raise CommandRefusedError("conflict", detail, parent.id)


@ensure(
    lambda result: (
        result.status in CLOSED_STATUSES and (result.run is None or result.run.cancelling)
    ),
    ContinuationRule.CANCEL_ENDS_TREE,
)
def cancel_issue(issue: Issue, now_ms: int) -> Issue:
    """Close `issue` as `cancelled` unless it is closed, and cancel its run and its deferred wake.

    A running run keeps the lock until its process is stopped.
    """
    if issue.status not in CLOSED_STATUSES:
        issue = replace(issue, status="cancelled", recovery_action=None)
    issue = queue.cancel_deferred(issue)
    if run := queue.get_running_run(issue):
        return issue if run.cancelling else replace(issue, run=replace(run, cancelling=True))
    return queue.release_run(issue, "cancelled", TREE_CANCELLED, now_ms) if issue.run else issue


@require(lambda issue: issue.status == "cancelled", ContinuationRule.CANCEL_ENDS_TREE)
def begin_cancellation(gates: Gates, issue: Issue) -> Gates:
    """Return `gates` with the intent to cancel the descendants of `issue`."""
    others = tuple(each for each in gates.cancellations if each.issue != issue.id)
    return replace(gates, cancellations=(*others, TreeCancellation(issue.id, issue.revision)))


def end_cancellations(gates: Gates, finished: tuple[TreeCancellation, ...]) -> Gates:
    """Return `gates` without the cancellations in `finished`. Any that began later remain."""
    remaining = tuple(each for each in gates.cancellations if each not in finished)
    return replace(gates, cancellations=remaining)
