"""Requests whose outcome is unknown, saved so that repeating a command resends its request."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Literal

from msgspec import Raw, json

from onceward_service.errors import ServiceError, ServiceNotRunningError, UnknownOutcomeError
from onceward_service.formats import decode_document
from onceward_service.gateway.client import ServiceClient
from onceward_service.project import write_private_file
from onceward_spec.protocol.wire import Message


class _OutboxFile(Message, frozen=True, omit_defaults=False):
    request: Raw
    format: Literal[1] = 1


class OutboxEntry[T]:
    """The file at `path`, which holds at most one request of `request_type`."""

    def __init__(self, path: Path, request_type: type[T]) -> None:
        self._path = path
        self.earlier_request: T | None = None  # Left by an earlier command.
        if path.exists():
            name, advice = str(path), ". Delete it."
            request = decode_document(name, path.read_bytes(), _OutboxFile, advice).request
            self.earlier_request = decode_document(name, bytes(request), request_type, advice)

    def save(self, request: T) -> None:
        """Write `request` to the file. Call this before sending it."""
        write_private_file(self._path, json.encode(_OutboxFile(Raw(json.encode(request)))))

    def clear(self) -> None:
        """Delete the file."""
        self._path.unlink(missing_ok=True)
        self.earlier_request = None


@contextmanager
def open_outbox_entry[T](
    client: ServiceClient, arguments: object, request_type: type[T]
) -> Iterator[OutboxEntry[T]]:
    """Yield the entry for the command with `arguments` from the caller of `client`.

    The entry is cleared when the block ends, unless the request's outcome is still unknown.
    """
    project_path = client.project.path
    if not project_path.is_dir():
        raise ServiceNotRunningError(project_path)
    digest = sha256(json.encode((client.caller, arguments)))
    with (project_path / "outbox.lock").open("a") as lock_file:
        # Two identical commands at the same time are two requests, so they run one after another.
        fcntl.lockf(lock_file, fcntl.LOCK_EX, 1, int.from_bytes(digest.digest()[:4]))
        entry = OutboxEntry(project_path / "outbox" / digest.hexdigest(), request_type)
        try:
            yield entry
        except ServiceError as error:
            if entry.earlier_request is None and not isinstance(error, UnknownOutcomeError):
                entry.clear()
            raise
        entry.clear()
