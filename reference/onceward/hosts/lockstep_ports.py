"""The shared ports in lockstep. They perform no I/O, and yield each call to the host instead."""

from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from types import coroutine
from typing import Any, override

from msgspec import ValidationError, convert

from onceward.ports import PortError, Store, Writes
from onceward_spec.protocol import store


@coroutine
def yield_call(call: object) -> Generator[object, Any, Any]:
    """Suspend the procedure, pass `call` to the host, and return the result that it sends back."""
    return (yield call)


def decode_value[T](value: Any, kind: type[T]) -> T | None:
    """Return the result `value` of a port call as an instance of `kind`, or None if it is null.

    Over stdio a structured value arrives as a JSON object. In process it is already an instance.
    Raise `PortError` with the code "corrupt" if the object does not match `kind`.
    """
    if not isinstance(value, dict):
        instance: T | None = value
        return instance
    try:
        return convert(value, kind)
    except ValidationError as error:
        raise PortError("corrupt") from error


@dataclass(frozen=True)
class LockRequest:
    """A request to acquire or release the process's lock `name`, and a context manager for it.

    It is yielded like a port call, but the host handles it without involving the simulator.
    """

    name: str
    acquire: bool = True

    async def __aenter__(self) -> None:
        await yield_call(self)

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        # A crash closes the coroutine with GeneratorExit, after which it must not yield.
        if error_type is not GeneratorExit:
            await yield_call(LockRequest(self.name, acquire=False))


class LockstepStore(Store):
    """The `Store` port, as the protocol's `store.*` calls."""

    @override
    async def get[T](self, key: str, kind: type[T]) -> T | None:
        return decode_value(await yield_call(store.Get(key)), kind)

    @override
    async def scan[T](self, prefix: str, kind: type[T]) -> Sequence[T]:
        rows = [decode_value(row, store.Write) for row in await yield_call(store.Scan(prefix))]
        values = [decode_value(row.value, kind) for row in rows if row is not None]
        return [value for value in values if value is not None]

    @override
    def put(self, key: str, value: object) -> Awaitable[None]:
        return yield_call(store.Put(key, value))

    @override
    def delete(self, key: str) -> Awaitable[None]:
        return yield_call(store.Delete(key))

    @override
    async def transact_many[T](
        self, reads: Mapping[str, type], change: Callable[..., tuple[Writes, T]]
    ) -> T:
        values = await yield_call(store.Begin(tuple(reads)))
        try:
            writes, result = change(*map(decode_value, values, reads.values(), strict=True))
        except Exception:
            await yield_call(store.Commit(writes=()))  # A commit with no writes aborts.
            raise
        rows = tuple(store.Write(key, value) for key, value in writes.items())
        await yield_call(store.Commit(rows))
        return result
