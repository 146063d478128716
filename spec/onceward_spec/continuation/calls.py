"""The port calls by which a continuation scheduler starts, watches and stops agent processes."""

from onceward_spec.continuation.records import Context
from onceward_spec.protocol.store import StoreCall
from onceward_spec.protocol.wire import TaggedMessage


class StartRun(TaggedMessage, frozen=True, tag="run.start"):
    """Start the process of `run`, unless that run was started or stopped before."""

    run: str
    issue: str
    agent_id: str
    context_snapshot: Context
    prompt: str


class StopRun(TaggedMessage, frozen=True, tag="run.stop"):
    """End the process of `run`, and prevent a run that has not started from ever starting."""

    run: str


class ReadAlive(TaggedMessage, frozen=True, tag="run.alive"):
    """Ask whether each of `runs` has a process. The value has true, false or null (unknown)."""

    runs: tuple[str, ...]


RunCall = StartRun | StopRun | ReadAlive
PortCall = StoreCall | RunCall
