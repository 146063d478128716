"""The durable records of a continuation scheduler, as a snapshot shows them."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from onceward_spec.protocol.wire import Instant, Message

Status = Literal["backlog", "todo", "in_progress", "in_review", "blocked", "done", "cancelled"]
Risk = Literal["low", "governed"]
RunEnding = Literal["succeeded", "interrupted", "failed", "cancelled", "timed_out"]
RunStatus = Literal["queued", "scheduled_retry", "running", RunEnding]
WakeStatus = Literal[
    "queued", "deferred", "claimed", "coalesced", "skipped", "completed", "failed", "cancelled"
]
WaitKind = Literal[
    "interaction", "approval", "monitor", "blocker", "stage", "child", "quota", "backoff"
]
ContinuationKind = Literal["same_agent", "retry", "delegated_issue", "response_wake", "monitor"]
EventKind = Literal["enqueued", "suppressed", "escalated", "cleanup"]

CLOSED_STATUSES = ("done", "cancelled")
SCHEDULER_WAIT_KINDS: tuple[WaitKind, ...] = ("child", "quota", "backoff")  # No command opens them.
RUN_ENDINGS: tuple[RunEnding, ...] = get_args(RunEnding)
# The reasons of the wakes that a person's command causes. Every other wake is automatic.
USER_WAKE_REASONS = ("issue_assigned", "issue_commented", "wake_requested", "wait_resolved")
RECOVERY_WAKE_REASONS = (
    "issue_continuation_needed",
    "issue_assignment_recovery",
    "issue_review_recovery",
)
MAX_RECOVERY_LIMIT = 20


class WaitRecord(Message, frozen=True):
    """Something that an issue waits for. Timed kinds have `dueAt`, and a stage may have `agent`."""

    id: str
    kind: WaitKind
    due_at: Instant | None = None
    agent: str | None = None


class Context(Message, frozen=True):
    """Why a run exists."""

    wake_reason: str
    retry_reason: str | None = None
    source: str | None = None
    comment_id: str | None = None
    idempotency_key: str | None = None


class Decision(Message, frozen=True):
    """The status that the arbiter decided for a run's result, and the issue's status after it."""

    authoritative_decision: Status
    issue_status_after: Status


class RunRecord(Message, frozen=True):
    """One finite execution of an agent on an issue."""

    id: str
    agent_id: str
    status: RunStatus
    invocation_source: str
    context_snapshot: Context
    retry_of_run_id: str | None = None
    scheduled_at: Instant | None = None
    started_at: Instant | None = None
    finished_at: Instant | None = None
    error_code: str | None = None
    result_json: Decision | None = None


class WakeRecord(Message, frozen=True):
    """A request for a run."""

    id: str
    status: WakeStatus
    reason: str
    idempotency_key: str | None = None
    summary: str | None = None


class LifecycleEvent(Message, frozen=True):
    """Why work was enqueued, suppressed, escalated or cleaned up."""

    at: Instant
    kind: EventKind
    reason: str


class IssueRecord(Message, frozen=True):
    """One unit of work, with its recent runs, wakes and events, and its open waits."""

    id: str
    status: Status
    runs: Annotated[tuple[RunRecord, ...], Meta(description="Oldest first.")]
    wakes: tuple[WakeRecord, ...]
    waits: tuple[WaitRecord, ...]
    events: Annotated[tuple[LifecycleEvent, ...], Meta(description="Oldest first.")]
    assignee: str | None = None
    paused: bool | None = None
    execution_run_id: str | None = None
    recovery_action: str | None = None


class AgentRecord(Message, frozen=True):
    """The settings of an agent. `budget` is the number of runs left, or null for no limit."""

    id: str
    invokable: bool
    budget: int | None = None


class Snapshot(Message, frozen=True):
    """The requested issues, the restricted agents, and the declared bound on recovery runs."""

    issues: tuple[IssueRecord, ...]
    agents: tuple[AgentRecord, ...]
    recovery_limit: Annotated[int, Meta(ge=1, le=MAX_RECOVERY_LIMIT)]
