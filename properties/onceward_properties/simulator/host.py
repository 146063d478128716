"""One process of the implementation under test, with the state that a kill discards."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from msgspec import Struct

from onceward_spec.protocol.lockstep import CallResultInput, StepInput, StepOutput

# A timer of at most this delay, unless it is a Job's sleep, is a pause within a command or a wake.
MAX_BRIEF_SLEEP_MS = 1_000


class Process(Protocol):
    """One process of the implementation under test."""

    def send(self, message: StepInput) -> StepOutput:
        """Deliver `message`, and return what the process did until it was blocked again."""


@runtime_checkable
class BatchingProcess(Process, Protocol):
    """A process behind a transport for which one round trip is cheaper than several."""

    def send_results(self, results: Sequence[CallResultInput]) -> list[StepOutput]:
        """Deliver each of `results` as `send` does, and return the outputs in that order."""


class PendingTimer(Struct, frozen=True, gc=False):
    """A timer of `delay_ms` that fires at `due_uptime_ms`, set by the Job run `job_run` if any."""

    due_uptime_ms: int
    delay_ms: int
    job_run: int | None

    @property
    def is_brief(self) -> bool:
        """Whether it is a pause within a command or a wake, and not the wait for the next wake."""
        return self.job_run is None and self.delay_ms <= MAX_BRIEF_SLEEP_MS


@dataclass(slots=True, eq=False)
class SimulatedHost:
    """One live process, and the state that is lost when it is killed."""

    process: Process
    timers: dict[int, PendingTimer] = field(default_factory=dict)
    takes_batches: bool = field(init=False)

    def __post_init__(self) -> None:
        self.takes_batches = isinstance(self.process, BatchingProcess)
