"""The registry of mutants.

A mutant is a plausible bug in one function of the reference. It is written as a function that takes
the original function followed by the original's arguments, and its docstring describes the mistake.
It calls other parts of the reference through their modules (`passages.archive_passage`), so that it
gets the versions without contracts: only a monitor may detect it.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from onceward_fuzz.targets.local import LocalTarget, open_local_target
from onceward_fuzz.targets.patching import Function
from onceward_spec.rule_id import RuleId


class Mutant(NamedTuple):
    """A bug, called `name`, that a campaign of `profile` must report under `rule`."""

    name: str
    rule: str
    profile: str
    mistake: str
    report: str | None  # A public bug report of a real scheduler that made this mistake.
    replacement: tuple[Function, Function]  # The reference's function, and the mutant's.

    def open_target(self) -> AbstractContextManager[LocalTarget]:
        """Open the reference in this process, with this mutant applied."""
        return open_local_target(self.name, self.replacement)


MUTANTS: dict[str, Mutant] = {}


def register_mutant(
    name: str,
    rule: RuleId,
    original: Function,
    report: str | None = None,
    profile: str = "recurring",
) -> Callable[[Function], Function]:
    """Return a decorator that registers a function as the mutant `name` of `original`."""

    def register(function: Function) -> Function:
        if name in MUTANTS:
            raise ValueError(f"the mutant name {name!r} is registered twice")
        mistake = " ".join((function.__doc__ or "").split())
        MUTANTS[name] = Mutant(name, str(rule), profile, mistake, report, (original, function))
        return function

    return register
