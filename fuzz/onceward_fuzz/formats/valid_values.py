"""Listing what a field accepts, for the error about a misspelled step, fault or field.

msgspec names the invalid value and its path, such as `$.scenario.steps[2].action.do`, but not the
alternatives. This module follows that path through the document and its type to find them.
"""

import re
from typing import Any

from msgspec import inspect

_ERROR_PATH = re.compile(r" - at `\$(.*)`$")
_PATH_SEGMENT = re.compile(r"\.(\w+)|\[(\d+)\]")


def describe_valid_values(message: str, document: Any, document_type: type) -> str:
    """Return a suffix for msgspec's error `message` about `document`, or "" if there is none."""
    path = _ERROR_PATH.search(message)
    value, type_info = document, inspect.type_info(document_type)
    for name, index in _PATH_SEGMENT.findall(path[1] if path else ""):
        structs = [each for each in _get_members(type_info) if isinstance(each, inspect.StructType)]
        if structs and name == structs[0].tag_field:
            return _format_suffix("values", [each.tag for each in structs])
        type_info = _select_member(type_info, value)
        if name and isinstance(type_info, inspect.StructType):
            type_info = next(f.type for f in type_info.fields if f.encode_name == name)
            value = value[name]
        elif index and isinstance(type_info, inspect.ListType | inspect.VarTupleType):
            value, type_info = value[int(index)], type_info.item_type
        else:
            return ""
    type_info = _select_member(type_info, value)
    if isinstance(type_info, inspect.StructType) and "unknown field" in message:
        return _format_suffix("fields", [each.encode_name for each in type_info.fields])
    literals = [each for each in _get_members(type_info) if isinstance(each, inspect.LiteralType)]
    return _format_suffix("values", [value for each in literals for value in each.values])


def _get_members(type_info: inspect.Type) -> tuple[inspect.Type, ...]:
    return type_info.types if isinstance(type_info, inspect.UnionType) else (type_info,)


def _select_member(type_info: inspect.Type, value: Any) -> inspect.Type:
    """If `type_info` is a union, return the struct in it that the tag of `value` selects."""
    for member in _get_members(type_info):
        is_struct = isinstance(member, inspect.StructType) and isinstance(value, dict)
        if is_struct and value.get(member.tag_field) == member.tag:  # type: ignore[attr-defined]
            return member
    return type_info


def _format_suffix(noun: str, names: list[Any]) -> str:
    return f"; the valid {noun} are {', '.join(sorted(map(str, names)))}" if names else ""
