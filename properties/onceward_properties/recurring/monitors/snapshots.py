"""Checks that each snapshot is accurate, and offers the controls that the user needs."""

from onceward_properties.invariants.recurring import MAX_CALENDAR_DISTANCE_DAYS
from onceward_properties.oracle.calendar import format_day, format_duration, get_first_day_after
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import ScheduleMonitor
from onceward_properties.recurring.monitors.intervals import is_due_instant
from onceward_properties.recurring.monitors.recording.requests import (
    STARTING_ACTIONS,
    STOPPING_ACTIONS,
)
from onceward_properties.recurring.monitors.recording.segment import TraceSegment
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import DAY_MS

# For each displayed state: the reference's actions with no passage pending, and with one. Check is
# omitted because it depends on the observer.
_USUAL_ACTIONS = {
    "paused": ({"play", "stop", "run-now"}, {"resume", "stop"}),
    "running": ({"pause", "stop", "run-now"}, {"pause", "stop"}),
    "interrupted": ({"resume", "pause", "stop", "run-now"}, {"resume", "pause", "stop"}),
    "stopped": (set(), set()),
}


class SnapshotMonitor(ScheduleMonitor):
    """Checks `honest-snapshot` and `offered-actions`."""

    def on_quiescence_reached(self, event: events.QuiescenceReached) -> None:
        """Check that the snapshot query is answered, and with settings that the user sent."""
        snapshot, reply = event.snapshot, event.reply
        if snapshot is None:
            if reply.reason != "not-found":
                detail = f": {reply.detail}" if reply.detail else ""
                message = f"a fault-free snapshot query answered {reply.outcome}{detail}"
                self.results.record_violation(RecurringRule.HONEST_SNAPSHOT, message)
            return
        settings = self.get_open_segment().requests.settings_by_title.get(snapshot.title)
        if settings is None or (snapshot.id, snapshot.clock) != (settings.schedule, settings.clock):
            message = (
                f"the snapshot has ID {snapshot.id!r}, title {snapshot.title!r} and clock "
                f"{snapshot.clock.time} {snapshot.clock.zone}, which no request contained"
            )
            self.results.record_violation(RecurringRule.HONEST_SNAPSHOT, message)

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the snapshot at the end of `segment`."""
        mismatch = (
            _find_state_mismatch(segment)
            or _find_pending_mismatch(segment)
            or _find_action_mismatch(segment)
        )
        self.results.check_rule(RecurringRule.HONEST_SNAPSHOT, not mismatch, mismatch or "")
        snapshot = segment.after.snapshot
        if set(segment.requests.unresolved_actions.values()) <= {"edit"}:
            expected = _USUAL_ACTIONS[snapshot.state][snapshot.pending is not None]
            self.results.reached[RecurringRule.OFFERED_ACTIONS] += 1
            if set(snapshot.actions) - {"check"} != expected:
                offered_text = ", ".join(sorted(snapshot.actions)) or "nothing"
                expected_text = ", ".join(sorted(expected)) or "nothing"
                message = f"{snapshot.state} offers {offered_text}; expected {expected_text}"
                self.results.record_violation(RecurringRule.OFFERED_ACTIONS, message)


def _find_state_mismatch(segment: TraceSegment) -> str | None:
    snapshot, now_ms = segment.after.snapshot, segment.timing.now_ms
    if snapshot.latest_result != (snapshot.history[-1] if snapshot.history else None):
        return "latestResult is not the last entry of the history"
    if snapshot.state == "interrupted" and not snapshot.interruption_reason:
        return "the schedule is interrupted, with no interruptionReason"
    if snapshot.state != "running":
        return None
    due_ms = snapshot.next_due_at
    if due_ms is None:
        return None if snapshot.pending else "a running schedule has no nextDueAt"
    is_distant = abs(due_ms - now_ms) > MAX_CALENDAR_DISTANCE_DAYS * DAY_MS
    if is_distant or not is_due_instant(snapshot.clock, due_ms):
        return f"nextDueAt is {due_ms}, which is not a due instant of the schedule's clock"
    return _find_next_due_mismatch(due_ms, segment)


def _find_next_due_mismatch(due_ms: int, segment: TraceSegment) -> str | None:
    """Describe why the due instant `due_ms` is too late or too early at the end of `segment`."""
    snapshot, timing = segment.after.snapshot, segment.timing
    time, zone = snapshot.clock.time, snapshot.clock.zone
    # After an edit of the time, the next due instant can be on a day that is already processed.
    was_edited = len(segment.requests.settings_by_title) > 1
    next_day, window = get_first_day_after(time, zone, timing.max_wall_ms)
    if due_ms > window.last and not was_edited:
        return f"nextDueAt skips {format_day(next_day)}"
    # A stored value may be outdated after a clock change, but not once the Job has run.
    has_job_run = segment.changes.archived and segment.disturbances.is_fault_free
    if has_job_run and not snapshot.pending and due_ms <= timing.now_ms:
        day, _ = get_first_day_after(time, zone, due_ms - DAY_MS // 2)
        has_started = any(start.day >= day for start in segment.history.daily_starts)
        if has_started or due_ms < timing.now_ms - 2 * DAY_MS:
            return f"nextDueAt is {format_duration(timing.now_ms - due_ms)} in the past"
    return None


def _find_pending_mismatch(segment: TraceSegment) -> str | None:
    after = segment.after
    claim, pending = after.pending, after.snapshot.pending
    if claim is None or pending is None:
        return None
    if pending.status in ("running", "settling"):
        is_admitted = segment.runtime.get_family(claim).is_admitted
        return None if is_admitted else f"the passage is {pending.status}, and was never admitted"
    if pending.status == "uncertain" and pending.reason is None:
        return "the passage is uncertain, with no reason"
    if pending.status == "uncertain" and pending.reason == "not-observed":
        is_running = after.snapshot.state == "running"
        return (
            "the passage is not-observed, although the daily Job is alive" if is_running else None
        )
    if claim in segment.before.recorded_admissions:
        return f"the passage is {pending.reason or pending.status} after its admission was recorded"
    has_no_job = after.jobs == () and not segment.disturbances.has_second_process
    if pending.status == "starting" and (has_no_job or _is_just_restarted(segment)):
        return "the passage is starting, although no Job is alive"
    return None


def _find_action_mismatch(segment: TraceSegment) -> str | None:
    snapshot = segment.after.snapshot
    state, offered = snapshot.state, set(snapshot.actions)
    if state == "stopped" and offered & {"play", "resume", "run-now"}:
        return f"a stopped schedule offers {', '.join(snapshot.actions)}"
    if snapshot.pending and "run-now" in offered:
        return "Run now is offered while a passage is pending"
    if any(action in STOPPING_ACTIONS for action in segment.requests.unresolved_actions.values()):
        return None  # The only way forward may be a retry of that request.
    if state in ("paused", "interrupted") and offered.isdisjoint(STARTING_ACTIONS):
        return f"the schedule is {state}, and offers neither Play nor Resume"
    if state == "running" and not offered.issuperset(STOPPING_ACTIONS):
        return "a running schedule does not offer both Pause and Stop"
    is_usable = state != "stopped" and not segment.requests.unresolved_actions
    missing = ({"stop"} if snapshot.pending else {"stop", "run-now"}) - offered
    if missing and is_usable and not snapshot.unresolved:
        return f"the schedule is {state}, and does not offer {' or '.join(sorted(missing))}"
    needs_check = (
        snapshot.pending and state in ("paused", "stopped") and _is_just_restarted(segment)
    )
    if needs_check and "check" not in offered:
        return "a restart left the passage unobserved, and Check is not offered"
    return None


def _is_just_restarted(segment: TraceSegment) -> bool:
    """Return whether `segment` had a restart, and no control after it."""
    attempts = segment.activity.attempts
    return segment.disturbances.had_restart and all(each.precedes_restart for each in attempts)
