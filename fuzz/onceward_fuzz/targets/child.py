"""An adapter's process, which ends with its descendants however the harness ends."""

import errno
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from shutil import which
from time import monotonic
from typing import Protocol

from onceward_fuzz.targets.supervisor import MESSAGE, run_supervisor
from onceward_fuzz.tracer.spawning import fork_process
from onceward_properties.simulator.errors import AdapterError
lazy from onceward_fuzz.tracer.core import Tracer

# For each live adapter that is not traced: the PID that started it. A forked worker inherits this
# table, and must not kill its parent's adapters.
_owner_pid_by_child: dict[GroupChild, int] = {}


class Child(Protocol):
    """A running process with the ID `pid`."""

    pid: int

    def wait(self, timeout_seconds: float) -> int | None:
        """Return the exit status or the negated signal number, or None after `timeout_seconds`."""

    def kill(self) -> None:
        """Kill the process and its descendants, and wait until the process has ended."""


class GroupChild:
    """Runs `command` on `stdio_fds` as a new process group, under a supervisor process."""

    def __init__(self, command: Sequence[str], stdio_fds: Sequence[int]) -> None:
        self._connection, supervisor_connection = socket.socketpair()
        with supervisor_connection:
            self._supervisor_id = fork_process()
            if self._supervisor_id == 0:
                run_supervisor(command, stdio_fds, supervisor_connection)
        _owner_pid_by_child[self] = os.getpid()
        self._exit_status: int | None = None
        self.pid = self._receive_integer(timeout_seconds=None) or -errno.EINVAL
        if self.pid < 0:
            self.kill()
            raise AdapterError(f"cannot run {command[0]!r}: {os.strerror(-self.pid)}")

    def wait(self, timeout_seconds: float) -> int | None:
        if self._exit_status is None and self in _owner_pid_by_child:
            self._exit_status = self._receive_integer(timeout_seconds)
        return self._exit_status

    def kill(self) -> None:
        if _owner_pid_by_child.pop(self, None):
            with self._connection, suppress(OSError):
                self._connection.shutdown(socket.SHUT_WR)  # A forked worker may have a copy.
            os.waitpid(self._supervisor_id, 0)

    def _receive_integer(self, timeout_seconds: float | None) -> int | None:
        self._connection.settimeout(timeout_seconds)
        with suppress(TimeoutError, BlockingIOError):
            if data := self._connection.recv(MESSAGE.size):
                return int(MESSAGE.unpack(data)[0])
        return None


class TracedChild:
    """Runs `command` on `stdio_fds` under `tracer`, which follows it out of its process group."""

    def __init__(self, tracer: Tracer, command: Sequence[str], stdio_fds: Sequence[int]) -> None:
        if which(command[0]) is None:
            raise AdapterError(f"cannot run {command[0]!r}: it is not an executable file")
        self._tracer, self._tree = tracer, tracer.spawn(command, os.environ, stdio_fds)
        self.pid = self._tree.root_id

    def wait(self, timeout_seconds: float) -> int | None:
        deadline = monotonic() + timeout_seconds
        while self._tree.exit_status is None and monotonic() < deadline:
            if not self._tracer.handle_stops():
                self._tracer.wait_for_stop()
        return self._tree.exit_status

    def kill(self) -> None:
        self._tracer.kill([self._tree])


def kill_all_adapters() -> None:
    """Kill every untraced adapter that this process started, with its descendants."""
    for child, owner_pid in list(_owner_pid_by_child.items()):
        if owner_pid == os.getpid():
            child.kill()
