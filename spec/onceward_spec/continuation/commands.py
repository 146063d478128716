"""The commands that people, agents and the runtime send to a scheduler, and its reply."""

from typing import Annotated, Literal

from msgspec import Meta

from onceward_spec.continuation.records import ContinuationKind, Risk, Snapshot, Status, WaitRecord
from onceward_spec.protocol.wire import Instant, Message, TaggedMessage

RunError = Literal["transient", "quota", "fatal"]
RefusalReason = Literal["conflict", "invalid", "not-found"]


class Continuation(Message, frozen=True):
    """A request for another run. `summary` tells that run where this one stopped."""

    kind: ContinuationKind
    summary: str
    idempotency_key: str


class Claim(Message, frozen=True, tag_field="status", tag="done", omit_defaults=False):
    """A completion claim. It is schema-valid if its summary is not empty."""

    summary: str
    evidence: tuple[str, ...] = ()


class Yielded(Message, frozen=True, tag_field="status", tag="yielded"):
    """The report of a run that asks for another run."""

    continuation: Continuation


class Create(TaggedMessage, frozen=True, tag="issue.create"):
    """Create an issue, as a child of `parent` if that is set. Repeating it changes nothing."""

    issue: str
    title: str
    description: str
    assignee: str | None = None
    status: Literal["backlog", "todo"] = "todo"
    risk: Risk = "low"
    parent: str | None = None


class Assign(TaggedMessage, frozen=True, tag="issue.assign"):
    """Give `issue` to `assignee`, or unassign it with null."""

    issue: str
    assignee: str | None


class Move(TaggedMessage, frozen=True, tag="issue.move"):
    """Set the status of `issue`."""

    issue: str
    status: Status


class AddComment(TaggedMessage, frozen=True, tag="issue.comment"):
    """Add the comment with the ID `comment`. It is a person's, unless `run` names its author."""

    issue: str
    comment: str
    text: str
    run: str | None = None


class RequestWake(TaggedMessage, frozen=True, tag="issue.wake"):
    """Ask for a run on `issue`, at most once for each `idempotencyKey`."""

    issue: str
    idempotency_key: str


class Pause(TaggedMessage, frozen=True, tag="issue.pause"):
    """Set or lift the pause of `issue` and its descendants."""

    issue: str
    paused: bool


class AddProduct(TaggedMessage, frozen=True, tag="issue.product"):
    """Record the work product `product` on `issue`."""

    issue: str
    product: str


class OpenWait(TaggedMessage, frozen=True, tag="wait.open", omit_defaults=True):
    """Open `wait` on `issue`. `question` is sent only to a scheduler with `answers`."""

    issue: str
    wait: WaitRecord
    question: str | None = None


class Resolve(TaggedMessage, frozen=True, tag="wait.resolve", omit_defaults=True):
    """Close the wait `wait`. `answer` and `declined` go only to a scheduler with `answers`."""

    issue: str
    wait: str
    answer: str | None = None
    declined: bool = False


class Cancel(TaggedMessage, frozen=True, tag="run.cancel"):
    """Cancel the unfinished run `run` on behalf of an operator."""

    issue: str
    run: str


class Finish(TaggedMessage, frozen=True, tag="run.finish"):
    """A run's process has ended: it failed with `error`, or succeeded and may have a `report`."""

    issue: str
    run: str
    report: Claim | Yielded | None = None
    error: RunError | None = None
    reset_at: Instant | None = None


class SetAgent(TaggedMessage, frozen=True, tag="agent.set"):
    """Replace the settings of `agent`. `budget` is the number of runs left, or null for any."""

    agent: str
    invokable: bool = True
    budget: int | None = None


class Show(TaggedMessage, frozen=True, tag="snapshot"):
    """Ask for a snapshot of those of `issues` that exist."""

    issues: tuple[str, ...]


IssueCommand = (
    Create
    | Assign
    | Move
    | AddComment
    | RequestWake
    | Pause
    | AddProduct
    | OpenWait
    | Resolve
    | Cancel
    | Finish
)
Command = IssueCommand | SetAgent | Show


class ContinuationReply(Message, frozen=True):
    """The outcome of a command. `unknown` means that it may or may not have been recorded."""

    outcome: Literal["completed", "refused", "unknown"]
    reason: RefusalReason | None = None
    detail: Annotated[str | None, Meta(description="For people. No rule checks it.")] = None
    snapshot: Snapshot | None = None
