"""Collects Paperclip's runs, from any of its export shapes, merged by run ID."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from msgspec import Struct

from onceward_fuzz.audit.instants import Instant
from onceward_fuzz.audit.reading.batch import JsonBatch, RowBatch
from onceward_fuzz.audit.reading.paths import find_column, get_column
from onceward_fuzz.audit.reading.presets import GENERIC_PRESET, find_preset
from onceward_fuzz.audit.reading.timestamps import TimestampParser
from onceward_fuzz.audit.report import AuditReport
from onceward_fuzz.audit.settings import AuditSettings

_IDENTIFYING_KEYS = {
    "contextSnapshot",
    "contextIssueId",
    "invocationSource",
    "agentId",
    "resultJson",
}
# How far along its life a run with each status is. Every other status is final.
_STAGES = {"queued": 0, "scheduled_retry": 0, "running": 1}
_FINAL_STAGE = 2
_RUN_STATUSES = {*_STAGES, "succeeded", "interrupted", "failed", "cancelled", "timed_out"}
_ISSUE_STATUSES = {"backlog", "todo", "in_progress", "in_review", "blocked", "done", "cancelled"}


class RunFacts(NamedTuple):
    """The values that many runs have in common, held once. One that the export lacks is empty."""

    status: str
    source: str
    wake_reason: str
    retry_reason: str
    scheduled_retry_reason: str
    error_code: str
    decision: str
    issue_status_after: str
    requester: str  # Of an on-demand run: `board` for a person, or `agent`.
    has_parent_run: bool
    has_wake_comment: bool


# The path of each fact. Its last key is the fact's name in a report.
FACT_PATHS = (
    "status",
    "invocationSource",
    "contextSnapshot.wakeReason",
    "contextSnapshot.retryReason",
    "scheduledRetryReason",
    "errorCode",
    "resultJson.authoritativeDecision",
    "resultJson.issueStatusAfter",
    "contextSnapshot.triggeredBy",
    "retryOfRunId",
    "wakeCommentId || contextSnapshot.wakeCommentId",
)
_TEXT_FACT_COUNT = 9  # Of the others, only the presence of a value is kept.


class IssueRun(Struct, gc=False):
    """One run. If it has not started, `start` is when it was created."""

    id: str
    issue_id: str
    agent_id: str
    start: Instant
    end: Instant | None
    has_started: bool
    facts: RunFacts
    file_mask: int  # A bit for each file that holds the run.


class RunOwner(NamedTuple):
    """An issue, or the agent of runs that have no issue."""

    subject: str
    is_issue: bool


def is_paperclip_export(batch: RowBatch, settings: AuditSettings) -> bool:
    """Return whether the file that starts with `batch` holds Paperclip's runs."""
    if not isinstance(batch, JsonBatch) or _IDENTIFYING_KEYS.isdisjoint(batch.field_names):
        return False
    schedule_path = GENERIC_PRESET.get_path("schedule", settings)
    return not find_preset(batch.field_names) and find_column(batch, schedule_path) is None


class PaperclipExport:
    """Accumulates batches, and counts in `report` the rows that are merged."""

    def __init__(self, settings: AuditSettings, report: AuditReport) -> None:
        self._settings, self._report = settings, report
        self._runs_by_id: dict[str, IssueRun] = {}
        self._parse_facts = cache(_parse_facts)
        self._interned_ids: dict[str, str] = {}

    def add_batch(self, batch: RowBatch, file_index: int) -> None:
        """Add the runs of `batch`, which is from the file `file_index`."""
        self._report.format_names.add("Paperclip")
        zones = [self._settings.log_zone] * batch.row_count
        parser = TimestampParser(batch, zones, self._settings.timestamp_layout, [])

        def read_instants(path: str) -> list[Instant | None]:
            return parser.parse_instants(path, find_column(batch, path))

        def read_interned_ids(path: str) -> list[str]:
            cells = get_column(batch, path)
            return list(map(self._interned_ids.setdefault, cells, cells, strict=True))

        ids = get_column(batch, "runId || id")
        if not all(ids):
            raise batch.build_error(ids.index(""), "this run has neither `id` nor `runId`")
        issue_ids = read_interned_ids(
            "contextSnapshot.issueId || contextIssueId || contextSnapshot.taskId || issueId"
        )
        starts = read_instants("startedAt")
        have_started = list(map(bool, starts))
        if not all(have_started):
            creations = read_instants("createdAt")
            starts = [start or created for start, created in zip(starts, creations, strict=True)]
        columns = [get_column(batch, path) for path in FACT_PATHS]
        presence_columns = (list(map(bool, cells)) for cells in columns[_TEXT_FACT_COUNT:])
        facts = batch.parse_rows(self._parse_facts, *columns[:_TEXT_FACT_COUNT], *presence_columns)
        fields = (ids, issue_ids, read_interned_ids("agentId"), starts, read_instants("finishedAt"))
        file_masks = [1 << file_index] * batch.row_count
        runs = map(IssueRun, *fields, have_started, facts, file_masks, strict=True)
        for row_index, run in enumerate(runs):
            if not run.start:
                raise batch.build_error(
                    row_index, "this run has neither `startedAt` nor `createdAt`"
                )
            if run.has_started and run.end is not None and run.end < run.start:
                raise batch.build_error(row_index, "`finishedAt` is before `startedAt`")
            if (known_run := self._runs_by_id.setdefault(run.id, run)) is not run:
                self._runs_by_id[run.id] = self._merge_runs(known_run, run)

    def take_runs_by_subject(self) -> dict[RunOwner, list[IssueRun]]:
        """Return the runs by their owner, and release this object's references to them."""
        runs = list(self._runs_by_id.values())
        self._runs_by_id.clear()
        self._interned_ids.clear()
        runs_by_issue: defaultdict[str, list[IssueRun]] = defaultdict(list)
        for run in runs:
            runs_by_issue[run.issue_id].append(run)
        runs_by_owner: defaultdict[RunOwner, list[IssueRun]] = defaultdict(list)
        for run in runs_by_issue.pop("", []):
            subject = f"agent {run.agent_id or '(unknown)'}, runs with no issue"
            runs_by_owner[RunOwner(subject, is_issue=False)].append(run)
        for issue_id, issue_runs in runs_by_issue.items():
            runs_by_owner[RunOwner(issue_id, is_issue=True)] = issue_runs
        return runs_by_owner

    def _merge_runs(self, *views: IssueRun) -> IssueRun:
        """Return the later of two `views` of one run, with what only the other one shows."""
        self._report.excluded_rows["merged with another row of the same run"] += 1
        old, new = sorted(views, key=_get_progress_key)
        facts = self._parse_facts(*(a or b for a, b in zip(new.facts, old.facts, strict=True)))
        timed = new if new.has_started or not old.has_started else old
        return IssueRun(
            id=new.id,
            issue_id=new.issue_id or old.issue_id,
            agent_id=new.agent_id or old.agent_id,
            start=timed.start,
            end=new.end or old.end,
            has_started=timed.has_started,
            facts=facts,
            file_mask=new.file_mask | old.file_mask,
        )


def _parse_facts(*values: str | bool) -> RunFacts:
    facts = RunFacts._make(
        each.strip().lower() if isinstance(each, str) else each for each in values
    )
    if facts.status not in _RUN_STATUSES:
        known_statuses = ", ".join(sorted(_RUN_STATUSES))
        raise ValueError(f"`status` is {facts.status[:60]!r}, which is none of {known_statuses}")
    # A decision that is not understood must not count as progress.
    decision, status_after = (
        status if status in _ISSUE_STATUSES else ""
        for status in (facts.decision, facts.issue_status_after)
    )
    return facts._replace(decision=decision, issue_status_after=status_after)


def _get_progress_key(run: IssueRun) -> tuple[object, ...]:
    stage = _STAGES.get(run.facts.status, _FINAL_STAGE)
    return stage, run.end or run.start, run.start, run.facts, run.issue_id
