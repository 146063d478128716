"""Bounds on the disk space that run output and request receipts take."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from onceward.ports import PortError
from onceward_service.continuation.receipts import prune_receipts
from onceward_service.project import ProjectDirectory
from onceward_service.runtimes.run_directory import DirectoryUsage, list_run_directories
from onceward_service.runtimes.run_records import get_run_key
from onceward_service.runtimes.runs import RunManager
from onceward_service.stores.batching import BatchingStore
from onceward_service.tasks import logger

DEFAULT_MAX_OUTPUT_BYTES = 1_000_000_000
MAX_RECEIPT_COUNT = 10_000
RETENTION_INTERVAL_S = 60.0


class RetentionEnforcer:
    """Deletes the oldest output and receipts, and restores the disk reserve."""

    def __init__(
        self,
        project: ProjectDirectory,
        store: BatchingStore,
        runs: RunManager,
        max_output_bytes: int,
    ) -> None:
        self._project, self._store, self._runs = project, store, runs
        self._max_output_bytes = max_output_bytes
        # A run that has ended writes nothing more, so its directory is measured once.
        self._usage_by_run: dict[str, DirectoryUsage] = {}

    async def run_forever(self) -> None:
        """Enforce the bounds after each interval in which the store was written."""
        enforced_commit_count = None
        while True:
            await asyncio.sleep(RETENTION_INTERVAL_S)
            self._project.allocate_disk_reserve()
            if (commit_count := self._store.commit_count) == enforced_commit_count:
                continue
            try:
                await self.prune_output()
                await prune_receipts(self._store, MAX_RECEIPT_COUNT)
                enforced_commit_count = commit_count
            except (PortError, OSError) as error:
                logger.error("Old output and receipts cannot be deleted: %s", error)

    async def prune_output(self) -> None:
        """Delete the directories of ended runs, oldest first, until the rest fit the limit."""
        usage_by_run = {}
        for directory in await asyncio.to_thread(list_run_directories, self._project):
            run_id = directory.run_id
            if run_id in self._usage_by_run:
                usage_by_run[run_id] = self._usage_by_run[run_id]
                continue
            # An unreadable record may be that of a run whose result is not yet recorded.
            with suppress(PortError, FileNotFoundError):
                run = await self._runs.read_record(run_id)
                if run is not None and run.end is not None:
                    usage_by_run[run_id] = directory.measure_usage()
        self._usage_by_run = usage_by_run
        total_bytes = sum(usage.size_bytes for usage in usage_by_run.values())
        for run_id in sorted(usage_by_run, key=lambda run: usage_by_run[run].modified_at_ns):
            if total_bytes <= self._max_output_bytes:
                break
            total_bytes -= usage_by_run[run_id].size_bytes
            await self._delete_output(run_id)

    async def _delete_output(self, run_id: str) -> None:
        """Delete the directory of `run_id`, and keep a minimal record so that it cannot restart."""
        await asyncio.to_thread(self._runs.get_directory(run_id).delete)
        if run := await self._runs.read_record(run_id):
            await self._store.put(
                get_run_key(run_id), replace(run, launch=None, output_deleted=True)
            )
