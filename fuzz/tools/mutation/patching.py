"""Applying generated mutants to the loaded reference."""

import __future__

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from inspect import unwrap
from textwrap import indent
from types import FunctionType
from typing import Any

from mutation.generation import GeneratedMutant
from onceward_fuzz.targets.patching import clear_caches

_FUNCTION_ATTRIBUTES = ("__code__", "__defaults__", "__kwdefaults__")


@contextmanager
def apply_mutants(mutants: Iterable[GeneratedMutant]) -> Iterator[None]:
    """Replace the code of the functions of `mutants`, so that every reference to them sees it."""
    with ExitStack() as undo:
        for mutant in mutants:
            function = _find_function(mutant.function)
            for name in _FUNCTION_ATTRIBUTES:
                undo.callback(setattr, function, name, getattr(function, name))
                setattr(function, name, getattr(_compile_mutant(mutant), name))
        clear_caches()
        yield


@cache
def _find_function(label: str) -> FunctionType:
    module_name, _, qualified_name = label.partition(":")
    value: Any = import_module(f"onceward.{module_name}")
    for name in qualified_name.split("."):
        value = vars(value)[name]
    function: FunctionType = unwrap(getattr(value, "fget", value))  # A property has `fget`.
    return function


@cache
def _compile_mutant(mutant: GeneratedMutant) -> FunctionType:
    original = _find_function(mutant.function)
    # Inside a class, a method that calls `super()` gets the same closure cell as the original.
    source = f"class Holder:\n{indent(mutant.source, '    ')}"
    flags = __future__.annotations.compiler_flag
    namespace = dict(original.__globals__)
    exec(compile(source, original.__code__.co_filename, "exec", flags), namespace)
    function: FunctionType = vars(namespace["Holder"])[original.__name__]
    return function
