"""Runs of local commands, each started at most once, for passages and issues alike.

The store records that a run was admitted and that it has ended, so any machine can read both.
In between, only the machine that has the run's directory knows its state. There, one task monitors
each run. It starts a supervisor if none has ever claimed the directory, waits for every process to
exit, passes the agent's reports to the scheduler, and only then records the end. Each step is
idempotent, so after a restart the service simply monitors the run again.
"""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

import psutil
from msgspec.structs import replace

from onceward.ports import PortError, Writes
from onceward_service.clock import WallClock
from onceward_service.project import ProjectDirectory
from onceward_service.runtimes.launch import IDENTITY_VARIABLE
from onceward_service.runtimes.run_directory import RunDirectory, list_run_directories
from onceward_service.runtimes.run_records import (
    CommandRun,
    RunEnd,
    RunExit,
    RunKind,
    classify_exit,
    get_run_key,
)
from onceward_service.runtimes.supervisor import TERMINATION_GRACE_S
from onceward_service.stores.batching import BatchingStore
from onceward_service.tasks import BackgroundTasks, logger

RETRY_INTERVAL_S = 5.0
QUEUED_NOTE = "is queued until fewer than `serve --concurrency` commands run"

ResultHandler = Callable[[CommandRun, RunEnd, RunDirectory], Awaitable[None]]


class _MonitoredRun(NamedTuple):
    task: asyncio.Task[None]
    stop_event: asyncio.Event


class RunManager:
    """Admits, monitors and stops runs. At most `max_concurrent_runs` have processes at a time."""

    def __init__(
        self,
        project: ProjectDirectory,
        store: BatchingStore,
        clock: WallClock,
        max_concurrent_runs: int,
    ) -> None:
        # Awaited before a run's end is stored, and again if it raises `PortError`.
        self.result_handlers: dict[RunKind, ResultHandler] = {}
        self.on_run_ended: Callable[[CommandRun], None] = lambda run: None
        self.errors: dict[str, str] = {}  # By run ID: why it cannot be started or recorded.
        self._project, self._store, self._clock = project, store, clock
        self._machine_id = project.load_secret("machine")
        self._identity_key = project.load_secret("secret").encode()
        self._semaphore = asyncio.Semaphore(max_concurrent_runs)
        self._queued_run_ids: set[str] = set()
        self._tasks = BackgroundTasks()
        self._monitored: dict[str, _MonitoredRun] = {}

    def get_directory(self, run_id: str) -> RunDirectory:
        """Return the directory of `run_id`."""
        return RunDirectory.for_run(self._project, run_id)

    def create_identity(self, run_id: str) -> str:
        """Return the token with which the agent of `run_id` authenticates."""
        return f"{run_id} {hmac.digest(self._identity_key, run_id.encode(), 'sha256').hex()}"

    def verify_identity(self, identity: str) -> str | None:
        """Return the run ID in `identity`, or None if `create_identity` did not produce it."""
        run_id = identity.rpartition(" ")[0]
        is_valid = hmac.compare_digest(identity.encode(), self.create_identity(run_id).encode())
        return run_id if is_valid else None

    def read_record(self, run_id: str) -> Awaitable[CommandRun | None]:
        """Return the record of `run_id`, or None if it was never admitted."""
        return self._store.get(get_run_key(run_id), CommandRun)

    async def admit_run(self, run: CommandRun) -> None:
        """Store `run` for this machine and monitor it. The first admission of an ID wins."""
        local_run = replace(run, machine_id=self._machine_id)
        key = get_run_key(run.id)
        self.track_run(await self._store.transact(key, CommandRun, lambda old: old or local_run))

    def track_run(self, run: CommandRun) -> bool | None:
        """Monitor `run` if it is unfinished and on this machine.

        Return whether it is unfinished, or None (unknown) if it is on another machine.
        """
        if run.end:
            return False
        if run.machine_id != self._machine_id:
            return None
        if run.id not in self._monitored:
            stop_event = asyncio.Event()
            task = self._tasks.spawn(self._monitor_with_retries(run.id, stop_event))
            self._monitored[run.id] = _MonitoredRun(task, stop_event)
        return True

    def is_queued(self, run_id: str) -> bool:
        """Return whether `run_id` cannot start because of the concurrency limit."""
        return run_id in self._queued_run_ids and self._semaphore.locked()

    async def adopt_surviving_runs(self) -> None:
        """Monitor the runs that outlived the previous service, and count them as running."""
        for directory in list_run_directories(self._project):
            if directory.has_live_supervisor():
                with suppress(PortError):
                    if run := await self.read_record(directory.run_id):
                        self.track_run(run)

    async def list_unrecorded_stops(self) -> list[CommandRun]:
        """Return the runs that a command terminated directly, without the service's knowledge."""
        runs = []
        for directory in list_run_directories(self._project):
            if directory.is_stop_requested():
                with suppress(PortError):
                    run = await self.read_record(directory.run_id)
                    if run and not (run.stop_requested or run.end):
                        runs.append(run)
        return runs

    async def stop_run(self, run_id: str, tombstone: CommandRun | None = None) -> None:
        """Record that `run_id` must stop, and begin to terminate it.

        If it was never admitted, store `tombstone`, which makes a later admission do nothing.
        """
        key = get_run_key(run_id)

        def mark_stopped(stored: CommandRun | None) -> tuple[Writes, CommandRun | None]:
            if stored is None:
                return {key: tombstone} if tombstone else {}, None
            if stored.end:
                return {}, None
            return {key: replace(stored, stop_requested=True)}, stored

        unfinished_run = await self._store.transact_many({key: CommandRun}, mark_stopped)
        if unfinished_run is None:
            return
        if self.track_run(unfinished_run) is None:
            raise PortError(f"run {run_id} is on another machine")
        self._monitored[run_id].stop_event.set()

    async def wait_for_end(self, run_id: str) -> bool:
        """Wait for as long as terminating `run_id` can take, and return whether it has ended."""
        if run_id in self._monitored:
            await asyncio.wait([self._monitored[run_id].task], timeout=2 * TERMINATION_GRACE_S)
        return run_id not in self._monitored

    async def delete_run(self, run_id: str) -> None:
        """Delete the directory and the record of `run_id`."""
        await asyncio.to_thread(self.get_directory(run_id).delete)
        await self._store.delete(get_run_key(run_id))

    async def close(self) -> None:
        """Stop monitoring. The runs' processes continue."""
        await self._tasks.close()

    async def _monitor_with_retries(self, run_id: str, stop_event: asyncio.Event) -> None:
        try:
            while True:
                previous_error = self.errors.pop(run_id, None)
                try:
                    return await self._monitor_run(run_id, stop_event)
                except (PortError, OSError) as error:
                    if previous_error != str(error):
                        logger.error("Run %s cannot proceed: %s", run_id, error)
                    self.errors[run_id] = str(error)
                    await asyncio.sleep(RETRY_INTERVAL_S)
        finally:
            del self._monitored[run_id]
            self.errors.pop(run_id, None)

    async def _monitor_run(self, run_id: str, stop_event: asyncio.Event) -> None:
        run, directory = await self.read_record(run_id), self.get_directory(run_id)
        if run is None or run.end:
            return
        if run.stop_requested:
            stop_event.set()
        run_exit = await self._execute_run(run, directory, stop_event)
        end = classify_exit(run_exit, stop_event.is_set() or directory.is_stop_requested())
        await self.result_handlers[run.kind](run, end, directory)
        await self._store.put(get_run_key(run_id), replace(run, stdin_text="", end=end))
        self.on_run_ended(run)

    async def _execute_run(
        self, run: CommandRun, directory: RunDirectory, stop_event: asyncio.Event
    ) -> RunExit:
        """Start `run` unless it was started before, and wait until it has no process."""
        assert run.launch is not None
        acquisition = asyncio.ensure_future(self._semaphore.acquire())
        stop_requested = asyncio.ensure_future(stop_event.wait())
        try:
            if not directory.has_live_supervisor() and not directory.is_claimed():
                self._queued_run_ids.add(run.id)
                await _wait_for_first(acquisition, stop_requested)
                self._queued_run_ids.remove(run.id)
                if stop_event.is_set():
                    return RunExit(termination_cause="signal")
                directory.start_supervisor(run, self._build_environment(run), self._clock())
            supervisor_exited = self._tasks.spawn(directory.wait_for_supervisor())
            await _wait_for_first(supervisor_exited, stop_requested)
            if stop_event.is_set():
                directory.request_stop()
            await supervisor_exited
            if not directory.is_claimed():
                raise PortError(f"nothing can be written in {directory.path}: is the disk full?")
            if directory.read_exit() == RunExit():
                await _wait_for_orphans(directory, run.launch.effective_time_limit_s, stop_event)
            return directory.read_exit()
        finally:
            stop_requested.cancel()
            holds_semaphore = not acquisition.cancel() and not acquisition.cancelled()
            if holds_semaphore:
                self._semaphore.release()

    def _build_environment(self, run: CommandRun) -> dict[str, str]:
        return {
            "ONCEWARD_HOME": str(self._project.path.parent),
            "ONCEWARD_PROJECT": self._project.name,
            f"ONCEWARD_{run.kind.upper()}": run.subject,
            IDENTITY_VARIABLE: self.create_identity(run.id),
        }


async def _wait_for_first(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


async def _wait_for_orphans(
    directory: RunDirectory, time_limit_s: float, stop_event: asyncio.Event
) -> None:
    """Do the job of a supervisor that was killed: wait for its processes, and enforce the limit."""
    while orphans := await asyncio.to_thread(directory.find_orphans):
        if stop_event.is_set() or directory.get_seconds_since_claim() > time_limit_s:
            for orphan in orphans:
                with suppress(psutil.Error):
                    orphan.kill()
        await asyncio.sleep(1)
