"""Upgrades the issues of a store with schema version 1, which lacks the records in `records.py`."""

from contextlib import suppress
from dataclasses import replace

from onceward.continuation.decisions.document import Issue, IssueHistory
from onceward.continuation.procedures.storage import get_history_prefix, get_issue_key
from onceward.ports import PortError, Writes
from onceward_service.continuation.host import read_run_report
from onceward_service.continuation.records import (
    IssueCompletion,
    IssueDirectory,
    get_agent_key,
    get_completion_key,
    get_directory_key,
)
from onceward_service.runtimes.launch import LaunchConfig
from onceward_service.runtimes.runs import RunManager
from onceward_service.stores.batching import BatchingStore
from onceward_spec.continuation.commands import Claim


async def migrate_issues(store: BatchingStore, runs: RunManager) -> None:
    """Upgrade each assigned issue in `store` that has no directory. This is idempotent."""
    migrated_ids = set(await store.list_key_suffixes(get_directory_key("")))
    for issue_id in await store.list_key_suffixes(get_issue_key("")):
        if issue_id not in migrated_ids:
            with suppress(PortError):  # A damaged issue is reported by `status`.
                if issue := await store.get(get_issue_key(issue_id), Issue):
                    await _migrate_issue(store, runs, issue)


async def _migrate_issue(store: BatchingStore, runs: RunManager, issue: Issue) -> None:
    if issue.assignee is None:
        return
    if (latest_launch := await store.get(get_agent_key(issue.assignee), LaunchConfig)) is None:
        return
    histories = [*await store.scan(get_history_prefix(issue.id), IssueHistory), issue.past]
    issue_runs = [run for history in histories for run in history.runs]
    issue_runs += [issue.run] if issue.run else []
    stored_runs = [
        await runs.read_record(run.id) for run in issue_runs if run.agent == issue.assignee
    ]
    launches = [run.launch for run in stored_runs if run and run.launch] + [latest_launch]
    # The first run decides, because the agent may have been redefined elsewhere since.
    directory = launches[0].directory
    writes: Writes = {get_directory_key(issue.id): IssueDirectory(directory)}
    agent_key = get_agent_key(issue.assignee, directory)
    if await store.get(agent_key, LaunchConfig) is None:
        writes[agent_key] = [launch for launch in launches if launch.directory == directory][-1]
    if issue.status == "done":
        for run in filter(None, stored_runs):
            report = read_run_report(run, runs.get_directory(run.id))
            if run.end and run.end.outcome == "succeeded" and isinstance(report, Claim):
                writes[get_completion_key(issue.id)] = IssueCompletion(report.summary)
    if (with_questions := _add_questions(issue, histories)) != issue:
        writes[get_issue_key(issue.id)] = with_questions
    await store.transact_many({}, lambda: (writes, None))


def _add_questions(issue: Issue, histories: list[IssueHistory]) -> Issue:
    """Copy each wait's question from the comment with the same ID, so that the prompt has it."""
    text_by_id = {comment.id: comment.text for history in histories for comment in history.comments}
    waits = (
        replace(wait, question=wait.question or text_by_id.get(wait.id)) for wait in issue.waits
    )
    return replace(issue, waits=tuple(waits))
