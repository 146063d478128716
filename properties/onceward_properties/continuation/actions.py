"""Everything that a person, an agent or the environment can do in one step of a scenario.

Actions are relative ("the running run", "the first open wait"), so a scenario means the same to
every implementation. An action that does not apply when its step comes is skipped. Each default is
the simplest case, which is what shrinking moves towards. Tags, field names and literal values are
part of the replay file format.
"""

from typing import Annotated, Literal

from msgspec import Meta

from onceward_properties.simulator.actions import (
    BaseAction,
    DurationMs,
    Fault,
    ScenarioPart,
    SmallCount,
)
from onceward_spec.continuation.records import ContinuationKind, Risk, Status
from onceward_spec.zones import DAY_MS

MAX_ISSUE_COUNT = 128
MAX_REPEAT_COUNT = 2_000

AgentName = Literal["ada", "bob"]
Agent = AgentName | SmallCount  # A number names one of any further agents.
RunOutcome = Literal[
    "quiet",  # A success with no report.
    "done",  # A claim whose evidence is no work product.
    "done-with-evidence",  # A claim that cites the issue's latest work product.
    "done-malformed",  # A claim with an empty summary.
    "yield",
    "yield-same-key",
    "transient",
    "fatal",
    "fatal-with-claim",  # A failure that also carries a completion claim.
    "quota",
    "quota-with-reset",
    "quota-with-far-reset",
    "die",  # The process disappears, and sends no result.
    "hang",  # The process keeps running for over an hour.
]
WaitVariant = Literal[
    "interaction",
    "approval",
    "monitor",
    "far-monitor",
    "overdue-monitor",
    "blocker",
    "stage",
    "agent-stage",
]
# The data in a result. `minimal` has no evidence, a blank summary and a `resetAt` that is near or
# past. `maximal` has evidence that names other things, and a `resetAt` that is a year away.
ResultData = Literal["typical", "minimal", "maximal"]
RepeatableCommand = Literal["issue.wake", "issue.pause", "wait.open", "wait.resolve"]
BoundaryGroup = Literal["ids", "texts", "keys", "waits", "budget", "missing", "conflicts"]
EnabledValue = Literal["true", "0", "no", "off", "FALSE", "1"]
IdStyle = Literal["plain", "prefixes", "long", "mixed-case", "reserved"]
TextStyle = Literal["plain", "special", "long"]


class CreateIssue(BaseAction, frozen=True, tag="create"):
    """Create the step's issue. With `child`, its parent is the issue with the previous index."""

    risk: Risk = "low"
    backlog: bool = False
    child: bool = False
    assignee: Agent | None = "ada"
    under_first: bool = False  # With `child`: the parent is the issue with index 0 instead.


class ResendCreate(BaseAction, frozen=True, tag="createagain"):
    """Send the command that created the issue again."""


class AssignIssue(BaseAction, frozen=True, tag="assign"):
    """Assign the issue to the agent `to`, or unassign it."""

    to: Agent | None = "bob"


class MoveIssue(BaseAction, frozen=True, tag="move"):
    """Move the issue to the status `to`."""

    to: Status = "done"


class PostComment(BaseAction, frozen=True, tag="comment"):
    """Comment on the issue as a person, or with `by_agent` as its latest run."""

    by_agent: bool = False


class RequestIssueWake(BaseAction, frozen=True, tag="requestwake"):
    """Ask for a run under a new idempotency key, or under the issue's latest or first key."""

    same_key: bool = False
    first_key: bool = False


class PauseIssue(BaseAction, frozen=True, tag="pause"):
    """Set or lift the issue's pause."""

    paused: bool = True


class RecordProduct(BaseAction, frozen=True, tag="produce"):
    """Record a new work product, or with `again` each earlier one in turn."""

    again: bool = False


class OpenIssueWait(BaseAction, frozen=True, tag="openwait"):
    """Open a wait of `kind` on the issue."""

    kind: WaitVariant = "interaction"
    due_in_ms: DurationMs = 0  # For a monitor: replaces the delay that `kind` implies.
    agent: Agent = "bob"  # For an `agent-stage`.


class ResolveWait(BaseAction, frozen=True, tag="resolve"):
    """Resolve the open wait at index `which`. The other fields need the `answers` feature."""

    which: SmallCount = 0
    with_answer: bool = False
    declined: bool = False  # Applies only to an approval.


class CancelRun(BaseAction, frozen=True, tag="cancel"):
    """Cancel the issue's unfinished run as an operator, or with `ended` its last ended run."""

    ended: bool = False


class ConfigureAgent(BaseAction, frozen=True, tag="setagent"):
    """Replace the settings of `agent`."""

    agent: Agent = "ada"
    invokable: bool = True
    budget: SmallCount | None = None


class EndRun(BaseAction, frozen=True, tag="end"):
    """End the running run with the outcome `how`.

    With `always`, each run that follows ends likewise, until the declared limit is exceeded.
    """

    how: RunOutcome = "quiet"
    kind: ContinuationKind = "same_agent"
    comments: bool = False  # The run comments first.
    always: bool = False
    shows_product: bool = False  # The run records an earlier work product again first.
    adds_product: bool = False  # The run records a new work product first.
    data: ResultData = "typical"


class ResendResult(BaseAction, frozen=True, tag="resend"):
    """Deliver the issue's latest result again, or with `first` its oldest."""

    first: bool = False


class ResendCommand(BaseAction, frozen=True, tag="resendcommand"):
    """Send the issue's latest command with the name `op` again, or with `first` its oldest."""

    op: RepeatableCommand = "issue.wake"
    first: bool = False


class SendBoundaryInputs(BaseAction, frozen=True, tag="tryedges"):
    """Send commands at and past the limits of one group. They concern no issue of the scenario."""

    edge: BoundaryGroup = "missing"


class AdvanceTime(BaseAction, frozen=True, tag="wait"):
    """Fire timers on time for `ms`, or by default one interval. Stop when a process starts."""

    ms: DurationMs = 0


class SkipTime(BaseAction, frozen=True, tag="skip"):
    """Suspend the scheduler for `ms`, or by default until the next retry or wait is due."""

    ms: DurationMs = 0


class Restart(BaseAction, frozen=True, tag="restart"):
    """Kill every scheduler process, and boot one after `down_ms`."""

    down_ms: DurationMs = 0


class StartSecondProcess(BaseAction, frozen=True, tag="join"):
    """Boot a second scheduler on the same store."""


class ReleaseDelayedCall(BaseAction, frozen=True, tag="release"):
    """Let the delayed port call at index `which` continue."""

    which: SmallCount = 0


class DeliverAbandonedCalls(BaseAction, frozen=True, tag="land"):
    """Let the runtime calls that timed out, or were open at a crash, take effect."""


# The actions that send exactly one command.
CommandAction = (
    CreateIssue
    | AssignIssue
    | MoveIssue
    | PostComment
    | RequestIssueWake
    | PauseIssue
    | RecordProduct
    | OpenIssueWait
    | ResolveWait
    | ResendCreate
    | CancelRun
    | ConfigureAgent
    | ResendResult
    | ResendCommand
)
Action = (
    CommandAction
    | EndRun
    | SendBoundaryInputs
    | AdvanceTime
    | SkipTime
    | Restart
    | StartSecondProcess
    | ReleaseDelayedCall
    | DeliverAbandonedCalls
)


class Step(ScenarioPart, frozen=True):
    """One `action` on the issue with the index `issue`, and the `faults` injected during it."""

    action: Action
    faults: tuple[Fault, ...] = ()
    issue: Annotated[int, Meta(ge=0, lt=MAX_ISSUE_COUNT)] = 0
    second: bool = False  # Commands go to the second scheduler, if there is one.
    # How often the action is performed. A repeated `CreateIssue` takes consecutive indices.
    repeat: Annotated[int, Meta(ge=1, le=MAX_REPEAT_COUNT)] = 1


class Setup(ScenarioPart, frozen=True):
    """The configuration of the scheduler and of its environment, fixed for a whole scenario."""

    interval_ms: Annotated[int, Meta(ge=0, le=DAY_MS)] | None = None
    disabled: bool = False
    runs_survive: bool = False  # Agents' processes outlive a crash of the scheduler.
    newest_call_first: bool = False
    enabled_value: EnabledValue | None = None  # Of the switch, unless `disabled`.
    id_style: IdStyle = "plain"
    text_style: TextStyle = "plain"


class Scenario(ScenarioPart, frozen=True, tag_field="profile", tag="continuation"):
    """The `steps` to perform on a scheduler that is booted with `setup`."""

    setup: Setup
    steps: tuple[Step, ...]
