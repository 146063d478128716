"""What both kinds of deployment share: which writes are crash points, and how stderr is quoted."""

import re
from pathlib import Path

from onceward_properties.scheduler.deployment import WriteEvent
lazy from onceward_fuzz.tracer.core import HeldWrite, Tracer
lazy from onceward_fuzz.tracer.threads import ProcessTree
lazy from onceward_fuzz.tracer.writes import Write

_STDERR_LINE_COUNT = 3
_STDERR_LINE_LENGTH = 200
# Blank lines and carets, and what Node and the JVM print after the message of an uncaught error.
_FILLER_LINE = re.compile(r"[\^~ }]*|at .*[\d){]|\.\.\. \d+ more|Node\.js v[\d.]+")


class WriteGate:
    """Holds the writes under `state_directory` and the sends to a server, while it is enabled."""

    def __init__(self, state_directory: Path) -> None:
        self._prefix = f"{state_directory}/"
        self._tracer: Tracer | None = None  # Set while the gate is enabled.
        self._reported: dict[WriteEvent, HeldWrite] = {}

    def should_hold(self, tree: ProcessTree, write: Write) -> bool:
        """Return whether a thread of `tree` must wait before `write`."""
        return self._tracer is not None and not tree.is_server and self.covers(self._tracer, write)

    def set_enabled(self, tracer: Tracer, is_enabled: bool) -> None:
        """Start holding the writes of `tracer`, or else release them all."""
        self._tracer = tracer if is_enabled else None
        for held in [] if is_enabled else self._list_unreported(tracer):
            tracer.release(held)

    def has_unreported_write(self, tracer: Tracer) -> bool:
        """Return whether `report_write` would return an event."""
        return bool(self._list_unreported(tracer))

    def report_write(self, tracer: Tracer) -> WriteEvent | None:
        """Return the next write that `tracer` holds, in an order that does not depend on timing."""
        if not (unreported := self._list_unreported(tracer)):
            return None
        threads = list(tracer.threads.values())
        held = min(unreported, key=lambda each: (not each.is_done, threads.index(each.thread)))
        verb, path = held.write
        is_file = path.startswith(self._prefix)
        description = (
            f"{verb} {path.removeprefix(self._prefix)}" if is_file else "send to the server"
        )
        event = WriteEvent(description, held.is_done)
        self._reported[event] = held
        return event

    def release(self, tracer: Tracer, event: WriteEvent, hold_after: bool) -> None:
        """Let the write of `event` go on. `hold_after` holds its thread again once it is done."""
        tracer.release(self._reported.pop(event), hold_after)

    def covers(self, tracer: Tracer, write: Write) -> bool:
        """Return whether `write`, of a tracee of `tracer`, changes the scheduler's state."""
        return write.path.startswith(self._prefix) or write.path in tracer.server_connections

    def _list_unreported(self, tracer: Tracer) -> list[HeldWrite]:
        return [
            held
            for held in tracer.held_writes.values()
            if self.covers(tracer, held.write) and held not in self._reported.values()
        ]


def format_stderr_tail(output: bytes) -> str:
    """Return the last few lines of `output` that could name an error, each of a bounded length."""
    lines = [line.strip() for line in output.decode(errors="replace").splitlines()]
    last_lines = [line for line in lines if not _FILLER_LINE.fullmatch(line)][-_STDERR_LINE_COUNT:]
    return "\n".join(line[:_STDERR_LINE_LENGTH] for line in last_lines)
