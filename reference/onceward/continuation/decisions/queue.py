"""The wake queue of one issue.

A wake becomes a run in these steps:

1. `enqueue_wake` gives it a run if the lock is free. Otherwise it merges into the queued run, or
   is deferred until the lock is released.
2. `promote_retry` moves a run that had to wait from `scheduled_retry` to `queued`.
3. `claim_run` checks every gate for the last time, and marks the run `running`.
4. `close_run` releases the lock, and `promote_deferred` passes it to the deferred wake in the same
   commit. A deferred wake therefore always has a run ahead of it.
"""

from dataclasses import replace

from onceward.continuation.decisions import throttle
from onceward.continuation.decisions.document import Gates, Issue, Run, Wake, record_event
from onceward.continuation.decisions.gates import (
    expects_work,
    get_suppression_reason,
    get_wake_recipient,
)
from onceward.contracts import ensure, require
from onceward_spec.continuation.records import CLOSED_STATUSES, RunEnding, Status, WakeStatus
from onceward_spec.continuation.rule_ids import ContinuationRule


def get_running_run(issue: Issue) -> Run | None:
    """Return the run that holds the lock of `issue`, if it has been claimed."""
    return issue.run if issue.run is not None and issue.run.status == "running" else None


@ensure(
    lambda result, issue: not get_running_run(issue) or result.run == issue.run,
    ContinuationRule.ONE_RUN_AT_A_TIME,
)
def enqueue_wake(issue: Issue, wake: Wake, now_ms: int, not_before: int = 0) -> Issue:
    """Number `wake` and add it to `issue`. Its run will not start before `not_before`."""
    issue = replace(issue, wakes=issue.wakes + 1)
    return route_wake(issue, replace(wake, number=issue.wakes), now_ms, not_before)


def route_wake(issue: Issue, wake: Wake, now_ms: int, not_before: int = 0) -> Issue:
    """Skip `wake`, give it a run, defer it, or merge it into the queued run of `issue`."""
    agent_id, run = get_wake_recipient(issue, wake), issue.run
    if agent_id is None:
        issue = _archive_wake(issue, wake, "skipped")
        return record_event(issue, "suppressed", "no_agent_at_work", now_ms)
    issue = record_event(issue, "enqueued", wake.reason, now_ms)
    if run is None:
        return create_run(issue, agent_id, wake, now_ms, not_before)
    if run.status == "running" or run.agent != agent_id:
        if issue.deferred is not None:
            issue, wake = merge_wakes(issue, issue.deferred, wake)
        return replace(issue, deferred=wake)
    issue, wake = merge_wakes(issue, run.wake, wake)
    if wake.is_user_initiated:  # A person never waits behind a scheduled retry.
        run = replace(run, wake=wake, status="queued", scheduled_at=None)
    return replace(issue, run=run)


@require(lambda issue: issue.run is None, ContinuationRule.ONE_RUN_AT_A_TIME)
def create_run(issue: Issue, agent_id: str, wake: Wake, now_ms: int, not_before: int) -> Issue:
    """Lock `issue` with a run for `wake`, scheduled after `not_before` and the throttle's delay."""
    if wake.is_throttled and not throttle.is_recovery_exhausted(issue.streak):
        throttled_until = issue.idle_since + throttle.get_throttle_delay_ms(issue.streak)
        not_before = max(not_before, throttled_until)
    run = Run(f"{issue.id}.{wake.number}", agent_id, wake, now_ms)
    if not_before > now_ms:
        run = replace(run, status="scheduled_retry", scheduled_at=not_before)
        issue = record_event(issue, "suppressed", "backoff", now_ms)
    return replace(issue, run=run)


def merge_wakes(issue: Issue, older: Wake, newer: Wake) -> tuple[Issue, Wake]:
    """Return `issue` with one wake coalesced, and the other: `newer` only if it is a person's."""
    remaining, coalesced = (newer, older) if newer.is_user_initiated else (older, newer)
    return _archive_wake(issue, coalesced, "coalesced"), remaining


def cancel_deferred(issue: Issue) -> Issue:
    """Cancel the deferred wake of `issue`, if it has one."""
    if issue.deferred is None:
        return issue
    return _archive_wake(replace(issue, deferred=None), issue.deferred, "cancelled")


def _archive_wake(issue: Issue, wake: Wake, status: WakeStatus) -> Issue:
    wakes = (*issue.past.wakes, replace(wake, status=status))
    return replace(issue, past=replace(issue.past, wakes=wakes))


@require(lambda issue: issue.run is not None, ContinuationRule.RUNS_ARE_RECORDED)
def close_run(
    issue: Issue,
    ending: RunEnding,
    now_ms: int,
    error: str | None = None,
    decision: Status | None = None,
) -> Issue:
    """End the run of `issue` with the status `ending`, and release the lock.

    The caller must call `promote_deferred` in the same commit.
    """
    assert issue.run is not None
    run = replace(issue.run, status=ending, finished_at=now_ms, error=error, decision=decision)
    if run.started_at is not None:
        issue = replace(issue, last_run=run.id, idle_since=now_ms)
    return replace(issue, run=None, past=replace(issue.past, runs=(*issue.past.runs, run)))


@ensure(
    lambda result: result.deferred is None or result.run is not None,
    ContinuationRule.NEVER_STRANDED,
)
def promote_deferred(issue: Issue, now_ms: int) -> Issue:
    """Route the deferred wake of `issue` again, if it has one."""
    if issue.deferred is None:
        return issue
    return route_wake(replace(issue, deferred=None), issue.deferred, now_ms)


@require(lambda issue: issue.run is not None, ContinuationRule.RUNS_ARE_RECORDED)
def release_run(issue: Issue, ending: RunEnding, reason: str, now_ms: int) -> Issue:
    """End the run of `issue`, which has no result, with the status `ending` for `reason`."""
    issue = close_run(issue, ending, now_ms, reason)
    return promote_deferred(record_event(issue, "cleanup", reason, now_ms), now_ms)


@ensure(
    lambda result, issue, now_ms: result is issue or (issue.run.scheduled_at or 0) <= now_ms,
    ContinuationRule.BACKOFF_HOLDS,
)
def promote_retry(issue: Issue, now_ms: int) -> Issue:
    """Queue the scheduled run of `issue`, if it is due at `now_ms`."""
    run = issue.run
    if run is None or run.status != "scheduled_retry" or (run.scheduled_at or 0) > now_ms:
        return issue
    return replace(issue, run=replace(run, status="queued"))


@require(lambda issue: issue.status not in CLOSED_STATUSES, ContinuationRule.DONE_STAYS_DONE)
def escalate_issue(issue: Issue, reason: str, now_ms: int) -> Issue:
    """Block `issue` for `reason` until a person's input."""
    issue = replace(issue, status="blocked", recovery_action=reason)
    return record_event(issue, "escalated", reason, now_ms)


def is_obsolete(issue: Issue, run: Run) -> bool:
    """Return whether `issue` has changed so that the queued `run` must not start."""
    if run.agent != get_wake_recipient(issue, run.wake):
        return True
    if run.wake.is_user_initiated:
        return False
    return issue.recovery_action is not None or not expects_work(issue)


@ensure(
    lambda result, issue: not get_running_run(issue) or result is issue,
    ContinuationRule.ONE_RUN_AT_A_TIME,
)
@ensure(
    lambda result, issue: issue.status not in CLOSED_STATUSES or result.status == issue.status,
    ContinuationRule.DONE_STAYS_DONE,
)
def claim_run(issue: Issue, gates: Gates, now_ms: int) -> Issue:
    """Mark the queued run of `issue` as running, or record why it cannot start.

    Every run starts here, so this is the last check of each gate.
    """
    run = issue.run
    if run is None or run.status == "running":
        return issue
    if is_obsolete(issue, run):
        issue = release_run(issue, "cancelled", "obsolete", now_ms)
        if run.wake.is_user_initiated and issue.run is None:  # Another agent may be responsible.
            issue = enqueue_wake(issue, replace(run.wake, key=None), now_ms)
        return claim_run(issue, gates, now_ms)
    if run.status == "scheduled_retry":
        return issue
    if reason := get_suppression_reason(issue, gates, run.agent, run.wake, now_ms):
        if run.wake.is_recovery:  # The reconciler creates another when the gate opens.
            issue = release_run(issue, "cancelled", reason, now_ms)
        return record_event(issue, "suppressed", reason, now_ms)
    if run.wake.is_throttled and throttle.is_recovery_exhausted(issue.streak):
        issue = release_run(issue, "cancelled", "no_progress", now_ms)
        return escalate_issue(issue, "no_progress", now_ms)
    return mark_run_started(issue, run, now_ms)


@require(
    lambda issue, run: run is issue.run and run.status == "queued",
    ContinuationRule.ONE_RUN_AT_A_TIME,
)
@require(
    lambda issue, run: not run.wake.is_throttled or issue.streak < throttle.MAX_NO_PROGRESS_RUNS,
    ContinuationRule.BOUNDED_RECOVERY,
)
def mark_run_started(issue: Issue, run: Run, now_ms: int) -> Issue:
    """Return `issue` with `run` running since `now_ms`, and counted by the throttle."""
    return replace(
        issue,
        run=replace(run, status="running", started_at=now_ms, heard=len(issue.unread)),
        resolutions=tuple(replace(each, run=run.id) for each in issue.resolutions),
        status="in_progress" if issue.status == "todo" else issue.status,
        streak=issue.streak + 1 if run.wake.is_throttled else issue.streak,
        recovery_action=None,
    )
