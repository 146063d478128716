"""Comparing the snapshot with the commands that were acknowledged and the runs that started."""

from collections.abc import Iterable
from operator import attrgetter

from onceward_properties.continuation.segments import (
    CommandExchange,
    ContinuationSegment,
    IssueTransition,
    get_idempotency_key,
    is_idle,
)
from onceward_properties.invariants.continuation_history import get_unfinished_runs, has_wake
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import (
    CLOSED_STATUSES,
    RUN_ENDINGS,
    SCHEDULER_WAIT_KINDS,
    USER_WAKE_REASONS,
    AgentRecord,
)
from onceward_spec.continuation.rule_ids import ContinuationRule

_get_commanded_fields = attrgetter("assignee", "paused", "waits")
_INACTIVE_STATUSES = (*CLOSED_STATUSES, "backlog")


class DurableRecordMonitor(Monitor[ContinuationSegment]):
    """Checks `durable-records` and `wake-is-kept`."""

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check that each record changed as the commands in `segment` say, and no further."""
        if segment.after is segment.before and not segment.exchanges:
            return
        self._check_issues_exist(segment)
        self._check_agents(segment)
        for transition in segment.transitions:
            before, after = transition.before, transition.after
            if transition.exchanges or _get_commanded_fields(before) != _get_commanded_fields(
                after
            ):
                self._check_fields(transition)
                self._check_waits(transition)
                self._check_wait_order(transition)
            # A tick that overlaps an issue's only command does not excuse losing it.
            if len(transition.exchanges) == 1 and transition.exchanges[0].is_completed:
                self._check_status(transition, transition.exchanges[0].command)
                self._check_wake_request(transition)
                self._check_pending_wakes(transition)
                self._check_cancel(transition)
                self._check_repeated_create(transition)

    def _check_register(
        self,
        name: str,
        old_value: object,
        writes: Iterable[tuple[CommandExchange, object]],
        new_value: object,
    ) -> None:
        """`new_value` must be one of `writes`, or `old_value` if no write was acknowledged."""
        writes = [(exchange, value) for exchange, value in writes if exchange.outcome != "refused"]
        if not writes and new_value == old_value:
            return
        allowed_values = [value for _, value in writes]
        if not any(exchange.is_completed for exchange, _ in writes):
            allowed_values.append(old_value)
        message = f"{name} changed with no command"
        if writes:
            message = f"the snapshot does not show {name} as it was acknowledged"
        holds = new_value in allowed_values
        self.results.check_rule(ContinuationRule.DURABLE_RECORDS, holds, message)

    def _check_issues_exist(self, segment: ContinuationSegment) -> None:
        expected_ids = list(segment.before.issues)
        for exchange in segment.exchanges:
            if exchange.is_completed and isinstance(exchange.command, commands.Create):
                expected_ids.append(exchange.command.issue)
        for issue_id in expected_ids:
            if issue_id not in segment.after.issues and issue_id in segment.forest.creations:
                message = f"{issue_id} was created, and is not in the snapshot"
                self.results.record_violation(ContinuationRule.DURABLE_RECORDS, message)

    def _check_agents(self, segment: ContinuationSegment) -> None:
        """Runs spend a budget, so its value is compared only in a segment that starts none."""
        settings = [
            (exchange, command)
            for exchange in segment.exchanges
            if isinstance(command := exchange.command, commands.SetAgent)
        ]
        before, after = segment.before.agents, segment.after.agents
        for agent_id in sorted({*before, *after, *(command.agent for _, command in settings)}):
            old, new = (side.get(agent_id, AgentRecord(agent_id, True)) for side in (before, after))
            own = [
                (exchange, command) for exchange, command in settings if command.agent == agent_id
            ]
            self._check_register(
                f"agent {agent_id}",
                (old.invokable, old.budget is None),
                [(exchange, (each.invokable, each.budget is None)) for exchange, each in own],
                (new.invokable, new.budget is None),
            )
            if own and segment.is_fault_free and not segment.transitions:
                writes = [(exchange, each.budget) for exchange, each in own]
                self._check_register(f"the budget of {agent_id}", old.budget, writes, new.budget)

    def _check_fields(self, transition: IssueTransition) -> None:
        before, after = transition.before, transition.after
        assignees: list[tuple[CommandExchange, object]] = []
        pauses: list[tuple[CommandExchange, object]] = []
        for exchange in transition.exchanges:
            if isinstance(exchange.command, commands.Assign):
                assignees.append((exchange, exchange.command.assignee))
            elif isinstance(exchange.command, commands.Pause):
                pauses.append((exchange, exchange.command.paused))
        name = f"the assignee of {transition.id}"
        self._check_register(name, before.assignee, assignees, after.assignee)
        name = f"the pause of {transition.id}"
        self._check_register(name, bool(before.paused), pauses, bool(after.paused))

    def _check_waits(self, transition: IssueTransition) -> None:
        before, after = transition.before, transition.after
        opened_waits = [command.wait for command in transition.get_commands(commands.OpenWait)]
        may_be_closed = not {before.status, after.status}.isdisjoint(CLOSED_STATUSES) or any(
            move.status in CLOSED_STATUSES for move in transition.get_commands(commands.Move)
        )
        # A claim may close the issue, and a move in the same segment may reopen it.
        may_be_closed |= len(transition.exchanges) > 1 and transition.has_user_input
        for wait in dict.fromkeys((*before.waits, *opened_waits, *after.waits)):
            is_due = wait.due_at is not None and wait.due_at <= transition.segment.end_ms
            may_expire = wait not in after.waits and (is_due or may_be_closed)
            if wait.kind in SCHEDULER_WAIT_KINDS or may_expire:
                continue
            writes: list[tuple[CommandExchange, object]] = []
            for exchange in transition.exchanges:
                match exchange.command:
                    case commands.OpenWait() if exchange.command.wait == wait:
                        writes.append((exchange, True))
                    case commands.Resolve() if exchange.command.wait == wait.id:
                        writes.append((exchange, False))
            name = f"the {wait.kind} on {transition.id}"
            self._check_register(name, wait in before.waits, writes, wait in after.waits)

    def _check_wait_order(self, transition: IssueTransition) -> None:
        """The order matters, because the first stage decides who reviews the issue."""
        before, after = transition.before, transition.after
        if len(after.waits) < 2 or before.waits == after.waits or len(transition.exchanges) > 1:
            return
        waits = [wait for wait in after.waits if wait.kind not in SCHEDULER_WAIT_KINDS]
        kept_waits = [wait for wait in before.waits if wait in waits]
        message = f"the waits of {transition.id} are not in the order in which they were opened"
        holds = waits[: len(kept_waits)] == kept_waits
        self.results.check_rule(ContinuationRule.DURABLE_RECORDS, holds, message)

    def _check_status(self, transition: IssueTransition, command: commands.Command) -> None:
        rule, before, status = (
            ContinuationRule.DURABLE_RECORDS,
            transition.before,
            transition.after.status,
        )
        if transition.is_cancelled_by_ancestor:
            return
        if isinstance(command, commands.Move):
            # An open status may change again at once, as a run starts or recovery gives up.
            is_final = command.status in _INACTIVE_STATUSES
            holds = status == command.status if is_final else status not in CLOSED_STATUSES
            message = f"{transition.id} was moved to {command.status}, and is {status}"
            self.results.check_rule(rule, holds, message)
        is_repeated_create = (
            isinstance(command, commands.Create)
            and command.issue in transition.segment.before.issues
        )
        if is_repeated_create and before.status in _INACTIVE_STATUSES and is_idle(before):
            message = f"{transition.id} was {before.status}; a repeated create leaves it {status}"
            self.results.check_rule(rule, status == before.status, message)

    def _check_cancel(self, transition: IssueTransition) -> None:
        """A scheduler that sleeps may still be stopping the process."""
        for cancel in transition.get_commands(commands.Cancel):
            run = transition.runs_after.get(cancel.run)
            if run and not transition.segment.sleep_allowance_ms:
                message = f"a cancel is acknowledged, and its run is {run.status}"
                holds = run.status in RUN_ENDINGS
                self.results.check_rule(ContinuationRule.DURABLE_RECORDS, holds, message)

    def _check_repeated_create(self, transition: IssueTransition) -> None:
        create, before = transition.acknowledged_command, transition.before
        if isinstance(create, commands.Create) and create.issue in transition.segment.before.issues:
            has_wake_request = any(
                wake.reason in USER_WAKE_REASONS and wake.status not in ("skipped", "coalesced")
                for wake in transition.new_wakes
            )
            if is_idle(before):
                message = f"a repeated create gives {transition.id} a new wake"
                rule = ContinuationRule.DURABLE_RECORDS
                self.results.check_rule(rule, not has_wake_request, message)

    def _check_wake_request(self, transition: IssueTransition) -> None:
        """Pending work could absorb the request, so only an idle issue is checked."""
        exchange = transition.isolated_exchange
        if not (exchange and isinstance(exchange.command, commands.RequestWake)):
            return
        if exchange.has_new_key and is_idle(transition.before):
            message = (
                f"a wake under a new key is acknowledged, and {transition.id} has no run or wake"
            )
            holds = not transition.is_idle_without_cause
            self.results.check_rule(ContinuationRule.WAKE_IS_KEPT, holds, message)

    def _check_pending_wakes(self, transition: IssueTransition) -> None:
        """A duplicate request that changes nothing else gives no cause to drop a pending wake."""
        before, after, exchange = transition.before, transition.after, transition.isolated_exchange
        if not exchange or exchange.has_new_key or get_idempotency_key(exchange.command) is None:
            return
        is_active = after.assignee and after.status in ("todo", "in_progress")
        is_unchanged = (before.status, before.runs) == (after.status, after.runs)
        if (
            is_active
            and is_unchanged
            and not before.recovery_action
            and has_wake(before, "queued", "deferred")
        ):
            message = f"a duplicate request leaves {transition.id} without its pending wake"
            holds = has_wake(after, "queued", "deferred")
            self.results.check_rule(ContinuationRule.WAKE_IS_KEPT, holds, message)


class RunRecordMonitor(Monitor[ContinuationSegment]):
    """Checks `runs-are-recorded`, and that the records agree with `one-run-at-a-time`."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._succeeded_run_ids: set[str] = set()  # The runs whose result had no error.

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the run records of each issue that changed in `segment`."""
        for exchange in segment.exchanges:
            if isinstance(finish := exchange.command, commands.Finish) and not finish.error:
                self._succeeded_run_ids.add(finish.run)
        for transition in segment.transitions:
            self._check_lock(transition)
            self._check_records(transition)
            if not segment.is_concurrent:  # Otherwise a record may have been trimmed already.
                self._check_presence(transition)
            elif transition.starts:
                self.results.record_exemption(ContinuationRule.RUNS_ARE_RECORDED)

    def _check_lock(self, transition: IssueTransition) -> None:
        after = transition.after
        if running_ids := [run.id for run in after.runs if run.status == "running"]:
            message = (
                f"{transition.id} shows {len(running_ids)} running, and its executionRunId is "
                f"{after.execution_run_id!r}; expected exactly one, which it names"
            )
            holds = running_ids == [after.execution_run_id]
            self.results.check_rule(ContinuationRule.ONE_RUN_AT_A_TIME, holds, message)

    def _check_records(self, transition: IssueTransition) -> None:
        for run in transition.after.runs:
            earlier = transition.runs_before.get(run.id)
            if run == earlier:
                continue
            if run.status in RUN_ENDINGS and run.finished_at is None:
                problem = "has ended, and has no finishedAt"
            elif earlier and earlier.status in RUN_ENDINGS and run.status not in RUN_ENDINGS:
                problem = f"had ended, and is {run.status} again"
            elif run.status in ("running", "succeeded") and run.started_at is None:
                problem = f"is {run.status}, and has no startedAt"
            elif run.status == "succeeded" and run.id not in self._succeeded_run_ids:
                problem = "is recorded as succeeded, though it reported no success"
            else:
                continue
            message = f"a run of {transition.id} {problem}"
            self.results.record_violation(ContinuationRule.RUNS_ARE_RECORDED, message)

    def _check_presence(self, transition: IssueTransition) -> None:
        rule = ContinuationRule.RUNS_ARE_RECORDED
        for run in get_unfinished_runs(transition.before):
            if run.id not in transition.runs_after:
                message = f"an unfinished run of {transition.id} has disappeared from the snapshot"
                self.results.record_violation(rule, message)
        # After a failed start, the run may be back in the queue to be started again.
        may_be_requeued = bool(transition.segment.faults)
        for start in transition.starts:
            started = transition.runs_after.get(start.call.run)
            is_claimed = started and started.status not in ("queued", "scheduled_retry")
            message = f"a run was started on {transition.id}, and no record says so"
            self.results.check_rule(rule, is_claimed or (started and may_be_requeued), message)
