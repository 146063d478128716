"""The parent process of one command. It is a script, and outlives the service that starts it.

It inherits an exclusive lock on the run's directory, so the lock is free exactly when no supervisor
is alive. It creates the file `state` exclusively before it starts anything, so a second supervisor
for the same run starts nothing. That file has the supervisor's PID in its first line, followed by
space for the exit record, so the record can be written even if the disk has filled up since.

The supervisor is a subreaper: the kernel makes it the parent of every orphaned descendant. It exits
only when the last of them has, and terminates them all on SIGTERM or when a limit is reached.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, TypedDict

lazy import psutil  # Most runs never need it, and importing it doubles the start-up time.

STATE_FILE = "state"
STOP_FILE = "stop"
REPORTED_FILE = "reported"
OUTPUT_FILE = "output"
OLD_OUTPUT_FILE = "output.old"
PID_FIELD_BYTES = 16
STATE_FILE_BYTES = 4096
MAX_OUTPUT_FILE_BYTES = 512 * 1024
TERMINATION_GRACE_S = 5.0
_POLL_INTERVAL_S = 0.5
_PR_SET_CHILD_SUBREAPER = 36
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


class SupervisorInput(TypedDict):
    """The JSON object that the supervisor reads from stdin."""

    command: tuple[str, ...]
    directory: str
    environment: dict[str, str]
    stdin_text: str
    started_at_ms: int
    report_on_exit: bool
    time_limit_s: float
    background_limit_s: float | None


class Supervisor:
    """Runs the command in `config`, with its state and output in `run_path`."""

    def __init__(self, run_path: Path, config: SupervisorInput) -> None:
        self._run_path, self._config = run_path, config
        self._stop_requested = threading.Event()
        self._exit_record: dict[str, Any] = {"startedAt": config["started_at_ms"]}  # See `RunExit`.

    def run(self) -> None:
        """Claim the run, execute its command, and write the exit record."""
        signal.signal(signal.SIGTERM, lambda *_: self._stop_requested.set())
        if _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
            sys.exit("prctl(PR_SET_CHILD_SUBREAPER) failed")
        state_descriptor = self._create_state_file()
        if (self._run_path / STOP_FILE).exists():
            self._exit_record["halted"] = "signal"
        else:
            self._execute_command()
        os.pwrite(state_descriptor, json.dumps(self._exit_record).encode(), PID_FIELD_BYTES)
        os.fsync(state_descriptor)

    def _create_state_file(self) -> int:
        path = self._run_path / STATE_FILE
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            pid_line = str(os.getpid()).ljust(PID_FIELD_BYTES - 1) + "\n"
            os.write(descriptor, pid_line.ljust(STATE_FILE_BYTES).encode())
            os.fsync(descriptor)
            for directory in (self._run_path, *self._run_path.parents[:2]):
                os.fsync(os.open(directory, os.O_RDONLY))
        except OSError:
            path.unlink()  # The command has not started, so a later supervisor may start it.
            raise
        return descriptor

    def _execute_command(self) -> None:
        try:
            process = subprocess.Popen(
                self._config["command"],
                cwd=self._config["directory"],
                env=os.environ | self._config["environment"],
                stdin=create_memory_file(self._config["stdin_text"].encode()),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            self._exit_record["error"] = f"cannot start: {error.strerror}: {error.filename}"[:300]
            return
        copier = threading.Thread(target=self._copy_output, args=(process.stdout,), daemon=True)
        copier.start()
        threading.Thread(target=self._enforce_limits, daemon=True).start()
        with suppress(ChildProcessError):  # Raised once no descendant is left.
            while True:
                pid, wait_status = os.wait()
                if pid == process.pid and "halted" not in self._exit_record:
                    self._exit_record.setdefault("code", os.waitstatus_to_exitcode(wait_status))
        copier.join(TERMINATION_GRACE_S)

    def _enforce_limits(self) -> None:
        self._exit_record["halted"] = self._wait_for_termination_cause()
        _signal_descendants(signal.SIGTERM)
        time.sleep(TERMINATION_GRACE_S)
        while True:  # A descendant can fork between the listing and the signal.
            _signal_descendants(signal.SIGKILL)
            time.sleep(0.1)

    def _wait_for_termination_cause(self) -> str:
        deadline = time.monotonic() + self._config["time_limit_s"]
        background_limit_s, background_deadline = self._config["background_limit_s"], None
        while (remaining_s := deadline - time.monotonic()) > 0:
            if self._stop_requested.wait(min(remaining_s, _POLL_INTERVAL_S)):
                return "signal"
            if background_limit_s is not None and self._is_result_known():
                background_deadline = background_deadline or time.monotonic() + background_limit_s
                if time.monotonic() >= background_deadline:
                    return "background-limit"
        return "limit"

    def _is_result_known(self) -> bool:
        """After exit status 0 with no report, a background process may be the one that reports."""
        if "code" not in self._exit_record:
            return False
        has_failed = self._exit_record["code"] != 0
        has_reported = self._config["report_on_exit"] or (self._run_path / REPORTED_FILE).exists()
        return has_failed or has_reported

    def _copy_output(self, pipe: BufferedReader) -> None:
        """Keep the newest output in two files. On a full disk, output is dropped."""
        path, size_bytes = self._run_path / OUTPUT_FILE, 0
        while chunk := pipe.read1(65_536):
            with suppress(OSError):
                if size_bytes + len(chunk) > MAX_OUTPUT_FILE_BYTES:
                    size_bytes = 0
                    path.replace(self._run_path / OLD_OUTPUT_FILE)
                with path.open("ab") as file:
                    size_bytes += file.write(chunk)


def create_memory_file(content: bytes) -> IO[bytes]:
    """Return an anonymous file with `content`. Unlike a pipe, it never blocks its writer."""
    # Portable builds of Python lack os.memfd_create.
    if (descriptor := _libc.memfd_create(b"onceward", _MFD_CLOEXEC)) < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    file = os.fdopen(descriptor, "w+b")
    file.write(content)
    file.seek(0)
    return file


def _signal_descendants(signal_number: signal.Signals) -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.send_signal(signal_number)


if __name__ == "__main__":
    try:
        Supervisor(Path(sys.argv[1]), json.load(sys.stdin)).run()
    except OSError as failure:
        sys.exit(f"onceward: cannot supervise the run in {sys.argv[1]}: {failure.strerror}")
