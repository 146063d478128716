"""Extensions to CrossHair's library patches, for the values of `symbolic_values.py`."""

import dataclasses
import dis
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any
from unittest.mock import patch

import icontract._checkers
from crosshair import NoTracing
from crosshair.core import register_opcode_patch
from crosshair.libimpl.builtinslib import SymbolicInt
from crosshair.tracers import (  # type: ignore[attr-defined]
    COMPOSITE_TRACER,
    TracingModule,
    frame_stack_read,
    frame_stack_write,
)

# Importing this module registers CrossHair's own patches. It also disables icontract for the whole
# process, which `patch.dict` undoes: contracts must stay on in code that is not being proved.
with patch.dict(vars(icontract._checkers)):
    import crosshair.core_and_libs  # noqa: F401

from onceward_properties.proofs.symbolic_text import SymbolicText, create_bool
from onceward_properties.proofs.symbolic_values import replace_fields


class _ClampingTuple:
    """A tuple whose slices have finitely many paths, however large a symbolic bound is."""

    def __init__(self, items: tuple[Any, ...]) -> None:
        self._items = items

    def __getitem__(self, bounds: slice) -> tuple[Any, ...]:
        return self._items[self._clamp(bounds.start) : self._clamp(bounds.stop)]

    def _clamp(self, bound: Any) -> int | None:
        if bound is None:
            return None
        length = len(self._items)
        return next((index for index in range(-length, length) if bound <= index), length)


class _TupleSliceInterceptor(TracingModule):
    """Wraps a tuple that is sliced at a symbolic bound. CrossHair would try every integer."""

    opcodes_wanted = frozenset([dis.opmap["BINARY_SLICE"]])

    def trace_op(self, frame: FrameType, codeobj: object, opcodenum: int) -> None:
        container, *bounds = (frame_stack_read(frame, index) for index in (-3, -2, -1))
        if type(container) is tuple and SymbolicInt in map(type, bounds):
            frame_stack_write(frame, -3, _ClampingTuple(container))


register_opcode_patch(_TupleSliceInterceptor())


@contextmanager
def apply_patches() -> Iterator[None]:
    """Keep `replace`, `fullmatch` and f-strings symbolic. Enter it on each path, untraced."""
    functions: dict[Any, Any] = {
        dataclasses.replace: _replace_lazily,
        re.Pattern.fullmatch: _match_symbolically,
    }
    COMPOSITE_TRACER.patching_module.add(functions)
    try:
        # CrossHair would format each possible value of an integer in turn.
        with patch.object(SymbolicInt, "__format__", SymbolicText.__format__):
            yield
    finally:
        COMPOSITE_TRACER.patching_module.pop(functions)


def _replace_lazily(record: Any, /, **changes: Any) -> Any:
    with NoTracing():
        return replace_fields(record, changes)


def _match_symbolically(pattern: re.Pattern[str], text: Any) -> Any:
    """Match `pattern` against `text`. For symbolic text, return an arbitrary boolean."""
    with NoTracing():
        if isinstance(text, SymbolicText):
            return create_bool()
    return re.Pattern.fullmatch(pattern, text)
