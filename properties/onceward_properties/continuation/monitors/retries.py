"""What follows a failed run."""

from collections import defaultdict

from onceward_properties.continuation.segments import (
    ContinuationSegment,
    IssueTransition,
    has_wake_behind_run,
)
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import USER_WAKE_REASONS, RunRecord
from onceward_spec.continuation.rule_ids import ContinuationRule
from onceward_spec.zones import HOUR_MS

_RETRY_DELAYS_MS = {"transient": (0, 60_000, 120_000), "fatal": (0,)}


class RetryAncestryMonitor(Monitor[ContinuationSegment]):
    """Checks `retry-ancestry`."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._known_run_ids: defaultdict[str, set[str]] = defaultdict(set)

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the `retryOfRunId` of each run that was created in `segment`."""
        rule = ContinuationRule.RETRY_ANCESTRY
        for transition in segment.transitions:
            known_ids = self._known_run_ids[transition.id]
            known_ids.update(transition.runs_after, (start.call.run for start in transition.starts))
            if segment.is_concurrent:
                continue
            for run in transition.new_runs:
                if run.retry_of_run_id is not None:
                    holds = run.retry_of_run_id in known_ids and run.retry_of_run_id != run.id
                    message = f"retryOfRunId names no other run of {transition.id}"
                    self.results.check_rule(rule, holds, message)
                self._check_retry_reason(transition, run)
            finish = _get_recorded_failure(transition)
            if finish and finish.error != "quota" and (retry := _get_retry(transition)):
                message = "the run that follows a failure does not name it in retryOfRunId"
                self.results.check_rule(rule, retry.retry_of_run_id == finish.run, message)

    def _check_retry_reason(self, transition: IssueTransition, run: RunRecord) -> None:
        if run.context_snapshot.wake_reason == "retry_failed_run":
            message = f"a retry on {transition.id} does not name the failed run in retryOfRunId"
            runs = transition.after.runs
            started = [each for each in runs[: runs.index(run)] if each.started_at is not None]
            if started and started[-1].status == "failed":
                # A person's run may have overtaken the retry of an earlier failure.
                is_overtaken = started[-1].context_snapshot.wake_reason in USER_WAKE_REASONS
                failed = [each.id for each in started if each.status == "failed"]
                holds = run.retry_of_run_id in (failed if is_overtaken else failed[-1:])
                self.results.check_rule(ContinuationRule.RETRY_ANCESTRY, holds, message)


class RetryScheduleMonitor(Monitor[ContinuationSegment]):
    """Checks `retry-schedule` and `failures-back-off`."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._failure_counts: dict[str, int | None] = {}  # Consecutive ones. None means unknown.
        self._progressed_issue_ids: set[str] = set()  # Progress came between those failures.
        self._transient_issue_ids: set[str] = set()  # The latest result was a transient failure.
        self._has_backoff = False

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Count consecutive failures, and check what each one in `segment` leads to."""
        for transition in segment.transitions:
            self._count_absent_backoff(transition)
            if segment.is_fault_free:
                self._check_promotions(transition)
            if segment.is_fault_free and (command := transition.acknowledged_command):
                self._follow_command(transition, command)
            elif transition.exchanges:
                self._failure_counts[transition.id] = None

    def _count_absent_backoff(self, transition: IssueTransition) -> None:
        """Backoff is optional: a scheduler that gives up without any has met the rules for it."""
        after = transition.after
        self._has_backoff |= any(run.status == "scheduled_retry" for run in after.runs)
        for finish in transition.get_commands(commands.Finish):
            self._transient_issue_ids.discard(transition.id)
            if finish.error == "transient":
                self._transient_issue_ids.add(transition.id)
        has_given_up = transition.gained_recovery_action or transition.entered_status("blocked")
        if has_given_up and transition.id in self._transient_issue_ids and not self._has_backoff:
            is_cancel = transition.get_commands(commands.Cancel)
            if not (transition.has_user_input or is_cancel or after.waits):
                self.results.reached[ContinuationRule.RETRIES_PROMOTED] += 1
                self.results.reached[ContinuationRule.BACKOFF_HOLDS] += 1

    def _check_promotions(self, transition: IssueTransition) -> None:
        for run in transition.after.runs:
            earlier = transition.runs_before.get(run.id)
            was_scheduled = earlier and earlier.status == "scheduled_retry"
            if was_scheduled and run != earlier and not run.finished_at:
                message = f"a retry that no longer waits for its time is {run.status}"
                holds = run.status in ("queued", "running")
                self.results.check_rule(ContinuationRule.RETRY_SCHEDULE, holds, message)

    def _follow_command(self, transition: IssueTransition, command: commands.Command) -> None:
        count = self._failure_counts.get(transition.id, 0)
        match command:
            case commands.Finish():
                earlier = transition.runs_before.get(command.run)
                run = transition.runs_after.get(command.run)
                if not (earlier and run and earlier.status == "running"):
                    return
                if run.status == "succeeded":
                    count = 0
                elif run.status == "failed":
                    if count is not None and command.error != "quota":
                        count += 1
                    if _get_recorded_failure(transition):
                        self._check_failure(transition, command, count)
            case commands.Move() | commands.Resolve() | commands.AddComment(run=None):
                count = 0
            case commands.Assign() | commands.RequestWake():
                count = None  # A repetition of one of these is no input.
            case commands.AddProduct() | commands.Create():
                self._progressed_issue_ids.add(transition.id)
        if count == 0:
            self._progressed_issue_ids.discard(transition.id)
        self._failure_counts[transition.id] = count

    def _check_failure(
        self, transition: IssueTransition, finish: commands.Finish, failure_count: int | None
    ) -> None:
        after, now_ms = transition.after, transition.segment.end_ms
        rule = ContinuationRule.RETRY_SCHEDULE
        if finish.error == "quota":
            due_at = finish.reset_at or now_ms + HOUR_MS
            has_wait = any(wait.kind == "quota" and wait.due_at == due_at for wait in after.waits)
            if due_at > now_ms:
                message = "no quota wait lasts until the reset, or else for an hour"
                self.results.check_rule(rule, has_wait, message)
            return
        if failure_count is None:
            return
        if transition.id in self._progressed_issue_ids:
            rule = ContinuationRule.FAILURES_BACK_OFF
        delays_ms = _RETRY_DELAYS_MS[str(finish.error)]
        subject = f"consecutive failure {failure_count} ({finish.error})"
        if failure_count > len(delays_ms):
            is_escalated = after.status == "blocked" and after.recovery_action
            self.results.check_rule(rule, is_escalated, f"{subject} does not block the issue")
        else:
            retry, delay_ms = _get_retry(transition), delays_ms[failure_count - 1]
            holds = retry and (retry.scheduled_at or now_ms) >= now_ms + delay_ms
            message = f"{subject} is not retried after {delay_ms // 1000} s"
            self.results.check_rule(rule, holds, message)


def _get_recorded_failure(transition: IssueTransition) -> commands.Finish | None:
    """Return the acknowledged failure in `transition`, if only it can have caused the next run."""
    finish, before = transition.acknowledged_command, transition.before
    if not isinstance(finish, commands.Finish) or transition.is_cancelled_by_ancestor:
        return None
    earlier, run = transition.runs_before.get(finish.run), transition.runs_after.get(finish.run)
    has_failed = earlier and run and (earlier.status, run.status) == ("running", "failed")
    is_active = before.status == "in_progress" and before.assignee
    has_other_cause = has_wake_behind_run(before) or not transition.segment.has_reliable_store
    return finish if has_failed and is_active and not has_other_cause else None


def _get_retry(transition: IssueTransition) -> RunRecord | None:
    """Return the first automatic run that was created in `transition`."""
    runs = transition.new_runs
    return next(
        (run for run in runs if run.context_snapshot.wake_reason not in USER_WAKE_REASONS), None
    )
