"""A user's Python object as a target. It receives the wire protocol's messages without a pipe."""

import traceback
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Protocol, runtime_checkable

from msgspec import DecodeError, json

from onceward_fuzz.targets.base import TargetFactory
from onceward_fuzz.targets.channel import RpcError, format_excerpt
from onceward_fuzz.targets.stdio import open_wire_target
from onceward_properties.simulator.errors import AdapterError
from onceward_spec.protocol import wire

INTERNAL_ERROR = -32603  # JSON-RPC's code for an exception in the server.
# Takes a time of day, a zone and an instant, and returns the next due instant.
NextDue = Callable[[str, str, int], int]


@runtime_checkable
class Handler(Protocol):
    """An adapter in the form of a Python object."""

    def handle(self, method: str, params: dict[str, Any]) -> Any:
        """Return the result of `method` as plain JSON values. An exception is an error response."""


class _ClockHandler:
    """Serves the `clock` profile from a `next_due` function."""

    def __init__(self, next_due: NextDue) -> None:
        self._next_due = next_due

    def handle(self, method: str, params: dict[str, Any]) -> Any:
        if method == "hello":
            return {"name": getattr(self._next_due, "__name__", "clock"), "profiles": ["clock"]}
        if method == "clock.next":
            return {"at": self._next_due(params["time"], params["zone"], params["after"])}
        raise NotImplementedError(method)


class _ObjectConnection:
    """A `Connection` to a handler that `create_handler` returns."""

    closed = False

    def __init__(self, create_handler: Callable[[], Handler]) -> None:
        try:
            self._handler = create_handler()
        except Exception:
            raise AdapterError(
                f"it cannot be created or copied\n{traceback.format_exc()}"
            ) from None
        self._last_request = b""

    def call[T](self, method: str, params: wire.Message, decoder: json.Decoder[T]) -> T:
        encoded_params = json.encode(params)
        self._last_request = b"%b %b" % (method.encode(), encoded_params)
        try:
            result = self._handler.handle(method, json.decode(encoded_params))
        except NotImplementedError:
            message = f"it does not implement `{method}`"
            raise RpcError(message, wire.RpcErrorObject(wire.METHOD_NOT_FOUND, message)) from None
        except Exception as error:
            summary = self.build_error("it raised an exception")
            message = f"{summary}\n{traceback.format_exc().rstrip()}"
            raise RpcError(message, wire.RpcErrorObject(INTERNAL_ERROR, repr(error))) from None
        try:
            return decoder.decode(json.encode(result))
        except (DecodeError, TypeError, UnicodeError) as error:
            raise self.build_error(f"its result for `{method}` is malformed: {error}") from None

    def call_batch[T](
        self, method: str, all_params: Sequence[wire.Message], decoder: json.Decoder[T]
    ) -> list[T]:
        return [self.call(method, params, decoder) for params in all_params]

    def build_error(self, problem: str) -> AdapterError:
        return AdapterError(f"{problem}\n  sent: {format_excerpt(self._last_request)}")

    def close(self) -> None:
        self.closed = True


def build_object_target_factory(target: Handler | type[Handler] | NextDue) -> TargetFactory:
    """Return the function that opens `target`, which is a handler, its class or a clock function.

    Each simulated process is a new instance of the class, or a deep copy of the handler.
    """
    create_handler: Callable[[], Handler]
    if isinstance(target, Handler):
        create_handler = target if isinstance(target, type) else partial(deepcopy, target)
    elif callable(target) and not isinstance(target, type):
        create_handler = partial(_ClockHandler, target)
    else:
        raise TypeError(
            f"the target {target!r} is not a command, a function (time, zone, after) or an object "
            "with handle(method, params)"
        )
    return partial(open_wire_target, partial(_ObjectConnection, create_handler))
