"""Traced threads, and the test of whether all of them are asleep.

One look at each thread's state is not enough: a thread can wake one that was already looked at,
and then go to sleep before its own turn. So there are two passes, and no thread's scheduler
statistics may change between them. The second pass reads /proc/TID/syscall, which unlike
/proc/TID/stat does not mistake a thread that was preempted on its way to sleep for a sleeping one.

A stopped thread is examined too: SIGCONT or SIGKILL wakes it some time before waitpid reports that.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from onceward_fuzz.tracer.linux import read_proc_fields
from onceward_fuzz.tracer.vdso import PendingAttach
from onceward_fuzz.tracer.waits import Wait


@dataclass(eq=False, slots=True)
class ProcessTree:
    """A process that the tracer started as `root_id`, with all its descendants."""

    root_id: int
    exit_status: int | None = None  # The root's. It is the negated signal number for a signal.
    is_server: bool = False


@dataclass(eq=False, slots=True)
class Thread:
    """The thread `id` of the process `process_id`, in `tree`."""

    id: int
    process_id: int
    tree: ProcessTree
    is_stopped: bool = False  # Held by the tracer at a write, or stopped by a signal.
    wait: Wait | None = None
    is_wait_expired: bool = False
    interrupted_wait: Wait | None = None
    timestamped_path: str | None = None  # The file that its present system call changes.
    pending_attach: PendingAttach | None = None
    _proc_fds: dict[str, int] = field(default_factory=dict)

    def read_proc_file(self, name: str) -> bytes:
        """Return the file `name` of this thread under /proc, which then stays open."""
        if name not in self._proc_fds:
            path = f"/proc/{self.process_id}/task/{self.id}/{name}"
            self._proc_fds[name] = os.open(path, os.O_RDONLY)
        return os.pread(self._proc_fds[name], 256, 0)

    def has_handler(self, signal_number: int) -> bool:
        """Return whether the thread's process has a handler for `signal_number`."""
        try:
            caught_mask = int(read_proc_fields(f"/proc/{self.id}/status")["SigCgt"], 16)
        except FileNotFoundError:
            return False
        return bool(caught_mask >> (signal_number - 1) & 1)

    def close(self) -> None:
        """Close the files that `read_proc_file` opened."""
        while self._proc_fds:
            os.close(self._proc_fds.popitem()[1])


def read_sleep_statistics(threads: Iterable[Thread]) -> list[bytes] | None:
    """Return the scheduler statistics of `threads` if all are asleep at one moment, else None."""
    statistics = {}
    try:
        for thread in threads:
            state = thread.read_proc_file("stat").rpartition(b") ")[2][:1]
            if state == (b"t" if thread.is_stopped else b"S"):
                statistics[thread] = thread.read_proc_file("schedstat")
            elif state != b"Z":  # A main thread stays a zombie until the others have ended.
                return None
        for thread, first_reading in statistics.items():
            is_running = thread.read_proc_file("syscall").startswith(b"running")
            if is_running or thread.read_proc_file("schedstat") != first_reading:
                return None
    except ProcessLookupError, FileNotFoundError:
        return None
    return list(statistics.values())
