"""Conversion between the store's values and the database's rows.

A value is normally one row of JSON. A schedule can have a second, small row. A passage changes its
schedule five times, and the first four change only `revision` and `pending`. Those four write a
`ScheduleOverlay`, so the history and the instructions are not rewritten. Any other change writes
the whole document and deletes the overlay in the same commit.

Decoded values are cached. An entry is used only if the rows that were just read have the same
bytes, so the cache is never stale. Values are immutable, so callers can share one.
"""

from collections import OrderedDict
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from msgspec import json

from onceward.ports import PortError
from onceward.recurring.decisions.document import PendingPassage, Schedule
from onceward_service.formats import decode_document
from onceward_service.stores.database import MAX_KEY_BYTES, RowValues, is_valid_key

MAX_CACHED_JSON_BYTES = 16 * 1024 * 1024
_OVERLAY_FIELDS = ("revision", "pending")
_get_other_fields = attrgetter(
    *(field.name for field in fields(Schedule) if field.name not in _OVERLAY_FIELDS)
)


@dataclass(frozen=True)
class ScheduleOverlay:
    """Values that replace the fields of the same names in a stored `Schedule`."""

    revision: int
    pending: PendingPassage
    format: Literal[1] = 1


class _CacheEntry(NamedTuple):
    data: bytes
    overlay_data: bytes | None
    value: object


def get_overlay_key(key: str) -> str:
    """Return the key of the overlay of the schedule that is stored under `key`."""
    return f"overlay/{key}"


class RowCodec:
    """Encodes and decodes values, with a least-recently-used cache."""

    def __init__(self) -> None:
        self._cache: OrderedDict[str, _CacheEntry] = OrderedDict()
        self._cached_bytes = 0

    def decode(self, key: str, value_type: type, rows: RowValues) -> Any:
        """Return the value of `key` in `rows` as a `value_type`, or None if it is absent."""
        if (data := rows.get(key)) is None:
            return None
        overlay_data = rows.get(get_overlay_key(key)) if value_type is Schedule else None
        entry = self._cache.get(key)
        if (
            entry is not None
            and entry.data == data
            and entry.overlay_data == overlay_data
            and type(entry.value) is value_type
        ):
            self._cache.move_to_end(key)
            return entry.value
        value: Any = decode_document(f"the stored value {key}", data, value_type)
        if overlay_data is not None:
            name = f"the stored value {get_overlay_key(key)}"
            overlay = decode_document(name, overlay_data, ScheduleOverlay)
            value = replace(value, revision=overlay.revision, pending=overlay.pending)
        self._add_to_cache(key, _CacheEntry(data, overlay_data, value))
        return value

    def encode(self, key: str, value: object, previous: object, rows: RowValues) -> RowValues:
        """Return the rows to write so that `key` has `value`, or with None is absent.

        `previous` is the value of `key` in `rows`, or None if the transaction did not read it.
        """
        if not is_valid_key(key):
            raise PortError(
                f"the key {key[:100]!r} cannot be stored: a key is at most {MAX_KEY_BYTES} bytes"
                " of UTF-8, without NUL"
            )
        if value is None:
            return {key: None, get_overlay_key(key): None}
        if (
            isinstance(value, Schedule)
            and isinstance(previous, Schedule)
            and value.pending is not None
            and _get_other_fields(value) == _get_other_fields(previous)
            and (data := rows[key]) is not None
        ):
            overlay_data = json.encode(ScheduleOverlay(value.revision, value.pending))
            self._add_to_cache(key, _CacheEntry(data, overlay_data, value))
            return {get_overlay_key(key): overlay_data}
        data = json.encode(value)
        self._add_to_cache(key, _CacheEntry(data, None, value))
        return (
            {key: data, get_overlay_key(key): None} if isinstance(value, Schedule) else {key: data}
        )

    def trim_cache(self, min_entry_count: int) -> None:
        """Evict entries down to the size limit, but keep the newest `min_entry_count`."""
        while self._cached_bytes > MAX_CACHED_JSON_BYTES and len(self._cache) > min_entry_count:
            self._cached_bytes -= _get_size(self._cache.popitem(last=False)[1])

    def _add_to_cache(self, key: str, entry: _CacheEntry) -> None:
        if replaced := self._cache.pop(key, None):
            self._cached_bytes -= _get_size(replaced)
        self._cache[key] = entry
        self._cached_bytes += _get_size(entry)


def _get_size(entry: _CacheEntry) -> int:
    return len(entry.data) + len(entry.overlay_data or b"")
