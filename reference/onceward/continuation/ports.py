"""The interfaces through which the continuation procedures do all of their I/O."""

from collections.abc import Awaitable, Sequence
from typing import Protocol

from onceward.continuation.decisions.settings import SchedulerSettings
from onceward.ports import Store
from onceward_spec.continuation.calls import StartRun


class Runner(Protocol):
    """Manages agents' processes. A process reports its result with the command `run.finish`."""

    def start(self, run: StartRun) -> Awaitable[None]:
        """Start a process for `run`, unless that run was started or stopped before."""

    def stop(self, run: str) -> Awaitable[None]:
        """End the process of `run`, and prevent the run from ever getting one."""

    def alive(self, runs: tuple[str, ...]) -> Awaitable[Sequence[bool | None]]:
        """Return whether each of `runs` has a process, with None for unknown."""


class SchedulerPorts(Protocol):
    """What a host provides to a procedure."""

    @property
    def store(self) -> Store:
        """The durable store."""

    @property
    def runner(self) -> Runner:
        """The runtime of agents' processes."""

    @property
    def settings(self) -> SchedulerSettings:
        """The settings that the scheduler was started with."""

    @property
    def now_ms(self) -> int:
        """The wall clock, in Unix milliseconds."""
