"""The delays between automatic runs that make no progress.

One monitor checks that no delay is too short, from a count that is never too high. The other checks
that none is too long, from a count that is never too low.
"""

from collections import Counter

from onceward_properties.continuation.segments import (
    ContinuationSegment,
    IssuedStart,
    IssueTransition,
)
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import USER_WAKE_REASONS, RunRecord
from onceward_spec.continuation.rule_ids import ContinuationRule
from onceward_spec.zones import MINUTE_MS

# The delay before an automatic run, by the number of such runs that came before it.
_DELAYS_MINUTES = (0, 0, 2, 4, 8, 16, 30, 30)
_WAIT_KIND_BY_CONTINUATION = {
    "monitor": "monitor",
    "response_wake": "interaction",
    "delegated_issue": "child",
}


class ThrottleMinimumMonitor(Monitor[ContinuationSegment]):
    """Checks that automatic runs are delayed, and end, as `rewake-throttle` says."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._run_counts: Counter[str] = Counter()

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the idle time before each automatic start in `segment`."""
        for transition in segment.transitions:
            if transition.has_progress:
                self._run_counts[transition.id] = 0
                continue
            for start in transition.starts:
                if start.is_automatic and not start.follows_wait:
                    self._check_start(transition, start)

    def _check_start(self, transition: IssueTransition, start: IssuedStart) -> None:
        self._run_counts[transition.id] += 1
        number, rule = self._run_counts[transition.id], ContinuationRule.REWAKE_THROTTLE
        if start.previous_result == "yielded":
            rule = ContinuationRule.BOUNDED_YIELDS
        if number > len(_DELAYS_MINUTES):
            message = f"{transition.id} gets automatic run {number} without progress"
            self.results.record_violation(rule, message)
        elif (minutes := _DELAYS_MINUTES[number - 1]) and not transition.segment.is_concurrent:
            message = (
                f"automatic run {number} without progress starts {start.idle_ms // 1000} s "
                f"after the last; expected {minutes} min"
            )
            self.results.check_rule(rule, start.idle_ms >= minutes * MINUTE_MS, message)


class ThrottleMaximumMonitor(Monitor[ContinuationSegment]):
    """Checks that the throttle delays no run too long, and blocks no issue too soon."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._run_counts: Counter[str] = Counter()
        self._sent_products: set[commands.AddProduct] = set()

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the `scheduledAt` of each new run, and each escalation, in `segment`."""
        for transition in segment.transitions:
            if not segment.is_fault_free:
                self._run_counts[transition.id] = len(_DELAYS_MINUTES)
                continue
            self._count_runs(transition)
            for run in transition.after.runs:
                if run.scheduled_at and run.context_snapshot.wake_reason in USER_WAKE_REASONS:
                    message = "a person's run is scheduled like an automatic one"
                    self.results.record_violation(ContinuationRule.REWAKE_THROTTLE, message)
            for run in transition.new_runs:
                self._check_delay(transition, run)
                self._check_exemption(transition, run)
        self._sent_products.update(segment.get_commands(commands.AddProduct))

    def _count_runs(self, transition: IssueTransition) -> None:
        match transition.acknowledged_command:
            case (
                commands.Move()
                | commands.Resolve()
                | commands.Assign()
                | commands.AddComment(run=None)
            ):
                self._run_counts[transition.id] = 0
            case commands.AddProduct() as product if product not in self._sent_products:
                self._run_counts[transition.id] = 0
        count = self._run_counts[transition.id]
        self._run_counts[transition.id] += sum(
            start.reason not in USER_WAKE_REASONS for start in transition.starts
        )
        has_other_cause = (
            transition.get_commands(commands.Cancel)
            or any(finish.error for finish in transition.get_commands(commands.Finish))
            or transition.after.recovery_action == "tree_budget_spent"
        )
        if transition.gained_recovery_action and not has_other_cause:
            message = f"{transition.id} is blocked after only {count} automatic runs"
            holds = count >= len(_DELAYS_MINUTES)
            self.results.check_rule(ContinuationRule.REWAKE_THROTTLE, holds, message)

    def _check_delay(self, transition: IssueTransition, run: RunRecord) -> None:
        if run.scheduled_at is None:
            return
        end_times = (each.finished_at or 0 for each in transition.after.runs if each.started_at)
        delay_minutes = (run.scheduled_at - max(end_times, default=0)) / MINUTE_MS
        allowed = _DELAYS_MINUTES[: self._run_counts[transition.id] + 1]
        is_retry = run.context_snapshot.wake_reason == "retry_failed_run"
        holds = delay_minutes in allowed or (is_retry and delay_minutes in (1, 2))
        message = f"an automatic run waits {delay_minutes:g} min; expected at most {allowed[-1]}"
        self.results.check_rule(ContinuationRule.REWAKE_THROTTLE, holds, message)

    def _check_exemption(self, transition: IssueTransition, run: RunRecord) -> None:
        match transition.acknowledged_command:
            case commands.Finish(report=commands.Yielded(continuation)):
                wait_kind = _WAIT_KIND_BY_CONTINUATION.get(continuation.kind)
                has_wait = any(wait.kind == wait_kind for wait in transition.before.waits)
                if (
                    has_wait
                    and run.context_snapshot.idempotency_key == continuation.idempotency_key
                ):
                    message = f"a {continuation.kind} yield has its wait open, and is throttled"
                    holds = run.scheduled_at is None
                    self.results.check_rule(ContinuationRule.BOUNDED_YIELDS, holds, message)
