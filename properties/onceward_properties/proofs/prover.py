"""Running CrossHair on a claim.

CrossHair runs a predicate once for each path through it, with symbolic arguments, and asks Z3 which
branches are possible. A claim is confirmed only if every path was run to its end and returned True.
It is refuted only if a failing path's arguments, made concrete, fail again in a plain call.
"""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from inspect import Signature
from typing import Any, Literal, NamedTuple

from crosshair import NoTracing, ResumedTracing
from crosshair.core import explore_paths
from crosshair.options import DEFAULT_OPTIONS
from crosshair.statespace import RootNode, VerificationStatus, context_statespace
from crosshair.util import CrosshairUnsupported

from onceward_properties.proofs.conditions import StubFactory
from onceward_properties.proofs.patches import apply_patches
from onceward_properties.proofs.symbolic_values import (
    LazyRecord,
    SymbolicFactory,
    realize_value,
)

ProofStatus = Literal["confirmed", "refuted", "unproved"]


class Obligation(NamedTuple):
    """The claim that `predicate` returns True for all keyword arguments of `parameter_types`.

    Only arguments in which every dataclass instance satisfies `is_valid` count.
    """

    predicate: Callable[..., Any]
    parameter_types: Mapping[str, Any]
    create_stubs: StubFactory
    is_valid: Callable[[Any], Any] = lambda record: True


class ProofOutcome(NamedTuple):
    """The result of a proof. `detail` is the counterexample, or the reason that it is unproved."""

    status: ProofStatus
    detail: str | None = None
    # A confirmation covers collections up to this length. None means that no path read one.
    max_collection_length: int | None = None


def check_obligation(
    obligation: Obligation, cpu_seconds: float, max_paths: int = sys.maxsize
) -> ProofOutcome:
    """Try to prove `obligation`, with `cpu_seconds` and `max_paths` for each collection length.

    The result is the confirmation for the largest length that fits, unless some length refutes it.
    """
    outcome = _explore_paths(obligation, cpu_seconds, max_paths, max_collection_length=1)
    if outcome.status != "confirmed" or outcome.max_collection_length is None:
        return outcome
    longer = _explore_paths(obligation, cpu_seconds, max_paths, max_collection_length=2)
    return outcome if longer.status == "unproved" else longer


def _explore_paths(
    obligation: Obligation, cpu_seconds: float, max_paths: int, max_collection_length: int
) -> ProofOutcome:
    options = DEFAULT_OPTIONS.overlay(
        analysis_kind=(),
        per_condition_timeout=cpu_seconds,
        per_path_timeout=cpu_seconds,
        max_iterations=max_paths,
        max_uninteresting_iterations=sys.maxsize,
    )
    root, factory = RootNode(), SymbolicFactory(max_collection_length)
    exploration = explore_paths(
        lambda _: _run_path(obligation, factory), Signature(), options, root, _get_failure
    )
    failure = next(iter(exploration), None)
    if isinstance(failure, str):
        return ProofOutcome("unproved", failure)
    if failure is not None:
        return _replay_counterexample(obligation, failure)
    if exploration.exhausted and root.child.get_status() is VerificationStatus.CONFIRMED:
        bound = max_collection_length if factory.has_created_collection else None
        return ProofOutcome("confirmed", max_collection_length=bound)
    if exploration.exhausted:
        return ProofOutcome("unproved", "the solver could not finish a path")
    if exploration.iterations >= max_paths:
        return ProofOutcome("unproved", f"it has more than {max_paths} paths")
    return ProofOutcome("unproved", f"it needs more than {cpu_seconds:g} s of CPU time")


def _run_path(obligation: Obligation, factory: SymbolicFactory) -> dict[str, Any] | str | None:
    """Run one path through `obligation`, with symbolic arguments from `factory`.

    Return None if the path satisfies it, the concrete arguments if it does not, and a message if it
    needs something that CrossHair does not support.
    """
    with NoTracing(), apply_patches():
        factory.records.clear()
        try:
            types = obligation.parameter_types
            arguments = {name: factory.create(annotation) for name, annotation in types.items()}
            with obligation.create_stubs(**arguments), ResumedTracing():
                # Validity reads more fields, so it is checked only when it can matter.
                if _holds(obligation, arguments) or not _are_valid(obligation, factory.records):
                    return None
                context_statespace().detach_path()
            return {name: realize_value(value) for name, value in arguments.items()}
        except CrosshairUnsupported as error:
            return str(error)


def _are_valid(obligation: Obligation, records: list[LazyRecord]) -> bool:
    """Return whether all `records` are valid for `obligation`. Checking one may append more."""
    return all(obligation.is_valid(record) for record in records)


def _holds(obligation: Obligation, arguments: dict[str, Any]) -> bool:
    try:
        return bool(obligation.predicate(**arguments))
    except Exception:  # The replay reports it. CrossHair's own signals are not `Exception`s.
        return False


def _get_failure(
    space: object, before: object, after: object, result: object, error: object, stack: object
) -> object:
    """Return the `result` of `_run_path`, or describe its `error`. CrossHair calls this."""
    return result if error is None else f"the prover raised {error!r}"


def _replay_counterexample(obligation: Obligation, arguments: dict[str, Any]) -> ProofOutcome:
    formatted = ", ".join(f"{name}={_format_argument(value)}" for name, value in arguments.items())
    try:
        with obligation.create_stubs(**arguments):
            holds = obligation.predicate(**arguments)
    except Exception as error:
        return ProofOutcome("unproved", f"it raises {error!r} for {formatted}")
    if holds:
        return ProofOutcome("unproved", f"an approximation failed, but it is true for {formatted}")
    return ProofOutcome("refuted", f"it is false for {formatted}")


def _format_argument(value: Any) -> str:
    """Return the `repr` of `value`, without the dataclass fields that have their defaults."""
    if type(value) is tuple:
        return f"({', '.join(map(_format_argument, value))}{',' if len(value) == 1 else ''})"
    if not dataclasses.is_dataclass(value):
        return repr(value)
    fields = [
        f"{field.name}={_format_argument(getattr(value, field.name))}"
        for field in dataclasses.fields(value)
        if getattr(value, field.name) != field.default
    ]
    return f"{type(value).__name__}({', '.join(fields)})"
