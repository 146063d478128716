"""The simulated key-value store. It treats every value as opaque."""

from collections.abc import Callable, Hashable
from copy import copy
from typing import Any

from msgspec import Raw

from onceward_properties.simulator.errors import ProtocolError
from onceward_spec.protocol import store

_ENCODED_NULL = Raw(b"null")  # An adapter's values are stored as the JSON that it sent.


class SimulatedStore:
    """A store with one open transaction at a time, which makes transactions serializable."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.in_transaction = False
        self.write_count = 0

    def get(self, call: store.Get) -> Any:
        """Return the value of `call.key`, or None if it has none."""
        return self.values.get(call.key)

    def scan(self, call: store.Scan) -> tuple[store.Write, ...]:
        """Return every entry whose key starts with `call.prefix`, in key order."""
        keys = sorted(key for key in self.values if key.startswith(call.prefix))
        return tuple(store.Write(key, self.values[key]) for key in keys)

    def put(self, call: store.Put | store.Write) -> None:
        """Set `call.key` to `call.value`. A value of None deletes the key."""
        if call.value is not None and call.value != _ENCODED_NULL:
            self.values[call.key] = call.value
            self.write_count += 1
        elif self.values.pop(call.key, None) is not None:
            self.write_count += 1

    def delete(self, call: store.Delete) -> None:
        """Delete `call.key` if it exists."""
        self.put(store.Write(call.key, None))

    def begin(self, call: store.Begin) -> tuple[Any, ...]:
        """Open a transaction, and return the values of `call.keys`."""
        self.in_transaction = True
        return tuple(map(self.values.get, call.keys))

    def commit(self, call: store.Commit) -> None:
        """Apply `call.writes` atomically, and close the open transaction."""
        if not self.in_transaction:
            raise ProtocolError("it called store.commit with no transaction open")
        self.in_transaction = False
        for write in call.writes:
            self.put(write)

    def get_state_key(self) -> Hashable:
        """Return a hashable value that is equal for stores with equal contents."""
        return frozenset(self.values.items())

    def __deepcopy__(self, _: object) -> SimulatedStore:
        """Copy the store. Values are never mutated, so the copy shares them."""
        duplicate = copy(self)
        duplicate.values = dict(self.values)
        return duplicate


STORE_OPERATIONS: dict[type, Callable[[SimulatedStore, Any], Any]] = {
    store.Get: SimulatedStore.get,
    store.Scan: SimulatedStore.scan,
    store.Put: SimulatedStore.put,
    store.Delete: SimulatedStore.delete,
    store.Begin: SimulatedStore.begin,
    store.Commit: SimulatedStore.commit,
}
# These calls wait until the open transaction ends. Reads never wait.
BLOCKING_CALL_TYPES = frozenset((store.Put, store.Delete, store.Begin))
