"""The work that start-up and each tick must do. A scheduler that does nothing fails here."""

from collections.abc import Iterator, Mapping

from onceward_properties.continuation.history_recorder import HistoryRecorder
from onceward_properties.continuation.monitors.deadlines import (
    DeadlineMonitor,
    PendingWork,
    WorkDeadline,
)
from onceward_properties.continuation.monitors.runs import RUN_TIMEOUT_MS
from onceward_properties.continuation.segments import GRACE_MS, ContinuationSegment, is_idle
from onceward_properties.invariants import continuation as predicates
from onceward_properties.invariants.continuation_history import IssueState, has_wake
from onceward_properties.oracle.results import CheckResults
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import USER_WAKE_REASONS
from onceward_spec.continuation.rule_ids import ContinuationRule

_PROBLEMS = {
    ContinuationRule.ORPHANS_REAPED: "shows a running run whose process is gone",
    ContinuationRule.RETRIES_PROMOTED: "has a retry that is due and does not start",
    ContinuationRule.QUEUED_WORK_STARTS: "has queued work that does not start",
    ContinuationRule.NEVER_STRANDED: "has no live run, no durable wait and no visible disposition",
    ContinuationRule.LIFECYCLE_EVENTS: "is held back with no `suppressed` event to say why",
    ContinuationRule.HUNG_RUN_ENDS: "has had one run running for over an hour",
}
_STARTUP_RULES = (
    ContinuationRule.ORPHANS_REAPED,
    ContinuationRule.RETRIES_PROMOTED,
    ContinuationRule.QUEUED_WORK_STARTS,
    ContinuationRule.NEVER_STRANDED,
)


class TickWorkMonitor(DeadlineMonitor):
    """Sets the deadlines for reaping, promoting and resuming, and the shorter ones for recovery."""

    def __init__(self, results: CheckResults, recorder: HistoryRecorder) -> None:
        super().__init__(results)
        self._recorder = recorder
        # The issues that have shown a `suppressed` event since they were last unrestricted.
        self._explained_issue_ids: set[str] = set()

    def check_transition(self, segment: ContinuationSegment) -> None:
        """List the work that remains after `segment`, and check its deadlines."""
        self._count_finished_work(segment)
        states = self._recorder.history.intervals[-1].states
        self._explained_issue_ids = {
            state.issue.id
            for state in states
            if state.is_restricted
            and (
                state.issue.id in self._explained_issue_ids
                or any(event.kind == "suppressed" for event in state.issue.events)
            )
        }
        pending = [
            PendingWork(rule, state.issue.id, _PROBLEMS[rule], run_id)
            for state in states
            for rule, run_id in _find_pending_work(segment, state)
            if rule != ContinuationRule.LIFECYCLE_EVENTS
            or state.issue.id not in self._explained_issue_ids
        ]
        self.track_work(segment, pending)

    def _count_finished_work(self, segment: ContinuationSegment) -> None:
        """Work that is done before any snapshot shows it pending has exercised its rule too."""
        reached = self.results.reached
        for transition in segment.transitions:
            reached[ContinuationRule.QUEUED_WORK_STARTS] += len(transition.starts)
            for run in transition.changed_runs:
                earlier = transition.runs_before.get(run.id)
                if earlier and earlier.status == "scheduled_retry" and run.started_at is not None:
                    reached[ContinuationRule.RETRIES_PROMOTED] += 1
                elif run.status == "timed_out":
                    reached[ContinuationRule.HUNG_RUN_ENDS] += 1
                elif run.status in ("interrupted", "failed") and not segment.exchanges:
                    reached[ContinuationRule.TICK_ORDER] += 1
            if segment.is_fault_free and transition.starts and _has_yield(segment, transition.id):
                reached[ContinuationRule.NO_WAIT_FOR_TICK] += 1
            if segment.settings.enabled and segment.has_clean_boot:
                reached[ContinuationRule.STARTUP_RECOVERY] += 1

    def get_deadline(
        self,
        segment: ContinuationSegment,
        work: PendingWork,
        earlier: Mapping[PendingWork, WorkDeadline],
    ) -> WorkDeadline | None:
        """Return a deadline shorter than an interval after a yield, a boot or a reaping."""
        issue, soon_ms = segment.after.issues[work.issue_id], segment.end_ms + GRACE_MS
        old_issue = segment.before.issues.get(work.issue_id)
        is_old_run = old_issue and any(run.id == work.run_id for run in old_issue.runs)
        is_newly_queued = work.rule == ContinuationRule.QUEUED_WORK_STARTS and not is_old_run
        is_left_deferred = work.rule == ContinuationRule.NEVER_STRANDED and any(
            wake.status == "deferred" and wake.idempotency_key is not None for wake in issue.wakes
        )
        # A child that is closed but still listed as a wait may be noticed only by a tick.
        if (
            (is_newly_queued or is_left_deferred)
            and segment.is_fault_free
            and not issue.waits
            and _has_yield(segment, issue.id)
        ):
            return WorkDeadline(soon_ms, ContinuationRule.NO_WAIT_FOR_TICK, "5 s after a yield")
        if not segment.settings.enabled:
            return None
        if segment.has_clean_boot and work.rule in _STARTUP_RULES and not is_newly_queued:
            return WorkDeadline(soon_ms, ContinuationRule.STARTUP_RECOVERY, "5 s after start-up")
        if work.rule != ContinuationRule.NEVER_STRANDED:
            return super().get_deadline(segment, work, earlier)
        if not (segment.exchanges or has_wake(issue, "deferred")):
            for old_work, deadline in earlier.items():
                if (
                    old_work.issue_id == issue.id
                    and deadline.rule == ContinuationRule.ORPHANS_REAPED
                ):
                    timing = "after the tick that reaped its run"
                    return WorkDeadline(deadline.due_ms, ContinuationRule.TICK_ORDER, timing)
        return None  # The ordinary deadline of a stranded issue is in `find_stranded_issue`.


def _has_yield(segment: ContinuationSegment, issue_id: str) -> bool:
    return any(
        finish.issue == issue_id and isinstance(finish.report, commands.Yielded)
        for finish in segment.get_commands(commands.Finish)
    )


def _find_pending_work(
    segment: ContinuationSegment, state: IssueState
) -> Iterator[tuple[ContinuationRule, str | None]]:
    """Yield the rule that requires a tick to act on the issue in `state`, and the run concerned."""
    issue, now_ms = state.issue, segment.end_ms
    if running := next((run for run in issue.runs if run.status == "running"), None):
        process = segment.processes.get(running.id)
        if process is None:
            yield ContinuationRule.ORPHANS_REAPED, running.id
        elif now_ms - process.started_ms >= RUN_TIMEOUT_MS:
            yield ContinuationRule.HUNG_RUN_ENDS, running.id
    elif not (predicates.expects_work(state) or _awaits_requested_run(state)):
        return
    elif predicates.has_durable_wait(state, now_ms):
        has_no_wait = is_idle(issue) and not state.has_open_child
        if has_no_wait and segment.is_restricted(issue.id, issue.assignee):
            yield ContinuationRule.LIFECYCLE_EVENTS, None
    elif not predicates.has_live_path(state, now_ms):
        yield ContinuationRule.NEVER_STRANDED, None
    elif not _is_agent_busy(segment, state):
        run = next(iter(predicates.get_timely_runs(state, now_ms)), None)
        if run is None:
            yield ContinuationRule.QUEUED_WORK_STARTS, None
        elif (run.scheduled_at or 0) <= now_ms:
            is_queued = run.status == "queued"
            rule = (
                ContinuationRule.QUEUED_WORK_STARTS
                if is_queued
                else ContinuationRule.RETRIES_PROMOTED
            )
            yield rule, run.id


def _awaits_requested_run(state: IssueState) -> bool:
    """Return whether the issue is in review, and a person has asked for a run on it."""
    issue = state.issue
    return bool(
        issue.status == "in_review"
        and issue.assignee
        and not issue.recovery_action
        and any(
            wake.status == "queued" and wake.reason in USER_WAKE_REASONS for wake in issue.wakes
        )
    )


def _is_agent_busy(segment: ContinuationSegment, state: IssueState) -> bool:
    """A scheduler may limit each agent to one run at a time."""
    agent_ids = {state.issue.assignee, *(wait.agent for wait in state.issue.waits)}
    return any(process.call.agent_id in agent_ids for process in segment.processes.values())
