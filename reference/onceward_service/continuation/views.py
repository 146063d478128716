"""What users are shown of issues. The explanations come from the reference's own decisions."""

import asyncio
from datetime import UTC, datetime
from typing import Any

from msgspec import to_builtins

from onceward.continuation.decisions import gates, throttle
from onceward.continuation.decisions.document import (
    OPERATOR_CANCELLED,
    TREE_BUDGET_SPENT,
    Gates,
    Issue,
    IssueHistory,
    Run,
    Wake,
)
from onceward.continuation.decisions.snapshot import build_issue_record, build_run_record
from onceward.continuation.procedures import storage
from onceward.ports import PortError
from onceward_service.continuation.host import ContinuationHost
from onceward_service.continuation.records import (
    IssueCompletion,
    IssueDirectory,
    get_completion_key,
    get_directory_key,
)
from onceward_service.gateway.messages import DamagedDocument, IssueList, IssueView, Problem
from onceward_service.runtimes.runs import QUEUED_NOTE, RunManager
from onceward_spec.continuation.records import CLOSED_STATUSES


async def read_issue_view(host: ContinuationHost, issue_id: str) -> IssueView:
    """Return the view of `issue_id`. Refuse an ID that does not exist."""
    stored = await host.store.get(storage.get_issue_key(issue_id), Issue)
    issue = storage.require_issue(stored, issue_id)
    stored_gates = await host.store.get(storage.GATES_KEY, Gates) or storage.NO_GATES
    directory = await host.store.get(get_directory_key(issue_id), IssueDirectory)
    completion = await host.store.get(get_completion_key(issue_id), IssueCompletion)
    explanation = explain_issue(issue, stored_gates, host.now_ms)
    if issue.run and host.runs.is_queued(issue.run.id):
        explanation = f"waiting: run {issue.run.id} {QUEUED_NOTE}"
    return IssueView(
        build_issue_record(issue, stored_gates),
        issue.revision,
        issue.title,
        issue.description,
        explanation,
        comments=[(comment.run or "a person", comment.text) for comment in issue.past.comments],
        approvals=await _read_open_approvals(host, issue),
        directory=directory.path if directory else None,
        result=completion.summary if completion and issue.status == "done" else None,
        ancestors=issue.ancestors,
    )


async def list_issues(host: ContinuationHost) -> IssueList:
    """Return the view of every issue of `host`, and the errors of unreadable ones."""

    async def read_view(issue_id: str) -> IssueView | DamagedDocument:
        try:
            return await read_issue_view(host, issue_id)
        except PortError as error:
            return DamagedDocument(issue_id, error.code)

    issue_ids = await host.store.list_key_suffixes(storage.get_issue_key(""))
    views = await asyncio.gather(*map(read_view, issue_ids))
    return IssueList(
        [view for view in views if isinstance(view, IssueView)],
        [view for view in views if isinstance(view, DamagedDocument)],
    )


def find_problems(runs: RunManager, listing: IssueList) -> list[Problem]:
    """Return a problem for each escalated issue in `listing`, and a warning for each approval."""
    problems = [Problem(entry.id, "damaged", entry.error, "issue") for entry in listing.damaged]
    for view in listing.issues:
        issue = view.issue
        if issue.status == "blocked" and issue.recovery_action not in (None, OPERATOR_CANCELLED):
            started_runs = [run for run in issue.runs if run.started_at is not None]
            output = (
                runs.get_directory(started_runs[-1].id).read_output_tail() if started_runs else None
            )
            problems.append(Problem(issue.id, "stuck", view.explanation, "issue", output))
        for question in view.approvals.values():
            problems.append(Problem(issue.id, "approval", question, "issue"))
    return problems


def explain_issue(issue: Issue, stored_gates: Gates, now_ms: int) -> str:
    """Return one line that says why `issue` is running, waiting or blocked at `now_ms`."""
    run = issue.run
    if run and run.status == "running":
        return f"running: {run.agent} has run {run.id}, because of {_humanize(run.wake.reason)}"
    if issue.status in CLOSED_STATUSES and run is None:
        return issue.status
    if issue.recovery_action == TREE_BUDGET_SPENT and run is None:
        return "blocked: its tree of issues has spent its run budget; a comment renews that"
    if issue.recovery_action and run is None:
        return f"blocked: {_humanize(issue.recovery_action)}; a comment restarts it"
    if run and run.scheduled_at and run.scheduled_at > now_ms:
        due_at = _format_timestamp(run.scheduled_at)
        return f"waiting: its next run ({_humanize(run.wake.reason)}) is due at {due_at}"
    agent = run.agent if run else gates.get_responsible_agent(issue)
    if agent is None:
        return "waiting: it is in the backlog" if issue.assignee else "waiting: it has no assignee"
    wake = run.wake if run else Wake("issue_continuation_needed")
    if reason := gates.get_suppression_reason(issue, stored_gates, agent, wake, now_ms):
        waits = ", ".join(
            f"{wait.id} until {_format_timestamp(wait.due_at)}" if wait.due_at else wait.id
            for wait in issue.waits
        )
        return f"waiting: {_humanize(reason)}" + (f" ({waits})" if waits else "")
    if run is None and not gates.expects_work(issue):
        return f"waiting: it is {_humanize(issue.status)} until a person moves it"
    if issue.streak:
        counts = f"{issue.streak} of {throttle.MAX_NO_PROGRESS_RUNS}"
        return f"waiting: for the next tick, after {counts} automatic runs without progress"
    return "waiting: for the next tick"


async def export_runs(host: ContinuationHost, issue_id: str) -> list[dict[str, Any]]:
    """Return every run of `issue_id` in Paperclip's format, which `onceward audit` reads."""
    return [_export_run(run, issue_id) for run in await storage.read_all_runs(host, issue_id)]


async def _read_open_approvals(host: ContinuationHost, issue: Issue) -> dict[str, str]:
    """Return the question of each open approval of `issue`.

    If a wait was stored without its question, that is the comment with the same ID.
    """
    if issue.status in CLOSED_STATUSES:
        return {}
    wait_ids = [wait.id for wait in issue.waits if wait.kind == "approval"]
    text_by_id = {comment.id: comment.text for comment in issue.past.comments}
    text_by_id |= {wait.id: wait.question for wait in issue.waits if wait.question}
    if not text_by_id.keys() >= set(wait_ids):
        for history in await host.store.scan(storage.get_history_prefix(issue.id), IssueHistory):
            text_by_id |= {comment.id: comment.text for comment in history.comments}
    return {wait_id: text_by_id.get(wait_id, "") for wait_id in wait_ids}


def _export_run(run: Run, issue_id: str) -> dict[str, Any]:
    row: dict[str, Any] = to_builtins(build_run_record(run)) | {"createdAt": run.created_at}
    row["contextSnapshot"]["issueId"] = issue_id
    return {key: _format_timestamp(row[key]) if key.endswith("At") else row[key] for key in row}


def _format_timestamp(timestamp_ms: int) -> str:
    seconds, milliseconds = divmod(timestamp_ms, 1000)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{milliseconds:03}Z"


def _humanize(code: str) -> str:
    return code.replace("_", " ")
