"""`wake-reasons`: which wake each cause produces, and what happens when wakes meet."""

from onceward_properties.continuation.segments import (
    WAKE_REASONS,
    ContinuationSegment,
    IssueTransition,
)
from onceward_properties.invariants.continuation_history import get_unfinished_runs, has_wake
from onceward_properties.oracle.monitor import Monitor
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import CLOSED_STATUSES, USER_WAKE_REASONS, RunRecord
from onceward_spec.continuation.rule_ids import ContinuationRule

_REASON_BY_EXPIRED_WAIT = {
    "monitor": "monitor_due",
    "quota": "monitor_due",
    "child": "issue_status_changed",
}
_WAKE_STATUS_BY_RUN_STATUS = {
    "queued": "queued",
    "scheduled_retry": "queued",
    "running": "claimed",
    "succeeded": "completed",
    "cancelled": "cancelled",
}


class _WakeMonitor(Monitor[ContinuationSegment]):
    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the wakes of each issue that changed in `segment`, if that met no fault."""
        for transition in segment.transitions if segment.is_fault_free else ():
            if not transition.is_cancelled_by_ancestor:
                self._check_issue(transition)

    def _check_issue(self, transition: IssueTransition) -> None:
        raise NotImplementedError

    def _check(self, holds: object, message: str) -> None:
        self.results.check_rule(ContinuationRule.WAKE_REASONS, holds, message)


class WakeCauseMonitor(_WakeMonitor):
    """Checks that each command, expired wait and run has the wake that the protocol lists."""

    def _check_issue(self, transition: IssueTransition) -> None:
        for wake in transition.new_wakes:
            self._check(wake.reason in WAKE_REASONS, f"a wake has the reason {wake.reason!r}")
        if command := transition.acknowledged_command:
            self._check_command(transition, command)
        elif not transition.segment.exchanges:
            self._check_expired_waits(transition)
        for run in transition.new_runs:
            self._check_ancestry(transition, run)
        for run in transition.changed_runs:
            context, status = (
                run.context_snapshot,
                _WAKE_STATUS_BY_RUN_STATUS.get(run.status, "failed"),
            )
            wakes: list[tuple[str, str, str | None]] = [
                (wake.status, wake.reason, wake.idempotency_key) for wake in transition.after.wakes
            ]
            has_match = (status, context.wake_reason, context.idempotency_key) in wakes
            self._check(
                has_match, f"a {run.status} run has no {status} wake with its reason and key"
            )

    def _check_command(self, transition: IssueTransition, command: commands.Command) -> None:
        before, reason, key = transition.before, None, None
        match command:
            case commands.Create() if command.issue != transition.id:
                return
            case commands.Create() if transition.id not in transition.segment.before.issues:
                reason = "issue_assigned"
            case commands.Assign():
                reason = "issue_assigned"
            case commands.Move(status="todo") if all(
                run.status != "running" for run in before.runs
            ):
                reason = "issue_assigned"
            case commands.AddComment(run=None):
                reason = "issue_commented"
            case commands.Resolve():
                reason = "wait_resolved"
            case commands.RequestWake():
                if not transition.exchanges[0].has_new_key:
                    return
                reason, key = "wake_requested", command.idempotency_key
        user_wakes = [
            (wake.reason, wake.idempotency_key)
            for wake in transition.new_wakes
            if wake.reason in USER_WAKE_REASONS
        ]
        if reason:
            self._check((reason, key) in user_wakes, f"no new wake has the reason {reason}")
        elif not get_unfinished_runs(before):  # Otherwise a person's wake may be passed on.
            self._check(not user_wakes, "a wake has a person's reason, though no person asked")

    def _check_expired_waits(self, transition: IssueTransition) -> None:
        before, after = transition.before, transition.after
        new_reasons = [wake.reason for wake in transition.new_wakes]
        expects_work = (
            before.status == "in_progress" and before.assignee and not before.recovery_action
        )
        for wait in before.waits:
            if wait in after.waits:
                if wait.due_at and wait.due_at <= transition.segment.end_ms:
                    message = f"a recovery run is created, and the due {wait.kind} has no wake"
                    self._check(not transition.recovery_runs, message)
            elif expects_work:
                has_own_wake = _REASON_BY_EXPIRED_WAIT.get(wait.kind) in new_reasons
                self._check(has_own_wake, f"the end of a {wait.kind} wait has no wake")
            elif before.status in ("backlog", "blocked"):
                message = f"the end of a {wait.kind} wait wakes an issue that is {before.status}"
                self._check(not new_reasons, message)
        if before.waits != after.waits and not get_unfinished_runs(before):
            self._check(not transition.recovery_runs, "a recovery run replaces a wait's own wake")

    def _check_ancestry(self, transition: IssueTransition, run: RunRecord) -> None:
        before, after, context = transition.before, transition.after, run.context_snapshot
        match context.wake_reason:
            case "monitor_due" if not transition.segment.exchanges:
                expired_kinds = {wait.kind for wait in before.waits if wait not in after.waits}
                # A deferred wake goes first, and may be that of a wait which expired earlier.
                if expired_kinds in ({"quota"}, {"monitor"}) and not has_wake(before, "deferred"):
                    holds = bool(run.retry_of_run_id) == ("quota" in expired_kinds)
                    self._check(holds, "retryOfRunId disagrees with the wait that expired")
            case "retry_failed_run":
                errors = [finish.error for finish in transition.get_commands(commands.Finish)]
                message = f"a retry has the retryReason {context.retry_reason}"
                self._check(not errors or context.retry_reason in errors, message)
            case "issue_continuation_needed":
                started_ids = [
                    each.id for each in after.runs if each.started_at and each is not run
                ]
                holds = not started_ids or run.retry_of_run_id in started_ids
                self._check(holds, "a recovery run does not name the run before it")


class WakeMergeMonitor(_WakeMonitor):
    """Checks what happens to a wake that cannot have its own run at once."""

    def _check_issue(self, transition: IssueTransition) -> None:
        before, after = transition.before, transition.after
        if after.wakes == before.wakes:
            return
        is_unique = len({wake.id for wake in after.wakes}) == len(after.wakes)
        self._check(is_unique, "one wake is shown twice")
        if before.status == after.status and after.status in ("backlog", "cancelled"):
            for wake in transition.new_wakes:
                message = f"a wake is {wake.status} in {after.status}; expected skipped"
                self._check(wake.status == "skipped", message)
        self._check_merges(transition)
        if not transition.get_commands(commands.Cancel):
            for run in transition.changed_runs:
                if run.status == "cancelled" and not run.started_at:
                    self._check_dropped_run(transition, run)

    def _check_merges(self, transition: IssueTransition) -> None:
        before, after = transition.before, transition.after
        old_statuses = {wake.id: wake.status for wake in before.wakes}
        is_deferred_again = any(wake.status == "deferred" for wake in transition.new_wakes)
        if is_deferred_again and has_wake(before, "deferred") and after.runs == before.runs:
            older = [wake.status for wake in after.wakes if old_statuses.get(wake.id) == "deferred"]
            self._check(older == ["coalesced"], "two deferred wakes do not merge")
        user_statuses = {
            wake.status
            for wake in after.wakes
            if wake.reason in USER_WAKE_REASONS
            and old_statuses.get(wake.id) in ("queued", "deferred")
        }
        if user_statuses and not transition.has_user_input:
            message = "a person's wake is merged into an automatic one"
            self._check(user_statuses != {"coalesced"}, message)

    def _check_dropped_run(self, transition: IssueTransition, run: RunRecord) -> None:
        """`run` was cancelled before it started: it is obsolete, or another agent's turn came."""
        reason, issue = run.context_snapshot.wake_reason, transition.after
        new_reasons = {wake.reason for wake in transition.new_wakes}
        if reason not in USER_WAKE_REASONS:
            if isinstance(transition.acknowledged_command, commands.Move | commands.Assign):
                self._check(
                    reason not in new_reasons, "a cancelled automatic wake is created again"
                )
        elif issue.assignee and issue.status not in (*CLOSED_STATUSES, "backlog"):
            is_replaced = has_wake(transition.before, "deferred") or new_reasons & {
                *USER_WAKE_REASONS
            }
            is_over_budget = issue.recovery_action == "tree_budget_spent"
            self._check(
                is_replaced or is_over_budget, "a person's run is cancelled, and none replaces it"
            )
