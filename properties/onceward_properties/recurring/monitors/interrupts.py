"""Checks that Pause and Stop interrupt the coordinator before they answer `completed`."""

from typing import NamedTuple

from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.requests import (
    STARTING_ACTIONS,
    STOPPING_ACTIONS,
    ControlAttempt,
    RequestState,
)
from onceward_properties.recurring.monitors.recording.segment import TraceSegment
from onceward_spec.recurring.rule_ids import RecurringRule


class _RequiredInterrupt(NamedTuple):
    request: str
    session: str


class InterruptMonitor(ScheduleMonitor):
    """Checks `pause-interrupts`, and `partial-controls` where a fault preceded the reply."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._required: _RequiredInterrupt | None = None
        self._interrupted_sessions: set[str] = set()  # Since `_required` was set.
        self._sessions_interrupted_by_request: set[str] = set()  # Since the last request.

    def on_session_interrupted(self, event: events.SessionInterrupted) -> None:
        """Remember that a session was interrupted."""
        self._interrupted_sessions.add(event.session)
        self._sessions_interrupted_by_request.add(event.session)

    def on_request_sent(self, event: events.RequestSent) -> None:
        """Require an interrupt if `event` is a new Pause or Stop during an admitted passage."""
        self._sessions_interrupted_by_request.clear()
        segment = self.get_open_segment()
        attempts, last = segment.activity.attempts, segment.last
        if not attempts or attempts[-1].command_id != event.id or not attempts[-1].is_new:
            return
        attempt = attempts[-1]
        if not last or attempt.command.expected_revision < last.snapshot.revision:
            return  # It cannot apply.
        if attempt.action not in STARTING_ACTIONS + STOPPING_ACTIONS:
            return
        self._required = None  # A later control replaces or cancels the requirement.
        snapshot = last.snapshot
        # The reply to the prompt may have been lost, so the admission need not be recorded.
        if not (
            snapshot.pending
            and last.pending
            and segment.runtime.get_family(last.pending).is_admitted
        ):
            return
        is_current = attempt.command.expected_revision == snapshot.revision and len(attempts) == 1
        if is_current and attempt.action in STOPPING_ACTIONS and attempt.action in snapshot.actions:
            self._interrupted_sessions.clear()
            self._required = _RequiredInterrupt(attempt.request, snapshot.pending.session)

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the required interrupt if its request completed in `segment`."""
        self._check_no_interrupt(segment)
        for attempt in segment.activity.attempts:
            required = self._required
            is_completed = attempt.outcome == "completed" and not attempt.reuses_id
            if required and is_completed and attempt.request == required.request:
                self._required = None
                self._check_interrupt(required.session, attempt, segment)

    def _check_no_interrupt(self, segment: TraceSegment) -> None:
        """Check that an unapplied, superseded or repeated control interrupted no coordinator."""
        attempt, pending = segment.sole_attempt, segment.before.snapshot.pending
        if not (attempt and pending):
            return
        is_running = segment.before.desired_state == segment.after.desired_state == "running"
        is_inert = not (attempt.may_have_effects or segment.requests.unresolved_actions)
        # A Pause suppresses only the passage that was pending when it was recorded.
        run_now = segment.requests.possibly_applied.get(pending.request or "")
        revision = attempt.command.expected_revision
        is_earlier = run_now and revision < run_now.expected_revision and not attempt.reuses_id
        if is_running or is_earlier or (is_inert and attempt.prior_state is RequestState.COMPLETED):
            rule = (
                RecurringRule.PAUSE_INTERRUPTS
                if attempt.is_new
                else RecurringRule.IDEMPOTENT_REQUESTS
            )
            was_interrupted = pending.session in self._sessions_interrupted_by_request
            message = f"a {attempt.action} that changed nothing interrupted the pending passage"
            self.results.check_rule(rule, not was_interrupted, message)

    def _check_interrupt(
        self, session: str, attempt: ControlAttempt, segment: TraceSegment
    ) -> None:
        claim, pending = segment.after.pending, segment.after.snapshot.pending
        if not (claim and pending and pending.session == session):
            return
        had_fault = segment.disturbances.faults or not attempt.is_new
        rule = RecurringRule.PARTIAL_CONTROLS if had_fault else RecurringRule.PAUSE_INTERRUPTS
        activity = segment.runtime.get_family(claim).activity
        if session in self._interrupted_sessions:
            self.results.reached[rule] += 1
        elif claim in segment.activity.concurrently_changed:
            self.results.record_exemption(rule)  # The turn may have started after the reply.
        elif activity is events.FamilyActivity.COORDINATOR_TURN:
            message = f"{attempt.action} answered completed without interrupting the coordinator"
            self.results.record_violation(rule, message)
