"""Checks what follows when starting a Job returns an error.

The error does not prove that no Job started. Only a subsequent read that shows no daily Job does.
Until then the Play or Resume stays unresolved, and nothing retries it.
"""

from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.requests import (
    STARTING_ACTIONS,
    STOPPING_ACTIONS,
    ControlAttempt,
    RequestState,
)
from onceward_properties.recurring.monitors.recording.segment import TraceSegment
from onceward_spec.recurring.commands import UnresolvedControl
from onceward_spec.recurring.rule_ids import RecurringRule

_START_FAILED = events.FaultInjected("fail", "job.start")
_START_REPLY_LOST = events.FaultInjected("lose-reply", "job.start")
_READ_FAILED = events.FaultInjected("fail", "job.read")
_OFFERED_WHILE_UNKNOWN = {"resume", "pause", "stop", "check"}
# For the action of an unresolved control: the actions whose completion resolves it.
_RESOLVING_ACTIONS = {
    "play": STARTING_ACTIONS + STOPPING_ACTIONS,
    "resume": STARTING_ACTIONS + STOPPING_ACTIONS,
    "check": ("check", "pause"),
}


class InterruptionReasonMonitor(ScheduleMonitor):
    """Checks `no-stale-reason`."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        # None if nothing can explain the reason `error`. Otherwise, how many attempts of the
        # open segment preceded the latest cause.
        self._attempt_count_at_cause: int | None = None

    def on_fault_injected(self, event: events.FaultInjected) -> None:
        """Remember a fault that can lead to the interruption reason `error`."""
        attempts = self.get_open_segment().activity.attempts
        # Once a start has replied `completed`, only a call to the Job service can still fail it.
        may_fail_start = any(
            attempt.action in STARTING_ACTIONS
            and (attempt.outcome != "completed" or event.operation.startswith("job."))
            for attempt in attempts
        )
        if event.kind == "gone" or may_fail_start:
            self._attempt_count_at_cause = len(attempts)

    def check_transition(self, segment: TraceSegment) -> None:
        """Check that the reason `error` after `segment` has a cause since the last start."""
        if self._attempt_count_at_cause is not None:
            was_cleared = any(
                attempt.action in STARTING_ACTIONS and attempt.is_new and attempt.is_accepted
                for attempt in segment.activity.attempts[self._attempt_count_at_cause :]
            )
            self._attempt_count_at_cause = None if was_cleared else 0
        after = segment.after.snapshot
        if after.state == "interrupted" and self._attempt_count_at_cause is None:
            message = "interruptionReason is error, although nothing failed since the last start"
            self.results.check_rule(
                RecurringRule.NO_STALE_REASON, after.interruption_reason != "error", message
            )


class UnknownStartMonitor(ScheduleMonitor):
    """Checks `failed-start`, `unknown-start` and `start-resolved`."""

    feature = "unknown-starts"

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        # The latest start returned an error and yet started its Job, and nothing has failed since.
        self._has_unacknowledged_job = False

    def check_transition(self, segment: TraceSegment) -> None:
        """Check how `segment` created and resolved unknown starts."""
        self._check_start_is_not_marked_failed(segment)
        if segment.disturbances.has_second_process:
            return  # Jobs are local to a process.
        before, after = segment.before.snapshot, segment.after.snapshot
        attempt = segment.sole_attempt
        if attempt and attempt.action in STARTING_ACTIONS and segment.disturbances.faults:
            self._check_faulted_start(attempt, segment)
        is_partial_repeat = attempt and attempt.prior_state is RequestState.PARTIAL
        if attempt and is_partial_repeat and before.state == "interrupted":
            message = f"a repeat of {attempt.action} started the Job again"
            self.results.check_rule(RecurringRule.UNKNOWN_START, after.state != "running", message)
        unresolved_actions = {control.action for control in after.unresolved or ()}
        if not unresolved_actions.isdisjoint((*STARTING_ACTIONS, "check", "run-now")):
            forbidden = sorted(set(after.actions) - _OFFERED_WHILE_UNKNOWN)
            message = f"{' and '.join(forbidden)} is offered while a start is unknown"
            self.results.check_rule(RecurringRule.UNKNOWN_START, not forbidden, message)
        for control in before.unresolved or ():
            self._check_resolution(control, segment)

    def _check_start_is_not_marked_failed(self, segment: TraceSegment) -> None:
        """Check that a Job that started despite an error leaves no reason `error` when it ends."""
        disturbances, attempt = segment.disturbances, segment.sole_attempt
        if disturbances.had_fatal_fault or disturbances.has_second_process:
            self._has_unacknowledged_job = False
        elif segment.may_have_run(*STARTING_ACTIONS):
            is_new_start = attempt is not None and attempt.is_new
            has_lost_reply = disturbances.faults == (_START_REPLY_LOST,)
            self._has_unacknowledged_job = is_new_start and has_lost_reply
        after = segment.after.snapshot
        if self._has_unacknowledged_job and after.state == "interrupted":
            message = "a start is recorded as failed, although its Job started"
            is_accurate = after.interruption_reason != "error"
            self.results.check_rule(RecurringRule.UNKNOWN_START, is_accurate, message)

    def _check_faulted_start(self, attempt: ControlAttempt, segment: TraceSegment) -> None:
        faults, action, after = segment.disturbances.faults, attempt.action, segment.after.snapshot
        if not attempt.is_new or after.revision <= attempt.command.expected_revision:
            return
        is_listed = attempt.request in segment.after.unresolved_requests
        shows_error = (after.state, after.interruption_reason) == ("interrupted", "error")
        if faults == (_START_FAILED, _READ_FAILED):
            message = f"{action} is resolved, although it is unknown whether its Job started"
            is_unresolved = is_listed and attempt.outcome != "completed"
            self.results.check_rule(RecurringRule.UNKNOWN_START, is_unresolved, message)
        elif faults[0] != _START_FAILED:
            return
        elif segment.before.has_daily_job or segment.disturbances.had_fatal_fault:
            self.results.record_exemption(RecurringRule.FAILED_START)
        elif after.state == "running":
            self.results.record_violation(
                RecurringRule.UNKNOWN_START, f"the start of {action} was retried"
            )
        elif len(faults) == 1:
            is_completed = attempt.outcome == "completed" and not is_listed
            message = f"{action} started no Job, and did not complete as interrupted (error)"
            self.results.check_rule(
                RecurringRule.FAILED_START, shows_error and is_completed, message
            )
        else:
            message = "the completed record and the reason error were not written together"
            self.results.check_rule(RecurringRule.FAILED_START, is_listed != shows_error, message)

    def _check_resolution(self, control: UnresolvedControl, segment: TraceSegment) -> None:
        is_listed = control.request in segment.after.unresolved_requests
        if cause := _find_required_resolution(control, segment):
            message = f"{control.action} is still unresolved after {cause}"
            self.results.check_rule(RecurringRule.START_RESOLVED, not is_listed, message)
            return
        before, activity = segment.before, segment.activity
        has_only_reads = activity.status_reads and not activity.attempts
        # A read may resolve a start whose Job is alive, or has exited with an error.
        may_be_known = (
            before.has_daily_job
            or before.snapshot.interruption_reason == "error"
            or segment.disturbances.had_fatal_fault
        )
        if control.action in STARTING_ACTIONS and has_only_reads and not may_be_known:
            message = f"a status read resolved a {control.action} whose result is unknown"
            self.results.check_rule(RecurringRule.UNKNOWN_START, is_listed, message)


def _find_required_resolution(control: UnresolvedControl, segment: TraceSegment) -> str | None:
    """Describe the event in `segment` that must have resolved `control`, if there is one."""
    attempt, pending = segment.sole_attempt, segment.after.snapshot.pending
    has_completed = attempt and attempt.is_new and attempt.outcome == "completed"
    if attempt and has_completed and attempt.action in _RESOLVING_ACTIONS.get(control.action, ()):
        if segment.disturbances.had_fault_on("job."):
            return None  # It may have completed as a failed start, which restarts nothing.
        return f"a completed {attempt.action}"
    if control.action in ("check", "run-now") and segment.changes.archived:
        return "the archive"
    if control.action == "run-now" and pending and pending.status == "running":
        return "the admission"
    was_read = any(read.query.request == control.request for read in segment.activity.status_reads)
    if was_read and segment.disturbances.is_fault_free and control.action in STARTING_ACTIONS:
        before = segment.before
        is_latest = not segment.requests.get_later_actions(control.expected_revision)
        has_exited = before.snapshot.interruption_reason == "error" and not before.has_daily_job
        if is_latest and has_exited:
            return "a status read that found that its Job had exited"
    return None
