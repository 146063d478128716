"""The five invariants of durable continuation, each as a predicate over a recorded history.

Each `find_*` function returns None if its invariant holds, and otherwise describes the first
counterexample. The campaign's monitors and the Hypothesis machine call the same functions.
"""

from collections import Counter

from onceward_properties.invariants.continuation_history import (
    ContinuationHistory,
    IssueState,
    get_unfinished_runs,
    has_wake,
)
from onceward_spec.continuation.records import CLOSED_STATUSES, RunRecord
from onceward_spec.zones import DAY_MS


def find_stranded_issue(history: ContinuationHistory) -> str | None:
    """Never stranded (`never-stranded`): no issue stays stranded for a whole undisturbed interval.

    Ticks cannot be observed, but such an interval must contain one.
    """
    stranded_since_ms: dict[str, int] = {}
    for interval in history.intervals:
        earlier = {} if interval.follows_disruption else stranded_since_ms
        stranded_since_ms = {
            state.issue.id: earlier.get(state.issue.id, interval.start_ms)
            for state in interval.states
            if interval.tick_deadline_ms and is_stranded(state, interval.start_ms)
        }
        for issue_id, since_ms in stranded_since_ms.items():
            if interval.end_ms - since_ms >= (interval.tick_deadline_ms or 0):
                return (
                    f"after a whole interval, {issue_id} has no live run, no durable wait and no "
                    "visible disposition"
                )
    return None


def find_overlapping_runs(history: ContinuationHistory) -> str | None:
    """One run at a time (`one-run-at-a-time`): an issue never has two live processes."""
    live_run_ids: dict[str, str] = {}
    for change in history.process_changes:
        if not change.is_start:
            del live_run_ids[change.issue_id]
        elif change.issue_id in live_run_ids:
            return f"a second run starts on {change.issue_id} while the first still has a process"
        else:
            live_run_ids[change.issue_id] = change.run_id
    return None


def find_duplicate_wake(history: ContinuationHistory) -> str | None:
    """One wake for each decision (`one-wake-per-key`).

    Under each idempotency key, an issue has no more wakes, and no more runs, than decisions.
    """
    counts = Counter((use.issue_id, use.key, use.kind) for use in dict.fromkeys(history.key_uses))
    for (issue_id, key, kind), count in counts.items():
        decision_count = max(counts[issue_id, key, "decision"], 1)
        if count > decision_count:
            return (
                f"{issue_id} has had {count} {kind}s under the key {key!r}; "
                f"expected at most {decision_count}, one for each decision"
            )
    return None


def find_unbounded_recovery(history: ContinuationHistory) -> str | None:
    """Bounded recovery (`bounded-recovery`, and `converges` if every run follows a success).

    Between two resets, an issue gets at most `recovery_limit` automatic runs.
    """
    run_counts: Counter[str] = Counter()
    for issue_id, kind in history.recovery_entries:
        run_counts[issue_id] = 0 if kind == "reset" else run_counts[issue_id] + 1
        if run_counts[issue_id] > history.recovery_limit:
            return (
                f"{issue_id} gets {run_counts[issue_id]} consecutive automatic runs without "
                f"progress; its recoveryLimit is {history.recovery_limit}"
            )
    return None


def find_reopened_issue(history: ContinuationHistory) -> str | None:
    """Done stays done (`done-stays-done`): only a person's input reopens a closed issue.

    Without such an input, a closed issue keeps a closed status and gets no automatic run.
    """
    for change in history.status_changes:
        was_closed = change.before in CLOSED_STATUSES
        if change.may_be_reopened:
            continue
        if (was_closed or change.was_closed_by_user) and change.after not in CLOSED_STATUSES:
            return f"{change.issue_id} was closed, and is {change.after} though nobody reopened it"
        if was_closed and change.has_automatic_start:
            return f"an automatic run starts on {change.issue_id}, which is {change.before}"
    return None


def is_stranded(state: IssueState, now_ms: int) -> bool:
    """Return whether the issue expects work, but has no live path and no durable wait."""
    return (
        expects_work(state)
        and not has_live_path(state, now_ms)
        and not has_durable_wait(state, now_ms)
    )


def expects_work(state: IssueState) -> bool:
    """Return whether the issue is assigned and open, and shows no disposition to a person."""
    issue = state.issue
    if not issue.assignee or issue.recovery_action:
        return False
    if issue.status == "in_review":
        return bool(next((wait.agent for wait in issue.waits if wait.kind == "stage"), None))
    return issue.status in ("todo", "in_progress")


def has_live_path(state: IssueState, now_ms: int) -> bool:
    """Return whether the issue has a run that is due in time, or a queued wake with no run yet."""
    if get_unfinished_runs(state.issue):
        return bool(get_timely_runs(state, now_ms))
    return has_wake(state.issue, "queued")


def get_timely_runs(state: IssueState, now_ms: int) -> list[RunRecord]:
    """Return the issue's unfinished runs, except those that are postponed indefinitely."""
    horizon_ms = _get_horizon_ms(state, now_ms)
    runs = get_unfinished_runs(state.issue)
    return [run for run in runs if (run.scheduled_at or 0) <= horizon_ms]


def has_durable_wait(state: IssueState, now_ms: int) -> bool:
    """Return whether the issue has a wait other than an overdue one or an agent's stage."""
    for wait in state.issue.waits:
        due_at = wait.due_at or 0
        match wait.kind:
            case "monitor" if now_ms < due_at:
                return True
            case "quota" | "backoff" if now_ms < due_at <= _get_horizon_ms(state, now_ms):
                return True
            case "interaction" | "approval" | "blocker" | "stage" if not wait.agent:
                return True
    return state.is_restricted or state.has_open_child


def _get_horizon_ms(state: IssueState, now_ms: int) -> int:
    """Return the latest instant to which a scheduler may postpone work on its own authority."""
    return max(now_ms, state.quota_reset_ms) + DAY_MS
