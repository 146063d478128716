"""The messages of the lockstep protocol.

The harness sends one input. The adapter runs until every task is blocked, and responds with one
output. Each profile subclasses `CommandInput`, `CallRequest`, `CommandResult` and `StepOutput` to
narrow them to its own commands, port calls and replies.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from onceward_spec.protocol.wire import Instant, Message

ErrorCode = Literal["unavailable", "gone"]
# For each feature of the transport, what an adapter that declares it does. No rule needs one.
FEATURES = {
    "batches": "takes the results of concurrent reads in one JSON-RPC batch",
    "instances": "hosts many independent schedulers in one process",
}


class StepInput(Message, frozen=True, omit_defaults=False):
    """An input from the harness. `method` is its JSON-RPC method, and `now` is the wall clock."""

    method: ClassVar[str]
    now: Instant


class CommandInput(StepInput, frozen=True):
    """Starts `command`. The adapter finishes it with a `done` entry that has the same `id`."""

    method = "command"
    id: int
    command: Any


class CallResultInput(StepInput, frozen=True):
    """Ends the port call `id`. It failed if `error` is set, and returned `value` otherwise."""

    method = "result"
    id: int
    value: Any = None
    error: ErrorCode | None = None


class TimerInput(StepInput, frozen=True):
    """Fires the timer `id`."""

    method = "timer"
    id: int


class CallRequest(Message, frozen=True):
    """Starts the port call `call`, under an `id` that the adapter chooses."""

    id: int
    call: Any


class TimerRequest(Message, frozen=True):
    """Sets the timer `id` to fire after `afterMs`, or at once if that is not positive.

    If the timer is a Job's sleep, `run` identifies that Job.
    """

    id: int
    after_ms: int
    run: int | None = None


class CommandResult(Message, frozen=True):
    """Finishes the command `id` with `reply`."""

    id: int
    reply: Any


class StepOutput(Message, frozen=True, forbid_unknown_fields=True):
    """Everything that the implementation did between one input and becoming blocked again.

    `cancelled` has the IDs of timers, and `exited` the `run` of each Job that ended by itself.
    """

    calls: Sequence[CallRequest] | None = None
    timers: Sequence[TimerRequest] | None = None
    cancelled: Sequence[int] | None = None
    done: Sequence[CommandResult] | None = None
    exited: Sequence[int] | None = None


class InstanceInput[Params](Message, frozen=True):
    """The input `method` with `params`, for the scheduler whose number is `instance`."""

    instance: int
    method: str
    params: Params


class StepParams[Params](Message, frozen=True):
    """The params of `step`, with the feature `instances`: `inputs` to handle in order."""

    inputs: Sequence[InstanceInput[Params]]


class StepResult[Output](Message, frozen=True):
    """The result of `step`: `outputs` has the output for each input, in the same order."""

    outputs: list[Output]
