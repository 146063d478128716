"""The reasons not to wake an agent.

A gate counts only if it was closed at the last snapshot and nothing since can have opened it. A
gate that closes while a run is being claimed may come too late for that run. No fault exempts a
gate: a scheduler that cannot read one must not start the run.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from onceward_properties.continuation import events
from onceward_properties.continuation.segments import (
    CONTINUATION_WAKE_REASONS,
    CommandExchange,
    ContinuationSegment,
    IssuedStart,
    IssueTransition,
    has_wake_behind_run,
)
from onceward_properties.invariants.continuation_history import get_unfinished_runs
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import RECOVERY_WAKE_REASONS, RunRecord, WaitRecord
from onceward_spec.continuation.rule_ids import ContinuationRule

_PERSON_WAIT_KINDS = ("interaction", "approval", "blocker", "stage")


def select_rule(start: IssuedStart, gate_rule: ContinuationRule) -> ContinuationRule:
    """Return the rule that `start` violates. Most gates do not bind an explicit continuation."""
    is_absolute = gate_rule in (ContinuationRule.QUOTA_HOLDS, ContinuationRule.DONE_STAYS_DONE)
    if start.reason in CONTINUATION_WAKE_REASONS and not is_absolute:
        return ContinuationRule.GATES_HOLD_CONTINUATIONS
    return gate_rule


def is_durable_wait(wait: WaitRecord, at_ms: int) -> bool:
    """Return whether `wait`, which a command opened, holds back automatic runs at `at_ms`."""
    if wait.kind == "monitor":
        return (wait.due_at or 0) > at_ms
    return wait.kind in _PERSON_WAIT_KINDS and not wait.agent


class SuppressionMonitor(Monitor[ContinuationSegment]):
    """Checks that no automatic run is created or started while a gate is closed."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        # Each of these is by issue, and lasts until a person's input.
        self._pending_cancels: dict[str, str] = {}  # The ID of the run.
        self._cancelled_issue_ids: set[str] = set()
        self._quota_resets_ms: dict[str, int] = {}

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check each recovery run and each automatic start in `segment` against the gates."""
        if any(
            isinstance(command, commands.Pause | commands.SetAgent)
            for command, *_ in segment.exchanges
        ):
            self._pending_cancels.clear()  # The scheduler may now cancel the run for that reason.
        for transition in segment.transitions:
            self._update_gates(transition)
            for run in transition.recovery_runs:
                for rule, gate in self._get_closed_gates(transition, run.agent_id, segment.end_ms):
                    message = f"a recovery run is created for {transition.id} {gate}"
                    self.results.record_violation(rule, message)
            self._check_recovery_wakes(transition)
            self._check_backoff(transition)
            for start in transition.starts:
                earlier = transition.runs_before.get(start.call.run)
                was_claimed = earlier and earlier.started_at is not None
                if start.is_automatic and not was_claimed:
                    self._check_start(transition, start)
        if segment.end_ms > segment.start_ms or segment.has_boot:
            self._count_suppressions(segment)

    def _check_start(self, transition: IssueTransition, start: IssuedStart) -> None:
        for rule, gate in self._get_closed_gates(transition, start.call.agent_id, start.at_ms):
            message = f"an automatic run ({start.reason}) starts on {transition.id} {gate}"
            self.results.record_violation(select_rule(start, rule), message)

    def _check_recovery_wakes(self, transition: IssueTransition) -> None:
        """A wake that waits behind a gate is work that was created in spite of that gate."""
        after = transition.after
        # An agent's settings may not matter if another agent reviews the issue.
        agent_id = "" if after.status == "in_review" else after.assignee or ""
        for wake in transition.new_wakes:
            if wake.reason in RECOVERY_WAKE_REASONS and wake.status in ("queued", "deferred"):
                end_ms = transition.segment.end_ms
                for rule, gate in self._get_closed_gates(transition, agent_id, end_ms):
                    message = f"a recovery wake is queued for {transition.id} {gate}"
                    self.results.record_violation(rule, message)

    def _check_backoff(self, transition: IssueTransition) -> None:
        """Without a command, a backoff is neither cut short nor evaded by another run."""
        before, after = transition.before, transition.after
        scheduled = next((run for run in before.runs if run.status == "scheduled_retry"), None)
        if scheduled is None or transition.segment.has_command_in_tree(transition.id):
            return
        rule, due_ms = ContinuationRule.BACKOFF_HOLDS, scheduled.scheduled_at or 0
        # A wait that expires, or a wake that was held back, may have a run of its own.
        has_other_cause = before.waits != after.waits or has_wake_behind_run(before)
        for start in transition.starts:
            is_bound = start.call.run == scheduled.id or not has_other_cause
            if start.is_automatic and is_bound and not start.follows_stop:
                message = f"a run starts {(due_ms - start.at_ms) / 1000:g} s before its scheduledAt"
                self.results.check_rule(rule, start.at_ms >= due_ms, message)
        run = transition.runs_after.get(scheduled.id)
        if run and run.status == "scheduled_retry" and not has_other_cause:
            message = "the scheduledAt of a run is brought forward with no command"
            self.results.check_rule(rule, (run.scheduled_at or 0) >= due_ms, message)

    def _count_suppressions(self, segment: ContinuationSegment) -> None:
        """A gate is evaluated whenever time passes and it holds back an issue that expects work."""
        for issue in segment.after.issues.values():
            is_running = any(run.status == "running" for run in issue.runs)
            if is_running or not issue.assignee or issue.status not in ("todo", "in_progress"):
                continue
            transition = IssueTransition(segment, issue)
            for rule, _ in self._get_closed_gates(transition, issue.assignee, segment.end_ms):
                self.results.reached[rule] += 1
                wakes = (wake for wake in issue.wakes if wake.status == "queued")
                if any(wake.reason in CONTINUATION_WAKE_REASONS for wake in wakes):
                    self.results.reached[ContinuationRule.GATES_HOLD_CONTINUATIONS] += 1

    def _update_gates(self, transition: IssueTransition) -> None:
        issue_id, before = transition.id, transition.before
        if transition.has_user_input or not all(start.is_automatic for start in transition.starts):
            self._pending_cancels.pop(issue_id, None)
            self._cancelled_issue_ids.discard(issue_id)
            self._quota_resets_ms.pop(issue_id, None)
            return
        for exchange in transition.exchanges:
            command = exchange.command
            if not isinstance(command, commands.Cancel | commands.Finish):
                continue
            earlier = transition.runs_before.get(command.run)
            run = transition.runs_after.get(command.run)
            # Another pending wake may be a person's, which lifts the gate.
            has_other_wake = len(get_unfinished_runs(before)) != 1 or has_wake_behind_run(before)
            if not (earlier and run) or earlier.finished_at is not None or has_other_wake:
                continue
            if isinstance(command, commands.Cancel):
                self._record_cancel(transition, exchange, run)
            elif command.reset_at and run.status == "failed" and _is_settled(transition, exchange):
                self._quota_resets_ms[issue_id] = command.reset_at
        cancelled_run = transition.runs_after.get(self._pending_cancels.get(issue_id, ""))
        if cancelled_run and cancelled_run.status == "cancelled":
            del self._pending_cancels[issue_id]
            if cancelled_run.started_at:
                self._cancelled_issue_ids.add(issue_id)

    def _record_cancel(
        self, transition: IssueTransition, exchange: CommandExchange, run: RunRecord
    ) -> None:
        """Close the gate if `exchange` cancelled `run`, or wait to see whether it did.

        In a race, a run that was only queued may have started before its cancel arrived.
        """
        segment = transition.segment
        if segment.is_concurrent and transition.runs_before[run.id].status != "running":
            return
        if exchange.is_completed:
            self._cancelled_issue_ids.add(transition.id)
        else:
            self._pending_cancels[transition.id] = run.id

    def _get_closed_gates(
        self, transition: IssueTransition, agent_id: str, at_ms: int
    ) -> Iterator[tuple[ContinuationRule, str]]:
        """Yield the rule and a description of each gate closed for `agent_id` at `at_ms`."""
        segment, issues = transition.segment, transition.segment.before.issues
        lifted_ids = {
            each.issue for each in segment.get_commands(commands.Pause) if not each.paused
        }
        for member_id in segment.forest.get_lineage(transition.id):
            if member_id in issues and issues[member_id].paused and member_id not in lifted_ids:
                subject = "it" if member_id == transition.id else member_id
                yield ContinuationRule.TREE_PAUSE_HOLDS, f"while {subject} is paused"
        for wait in transition.before.waits:
            if transition.has_user_input and wait not in transition.after.waits:
                continue
            if is_durable_wait(wait, at_ms):
                yield ContinuationRule.WAITS_HOLD, f"while its {wait.kind} is pending"
        if self._quota_resets_ms.get(transition.id, 0) > at_ms:
            yield ContinuationRule.QUOTA_HOLDS, "before the provider's quota resets"
        if transition.id in self._cancelled_issue_ids:
            yield ContinuationRule.CANCEL_HOLDS, "after an operator cancelled its run"
        agent = segment.before.agents.get(agent_id)
        changed_ids = {each.agent for each in segment.get_commands(commands.SetAgent)}
        if agent and agent_id not in changed_ids:
            if not agent.invokable:
                yield ContinuationRule.INVOKABLE_AGENTS_ONLY, f"though {agent_id} is not invokable"
            if agent.budget is not None and agent.budget <= 0:
                yield ContinuationRule.BUDGET_HOLDS, f"though {agent_id} has no budget left"


def _is_settled(transition: IssueTransition, exchange: CommandExchange) -> bool:
    """Return whether the result was acknowledged, or its record at least shows the quota error."""
    finish = exchange.command
    assert isinstance(finish, commands.Finish)
    has_error = transition.runs_after[finish.run].error_code == "quota"
    was_running = transition.runs_before[finish.run].status == "running"
    is_acknowledged = exchange.is_completed and not exchange.is_contested
    return was_running and (is_acknowledged or has_error)


@dataclass(slots=True)
class _BudgetAccount:
    """The `budget` that an agent was last seen to be given, and the runs issued for it since."""

    budget: int
    run_ids: list[str] = field(default_factory=list)


class AgentBudgetMonitor(Monitor[ContinuationSegment]):
    """Checks `budget-holds` against the total of started processes, across issues and faults."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._accounts: dict[str, _BudgetAccount] = {}
        self._started_run_ids: set[str] = set()

    def on_process_started(self, event: events.ProcessStarted) -> None:
        """Count only real processes: a scheduler may refund a run that never got one."""
        self._started_run_ids.add(event.call.run)

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Charge the starts in `segment`, and open a new account for each budget that it set."""
        settings = segment.get_commands(commands.SetAgent)
        for agent_id in dict.fromkeys(setting.agent for setting in settings):
            self._open_account(segment, agent_id, settings)
        for agent_id, account in self._accounts.items():
            self._charge_account(segment, agent_id, account)

    def _open_account(
        self, segment: ContinuationSegment, agent_id: str, settings: list[commands.SetAgent]
    ) -> None:
        """Start from the command if it is certain to precede the segment's claims."""
        self._accounts.pop(agent_id, None)
        [first_exchange, *others] = segment.exchanges
        if first_exchange.is_completed and segment.is_fault_free and not others:
            if settings[0].budget is not None:
                self._accounts[agent_id] = _BudgetAccount(settings[0].budget)
        elif (agent := segment.after.agents.get(agent_id)) and agent.budget is not None:
            own_ids = [
                start.call.run for start in segment.starts if start.call.agent_id == agent_id
            ]
            self._accounts[agent_id] = _BudgetAccount(max(agent.budget, 0) + len(own_ids))

    def _charge_account(
        self, segment: ContinuationSegment, agent_id: str, account: _BudgetAccount
    ) -> None:
        starts = [start for start in segment.starts if start.call.agent_id == agent_id]
        if not starts and segment.after is segment.before:
            return
        # A person's run may overdraw the budget, so it is charged last, whatever the true order.
        for start in sorted(starts, key=lambda start: not start.is_automatic):
            issue = segment.before.issues.get(start.call.issue)
            if issue and any(run.id == start.call.run and run.started_at for run in issue.runs):
                continue  # It was claimed in an earlier segment, perhaps under an earlier budget.
            account.run_ids.append(start.call.run)
            if start.is_automatic:
                spent_count = self._count_spent(account)
                message = f"{agent_id} gets {spent_count} runs on a budget of {account.budget}"
                rule = select_rule(start, ContinuationRule.BUDGET_HOLDS)
                self.results.check_rule(rule, spent_count <= account.budget, message)
        spent_count, agent = self._count_spent(account), segment.after.agents.get(agent_id)
        if agent and agent.budget is not None:
            message = (
                f"{agent_id} has had {spent_count} runs on a budget of {account.budget}, "
                f"and shows {agent.budget} left"
            )
            holds = agent.budget <= 0 or agent.budget + spent_count <= account.budget
            self.results.check_rule(ContinuationRule.BUDGET_HOLDS, holds, message)

    def _count_spent(self, account: _BudgetAccount) -> int:
        return len(self._started_run_ids.intersection(account.run_ids))
