"""Checks status reads against what is known of their requests, both earlier and later.

Two kinds of check apply. A verdict must be true under any fault: `committed` only for a request
that applied, and `rejected` only for one that never applies. A read with no fault and no
concurrent request must also be as definite as the document allows.
"""

from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.requests import RETIREMENT_AGE_MS, StatusRead
from onceward_properties.recurring.monitors.recording.segment import TraceSegment
from onceward_spec.recurring.commands import RequestStatus, ScheduleSnapshot, StatusQuery
from onceward_spec.recurring.rule_ids import RecurringRule


class RequestStatusMonitor(ScheduleMonitor):
    """Checks the rules on the verdicts of status reads, and on retired requests."""

    feature = "status"

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._altered_query_ids: set[int] = set()
        self._max_recorded_revisions: dict[str, int] = {}  # By ID, for the applied requests.
        self._rejections_by_request: dict[str, list[StatusRead]] = {}
        self._certainly_retired: set[tuple[int, str]] = set()  # Process and request ID.
        self._exempt_requests: set[str] = set()  # Applied after retirement, as the contract allows.

    def on_status_query_sent(self, event: events.StatusQuerySent) -> None:
        """Remember a query that matches no request."""
        if event.altered:
            self._altered_query_ids.add(event.id)

    def on_reply_received(self, event: events.ReplyReceived) -> None:
        """Check that a query that matches no request finds no record."""
        if event.id in self._altered_query_ids and (status := event.reply.fate):
            message = "a request reads committed under another action or revision"
            self.results.check_rule(
                RecurringRule.STATUS_COMMITTED, status.verdict != "committed", message
            )

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the reads of `segment`, and earlier rejections of the requests that it applied."""
        for request in segment.changes.applied_requests:
            self._max_recorded_revisions[request] = segment.after.snapshot.revision
        reads = [
            read
            for read in segment.activity.status_reads
            if read.query.request not in self._exempt_requests
        ]
        for read in reads:
            if read.status:
                self._check_verdict_is_true(read, read.status, segment)
                self._check_rejection_is_not_premature(read, read.status, segment)
        for attempt in segment.activity.attempts:
            was_retired = (attempt.process, attempt.request) in self._certainly_retired
            self.results.reached[RecurringRule.RETIRED_STAYS] += was_retired
        for request in segment.changes.applied_requests:
            for read in self._rejections_by_request.get(request, ()):
                self._check_applied_after_rejection(read, segment)
        if not reads or not segment.is_scheduler_only:
            return
        has_started_work = segment.activity.runtime_calls or segment.changes.begun
        is_unchanged = segment.before.snapshot.state == segment.after.snapshot.state
        message = "a status read started work or changed the schedule's state"
        self.results.check_rule(
            RecurringRule.READS_START_NOTHING, is_unchanged and not has_started_work, message
        )
        for read in reads:
            if read.status is None:
                message = "a fault-free status read returned no verdict"
                self.results.record_violation(RecurringRule.STATUS_COMMITTED, message)
            elif read.query.request in segment.requests.certainly_applied:
                self._check_applied_request(read.query, read.status, segment)
            elif read.query.request not in segment.requests.possibly_applied:
                self._check_unapplied_request(read, read.status, segment)

    def _check_verdict_is_true(
        self, read: StatusRead, status: RequestStatus, segment: TraceSegment
    ) -> None:
        requests, query = segment.requests, read.query
        if status.verdict == "committed":
            may_have_applied = query.request in requests.possibly_applied
            message = f"{query.action} reads committed, and never applied"
            self.results.check_rule(RecurringRule.STATUS_COMMITTED, may_have_applied, message)
            revision = status.recorded_revision or 0
            max_revision = self._max_recorded_revisions.get(
                query.request, segment.after.snapshot.revision
            )
            is_possible = query.expected_revision < revision <= max_revision
            message = f"{query.action} cannot have recordedRevision {status.recorded_revision}"
            self.results.check_rule(RecurringRule.STATUS_COMMITTED, is_possible, message)
        elif status.verdict == "rejected":
            self.results.reached[RecurringRule.REJECTED_IS_PROVEN] += 1
            self._rejections_by_request.setdefault(query.request, []).append(read)
            if query.request in requests.certainly_applied - segment.changes.applied_requests:
                has_evictions = requests.max_record_count > self.limits.controls
                rule = (
                    RecurringRule.EVICTED_IS_UNKNOWN
                    if has_evictions
                    else RecurringRule.REJECTED_IS_PROVEN
                )
                self.results.record_violation(rule, f"{query.action} applied, and reads rejected")
        elif query.request in requests.certainly_applied:
            has_evictions = requests.max_record_count > self.limits.controls
            self.results.reached[RecurringRule.EVICTED_IS_UNKNOWN] += has_evictions

    def _check_rejection_is_not_premature(
        self, read: StatusRead, status: RequestStatus, segment: TraceSegment
    ) -> None:
        query, age_ms = read.query, read.max_proof_age_ms
        before, after = segment.before.snapshot, segment.after.snapshot
        if query.request in segment.requests.get_retirable(read.process):
            return
        is_same_document = before.revision == after.revision
        if is_same_document and self._can_still_apply(query, before):
            rule = (
                RecurringRule.REJECTED_IS_PROVEN
                if age_ms is None
                else RecurringRule.RETIRE_AFTER_GRACE
            )
            proof = "" if age_ms is None else f" with a proof that is {age_ms // 1000} s old"
            message = f"{query.action} reads rejected{proof}, and can still apply"
            self.results.check_rule(rule, status.verdict != "rejected", message)

    def _check_applied_after_rejection(self, read: StatusRead, segment: TraceSegment) -> None:
        request = read.query.request
        message = f"{read.query.action} read rejected, and then applied"
        retirable = segment.requests.get_retirable(read.process)
        is_other_process = any(
            attempt.request == request and attempt.process != read.process
            for attempt in segment.activity.attempts
        )
        if request not in retirable:
            self.results.record_violation(RecurringRule.REJECTED_IS_PROVEN, message)
        elif is_other_process or self._may_have_forgotten(read, segment):
            self.results.record_exemption(RecurringRule.RETIRED_STAYS)
            self._exempt_requests.add(request)
        else:
            self.results.record_violation(RecurringRule.RETIRED_STAYS, message)

    def _check_applied_request(
        self, query: StatusQuery, status: RequestStatus, segment: TraceSegment
    ) -> None:
        requests, record_limit = segment.requests, self.limits.controls
        is_listed = query.request in segment.after.unresolved_requests
        message = f"{query.action} applied, and reads {status.verdict}"
        if status.verdict == "committed":
            listing = "lists" if is_listed else "does not list"
            message += f" with complete {status.complete}; the snapshot {listing} it as unresolved"
            self.results.check_rule(
                RecurringRule.STATUS_COMMITTED, bool(status.complete) != is_listed, message
            )
        elif requests.max_record_count <= record_limit:
            self.results.record_violation(RecurringRule.STATUS_COMMITTED, message)
        elif is_listed:
            self.results.record_violation(RecurringRule.UNRESOLVED_KEPT, message)
        elif not requests.may_be_evicted(query.request, query.expected_revision, record_limit):
            message += f", although it is among the latest {record_limit} records"
            self.results.record_violation(RecurringRule.RECORDS_BOUND, message)

    def _check_unapplied_request(
        self, read: StatusRead, status: RequestStatus, segment: TraceSegment
    ) -> None:
        query, snapshot, age_ms = read.query, segment.before.snapshot, read.max_proof_age_ms
        is_rejected = status.verdict == "rejected"
        retirable = segment.requests.get_retirable(read.process)
        if (read.process, query.request) in self._certainly_retired:
            if not self._may_have_forgotten(read, segment):
                message = f"{query.action} was retired, and now reads {status.verdict}"
                self.results.check_rule(RecurringRule.RETIRED_STAYS, is_rejected, message)
        elif not self._is_provably_unevicted(query, segment):
            return
        elif reasons := _get_proven_reasons(query, snapshot):
            has_reason = status.reason in reasons or query.request in retirable
            message = (
                f"{query.action} reads {status.reason or status.verdict}; expected {reasons[0]}"
            )
            self.results.check_rule(
                RecurringRule.STATUS_DECIDES, is_rejected and has_reason, message
            )
        elif age_ms is not None and age_ms > RETIREMENT_AGE_MS:
            message = f"{query.action} reads {status.verdict} with a proof {age_ms // 1000} s old"
            self.results.check_rule(RecurringRule.RETIRE_AFTER_GRACE, is_rejected, message)
            if self._can_still_apply(query, snapshot):
                self._certainly_retired.add((read.process, query.request))

    def _may_have_forgotten(self, read: StatusRead, segment: TraceSegment) -> bool:
        request, limit = read.query.request, self.limits.retired
        return segment.requests.may_have_forgotten(read.process, request, limit)

    def _is_provably_unevicted(self, query: StatusQuery, segment: TraceSegment) -> bool:
        """Return whether the document can show that no record of `query` was evicted."""
        requests = segment.requests
        if requests.max_record_count < self.limits.controls:
            return True
        has_eviction_bound = len(requests.certainly_applied) > self.limits.controls
        return has_eviction_bound and query.expected_revision >= requests.last_record_revision

    def _can_still_apply(self, query: StatusQuery, snapshot: ScheduleSnapshot) -> bool:
        """Return whether the request of `query` could be accepted at `snapshot` or later."""
        if query.expected_revision != snapshot.revision:
            return query.expected_revision > snapshot.revision
        if query.action == "edit":
            return not (snapshot.pending or snapshot.state == "stopped" or snapshot.unresolved)
        has_room = len(snapshot.unresolved or ()) < self.limits.controls // 2
        if snapshot.state in ("paused", "stopped"):
            is_checkable = snapshot.pending is not None and not snapshot.unresolved
            is_offered_after_restart = query.action == "check" and is_checkable
        else:
            is_offered_after_restart = query.action == "resume" and snapshot.state == "running"
        return has_room and (query.action in snapshot.actions or is_offered_after_restart)


def _get_proven_reasons(query: StatusQuery, snapshot: ScheduleSnapshot) -> list[str]:
    """Return the reasons for which `snapshot` proves that the request of `query` never applies."""
    if query.expected_revision > snapshot.revision:
        return []
    reasons = ["revision-conflict"] if query.expected_revision < snapshot.revision else []
    follows_stop = snapshot.state == "stopped" and query.action in ("play", "resume", "run-now")
    would_overlap = snapshot.pending is not None and query.action == "run-now"
    return [*reasons, "control-conflict"] if follows_stop or would_overlap else reasons
