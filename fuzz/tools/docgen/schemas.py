"""The JSON Schemas of the wire protocol, generated from the message types."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec.json import schema_components

from onceward_spec.continuation import lockstep as continuation
from onceward_spec.protocol import wire
from onceward_spec.protocol.lockstep import StepParams, StepResult
from onceward_spec.recurring import calls, lockstep
from onceward_spec.scheduler import wire as scheduler

type _Schema = dict[str, Any]


def render_protocol_schema() -> str:
    """Return the schema of the `clock`, `scheduler` and `recurring` profiles."""
    methods = {
        "hello": (wire.HelloParams, wire.HelloResult),
        "clock.next": (wire.NextDueParams, wire.NextDueResult),
        "clock.offset": (wire.OffsetParams, wire.OffsetResult),
        **{request.method: (request, Any) for request in scheduler.REQUEST_TYPES},
        "run.start": (scheduler.RunParams, Any),
        "run.end": (scheduler.RunParams, scheduler.RunEndResult | None),
        **{each.method: (each, lockstep.RecurringStepOutput) for each in lockstep.INPUTS},
        "step": (StepParams[dict[str, Any]], StepResult[lockstep.RecurringStepOutput]),
    }
    return _render_schema(methods, calls.SessionStatus, calls.WatchedMessage)


def render_continuation_schema() -> str:
    """Return the schema of the `continuation` profile."""
    methods = {
        "hello": (wire.HelloParams, wire.HelloResult),
        **{
            each.method: (each, continuation.ContinuationStepOutput) for each in continuation.INPUTS
        },
        "step": (StepParams[dict[str, Any]], StepResult[continuation.ContinuationStepOutput]),
    }
    return _render_schema(methods)


def _render_schema(methods: Mapping[str, tuple[Any, Any]], *extra_types: type) -> str:
    """Render a schema for `methods`, which maps a method to the types of its params and result.

    The root accepts one message, alone or from a batch. A response does not name its method, so
    only its envelope can be checked there, and the key `methods` points at each result's schema.
    """
    types = [each for pair in methods.values() for each in pair]
    references, definitions = schema_components([*types, *extra_types])
    by_method = {
        name: {"params": params, "result": result}
        for name, params, result in zip(methods, references[::2], references[1::2], strict=False)
    }
    requests = [_build_request_schema(name, parts["params"]) for name, parts in by_method.items()]
    responses = [
        {"required": [key], "not": {"required": ["method"]}} for key in ("result", "error")
    ]
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"onceward wire protocol {wire.PROTOCOL_VERSION}",
        "type": "object",
        "required": ["jsonrpc", "id"],
        "properties": {"jsonrpc": {"const": "2.0"}},
        "anyOf": [*requests, *responses],
        "methods": by_method,
        "$defs": definitions,
    }
    return json.dumps(document, indent=1) + "\n"


def _build_request_schema(method: str, params: _Schema) -> _Schema:
    return {
        "required": ["method", "params"],
        "properties": {"method": {"const": method}, "params": params},
    }
