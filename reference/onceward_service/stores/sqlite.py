"""The SQLite database: one file in the project's directory, guarded by that directory's lock."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import json

from onceward.ports import PortError
from onceward_service.formats import check_version
from onceward_service.stores.database import SCHEMA_VERSION, RowValues, get_prefix_upper_bound

BUSY_TIMEOUT_S = 2.0
_CREATE_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE entries (key TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
_SELECT_ROWS = "SELECT key, CAST(value AS BLOB) FROM entries"


class SqliteDatabase:
    """Implements `Database` on the file at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def try_acquire(self) -> bool:
        """Open the file, creating the schema if it is new. The caller already holds the lock."""
        with self._translate_errors():
            self._path.touch(0o600)
            self._inode = self._path.stat().st_ino
            self._connection = connection = sqlite3.connect(self._path, timeout=BUSY_TIMEOUT_S)
            [(version,)] = connection.execute("PRAGMA user_version")
            check_version("the store", "schema", version, SCHEMA_VERSION)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            if version == 0:
                connection.executescript(_CREATE_SCHEMA)
            elif version < SCHEMA_VERSION:
                connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        return True

    def read(self, keys: Collection[str]) -> RowValues:
        """Return the values of those `keys` that exist."""
        query = f"{_SELECT_ROWS} WHERE key IN (SELECT value FROM json_each(?))"
        with self._use_connection() as connection:
            return dict(connection.execute(query, (json.encode(list(keys)).decode(),)))

    def scan(self, prefix: str) -> list[tuple[str, bytes]]:
        """Return each key that starts with `prefix` and its value, in key order."""
        query = f"{_SELECT_ROWS} WHERE key >= ? AND key < ? ORDER BY key"
        with self._use_connection() as connection:
            return connection.execute(query, (prefix, get_prefix_upper_bound(prefix))).fetchall()

    def write(self, rows: RowValues) -> None:
        """Write `rows` in one transaction."""
        with self._use_connection() as connection, connection:
            connection.executemany(
                "INSERT INTO entries VALUES (?, CAST(? AS TEXT))"
                " ON CONFLICT (key) DO UPDATE SET value = excluded.value",
                [(key, value) for key, value in rows.items() if value is not None],
            )
            connection.executemany(
                "DELETE FROM entries WHERE key = ?",
                [(key,) for key, value in rows.items() if value is None],
            )

    def close(self) -> None:
        """Close the file."""
        if self._connection:
            self._connection.close()

    @contextmanager
    def _use_connection(self) -> Iterator[sqlite3.Connection]:
        assert self._connection is not None
        with self._translate_errors():
            # SQLite would keep committing to an unlinked file, which nobody can open again.
            if self._path.stat().st_ino != self._inode:
                raise OSError("the file has been replaced: restart the service")
            yield self._connection

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise PortError(f"the store {self._path} failed: {cause}") from None
