"""Checks which control records a schedule keeps, and when a record may be written."""

from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.requests import (
    STARTING_ACTIONS,
    STOPPING_ACTIONS,
    ControlAttempt,
)
from onceward_properties.recurring.monitors.recording.segment import TraceSegment
from onceward_spec.recurring.commands import PROOF_LIFETIME_MS, StatusQuery, UnresolvedControl
from onceward_spec.recurring.rule_ids import RecurringRule


class ControlRecordMonitor(ScheduleMonitor):
    """Checks `proof-fresh`, `unresolved-kept`, `records-bound` and the `unresolved` list."""

    feature = "status"

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._written_with_fresh_proof: set[str] = set()
        self._has_status_sweep = False

    def on_store_write_issued(self, event: events.StoreWriteIssued) -> None:
        """Remember the requests that this write can have recorded under a fresh proof."""
        segment = self.get_open_segment()
        for attempt in segment.activity.attempts:
            if not _has_expired_proof(attempt, segment.timing.now_ms):
                self._written_with_fresh_proof.add(attempt.request)

    def on_status_sweep_started(self, event: events.StatusSweepStarted) -> None:
        """Remember that this segment reads the status of every request."""
        self._has_status_sweep = True

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the records that `segment` wrote, listed and read."""
        for attempt in segment.activity.attempts:
            self._check_proof(attempt, segment)
            if attempt.outcome == "completed" and attempt.action != "run-now":
                is_listed = attempt.request in segment.after.unresolved_requests
                message = f"{attempt.action} answered completed, and is listed as unresolved"
                self.results.check_rule(RecurringRule.STATUS_COMMITTED, not is_listed, message)
        if attempt_alone := segment.sole_attempt:
            self._check_reply_matches_listing(attempt_alone, segment)
        self._check_listing(segment)
        if "unknown-starts" not in self.features:  # That feature has a rule of its own for this.
            self._check_run_now_is_resolved(segment)
        if self._has_status_sweep and not segment.activity.attempts:
            self._check_record_count(segment)
        self._has_status_sweep = False
        self._written_with_fresh_proof.clear()

    def _check_proof(self, attempt: ControlAttempt, segment: TraceSegment) -> None:
        if attempt.issued_at is None or not attempt.is_new:
            return
        self.results.reached[RecurringRule.PROOF_FRESH] += _has_expired_proof(
            attempt, segment.timing.now_ms
        )
        has_applied = attempt.request in segment.changes.applied_requests
        if has_applied and attempt.request not in self._written_with_fresh_proof:
            message = f"{attempt.action} was recorded after its proof had expired"
            self.results.record_violation(RecurringRule.PROOF_FRESH, message)

    def _check_reply_matches_listing(self, attempt: ControlAttempt, segment: TraceSegment) -> None:
        is_listed = attempt.request in segment.after.unresolved_requests
        is_stopping = attempt.action in STOPPING_ACTIONS
        if is_stopping and attempt.is_new and attempt.outcome == "partial":
            # A write that reported a failure may still have completed the record.
            if segment.disturbances.had_fault_on("store.") or segment.changes.archived:
                self.results.record_exemption(RecurringRule.UNRESOLVED_KEPT)
            else:
                message = f"{attempt.action} answered partial, and is not listed as unresolved"
                self.results.check_rule(RecurringRule.UNRESOLVED_KEPT, is_listed, message)
        # A Run now may answer as soon as it is recorded.
        is_exempt = attempt.action == "run-now" or attempt.reuses_id or attempt.outcome is None
        if is_listed and not is_exempt:
            is_refused_repeat = attempt.outcome == "refused" and not attempt.is_new
            is_consistent = attempt.outcome in ("partial", "unknown") or is_refused_repeat
            rule = RecurringRule.PARTIAL_CONTROLS if is_stopping else RecurringRule.STATUS_COMMITTED
            message = f"{attempt.action} is recorded and unresolved, and answered {attempt.outcome}"
            self.results.check_rule(rule, is_consistent, message)

    def _check_listing(self, segment: TraceSegment) -> None:
        after = segment.after
        for control in after.snapshot.unresolved or ():
            may_have_applied = control.request in segment.requests.possibly_applied
            message = f"the snapshot lists a {control.action} that never applied"
            self.results.check_rule(RecurringRule.STATUS_COMMITTED, may_have_applied, message)
        claim = after.pending
        if claim and claim.request and not segment.runtime.get_family(claim).is_admitted:
            is_listed = claim.request in after.unresolved_requests
            message = "Run now is not listed as unresolved, although its passage is unsent"
            self.results.check_rule(RecurringRule.UNRESOLVED_KEPT, is_listed, message)
        for control in segment.before.snapshot.unresolved or ():
            if control.action in STOPPING_ACTIONS and not _may_be_resolved(control, segment):
                is_listed = control.request in after.unresolved_requests
                message = f"{control.action} is no longer listed, although nothing completed it"
                self.results.check_rule(RecurringRule.UNRESOLVED_KEPT, is_listed, message)

    def _check_run_now_is_resolved(self, segment: TraceSegment) -> None:
        after = segment.after
        if not (after.snapshot.unresolved and segment.disturbances.is_fault_free):
            return
        for claim in after.recorded_admissions - segment.before.recorded_admissions:
            is_listed = claim.request in after.unresolved_requests
            message = "Run now is listed as unresolved after its passage's admission or archive"
            self.results.check_rule(RecurringRule.STATUS_COMMITTED, not is_listed, message)

    def _check_record_count(self, segment: TraceSegment) -> None:
        """Count the records, given that `segment` read the status of every request."""
        requests, limit = segment.requests, self.limits.controls
        if requests.max_record_count <= limit:
            return
        kept, evicted = list[StatusQuery](), list[StatusQuery]()
        for read in segment.activity.status_reads:
            if read.status and read.status.verdict == "committed":
                kept.append(read.query)
            elif read.query.request in requests.certainly_applied:
                evicted.append(read.query)
        message = f"{len(kept)} records are kept; the limit is {limit}"
        self.results.check_rule(RecurringRule.RECORDS_BOUND, len(kept) <= limit, message)
        if not segment.disturbances.is_fault_free:
            self.results.record_exemption(RecurringRule.RECORDS_BOUND)  # A read may have failed.
            return
        if not evicted:
            return
        if len(kept) < limit - requests.unlisted_record_count:
            self.results.record_violation(
                RecurringRule.RECORDS_BOUND, f"records were evicted: only {message}"
            )
        newest_evicted_revision = max(query.expected_revision for query in evicted)
        for query in kept:
            is_older = query.expected_revision < newest_evicted_revision
            if is_older and query.request in requests.completed_immediately:
                message = "a record was evicted before an older, completed one"
                self.results.record_violation(RecurringRule.RECORDS_BOUND, message)


def _has_expired_proof(attempt: ControlAttempt, now_ms: int) -> bool:
    return attempt.issued_at is not None and now_ms - attempt.issued_at > PROOF_LIFETIME_MS


def _may_be_resolved(control: UnresolvedControl, segment: TraceSegment) -> bool:
    """Return whether `segment` can have resolved the Pause or Stop `control`."""
    was_retried = any(attempt.request == control.request for attempt in segment.activity.attempts)
    later_actions = segment.requests.get_later_actions(control.expected_revision)
    is_superseded = not later_actions.isdisjoint(STARTING_ACTIONS + STOPPING_ACTIONS)
    return was_retried or is_superseded or bool(segment.changes.archived)
