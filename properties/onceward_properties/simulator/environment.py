"""The simulated environment of an implementation: clocks, timers, the store and every port call.

Theory of operation
-------------------
The implementation does no I/O. It runs in *lockstep*: the environment sends it one input (a
command, the result of a port call, or a timer), and it answers with everything that it did until
all of its tasks were blocked again. The environment therefore chooses the order of all effects,
and a scenario always replays exactly.

After each step of a scenario, `run_until_idle` answers port calls, delivers notifications and fires
due timers until nothing is left to do. A call takes effect and returns at once unless the fault
injector selects it. A fault can put a call in one of two lists that outlast the step:

* A *delayed* call stays open until a later step releases it. That is how tasks interleave.
* An *abandoned* call was sent to the runtime by a process that then timed out or crashed. Nothing
  waits for its result, but a later step can still deliver it.

There are two clocks. Timers follow `uptime_ms`, which only increases. The implementation reads
`now`, the wall clock, which a step can set to any value.

Each component subclasses `SimulatedEnvironment` to add the port calls that are not the store's.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Container, Mapping
from typing import Any, ClassVar, Literal, cast

from onceward_properties.simulator import events
from onceward_properties.simulator.errors import ProtocolError
from onceward_properties.simulator.fault_injector import FaultInjector, get_operation_name
from onceward_properties.simulator.host import (
    MAX_BRIEF_SLEEP_MS,
    BatchingProcess,
    PendingTimer,
    SimulatedHost,
)
from onceward_properties.simulator.store import (
    BLOCKING_CALL_TYPES,
    STORE_OPERATIONS,
    SimulatedStore,
)
from onceward_spec.protocol import lockstep, store
from onceward_spec.protocol.lockstep import (
    CallRequest,
    CallResultInput,
    ErrorCode,
    StepInput,
    StepOutput,
)

MAX_INPUTS_PER_INSTANT = 2_000  # An implementation that needs more is in a livelock.
MAX_BRIEF_SLEEPS_PER_STEP = 10
MAX_BATCH_SIZE = 64
_FAULTS_AFTER_EFFECT = ("crash-after", "lose-reply", "delay-reply")
# Receives the schedule or issue that an event concerns (None means all of them), and the event.
EventSink = Callable[[str | None, events.Event], None]


class CallRejectedError(Exception):
    """The simulated runtime answers a port call with an error."""


class SimulatedEnvironment[H: SimulatedHost](ABC):
    """Runs processes in lockstep from the wall-clock time `now`, and reports events to `emit`.

    If `newest_call_first` is true, concurrent port calls are answered in reverse order.
    """

    COMMAND_INPUT_TYPE: ClassVar[type[lockstep.CommandInput]]
    # For each fault kind that does not apply to every call: the operations to which it applies.
    # The operations that can time out are also those that a crash can leave abandoned.
    FAULT_TARGETS: ClassVar[Mapping[str, Container[str]]]
    # For each outage: the operations that it affects, and the fault kind that it injects.
    OUTAGES: ClassVar[Mapping[str, tuple[Container[str], str]]] = {}
    # The call classes that are passed to `_on_call_issued`.
    OBSERVED_CALL_TYPES: ClassVar[Container[type]] = ()

    def __init__(self, now: int, emit: EventSink, newest_call_first: bool = False) -> None:
        self.emit = emit
        self.now = now
        self.uptime_ms = 0
        self.store = SimulatedStore()
        self.fault_injector = FaultInjector()
        self.hosts: list[H] = []
        # The third item is the call's result, if the call took effect before it was delayed.
        self.delayed_calls: list[tuple[H, CallRequest, CallResultInput | None]] = []
        self.abandoned_calls: list[Any] = []
        # For each running command's ID: the callback that receives its reply.
        self.open_commands: dict[int, Callable[[Any], None]] = {}
        self.pending_notifications: list[Any] = []
        self.call_count = 0
        self.fired_timer_count = 0
        # Counts the events that can change a snapshot without a write to the store.
        self.state_change_count = 0
        # Receives each port call that takes effect, except those of a snapshot, and its value.
        self.call_observer: Callable[[Any, Any], None] | None = None
        self._ready_calls: deque[tuple[H, CallRequest, None]] = deque()
        self._blocked_calls: list[tuple[H, CallRequest, None]] = []  # Waiting for a transaction.
        self._newest_call_first = newest_call_first
        self._last_id = 0
        self._fault_free_phase: Literal["boot", "snapshot"] | None = None
        self._is_livelocked = False

    @abstractmethod
    def boot(self) -> None:
        """Add a host, and send it its first input."""

    @abstractmethod
    def _apply_runtime_call(self, host: H, call: Any) -> Any:
        """Apply the runtime `call`, and return its value or raise CallRejectedError."""

    @abstractmethod
    def _deliver_abandoned_call(self, call: Any) -> None:
        """Apply `call`, whose sender no longer waits for it. It may raise CallRejectedError."""

    @abstractmethod
    def _on_crash(self) -> None:
        """Apply to the runtime the consequences of killing every process."""

    def _on_call_issued(self, call: Any) -> None:
        """Observe `call` as it is issued. Required if `OBSERVED_CALL_TYPES` is not empty."""
        raise NotImplementedError

    def _deliver_notification(self, notification: Any) -> None:
        """Deliver `notification`. Required if the subclass uses `pending_notifications`."""
        raise NotImplementedError

    def _get_unknown_value(self, call: Any) -> Any:
        """Return the value with which the read `call` answers "unknown"."""
        return None

    def _get_input_limit(self) -> int:
        """Return how many inputs at one instant count as a livelock."""
        return MAX_INPUTS_PER_INSTANT

    @property
    def is_quiescent(self) -> bool:
        """Whether no port call and no command is open, so that a snapshot is consistent."""
        return not (
            self.delayed_calls or self._blocked_calls or self.open_commands or self._is_livelocked
        )

    def crash(self, down_ms: int = 0) -> None:
        """Kill every process, let `down_ms` pass, and boot one new process."""
        for _, request, result in (*self.delayed_calls, *self._ready_calls):
            can_arrive_late = get_operation_name(request.call) in self.FAULT_TARGETS["time-out"]
            if result is None and can_arrive_late:
                self.abandoned_calls.append(request.call)
        self.hosts.clear()
        self.delayed_calls.clear()
        self._ready_calls.clear()
        self._blocked_calls.clear()
        self.open_commands.clear()
        self.pending_notifications.clear()
        self.store.in_transaction = False
        self.state_change_count += 1
        self.emit(None, events.ProcessRestarted())
        self._on_crash()
        if down_ms:
            self.advance_time(down_ms, timers_on_time=False)
        self.boot()

    def advance_time(self, duration_ms: int, timers_on_time: bool) -> None:
        """Advance both clocks by `duration_ms`, without firing any timer."""
        self.now += duration_ms
        self.uptime_ms += duration_ms
        self.emit(None, events.TimeAdvanced(self.now, duration_ms, timers_on_time))

    def shift_wall_clock(self, offset_ms: int) -> None:
        """Add `offset_ms`, which may be negative, to the wall clock alone."""
        self.now += offset_ms
        self.emit(None, events.WallClockSet(self.now))

    def allocate_id(self) -> int:
        """Return an integer that this environment has not returned before."""
        self._last_id += 1
        return self._last_id

    def send_command(
        self, command_id: int, command: Any, on_reply: Callable[[Any], None], host: H
    ) -> None:
        """Start `command` on `host`. `on_reply` receives the reply, unless a crash comes first."""
        self.open_commands[command_id] = on_reply
        self._send_input(host, self.COMMAND_INPUT_TYPE(self.now, command_id, command))

    def run_fault_free_command(self, command: Any) -> Any:
        """Run the read-only `command` with no fault, and return its reply (None on a livelock)."""
        replies: list[Any] = []
        self._fault_free_phase = "snapshot"
        self.send_command(self.allocate_id(), command, replies.append, self.hosts[0])
        self.run_until_idle()
        self._fault_free_phase = None
        if not replies and not self._is_livelocked:
            raise ProtocolError(
                "it did not finish the `snapshot` command, though every port call was answered. "
                "A snapshot must not wait for a timer, or for a lock whose holder sleeps for more "
                f"than {MAX_BRIEF_SLEEP_MS} ms"
            )
        return replies[0] if replies else None

    def release_delayed_call(self, index: int) -> None:
        """Let the call at `index` of `delayed_calls` continue."""
        host, request, result = self.delayed_calls.pop(index)
        if result is not None:
            self._send_input(
                host, CallResultInput(self.now, request.id, result.value, result.error)
            )
        elif self.store.in_transaction and type(request.call) in BLOCKING_CALL_TYPES:
            self._blocked_calls.append((host, request, None))
        else:
            self._send_input(host, self._apply_call(host, request))

    def deliver_abandoned_calls(self) -> None:
        """Let every call in `abandoned_calls` take effect."""
        calls, self.abandoned_calls = self.abandoned_calls, []
        for call in calls:
            try:
                self._deliver_abandoned_call(call)
            except CallRejectedError:
                continue

    def get_next_timer(self) -> tuple[int, H, int] | None:
        """Return the due uptime, the host and the ID of the earliest timer, if there is one."""
        earliest = None
        for host in self.hosts:
            for timer_id, timer in host.timers.items():
                if earliest is None or timer.due_uptime_ms < earliest[0]:
                    earliest = timer.due_uptime_ms, host, timer_id
        return earliest

    def fire_timer(self, host: H, timer_id: int) -> None:
        """Fire the timer `timer_id` of `host`."""
        del host.timers[timer_id]
        self.fired_timer_count += 1
        self._send_input(host, lockstep.TimerInput(self.now, timer_id))

    def run_until_idle(self) -> None:
        """Answer port calls, deliver notifications and fire due timers until none is left."""
        ready_calls, store, injector = self._ready_calls, self.store, self.fault_injector
        pop_call = ready_calls.pop if self._newest_call_first else ready_calls.popleft
        input_limit = self._get_input_limit()
        for _ in range(0 if self._is_livelocked else input_limit):
            if self._blocked_calls and not store.in_transaction:
                ready_calls.append(self._blocked_calls.pop(0))
            if ready_calls:
                entry = host, request, _ = pop_call()
                if store.in_transaction and type(request.call) in BLOCKING_CALL_TYPES:
                    self._blocked_calls.append(entry)
                elif injector.is_armed and (fault_kind := self._select_fault(request.call)):
                    self._inject_fault(host, request, fault_kind)
                elif ready_calls and host.takes_batches and self._is_read(request):
                    self._answer_reads_in_batch(host, request)
                else:
                    self._send_input(host, self._apply_call(host, request))
            elif self.pending_notifications:
                self._deliver_notification(self.pending_notifications.pop(0))
            elif (timer := self.get_next_timer()) and timer[0] <= self.uptime_ms:
                self.fire_timer(timer[1], timer[2])
            elif store.in_transaction and not self.delayed_calls and not self.open_commands:
                raise ProtocolError("it left a transaction open: end each with store.commit")
            else:
                return
        self._is_livelocked = True
        self.emit(None, events.LivelockDetected(input_limit))

    def finish_brief_sleeps(self) -> bool:
        """Let time pass until no task is in a brief sleep, unless a port call is delayed.

        A task that sleeps briefly only adds latency, so its step is not concurrent with the next.
        Return False, after emitting `ConcurrencyStarted`, if another timer fired meanwhile.
        """
        is_isolated = True
        for _ in range(MAX_BRIEF_SLEEPS_PER_STEP):
            timers = [timer for host in self.hosts for timer in host.timers.values()]
            if self.delayed_calls or not any(timer.is_brief for timer in timers):
                break
            due_ms = max(self.uptime_ms, min(timer.due_uptime_ms for timer in timers))
            if any(timer.due_uptime_ms <= due_ms and not timer.is_brief for timer in timers):
                is_isolated = False
                self.emit(None, events.ConcurrencyStarted())
            self.advance_time(due_ms - self.uptime_ms, timers_on_time=not self.open_commands)
            self.run_until_idle()
        return is_isolated

    def wait_for_commands(self, timeout_ms: int, max_timer_count: int = 200) -> bool:
        """Fire up to `max_timer_count` timers within `timeout_ms` so that open commands can finish.

        Return False if a command is still open and no port call is delayed.
        """
        deadline_ms = self.uptime_ms + timeout_ms
        for _ in range(max_timer_count):
            timer = self.get_next_timer()
            if not self.open_commands or self.delayed_calls:
                break
            if timer is None or timer[0] > deadline_ms:
                break
            self.advance_time(timer[0] - self.uptime_ms, timers_on_time=False)
            self.run_until_idle()
        return bool(self.delayed_calls) or not self.open_commands

    def _send_input(self, host: H, message: StepInput) -> None:
        """Send `message` to `host`, and record its output."""
        self._record_output(host, host.process.send(message))

    def _is_read(self, request: CallRequest) -> bool:
        operation = get_operation_name(request.call)
        return operation == "store.get" or operation in self.FAULT_TARGETS["unknown"]

    def _answer_reads_in_batch(self, host: H, request: CallRequest) -> None:
        """Answer `request` and the reads of `host` that follow it, up to one that has a fault."""
        process = cast("BatchingProcess", host.process)
        ready_calls, fault_kind = self._ready_calls, None
        next_index = -1 if self._newest_call_first else 0
        results = [self._apply_call(host, request)]
        while ready_calls and len(results) < MAX_BATCH_SIZE and not fault_kind:
            next_host, request, _ = ready_calls[next_index]
            if next_host is not host or not self._is_read(request):
                break
            del ready_calls[next_index]
            fault_kind = self._select_fault(request.call) if self.fault_injector.is_armed else None
            if not fault_kind:
                results.append(self._apply_call(host, request))
        for output in process.send_results(results):
            self._record_output(host, output)
        if fault_kind:
            self._inject_fault(host, request, fault_kind)

    def _record_output(self, host: H, output: StepOutput) -> None:
        """Record the calls, timers and replies in `output`, which `host` has sent."""
        for request in output.calls or ():
            self._ready_calls.append((host, request, None))
            if type(request.call) in self.OBSERVED_CALL_TYPES:
                self._on_call_issued(request.call)
        if output.timers or output.cancelled or output.exited:
            self._update_timers(host, output)
        for result in output.done or ():
            on_reply = self.open_commands.pop(result.id, None)
            if on_reply is None:
                raise ProtocolError(
                    f"`done` has command id {result.id}; open command ids are "
                    f"{sorted(self.open_commands)}. Answer an input only when every task is "
                    "blocked on a port call or a timer: real I/O or a real timer in the adapter "
                    "makes a command finish during a later input"
                )
            on_reply(result.reply)

    def _update_timers(self, host: H, output: StepOutput) -> None:
        for timer in output.timers or ():
            if timer.id in host.timers:
                raise ProtocolError(f"`timers` has id {timer.id}, and that timer is already set")
            due_uptime_ms = self.uptime_ms + timer.after_ms
            host.timers[timer.id] = PendingTimer(due_uptime_ms, timer.after_ms, timer.run)
        for timer_id in output.cancelled or ():
            host.timers.pop(timer_id, None)

    def _apply_call(self, host: H, request: CallRequest) -> CallResultInput:
        """Let the call in `request` take effect, and return the input that carries its result."""
        self.call_count += 1
        call = request.call
        if store_operation := STORE_OPERATIONS.get(type(call)):
            value = store_operation(self.store, call)
        else:
            try:
                value = self._apply_runtime_call(host, call)
            except CallRejectedError:
                return CallResultInput(self.now, request.id, None, "unavailable")
        if self.call_observer and self._fault_free_phase != "snapshot":
            self.call_observer(call, value)
        return CallResultInput(self.now, request.id, value)

    def _select_fault(self, call: Any) -> str | None:
        """Return the kind of fault that the current step or outage injects into `call`, if any."""
        if self._fault_free_phase:
            return None
        injector, operation = self.fault_injector, get_operation_name(call)
        if fault_kind := injector.select_fault(operation, self.FAULT_TARGETS):
            return fault_kind
        reads_nothing = type(call) is store.Begin and not call.keys
        if injector.outage == "nothing" or reads_nothing:
            return None
        affected_operations, outage_kind = self.OUTAGES[injector.outage]
        return outage_kind if operation in affected_operations else None

    def _inject_fault(self, host: H, request: CallRequest, kind: str) -> None:
        call = request.call
        self.state_change_count += 1
        self.fault_injector.injected_kinds.add(kind)
        result = self._apply_call(host, request) if kind in _FAULTS_AFTER_EFFECT else None
        self.emit(None, events.FaultInjected(kind, get_operation_name(call)))
        if kind in ("crash-before", "crash-after"):
            self.crash()
        elif kind in ("delay", "delay-reply"):
            self.delayed_calls.append((host, request, result))
        elif kind == "unknown":
            unknown = self._get_unknown_value(call)
            self._send_input(host, CallResultInput(self.now, request.id, unknown))
        else:
            if kind == "time-out":
                self.abandoned_calls.append(call)
            if isinstance(call, store.Begin | store.Commit):
                self.store.in_transaction = False
            error: ErrorCode = "gone" if kind == "gone" else "unavailable"
            self._send_input(host, CallResultInput(self.now, request.id, None, error))
