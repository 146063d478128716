"""Replacing a function of the reference from outside, so that the reference needs no switches.

A mutant runs with every icontract condition off. Otherwise a postcondition would raise before the
mutant's behaviour reached a monitor, and the mutant would say nothing about the oracle.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from inspect import isclass, isfunction, unwrap
from typing import Any

import onceward.hosts.continuation
import onceward.hosts.gateway  # noqa: F401  (These two load every module that can be patched.)
from onceward_fuzz.targets import cron_clock, state_file

Function = Callable[..., Any]
# The class attributes in which icontract keeps a class's invariants.
_INVARIANT_LISTS = ("__invariants__", "__invariants_on_call__", "__invariants_on_setattr__")


@contextmanager
def patch_reference(replacement: tuple[Function, Function] | None = None) -> Iterator[None]:
    """Turn the reference's contracts off, and apply `replacement` if there is one.

    `replacement` is a pair `(original, mutant)`. Each call of `original(*args)` becomes a call of
    `mutant(original, *args)`.
    """
    with ExitStack() as undo:
        undo.callback(clear_caches)

        def set_attribute(owner: object, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for module, name, value in _list_definitions():
            if isfunction(value):
                patched = unwrap(value) if hasattr(value, "__postconditions__") else value
                if replacement and patched is unwrap(replacement[0]):
                    patched = partial(replacement[1], patched)
                if patched is not value:
                    set_attribute(module, name, patched)
            elif isclass(value) and vars(value).get("__invariants__"):
                for list_name in _INVARIANT_LISTS:
                    set_attribute(value, list_name, [])
                set_attribute(value, "__init__", unwrap(value.__init__))  # The wrapper is slow.
        clear_caches()
        yield


def clear_caches() -> None:
    """Empty the reference's caches, which would carry one mutant's results over to the next."""
    for _, _, value in _list_definitions():
        if hasattr(value, "cache_clear"):
            value.cache_clear()


def _list_definitions() -> list[tuple[object, str, Any]]:
    """List (module, name, value) for each name that is bound to a definition in the reference.

    The built-in target's cron clock and state file count as part of the reference.
    """
    target_definitions = [
        (module, name, value)
        for module in (cron_clock, state_file)
        for name, value in vars(module).items()
    ]
    return target_definitions + [
        (module, name, value)
        for module_name, module in list(sys.modules.items())
        if module_name.partition(".")[0] == "onceward"
        for name, value in vars(module).items()
        if callable(value) and str(getattr(value, "__module__", "")).startswith("onceward.")
    ]
