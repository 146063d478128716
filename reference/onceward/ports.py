"""The ports that all components share.

A port is an interface through which a procedure performs I/O. A host implements it, either with
real I/O or by passing each call to the simulator. Any call can raise `PortError`, or never return.
"""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

Writes = dict[str, object]  # The new value of each key. None deletes the key.


class PortError(Exception):
    """A port call failed with `code`. A failed write may have taken effect, or may do so later."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code


async def capture_port_error(call: Awaitable[object]) -> PortError | None:
    """Await `call`, and return its `PortError` instead of raising it. Return None on success."""
    try:
        await call
    except PortError as error:
        return error
    return None


def require_known[T](values: Sequence[T | None]) -> Sequence[T]:
    """Return `values`, or raise `PortError` if any of them is None.

    The runtime returns None for a value that it does not know. That is a failed read, and must
    never be taken to mean absent, empty or idle.
    """
    known_values = [value for value in values if value is not None]
    if len(known_values) < len(values):
        raise PortError("unknown-coverage")
    return known_values


class Store(Protocol):
    """A key-value store with transactions. An implementation inherits `transact` from it."""

    @abstractmethod
    def get[T](self, key: str, kind: type[T]) -> Awaitable[T | None]:
        """Return the value of `key` as an instance of `kind`, or None if the key is absent."""

    @abstractmethod
    def scan[T](self, prefix: str, kind: type[T]) -> Awaitable[Sequence[T]]:
        """Return the values whose keys begin with `prefix`, as instances of `kind` in key order."""

    @abstractmethod
    def put(self, key: str, value: object) -> Awaitable[None]:
        """Set `key` to `value` unconditionally."""

    @abstractmethod
    def delete(self, key: str) -> Awaitable[None]:
        """Remove `key`, if it is present."""

    @abstractmethod
    def transact_many[T](
        self, reads: Mapping[str, type], change: Callable[..., tuple[Writes, T]]
    ) -> Awaitable[T]:
        """Read the keys of `reads`, call `change`, and commit its writes, in one transaction.

        `reads` maps each key to the class of its value. `change` receives the values in that
        order, with None for an absent key. It returns the writes, which may be to any keys, and
        the result of this call. It cannot await, so no other I/O happens inside a transaction.
        """

    def transact[T](self, key: str, kind: type[T], change: Callable[[T | None], T]) -> Awaitable[T]:
        """Replace the value of `key` with `change(value)` in one transaction, and return it.

        If `change` returns the object that it was given, nothing is written.
        """

        def change_one_key(stored: T | None) -> tuple[Writes, T]:
            changed = change(stored)
            writes: Writes = {} if changed is stored else {key: changed}
            return writes, changed

        return self.transact_many({key: kind}, change_one_key)
