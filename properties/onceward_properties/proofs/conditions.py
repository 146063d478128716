"""How a condition is stated.

A condition is a function that must return True for every value of its annotated parameters. Its
docstring is its claim. It calls the reference through modules (`passages.archive_passage`), so that
a mutant can replace the function that it calls.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from onceward_spec.rule_id import RuleId

# Takes a condition's arguments by keyword, and patches out code that cannot run symbolically.
type StubFactory = Callable[..., AbstractContextManager[Any]]


class Condition(NamedTuple):
    """The claim that `predicate` always returns True, which supports `rule`."""

    name: str
    rule: str
    claim: str
    refuted_by: str  # A mutant for which the predicate is false, which shows that it can fail.
    predicate: Callable[..., bool]
    create_stubs: StubFactory


CONDITIONS: dict[str, Condition] = {}


def register_condition[F: Callable[..., bool]](
    name: str, rule: RuleId, refuted_by: str, stubs: StubFactory = lambda **_: nullcontext()
) -> Callable[[F], F]:
    """Return a decorator that registers a predicate as the condition `name`."""

    def register(predicate: F) -> F:
        claim = " ".join((predicate.__doc__ or "").split())
        CONDITIONS[name] = Condition(name, str(rule), claim, refuted_by, predicate, stubs)
        return predicate

    return register


def does_raise(
    error_type: type[Exception], function: Callable[..., Any], *arguments: object
) -> bool:
    """Return whether `function(*arguments)` raises `error_type`."""
    try:
        function(*arguments)
    except error_type:
        return True
    return False
