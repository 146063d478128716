"""Rules that span a tree of issues: waits for children, the run budget, and cancellation."""

from collections import Counter

from msgspec.structs import replace

from onceward_properties.continuation.monitors.deadlines import DeadlineMonitor, PendingWork
from onceward_properties.continuation.segments import (
    ContinuationSegment,
    IssuedStart,
    IssueTransition,
    is_idle,
)
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import CLOSED_STATUSES, IssueRecord
from onceward_spec.continuation.rule_ids import ContinuationRule

TREE_RUN_LIMIT = 50


class ChildWaitMonitor(Monitor[ContinuationSegment]):
    """Checks `child-waits` and `child-holds`."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        # The issues that may have been closed at some time. One that is reopened holds nothing.
        self._once_closed_ids: set[str] = set()

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check how each parent that changed in `segment` treats its children."""
        if not segment.forest.parent_ids:
            return
        for transition in segment.transitions:
            if _may_have_been_closed(transition):
                self._once_closed_ids.add(transition.id)
        self._check_recoveries(segment)
        for transition in segment.transitions if segment.is_fault_free else ():
            self._check_waits(transition)
            if _get_awaited_ids(transition.after):
                self._check_continuation(transition)
            if transition.isolated_exchange and transition.after.status in CLOSED_STATUSES:
                self._check_parent_is_woken(transition)

    def _check_recoveries(self, segment: ContinuationSegment) -> None:
        creations = segment.forest.creations
        waiting_ids = {
            creations[child_id].parent
            for child_id in segment.before.issues
            if child_id not in self._once_closed_ids
        }
        recovered_ids = {each.id for each in segment.transitions if each.recovery_runs}
        for issue in segment.after.issues.values():
            is_stranded_but_for_child = (
                is_idle(replace(issue, waits=())) and issue.status == "in_progress"
            )
            if issue.id in waiting_ids and (issue.id in recovered_ids or is_stranded_but_for_child):
                message = f"a recovery run is created for {issue.id}, whose child is open"
                self.results.check_rule(
                    ContinuationRule.CHILD_HOLDS, issue.id not in recovered_ids, message
                )

    def _check_waits(self, transition: IssueTransition) -> None:
        rule, segment = ContinuationRule.CHILD_WAITS, transition.segment
        awaited_ids = _get_awaited_ids(transition.after)
        for create in transition.get_commands(commands.Create):
            if create.parent == transition.id and create.issue not in segment.before.issues:
                message = f"{transition.id} has no wait for its new child {create.issue}"
                self.results.check_rule(rule, create.issue in awaited_ids, message)
        for child_id in _get_awaited_ids(transition.before):
            if child_id not in awaited_ids:
                message = f"{transition.id} stops waiting for {child_id}, which is open"
                self.results.check_rule(rule, child_id in self._once_closed_ids, message)

    def _check_continuation(self, transition: IssueTransition) -> None:
        rule, after, finish = (
            ContinuationRule.CHILD_HOLDS,
            transition.after,
            transition.acknowledged_command,
        )
        if not (
            isinstance(finish, commands.Finish) and isinstance(finish.report, commands.Yielded)
        ):
            return
        continuation = finish.report.continuation
        has_other_wait = any(wait.kind != "child" for wait in after.waits)
        is_held = has_other_wait or transition.segment.is_restricted(after.id, after.assignee)
        for run in transition.new_runs:
            if run.context_snapshot.idempotency_key != continuation.idempotency_key:
                continue
            if continuation.kind == "delegated_issue":
                message = "a run that delegated is continued while its child is open"
                self.results.check_rule(rule, run.status != "running", message)
            elif not is_held:
                message = f"an open child holds back a {continuation.kind} continuation"
                self.results.check_rule(rule, run.status != "queued", message)

    def _check_parent_is_woken(self, child: IssueTransition) -> None:
        segment, parent_id = child.segment, child.creation.parent or ""
        if child.before.status in CLOSED_STATUSES or parent_id not in segment.before.issues:
            return
        before, after = segment.before.issues[parent_id], segment.after.issues.get(parent_id)
        if after is None or child.is_cancelled_by_ancestor:
            return
        message = f"{child.id} is closed, and {parent_id} still waits for it"
        holds = child.id not in _get_awaited_ids(after)
        self.results.check_rule(ContinuationRule.CHILD_WAITS, holds, message)
        if not is_idle(replace(before, waits=())) or after.runs == before.runs:
            return
        run = after.runs[-1]
        # A wait that has become due expires too, and may give the wake its reason.
        if all(wait.due_at is None or wait.due_at > segment.end_ms for wait in before.waits):
            reason = run.context_snapshot.wake_reason
            message = f"the end of a child wakes {parent_id} with the reason {reason}"
            holds = reason == "issue_status_changed"
            self.results.check_rule(ContinuationRule.WAKE_REASONS, holds, message)
        message = f"{parent_id} has waited for its child, and is throttled"
        self.results.check_rule(ContinuationRule.BOUNDED_YIELDS, run.scheduled_at is None, message)


def _get_awaited_ids(issue: IssueRecord) -> list[str]:
    return [wait.id for wait in issue.waits if wait.kind == "child"]


def _may_have_been_closed(transition: IssueTransition) -> bool:
    moves, finishes = (
        transition.get_commands(commands.Move),
        transition.get_commands(commands.Finish),
    )
    return (
        transition.after.status in CLOSED_STATUSES
        or any(move.status in CLOSED_STATUSES for move in moves)
        or any(isinstance(finish.report, commands.Claim) for finish in finishes)
    )


class TreeBudgetMonitor(Monitor[ContinuationSegment]):
    """Checks `tree-run-budget`, from a lower and an upper bound on each tree's charged runs."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._min_counts: Counter[str] = Counter()  # By the ID of the root.
        self._max_counts: Counter[str] = Counter()
        self._commanded_issue_ids: set[str] = (
            set()
        )  # They have had an input besides their creation.

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Charge each start in `segment` to its tree, unless a person renewed its budget."""
        renewed_root_ids = set()
        for command, *_ in (each for each in segment.exchanges if each.is_user_input):
            if not isinstance(command, commands.Create | commands.SetAgent | commands.Show):
                self._commanded_issue_ids.add(command.issue)
                renewed_root_ids.add(segment.forest.get_root(command.issue))
        for root_id in renewed_root_ids:
            self._min_counts[root_id] = 0
        for transition in segment.transitions:
            root_id = segment.forest.get_root(transition.id)
            self._count_claims(transition, root_id)
            for start in transition.starts if root_id not in renewed_root_ids else ():
                self._charge_start(transition, start, root_id)
        for transition in segment.transitions:
            self._check_escalation(transition)

    def _charge_start(self, transition: IssueTransition, start: IssuedStart, root_id: str) -> None:
        is_new_child = transition.creation.parent and transition.id not in self._commanded_issue_ids
        if start.is_automatic or is_new_child:
            count = self._min_counts[root_id] = self._min_counts[root_id] + 1
            if count >= TREE_RUN_LIMIT:
                message = f"the tree of {root_id} gets {count} runs with no input of a person"
                self.results.check_rule(
                    ContinuationRule.TREE_RUN_BUDGET, count == TREE_RUN_LIMIT, message
                )

    def _count_claims(self, transition: IssueTransition, root_id: str) -> None:
        match transition.acknowledged_command:
            case commands.AddComment(run=None) | commands.Move() | commands.Resolve():
                self._max_counts[root_id] = 0
        # The records also show a claim whose `run.start` was never issued.
        for run in transition.changed_runs:
            earlier = transition.runs_before.get(run.id)
            self._max_counts[root_id] += bool(
                run.started_at and not (earlier and earlier.started_at)
            )

    def _check_escalation(self, transition: IssueTransition) -> None:
        if (
            transition.gained_recovery_action
            and transition.after.recovery_action == "tree_budget_spent"
        ):
            count = self._max_counts[transition.segment.forest.get_root(transition.id)]
            message = f"{transition.id} is blocked after only {count} runs in its tree"
            self.results.check_rule(
                ContinuationRule.TREE_RUN_BUDGET, count >= TREE_RUN_LIMIT, message
            )


class TreeCancellationMonitor(DeadlineMonitor):
    """Checks `cancel-ends-tree`."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._ending_issue_ids: set[str] = set()  # A recorded cancellation has yet to end them.

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check that a cancellation in `segment` has ended its tree, or does by the next tick."""
        for transition in segment.transitions:
            if transition.has_user_input:  # A person may reopen an issue, or ask for another run.
                self._ending_issue_ids -= _get_subtree_ids(segment, transition.id)
            exchange = transition.isolated_exchange
            if not exchange or exchange.command != commands.Move(transition.id, "cancelled"):
                continue
            if exchange.is_completed or transition.entered_status("cancelled"):
                self._ending_issue_ids |= _get_subtree_ids(segment, transition.id)
                self.results.reached[ContinuationRule.CANCEL_ENDS_TREE] += 1
        if not self._ending_issue_ids:
            self.track_work(segment, ())
            return
        running_ids = {process.call.issue for process in segment.processes.values()}
        self._ending_issue_ids &= {
            issue.id
            for issue in segment.after.issues.values()
            if issue.status not in CLOSED_STATUSES or issue.id in running_ids
        }
        problem = "is open or running, though it or an ancestor was cancelled"
        pending = [
            PendingWork(ContinuationRule.CANCEL_ENDS_TREE, issue_id, problem)
            for issue_id in sorted(self._ending_issue_ids)
        ]
        self.track_work(segment, pending)


def _get_subtree_ids(segment: ContinuationSegment, root_id: str) -> set[str]:
    if root_id not in segment.forest.parent_ids:
        return {root_id}
    return {each for each in segment.after.issues if root_id in segment.forest.get_lineage(each)}
