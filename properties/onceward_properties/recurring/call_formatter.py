"""Describing the reads and writes of a race, for a trace.

Stored values are opaque, so a value is named by its version: the number of writes to its key so
far. A lost update then shows as two tasks that both read `v3` and write `v4` and `v5`.
"""

from collections import Counter
from typing import Any

from onceward_properties.oracle.trace import TraceNote
from onceward_spec.protocol import store
from onceward_spec.recurring import calls


class CallFormatter:
    """Must be given every call that takes effect, so that it can count versions."""

    def __init__(self) -> None:
        self._versions: Counter[str] = Counter()

    def format_call(self, call: object, value: Any) -> TraceNote | None:
        """Describe `call`, which returned `value`, if it reads or writes what tasks race on."""
        match call:
            case store.Get(key=key):
                return self._format_reads([key])
            case store.Begin(keys=keys):
                return self._format_reads(list(keys))
            case store.Put(key=key) | store.Delete(key=key):
                return self._format_writes([key])
            case store.Commit(writes=writes):
                return self._format_writes([write.key for write in writes])
            case calls.ReadStatus():
                active_count = sum(status.active for status in value)
                return TraceNote("runtime", f"reads status: {active_count or 'none'} active")
            case calls.ReadList(what=what):
                return TraceNote("runtime", f"reads {what}: {sum(map(len, value)) or 'none'}")
        return None

    def _format_reads(self, keys: list[str]) -> TraceNote | None:
        written_keys = [key for key in keys if key in self._versions]
        return self._format_access("reads", written_keys)

    def _format_writes(self, keys: list[str]) -> TraceNote | None:
        self._versions.update(keys)
        return self._format_access("writes", keys)

    def _format_access(self, verb: str, keys: list[str]) -> TraceNote | None:
        versions = " and ".join(f"{key} v{self._versions[key]}" for key in keys)
        return TraceNote("store", f"{verb} {versions}") if keys else None
