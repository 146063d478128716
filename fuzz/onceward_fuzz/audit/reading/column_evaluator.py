"""Evaluates a JMESPath syntax tree on a whole column of values.

jmespath's interpreter takes one value at a time, at about a microsecond for each node. Here each
node is visited once for a column. That interpreter still evaluates conditions, once for each
distinct set of the fields that they read, and every kind of node that has no case below.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, compress, islice, repeat
from operator import not_
from typing import Any

from jmespath.visitor import TreeInterpreter

# A node of jmespath's syntax tree, with the keys `type`, `children` and `value`.
type SyntaxNode = dict[str, Any]

_LOGICAL_TYPES = ("or_expression", "and_expression")
_OPERATOR_TYPES = ("comparator", "not_expression", "function_expression")
_visit: Callable[[Any, Any], Any] = TreeInterpreter().visit


def evaluate_column(node: SyntaxNode, values: list[Any]) -> list[Any]:
    """Return the result of the expression `node` for each of `values`."""
    if _is_condition(node) and (field_names := _list_operand_fields(node)):
        with suppress(TypeError):  # An array or an object cannot be a key of the cache.
            return _evaluate_condition(node, sorted(field_names), values)
    match node["type"]:
        case "identity":
            return values
        case "literal":
            return [node["value"]] * len(values)
        case "field":
            return _get_field(node["value"], values)
        case "index" if (index := node["value"]) >= 0:
            return [
                each[index] if type(each) is list and index < len(each) else None for each in values
            ]
        case "subexpression" | "index_expression" | "pipe":
            for child in node["children"]:
                values = evaluate_column(child, values)
            return values
        case "or_expression" | "and_expression":
            return _evaluate_logical_operator(node, values)
        case "filter_projection":
            return _evaluate_filter(node, values)
    return list(map(partial(_visit, node), values))


def get_truth_values(values: list[Any]) -> list[bool]:
    """Return whether each of `values` is true in JMESPath, where 0 is."""
    return [True if each else type(each) in (int, float) for each in values]


def _get_field(name: str, values: list[Any]) -> list[Any]:
    with suppress(TypeError):  # A value is not an object.
        return list(map(dict.get, values, repeat(name)))
    return [each.get(name) if type(each) is dict else None for each in values]


def _evaluate_logical_operator(node: SyntaxNode, values: list[Any]) -> list[Any]:
    """The right operand is evaluated only for the rows that the left one does not decide."""
    left_node, right_node = node["children"]
    left_values = evaluate_column(left_node, values)
    is_or = node["type"] == "or_expression"
    if all(left_values):
        return left_values if is_or else evaluate_column(right_node, values)
    are_true = get_truth_values(left_values)
    are_undecided = list(map(not_, are_true)) if is_or else are_true
    right_values = evaluate_column(right_node, list(compress(values, are_undecided)))
    if len(right_values) in (0, len(values)):
        return right_values or left_values
    next_right = iter(right_values).__next__
    rows = zip(left_values, are_undecided, strict=True)
    return [next_right() if is_undecided else left for left, is_undecided in rows]


def _evaluate_filter(node: SyntaxNode, values: list[Any]) -> list[Any]:
    array_node, projection_node, condition_node = node["children"]
    arrays = [each if type(each) is list else None for each in evaluate_column(array_node, values)]
    items = list(chain.from_iterable(filter(None, arrays)))
    are_selected = get_truth_values(evaluate_column(condition_node, items))
    selected = iter(evaluate_column(projection_node, list(compress(items, are_selected))))
    results: Iterator[Any] = iter([next(selected) if each else None for each in are_selected])
    return [
        array and [each for each in islice(results, len(array)) if each is not None]
        for array in arrays
    ]


def _is_condition(node: SyntaxNode) -> bool:
    if node["type"] in _LOGICAL_TYPES:
        return all(map(_is_condition, node["children"]))
    return node["type"] in _OPERATOR_TYPES


def _list_operand_fields(node: SyntaxNode) -> set[str] | None:
    """Return the fields that `node` reads, or None if it reads anything other than fields."""
    if node["type"] == "field":
        return {node["value"]}
    if node["type"] not in (*_LOGICAL_TYPES, *_OPERATOR_TYPES, "literal"):
        return None
    field_names: set[str] = set()
    for child_field_names in map(_list_operand_fields, node["children"]):
        if child_field_names is None:
            return None
        field_names |= child_field_names
    return field_names


def _evaluate_condition(node: SyntaxNode, field_names: list[str], values: list[Any]) -> list[Any]:
    @lru_cache(maxsize=None, typed=True)
    def evaluate(*operands: Any) -> Any:
        return _visit(node, dict(zip(field_names, operands, strict=True)))

    return list(map(evaluate, *(_get_field(name, values) for name in field_names), strict=True))
