"""Comparing suspended coroutines by value.

Two coroutines behave alike if their frames are equal: the same instruction, and equal values in
every variable and on the evaluation stack. CPython exposes the stack only to the garbage collector,
so a frame is read with `gc.get_referents`.

A variable that will never be read again cannot affect behaviour, but a stale copy of a document in
it would make equal coroutines look different. Such dead variables are set to None first. If that
analysis were wrong, the procedure would read None and fail, instead of being merged silently.
"""

import gc
from collections.abc import Callable, Iterable, Iterator
from operator import indexOf
from types import CellType, CoroutineType, FunctionType, GeneratorType
from typing import Any

from onceward_properties.refinement.bytecode import analyze_suspension

type Expander = Callable[[Any], Iterable[Any]]

_END = sentinel("_END")  # Closes the parts of a composite value in a fingerprint.


def compute_fingerprint(values: Iterable[Any]) -> tuple[Any, ...]:
    """Return a hashable value that is equal for two `values` only if they behave alike."""
    fingerprint: list[Any] = []
    _append_parts(values, fingerprint)
    return tuple(fingerprint)


def _append_parts(values: Iterable[Any], fingerprint: list[Any]) -> None:
    for value in values:
        if expand := _expander_by_type[type(value)]:
            fingerprint.append(type(value))
            _append_parts(expand(value), fingerprint)
            fingerprint.append(_END)
        else:
            fingerprint.append(value)


class _ExpanderTable(dict[type, Expander | None]):
    """The function that lists the parts of each type, or None if `==` compares that type."""

    def __missing__(self, kind: type) -> Expander | None:
        expanders: tuple[tuple[type | tuple[type, ...], Expander], ...] = (
            ((CoroutineType, GeneratorType), _get_frame_contents),
            ((tuple, list, set), iter),
            (dict, dict.items),
            (FunctionType, lambda function: (id(function.__code__), *(function.__closure__ or ()))),
            (CellType, gc.get_referents),
            (Exception, lambda error: (error.args, vars(error))),
            (Iterator, lambda iterator: iterator.__reduce__()),
        )
        self[kind] = next((expand for kinds, expand in expanders if issubclass(kind, kinds)), None)
        return self[kind]


_expander_by_type = _ExpanderTable()


def _get_frame_contents(coroutine: Any) -> list[Any]:
    frame = coroutine.cr_frame if type(coroutine) is CoroutineType else coroutine.gi_frame
    if frame is None:
        return []
    code, variables = frame.f_code, frame.f_locals
    suspension = analyze_suspension(code, frame.f_lasti)
    for name in suspension.dead_variables:
        variables[name] = None
    # The referents are the coroutine's names, frame, function and code, then variables and stack.
    referents = gc.get_referents(coroutine)
    contents = referents[indexOf(map(id, referents), id(code)) + 1 :]
    # A loop over a sequence keeps its index where it cannot be read. The loop's variable implies
    # the index unless items repeat, and in that case the coroutine must equal no other.
    if suspension.is_in_loop and any(map(_has_repeated_items, contents)):
        contents.append(object())
    return [id(code), frame.f_lasti, *contents]


def _has_repeated_items(value: Any) -> bool:
    if type(value) not in (list, tuple):
        return False
    return len({compute_fingerprint([item]) for item in value}) < len(value)
