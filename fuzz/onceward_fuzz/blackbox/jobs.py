"""The jobs that an unmodified program is given, and how their runs are observed.

A job's executable is a shell script that writes to two files: one as its run starts, and one as it
ends. The tracer holds the script at each of those writes, so nothing else connects it to the
harness. Failing the second write makes the script exit with status 1.
"""

import errno
import os
import shlex
import signal
from pathlib import Path
from typing import Literal
from uuid import uuid4

from onceward_fuzz.tracer.core import HeldWrite, Tracer
from onceward_fuzz.tracer.linux import read_proc_fields
from onceward_fuzz.tracer.writes import Write
from onceward_properties.scheduler.deployment import RunEvent
from onceward_properties.scheduler.scenario import SchedulerSetup

_SCRIPT = """\
#!/bin/sh
exec 2>/dev/null
printf '%s\\n' "$ONCEWARD_RUN_ID" >>{path}.start && echo >>{path}.end
"""
_MAX_RUN_ID_BYTES = 1000
_TERMINATING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class JobFiles:
    """Writes the crontab and the executables for the jobs of `setup` under `directory`."""

    def __init__(self, setup: SchedulerSetup, directory: Path) -> None:
        jobs = setup.get_jobs()
        self.crontab = directory / "crontab"
        self.executables = [directory / job.name for job in jobs]
        self._markers: dict[str, tuple[Literal["start", "end"], int]] = {}
        self._reported: dict[RunEvent, HeldWrite] = {}
        self._run_id_by_process: dict[int, str] = {}
        lines = (f"{job.cron} {directory / job.name}\n" for job in jobs)
        self.crontab.write_text("".join(lines))
        self.crontab.chmod(0o644)
        os.utime(self.crontab, (setup.start // 1000,) * 2)
        for index, executable in enumerate(self.executables):
            executable.write_text(_SCRIPT.format(path=shlex.quote(str(executable))))
            executable.chmod(0o755)  # A daemon that starts as root may run it as another user.
            for phase in ("start", "end"):
                marker = Path(f"{executable}.{phase}")
                marker.touch()
                marker.chmod(0o666)
                self._markers[str(marker)] = phase, index

    def is_run_report(self, write: Write) -> bool:
        """Return whether `write` is a job's report of its start or its end."""
        return write.path in self._markers

    def report_run(self, tracer: Tracer) -> RunEvent | None:
        """Return the next start or end at which `tracer` holds a job. Starts come first."""
        if event := self._report_terminated_run(tracer):
            return event
        if not (unreported := self._list_unreported(tracer)):
            return None
        held = min(unreported, key=self._get_sort_key)
        phase, job_index = self._markers[held.write.path]
        if phase == "start":
            _, address, size, *_ = held.call.arguments
            run_id = os.fsdecode(held.call.read_bytes(address, min(size, _MAX_RUN_ID_BYTES)))
            self._run_id_by_process[held.thread.process_id] = run_id.strip() or uuid4().hex
        event = RunEvent(phase, job_index, self._run_id_by_process[held.thread.process_id])
        self._reported[event] = held
        return event

    def has_unreported_run(self, tracer: Tracer) -> bool:
        """Return whether `tracer` holds a job at a start or an end that has not been reported."""
        return bool(self._list_unreported(tracer))

    def release(self, tracer: Tracer, event: RunEvent, should_fail: bool) -> None:
        """Let the job that waits at `event` continue, or make it exit with 1 if `should_fail`."""
        if held := self._reported.pop(event, None):
            tracer.release(held, error_number=errno.EIO if should_fail else 0)

    def forget_runs(self) -> None:
        """Forget the held runs, after the harness itself has killed them."""
        self._reported.clear()

    def _list_unreported(self, tracer: Tracer) -> list[HeldWrite]:
        return [
            held
            for held in tracer.held_writes.values()
            if self.is_run_report(held.write) and held not in self._reported.values()
        ]

    def _get_sort_key(self, held: HeldWrite) -> tuple[bool, int]:
        phase, job_index = self._markers[held.write.path]
        return phase == "end", job_index

    def _report_terminated_run(self, tracer: Tracer) -> RunEvent | None:
        """Return the end of a held run that the program has signalled, as after a timeout."""
        for event, held in self._reported.items():
            if held.thread not in tracer.held_writes or _has_terminating_signal(held.thread.id):
                self.release(tracer, event, should_fail=True)
                return RunEvent("end", event.job_index, event.run_id)
        return None


def _has_terminating_signal(process_id: int) -> bool:
    # A process that the tracer holds receives no signal but SIGKILL until it is released.
    pending_mask = int(read_proc_fields(f"/proc/{process_id}/status")["ShdPnd"], 16)
    return any(pending_mask >> (number - 1) & 1 for number in _TERMINATING_SIGNALS)
