"""The monitors that apply the predicates in `invariants/continuation.py` to the history.

They add no condition of their own. They only call a predicate when its part of the history grows.
"""

from collections import Counter

from onceward_properties.continuation import events
from onceward_properties.continuation.history_recorder import HistoryRecorder
from onceward_properties.continuation.segments import ContinuationSegment, get_idempotency_key
from onceward_properties.invariants import continuation as predicates
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_properties.simulator.events import TimeAdvanced
from onceward_spec.continuation.records import CLOSED_STATUSES
from onceward_spec.continuation.rule_ids import ContinuationRule


class HistoryMonitor(Monitor[ContinuationSegment]):
    """A monitor that reads the history of `recorder`."""

    def __init__(self, results: CheckResults, recorder: HistoryRecorder) -> None:
        super().__init__(results)
        self.recorder = recorder

    def check_invariant(self, rule: ContinuationRule, counterexample: str | None) -> None:
        """Count one evaluation of `rule`, which is violated if there is a `counterexample`."""
        self.results.check_rule(rule, counterexample is None, counterexample or "")


class SafetyInvariantMonitor(HistoryMonitor):
    """One run at a time, done stays done, one wake for each decision, and bounded recovery."""

    def __init__(self, results: CheckResults, recorder: HistoryRecorder) -> None:
        super().__init__(results, recorder)
        self._key_use_count = 0
        self._use_counts: Counter[tuple[object, ...]] = Counter()  # By issue, key and kind of use.

    def on_process_started(self, event: events.ProcessStarted) -> None:
        """Check for overlapping processes at once, even inside a segment."""
        overlap = predicates.find_overlapping_runs(self.recorder.history)
        self.check_invariant(ContinuationRule.ONE_RUN_AT_A_TIME, overlap)

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Apply each predicate whose input `segment` has extended."""
        if not segment.transitions:
            return
        history = self.recorder.history
        changes = history.status_changes[-len(segment.transitions) :]
        if any(each.before in CLOSED_STATUSES or each.was_closed_by_user for each in changes):
            reopening = predicates.find_reopened_issue(history)
            self.check_invariant(ContinuationRule.DONE_STAYS_DONE, reopening)
        self._check_keys(segment)
        if any(start.is_automatic for start in segment.starts):
            self._check_recovery_bound(segment)

    def _check_keys(self, segment: ContinuationSegment) -> None:
        history, results = self.recorder.history, self.results
        is_repeat = any(
            get_idempotency_key(exchange.command) is not None and not exchange.has_new_key
            for exchange in segment.exchanges
        )
        results.reached[ContinuationRule.ONE_WAKE_PER_KEY] += is_repeat
        results.reached[ContinuationRule.KEYS_SPAN_DECISIONS] += is_repeat
        if len(history.key_uses) == self._key_use_count:
            return
        new_uses = history.key_uses[self._key_use_count :]
        self._key_use_count = len(history.key_uses)
        self._use_counts.update(use[:3] for use in new_uses)
        if all(self._use_counts[use[:3]] == 1 for use in new_uses):
            return
        if duplicate := predicates.find_duplicate_wake(history):
            results.record_violation(ContinuationRule.ONE_WAKE_PER_KEY, duplicate)
        for issue_id, key, kind, _ in new_uses:
            if kind != "decision" and (count := self._use_counts[issue_id, key, kind]) > 1:
                message = f"{issue_id} has had {count} {kind}s under the key {key!r}"
                results.record_violation(ContinuationRule.KEYS_SPAN_DECISIONS, message)

    def _check_recovery_bound(self, segment: ContinuationSegment) -> None:
        """Report under `converges` if every counted run followed a success."""
        history = self.recorder.history
        counterexample = predicates.find_unbounded_recovery(history)
        for issue_id in dict.fromkeys(start.call.issue for start in segment.starts):
            kinds: list[str] = []
            for entry in history.recovery_entries:
                if entry.issue_id == issue_id:
                    kinds = [] if entry.kind == "reset" else [*kinds, entry.kind]
            if kinds:
                has_failure = "run-after-failure" in kinds
                rule = (
                    ContinuationRule.BOUNDED_RECOVERY if has_failure else ContinuationRule.CONVERGES
                )
                is_culprit = len(kinds) > history.recovery_limit
                self.check_invariant(rule, counterexample if is_culprit else None)


class StrandedIssueMonitor(HistoryMonitor):
    """Never stranded."""

    def __init__(self, results: CheckResults, recorder: HistoryRecorder) -> None:
        super().__init__(results, recorder)
        self._has_stranded_issue = False

    def on_time_advanced(self, event: TimeAdvanced) -> None:
        """Check whether a deadline passed before the next timer."""
        if self._has_stranded_issue:
            self._check_history()

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the history if an issue is stranded at the end of `segment`."""
        rule = ContinuationRule.NEVER_STRANDED
        # An issue that is recovered within one segment was never seen stranded, but counts too.
        self.results.reached[rule] += sum(len(each.recovery_runs) for each in segment.transitions)
        if self._has_stranded_issue and segment.faults:
            self.results.record_exemption(rule)
        states = self.recorder.history.intervals[-1].states
        self._has_stranded_issue = any(
            predicates.is_stranded(state, segment.end_ms) for state in states
        )
        if self._has_stranded_issue:
            self._check_history()

    def _check_history(self) -> None:
        if counterexample := predicates.find_stranded_issue(self.recorder.history):
            self.results.record_violation(ContinuationRule.NEVER_STRANDED, counterexample)
