"""Checks that the document only moves forward: its revision, history and pending passage."""

from onceward_properties.invariants.recurring import find_lost_passage, find_overwrite
from onceward_properties.invariants.recurring_history import ScheduleHistory
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import ScheduleMonitor
from onceward_properties.recurring.monitors.recording.changes import build_deletion
from onceward_properties.recurring.monitors.recording.segment import TraceSegment, format_passage
from onceward_spec.recurring.rule_ids import RecurringRule


class DocumentMonitor(ScheduleMonitor):
    """Checks `atomic-archive`, `cas-non-overwrite`, `history-bound` and `revision-rises`."""

    def on_quiescence_reached(self, event: events.QuiescenceReached) -> None:
        """Check that an existing schedule has not disappeared."""
        if event.reply.reason == "not-found" and (last := self.get_open_segment().last):
            self._check_no_overwrite(ScheduleHistory(transitions=(build_deletion(last),)))

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the change of the document in `segment`."""
        self._check_atomic_archive(segment)
        self._check_no_overwrite(ScheduleHistory(transitions=segment.history.transitions[-1:]))
        attempts, revision = segment.activity.attempts, segment.before.snapshot.revision
        has_stale_attempt = any(
            each.is_new and each.command.expected_revision != revision for each in attempts
        )
        self.results.reached[RecurringRule.CAS_NON_OVERWRITE] += (
            has_stale_attempt or len(attempts) > 1
        )
        self._check_history_bound(segment)
        self._check_revision(segment)

    def _check_no_overwrite(self, history: ScheduleHistory) -> None:
        if message := find_overwrite(history):
            self.results.record_violation(RecurringRule.CAS_NON_OVERWRITE, message)

    def _check_atomic_archive(self, segment: TraceSegment) -> None:
        claim, disturbances = segment.before.pending, segment.disturbances
        if claim is None:
            return
        is_archived = any(archived == claim for archived, _ in segment.changes.archived)
        self.results.reached[RecurringRule.ATOMIC_ARCHIVE] += is_archived
        if not disturbances.faults:
            return  # No write can have been torn, so another rule names the cause.
        if is_archived and segment.after.pending == claim:
            message = f"{format_passage(claim)} is in the history and still pending"
            self.results.record_violation(RecurringRule.ATOMIC_ARCHIVE, message)
        transition = segment.history.transitions[-1]
        had_one_writer = not (disturbances.had_concurrency or segment.activity.attempts)
        lost_passage = transition.after and find_lost_passage(transition.before, transition.after)
        if had_one_writer and lost_passage:
            self.results.record_violation(RecurringRule.ATOMIC_ARCHIVE, lost_passage)

    def _check_history_bound(self, segment: TraceSegment) -> None:
        archived_count, limit = len(segment.changes.archived), self.limits.history
        old_length = len(segment.before.snapshot.history)
        new_length = len(segment.after.snapshot.history)
        self.results.reached[RecurringRule.HISTORY_BOUND] += (
            archived_count > 0 and old_length >= limit
        )
        expected_length = min(old_length + archived_count, limit)
        if new_length != expected_length:
            message = f"the history holds {new_length} results; expected {expected_length}"
            self.results.record_violation(RecurringRule.HISTORY_BOUND, message)

    def _check_revision(self, segment: TraceSegment) -> None:
        old_revision = segment.before.snapshot.revision
        new_revision = segment.after.snapshot.revision
        has_new_state = segment.before.desired_state != segment.after.desired_state
        if new_revision < old_revision:
            message = f"the revision decreased from {old_revision} to {new_revision}"
            self.results.record_violation(RecurringRule.REVISION_RISES, message)
        elif has_new_state or segment.changes.archived or segment.changes.begun:
            message = f"the schedule changed, and its revision is still {old_revision}"
            self.results.check_rule(
                RecurringRule.REVISION_RISES, new_revision > old_revision, message
            )
