"""The simulated networks from the clients to the gateway, and from the gateway to the service.

A fault drops, delays or duplicates a message, and releasing delayed messages reorders them. The
network gives the two guarantees of TCP: a message does not outlive the process to which it was
sent, and a caller receives only the response to the first copy of its request.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from onceward_properties.simulator.events import Event, FaultInjected
from onceward_properties.simulator.fault_injector import FaultInjector

# A crash fault kills the gateway, so it applies only to the gateway's own calls.
_CRASH_TARGETS = (
    "bridge.control",
    "bridge.status",
    "bridge.snapshot",
    "bridge.create",
    "bridge.edit",
    "bridge.mark",
    "form.reply",
    "form.reread",
    "location.owner",
)
_FAULT_TARGETS = {"crash-before": _CRASH_TARGETS, "crash-after": _CRASH_TARGETS, "unknown": ()}


class NetworkResult(NamedTuple):
    """What a caller receives: a `value`, or a failure."""

    value: Any
    has_failed: bool = False


FAILURE = NetworkResult(None, has_failed=True)


@dataclass(slots=True, eq=False)
class NetworkCall:
    """A request from the process `caller` to the process `callee`, and its way back."""

    operation: str  # The name by which a fault selects it.
    caller: str
    callee: str
    serve: Callable[[NetworkCall], None]  # Must lead to `Network.reply`, now or later.
    on_result: Callable[[NetworkResult], None] | None  # None if nobody waits for the result.
    fault_kind: str | None = None


class DelayedMessage(NamedTuple):
    """The request of `call` if `result` is None, and otherwise its response."""

    call: NetworkCall
    result: NetworkResult | None


class Network:
    """Carries calls, injects the faults of `fault_injector`, and reports each to `emit`."""

    def __init__(
        self,
        fault_injector: FaultInjector,
        emit: Callable[[Event], None],
        crash_gateway: Callable[[], None],
    ) -> None:
        self.delayed_messages: list[DelayedMessage] = []
        self.delivered_count = 0
        self._fault_injector = fault_injector
        self._emit = emit
        self._crash_gateway = crash_gateway
        self._queued_requests: deque[NetworkCall] = deque()
        self._queued_results: deque[tuple[NetworkCall, NetworkResult]] = deque()
        self._calls_in_progress: list[NetworkCall] = []

    def send(self, call: NetworkCall) -> None:
        """Queue the request of `call`."""
        self._queued_requests.append(call)

    def reply(self, call: NetworkCall, result: NetworkResult) -> None:
        """Queue `result` as the response to `call`."""
        self._calls_in_progress.remove(call)
        if call.fault_kind == "delay-reply":
            self.delayed_messages.append(DelayedMessage(call, result))
        elif call.fault_kind == "lose-reply":
            self._queued_results.append((call, FAILURE))
        else:
            self._queued_results.append((call, result))

    def process_next_message(self) -> bool:
        """Process one queued message, responses first. Return False if none is queued."""
        if self._queued_results:
            self._deliver_result(*self._queued_results.popleft())
        elif self._queued_requests:
            self._transmit_request(self._queued_requests.popleft())
        else:
            return False
        return True

    def release_message(self, index: int) -> None:
        """Let the message at `index` of `delayed_messages` continue."""
        call, result = self.delayed_messages.pop(index)
        if result is None:
            self._deliver_request(call)
        else:
            self._queued_results.append((call, result))

    def drop_process(self, process: str) -> None:
        """Handle the death of `process`. Calls to it fail, and its own requests stay in transit."""
        undelivered = [call for call, result in self.delayed_messages if result is None]
        unanswered = [*self._queued_requests, *undelivered, *self._calls_in_progress]
        answered = [call for call, _ in (*self.delayed_messages, *self._queued_results)]
        for call in (*unanswered, *answered):
            if call.caller == process:
                call.on_result = None
        self._queued_results.extend(
            (call, FAILURE) for call in unanswered if call.callee == process
        )
        self._queued_requests = deque(
            call for call in self._queued_requests if call.callee != process
        )
        self._calls_in_progress = [
            call for call in self._calls_in_progress if call.callee != process
        ]
        self.delayed_messages = [
            message for message in self.delayed_messages if _has_recipient(message, process)
        ]

    def _transmit_request(self, call: NetworkCall) -> None:
        """Deliver, delay, duplicate or drop the request of `call`, as its fault requires."""
        if self._fault_injector.is_armed:
            call.fault_kind = self._fault_injector.select_fault(call.operation, _FAULT_TARGETS)
        fault_kind = call.fault_kind
        if fault_kind:
            self._emit(FaultInjected(fault_kind, call.operation))
        if fault_kind in ("duplicate", "time-out"):
            copy = replace(call, on_result=None, fault_kind=None)
            self.delayed_messages.append(DelayedMessage(copy, None))
        if fault_kind == "delay":
            self.delayed_messages.append(DelayedMessage(call, None))
        elif fault_kind in ("fail", "time-out"):
            self._queued_results.append((call, FAILURE))
        elif fault_kind == "crash-before":
            self._crash_gateway()
        else:
            self._deliver_request(call)

    def _deliver_request(self, call: NetworkCall) -> None:
        self.delivered_count += 1
        self._calls_in_progress.append(call)
        call.serve(call)

    def _deliver_result(self, call: NetworkCall, result: NetworkResult) -> None:
        on_result, call.on_result = call.on_result, None
        if on_result is None:
            return
        if call.fault_kind == "crash-after":
            self._crash_gateway()
        else:
            on_result(result)


def _has_recipient(message: DelayedMessage, dead_process: str) -> bool:
    """Return whether anybody can still receive `message` after `dead_process` has died."""
    if message.result is None:
        return message.call.callee != dead_process
    return message.call.on_result is not None
