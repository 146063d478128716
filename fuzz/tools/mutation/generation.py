"""Generating mutants: mutmut's operators, and deleted or swapped statements that await."""

import ast
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from difflib import ndiff
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import libcst
from mutmut.mutation.file_mutation import create_mutations

import onceward

REFERENCE_DIRECTORY = Path(onceward.__file__).parent
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
# A changed function, and the lines that a scenario must execute to reach the change.
type _Change = tuple[FunctionNode, range]


class GeneratedMutant(NamedTuple):
    """One changed function of the reference."""

    name: str  # The function and its diff, without line numbers.
    function: str  # As `module:qualified_name`, relative to the package `onceward`.
    source: str
    lines: tuple[int, ...]  # A scenario that executes none of these cannot reach the change.

    @property
    def module(self) -> str:
        """The name of the function's module, relative to the package `onceward`."""
        return self.function.partition(":")[0]


def list_source_files() -> list[Path]:
    """Return the files that are mutated: the clock, and every decision and procedure."""
    patterns = ("*/decisions/*.py", "*/procedures/*.py")
    paths = (path for pattern in patterns for path in REFERENCE_DIRECTORY.glob(pattern))
    return [REFERENCE_DIRECTORY / "clock.py", *sorted(paths)]


def get_module_name(path: Path) -> str:
    """Return the name of the module at `path`, relative to the package `onceward`."""
    return ".".join(path.relative_to(REFERENCE_DIRECTORY).with_suffix("").parts)


def generate_mutants(path: Path) -> Iterator[GeneratedMutant]:
    """Yield the mutants of every function and method in the file at `path`."""
    source = _remove_decorators(path.read_text())
    module, mutations, _, _ = create_mutations(str(path), source)
    for name, function in _list_functions(ast.parse(source)):
        changes = list(_generate_await_changes(function))
        for mutation in mutations:
            owner, span = mutation.contained_by_top_level_function, mutation.source_span
            if not (isinstance(owner, libcst.FunctionDef) and span):
                continue
            if span.start_line in _get_line_range(function):
                changed_owner = owner.deep_replace(mutation.original_node, mutation.mutated_node)
                assert isinstance(changed_owner, libcst.FunctionDef)
                [changed] = ast.parse(module.code_for_node(changed_owner)).body
                assert isinstance(changed, FunctionNode)
                changes.append(
                    (changed, _get_entry_lines(function, span.start_line, span.end_line))
                )
        yield from _build_mutants(f"{get_module_name(path)}:{name}", function, changes)


def _remove_decorators(source: str) -> str:
    """Blank out the decorators in `source`, because mutmut skips decorated definitions."""
    lines = source.splitlines()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, FunctionNode | ast.ClassDef) and node.decorator_list:
            for line_number in range(node.decorator_list[0].lineno, node.lineno):
                lines[line_number - 1] = ""
    return "\n".join(lines) + "\n"


def _list_functions(scope: ast.Module | ast.ClassDef) -> Iterator[tuple[str, FunctionNode]]:
    for node in scope.body:
        if isinstance(node, FunctionNode):
            yield node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from ((f"{node.name}.{name}", method) for name, method in _list_functions(node))


def _get_line_range(first: ast.stmt, last: ast.stmt | None = None) -> range:
    return range(first.lineno, ((last or first).end_lineno or 0) + 1)


def _get_entry_lines(function: FunctionNode, start_line: int, end_line: int) -> range:
    """Return the lines of the innermost statement at `start_line`, without the body of a block."""
    statements = (node for node in ast.walk(function) if isinstance(node, ast.stmt))
    enclosing = (node for node in statements if start_line in _get_line_range(node))
    statement = min(enclosing, key=lambda node: len(_get_line_range(node)))
    if isinstance(statement, ast.If | ast.While | ast.For | ast.Match):
        return range(statement.lineno, end_line + 1)
    return _get_line_range(statement)


def _list_blocks(function: FunctionNode) -> list[list[ast.stmt]]:
    field_names = ("body", "orelse", "finalbody")
    values = (getattr(node, name, None) for node in ast.walk(function) for name in field_names)
    return [value for value in values if isinstance(value, list)]


def _contains_await(statement: ast.stmt) -> bool:
    if isinstance(statement, FunctionNode):
        return False
    return any(isinstance(node, ast.Await | ast.AsyncWith) for node in ast.walk(statement))


def _generate_await_changes(function: FunctionNode) -> Iterator[_Change]:
    """Delete each statement that awaits, and swap it with the next such statement in its block."""
    for block_index, block in enumerate(_list_blocks(function)):
        indices = [index for index, statement in enumerate(block) if _contains_await(statement)]
        for index in indices:
            changed = deepcopy(function)
            _list_blocks(changed)[block_index][index] = ast.Pass()
            yield changed, _get_line_range(block[index])
        for first, second in pairwise(indices):
            changed = deepcopy(function)
            swapped = _list_blocks(changed)[block_index]
            swapped[first], swapped[second] = swapped[second], swapped[first]
            yield changed, _get_line_range(block[first], block[second])


def _build_mutants(
    label: str, function: FunctionNode, changes: list[_Change]
) -> Iterator[GeneratedMutant]:
    original_source, diff_counts = ast.unparse(function), Counter[str]()
    lines_by_source = {ast.unparse(changed): lines for changed, lines in changes}
    lines_by_source.pop(original_source, None)
    for source, lines in lines_by_source.items():
        diff_lines = ndiff(original_source.splitlines(), source.splitlines())
        diff = " ".join(f"{line[0]} {line[1:].strip()}" for line in diff_lines if line[0] in "+-")
        diff_counts[diff] += 1
        suffix = f" ({diff_counts[diff]})" if diff_counts[diff] > 1 else ""
        yield GeneratedMutant(f"{label} {diff}{suffix}", label, source, tuple(lines))
