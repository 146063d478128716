"""What the driver needs from a running scheduler, with an adapter or without one."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from onceward_properties.scheduler.policy import Policy
from onceward_properties.scheduler.scenario import FixedSchedule, SchedulerSetup
from onceward_properties.simulator.errors import AdapterError


class ProcessFailure(AdapterError):
    """The scheduler exited, hung or reported an error. `summary` is `message` without context."""

    def __init__(self, message: str, summary: str) -> None:
        super().__init__(message, summary)
        self.message, self.summary = message, summary

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, eq=False)
class RunEvent:
    """The body of the job at `job_index` waits at the start or at the end of the run `run_id`."""

    phase: Literal["start", "end"]
    job_index: int
    run_id: str
    scheduled_for: int | None = None


@dataclass(frozen=True, eq=False)
class WriteEvent:
    """A thread waits before the write that `description` names, or after it if `is_done`."""

    description: str
    is_done: bool


class ControlResult(NamedTuple):
    """A pause or a resume has ended. It is acknowledged unless there is an `error`."""

    error: AdapterError | None = None


type DeploymentEvent = RunEvent | WriteEvent | ControlResult


class Hold(Enum):
    """What the driver has not released, and so may keep the scheduler from finishing its work."""

    NOTHING = auto()
    LONG_RUN = auto()  # Time passes meanwhile.
    RUN = auto()  # No time passes.
    WRITE = auto()  # No time passes.


class Deployment(Protocol):
    """The processes of one scenario. A method only begins its work: `receive_event` performs it."""

    # Whether the scheduler's own timers run. If not, it sees only the instants that it is given.
    has_virtual_clock: bool
    # Whether timers that fired late during a long run led to writes, which may renew a lease.
    has_delayed_renewal: bool

    @property
    def now(self) -> int:
        """The scheduler's wall clock, in Unix milliseconds."""

    def start_process(self, is_first: bool) -> None:
        """Start one more scheduler process. If `is_first`, the state directory is empty."""

    def advance_to(self, now: int) -> None:
        """Let time pass until the instant `now`."""

    def set_clock(self, now: int, is_elapsed: bool) -> None:
        """Set the wall clock to `now` at once. Timers move with it only if `is_elapsed`."""

    def send_control(self, job_index: int, is_pause: bool, is_concurrent: bool) -> None:
        """Pause or resume the job at `job_index`. If `is_concurrent`, the scheduler is held."""

    def limit_renewal_delay(self) -> None:
        """Keep timers nearly on time during a long run, which is slow, so that leases last."""

    def intercept_writes(self, is_enabled: bool) -> None:
        """Start or stop reporting a `WriteEvent` before each storage write."""

    def receive_event(self, hold: Hold, is_run_due: bool = False) -> DeploymentEvent | None:
        """Return the next event, or None once the work is done or `hold` keeps it from going on.

        A write is reported only when no other thread can make progress. While `is_run_due`, the
        scheduler's timers must not fire late. Raise ProcessFailure if the scheduler fails.
        """

    def release_run(self, event: RunEvent, should_fail: bool = False) -> None:
        """Let the body that waits at `event` continue. At its end, `should_fail` makes it fail."""

    def release_write(self, event: WriteEvent, hold_after: bool = False) -> None:
        """Let the thread that waits at `event` continue. `hold_after` reports it once done."""

    def kill(self) -> None:
        """Send SIGKILL to every process of the scheduler."""

    def get_stderr_tail(self) -> str:
        """Return the last lines that the scheduler wrote to stderr."""

    def get_notes(self) -> set[str]:
        """Return what a reader of the verdict must know, such as a refused connection."""

    def close(self) -> None:
        """Kill every process, including a server."""


class SchedulerTarget(Protocol):
    """A scheduler under test."""

    policy: Policy
    fixed_schedule: FixedSchedule | None
    has_server: bool  # Part of its state is outside the state directory, and cannot be copied.
    is_blackbox: bool

    @property
    def features(self) -> frozenset[str]:
        """The optional features that it declares."""

    @property
    def can_intercept_writes(self) -> bool:
        """Whether its deployments can report writes."""

    def deploy(self, setup: SchedulerSetup, directory: Path, now: int) -> Deployment:
        """Prepare the jobs of `setup` at the instant `now`, with state in `directory`/state."""
