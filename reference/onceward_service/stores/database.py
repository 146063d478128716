"""What `BatchingStore` needs from a database: one table of text keys and JSON values."""

from collections.abc import Collection
from typing import Protocol

# Version 2 has the tables of version 1. It adds rows that version 1 would wrongly ignore.
SCHEMA_VERSION = 2
MAX_KEY_BYTES = 2000  # PostgreSQL cannot index a row of over 2,704 bytes.

RowValues = dict[str, bytes | None]  # The value None stands for an absent key.


class Database(Protocol):
    """Blocking calls, all made on one thread. A failure is a `PortError` that names its cause."""

    def try_acquire(self) -> bool:
        """Connect and lock the project. Return False if another service holds the lock."""

    def read(self, keys: Collection[str]) -> RowValues:
        """Return the values of those `keys` that exist."""

    def scan(self, prefix: str) -> list[tuple[str, bytes]]:
        """Return each key that starts with `prefix` and its value, in key order."""

    def write(self, rows: RowValues) -> None:
        """Write `rows` atomically. They are durable when the call returns."""

    def close(self) -> None:
        """Disconnect, which releases the lock."""


def is_valid_key(key: str) -> bool:
    """Return whether both databases can store `key`.

    PostgreSQL rejects a NUL, while SQLite stores it and then compares only the text before it.
    """
    try:
        return "\0" not in key and len(key.encode()) <= MAX_KEY_BYTES
    except UnicodeEncodeError:  # A lone surrogate.
        return False


def get_prefix_upper_bound(prefix: str) -> str:
    """Return a string that sorts after every key that starts with `prefix`."""
    return prefix + "\U0010ffff"
