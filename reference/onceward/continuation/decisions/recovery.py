"""What a tick decides: which runs are over, which waits have expired, which issues are stranded."""

from dataclasses import replace

from onceward.continuation.decisions import queue, throttle
from onceward.continuation.decisions.document import (
    OPERATOR_CANCELLED,
    Gates,
    Issue,
    Run,
    Wake,
    record_event,
)
from onceward.continuation.decisions.gates import (
    expects_work,
    get_responsible_agent,
    get_suppression_reason,
)
from onceward.contracts import ensure, require
from onceward_spec.continuation.records import RunEnding
from onceward_spec.continuation.rule_ids import ContinuationRule

_WAKE_REASON_BY_STATUS = {
    "in_progress": "issue_continuation_needed",
    "todo": "issue_assignment_recovery",
    "in_review": "issue_review_recovery",
}
_CLEANUP_REASON_BY_ENDING = {
    "cancelled": OPERATOR_CANCELLED,
    "interrupted": "process_lost",
    "timed_out": "time_limit",
}


@require(lambda run: run.status == "running", ContinuationRule.ORPHANS_REAPED)
@ensure(
    lambda result, alive: result != "interrupted" or alive is False, ContinuationRule.LIVE_RUN_KEPT
)
def get_forced_ending(run: Run, alive: bool | None, now_ms: int) -> RunEnding | None:
    """Return the status with which a tick must end `run`, or None to let it continue.

    `alive` is None if the runtime does not know, which never counts as dead.
    """
    if run.cancelling:
        return "cancelled"
    if alive is False:
        return "interrupted"
    return "timed_out" if now_ms - (run.started_at or 0) >= throttle.RUN_TIMEOUT_MS else None


@require(lambda ending: ending in _CLEANUP_REASON_BY_ENDING, ContinuationRule.RUN_ENDINGS)
def reap_run(issue: Issue, run_id: str, ending: RunEnding, now_ms: int) -> Issue:
    """End the run `run_id`, whose process has been stopped, unless its result arrived first."""
    run = queue.get_running_run(issue)
    if run is None or run.id != run_id:
        return issue
    ending = "cancelled" if run.cancelling else ending
    issue = queue.release_run(issue, ending, _CLEANUP_REASON_BY_ENDING[ending], now_ms)
    return redeliver_comments(issue, run, now_ms) if ending == "interrupted" else issue


def redeliver_comments(issue: Issue, lost_run: Run, now_ms: int) -> Issue:
    """Queue another run for the comments that `lost_run` carried, if `issue` is done.

    The reconciler skips a done issue, so no other run would deliver them.
    """
    if issue.status != "done" or issue.run is not None or not issue.unread:
        return issue
    if lost_run.wake.repeats >= throttle.MAX_REDELIVERIES:
        return record_event(issue, "suppressed", "comment_undelivered", now_ms)
    wake = Wake(
        "issue_commented",
        comment=issue.unread[-1].id,
        retry_of=lost_run.id,
        repeats=lost_run.wake.repeats + 1,
    )
    return queue.enqueue_wake(issue, wake, now_ms)


def expire_waits(issue: Issue, closed_children: tuple[str, ...], now_ms: int) -> Issue:
    """Remove each wait of `issue` that is due or is for one of `closed_children`, with a wake."""
    for wait in issue.waits:
        is_due = wait.due_at is not None and wait.due_at <= now_ms
        if not (is_due or (wait.kind == "child" and wait.id in closed_children)):
            continue
        issue = replace(issue, waits=tuple(other for other in issue.waits if other != wait))
        if expects_work(issue) and issue.recovery_action is None:
            reason = "monitor_due" if is_due else "issue_status_changed"
            retry_of = issue.last_run if wait.kind == "quota" else None
            issue = queue.enqueue_wake(issue, Wake(reason, retry_of=retry_of, waited=True), now_ms)
    return issue


def has_live_path(issue: Issue) -> bool:
    """Return whether `issue` has an unfinished run. A deferred wake alone is no live path."""
    return issue.run is not None


@require(lambda issue: expects_work(issue), ContinuationRule.NO_NEEDLESS_RECOVERY)
@ensure(
    lambda result, issue: (
        issue.status != "in_progress"
        or result.reason == result.retry_reason == "issue_continuation_needed"
    ),
    ContinuationRule.RECOVERY_FIELDS,
)
def build_recovery_wake(issue: Issue) -> Wake:
    """Return the wake that recovers the stranded `issue`."""
    reason = _WAKE_REASON_BY_STATUS[issue.status]
    return Wake(reason, retry_of=issue.last_run, retry_reason=reason)


@ensure(
    lambda result, issue: issue.run is None or result is issue,
    ContinuationRule.NO_NEEDLESS_RECOVERY,
)
@ensure(
    lambda result: (
        result.run or not expects_work(result) or result.past.events[-1].kind == "suppressed"
    ),
    ContinuationRule.NEVER_STRANDED,
)
def reconcile_issue(issue: Issue, gates: Gates, now_ms: int) -> Issue:
    """If `issue` is stranded, give it a run, a recorded reason to wait, or an escalation."""
    agent_id = get_responsible_agent(issue)
    if agent_id is None or not expects_work(issue) or has_live_path(issue):
        return issue
    wake = build_recovery_wake(issue)
    if reason := get_suppression_reason(issue, gates, agent_id, wake, now_ms):
        return record_event(issue, "suppressed", reason, now_ms)
    if throttle.is_recovery_exhausted(issue.streak):
        return queue.escalate_issue(issue, "no_progress", now_ms)
    return queue.enqueue_wake(issue, wake, now_ms)
