"""A trace segment: everything that was observable between two quiescent snapshots.

A `ContinuationSegment` holds the state `before` and `after`, and the commands, run starts and
faults in between. Inside a concurrent segment the order of effects is unknown, so a monitor must
allow every order. An `IssueTransition` is the part of a segment that concerns one issue.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from onceward_properties.invariants.continuation_history import get_unfinished_runs, has_wake
from onceward_properties.simulator.events import FaultInjected
from onceward_spec.continuation import commands
from onceward_spec.continuation.calls import StartRun
from onceward_spec.continuation.records import (
    CLOSED_STATUSES,
    RECOVERY_WAKE_REASONS,
    USER_WAKE_REASONS,
    AgentRecord,
    IssueRecord,
    RunRecord,
    Status,
    WakeRecord,
)

GRACE_MS = 5_000  # The delay that "at once" allows. A shorter timer is a sleep, not a tick.
CONTINUATION_WAKE_REASONS = ("monitor_due", "issue_status_changed")
WAKE_REASONS = (
    *USER_WAKE_REASONS,
    *RECOVERY_WAKE_REASONS,
    *CONTINUATION_WAKE_REASONS,
    "retry_failed_run",
)

# How the previous run of an issue ended. `lost` means that it sent no result.
PreviousResult = Literal["lost", "failed", "succeeded", "yielded"]


class ExpectedSettings(NamedTuple):
    """The settings that the contract derives from the scheduler's configuration."""

    interval_ms: int
    enabled: bool
    secrets: tuple[str, ...]

    @classmethod
    def from_configuration(
        cls, interval_ms: int | None, enabled: bool, secrets: tuple[str, ...]
    ) -> ExpectedSettings:
        """Apply the contract's default and minimum to the configured `interval_ms`."""
        return cls(30_000 if interval_ms is None else max(interval_ms, 10_000), enabled, secrets)


class CommandExchange(NamedTuple):
    """A command and its reply. With no reply the `outcome` is `unknown`: it may have applied."""

    command: commands.Command
    outcome: Literal["completed", "refused", "unknown"] = "unknown"
    refusal_reason: str | None = None
    expected_refusal: str | None = None  # Only for a boundary input.
    is_user_input: bool = False  # It is a person's input to its issue.
    has_new_key: bool = False  # It has an idempotency key that was never sent for its issue.
    has_new_product: bool = False  # It has a work product that was never acknowledged.
    replied_ms: int = 0
    # It is the result of a run that the scheduler may already have been ending for another reason.
    is_contested: bool = False

    @property
    def is_completed(self) -> bool:
        """Whether the command was acknowledged."""
        return self.outcome == "completed"


class IssuedStart(NamedTuple):
    """The first `run.start` call for a run, issued at `at_ms`."""

    at_ms: int
    call: StartRun
    is_automatic: bool  # No person's input accounts for it.
    idle_ms: int  # The time since the issue's last process ended.
    previous_result: PreviousResult
    follows_wait: bool  # The issue has had a wait since its previous run started.
    follows_stop: bool  # The scheduler had already tried to stop the run, and may have replaced it.

    @property
    def reason(self) -> str:
        """The wake reason that the call states."""
        return self.call.context_snapshot.wake_reason


class LiveProcess(NamedTuple):
    """An agent's process that `call` started at `started_ms`."""

    started_ms: int
    call: StartRun


class ObservedState(NamedTuple):
    """A snapshot, with its issues and agents indexed by ID."""

    issues: Mapping[str, IssueRecord]
    agents: Mapping[str, AgentRecord]
    recovery_limit: int


class IssueForest(NamedTuple):
    """The parent links of all issues, as the commands that were sent define them."""

    creations: Mapping[str, commands.Create]
    parent_ids: frozenset[str]  # The issues that have a child.
    cancelled_ids: frozenset[str]  # The issues for which a move to `cancelled` was ever sent.

    def get_lineage(self, issue_id: str | None) -> list[str]:
        """Return `issue_id` and its ancestors, with the root last."""
        lineage = []
        while issue_id is not None and issue_id in self.creations:
            lineage.append(issue_id)
            issue_id = self.creations[issue_id].parent
        return lineage

    def get_root(self, issue_id: str) -> str:
        """Return the root of the tree of `issue_id`. An unknown issue is its own root."""
        return (self.get_lineage(issue_id) or [issue_id])[-1]

    def has_cancelled_ancestor(self, issue_id: str) -> bool:
        """Return whether a move to `cancelled` was ever sent for an ancestor of `issue_id`."""
        return not self.cancelled_ids.isdisjoint(self.get_lineage(issue_id)[1:])


@dataclass
class ContinuationSegment:
    """What happened from the snapshot `before`, at `start_ms`, to `after`, at `end_ms`."""

    start_ms: int
    end_ms: int
    settings: ExpectedSettings
    before: ObservedState
    after: ObservedState
    forest: IssueForest
    exchanges: tuple[CommandExchange, ...]
    starts: tuple[IssuedStart, ...]
    faults: tuple[FaultInjected, ...]
    processes: Mapping[str, LiveProcess]  # At the end of the segment, by run ID.
    stopped_run_ids: frozenset[str]  # The runs that got a `run.stop` or a cancel, in any segment.
    killed_run_ids: frozenset[str]  # The runs that got a `run.stop` while they had a process.
    is_concurrent: bool
    is_fault_free: bool  # Every call succeeded at once, and no two tasks overlapped.
    has_boot: bool
    has_clean_boot: bool  # No fault or concurrency followed the last boot, which is in the segment.
    has_second_process: bool
    has_late_timers: bool
    has_tick_transaction: bool  # A transaction was opened while no command was running.
    sleep_allowance_ms: int  # What a deadline adds for a scheduler that has been seen to sleep.

    @property
    def has_reliable_store(self) -> bool:
        """Whether every write that the scheduler intended took effect, in a known order."""
        return not self.is_concurrent and not any(
            fault.operation.startswith("store.") or fault.kind.startswith("crash")
            for fault in self.faults
        )

    @property
    def disrupts_ticks(self) -> bool:
        """Whether a tick may have failed or been postponed, so that deadlines start again."""
        slept_late = self.has_late_timers and self.sleep_allowance_ms > 0
        return not self.is_fault_free or self.has_boot or slept_late

    @cached_property
    def transitions(self) -> tuple[IssueTransition, ...]:
        """The transition of each issue that changed, or that a command or a run start concerns."""
        if self.after is self.before and not (self.exchanges or self.starts):
            return ()
        involved_ids = {start.call.issue for start in self.starts}
        for exchange in self.exchanges:
            if exchange.outcome != "refused":
                involved_ids.update(get_concerned_issue_ids(exchange.command))
        return tuple(
            IssueTransition(self, issue)
            for issue in self.after.issues.values()
            if issue.id in involved_ids or issue != self.before.issues.get(issue.id)
        )

    def get_commands[T](self, kind: type[T]) -> list[T]:
        """Return the commands of the class `kind` that may have applied."""
        return [
            exchange.command
            for exchange in self.exchanges
            if isinstance(exchange.command, kind) and exchange.outcome != "refused"
        ]

    def has_command_in_tree(self, issue_id: str) -> bool:
        """Return whether a command was sent for an agent, or for the tree of `issue_id`."""
        root_id = self.forest.get_root(issue_id)
        return any(
            isinstance(command, commands.SetAgent | commands.Show)
            or self.forest.get_root(command.issue) == root_id
            for command, *_ in self.exchanges
        )

    def is_restricted(self, issue_id: str, agent_id: str | None) -> bool:
        """Return whether a pause, or the settings of `agent_id`, now hold `issue_id` back."""
        agent, issues = self.after.agents.get(agent_id or ""), self.after.issues
        if agent and (not agent.invokable or agent.budget == 0):
            return True
        lineage = self.forest.get_lineage(issue_id)
        return any(issues[member_id].paused for member_id in lineage if member_id in issues)

    def has_open_child(self, issue_id: str) -> bool:
        """Return whether `issue_id` has a child that is not closed in `after`."""
        return issue_id in self.forest.parent_ids and any(
            self.forest.creations[child.id].parent == issue_id
            and child.status not in CLOSED_STATUSES
            for child in self.after.issues.values()
        )


class IssueTransition:
    """The part of `segment` that concerns the issue whose final state is `after`.

    For an issue that is created in the segment, `before` is its initial state.
    """

    def __init__(self, segment: ContinuationSegment, after: IssueRecord) -> None:
        self.segment = segment
        self.id = after.id
        self.after = after
        self.creation = segment.forest.creations[after.id]
        self.before = segment.before.issues.get(after.id) or IssueRecord(
            after.id, self.creation.status, (), (), (), (), self.creation.assignee
        )
        # The commands for the issue that may have applied. Creating a child is one of them.
        self.exchanges = tuple(
            exchange
            for exchange in segment.exchanges
            if exchange.outcome != "refused"
            and after.id in get_concerned_issue_ids(exchange.command)
        )
        self.starts = tuple(start for start in segment.starts if start.call.issue == after.id)
        self.runs_before: Mapping[str, RunRecord] = {run.id: run for run in self.before.runs}
        self.runs_after: Mapping[str, RunRecord] = {run.id: run for run in after.runs}
        # The runs that are new, or whose status has changed.
        self.changed_runs = [
            run
            for run in after.runs
            if (earlier := self.runs_before.get(run.id)) is None or earlier.status != run.status
        ]
        self.new_runs = [run for run in self.changed_runs if run.id not in self.runs_before]
        self.recovery_runs = tuple(
            run
            for run in self.new_runs
            if run.context_snapshot.wake_reason in RECOVERY_WAKE_REASONS
        )
        self.has_user_input = any(
            exchange.is_user_input and get_concerned_issue_ids(exchange.command)[0] == after.id
            for exchange in self.exchanges
        )
        is_isolated = len(segment.exchanges) == 1 and not segment.is_concurrent
        # The segment's only command, if it concerns the issue and nothing overlapped it.
        exchange = self.exchanges[0] if is_isolated and self.exchanges else None
        self.isolated_exchange = exchange
        # The command of `isolated_exchange`, if it was completed.
        self.acknowledged_command = exchange.command if exchange and exchange.is_completed else None

    @cached_property
    def new_wakes(self) -> tuple[WakeRecord, ...]:
        """The wakes that are in `after` and not in `before`."""
        earlier_ids = {wake.id for wake in self.before.wakes}
        return tuple(wake for wake in self.after.wakes if wake.id not in earlier_ids)

    @property
    def has_progress(self) -> bool:
        """Whether the issue may have had a person's input, a new work product or a new child."""
        return any(
            exchange.is_user_input or exchange.has_new_product for exchange in self.exchanges
        )

    @property
    def has_claim(self) -> bool:
        """Whether a run was claimed. Its `run.start` may follow only after a sleep."""
        return bool(self.starts) or any(run.status == "running" for run in self.changed_runs)

    @property
    def gained_recovery_action(self) -> bool:
        """Whether the issue was escalated, or an operator's cancel was recorded on it."""
        return bool(self.after.recovery_action and not self.before.recovery_action)

    @property
    def is_cancelled_by_ancestor(self) -> bool:
        """Whether the cancellation of an ancestor may be why the issue is now `cancelled`."""
        is_cancelled = self.after.status == "cancelled"
        return is_cancelled and self.segment.forest.has_cancelled_ancestor(self.id)

    @property
    def is_childless(self) -> bool:
        """Whether no child was ever created under the issue."""
        return self.id not in self.segment.forest.parent_ids

    @property
    def is_idle_without_cause(self) -> bool:
        """Whether the issue expects work and nothing holds it back, yet it has no run or wake."""
        after = self.after
        expects_work = after.assignee and after.status in ("todo", "in_progress")
        is_held = after.recovery_action or self.segment.is_restricted(self.id, after.assignee)
        has_no_work = is_idle(after) and not self.new_runs
        return bool(expects_work and has_no_work and not is_held and self.is_childless)

    def entered_status(self, status: str) -> bool:
        """Return whether the issue has `status` now, and did not before."""
        return self.after.status == status != self.before.status

    def get_commands[T](self, kind: type[T]) -> list[T]:
        """Return the issue's commands of the class `kind` that may have applied."""
        return [each.command for each in self.exchanges if isinstance(each.command, kind)]


def get_concerned_issue_ids(command: commands.Command) -> tuple[str, ...]:
    """Return the issue that `command` names, followed by the parent if it creates a child."""
    if isinstance(command, commands.SetAgent | commands.Show):
        return ()
    if isinstance(command, commands.Create) and command.parent:
        return command.issue, command.parent
    return (command.issue,)


def get_idempotency_key(command: commands.Command) -> str | None:
    """Return the key of `command`, if it is a wake request or a successful run's yield."""
    match command:
        case commands.RequestWake():
            return command.idempotency_key
        case commands.Finish(report=commands.Yielded(continuation), error=None):
            return continuation.idempotency_key
    return None


def is_idle(issue: IssueRecord) -> bool:
    """Return whether `issue` has no unfinished run, no pending wake and no open wait."""
    return not (get_unfinished_runs(issue) or has_wake(issue, "queued", "deferred") or issue.waits)


def get_gated_status(issue: IssueRecord) -> Status | None:
    """Return the status that the open waits of `issue` call for under `arbiter-order`, if any."""
    kinds = {wait.kind for wait in issue.waits}
    if kinds & {"approval", "interaction", "stage"}:
        return "in_review"
    return "blocked" if "blocker" in kinds else None


def has_wake_behind_run(issue: IssueRecord) -> bool:
    """Return whether `issue` has a deferred wake, or a queued one that is not its run's own."""
    own_reasons = [run.context_snapshot.wake_reason for run in get_unfinished_runs(issue)]
    wakes = [wake for wake in issue.wakes if wake.status in ("queued", "deferred", "claimed")]
    return len(wakes) > max(len(own_reasons), 1) or any(
        wake.status == "deferred" or (wake.status == "queued" and wake.reason not in own_reasons)
        for wake in wakes
    )
