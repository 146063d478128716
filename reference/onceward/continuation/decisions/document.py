"""The stored documents: one for each issue, and one for the gates that all issues share.

An issue has at most one unfinished run, `Issue.run`, which is its execution lock. The run carries
the wake that caused it. A wake that arrives meanwhile merges into that run or waits in
`Issue.deferred`, and any further wake merges into that one. The live part of a document is
therefore bounded by its shape. Finished records collect in `Issue.past` until `trim_history` moves
the oldest out.

The field names are the JSON keys of the stored format, so they cannot change. A field that is added
has a default, so that a document which was stored without it still opens.
"""

from dataclasses import dataclass, replace
from typing import Literal

from onceward.contracts import ensure, invariant
from onceward_spec.continuation.records import (
    RECOVERY_WAKE_REASONS,
    RUN_ENDINGS,
    USER_WAKE_REASONS,
    ContinuationKind,
    EventKind,
    Risk,
    RunStatus,
    Status,
    WaitKind,
    WakeStatus,
)
from onceward_spec.continuation.rule_ids import ContinuationRule

OPERATOR_CANCELLED = "operator_cancelled"
TREE_BUDGET_SPENT = "tree_budget_spent"
TREE_CANCELLED = "tree_cancelled"
RETAINED_RECORD_COUNT = 8  # Of each kind of finished record.
TRIM_BATCH_SIZE = 4


@invariant(
    lambda self: (self.due_at is not None) == (self.kind in ("monitor", "quota", "backoff")),
    ContinuationRule.NEVER_STRANDED,
)
@dataclass(frozen=True)
class Wait:
    """Something that an issue waits for. It expires at `due_at`, if that is set."""

    id: str
    kind: WaitKind
    due_at: int | None = None
    agent: str | None = None  # Who works on a stage. None means a person.
    question: str | None = None  # What a person is asked.


@dataclass(frozen=True)
class WaitResolution:
    """How a person resolved `wait`. It goes into each prompt until a run that had it succeeds."""

    wait: Wait
    answer: str | None = None
    declined: bool = False
    run: str | None = None  # The ID of the latest run whose prompt had it.


@dataclass(frozen=True)
class Comment:
    """A person's comment, or an agent's if `run` names the run that wrote it."""

    id: str
    text: str
    run: str | None = None


@dataclass(frozen=True)
class Wake:
    """A request for a run. `reason` is one of the protocol's wake reasons."""

    reason: str
    key: str | None = None  # The idempotency key.
    comment: str | None = None  # The ID of the comment that caused it.
    kind: ContinuationKind | None = None
    summary: str | None = None
    retry_of: str | None = None  # The ID of the run that it repeats.
    retry_reason: str | None = None
    waited: bool = False  # It follows a wait for something outside the agent.
    repeats: int = 0  # How many consecutive runs were lost with its comment.
    number: int = 0  # Its position among the issue's wakes, from 1.
    status: WakeStatus = "queued"

    @property
    def is_user_initiated(self) -> bool:
        """Whether a person's command caused the wake."""
        return self.reason in USER_WAKE_REASONS

    @property
    def is_recovery(self) -> bool:
        """Whether the reconciler created the wake."""
        return self.reason in RECOVERY_WAKE_REASONS

    @property
    def is_throttled(self) -> bool:
        """Whether the throttle delays and counts the wake's run."""
        return not (self.is_user_initiated or self.waited)


@invariant(
    lambda self: self.status != "running" or self.started_at is not None,
    ContinuationRule.RUNS_ARE_RECORDED,
)
@dataclass(frozen=True)
class Run:
    """One finite execution of `agent` on an issue, caused by `wake`."""

    id: str
    agent: str
    wake: Wake
    created_at: int
    status: RunStatus = "queued"
    scheduled_at: int | None = None
    started_at: int | None = None
    finished_at: int | None = None
    heard: int = 0  # How many of the issue's unread comments were in its prompt.
    cancelling: bool = False  # It keeps the lock until its process is known to be stopped.
    error: str | None = None
    decision: Status | None = None


@dataclass(frozen=True)
class IssueEvent:
    """Why work was enqueued, suppressed, escalated or cleaned up at the instant `at`."""

    at: int
    kind: EventKind
    reason: str


@dataclass(frozen=True)
class IssueHistory:
    """Finished records, oldest first."""

    runs: tuple[Run, ...] = ()
    wakes: tuple[Wake, ...] = ()  # Only the wakes that got no run of their own.
    events: tuple[IssueEvent, ...] = ()
    comments: tuple[Comment, ...] = ()
    format: Literal[1] = 1


@invariant(
    lambda self: self.run is None or self.run.status not in RUN_ENDINGS,
    ContinuationRule.ONE_RUN_AT_A_TIME,
)
@invariant(
    lambda self: len({wait.id for wait in self.waits}) == len(self.waits),
    ContinuationRule.DURABLE_RECORDS,
)
@dataclass(frozen=True)
class Issue:
    """The stored state of one issue."""

    id: str
    title: str
    description: str
    status: Status
    assignee: str | None = None
    risk: Risk = "low"
    ancestors: tuple[str, ...] = ()  # The parent first, and the root last.
    waits: tuple[Wait, ...] = ()
    products: tuple[str, ...] = ()
    unread: tuple[Comment, ...] = ()  # People's comments, until a run that had them succeeds.
    handoff: str | None = None  # The summary of the latest yield.
    run: Run | None = None
    deferred: Wake | None = None
    last_run: str | None = None  # The ID of the latest run that started and has ended.
    idle_since: int = 0  # When `last_run` ended.
    streak: int = 0  # The count of throttled runs since the last progress or person's input.
    failures: int = 0  # The count of consecutive failed runs.
    recovery_action: str | None = None  # Why no automatic run starts until a person's input.
    wakes: int = 0  # The count of wakes so far.
    revision: int = 0
    past: IssueHistory = IssueHistory()
    resolutions: tuple[WaitResolution, ...] = ()
    format: Literal[1] = 1


@invariant(
    lambda self: self.budget is None or self.budget >= 0,
    ContinuationRule.BUDGET_HOLDS,
)
@dataclass(frozen=True)
class Agent:
    """The settings of one agent. `budget` is the number of runs left, or None for no limit."""

    id: str
    invokable: bool = True
    budget: int | None = None


@dataclass(frozen=True)
class TreeCancellation:
    """The intent to cancel the descendants of `issue`, which was cancelled at `revision`."""

    issue: str
    revision: int


@dataclass(frozen=True)
class TreeUsage:
    """How many runs a tree of issues has been charged since the last input of a person."""

    run_count: int = 0
    format: Literal[1] = 1


@dataclass(frozen=True)
class Gates:
    """The restrictions that span issues: the IDs of `paused` issues, and restricted `agents`."""

    paused: tuple[str, ...] = ()
    agents: tuple[Agent, ...] = ()
    cancellations: tuple[TreeCancellation, ...] = ()
    format: Literal[1] = 1


@dataclass(frozen=True)
class IssueReference:
    """An entry of the index of open issues, or the record that `issue` has spent a key."""

    issue: str
    format: Literal[1] = 1


def record_event(issue: Issue, kind: EventKind, reason: str, now_ms: int) -> Issue:
    """Return `issue` with an event of `kind` for `reason` at `now_ms`.

    A suppression that continues is recorded once, so that an idle tick writes nothing.
    """
    events = issue.past.events
    if kind == "suppressed" and events:
        last_event = events[-1]
        is_repeat = (last_event.kind, last_event.reason) == (kind, reason)
        if is_repeat and last_event.at >= issue.idle_since:
            return issue
    events = (*events, IssueEvent(now_ms, kind, reason))
    return replace(issue, past=replace(issue.past, events=events))


@ensure(
    lambda result, issue: result[0].past.events[-8:] == issue.past.events[-8:],
    ContinuationRule.LIFECYCLE_EVENTS,
)
def trim_history(issue: Issue) -> tuple[Issue, IssueHistory | None]:
    """Return `issue` with a bounded history, and the records that were removed, if any.

    Records are removed in batches, so that most writes touch only the document.
    """
    past, count = issue.past, RETAINED_RECORD_COUNT
    max_length = max(len(past.runs), len(past.wakes), len(past.events), len(past.comments))
    if max_length < count + TRIM_BATCH_SIZE:
        return issue, None
    retained = IssueHistory(
        past.runs[-count:], past.wakes[-count:], past.events[-count:], past.comments[-count:]
    )
    removed = IssueHistory(
        past.runs[:-count], past.wakes[:-count], past.events[:-count], past.comments[:-count]
    )
    return replace(issue, past=retained), removed
