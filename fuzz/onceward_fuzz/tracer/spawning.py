"""Starting a child process under the tracer, and finding out whether this machine allows that."""

import fcntl
import os
import platform
import signal
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NoReturn

lazy from onceward_fuzz.tracer import linux
lazy from onceward_fuzz.tracer.vdso import SharedVdso

_EXEC_FAILURE_STATUS = 127
_SIGNALS_TO_RESET = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ)


@cache
def find_tracing_obstacle() -> str | None:
    """Return why this process cannot trace its children, or None if it can."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return f"tracing needs Linux on x86-64, and this is {sys.platform} on {platform.machine()}"
    if missing := [
        path
        for path in ("/proc/self/schedstat", "/proc/self/syscall", "/proc/self/timers")
        if not os.path.exists(path)
    ]:
        return f"tracing needs {missing[0]}, which this kernel does not provide"
    try:
        SharedVdso()
    except OSError as error:
        return f"tracing needs System V shared memory, and shmget failed ({error.strerror})"
    try:
        process_id = spawn_traced(None, {}, (0, 1, 2), linux.build_filter({}, {}))
    except OSError as error:
        return f"ptrace is not permitted here ({error.strerror}), as in some containers"
    while os.WIFSTOPPED(status := os.waitpid(process_id, 0)[1]):
        linux.call_ptrace(linux.Request.CONT, process_id)
    return "seccomp filters are not permitted here, as in some containers" if status else None


def fork_process() -> int:
    """Fork with no warning about threads, for a child that takes no lock that they could hold."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def spawn_traced(
    command: Sequence[str] | None,
    environment: Mapping[str, str],
    stdio_fds: Sequence[int],
    seccomp_filter: bytes,
) -> int:
    """Start `command` as a tracee in a new session, and return its process ID.

    If `command` is None, the child exits with status 0 once it has installed `seccomp_filter`.
    """
    read_fd, write_fd = os.pipe()
    process_id = fork_process()
    if process_id == 0:
        os.close(write_fd)
        _run_child(command, environment, stdio_fds, seccomp_filter, read_fd)
    os.close(read_fd)
    try:
        linux.call_ptrace(linux.Request.SEIZE, process_id, linux.SEIZE_OPTIONS)
        os.write(write_fd, b"1")
    except OSError:
        os.kill(process_id, signal.SIGKILL)
        os.waitpid(process_id, 0)
        raise
    finally:
        os.close(write_fd)
    return process_id


def _run_child(
    command: Sequence[str] | None,
    environment: Mapping[str, str],
    stdio_fds: Sequence[int],
    seccomp_filter: bytes,
    seized_fd: int,
) -> NoReturn:
    try:
        os.setsid()
        if not os.read(seized_fd, 1):  # The parent died first, so nothing would kill this child.
            os._exit(_EXEC_FAILURE_STATUS)
        duplicates = [fcntl.fcntl(fd, fcntl.F_DUPFD, 3) for fd in stdio_fds if command]
        for target_fd, fd in enumerate(duplicates):
            os.dup2(fd, target_fd)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        for number in _SIGNALS_TO_RESET:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        linux.install_filter(seccomp_filter)
        if command is None:
            os._exit(0)
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        with suppress(OSError):
            if command:
                os.write(2, os.fsencode(f"cannot run {command[0]!r}: {error.strerror}\n"))
    finally:
        os._exit(_EXEC_FAILURE_STATUS)
