"""Checks when a Job may be alive, and when it must be.

Jobs are local to a process, so most of these rules are not checked while a second process runs.
"""

from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.requests import (
    STARTING_ACTIONS,
    STOPPING_ACTIONS,
)
from onceward_properties.recurring.monitors.recording.segment import (
    QuiescentState,
    TraceSegment,
    is_observer_required,
)
from onceward_spec.recurring.calls import JobRole
from onceward_spec.recurring.rule_ids import RecurringRule


class JobLifecycleMonitor(ScheduleMonitor):
    """Checks `no-rearm`, `job-survives`, `fatal-exit`, `observer` and `one-job`."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        # The latest control, unless something since it can explain that its observer is missing.
        self._observing_request: str | None = None

    def on_unexpected_side_effect(self, event: events.UnexpectedSideEffect) -> None:
        """Report work that a boot or a snapshot started."""
        rule = (
            RecurringRule.NO_REARM if event.cause == "boot" else RecurringRule.READS_START_NOTHING
        )
        self.results.record_violation(rule, f"a {event.cause} alone caused the call {event.op}")

    def on_job_woke(self, event: events.JobWoke) -> None:
        """Check the exit of a daily Job whose Location is gone."""
        last = self.get_open_segment().last
        if event.disturbance == "gone" and event.role == "daily" and last:
            self._check_fatal_exit(last)

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the Jobs that are alive at the end of `segment`."""
        self.results.reached[RecurringRule.READS_START_NOTHING] += 1
        if segment.disturbances.has_second_process:
            self.results.record_exemption(RecurringRule.ONE_JOB)
            self._observing_request = None
            return
        if segment.after.desired_state == "running":
            self._check_daily_job(segment)
        was_running = segment.before.snapshot.state == "running"
        if was_running and self.is_only_schedule and segment.is_fatal_wake:
            self._check_fatal_exit(segment.after)
        after = segment.after
        is_required = self._is_observer_owed_by_retry(segment) or is_observer_required(segment)
        if after.snapshot.state != "running" and is_required:
            pending = after.snapshot.pending
            is_observed = pending and pending.reason != "not-observed" and after.jobs != ()
            self.results.check_rule(
                RecurringRule.OBSERVER, is_observed, "no Job observes the pending passage"
            )
        if after.jobs is not None:
            self._check_job_count(after.jobs, segment)
            self._check_cancellation(after.jobs, segment)

    def _is_observer_owed_by_retry(self, segment: TraceSegment) -> bool:
        """Return whether a retry in `segment` completed a control that leaves an observer."""
        attempt, disturbances = segment.sole_attempt, segment.disturbances
        if disturbances.may_have_lost_job or disturbances.had_concurrency:
            self._observing_request = None
        elif attempt and attempt.is_new and attempt.may_apply:
            is_offered = attempt.action in segment.before.snapshot.actions
            is_observing = is_offered and attempt.action in ("run-now", "check", "stop")
            self._observing_request = attempt.request if is_observing else None
        elif attempt and attempt.is_accepted and attempt.request == self._observing_request:
            return attempt.outcome == "completed" and segment.after.pending is not None
        return False

    def _check_fatal_exit(self, state: QuiescentState) -> None:
        snapshot = state.snapshot
        has_exited = (snapshot.state, snapshot.interruption_reason) == ("interrupted", "error")
        reason = snapshot.interruption_reason or "no reason"
        message = f"the Location is gone, and the schedule shows {snapshot.state} ({reason})"
        self.results.check_rule(
            RecurringRule.FATAL_EXIT, has_exited or state.desired_state != "running", message
        )

    def _check_daily_job(self, segment: TraceSegment) -> None:
        """Check whether a schedule that is desired to run shows as running or as interrupted."""
        disturbances, state = segment.disturbances, segment.after.snapshot.state
        active = [attempt for attempt in segment.activity.attempts if attempt.may_have_effects]
        had_job = segment.before.snapshot.state == "running" and not disturbances.had_restart
        was_started = any(
            attempt.action in STARTING_ACTIONS and not attempt.precedes_restart
            for attempt in active
        )
        # The schedule is still desired to run, so a Pause or Stop was superseded or not recorded.
        if not (had_job or was_started):
            message = "the schedule is running, although no Resume was sent"
            self.results.check_rule(RecurringRule.NO_REARM, state != "running", message)
        elif had_job and not was_started:
            # A Run now or an edit may restart the Job in order to wake it.
            if disturbances.had_fatal_fault or (active and disturbances.had_fault_on("job.")):
                self.results.record_exemption(RecurringRule.JOB_SURVIVES)
            elif disturbances.faults or state != "running":
                message = "the Job ended, with no restart and no fatal cause"
                self.results.check_rule(RecurringRule.JOB_SURVIVES, state == "running", message)
        elif (attempt := segment.sole_attempt) and attempt.action in STARTING_ACTIONS:
            is_completed = attempt.may_apply and attempt.outcome == "completed"
            if is_completed and not disturbances.may_have_lost_job:
                reason = segment.after.snapshot.interruption_reason
                is_reported = state == "running" or (disturbances.faults and reason == "error")
                message = f"{attempt.action} answered completed, and the schedule is {state}"
                self.results.check_rule(RecurringRule.CONTROL_EFFECT, is_reported, message)

    def _check_job_count(self, jobs: tuple[JobRole, ...], segment: TraceSegment) -> None:
        after, daily_count = segment.after, jobs.count("daily")
        # A surplus observer is judged in the segment in which it first appears.
        has_new_surplus = len(jobs) > max(len(segment.before.jobs or ()), 1)
        if daily_count > 1 or (has_new_surplus and not _may_explain_surplus_job(segment)):
            message = f"{len(jobs)} Jobs are alive: {', '.join(jobs)}"
            self.results.record_violation(RecurringRule.ONE_JOB, message)
        elif has_new_surplus:
            self.results.record_exemption(RecurringRule.ONE_JOB)
        if after.desired_state == "running":
            is_accurate = (after.snapshot.state == "running") == (daily_count > 0)
            message = f"the schedule shows {after.snapshot.state} with {daily_count} daily Jobs"
            self.results.check_rule(RecurringRule.ONE_JOB, is_accurate, message)
        if segment.changes.archived and segment.is_scheduler_only and not after.pending:
            has_exited = "observer" not in jobs or after.snapshot.state == "running"
            message = "the observer did not exit when its passage was archived"
            self.results.check_rule(RecurringRule.OBSERVER, has_exited, message)

    def _check_cancellation(self, jobs: tuple[JobRole, ...], segment: TraceSegment) -> None:
        """Check that a Pause or Stop that completed left none of the `jobs` that it cancels."""
        attempt, requests = segment.sole_attempt, segment.requests
        if not (attempt and attempt.action in STOPPING_ACTIONS and attempt.outcome == "completed"):
            return
        is_latest = not requests.get_later_actions(attempt.command.expected_revision)
        has_applied = attempt.request in requests.possibly_applied and not attempt.reuses_id
        if has_applied and is_latest and attempt.may_have_effects:
            survivors = [role for role in jobs if role == "daily" or attempt.action == "pause"]
            had_fault = segment.disturbances.faults or not attempt.is_new
            message = f"{attempt.action} answered completed, and a Job is still alive"
            rule = RecurringRule.PARTIAL_CONTROLS if had_fault else RecurringRule.ONE_JOB
            self.results.check_rule(rule, not survivors, message)


def _may_explain_surplus_job(segment: TraceSegment) -> bool:
    """Return whether a disturbance can explain a second Job at the end of `segment`."""
    before, disturbances = segment.before, segment.disturbances
    if disturbances.had_concurrency:
        return True  # Two controls may each have read that no Job was alive.
    if before.snapshot.state == segment.after.snapshot.state == "running":
        return False  # No read, failed or not, permits an observer beside the daily Job.
    # A control starts one Job and cancels another, and a fault can come between the two. The
    # other may also be a Job that an earlier, unresolved control failed to cancel.
    return bool(disturbances.faults or segment.requests.unresolved_actions)
