"""A project's data directory, which only its owner can enter."""

import os
import re
import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path

from onceward_service.errors import ServiceError

DISK_RESERVE_BYTES = 8 * 1024 * 1024


@dataclass(frozen=True)
class ProjectDirectory:
    """The directory `$ONCEWARD_HOME/$ONCEWARD_PROJECT`."""

    path: Path

    @property
    def name(self) -> str:
        """The project's name."""
        return self.path.name

    @property
    def runs_path(self) -> Path:
        """The directory that holds one subdirectory for each run of a command."""
        return self.path / "runs"

    def create(self) -> None:
        """Create the directory if it is missing, and restrict it to its owner."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.path.mkdir(0o700, exist_ok=True)
        self.path.chmod(0o700)

    def load_secret(self, file_name: str) -> str:
        """Return the secret in `file_name`, generating it on first use.

        Only the service may call this, because it holds the directory's lock.
        """
        path = self.path / file_name
        if not path.exists():
            write_private_file(path, secrets.token_hex(32).encode())
        return path.read_text()

    def is_disk_full(self) -> bool:
        """Return whether too little space is left to rely on a write."""
        return shutil.disk_usage(self.path).free < DISK_RESERVE_BYTES // 8

    def allocate_disk_reserve(self) -> None:
        """Create the file that `release_disk_reserve` deletes, if the disk has ample space."""
        path = self.path / "reserve"
        with suppress(OSError):
            if not path.exists() and shutil.disk_usage(self.path).free > 2 * DISK_RESERVE_BYTES:
                with path.open("wb") as file:
                    os.posix_fallocate(file.fileno(), 0, DISK_RESERVE_BYTES)

    def release_disk_reserve(self) -> None:
        """Free enough space to record a Pause, a Stop or a cancellation on a full disk."""
        with suppress(OSError):
            (self.path / "reserve").unlink()


def find_project_directory() -> ProjectDirectory:
    """Return the directory that `ONCEWARD_HOME` and `ONCEWARD_PROJECT` select."""
    root = os.environ.get("ONCEWARD_HOME") or user_data_path("onceward")
    name = os.environ.get("ONCEWARD_PROJECT") or "default"
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,60}", name):
        raise ServiceError(
            f"ONCEWARD_PROJECT is {name[:100]!r}; it must be 1 to 60 characters from A-Za-z0-9_-"
        )
    return ProjectDirectory(Path(root).expanduser().absolute() / name)


def write_private_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically and durably, readable only by the owner."""
    path.parent.mkdir(0o700, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(8)}")
    try:
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory_descriptor)
    finally:
        os.close(directory_descriptor)
