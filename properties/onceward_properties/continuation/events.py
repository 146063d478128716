"""The events that the continuation simulation reports, in addition to `simulator.events`.

None of them depends on how an implementation stores its state.
"""

from onceward_properties.simulator.events import Event
from onceward_spec.continuation.calls import StartRun
from onceward_spec.continuation.commands import Command, ContinuationReply, RefusalReason


class CommandSent(Event, frozen=True):
    """A person, an agent or the runtime sent `command`."""

    id: int
    command: Command


class BoundaryInputSent(Event, frozen=True):
    """A `command` was sent that concerns no issue in the snapshot, and should get `refusal`."""

    id: int
    command: Command
    refusal: RefusalReason | None


class ReplyReceived(Event, frozen=True):
    """The command `id` finished with `reply`."""

    id: int
    reply: ContinuationReply


class CommandTimedOut(Event, frozen=True):
    """A command has no port call open, and its timers did not finish it."""


class TransactionOpened(Event, frozen=True):
    """The implementation opened a transaction while no command was running."""


class SleepObserved(Event, frozen=True):
    """The implementation has set a timer that is too short to be its interval between ticks."""


class RunStartIssued(Event, frozen=True):
    """The implementation issued its first `run.start` for a run. The call may yet fail."""

    call: StartRun


class RunStopIssued(Event, frozen=True):
    """The implementation issued `run.stop` for `run`. The call may yet fail."""

    run: str


class RunReportedDead(Event, frozen=True):
    """`run.alive` answered false for `run`."""

    run: str


class ProcessStarted(Event, frozen=True):
    """The `call` took effect, and an agent's process is running."""

    call: StartRun


class ProcessEnded(Event, frozen=True):
    """The process of `run` exited, died or was stopped."""

    run: str


class QuiescenceReached(Event, frozen=True):
    """No port call and no command is open. `reply` answers a snapshot that met no fault."""

    reply: ContinuationReply
