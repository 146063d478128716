"""Recording the history over which the continuation invariants are stated."""

from dataclasses import replace
from typing import Literal

from onceward_properties.continuation import events
from onceward_properties.continuation.segments import (
    ContinuationSegment,
    IssuedStart,
    IssueTransition,
    get_concerned_issue_ids,
    get_idempotency_key,
)
from onceward_properties.invariants.continuation_history import (
    ContinuationHistory,
    IssueState,
    KeyUse,
    ProcessChange,
    RecoveryEntry,
    StateInterval,
    StatusChange,
)
from onceward_properties.simulator.events import ConcurrencyStarted, FaultInjected, TimeAdvanced
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import CLOSED_STATUSES, RECOVERY_WAKE_REASONS, IssueRecord


class HistoryRecorder:
    """Listens to events and trace segments, and keeps `history` up to date."""

    def __init__(self) -> None:
        self.history = ContinuationHistory()
        self._issue_id_by_run_id: dict[str, str] = {}
        self._key_uses: set[KeyUse] = set()
        self._keys_with_wake: set[tuple[str, str]] = set()
        self._quota_resets_ms: dict[str, int] = {}
        self._can_extend_interval = True  # Since the last snapshot.

    def on_process_started(self, event: events.ProcessStarted) -> None:
        """Record the start of a process."""
        self._issue_id_by_run_id[event.call.run] = event.call.issue
        self._add_process_change(event.call.run, is_start=True)

    def on_process_ended(self, event: events.ProcessEnded) -> None:
        """Record the end of a process."""
        self._add_process_change(event.run, is_start=False)

    def _add_process_change(self, run_id: str, is_start: bool) -> None:
        change = ProcessChange(self._issue_id_by_run_id[run_id], run_id, is_start)
        changes = (*self.history.process_changes, change)
        self.history = replace(self.history, process_changes=changes)

    def on_fault_injected(self, event: FaultInjected) -> None:
        """Stop extending the last interval."""
        self._can_extend_interval = False

    def on_concurrency_started(self, event: ConcurrencyStarted) -> None:
        """Stop extending the last interval."""
        self._can_extend_interval = False

    def on_time_advanced(self, event: TimeAdvanced) -> None:
        """Extend the last interval to just before the new time, when no timer had yet fired."""
        if event.timers_on_time and self._can_extend_interval and self.history.intervals:
            *earlier, last = self.history.intervals
            intervals = (*earlier, last._replace(end_ms=event.now - 1))
            self.history = replace(self.history, intervals=intervals)

    def record_segment(self, segment: ContinuationSegment) -> None:
        """Append what happened in `segment` to the history."""
        history, transitions = self.history, segment.transitions
        self._can_extend_interval = True
        key_uses = [use for each in transitions for use in self._record_new_key_uses(each)]
        self.history = ContinuationHistory(
            history.process_changes,
            (*history.key_uses, *key_uses),
            (*history.recovery_entries, *_get_recovery_entries(segment)),
            (*history.status_changes, *map(_get_status_change, transitions)),
            (*history.intervals, self._build_interval(segment)),
            segment.after.recovery_limit,
        )

    def _build_interval(self, segment: ContinuationSegment) -> StateInterval:
        for finish in segment.get_commands(commands.Finish):
            earlier_ms = self._quota_resets_ms.get(finish.issue, 0)
            self._quota_resets_ms[finish.issue] = max(earlier_ms, finish.reset_at or 0)
        if segment.after is segment.before and not segment.exchanges:
            states = self.history.intervals[-1].states
        else:
            issues = segment.after.issues.values()
            states = tuple(self._build_issue_state(segment, issue) for issue in issues)
        deadline_ms = None
        if segment.settings.enabled and not segment.has_second_process:
            deadline_ms = segment.settings.interval_ms + segment.sleep_allowance_ms
        now_ms = segment.end_ms
        return StateInterval(now_ms, now_ms, states, deadline_ms, segment.disrupts_ticks)

    def _build_issue_state(self, segment: ContinuationSegment, issue: IssueRecord) -> IssueState:
        agent_ids = (issue.assignee, *(wait.agent for wait in issue.waits if wait.agent))
        return IssueState(
            issue,
            any(segment.is_restricted(issue.id, agent_id) for agent_id in agent_ids),
            segment.has_open_child(issue.id),
            self._quota_resets_ms.get(issue.id, 0),
        )

    def _record_new_key_uses(self, transition: IssueTransition) -> list[KeyUse]:
        issue_id, uses = transition.id, []
        for command, *_ in transition.exchanges:
            if (key := get_idempotency_key(command)) is not None:
                origin = command.run if isinstance(command, commands.Finish) else "request"
                uses.append(KeyUse(issue_id, key, "decision", origin))
        # A coalesced wake spends its key only if it is the first. A later one is a duplicate.
        for wake in sorted(transition.after.wakes, key=lambda wake: wake.status == "coalesced"):
            key = wake.idempotency_key
            if key is None or wake.status == "skipped":
                continue
            if wake.status != "coalesced" or (issue_id, key) not in self._keys_with_wake:
                self._keys_with_wake.add((issue_id, key))
                uses.append(KeyUse(issue_id, key, "wake", wake.id))
        for run in transition.after.runs:
            key = run.context_snapshot.idempotency_key
            if key is not None and run.started_at is not None and not run.retry_of_run_id:
                uses.append(KeyUse(issue_id, key, "run", run.id))
        new_uses = [use for use in uses if use not in self._key_uses]
        self._key_uses.update(new_uses)
        return new_uses


def _get_status_change(transition: IssueTransition) -> StatusChange:
    was_closed_by_user = may_be_reopened = False
    for exchange in transition.exchanges:
        command = exchange.command
        if isinstance(command, commands.Move) and command.status in CLOSED_STATUSES:
            was_closed_by_user |= exchange.is_completed
        elif exchange.is_user_input and get_concerned_issue_ids(command)[0] == transition.id:
            may_be_reopened = True
    return StatusChange(
        transition.id,
        transition.before.status,
        transition.after.status,
        was_closed_by_user,
        may_be_reopened,
        any(start.is_automatic for start in transition.starts),
    )


def _get_recovery_entries(segment: ContinuationSegment) -> list[RecoveryEntry]:
    """Return the runs and then the resets of `segment`, whose true order may be unknown."""
    reset_ids = _get_reset_issue_ids(segment)
    runs = [
        RecoveryEntry(start.call.issue, _classify_start(start))
        for start in segment.starts
        if start.call.issue not in reset_ids and not start.follows_stop
    ]
    return [*runs, *(RecoveryEntry(issue_id, "reset") for issue_id in reset_ids)]


def _classify_start(
    start: IssuedStart,
) -> Literal["reset", "run-after-success", "run-after-failure"]:
    is_retry = start.reason == "retry_failed_run" and start.previous_result == "failed"
    is_requested = start.previous_result == "yielded" or (start.follows_wait and not is_retry)
    if not start.is_automatic or (is_requested and start.reason not in RECOVERY_WAKE_REASONS):
        return "reset"
    has_succeeded = start.previous_result in ("succeeded", "yielded")
    return "run-after-success" if has_succeeded else "run-after-failure"


def _get_reset_issue_ids(segment: ContinuationSegment) -> list[str]:
    """Return the issues whose count the contract allows a scheduler to reset in `segment`."""
    if segment.get_commands(commands.SetAgent):
        return list(segment.after.issues)
    root_ids = {
        segment.forest.get_root(transition.id)
        for transition in segment.transitions
        if _may_reset_tree(transition)
    }
    if not root_ids:
        return []
    return [each for each in segment.after.issues if segment.forest.get_root(each) in root_ids]


def _may_reset_tree(transition: IssueTransition) -> bool:
    before, after = transition.before, transition.after
    changed_waits = set(before.waits) ^ set(after.waits)
    return (
        transition.has_progress
        or bool(transition.get_commands(commands.Pause))
        or any(finish.error == "quota" for finish in transition.get_commands(commands.Finish))
        or bool(transition.get_commands(commands.OpenWait))
        or any(wait.kind != "backoff" for wait in changed_waits)
        or (before.status in CLOSED_STATUSES) != (after.status in CLOSED_STATUSES)
    )
