"""The IDs that the simulation gives to requests, messages and tool calls."""

from collections import Counter

from onceward_properties.recurring.actions import MAX_ID_LENGTH

_MAX_PREFIX_ID_COUNT = 40
# They are keys of every JavaScript object, or equal after a conversion of type or of case.
_UNUSUAL_IDS = ("undefined", "constructor", "__proto__", "Next", "next", "1e3", "1000", "null")
_FIRST_DESCENDING_ID = 99_999


class IdGenerator:
    """Numbers the IDs of each stem: `call-1`, `call-2` and so on.

    With `prefix_ids`, the first IDs of a stem differ only in their length, and each is alternately
    longer and shorter than all before it. An implementation that compares IDs by prefix, by
    substring or by order then confuses them. `unusual_ids` affects only `format_scoped_id`.
    """

    def __init__(self, prefix_ids: bool, unusual_ids: bool = False) -> None:
        self._prefix_ids = prefix_ids
        self._unusual_ids = unusual_ids
        self._counts: Counter[str] = Counter()

    def generate_id(self, stem: str) -> str:
        """Return a new ID that begins with `stem`, or with its tail if the ID would be too long."""
        self._counts[stem] += 1
        return self.format_id(stem, self._counts[stem])

    def format_scoped_id(self, scope: str, number: int) -> str:
        """Return the ID with `number`, counted from 1, which need only be unique within `scope`."""
        if not self._unusual_ids:
            return self.format_id(scope, number)
        if number <= len(_UNUSUAL_IDS):
            return _UNUSUAL_IDS[number - 1]
        return str(_FIRST_DESCENDING_ID - number)

    def format_id(self, stem: str, number: int) -> str:
        """Return the ID of `stem` that has the given `number`, counted from 1."""
        if self._prefix_ids and number < _MAX_PREFIX_ID_COUNT:
            length_change = number // 2 if number % 2 else -(number // 2)
            digits = "0" * (_MAX_PREFIX_ID_COUNT // 2 + length_change)
            return f"{stem[-MAX_ID_LENGTH // 2 :]}-{digits}"
        return f"{stem}-{number}"[-MAX_ID_LENGTH:]
