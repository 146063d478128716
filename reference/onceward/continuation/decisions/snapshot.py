"""Converting the stored documents to the records that the protocol defines."""

from onceward.continuation.decisions import throttle
from onceward.continuation.decisions.document import Gates, Issue, Run, Wake
from onceward_spec.continuation import records
from onceward_spec.continuation.records import RunStatus, WakeStatus

_SOURCE_BY_WAKE_REASON = {
    "issue_continuation_needed": "issue.continuation_recovery",
    "issue_assignment_recovery": "issue.assignment_recovery",
    "issue_review_recovery": "issue.review_recovery",
}
_WAKE_STATUS_BY_RUN_STATUS: dict[RunStatus, WakeStatus] = {
    "queued": "queued",
    "scheduled_retry": "queued",
    "running": "claimed",
    "succeeded": "completed",
    "cancelled": "cancelled",
    "failed": "failed",
    "interrupted": "failed",
    "timed_out": "failed",
}


def build_snapshot(issues: tuple[Issue, ...], gates: Gates) -> records.Snapshot:
    """Return the snapshot of `issues` and of the agents that `gates` restricts."""
    return records.Snapshot(
        tuple(build_issue_record(issue, gates) for issue in issues),
        tuple(
            records.AgentRecord(agent.id, agent.invokable, agent.budget) for agent in gates.agents
        ),
        throttle.MAX_NO_PROGRESS_RUNS,
    )


def build_issue_record(issue: Issue, gates: Gates) -> records.IssueRecord:
    """Return the record of `issue`. Its pause is read from `gates`."""
    runs = (*issue.past.runs, issue.run) if issue.run else issue.past.runs
    wakes = [_build_wake_record(wake, wake.status) for wake in issue.past.wakes]
    wakes += [_build_wake_record(run.wake, _WAKE_STATUS_BY_RUN_STATUS[run.status]) for run in runs]
    if issue.deferred:
        wakes.append(_build_wake_record(issue.deferred, "deferred"))
    events = issue.past.events
    return records.IssueRecord(
        issue.id,
        issue.status,
        tuple(build_run_record(run) for run in runs),
        tuple(wakes),
        tuple(
            records.WaitRecord(wait.id, wait.kind, wait.due_at, wait.agent) for wait in issue.waits
        ),
        tuple(records.LifecycleEvent(event.at, event.kind, event.reason) for event in events),
        assignee=issue.assignee,
        paused=issue.id in gates.paused,
        execution_run_id=issue.run.id if issue.run else None,
        recovery_action=issue.recovery_action,
    )


def _build_wake_record(wake: Wake, status: WakeStatus) -> records.WakeRecord:
    return records.WakeRecord(f"w{wake.number}", status, wake.reason, wake.key, wake.summary)


def build_run_record(run: Run) -> records.RunRecord:
    """Return the record of `run`, with the fields by which the contract diagnoses a loop."""
    wake = run.wake
    if wake.reason == "issue_assigned":
        invocation_source = "assignment"
    else:
        invocation_source = "on_demand" if wake.is_user_initiated else "automation"
    return records.RunRecord(
        run.id,
        run.agent,
        run.status,
        invocation_source,
        build_run_context(wake),
        retry_of_run_id=wake.retry_of,
        scheduled_at=run.scheduled_at,
        started_at=run.started_at,
        finished_at=run.finished_at,
        error_code=run.error,
        result_json=records.Decision(run.decision, run.decision) if run.decision else None,
    )


def build_run_context(wake: Wake) -> records.Context:
    """Return the `contextSnapshot` of the run that `wake` causes."""
    source = _SOURCE_BY_WAKE_REASON.get(wake.reason)
    return records.Context(wake.reason, wake.retry_reason, source, wake.comment, wake.key)
