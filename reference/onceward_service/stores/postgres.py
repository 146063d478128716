"""The PostgreSQL database, in which many projects share one table.

A project's advisory lock and its writes use the same connection, so a service that has lost the
lock cannot write.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from onceward.ports import PortError
from onceward_service.formats import check_version
from onceward_service.stores.database import SCHEMA_VERSION, RowValues, get_prefix_upper_bound

# SQL_ASCII stores any bytes without conversion. Every other encoding lacks some characters.
_SUPPORTED_ENCODINGS = ("UTF8", "SQL_ASCII")
_CREATE_SCHEMA = f"""
CREATE TABLE onceward_schema AS SELECT {SCHEMA_VERSION} AS version;
CREATE TABLE onceward_entries (
    project text, key text COLLATE "C", value text NOT NULL, PRIMARY KEY (project, key))
"""
# The keepalives release the lock of an unreachable machine after about 30 seconds.
_CONFIGURE_SESSION = """
SET lock_timeout = '2s'; SET idle_session_timeout = 0;
SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
_SELECT_ROWS = "SELECT key, convert_to(value, 'UTF8') FROM onceward_entries WHERE project = %s"
_WRITE_ROWS = """
WITH rows AS (SELECT * FROM unnest(%(keys)s::text[], %(values)s::text[]) AS r (key, value)),
deleted AS (
    DELETE FROM onceward_entries
    WHERE project = %(project)s AND key IN (SELECT key FROM rows WHERE value IS NULL))
INSERT INTO onceward_entries SELECT %(project)s, key, value FROM rows WHERE value IS NOT NULL
ON CONFLICT (project, key) DO UPDATE SET value = excluded.value
"""


class PostgresDatabase:
    """Implements `Database`. `on_lock_lost` is called if another service takes the project."""

    def __init__(self, url: str, project_name: str, on_lock_lost: Callable[[], object]) -> None:
        self._url, self._project_name, self._on_lock_lost = url, project_name, on_lock_lost
        self._connection: psycopg.Connection[Any] | None = None

    def try_acquire(self) -> bool:
        """Connect and take the project's advisory lock. Return False if it is held."""
        with _translate_errors():
            if self._connection is None or self._connection.closed:
                self._connection = self._connect()
            query = "SELECT pg_try_advisory_lock(hashtextextended(%s, 0))"
            [(is_acquired,)] = self._connection.execute(query, (f"onceward/{self._project_name}",))
            return bool(is_acquired)

    def read(self, keys: Collection[str]) -> RowValues:
        """Return the values of those `keys` that exist."""
        return dict(self._fetch_rows(f"{_SELECT_ROWS} AND key = ANY(%s)", list(keys)))

    def scan(self, prefix: str) -> list[tuple[str, bytes]]:
        """Return each key that starts with `prefix` and its value, in key order."""
        query = f"{_SELECT_ROWS} AND key >= %s AND key < %s ORDER BY key"
        return self._fetch_rows(query, prefix, get_prefix_upper_bound(prefix))

    def write(self, rows: RowValues) -> None:
        """Write `rows` atomically.

        Unlike a read, a write never reconnects: `rows` were computed from what this connection
        read, and another service may have written since it was lost.
        """
        assert self._connection is not None
        values = [value and value.decode() for value in rows.values()]
        parameters = {"project": self._project_name, "keys": list(rows), "values": values}
        with _translate_errors():
            self._connection.execute(_WRITE_ROWS, parameters)

    def close(self) -> None:
        """Disconnect, which releases the lock."""
        if self._connection:
            self._connection.close()

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        assert self._connection is not None
        parameters = (self._project_name, *parameters)
        with _translate_errors():
            try:
                return self._connection.execute(query, parameters).fetchall()
            except psycopg.OperationalError:
                if not self._connection.closed:
                    raise
            self._reconnect()
            return self._connection.execute(query, parameters).fetchall()

    def _reconnect(self) -> None:
        try:
            if not self.try_acquire():
                self._on_lock_lost()
                raise PortError(f"another service has taken over project {self._project_name}")
        except PortError:
            self.close()
            raise

    def _connect(self) -> psycopg.Connection[Any]:
        try:
            url_options = conninfo_to_dict(self._url)
        except psycopg.ProgrammingError:  # Its message may quote the password.
            raise PortError("the PostgreSQL URL is malformed") from None
        options: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 20_000, **url_options}
        options["client_encoding"] = "utf8"
        connection = psycopg.connect(autocommit=True, **options)
        try:
            _check_encoding(connection)
            _prepare_schema(connection)
            connection.execute(_CONFIGURE_SESSION)
        except BaseException:
            connection.close()
            raise
        return connection


def _check_encoding(connection: psycopg.Connection[Any]) -> None:
    encoding = connection.info.parameter_status("server_encoding")
    if encoding not in _SUPPORTED_ENCODINGS:
        raise PortError(
            f"the PostgreSQL database {connection.info.dbname} has encoding {encoding}, which"
            " cannot hold all Unicode text: use a database created with ENCODING 'UTF8'"
        )


def _prepare_schema(connection: psycopg.Connection[Any]) -> None:
    with connection.transaction():
        # Services of different projects may start at the same time.
        connection.execute("SELECT pg_advisory_xact_lock(hashtextextended('onceward', 0))")
        [(schema_table,)] = connection.execute("SELECT to_regclass('onceward_schema')")
        if schema_table is None:
            connection.execute(_CREATE_SCHEMA)
        [(version,)] = connection.execute("SELECT version FROM onceward_schema")
        check_version("the store", "schema", version, SCHEMA_VERSION)
        if version < SCHEMA_VERSION:
            connection.execute("UPDATE onceward_schema SET version = %s", (SCHEMA_VERSION,))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise PortError(f"PostgreSQL failed: {' '.join(str(error).split())}") from None
