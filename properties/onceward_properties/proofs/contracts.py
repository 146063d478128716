"""The reference's own icontract conditions, as obligations for the prover.

An obligation is about one function. It assumes the function's `@require` conditions, and the
`@invariant` conditions of the classes of its arguments. It claims that the function either refuses
the command, or returns a result that satisfies:

- one of its `@ensure` conditions, or
- every `@invariant` of the class that it returns.

The conditions are the same objects that icontract evaluates at run time.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from inspect import getmembers, isclass, isfunction, unwrap
from pkgutil import walk_packages
from typing import Any, NamedTuple, get_type_hints
from unittest.mock import patch

import onceward
from onceward.clock import DailyClock
from onceward.errors import CommandRefusedError
from onceward.gateway.decisions.refusals import RequestDeniedError
from onceward.recurring.decisions.document import EditableSettings, Passage
from onceward_properties.proofs.clock import UTC_CLOCK, stub_zone_database
from onceward_properties.proofs.schedules import stub_passage_ids


class Contract(NamedTuple):
    """A claim about the result of `function`. `rule` is None for the class invariants."""

    name: str
    rule: str | None
    function: Callable[..., Any]  # Without icontract's wrapper.
    preconditions: list[Any]  # These are icontract's own `Contract` objects.
    check_result: Callable[[Mapping[str, Any]], Any]  # Takes the arguments and `result`.

    @property
    def qualified_name(self) -> str:
        """The dotted path of `function`."""
        return f"{self.function.__module__}.{self.function.__name__}"

    def holds_for(self, **arguments: Any) -> Any:
        """Return whether a call with `arguments` satisfies the contract."""
        if not all(_evaluate(condition, arguments) for condition in self.preconditions):
            return True
        # A mutant replaces the attribute of the module.
        function = getattr(sys.modules[self.function.__module__], self.function.__name__)
        try:
            result = function(*arguments.values())
        except CommandRefusedError, RequestDeniedError:
            return True
        return self.check_result({**arguments, "result": result})


def satisfies_invariants(record: Any) -> bool:
    """Return whether `record` satisfies every `@invariant` of its class."""
    invariants = _INVARIANTS_BY_CLASS.get(getattr(record, "record_type", type(record)), ())
    return all(invariant.condition(record) for invariant in invariants)


@contextmanager
def stub_calendar(**_: object) -> Iterator[None]:
    """Accept any clock, make every schedule due at 07:00 UTC, and give every new passage one ID."""
    with (
        stub_zone_database(UTC_CLOCK),
        stub_passage_ids(),
        patch.object(DailyClock, "__post_init__", lambda _: None),
        patch.object(EditableSettings, "clock", UTC_CLOCK),
    ):
        yield


def _evaluate(condition: Any, values: Mapping[str, Any]) -> Any:
    return condition.condition(*[values[name] for name in condition.condition_args])


def _keeps_invariants(values: Mapping[str, Any]) -> bool:
    result = values["result"]
    is_an_argument = any(result is values[name] for name in values if name != "result")
    return is_an_argument or satisfies_invariants(result)


def _list_definitions(predicate: Callable[[Any], bool]) -> Iterator[Any]:
    for module_info in walk_packages(onceward.__path__, "onceward."):
        members = getmembers(import_module(module_info.name), predicate)
        yield from (value for _, value in members if value.__module__ == module_info.name)


def _returns_document(function: Callable[..., Any]) -> bool:
    """Return whether `function` is a public decision that returns a class with invariants."""
    if ".decisions." not in function.__module__ or function.__name__.startswith("_"):
        return False
    return_type = get_type_hints(function).get("return")
    if return_type is Passage:  # `stub_calendar` replaces the functions that build one.
        return False
    return isclass(return_type) and bool(_INVARIANTS_BY_CLASS.get(return_type))


def _collect_contracts() -> Iterator[Contract]:
    name_counts = Counter[str]()
    for wrapper in _list_definitions(isfunction):
        function, prefix = unwrap(wrapper), wrapper.__name__.replace("_", "-")
        groups = getattr(wrapper, "__preconditions__", ())
        preconditions = [condition for group in groups for condition in group]
        # icontract lists the innermost decorator first.
        postconditions = reversed(getattr(wrapper, "__postconditions__", ()))
        checks: list[tuple[str | None, Any]] = [
            (str(condition.description), partial(_evaluate, condition))
            for condition in postconditions
        ]
        if _returns_document(function):
            checks.append((None, _keeps_invariants))
        for rule, check_result in checks:
            name = f"{prefix}/{rule or 'invariants'}"
            name_counts[name] += 1
            suffix = f"/{name_counts[name]}" if name_counts[name] > 1 else ""
            yield Contract(name + suffix, rule, function, preconditions, check_result)


# These are collected on import, because `patch_reference` later removes them from the reference.
_INVARIANTS_BY_CLASS = {
    kind: list(vars(kind).get("__invariants__", ())) for kind in _list_definitions(isclass)
}
CONTRACTS = {contract.name: contract for contract in _collect_contracts()}
