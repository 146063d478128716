"""Open descriptors that keep watched files readable after they are moved away or deleted."""

import asyncio
import os
import resource
import time
import weakref
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

POLL_INTERVAL_S = 1.0
# A deleted file uses disk space for as long as it is retained. So beyond the newest few, a file is
# kept only for long enough that a daily passage can read it.
MIN_FILES_PER_PATH, MAX_FILES_PER_PATH = 3, 50
MAX_AGE_S = 2 * 86_400
MAX_BYTES_PER_PATH = 256 * 2**20


class RetainedFile:
    """The file that is now at `watched_path`. `path` opens it until this object is released."""

    def __init__(self, watched_path: Path) -> None:
        descriptor = os.open(watched_path, os.O_PATH)
        # A thread that is reading the file has a reference, and so keeps the descriptor open.
        weakref.finalize(self, os.close, descriptor)
        self.path = Path(f"/proc/self/fd/{descriptor}")
        self.refresh()

    def refresh(self) -> None:
        """Record the file's size, and that it is still at the watched path."""
        self.stat, self.last_seen_at_s = self.path.stat(), time.monotonic()


class RetainedFiles:
    """The latest files at each watched path, in at most half of the process's descriptors."""

    def __init__(self) -> None:
        self._files_by_path: dict[Path, list[RetainedFile]] = {}
        self._free_descriptor_count = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2

    def retain_file(self, path: Path) -> list[RetainedFile]:
        """Retain the file at `path`, and return those that were there before it, oldest first."""
        files = self._files_by_path.setdefault(path, [])
        try:
            stat = path.stat()
        except OSError:
            return files
        earlier_files = [file for file in files if not os.path.samestat(file.stat, stat)]
        current_files = [file for file in files if file not in earlier_files]
        with suppress(OSError):
            current_files = current_files or [RetainedFile(path)]
            current_files[0].refresh()
        kept_files = [*earlier_files, *current_files]
        max_count = min(MAX_FILES_PER_PATH, len(files) + self._free_descriptor_count)
        while len(kept_files) > max_count or _is_oldest_expired(kept_files):
            del kept_files[0]
        self._free_descriptor_count += len(files) - len(kept_files)
        self._files_by_path[path] = kept_files
        return earlier_files

    def release_other_paths(self, paths: Collection[Path]) -> None:
        """Release the files of every path that is not in `paths`."""
        for path in self._files_by_path.keys() - paths:
            self._free_descriptor_count += len(self._files_by_path.pop(path))

    async def poll_forever(self) -> None:
        """Retain each file that appears at a path that `retain_file` was given."""
        while True:
            await asyncio.sleep(POLL_INTERVAL_S)
            for path in list(self._files_by_path):
                self.retain_file(path)


def _is_oldest_expired(files: list[RetainedFile]) -> bool:
    return len(files) > MIN_FILES_PER_PATH and (
        time.monotonic() - files[0].last_seen_at_s > MAX_AGE_S
        or sum(file.stat.st_size for file in files) > MAX_BYTES_PER_PATH
    )
