"""The recorded history of a continuation scheduler, over which its invariants are stated.

The history is plain data. It holds what the simulator did and what the snapshots showed, and no
conclusion of any monitor. Each tuple is in chronological order.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from onceward_spec.continuation.records import RUN_ENDINGS, IssueRecord, RunRecord, Status


class ProcessChange(NamedTuple):
    """The process of `run_id` started on `issue_id`, or it ended."""

    issue_id: str
    run_id: str
    is_start: bool


class KeyUse(NamedTuple):
    """The idempotency key `key` of `issue_id` appeared in a decision, a wake or a started run.

    A decision is a yield or a wake request, and its `id` is the run that yielded, or `request`. A
    wake that was skipped or merged as a duplicate is not recorded, and neither is a retry.
    """

    issue_id: str
    key: str
    kind: Literal["decision", "wake", "run"]
    id: str


class RecoveryEntry(NamedTuple):
    """An automatic run that nothing asked for started on `issue_id`, or its count was reset.

    A `reset` is progress, a person's command, or a run that a yield or a wait asked for.
    """

    issue_id: str
    kind: Literal["reset", "run-after-success", "run-after-failure"]


class StatusChange(NamedTuple):
    """The status of `issue_id` at both ends of a trace segment, and what happened in between."""

    issue_id: str
    before: Status
    after: Status
    was_closed_by_user: bool = False  # A move to a closed status was acknowledged.
    may_be_reopened: bool = False  # Any other input of a person was sent.
    has_automatic_start: bool = False


class IssueState(NamedTuple):
    """An `issue` in a snapshot, with the facts about it that are not in its own record."""

    issue: IssueRecord
    is_restricted: bool = False  # By a pause in its lineage, or by its agents' settings.
    has_open_child: bool = False
    quota_reset_ms: int = 0  # The latest `resetAt` that a provider has stated for it.


class StateInterval(NamedTuple):
    """From `start_ms` to `end_ms`, the issues were in `states` and every timer fired on time."""

    start_ms: int
    end_ms: int
    states: tuple[IssueState, ...]
    # A tick must complete within this long. None if ticks are disabled, or two schedulers run.
    tick_deadline_ms: int | None
    follows_disruption: bool = False  # A fault or a restart preceded the interval.


@dataclass(frozen=True)
class ContinuationHistory:
    """Everything that the invariants need to know about one scenario."""

    process_changes: tuple[ProcessChange, ...] = ()
    key_uses: tuple[KeyUse, ...] = ()
    recovery_entries: tuple[RecoveryEntry, ...] = ()
    status_changes: tuple[StatusChange, ...] = ()
    intervals: tuple[StateInterval, ...] = ()
    recovery_limit: int = 0  # The bound that the implementation declares.


def get_unfinished_runs(issue: IssueRecord) -> list[RunRecord]:
    """Return the runs of `issue` that are queued, scheduled or running."""
    return [run for run in issue.runs if run.status not in RUN_ENDINGS]


def has_wake(issue: IssueRecord, *statuses: str) -> bool:
    """Return whether a wake of `issue` has one of `statuses`."""
    return any(wake.status in statuses for wake in issue.wakes)
