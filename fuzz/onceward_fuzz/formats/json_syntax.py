"""Error messages for invalid JSON that name a line and a field instead of a byte offset."""

import json
import re

_KEY_PATTERN = re.compile(r'"([^"\\\n]{1,60})"\s*:')
_SEARCH_CHARS = 2**16


def describe_json_error(error: json.JSONDecodeError) -> str:
    """Return the cause of `error`, with the last key that was read before it."""
    keys = _KEY_PATTERN.findall(error.doc, max(error.pos - _SEARCH_CHARS, 0), error.pos)
    location = f" at or after the field `{keys[-1]}`" if keys else ""
    return f"this is not valid JSON{location} ({error.msg.removesuffix(' at')})"
