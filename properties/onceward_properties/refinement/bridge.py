"""The real gateway and service with an unreliable bridge between them.

The gateway's tasks exist only as the callers of calls in flight. A call that crosses the bridge
starts a task in the service, and that task keeps running if its caller times out or restarts.
A subclass supplies the client's actions, and the state that neither process holds.
"""

from collections.abc import Hashable, Iterator
from functools import cache
from typing import Any, ClassVar, override

from msgspec import json

from onceward.gateway.decisions.permits import GatewayState
from onceward.hosts import gateway as hosts
from onceward.hosts.lockstep_ports import LockRequest
from onceward_properties.gateway.environment import ORIGINAL_OWNER
from onceward_properties.gateway.service_environment import LOCATION, PROJECT, SECRET
from onceward_properties.refinement.base import RefinementModel
from onceward_properties.refinement.schedule import BOOT, NOW_MS_BY_DAY, SEPARATE_STEP
from onceward_properties.refinement.store import (
    ATOMIC_TRANSACTIONS,
    InternedStore,
    get_store_steps,
    is_commit,
    is_store_call,
)
from onceward_properties.refinement.tasks import CALL_FAILED, ProcedureRunner, TaskState
from onceward_properties.simulator.fault_injector import get_operation_name
from onceward_spec.gateway import calls
from onceward_spec.gateway.messages import Caller, EnvelopePayload, Request, RequestBody
from onceward_spec.gateway.state import Connections, Logins
from onceward_spec.models.tla import Method, Record, action, replace

START_MS = NOW_MS_BY_DAY[0]


class CallInFlight(Record, frozen=True):
    """A call that the gateway has made."""

    origin: TaskState  # The gateway's task as it made the call.
    is_awaited: bool = True  # False after a timeout or a restart, and for a duplicate.
    handler: TaskState | None = None  # The service's task, which holds the reply once it returns.

    @property
    def is_answered(self) -> bool:
        """Whether the service has finished handling the call."""
        return self.handler is not None and self.handler.call is None

    @property
    def may_have_effects(self) -> bool:
        """Whether the call can still change something, so that it matters with nobody waiting."""
        return not self.is_answered and not _is_read_only(self.origin)

    def get_sort_key(self) -> tuple[int, ...]:
        """Return a key that orders calls in the same way in every run."""
        handler_number = self.handler.serial_number if self.handler else 0
        return self.origin.serial_number, self.is_awaited, handler_number


class GatewayMemory:
    """An interned `GatewayState`, which hashes by identity."""

    def __init__(self, value: GatewayState) -> None:
        self.value = value


class BridgeState(Record, frozen=True):
    """The memory of both processes, the calls between them, and what is left of the bounds."""

    gateway_memory: GatewayMemory
    store: InternedStore
    environment: Any  # The subclass's own state.
    requests_left: int
    faults_left: int
    service_memory: Any = ()  # The IDs of the requests that the service has retired.
    calls: frozenset[CallInFlight] = frozenset()
    now_ms: int = START_MS

    def get_sorted_calls(self) -> list[CallInFlight]:
        """Return `calls` in an order that is the same in every run."""
        return sorted(self.calls, key=CallInFlight.get_sort_key)


class BridgeRefinement[A: Hashable](RefinementModel[BridgeState, A]):
    """The actions of the gateway, the service and the network between them."""

    reductions: ClassVar[tuple[str, ...]] = (
        ATOMIC_TRANSACTIONS,
        "logins and the owner never change, and both clocks agree",
    )

    def __init__(
        self, deep: bool = False, without: frozenset[str] = frozenset(), **constants: object
    ) -> None:
        super().__init__(deep, without, **constants)
        service_ports = hosts.LockstepServicePorts(BOOT, SECRET, (PROJECT, LOCATION))
        gateway_ports = hosts.LockstepGatewayPorts(GatewayState(""), SECRET)
        self.service = ProcedureRunner(service_ports, hosts.start_service_procedure, is_commit)
        self._gateway = ProcedureRunner(
            gateway_ports, hosts.start_gateway_procedure, lambda call: type(call) is calls.ReadOwner
        )
        self._memory_by_identity: dict[int, GatewayMemory] = {}
        self.boot_gateway = cache(self._create_gateway_memory)

    @override
    def is_final(self, state: BridgeState) -> bool:
        return not state.calls

    # Hooks for a subclass.

    def get_fixed_result(self, call: Any) -> Any:
        """Return the result of the service's `call` if it never varies, or else SEPARATE_STEP."""
        return True if type(call) is calls.RevalidatePrincipal else SEPARATE_STEP

    def apply_call(self, state: BridgeState, call: Any) -> tuple[BridgeState, Any]:
        """Return `state` after `call`, which is not for the store or the bridge, and its result."""
        raise NotImplementedError

    def on_gateway_step(self, state: BridgeState, task: TaskState) -> BridgeState:
        """Return `state` updated for a step of the gateway that left its task as `task`."""
        return state

    def on_gateway_restart(self, state: BridgeState) -> BridgeState:
        """Return `state` updated for a restart of the gateway."""
        return state

    def on_service_restart(self, state: BridgeState) -> BridgeState:
        """Return `state` updated for a restart of the service."""
        return state

    def post_request(self, state: BridgeState, path: str, body: RequestBody) -> BridgeState:
        """Return `state` after the gateway starts to handle a POST of `body` to `path`."""
        request = Request(path, Caller("cookie"), json.encode(body))
        task = self._gateway.start(request, state.now_ms, state.gateway_memory.value)
        return self._finish_gateway_step(state, task)

    # Actions.

    @action("call-goes-on")
    def advance_call(self, state: BridgeState) -> Iterator[BridgeState]:
        """A call of the gateway takes its next step in the service, or returns."""
        for call in state.get_sorted_calls():
            remaining = replace(state, calls=state.calls - {call})
            if type(call.origin.call) is not calls.SendEnvelope:
                successor, result = self.apply_call(remaining, call.origin.call)
                yield self._return_to_gateway(successor, call, result)
            elif call.handler and call.is_answered:
                yield self._return_to_gateway(remaining, call, call.handler.result)
            else:
                for successor, handler in self._advance_handler(remaining, call):
                    is_over = handler.call is None and not call.is_awaited
                    yield successor if is_over else _add_call(successor, call, handler=handler)

    @action("call-times-out")
    def time_out_call(self, state: BridgeState) -> Iterator[BridgeState]:
        """The gateway stops waiting for a call, which may still take effect."""
        for call in state.get_sorted_calls() if state.faults_left else ():
            if call.is_awaited:
                failed = replace(
                    state, calls=state.calls - {call}, faults_left=state.faults_left - 1
                )
                failed = self._return_to_gateway(failed, call, CALL_FAILED)
                yield _add_call(failed, call, is_awaited=False) if call.may_have_effects else failed

    @action("call-is-duplicated")
    def duplicate_call(self, state: BridgeState) -> Iterator[BridgeState]:
        """The network duplicates a call that has not arrived yet."""
        for call in state.get_sorted_calls() if state.faults_left else ():
            if call.is_awaited and not call.handler and call.may_have_effects:
                counted = replace(state, faults_left=state.faults_left - 1)
                yield _add_call(counted, call, is_awaited=False)

    @action("gateway-restarts")
    def restart_gateway(self, state: BridgeState) -> Iterator[BridgeState]:
        """The gateway loses its memory and its tasks. Its calls may still take effect."""
        if state.faults_left:
            surviving = (call for call in state.calls if call.may_have_effects)
            restarted = replace(
                state,
                gateway_memory=self.boot_gateway(state.faults_left),
                calls=frozenset(replace(call, is_awaited=False) for call in surviving),
                faults_left=state.faults_left - 1,
            )
            yield self.on_gateway_restart(restarted)

    @action("service-restarts")
    def restart_service(self, state: BridgeState) -> Iterator[BridgeState]:
        """The service loses its memory and its tasks, and every call in flight fails."""
        if state.faults_left:
            restarted = self.on_service_restart(
                replace(
                    state, service_memory=(), calls=frozenset(), faults_left=state.faults_left - 1
                )
            )
            for call in state.get_sorted_calls():
                restarted = self._return_to_gateway(restarted, call, CALL_FAILED)
            yield restarted

    NEXT: ClassVar[tuple[Method, ...]] = (
        advance_call,
        time_out_call,
        duplicate_call,
        restart_gateway,
        restart_service,
    )

    @override
    def describe_step(self, action_name: str, state: BridgeState, successor: BridgeState) -> str:
        changed = state.calls - successor.calls or successor.calls - state.calls
        if not (changed and action_name.startswith("call-")):
            return action_name
        call = min(changed, key=CallInFlight.get_sort_key)
        operation = get_operation_name(get_command(call.origin))
        if action_name != "call-goes-on":
            return f"{operation} {action_name.removeprefix('call-').replace('-', ' ')}"
        if call.handler is None:
            return f"{operation} arrives"
        if call.is_answered:
            return f"{operation} is answered"
        is_lock = type(call.handler.call) is LockRequest
        return f"{operation}: {'lock' if is_lock else get_operation_name(call.handler.call)}"

    def _advance_handler(
        self, state: BridgeState, call: CallInFlight
    ) -> Iterator[tuple[BridgeState, TaskState]]:
        """Yield the state and the service's task after each outcome of that task's next call."""
        is_lock_held = any(other.handler and other.handler.holds_lock for other in state.calls)
        now_ms, service = state.now_ms, self.service
        handler = call.handler or service.start(
            call.origin.call.envelope, now_ms, state.service_memory
        )

        def get_fixed_result(task: TaskState) -> Any:
            if type(task.call) is LockRequest:
                return SEPARATE_STEP if task.call.acquire and is_lock_held else None
            return SEPARATE_STEP if task.call is None else self.get_fixed_result(task.call)

        def resume(task: TaskState, result: Any) -> TaskState:
            while result is not SEPARATE_STEP:
                memory = state.service_memory if task is handler else service.memory
                task = service.resume(task, result, now_ms, memory)
                result = get_fixed_result(task)
            return task

        if handler.call is None:
            yield state, handler
        elif (result := get_fixed_result(handler)) is not SEPARATE_STEP:
            resumed = resume(handler, result)
            if call.may_have_effects or resumed.call is None:
                yield state, resumed
            else:  # The arrival of a status read is not a step: only its read of the store is.
                yield from self._advance_handler(state, replace(call, handler=resumed))
        elif is_store_call(handler.call):
            for store, resumed, _ in get_store_steps(state.store, handler, resume, may_fail=False):
                yield replace(state, store=store, service_memory=service.memory), resumed
        elif type(handler.call) is not LockRequest:
            successor, result = self.apply_call(state, handler.call)
            yield successor, resume(handler, result)
            if state.faults_left:
                failed = replace(successor, faults_left=state.faults_left - 1)
                yield failed, resume(handler, CALL_FAILED)

    def _return_to_gateway(
        self, state: BridgeState, call: CallInFlight, result: Any
    ) -> BridgeState:
        if not call.is_awaited:
            return state
        task = self._gateway.resume(call.origin, result, state.now_ms, state.gateway_memory.value)
        return self._finish_gateway_step(state, task)

    def _finish_gateway_step(self, state: BridgeState, task: TaskState) -> BridgeState:
        """Run `task` up to a call that leaves the gateway, and put that call in flight."""
        while type(task.call) is calls.ReadOwner:
            task = self._gateway.resume(task, ORIGINAL_OWNER, state.now_ms, self._gateway.memory)
        state = replace(state, gateway_memory=self._wrap_memory(self._gateway.memory))
        state = self.on_gateway_step(state, task)
        return _add_call(state, CallInFlight(task)) if task.call else state

    def _create_gateway_memory(self, boot_number: int) -> GatewayMemory:
        logins, connections = Logins(frozenset({"cookie"})), Connections(1, frozenset({1}))
        memory = GatewayState(f"g{boot_number}", 64, logins, connections)
        return self._wrap_memory(self._gateway.intern_memory(memory))

    def _wrap_memory(self, memory: GatewayState) -> GatewayMemory:
        if id(memory) not in self._memory_by_identity:
            self._memory_by_identity[id(memory)] = GatewayMemory(memory)
        return self._memory_by_identity[id(memory)]


@cache
def get_command(task: TaskState) -> Any:
    """Return the command in the envelope that the gateway's `task` is sending, or else its call."""
    if type(task.call) is calls.SendEnvelope:
        return json.decode(task.call.envelope.body, type=EnvelopePayload).command
    return task.call


@cache
def _is_read_only(task: TaskState) -> bool:
    return type(task.call) is calls.ReadForm or get_operation_name(get_command(task)) == "status"


def _add_call(state: BridgeState, call: CallInFlight, **changes: Any) -> BridgeState:
    return replace(state, calls=state.calls | {replace(call, **changes)})
