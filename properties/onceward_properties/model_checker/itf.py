"""A counterexample in the Informal Trace Format (ITF), which Apalache and Quint tools read.

Those tools give each variable one type. ITF has no null, so a model uses a named value of the
variable's own type, such as "none", for the absence of a value.
"""

from typing import Any

from msgspec.structs import asdict

from onceward_properties.model_checker.checker import Counterexample
from onceward_spec.models.tla import Model, Record


def encode_trace(model: Model[Any], counterexample: Counterexample) -> dict[str, object]:
    """Return the ITF document for `counterexample`, a behaviour of `model`."""
    states, loop_index = counterexample.states, counterexample.loop_index
    if loop_index is not None and loop_index < len(states) - 1:
        states = states[:-1]  # ITF does not repeat the state at which the loop starts.
    rows = [model.get_variables(state) for state in states]
    return {
        "#meta": {"format": "ITF", "source": model.name, "description": counterexample.claim},
        "vars": list(rows[0]),
        "states": [
            {"#meta": {"index": index}} | {name: encode_value(row[name]) for name in row}
            for index, row in enumerate(rows)
        ],
        **({} if loop_index is None else {"loop": loop_index}),
    }


def encode_value(value: object) -> Any:
    """Return the ITF expression for `value`, which is the value of a model's variable."""
    match value:
        case bool() | str():
            return value
        case int():
            return {"#bigint": str(value)}
        case tuple():
            return [encode_value(item) for item in value]
        case frozenset():
            return {"#set": [encode_value(item) for item in sorted(value, key=repr)]}
        case frozendict():
            return {"#map": [[encode_value(key), encode_value(value[key])] for key in value]}
        case Record():
            return {field: encode_value(item) for field, item in asdict(value).items()}
    raise TypeError(f"value {value!r} has type {type(value).__name__}, which ITF cannot represent")
