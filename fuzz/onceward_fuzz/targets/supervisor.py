"""The parent process of an adapter that is not traced. It kills every descendant of the adapter.

The supervisor is a fork of the harness, in a session of its own. It waits for end-of-file on a
socket whose other end the harness holds, so it acts even after a SIGKILL of the harness. On Linux
it is a subreaper: a descendant that left the adapter's process group becomes its child once that
descendant's parent has ended. On other systems it can kill only the process group.

It sends two integers: the adapter's process ID or a negated errno, and later the exit status.
"""

import ctypes
import gc
import os
import select
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

MESSAGE = struct.Struct("i")
_PR_SET_CHILD_SUBREAPER = 36
_REAP_INTERVAL_SECONDS = 0.05


def run_supervisor(
    command: Sequence[str], stdio_fds: Sequence[int], connection: socket.socket
) -> NoReturn:
    """In a forked process, run `command` on `stdio_fds` until `connection` reaches end-of-file."""
    try:
        gc.disable()  # A finalizer of the harness could close a descriptor that has been reused.
        os.setsid()
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        stdin, stdout, stderr = stdio_fds
        try:
            adapter = subprocess.Popen(
                command, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
            )
        except OSError as error:
            connection.sendall(MESSAGE.pack(-(error.errno or 0)))
        else:
            _supervise(adapter.pid, connection)
    finally:
        os._exit(0)


def _supervise(adapter_id: int, connection: socket.socket) -> None:
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        for low, high in pairwise((-1, connection.fileno(), os.sysconf("SC_OPEN_MAX"))):
            os.closerange(low + 1, high)
        connection.sendall(MESSAGE.pack(adapter_id))
        poll = select.poll()
        poll.register(connection, select.POLLIN)
        while not poll.poll(_REAP_INTERVAL_SECONDS * 1000):
            if (exit_status := _reap_orphans(adapter_id)) is not None:
                connection.sendall(MESSAGE.pack(exit_status))
                poll.poll()
    finally:
        _kill_descendants(adapter_id)


def _reap_orphans(adapter_id: int) -> int | None:
    """Reap the children that have ended, and return the exit status of `adapter_id` if it has.

    The adapter stays a zombie, so that no other process group can get its ID.
    """
    while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if child.si_pid == adapter_id:
            return child.si_status if child.si_code == os.CLD_EXITED else -child.si_status
        os.waitpid(child.si_pid, 0)
    return None


def _kill_descendants(adapter_id: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(adapter_id, signal.SIGKILL)
    os.waitpid(adapter_id, 0)
    with suppress(FileNotFoundError):  # Only Linux has this file.
        while child_ids := Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
            killed_ids = []
            for child_id in map(int, child_ids):
                with suppress(PermissionError):  # It has become another user.
                    os.kill(child_id, signal.SIGKILL)
                    killed_ids.append(child_id)
            if not killed_ids:
                return
            for child_id in killed_ids:
                os.waitpid(child_id, 0)
