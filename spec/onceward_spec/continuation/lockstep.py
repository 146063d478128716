"""The inputs and outputs of the `continuation` profile."""

from collections.abc import Sequence
from typing import Literal

from onceward_spec.continuation.calls import PortCall
from onceward_spec.continuation.commands import Command, ContinuationReply
from onceward_spec.protocol import lockstep
from onceward_spec.protocol.lockstep import CallResultInput, StepInput, TimerInput

ENABLED_VARIABLE = "HEARTBEAT_SCHEDULER_ENABLED"
INTERVAL_VARIABLE = "HEARTBEAT_SCHEDULER_INTERVAL_MS"
# For each feature that only this profile has, what an implementation that declares it does.
FEATURES = {"answers": "puts questions and answers in prompts, and lets an approval be declined"}


class Boot(StepInput, frozen=True):
    """Discard all tasks, timers and memory, and start as a new process does."""

    method = "boot"
    profile: Literal["continuation"]
    env: dict[str, str]
    secrets: tuple[str, ...]
    seed: int


class ContinuationCommandInput(lockstep.CommandInput, frozen=True):
    """Start executing `command`."""

    command: Command


INPUTS: tuple[type[StepInput], ...] = (Boot, ContinuationCommandInput, CallResultInput, TimerInput)


class ContinuationCallRequest(lockstep.CallRequest, frozen=True):
    """A port call that the scheduler issues."""

    call: PortCall


class ContinuationCommandResult(lockstep.CommandResult, frozen=True):
    """The `reply` to a command that has finished."""

    reply: ContinuationReply


class ContinuationStepOutput(lockstep.StepOutput, frozen=True):
    """Everything that the scheduler did in response to one input."""

    calls: Sequence[ContinuationCallRequest] | None = None
    done: Sequence[ContinuationCommandResult] | None = None
