"""The replies, statuses and reason codes that the contract leaves to the implementation."""

from itertools import pairwise

from onceward_properties.continuation.segments import (
    WAKE_REASONS,
    CommandExchange,
    ContinuationSegment,
    IssuedStart,
    IssueTransition,
    get_gated_status,
)
from onceward_properties.invariants.continuation_history import get_unfinished_runs
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.simulator.fault_injector import get_operation_name
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import CLOSED_STATUSES, USER_WAKE_REASONS
from onceward_spec.continuation.rule_ids import ContinuationRule

_ESCALATION_CODES = ("no_progress", "retries_exhausted", "tree_budget_spent")
_GATE_CODES = (
    *_ESCALATION_CODES,
    *("paused", "agent_not_invokable", "budget_spent", "operator_cancelled", "tree_cancelled"),
)
_CODES_BY_EVENT_KIND = {
    "enqueued": WAKE_REASONS,
    "suppressed": (
        *_GATE_CODES,
        "backoff",
        "duplicate_key",
        "no_agent_at_work",
        "comment_undelivered",
    ),
    "escalated": _ESCALATION_CODES,
    "cleanup": (*_GATE_CODES, "process_lost", "time_limit", "obsolete"),
}


class CommandReplyMonitor(Monitor[ContinuationSegment]):
    """Checks `commands-accepted`."""

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the reply to each command in `segment`, if that met no fault."""
        for exchange in segment.exchanges if segment.is_fault_free else ():
            answer = exchange.refusal_reason or exchange.outcome
            expected = exchange.expected_refusal or _get_expected_reply(segment, exchange.command)
            holds = answer == expected or _is_refused_for_cancelled_parent(segment, exchange)
            message = (
                f"{get_operation_name(exchange.command)} answers {answer}; expected {expected}"
            )
            self.results.check_rule(ContinuationRule.COMMANDS_ACCEPTED, holds, message)


def _get_expected_reply(segment: ContinuationSegment, command: commands.Command) -> str:
    match command:
        case commands.Cancel() if issue := segment.before.issues.get(command.issue):
            if all(run.id != command.run for run in get_unfinished_runs(issue)):
                return "conflict"
        case commands.Resolve() if issue := segment.before.issues.get(command.issue):
            if all(wait.id != command.wait for wait in issue.waits):
                return "not-found"
    return "completed"


def _is_refused_for_cancelled_parent(
    segment: ContinuationSegment, exchange: CommandExchange
) -> bool:
    command = exchange.command
    if not isinstance(command, commands.Create) or exchange.refusal_reason != "conflict":
        return False
    return segment.forest.has_cancelled_ancestor(command.issue)


class IssueStatusMonitor(Monitor[ContinuationSegment]):
    """Checks `status-follows`."""

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the status of each issue that changed in `segment`, if that met no fault."""
        for transition in segment.transitions if segment.is_fault_free else ():
            if transition.is_cancelled_by_ancestor:
                continue
            if command := transition.acknowledged_command:
                self._check_command(transition, command)
            if transition.starts:
                self._check_start(transition, transition.starts[-1])
            if transition.gained_recovery_action:
                is_cancel = bool(transition.get_commands(commands.Cancel))
                holds = transition.after.status == "blocked" or is_cancel
                self._check(holds, f"{transition.id} is escalated, and is not blocked")

    def _check(self, holds: object, message: str) -> None:
        self.results.check_rule(ContinuationRule.STATUS_FOLLOWS, holds, message)

    def _check_start(self, transition: IssueTransition, start: IssuedStart) -> None:
        issue = transition.after
        forbidden_statuses = ["todo", "backlog", "cancelled"]
        if start.reason not in USER_WAKE_REASONS:
            forbidden_statuses.append("blocked")
        message = f"a run starts, and {issue.id} is {issue.status}"
        self._check(issue.status not in forbidden_statuses, message)
        self._check(not issue.recovery_action, "a run starts, and recoveryAction stays set")
        reviewers = (
            wait.agent for wait in issue.waits if wait.agent and issue.status == "in_review"
        )
        expected_agent = next(reviewers, issue.assignee)
        message = f"the run is for {start.call.agent_id}; expected {expected_agent}"
        self._check(start.call.agent_id == expected_agent, message)

    def _check_command(self, transition: IssueTransition, command: commands.Command) -> None:
        before, after = transition.before, transition.after
        expected = before.status
        ungated_status = get_gated_status(after) or "in_progress"
        match command:
            case commands.AddComment(run=None) | commands.Assign() | commands.Resolve():
                self._check(not after.recovery_action, "recoveryAction stays set")
                was_gated = before.status == (get_gated_status(before) or "in_progress")
                if isinstance(command, commands.Resolve) and was_gated:
                    expected = ungated_status
                elif before.status == "blocked" and before.recovery_action:
                    if before.recovery_action == "operator_cancelled":
                        return  # The cancel did not block the issue, so it may stay blocked.
                    expected = ungated_status
            case commands.Finish() if before.status in (*CLOSED_STATUSES, "backlog"):
                pass
            case commands.Finish() if command.error and not after.recovery_action:
                pass
            case _:
                return
        holds = after.status == expected or (expected, after.status) == ("todo", "in_progress")
        self._check(holds, f"{transition.id} is {after.status}; expected {expected}")


class EventCodeMonitor(Monitor[ContinuationSegment]):
    """Checks `reason-codes`."""

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the codes in the events and runs that are new in `segment`."""
        for transition in segment.transitions:
            if transition.after.events != transition.before.events:
                self._check_events(transition)
            for run in transition.new_runs:
                reason = run.context_snapshot.wake_reason
                expected = "on_demand" if reason in USER_WAKE_REASONS else "automation"
                if reason == "issue_assigned":
                    expected = "assignment"
                message = f"a run for {reason} has the invocationSource {run.invocation_source}"
                holds = run.invocation_source == expected
                self.results.check_rule(ContinuationRule.REASON_CODES, holds, message)

    def _check_events(self, transition: IssueTransition) -> None:
        rule, after = ContinuationRule.REASON_CODES, transition.after
        for event in after.events:
            if event.reason not in _CODES_BY_EVENT_KIND[event.kind]:
                may_name_wait = event.kind in ("suppressed", "cleanup")
                if not (may_name_wait and event.reason.endswith("_pending")):
                    message = f"a `{event.kind}` event has the reason {event.reason!r}"
                    self.results.record_violation(rule, message)
        last_end_ms = max((run.finished_at or 0 for run in after.runs), default=0)
        for first, second in pairwise(after.events):
            is_repeat = first.kind == second.kind == "suppressed" and first.reason == second.reason
            if is_repeat and first.at >= last_end_ms:
                message = f"the suppression for {first.reason} is recorded twice"
                self.results.record_violation(rule, message)
