"""Gates that close while another task is in progress.

The order of effects inside a concurrent segment is unknown, but the records have timestamps. A run
whose `startedAt` is later than the reply to a command was claimed after that command took effect,
so its task decided on a stale read.
"""

from onceward_properties.continuation.monitors.suppression import is_durable_wait, select_rule
from onceward_properties.continuation.segments import (
    ContinuationSegment,
    IssuedStart,
    IssueTransition,
)
from onceward_properties.oracle.monitor import Monitor
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import CLOSED_STATUSES
from onceward_spec.continuation.rule_ids import ContinuationRule


class StaleClaimMonitor(Monitor[ContinuationSegment]):
    """Checks that no automatic run is claimed after the acknowledgement of a gate."""

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check each automatic start in `segment` against the commands that preceded its claim."""
        for transition in segment.transitions if segment.is_concurrent else ():
            for start in transition.starts:
                run = transition.runs_after.get(start.call.run)
                if start.is_automatic and run and run.started_at:
                    self._check_start(transition, start, run.started_at)

    def _check_start(self, transition: IssueTransition, start: IssuedStart, claim_ms: int) -> None:
        for exchange in transition.segment.exchanges:
            if not (exchange.is_completed and exchange.replied_ms < claim_ms):
                continue
            if gate := _get_closed_gate(transition, start, exchange.command):
                rule, cause = gate
                message = (
                    f"an automatic run ({start.reason}) is claimed on {transition.id} after "
                    f"{cause} was acknowledged"
                )
                self.results.record_violation(select_rule(start, rule), message)


def _get_closed_gate(
    transition: IssueTransition, start: IssuedStart, command: commands.Command
) -> tuple[ContinuationRule, str] | None:
    """Return the rule and a description of the gate that `command` closed, unless it reopened."""
    segment = transition.segment
    match command:
        case commands.Pause(issue_id, True) if issue_id in segment.forest.get_lineage(
            transition.id
        ):
            if commands.Pause(issue_id, False) not in segment.get_commands(commands.Pause):
                return ContinuationRule.TREE_PAUSE_HOLDS, f"the pause of {issue_id}"
        case commands.OpenWait(transition.id, wait) if wait in transition.after.waits:
            if is_durable_wait(wait, start.at_ms) and not transition.has_user_input:
                return ContinuationRule.WAITS_HOLD, f"its {wait.kind}"
        case commands.SetAgent(start.call.agent_id):
            settings = segment.get_commands(commands.SetAgent)
            if sum(each.agent == command.agent for each in settings) > 1:
                return None
            if not command.invokable:
                return ContinuationRule.INVOKABLE_AGENTS_ONLY, "a change to not invokable"
            if command.budget == 0:
                return ContinuationRule.BUDGET_HOLDS, "a budget of 0"
        case commands.Move(transition.id, status) if status in CLOSED_STATUSES:
            if sum(each.is_user_input for each in transition.exchanges) == 1:
                return ContinuationRule.DONE_STAYS_DONE, f"a move to {status}"
    return None
