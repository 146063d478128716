"""The store port over a `Database`, with one commit for many transactions (group commit).

One service owns a project, so running its transactions one after another makes them serializable.
Each batch takes all the calls that are waiting, reads their keys in one query, runs their change
functions in order, and commits once. No transaction gets its result, even a refusal, before that
commit, because the result may depend on an earlier write of the same batch.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from onceward.ports import PortError, Store, Writes
from onceward.recurring.decisions.document import Schedule
from onceward_service.formats import decode_document
from onceward_service.stores.codec import RowCodec, get_overlay_key
from onceward_service.stores.database import Database, RowValues, is_valid_key
from onceward_service.tasks import BackgroundTasks, logger


class _StoreCall(NamedTuple):
    reads: Mapping[str, type]
    change: Callable[..., tuple[Writes, Any]] | None  # None for a plain read of one key.
    future: asyncio.Future[Any]


class BatchingStore(Store):
    """Implements `Store`. An invalid key reads as absent, and fails the call that writes it."""

    def __init__(self, database: Database) -> None:
        self.commit_error: str | None = None  # Why the latest commit failed, if it did.
        self.commit_count = 0
        self._database = database
        self._executor = ThreadPoolExecutor(1, "store")
        self._waiting_calls: list[_StoreCall] = []
        self._is_busy = False
        self._codec = RowCodec()
        self._tasks = BackgroundTasks()

    async def try_acquire(self) -> bool:
        """Connect and lock the project. Return False if another service holds the lock."""
        return await self._call_database(self._database.try_acquire)

    async def close(self) -> None:
        """Finish the waiting calls, and disconnect."""
        await self._tasks.join()
        await self._call_database(self._database.close)
        self._executor.shutdown()

    def get[T](self, key: str, kind: type[T]) -> Awaitable[T | None]:
        """Return the committed value of `key` as a `kind`, or None if it is absent."""
        return self._enqueue({key: kind}, None)

    async def scan[T](self, prefix: str, kind: type[T]) -> Sequence[T]:
        """Return the values whose keys start with `prefix`, in key order."""
        rows = await self._scan_rows(prefix)
        if kind is Schedule:  # A transaction reads each document together with its overlay.
            reads = {key: kind for key, _ in rows}
            return await self.transact_many(reads, lambda *values: ({}, values))
        return [decode_document(f"the stored value {key}", data, kind) for key, data in rows]

    async def list_key_suffixes(self, prefix: str) -> list[str]:
        """Return what follows `prefix` in each key. Unlike `scan`, this decodes no value."""
        return [key.removeprefix(prefix) for key, _ in await self._scan_rows(prefix)]

    def put(self, key: str, value: object) -> Awaitable[None]:
        """Store `value` under `key`."""
        return self._enqueue({}, lambda: ({key: value}, None))

    def delete(self, key: str) -> Awaitable[None]:
        """Delete `key` if it exists."""
        return self._enqueue({}, lambda: ({key: None}, None))

    def transact_many[T](
        self, reads: Mapping[str, type], change: Callable[..., tuple[Writes, T]]
    ) -> Awaitable[T]:
        """Pass the values of `reads` to `change`, commit its writes, and return its result."""
        return self._enqueue(reads, change)

    async def _scan_rows(self, prefix: str) -> list[tuple[str, bytes]]:
        if not is_valid_key(prefix):
            return []
        return await self._call_database(self._database.scan, prefix)

    def _enqueue(
        self, reads: Mapping[str, type], change: Callable[..., tuple[Writes, Any]] | None
    ) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self._waiting_calls.append(_StoreCall(reads, change, future))
        if not self._is_busy:
            self._is_busy = True
            self._tasks.spawn(self._run_batches())
        return future

    async def _run_batches(self) -> None:
        while self._waiting_calls:
            calls, self._waiting_calls = self._waiting_calls, []
            try:
                await self._run_batch(calls)
            except Exception as error:
                for call in calls:
                    _set_exception(call.future, error)
            await asyncio.sleep(0)  # The callers just resumed can then join the next batch.
            # Each of those callers is likely to read its value again, however many there are.
            self._codec.trim_cache(min_entry_count=2 * len(self._waiting_calls))
        self._is_busy = False

    async def _run_batch(self, calls: list[_StoreCall]) -> None:
        committed = await self._call_database(self._database.read, _list_row_keys(calls))
        current, written = dict(committed), RowValues()
        decode, encode = self._codec.decode, self._codec.encode
        completions = []
        for reads, change, future in calls:
            try:
                if change is None:
                    [(key, value_type)] = reads.items()
                    _set_result(future, decode(key, value_type, committed))
                    continue
                values = {
                    key: decode(key, value_type, current) for key, value_type in reads.items()
                }
                writes, result = change(*values.values())
                rows = RowValues()
                for key, value in writes.items():
                    rows |= encode(key, value, values.get(key), current)
                current |= rows
                written |= rows
                completions.append(partial(_set_result, future, result))
            except Exception as error:
                completions.append(partial(_set_exception, future, error))
        if written:
            await self._commit(written)
        for complete in completions:
            complete()

    async def _commit(self, rows: RowValues) -> None:
        try:
            await self._call_database(self._database.write, rows)
        except PortError as error:
            if self.commit_error != error.code:
                logger.error("%s", error.code)
            self.commit_error = error.code
            raise
        self.commit_error = None
        self.commit_count += 1

    def _call_database[T](self, method: Callable[..., T], *arguments: object) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._executor, method, *arguments)


def _list_row_keys(calls: list[_StoreCall]) -> list[str]:
    keys: set[str] = set()
    for call in calls:
        for key, value_type in call.reads.items():
            if is_valid_key(key):
                keys.update((key, get_overlay_key(key)) if value_type is Schedule else (key,))
    return list(keys)


def _set_result(future: asyncio.Future[Any], result: object) -> None:
    if not future.done():
        future.set_result(result)


def _set_exception(future: asyncio.Future[Any], error: Exception) -> None:
    if not future.done():
        future.set_exception(error)
