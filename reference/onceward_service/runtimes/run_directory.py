"""One run's directory, through which the service, the supervisor and the agent communicate.

| File | Written by | Holds |
|---|---|---|
| `began` | service | When the run left the queue, in Unix milliseconds |
| `ancestors` | service | The IDs of an issue's ancestors, one a line |
| `state` | supervisor | Its PID and its exit record |
| `output`, `output.old` | supervisor | The newest output |
| `stop` | service or command line | Nothing. It asks the supervisor to terminate the run. |
| `*.letter` | agent | A spooled report, which the service has not yet recorded |
| `reported` | agent | Nothing. The agent has given its final report. |
| `rejected` | agent | Why its latest report was not accepted |
"""

import asyncio
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from msgspec import DecodeError, json
lazy import psutil

from onceward_service.project import ProjectDirectory, write_private_file
from onceward_service.runtimes import supervisor
from onceward_service.runtimes.launch import RUN_DIRECTORY_VARIABLE
from onceward_service.runtimes.run_records import CommandRun, RunExit

OUTPUT_TAIL_BYTES = 1000
OUTPUT_TAIL_LINE_COUNT = 8
_SERVICE_SECRETS = ("ONCEWARD_STORE", "OPENCODE_SERVER_PASSWORD", "PGPASSWORD")


class DirectoryUsage(NamedTuple):
    """The disk space of a run's directory, and when a file in it was last written."""

    size_bytes: int
    modified_at_ns: int


@dataclass(frozen=True)
class RunDirectory:
    """The directory at `path`, which may not exist yet."""

    path: Path

    @classmethod
    def for_run(cls, project: ProjectDirectory, run_id: str) -> RunDirectory:
        """Return the directory of `run_id` in `project`."""
        return cls(project.runs_path / run_id.replace("/", "%"))

    @property
    def run_id(self) -> str:
        """The ID of the run."""
        return self.path.name.replace("%", "/")

    def is_claimed(self) -> bool:
        """Return whether a supervisor has ever claimed the run, and so may have started it."""
        return (self.path / supervisor.STATE_FILE).exists()

    def has_live_supervisor(self) -> bool:
        """Return whether a supervisor holds the directory's lock."""
        try:
            with self._hold_lock(fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False

    def start_supervisor(self, run: CommandRun, environment: dict[str, str], now_ms: int) -> None:
        """Start a supervisor for `run`, whose command gets the extra variables in `environment`."""
        launch = run.launch
        assert launch is not None
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        (self.path / "began").write_text(str(now_ms))
        if run.ancestors:
            (self.path / "ancestors").write_text("\n".join(run.ancestors))
        # The agent finds `onceward` even if the creator's PATH does not have it.
        path_entries = filter(None, (launch.search_path, os.path.dirname(sys.executable)))
        run_environment = {
            RUN_DIRECTORY_VARIABLE: str(self.path),
            "PATH": os.pathsep.join(path_entries),
            "PWD": launch.directory,
        }
        config = supervisor.SupervisorInput(
            command=launch.command,
            directory=launch.directory,
            environment=environment | run_environment,
            stdin_text=run.stdin_text,
            started_at_ms=now_ms,
            report_on_exit=launch.report_on_exit,
            time_limit_s=launch.effective_time_limit_s,
            background_limit_s=launch.background_limit_s,
        )
        with (
            self._hold_lock(fcntl.LOCK_EX | fcntl.LOCK_NB) as lock_descriptor,
            supervisor.create_memory_file(json.encode(config)) as stdin,
        ):
            process = subprocess.Popen(
                [sys.executable, "-P", supervisor.__file__, self.path],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={name: os.environ[name] for name in os.environ if name not in _SERVICE_SECRETS},
                pass_fds=[lock_descriptor],
                start_new_session=True,
            )
        Thread(target=process.wait, daemon=True).start()

    async def wait_for_supervisor(self) -> None:
        """Return once no supervisor holds the directory's lock."""
        future: Future[None] = Future()

        def wait_for_lock() -> None:
            if future.set_running_or_notify_cancel():
                with suppress(OSError), self._hold_lock(fcntl.LOCK_SH):
                    pass
                future.set_result(None)

        Thread(target=wait_for_lock, daemon=True).start()  # A pool's thread would block the exit.
        await asyncio.wrap_future(future)

    def request_stop(self) -> bool:
        """Ask a live supervisor to terminate the run, and return whether there is one.

        A supervisor writes its PID and then looks for `stop`, so it cannot miss both the file and
        the signal. The signal needs no disk space.
        """
        if not self.has_live_supervisor():
            return False
        with suppress(OSError):
            (self.path / supervisor.STOP_FILE).touch()
        with suppress(FileNotFoundError, ValueError, ProcessLookupError):
            os.kill(int(self._read_state()[: supervisor.PID_FIELD_BYTES]), signal.SIGTERM)
        return True

    def is_stop_requested(self) -> bool:
        """Return whether `request_stop` was called on a live supervisor."""
        return (self.path / supervisor.STOP_FILE).exists()

    def read_exit(self) -> RunExit:
        """Return the exit record of a claimed run. It is empty if the supervisor wrote none."""
        try:
            return json.decode(self._read_state()[supervisor.PID_FIELD_BYTES :], type=RunExit)
        except DecodeError:
            return RunExit()

    def read_start_time_ms(self) -> int | None:
        """Return when the run left the concurrency queue, or None if it has not."""
        with suppress(FileNotFoundError, ValueError):
            return int((self.path / "began").read_text())
        return None

    def read_ancestors(self) -> list[str]:
        """Return the IDs of the ancestors of the run's issue."""
        with suppress(FileNotFoundError):
            return (self.path / "ancestors").read_text().split()
        return []

    def get_seconds_since_claim(self) -> float:
        """Return how long ago the supervisor of an unfinished run claimed it."""
        return time.time() - (self.path / supervisor.STATE_FILE).stat().st_mtime

    def find_orphans(self) -> list[psutil.Process]:
        """Return the run's processes by their environment, for when its supervisor was killed."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(RUN_DIRECTORY_VARIABLE) == str(self.path)
        ]

    def read_output(self, max_bytes: int = 2 * supervisor.MAX_OUTPUT_FILE_BYTES) -> str:
        """Return the last `max_bytes` of what the run wrote to stdout and stderr."""
        output = b""
        for file_name in (supervisor.OUTPUT_FILE, supervisor.OLD_OUTPUT_FILE):
            with suppress(FileNotFoundError), (self.path / file_name).open("rb") as file:
                size_bytes = file.seek(0, os.SEEK_END)
                file.seek(max(0, size_bytes - (max_bytes - len(output))))
                output = file.read(max_bytes - len(output)) + output
        return output.decode(errors="replace")

    def read_output_tail(self) -> str | None:
        """Return the last few lines of the output, or None if there is none."""
        lines = self.read_output(OUTPUT_TAIL_BYTES).rstrip().splitlines()
        return "\n".join(lines[-OUTPUT_TAIL_LINE_COUNT:]) or None

    def read_last_output_line(self) -> str:
        """Return up to 200 characters of the last line of output that is not blank."""
        return self.read_output().strip().rpartition("\n")[2].strip()[:200]

    def spool_report(self, report: object) -> Path:
        """Write `report` to a new file for `read_spooled_reports`, and return the file's path."""
        path = self.path / f"{time.monotonic_ns():020}.letter"
        write_private_file(path, json.encode(report))
        return path

    def read_spooled_reports[T](self, report_type: type[T]) -> list[T]:
        """Return the spooled reports that decode as `report_type`, oldest first."""
        reports = []
        for path in sorted(self.path.glob("*.letter")):
            with suppress(DecodeError, UnicodeError):
                reports.append(json.decode(path.read_bytes(), type=report_type))
        return reports

    def mark_report_accepted(self, is_final: bool) -> None:
        """Clear any earlier rejection. With `is_final`, tell the supervisor of the result."""
        with suppress(OSError):
            (self.path / "rejected").unlink(missing_ok=True)
            if is_final:
                (self.path / supervisor.REPORTED_FILE).touch()

    def mark_report_rejected(self, reason: str) -> None:
        """Record `reason`, so that exit status 0 does not stand in for the rejected report."""
        with suppress(OSError):
            (self.path / "rejected").write_text(reason, errors="replace")

    def read_report_rejection(self) -> str | None:
        """Return why the agent's latest report was rejected, or None if it was not."""
        with suppress(FileNotFoundError):
            return (self.path / "rejected").read_text(errors="replace")[:300]
        return None

    def measure_usage(self) -> DirectoryUsage:
        """Return the directory's allocated size and latest modification time."""
        stats = [path.lstat() for path in (self.path, *self.path.rglob("*"))]
        return DirectoryUsage(
            sum(stat.st_blocks * 512 for stat in stats), max(stat.st_mtime_ns for stat in stats)
        )

    def delete(self) -> None:
        """Delete the directory, if it exists."""
        shutil.rmtree(self.path, ignore_errors=True)

    def _read_state(self) -> bytes:
        return (self.path / supervisor.STATE_FILE).read_bytes()

    @contextmanager
    def _hold_lock(self, operation: int) -> Iterator[int]:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, operation)
            yield descriptor
        finally:
            os.close(descriptor)


def list_run_directories(project: ProjectDirectory) -> list[RunDirectory]:
    """Return the directory of every run in `project` that has one."""
    return [RunDirectory(path) for path in project.runs_path.glob("*")]
