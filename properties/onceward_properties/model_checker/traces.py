"""A counterexample as text: for each step, the action and the variables that it changed."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from msgspec.structs import asdict

from onceward_properties.model_checker.checker import Counterexample
from onceward_spec.models.tla import Model, Record


def format_steps(model: Model[Any], counterexample: Counterexample) -> list[str]:
    """Return one line for each step of `counterexample`, a behaviour of `model`."""
    lines = []
    for state, successor in pairwise(counterexample.states):
        action = next(
            each for each in model.get_actions() if successor in each.get_successors(state)
        )
        label = model.describe_step(action.name, state, successor)
        changes = _format_changes(model.get_variables(state), model.get_variables(successor))
        lines.append(f"{label}: {', '.join(changes)}".removesuffix(": "))
    return lines


def format_initial_choices(model: Model[Any], counterexample: Counterexample) -> str:
    """Return the variables that `model.init` leaves open, as `counterexample` chose them."""
    chosen = model.get_variables(counterexample.states[0])
    alternatives = [model.get_variables(state) for state in model.init()]
    return ", ".join(
        f"{name} = {format_value(value)}"
        for name, value in chosen.items()
        if any(alternative[name] != value for alternative in alternatives)
    )


def format_conclusion(counterexample: Counterexample) -> str:
    """Return the line that follows the last step of `counterexample`."""
    if counterexample.loop_index == len(counterexample.states) - 1:
        return "no fair action is enabled, so the behaviour can stay in this state forever"
    if counterexample.loop_index is not None:
        return f"the steps from step {counterexample.loop_index + 1} repeat forever"
    if counterexample.kind == "deadlock":
        return "no action is enabled in this state"
    return f"this {'step' if counterexample.kind == 'step' else 'state'} violates the property"


def format_value(value: object) -> str:
    """Return `value` as text: `{set}`, `<sequence>`, or `[key: value]` for a function or record."""
    match value:
        case frozenset():
            return f"{{{', '.join(sorted(map(format_value, value)))}}}"
        case tuple():
            return f"<{', '.join(map(format_value, value))}>"
        case frozendict():
            return f"[{', '.join(f'{key}: {format_value(value[key])}' for key in value)}]"
        case Record():
            return format_value(frozendict(asdict(value)))
    return str(value).lower()


def _format_changes(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    """Yield an assignment for each variable that changed, or for each of its changed parts."""
    for name, value in new.items():
        before = old.get(name)
        if isinstance(before, Record) and isinstance(value, Record):
            fields = _format_changes(asdict(before), asdict(value))
            yield from (f"{name}.{assignment}" for assignment in fields)
        elif isinstance(before, frozendict) and isinstance(value, frozendict):
            for key in before | value:
                if key not in value:
                    yield f"{name}[{key}] is removed"
                elif key not in before or before[key] != value[key]:
                    yield f"{name}[{key}] = {format_value(value[key])}"
        elif before != value:
            yield f"{name} = {format_value(value)}"
