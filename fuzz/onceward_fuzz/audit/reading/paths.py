"""Reads a column from a batch by a field's name or a JMESPath expression."""

import json
from functools import lru_cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.parser import ParsedResult

from onceward_fuzz.audit.reading.batch import RowBatch, TableBatch
from onceward_fuzz.audit.reading.column_evaluator import (
    SyntaxNode,
    evaluate_column,
    get_truth_values,
)

_MAX_PATH_CHARS = 500


def find_column(batch: RowBatch, path: str) -> list[str] | None:
    """Return each row's value at `path` as text, or None if `batch` has no such field.

    A row without a value has the empty string. An empty `path` names no field.
    """
    if not path:
        return None
    is_table = isinstance(batch, TableBatch)
    # In JSON, `job.name` is a path even if the rows also have a key `job_name`.
    is_name = is_table or path in batch.field_names or "." not in path
    values = batch.find_values(path) if is_name else None
    if values is not None and is_table:
        return values
    if values is None and (values := _evaluate_path(batch, path)) is None:
        return None
    value_types = set(map(type, values))
    if value_types == {str}:
        return values
    if value_types == {int}:
        return list(map(str, values))
    if value_types & {dict, list}:
        row_index = next(index for index, value in enumerate(values) if type(value) in (dict, list))
        raise batch.build_error(row_index, f"`{path}` holds an object or a list, not one value")
    return ["" if value is None else str(value) for value in values]


def get_column(batch: RowBatch, path: str) -> list[str]:
    """Return what `find_column` does, or a column of empty strings if there is no such field."""
    return find_column(batch, path) or [""] * batch.row_count


@lru_cache(maxsize=256)
def _compile_path(path: str) -> ParsedResult:
    if len(path) <= _MAX_PATH_CHARS:
        try:
            return jmespath.compile(path)
        except JMESPathError, RecursionError:
            pass
    # Keys that JMESPath needs quoted, as in `job.run-id`, may be written plainly.
    return jmespath.compile(".".join(map(json.dumps, path[:_MAX_PATH_CHARS].split("."))))


def _evaluate_path(batch: RowBatch, path: str) -> list[Any] | None:
    syntax_tree: Any = _compile_path(path).parsed
    if _has_only_names(syntax_tree):
        return _find_named_values(batch, syntax_tree)

    def evaluate(records: list[dict[str, Any]]) -> list[Any]:
        try:
            return evaluate_column(syntax_tree, records)
        except (JMESPathError, TypeError) as error:
            raise ValueError(f"the path `{path}` cannot be evaluated: {error}") from None

    records = batch.get_records()
    try:
        return evaluate(records)
    except ValueError:  # One row at a time gives the error its line.
        return batch.parse_rows(lambda record: evaluate([record])[0], records)


def _has_only_names(node: SyntaxNode) -> bool:
    """Return whether `node` has the form `a`, `a.b` or `a || b`."""
    if node["type"] == "subexpression":
        return all(child["type"] == "field" for child in node["children"])
    is_name_node = node["type"] in ("field", "or_expression")
    return is_name_node and all(map(_has_only_names, node["children"]))


def _find_named_values(batch: RowBatch, node: SyntaxNode) -> list[Any] | None:
    """Unlike JMESPath, this accepts any spelling of a field, and returns None if it is absent."""
    if node["type"] == "field":
        return batch.find_values(node["value"])
    first_child, *other_children = node["children"]
    values = _find_named_values(batch, first_child)
    if node["type"] == "subexpression":
        return values and evaluate_column(node | {"children": other_children}, values)
    if values and all(values):
        return values
    fallbacks = _find_named_values(batch, other_children[0])
    if values is None or fallbacks is None:
        return values or fallbacks
    rows = zip(values, get_truth_values(values), fallbacks, strict=True)
    return [value if is_true else fallback for value, is_true, fallback in rows]
