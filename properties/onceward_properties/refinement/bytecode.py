"""Live-variable analysis of a coroutine's bytecode at the instruction where it is suspended."""

import dis
from collections.abc import Iterable
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

_NO_FALL_THROUGH = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RAISE_VARARGS", "RERAISE")


class Suspension(NamedTuple):
    """What is known about `code` when it is suspended at one instruction."""

    code: CodeType
    dead_variables: list[str]  # Each is assigned before it is next read, on every path.
    is_in_loop: bool  # Inside a `for` loop.


# Keyed by identity, because hashing a code object hashes all of its bytecode.
_suspensions: dict[tuple[int, int], Suspension] = {}


def analyze_suspension(code: CodeType, offset: int) -> Suspension:
    """Return the dead variables of `code` at the instruction at `offset`."""
    if (suspension := _suspensions.get((id(code), offset))) is None:
        suspension = _suspensions[id(code), offset] = _analyze(code, offset)
    return suspension


def _analyze(code: CodeType, offset: int) -> Suspension:
    bytecode = dis.Bytecode(code)
    instructions = {instruction.offset: instruction for instruction in bytecode}
    loops = [
        range(instruction.offset, instruction.argval)
        for instruction in instructions.values()
        if instruction.opname == "FOR_ITER" and instruction.offset <= offset < instruction.argval
    ]
    # A closure may read a cell, and the variables of an enclosing loop stand for the loop's index.
    kept = set(code.co_cellvars)
    for instruction in instructions.values():
        if any(instruction.offset in loop for loop in loops):
            kept.update(_get_assigned_variables(instruction))
    live = _find_live_variables(instructions, bytecode.exception_entries)[offset]  # type: ignore[attr-defined]
    dead_variables = [name for name in code.co_varnames if name not in live and name not in kept]
    return Suspension(code, dead_variables, bool(loops))


def _find_live_variables(
    instructions: dict[int, dis.Instruction], handlers: Iterable[tuple[int, int, int, int, bool]]
) -> dict[int, set[str]]:
    """Return the variables that are live before each of `instructions`, by its offset."""
    next_offsets = dict(pairwise(instructions))
    handler_offsets = {
        offset: target for start, end, target, _, _ in handlers for offset in range(start, end)
    }
    live: dict[int, set[str]] = {offset: set() for offset in instructions}
    has_changed = True
    while has_changed:
        has_changed = False
        for offset, instruction in reversed(instructions.items()):
            after: set[str] = set()
            if offset in next_offsets and not instruction.opname.startswith(_NO_FALL_THROUGH):
                after |= live[next_offsets[offset]]
            if instruction.jump_target is not None:
                after |= live[instruction.jump_target]
            before = after - set(_get_assigned_variables(instruction))
            before.update(_get_read_variables(instruction))
            if offset in handler_offsets:
                before |= live[handler_offsets[offset]]
            has_changed |= before != live[offset]
            live[offset] = before
    return live


def _get_variables(instruction: dis.Instruction) -> tuple[str, ...]:
    if instruction.opcode not in dis.haslocal:
        return ()
    names: str | tuple[str, ...] = instruction.argval
    return (names,) if isinstance(names, str) else names


def _get_assigned_variables(instruction: dis.Instruction) -> tuple[str, ...]:
    if instruction.opname == "STORE_FAST_LOAD_FAST":
        return _get_variables(instruction)[:1]
    return _get_variables(instruction) if instruction.opname.startswith("STORE_FAST") else ()


def _get_read_variables(instruction: dis.Instruction) -> tuple[str, ...]:
    """Any use of a variable other than an assignment counts as a read."""
    return _get_variables(instruction)[len(_get_assigned_variables(instruction)) :]
