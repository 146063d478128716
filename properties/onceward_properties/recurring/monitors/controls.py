"""Checks the reply to each control and edit, and its effect on the desired state."""

from onceward_properties.invariants.recurring import find_lost_update
from onceward_properties.oracle.calendar import format_duration
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import ScheduleMonitor
from onceward_properties.recurring.monitors.recording.requests import (
    STARTING_ACTIONS,
    STOPPING_ACTIONS,
    ControlAttempt,
    RequestState,
)
from onceward_properties.recurring.monitors.recording.segment import TraceSegment
from onceward_spec.recurring.rule_ids import RecurringRule


class ControlMonitor(ScheduleMonitor):
    """Checks that offered controls work, forbidden ones are refused, and repeats are idempotent."""

    def on_command_timed_out(self, event: events.CommandTimedOut) -> None:
        """Report a command that does not terminate."""
        message = (
            f"a command with no open call did not finish in {format_duration(event.timeout_ms)}"
        )
        self.results.record_violation(RecurringRule.CONTROL_EFFECT, message)

    def check_transition(self, segment: TraceSegment) -> None:
        """Check each attempt of `segment`, and the desired state that results."""
        for attempt in segment.activity.attempts:
            if attempt.reuses_id:
                is_refused = attempt.outcome not in ("completed", "partial")
                message = f"the request ID {attempt.request} was accepted for a second control"
                self.results.check_rule(RecurringRule.REQUEST_REUSE, is_refused, message)
            elif not attempt.is_new:
                self._check_repeat(attempt, segment)
            elif attempt.command.expected_revision == segment.before.snapshot.revision:
                self._check_current_attempt(attempt, segment)
        if segment.before.snapshot.state == "stopped":
            self._check_stop_is_final(segment)
        elif segment.activity.attempts:
            self._check_desired_state(segment)

    def _check_current_attempt(self, attempt: ControlAttempt, segment: TraceSegment) -> None:
        """Check a new `attempt` that expects the revision at the start of `segment`."""
        action, before = attempt.action, segment.before.snapshot
        unresolved = segment.requests.unresolved_actions
        if action == "run-now" and before.pending:
            message = "Run now was accepted while a passage was pending"
            self.results.check_rule(RecurringRule.NO_OVERLAP, not attempt.is_accepted, message)
        is_offered = action in before.actions
        if action == "edit":
            is_idle = not before.pending and before.state != "stopped"
            if not is_idle:
                message = "an edit was accepted while a passage was pending or after Stop"
                self.results.check_rule(
                    RecurringRule.EDIT_WHEN_IDLE, not attempt.is_accepted, message
                )
            is_offered = is_idle and unresolved.keys() <= {attempt.request}
        if (
            (action, before.state) == ("play", "interrupted")
            and not is_offered
            and not segment.disturbances.has_second_process
        ):
            message = "Play was accepted on an interrupted schedule, which needs Resume"
            self.results.check_rule(RecurringRule.NO_REARM, not attempt.is_accepted, message)
        if not is_offered:
            return
        has_room = len(unresolved) < self.limits.controls // 2
        if segment.disturbances.has_second_process or not segment.isolated_attempt:
            self.results.record_exemption(RecurringRule.CONTROL_EFFECT)
        elif has_room and not attempt.may_be_refused:
            is_done = attempt.outcome == "completed" or (
                attempt.is_accepted and action == "run-now"
            )
            message = f"{action} was offered and met no fault, but answered {attempt.outcome}"
            self.results.check_rule(RecurringRule.CONTROL_EFFECT, is_done, message)
        if attempt.is_accepted:
            has_increased = segment.after.snapshot.revision > before.revision
            message = f"{action} was accepted and left the revision at {before.revision}"
            self.results.check_rule(RecurringRule.REVISION_RISES, has_increased, message)

    def _check_repeat(self, attempt: ControlAttempt, segment: TraceSegment) -> None:
        action, requests = attempt.action, segment.requests
        revision = attempt.command.expected_revision
        # Once its record is evicted, a repeat is indistinguishable from a stale request.
        may_be_evicted = requests.may_be_evicted(attempt.request, revision, self.limits.controls)
        was_accepted = attempt.prior_state is not RequestState.UNKNOWN
        if was_accepted and not (may_be_evicted or attempt.may_be_refused):
            message = f"a repeat of an accepted {action} was refused"
            self.results.check_rule(
                RecurringRule.IDEMPOTENT_REQUESTS, attempt.outcome != "refused", message
            )
        if attempt.prior_state is RequestState.COMPLETED and segment.sole_attempt:
            self._check_repeat_has_no_effect(attempt, segment)
        elif action in STOPPING_ACTIONS and segment.isolated_attempt:
            is_superseded = bool(requests.get_later_actions(revision))
            if attempt.request in requests.possibly_applied and not is_superseded:
                is_final = attempt.outcome in ("completed", "refused")
                message = f"a retry of {action} met no fault, but answered {attempt.outcome}"
                self.results.check_rule(RecurringRule.PARTIAL_CONTROLS, is_final, message)

    def _check_repeat_has_no_effect(self, attempt: ControlAttempt, segment: TraceSegment) -> None:
        before, after, changes = segment.before.snapshot, segment.after.snapshot, segment.changes
        if segment.disturbances.may_have_lost_job:
            self.results.record_exemption(RecurringRule.IDEMPOTENT_REQUESTS)
            return
        is_unchanged = before.state == after.state and not (changes.begun or changes.archived)
        message = f"a repeat of a completed {attempt.action} took effect again"
        self.results.check_rule(RecurringRule.IDEMPOTENT_REQUESTS, is_unchanged, message)

    def _check_stop_is_final(self, segment: TraceSegment) -> None:
        for attempt in segment.activity.attempts:
            is_current = attempt.command.expected_revision >= segment.before.snapshot.revision
            if attempt.action in (*STARTING_ACTIONS, "run-now") and attempt.is_new and is_current:
                message = f"{attempt.action} was accepted after Stop"
                self.results.check_rule(
                    RecurringRule.STOP_IS_FINAL, not attempt.is_accepted, message
                )
        if (state := segment.after.snapshot.state) != "stopped":
            self.results.record_violation(
                RecurringRule.STOP_IS_FINAL, f"a stopped schedule became {state}"
            )

    def _check_desired_state(self, segment: TraceSegment) -> None:
        """Report a wrong desired state that one attempt caused. Any other is a CAS error."""
        attempt = segment.sole_attempt
        if attempt and (message := find_lost_update(segment.history.transitions[-1])):
            if not attempt.is_new:
                self.results.record_violation(
                    RecurringRule.IDEMPOTENT_REQUESTS, f"after a repeat, {message}"
                )
            elif attempt.is_accepted and attempt.may_apply and segment.isolated_attempt:
                self.results.record_violation(
                    RecurringRule.CONTROL_EFFECT, f"after {attempt.action}, {message}"
                )
