"""The optional features, the inputs and the output of the `recurring` profile."""

from collections.abc import Sequence

from onceward_spec.protocol import lockstep
from onceward_spec.protocol.lockstep import CallResultInput, StepInput, TimerInput
from onceward_spec.protocol.wire import Message
from onceward_spec.recurring.calls import JobRole, PortCall
from onceward_spec.recurring.commands import Command, Reply

# For each feature, what an implementation that declares it does.
FEATURES = {
    "watches": "reads watched conversations into the start text",
    "edit": "takes the `edit` command",
    "delegation": "takes `mission_delegate` and starts independent actors",
    "hints": "wakes on `hint`",
    "jobs": "runs its Jobs through the `job.*` calls",
    "transactions": "guards its writes with transactions, so that a second process may join",
    "limits": "obeys the `limits` of `boot`",
    "status": "answers exact status reads, and shows unresolved controls",
    "proofs": "refuses a stale proof, and retires the request of an expired one",
    "unknown-starts": "distinguishes a Job start that failed from one whose outcome is unknown",
    "tools": "takes `mission_inspect` and one-time missions",
}
# For each feature, the features without which its rules cannot be checked.
FEATURE_PREREQUISITES = {
    "proofs": ("status",),
    "unknown-starts": ("status", "jobs"),
}


class Limits(Message, frozen=True, omit_defaults=False):
    """The contract's bounds, which the harness may lower so that short scenarios reach them.

    They bound the results in a `history`, the records of `controls`, the sessions in a `family`,
    the bytes of a start text, and the `retired` requests that a process remembers.
    """

    history: int = 30
    controls: int = 64
    family: int = 4096
    input_bytes: int = 256 * 1024
    retired: int = 4096


class Boot(StepInput, frozen=True):
    """Starts a new process, which has none of the previous one's tasks, timers or memory.

    `hints` says whether the runtime sends hints, and `seed` is the only source of randomness.
    """

    method = "boot"
    limits: Limits
    hints: bool
    seed: int


class RecurringCommandInput(lockstep.CommandInput, frozen=True):
    """Starts `command`. The adapter finishes it with a `done` entry that has the same `id`."""

    command: Command


class Hint(StepInput, frozen=True):
    """A turn of `session` has ended. Hints can be lost."""

    method = "hint"
    session: str


class RunJob(StepInput, frozen=True):
    """Begins the loop of a Job with `role` for `schedule`. `run` identifies this loop."""

    method = "job.run"
    run: int
    schedule: str
    role: JobRole


class StopJob(StepInput, frozen=True):
    """Ends the loop `run`, because its Job was cancelled or replaced."""

    method = "job.stop"
    run: int


INPUTS: tuple[type[StepInput], ...] = (
    Boot,
    RecurringCommandInput,
    CallResultInput,
    TimerInput,
    Hint,
    RunJob,
    StopJob,
)


class RecurringCallRequest(lockstep.CallRequest, frozen=True):
    """Starts the port call `call`, under an `id` that the adapter chooses."""

    call: PortCall


class RecurringCommandResult(lockstep.CommandResult, frozen=True):
    """Finishes the command `id` with `reply`."""

    reply: Reply


class RecurringStepOutput(lockstep.StepOutput, frozen=True):
    """Everything that the implementation did between one input and becoming blocked again."""

    calls: Sequence[RecurringCallRequest] | None = None
    done: Sequence[RecurringCommandResult] | None = None
