"""The layout of the store, and the transaction in which an issue is changed.

| Key                         | Value            | Purpose                                  |
|-----------------------------|------------------|------------------------------------------|
| `issue/ID`                  | `Issue`          | The document                             |
| `issue-gates`               | `Gates`          | Restrictions that span issues            |
| `issue-open/ID`             | `IssueReference` | The index that a tick scans              |
| `issue-key/ID/KEY`          | `IssueReference` | An idempotency key that has been spent   |
| `issue-tree/ROOT/runs`      | `TreeUsage`      | The runs charged to a tree's budget      |
| `issue-history/ID/REVISION` | `IssueHistory`   | Records that no longer fit the document  |
"""

from collections.abc import Callable
from dataclasses import replace

from onceward.continuation.decisions.document import (
    Gates,
    Issue,
    IssueHistory,
    IssueReference,
    Run,
    TreeUsage,
    trim_history,
)
from onceward.continuation.decisions.tree import get_root_id
from onceward.continuation.ports import SchedulerPorts
from onceward.errors import CommandRefusedError
from onceward.ports import Writes
from onceward_spec.continuation.records import CLOSED_STATUSES

GATES_KEY = "issue-gates"
OPEN_PREFIX = "issue-open/"
NO_GATES = Gates()


def get_issue_key(issue_id: str) -> str:
    """Return the store key of the document of `issue_id`."""
    return f"issue/{issue_id}"


def get_history_prefix(issue_id: str) -> str:
    """Return the prefix of the store keys that hold the older records of `issue_id`."""
    return f"issue-history/{issue_id}/"


def get_spent_key(issue_id: str, key: str | None) -> str:
    """Return the store key that exists once `issue_id` has spent the idempotency key `key`."""
    return f"issue-key/{issue_id}/{key}"


def get_tree_usage_key(issue: Issue) -> str:
    """Return the store key of the `TreeUsage` of the tree that `issue` is in."""
    return f"issue-tree/{get_root_id(issue)}/runs"


def require_issue(stored: Issue | None, issue_id: str) -> Issue:
    """Return `stored`, or refuse the command because there is no issue `issue_id`."""
    if stored is None:
        raise CommandRefusedError("not-found", "there is no issue {!r}", issue_id[:100])
    return stored


def is_open(issue: Issue | None) -> bool:
    """Return whether a tick must read `issue`. A closed issue may still have a run to reap."""
    return issue is not None and (issue.status not in CLOSED_STATUSES or issue.run is not None)


def build_writes(before: Issue | None, after: Issue) -> Writes:
    """Return the writes that replace `before` with `after`: document, history and index entry."""
    if after is before:
        return {}
    issue, removed_records = trim_history(replace(after, revision=after.revision + 1))
    writes: Writes = {get_issue_key(issue.id): issue}
    if removed_records is not None:
        writes[f"{get_history_prefix(issue.id)}{issue.revision:012}"] = removed_records
    if is_open(issue) != is_open(before):
        writes[OPEN_PREFIX + issue.id] = IssueReference(issue.id) if is_open(issue) else None
    return writes


def build_renewal_writes(issue: Issue) -> Writes:
    """Return the writes that renew the run budget of the tree that `issue` is in."""
    return {get_tree_usage_key(issue): None}


async def update_issue(
    ports: SchedulerPorts,
    issue_id: str,
    decide: Callable[[Issue, Gates, bool], Issue],
    key: str | None = None,
    is_user_input: bool = False,
) -> Issue:
    """Replace the issue `issue_id` with `decide(issue, gates, is_key_spent)`, and return it.

    `decide` runs inside the transaction, so it never sees a stale copy. If it changes the issue,
    the same commit spends the idempotency key `key`, and renews the run budget of the tree if
    `is_user_input`.
    """
    spent_key = get_spent_key(issue_id, key)

    def change(
        stored: Issue | None, gates: Gates | None, spent: IssueReference | None = None
    ) -> tuple[Writes, Issue]:
        before = require_issue(stored, issue_id)
        after = decide(before, gates or NO_GATES, spent is not None)
        writes = build_writes(before, after)
        if writes and key is not None:
            writes[spent_key] = IssueReference(issue_id)
        if writes and is_user_input:
            writes |= build_renewal_writes(after)
        return writes, after

    reads: dict[str, type] = {get_issue_key(issue_id): Issue, GATES_KEY: Gates}
    if key is not None:
        reads[spent_key] = IssueReference
    return await ports.store.transact_many(reads, change)


async def read_gates(ports: SchedulerPorts) -> Gates:
    """Return the stored gates."""
    return await ports.store.get(GATES_KEY, Gates) or NO_GATES


async def read_open_issue_ids(ports: SchedulerPorts) -> list[str]:
    """Return the IDs in the index of open issues."""
    return [reference.issue for reference in await ports.store.scan(OPEN_PREFIX, IssueReference)]


async def read_tree_run_count(ports: SchedulerPorts, issue: Issue) -> int:
    """Return how many runs the tree of `issue` has been charged since a person's last input."""
    usage = await ports.store.get(get_tree_usage_key(issue), TreeUsage)
    return usage.run_count if usage else 0


async def read_all_runs(ports: SchedulerPorts, issue_id: str) -> list[Run]:
    """Return every run of `issue_id`, oldest first."""
    # The document is read first, so a run that moves to the history in between is not missed.
    issue = require_issue(await ports.store.get(get_issue_key(issue_id), Issue), issue_id)
    histories = [*await ports.store.scan(get_history_prefix(issue_id), IssueHistory), issue.past]
    runs_by_id = {run.id: run for history in histories for run in history.runs}
    if issue.run is not None:
        runs_by_id.setdefault(issue.run.id, issue.run)
    return list(runs_by_id.values())
