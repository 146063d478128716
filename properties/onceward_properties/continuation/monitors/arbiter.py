"""What the result of a run leads to."""

from collections import defaultdict

from onceward_properties.continuation.monitors.durability import is_wake_lost
from onceward_properties.continuation.monitors.texts import contains_text
from onceward_properties.continuation.segments import (
    CommandExchange,
    ContinuationSegment,
    IssueTransition,
    get_gated_status,
    has_wake_behind_run,
)
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import CLOSED_STATUSES, RUN_ENDINGS, RunRecord
from onceward_spec.continuation.rule_ids import ContinuationRule


class CompletionMonitor(Monitor[ContinuationSegment]):
    """Checks `completion-gates` and `evidence-cited`: what may make an issue `done`."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        # For each issue. An earlier claim may have waited for a gate, or for a tick after a crash.
        self._claims: defaultdict[str, list[commands.Claim]] = defaultdict(list)
        self._decided_run_ids: set[str] = set()  # A result for one of these is only a repetition.
        self._products: defaultdict[str, set[str]] = defaultdict(set)
        self._granted_issue_ids: set[str] = set()

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check each issue that became `done` in `segment` without being moved there."""
        for transition in segment.transitions:
            self._record_commands(transition)
            moves = transition.get_commands(commands.Move)
            if transition.entered_status("done") and all(move.status != "done" for move in moves):
                self._check_waits(transition)
                self._check_claims(transition)
            if transition.after.status in CLOSED_STATUSES:
                self._claims.pop(transition.id, None)
            self._decided_run_ids.update(
                run.id for run in transition.changed_runs if run.status in ("succeeded", "failed")
            )

    def _record_commands(self, transition: IssueTransition) -> None:
        for command, *_ in transition.exchanges:
            match command:
                case commands.Finish(report=commands.Claim() as claim, error=None) if claim.summary:
                    run = transition.runs_after.get(command.run)
                    is_cancelled = run and run.status == "cancelled"
                    if not (is_cancelled or command.run in self._decided_run_ids):
                        self._claims[transition.id].append(claim)
                case commands.AddProduct():
                    self._products[transition.id].add(command.product)
                case commands.Resolve(declined=False):
                    self._granted_issue_ids.add(transition.id)

    def _check_waits(self, transition: IssueTransition) -> None:
        resolved_ids = {resolve.wait for resolve in transition.get_commands(commands.Resolve)}
        # In a race, a wait preceded the decision if it was acknowledged before the run ended.
        end_times = [run.finished_at or 0 for run in transition.changed_runs if run.result_json]
        earlier_waits = [
            each.command.wait
            for each in transition.exchanges
            if isinstance(each.command, commands.OpenWait)
            and each.is_completed
            and each.replied_ms < min(end_times, default=0)
        ]
        for wait in (*transition.before.waits, *earlier_waits):
            if wait.kind in ("approval", "interaction") and wait.id not in resolved_ids:
                message = f"{transition.id} is done, though its {wait.kind} is pending"
                self.results.record_violation(ContinuationRule.COMPLETION_GATES, message)

    def _check_claims(self, transition: IssueTransition) -> None:
        rule, issue_id = ContinuationRule.COMPLETION_GATES, transition.id
        if any(not resolve.declined for resolve in transition.get_commands(commands.Resolve)):
            return  # A person may finish an issue by granting its wait.
        claims, products = self._claims[issue_id], self._products[issue_id]
        message = f"{issue_id} is done, though no successful run made a valid claim"
        self.results.check_rule(rule, claims, message)
        if transition.creation.risk == "governed":
            message = f"{issue_id} is governed, and is done with no work product or granted wait"
            self.results.check_rule(rule, products or issue_id in self._granted_issue_ids, message)
            is_cited = any(not products.isdisjoint(claim.evidence) for claim in claims)
            message = f"{issue_id} is governed, and is done though no claim cited a work product"
            self.results.check_rule(ContinuationRule.EVIDENCE_CITED, is_cited, message)


class ArbiterMonitor(Monitor[ContinuationSegment]):
    """Checks the effects of a result. Most are certain only if nothing overlaps the result."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        # For each work product that was sent: whether it was acknowledged.
        self._products: dict[commands.AddProduct, bool] = {}

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check each result in `segment`."""
        for exchange in segment.exchanges:
            if isinstance(product := exchange.command, commands.AddProduct):
                self._products[product] = self._products.get(product) or exchange.is_completed
        if len(segment.exchanges) != 1 or segment.is_concurrent:
            for transition in segment.transitions:
                self._check_concurrent_results(transition)
            return
        [exchange] = segment.exchanges
        finish = exchange.command
        if not isinstance(finish, commands.Finish) or finish.issue not in segment.after.issues:
            return
        transition = IssueTransition(segment, segment.after.issues[finish.issue])
        earlier = transition.runs_before.get(finish.run)
        if earlier is None or transition.is_cancelled_by_ancestor:
            return
        if earlier.status in RUN_ENDINGS:
            self._check_late_result(transition, earlier)
        elif not exchange.is_contested and exchange.outcome != "refused":
            self._check_result(transition, exchange, finish)

    def _check_concurrent_results(self, transition: IssueTransition) -> None:
        """Check what holds in every order: no other task overwrites an acknowledged result."""
        segment, started_ids = transition.segment, {start.call.run for start in transition.starts}
        for exchange in transition.exchanges:
            finish = exchange.command
            if not (isinstance(finish, commands.Finish) and exchange.is_completed):
                continue
            earlier, run = (
                transition.runs_before.get(finish.run),
                transition.runs_after.get(finish.run),
            )
            was_running = finish.run in started_ids or (earlier and earlier.status == "running")
            if run is None or not was_running or exchange.is_contested or segment.has_boot:
                self.results.record_exemption(ContinuationRule.RUNS_ARE_RECORDED)
            elif not segment.forest.cancelled_ids:
                self._check_status_is_recorded(finish, run)
                if len(transition.exchanges) == 1 and _is_decisive(transition, run):
                    self._check_report(transition, exchange, finish)

    def _check_status_is_recorded(self, finish: commands.Finish, run: RunRecord | None) -> None:
        expected = "failed" if finish.error else "succeeded"
        shown = run.status if run else "nothing"
        message = f"the run {expected}, and its record says {shown}"
        self.results.check_rule(ContinuationRule.RUNS_ARE_RECORDED, shown == expected, message)

    def _check_late_result(self, transition: IssueTransition, earlier: RunRecord) -> None:
        if not transition.segment.is_fault_free:
            return
        before, after = transition.before, transition.after
        has_other_cause = transition.has_claim or after.recovery_action
        is_run_unchanged = transition.runs_after.get(earlier.id, earlier) == earlier
        holds = is_run_unchanged and (after.status == before.status or has_other_cause)
        message = f"the result of a run that was already {earlier.status} changes {transition.id}"
        self.results.check_rule(ContinuationRule.LATE_RESULT_IGNORED, holds, message)

    def _check_result(
        self, transition: IssueTransition, exchange: CommandExchange, finish: commands.Finish
    ) -> None:
        run = transition.runs_after.get(finish.run)
        if exchange.is_completed:
            self._check_status_is_recorded(finish, run)
        if run is None or run.status != "succeeded" or finish.error:
            return
        if exchange.is_completed and finish.report:
            self._check_decision_record(transition, run)
        if _is_decisive(transition, run):
            self._check_report(transition, exchange, finish)

    def _check_report(
        self, transition: IssueTransition, exchange: CommandExchange, finish: commands.Finish
    ) -> None:
        if not isinstance(finish.report, commands.Yielded):
            if exchange.is_completed:
                self._check_disposition(transition, finish.report)
        elif exchange.has_new_key:
            rule = ContinuationRule.ATOMIC_DECISION
            if exchange.is_completed:
                rule = ContinuationRule.YIELD_CONTINUES
            self._check_yield(transition, finish.report.continuation, rule)
            decision = transition.runs_after[finish.run].result_json
            if decision and decision.issue_status_after not in ("in_progress", "blocked"):
                message = f"a yield has the issueStatusAfter {decision.issue_status_after}"
                self.results.record_violation(ContinuationRule.DECISION_RECORDED, message)

    def _check_decision_record(self, transition: IssueTransition, run: RunRecord) -> None:
        rule, after, decision = (
            ContinuationRule.DECISION_RECORDED,
            transition.after,
            run.result_json,
        )
        if not transition.segment.has_reliable_store:
            self.results.record_exemption(rule)
            return
        if decision is None:
            self.results.record_violation(rule, "the run has a report, and no resultJson")
            return
        # Another run or an escalation may change an open status again, but closes no issue.
        may_have_changed = transition.has_claim or after.recovery_action
        shown = decision.issue_status_after
        is_consistent = (shown in CLOSED_STATUSES) == (after.status in CLOSED_STATUSES)
        holds = shown == after.status or (may_have_changed and is_consistent)
        message = f"the run's issueStatusAfter is {shown}, and {transition.id} is {after.status}"
        self.results.check_rule(rule, holds, message)
        decided = decision.authoritative_decision
        if transition.before.status not in CLOSED_STATUSES and (decided == "done") != (
            shown == "done"
        ):
            message = f"the run's authoritativeDecision is {decided}, and it left the issue {shown}"
            self.results.record_violation(rule, message)

    def _check_yield(
        self,
        transition: IssueTransition,
        continuation: commands.Continuation,
        rule: ContinuationRule,
    ) -> None:
        after, key = transition.after, continuation.idempotency_key
        is_escalated = after.status == "blocked" and after.recovery_action
        message = f"the run yielded, and {transition.id} is {after.status}"
        self.results.check_rule(rule, after.status == "in_progress" or is_escalated, message)
        wake = next((wake for wake in after.wakes if wake.idempotency_key == key), None)
        secrets = transition.segment.settings.secrets  # A stored summary may be redacted.
        if wake is None or not contains_text(wake.summary or "", continuation.summary, secrets):
            message = "the yield is recorded, and no wake has its key and summary"
            self.results.record_violation(rule, message)
            return
        if not after.recovery_action and is_wake_lost(transition, wake):
            message = f"the yield's wake is {wake.status}, though its key is new to {transition.id}"
            self.results.record_violation(rule, message)
        expected = "monitor_due" if continuation.kind == "monitor" else "issue_status_changed"
        message = f"a {continuation.kind} continuation has the reason {wake.reason}, not {expected}"
        holds = wake.reason == expected
        self.results.check_rule(ContinuationRule.CONTINUATION_REASON, holds, message)

    def _check_disposition(self, transition: IssueTransition, claim: commands.Claim | None) -> None:
        before, after = transition.before, transition.after
        is_acceptable = self._is_acceptable(transition, claim)
        is_plain = (
            before.status in ("todo", "in_progress")
            and not (before.waits or has_wake_behind_run(before))
            and transition.is_childless
        )
        if is_acceptable and is_plain and transition.creation.risk == "low":
            message = f"a valid claim on a low-risk issue leaves {transition.id} {after.status}"
            holds = after.status == "done"
            self.results.check_rule(ContinuationRule.COMPLETION_ACCEPTED, holds, message)
        if transition.segment.is_concurrent:
            return
        expected = get_gated_status(before)
        if expected is None:
            if claim is None or is_acceptable is None:
                return
            expected = "done" if is_acceptable else "in_progress"
            if not is_acceptable:
                message = "a claim that is not accepted gets no continuation"
                self.results.check_rule(
                    ContinuationRule.ARBITER_ORDER, transition.new_runs, message
                )
        is_escalated = after.status == "blocked" and after.recovery_action
        message = f"{transition.id} is {after.status}; expected {expected}"
        holds = after.status == expected or bool(is_escalated)
        self.results.check_rule(ContinuationRule.ARBITER_ORDER, holds, message)

    def _is_acceptable(
        self, transition: IssueTransition, claim: commands.Claim | None
    ) -> bool | None:
        """Return None if that depends on a work product that may or may not be recorded."""
        if claim is None or not claim.summary:
            return False
        if transition.creation.risk == "low":
            return True
        cited = (commands.AddProduct(transition.id, name) for name in claim.evidence)
        acknowledgements = [self._products[each] for each in cited if each in self._products]
        if not acknowledgements:
            return False
        return any(acknowledgements) or None


def _is_decisive(transition: IssueTransition, run: RunRecord) -> bool:
    """Return whether `run` succeeded for the assignee of an issue that expected its result."""
    before = transition.before
    is_active = before.status not in (*CLOSED_STATUSES, "backlog")
    return is_active and run.status == "succeeded" and run.agent_id == before.assignee
