"""The events that the simulated environment reports to the monitors of every lockstep profile."""

from msgspec import Struct


class Event(Struct, frozen=True, gc=False):
    """Something that the simulator observed. No adapter ever sees an event."""


class TimeAdvanced(Event, frozen=True):
    """Both clocks advanced by `elapsed_ms`, and the wall clock now reads `now`.

    `timers_on_time` means that the implementation was quiescent and no timer was overdue. It is
    false after a suspend or downtime, so a monitor does not count that time against a deadline.
    """

    now: int
    elapsed_ms: int
    timers_on_time: bool


class WallClockSet(Event, frozen=True):
    """The wall clock was set to `now`. The monotonic clock, and so every timer, is unaffected."""

    now: int


class ProcessRestarted(Event, frozen=True):
    """Every process of the implementation was killed, and one is about to boot."""


class SecondProcessStarted(Event, frozen=True):
    """A second process opened the same store."""


class FaultInjected(Event, frozen=True):
    """A fault of `kind` affected a port call. `operation` is the call's name on the wire."""

    kind: str
    operation: str


class ConcurrencyStarted(Event, frozen=True):
    """The next step will run while a port call or a command is still open."""


class LivelockDetected(Event, frozen=True):
    """The implementation consumed `input_count` inputs at one instant and did not become idle."""

    input_count: int
