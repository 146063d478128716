"""What must stay as it is: pending wakes, ended runs, recent history and closed statuses."""

from itertools import filterfalse

from onceward_properties.continuation.segments import (
    CONTINUATION_WAKE_REASONS,
    ContinuationSegment,
    IssueTransition,
)
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import (
    CLOSED_STATUSES,
    RECOVERY_WAKE_REASONS,
    RUN_ENDINGS,
    USER_WAKE_REASONS,
    IssueRecord,
    RunRecord,
    WakeRecord,
)
from onceward_spec.continuation.rule_ids import ContinuationRule

MIN_SHOWN_RECORD_COUNT = 8  # A snapshot may leave out older runs, wakes and events.
_OPEN_WAKE_STATUSES = ("queued", "deferred", "claimed")
_REPAIR_REASONS = (*RECOVERY_WAKE_REASONS, "retry_failed_run")


def is_wake_lost(transition: IssueTransition, wake: WakeRecord) -> bool:
    """Return whether `wake` got no run in `transition`, and no other wake or run replaces it.

    A recovery run or a retry replaces it only if the record says that the two were merged.
    """
    after = transition.after
    status = next((each.status for each in after.wakes if each.id == wake.id), None)
    if status in _OPEN_WAKE_STATUSES:
        return False
    reasons = [each.reason for each in after.wakes if each.status in ("queued", "deferred")]
    reasons += [start.reason for start in transition.starts]
    for run in after.runs:
        earlier = transition.runs_before.get(run.id)
        had_started = earlier and earlier.started_at is not None
        if not had_started and (run.started_at is not None or run.status not in RUN_ENDINGS):
            reasons.append(run.context_snapshot.wake_reason)
    return not any(status == "coalesced" or reason not in _REPAIR_REASONS for reason in reasons)


class PendingWakeMonitor(Monitor[ContinuationSegment]):
    """Checks that the pending wake of a person or a yield outlasts all but a person's change."""

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the wakes that were pending before `segment`, under every fault."""
        for transition in segment.transitions:
            before = transition.before
            # A claimed wake is pending too while its run has not started.
            is_running = any(run.status == "running" for run in before.runs)
            statuses = ("queued", "deferred") if is_running else _OPEN_WAKE_STATUSES
            wakes = [wake for wake in before.wakes if wake.status in statuses]
            if wakes and _stays_active(transition):
                unchanged_wakes = set(transition.after.wakes)
                for wake in filterfalse(unchanged_wakes.__contains__, wakes):
                    self._check_wake(transition, wake)

    def _check_wake(self, transition: IssueTransition, wake: WakeRecord) -> None:
        if wake.reason in CONTINUATION_WAKE_REASONS and wake.idempotency_key is not None:
            rule = ContinuationRule.YIELD_CONTINUES
        elif wake.reason in USER_WAKE_REASONS and not _may_be_restricted(transition):
            rule = ContinuationRule.WAKE_IS_KEPT
        else:
            return
        message = f"a pending {wake.reason} wake of {transition.id} is dropped without a run"
        self.results.check_rule(rule, not is_wake_lost(transition, wake), message)


def _may_be_restricted(transition: IssueTransition) -> bool:
    segment = transition.segment
    return segment.is_restricted(transition.id, transition.after.assignee) or any(
        isinstance(each.command, commands.Pause | commands.SetAgent) for each in segment.exchanges
    )


def _stays_active(transition: IssueTransition) -> bool:
    """Return whether the issue expects work of one assignee, and nobody cancelled any of it."""
    return (
        all(
            issue.assignee and issue.status in ("todo", "in_progress") and not issue.recovery_action
            for issue in (transition.before, transition.after)
        )
        and not any(
            isinstance(each.command, commands.Move | commands.Assign | commands.Cancel)
            for each in transition.exchanges
        )
        and not any(run.status == "cancelled" and run.started_at for run in transition.changed_runs)
        and not transition.segment.forest.has_cancelled_ancestor(transition.id)
    )


class HistoryRetentionMonitor(Monitor[ContinuationSegment]):
    """Checks that the records of the past are neither rewritten nor dropped too soon."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._issue_id_by_run_id: dict[str, str] = {}
        self._ended_run_ids: set[str] = set()

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Compare the records after `segment` with those before it, under every fault."""
        limits = segment.before.recovery_limit, segment.after.recovery_limit
        if limits[0] not in (0, limits[1]):
            message = "recoveryLimit changes from {} to {}".format(*limits)
            self.results.record_violation(ContinuationRule.BOUNDED_RECOVERY, message)
        for transition in segment.transitions:
            self._check_closed_status(transition)
            self._check_record_counts(transition)
            for run in transition.changed_runs:
                self._check_run_id(transition, run)
            for run in transition.after.runs:
                earlier = transition.runs_before.get(run.id)
                if earlier and earlier.status in ("succeeded", "failed") and run != earlier:
                    self._check_result_record(transition, earlier, run)

    def _check_closed_status(self, transition: IssueTransition) -> None:
        old_status, status = transition.before.status, transition.after.status
        if old_status == status or status not in CLOSED_STATUSES or transition.has_user_input:
            return
        if transition.is_cancelled_by_ancestor:
            return
        message = f"{transition.id} was {old_status}, and is {status} though nobody moved it"
        if old_status in CLOSED_STATUSES:
            self.results.record_violation(ContinuationRule.DONE_STAYS_DONE, message)
        elif status == "cancelled" and not transition.get_commands(commands.Cancel):
            self.results.record_violation(ContinuationRule.DURABLE_RECORDS, message)

    def _check_record_counts(self, transition: IssueTransition) -> None:
        old_counts, counts = map(_count_ended_records, (transition.before, transition.after))
        for name, old_count, count in zip(("runs", "wakes"), old_counts, counts, strict=True):
            if count < min(old_count, MIN_SHOWN_RECORD_COUNT):
                message = (
                    f"{transition.id} showed {old_count} ended {name}, and now shows {count}; "
                    f"expected at least the last {MIN_SHOWN_RECORD_COUNT}"
                )
                self.results.record_violation(ContinuationRule.DURABLE_RECORDS, message)

    def _check_run_id(self, transition: IssueTransition, run: RunRecord) -> None:
        owner_id = self._issue_id_by_run_id.setdefault(run.id, transition.id)
        is_unfinished = run.status not in RUN_ENDINGS
        if owner_id != transition.id or (is_unfinished and run.id in self._ended_run_ids):
            message = f"a run of {transition.id} has the ID of an earlier run of {owner_id}"
            self.results.record_violation(ContinuationRule.RUNS_ARE_RECORDED, message)
        if not is_unfinished:
            self._ended_run_ids.add(run.id)

    def _check_result_record(
        self, transition: IssueTransition, earlier: RunRecord, run: RunRecord
    ) -> None:
        subject = f"a {earlier.status} run of {transition.id}"
        if run.status != earlier.status:
            message = f"{subject} is now {run.status}"
            self.results.record_violation(ContinuationRule.RUNS_ARE_RECORDED, message)
        elif earlier.result_json and run.result_json != earlier.result_json:
            message = f"the resultJson of {subject} changes after it was recorded"
            self.results.record_violation(ContinuationRule.DECISION_RECORDED, message)
        elif earlier.retry_of_run_id and run.retry_of_run_id != earlier.retry_of_run_id:
            message = f"the retryOfRunId of {subject} changes after it was recorded"
            self.results.record_violation(ContinuationRule.RETRY_ANCESTRY, message)


def _count_ended_records(issue: IssueRecord) -> tuple[int, int]:
    return (
        len([run for run in issue.runs if run.status in RUN_ENDINGS]),
        len([wake for wake in issue.wakes if wake.status not in _OPEN_WAKE_STATUSES]),
    )
