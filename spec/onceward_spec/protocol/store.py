"""The port calls to the key-value store, which every lockstep profile shares."""

from typing import Any

from onceward_spec.protocol.wire import Message, TaggedMessage


class Write[V = Any](Message, frozen=True):
    """Sets `key` to `value`, or deletes it if `value` is null. Also a row of a scan's result."""

    key: str
    value: V


class Get(TaggedMessage, frozen=True, tag="store.get"):
    """Returns the value of `key`, or null if it is absent."""

    key: str


class Scan(TaggedMessage, frozen=True, tag="store.scan"):
    """Returns the keys that begin with `prefix` and their values, sorted by key."""

    prefix: str


class Put[V = Any](TaggedMessage, frozen=True, tag="store.put"):
    """Sets `key` to `value` unconditionally."""

    key: str
    value: V


class Delete(TaggedMessage, frozen=True, tag="store.delete"):
    """Removes `key`."""

    key: str


class Begin(TaggedMessage, frozen=True, tag="store.begin"):
    """Opens a transaction, and returns the values of `keys` in order."""

    keys: tuple[str, ...]


class Commit[W: Write = Write](TaggedMessage, frozen=True, tag="store.commit"):
    """Applies all of `writes` or none, and ends the transaction. An empty list aborts it."""

    writes: tuple[W, ...]


StoreCall = Get | Scan | Put | Delete | Begin | Commit
