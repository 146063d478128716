"""A target that is reached by the wire protocol, normally another program on stdin and stdout."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from msgspec import ValidationError, convert, json

from onceward_fuzz.targets.channel import Channel, RpcError
from onceward_fuzz.targets.output_types import RawContinuationOutput, RawRecurringOutput
from onceward_fuzz.targets.timeouts import DEFAULT_TIMEOUTS, Timeouts
from onceward_fuzz.tracer.spawning import find_tracing_obstacle
from onceward_properties.clock.driver import NextDueError
from onceward_properties.scheduler.deployment import Deployment
from onceward_properties.scheduler.policy import CONTRACT_POLICY, Policy
from onceward_properties.scheduler.scenario import FixedSchedule, SchedulerSetup
from onceward_properties.simulator.errors import AdapterError, ProgramError, ProtocolError
from onceward_properties.simulator.host import Process
from onceward_spec.continuation import lockstep as continuation
from onceward_spec.protocol import lockstep, wire
from onceward_spec.protocol.lockstep import CallResultInput, StepInput, StepOutput
from onceward_spec.recurring import lockstep as recurring
from onceward_spec.scheduler import wire as scheduler
lazy from onceward_fuzz.targets.adapter_deployment import AdapterDeployment

FEATURES = lockstep.FEATURES | recurring.FEATURES | continuation.FEATURES | scheduler.FEATURES
_OBJECT_DECODER = json.Decoder(dict[str, Any])
_get_decoder = cache(json.Decoder)
_NEXT_DUE_DECODER = json.Decoder(wire.NextDueResult)
_OFFSET_DECODER = json.Decoder(wire.OffsetResult)


class Connection(Protocol):
    """A link to one adapter process, or to one Python object that stands for a process."""

    closed: bool

    def call[T](self, method: str, params: wire.Message, decoder: json.Decoder[T]) -> T:
        """Send `method` with `params`, and return its result as parsed by `decoder`."""

    def call_batch[T](
        self, method: str, all_params: Sequence[wire.Message], decoder: json.Decoder[T]
    ) -> list[T]:
        """Send `method` once with each of `all_params`, and return the results in that order."""

    def build_error(self, problem: str) -> AdapterError:
        """Return an error that states `problem`, and quotes the last traffic."""

    def close(self) -> None:
        """End the process."""


class _RemoteProcess(NamedTuple):
    connection: Connection
    output_decoder: json.Decoder[Any]

    def send(self, message: StepInput) -> StepOutput:
        output: StepOutput = self.connection.call(message.method, message, self.output_decoder)
        return output


class _BatchingRemoteProcess(_RemoteProcess):
    def send_results(self, results: Sequence[CallResultInput]) -> list[StepOutput]:
        return self.connection.call_batch(CallResultInput.method, results, self.output_decoder)


class WireTarget:
    """A `Target` that calls `connect` for each adapter process that it needs."""

    is_blackbox = has_server = False
    fixed_schedule: FixedSchedule | None = None
    policy = CONTRACT_POLICY
    command: Sequence[str] = ()  # What `connect` starts, if it starts a program.
    timeouts = DEFAULT_TIMEOUTS
    hello: wire.HelloResult
    features: frozenset[str]

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self.connections: dict[int, Connection] = {}
        # While `is_high_fidelity` is true: the processes that it uses otherwise, which stay warm.
        self._reusable_connections: dict[int, Connection] | None = None

    @property
    def is_high_fidelity(self) -> bool:
        """Whether each boot gets a new process. Setting it to true also replaces every process."""
        return self._reusable_connections is not None

    @is_high_fidelity.setter
    def is_high_fidelity(self, is_enabled: bool) -> None:
        if self._reusable_connections is not None:
            self._close_connections(first_index=0)
            self.connections, self._reusable_connections = self._reusable_connections, None
        if is_enabled:
            self.connections, self._reusable_connections = {}, self.connections

    def get_recurring_process(self, index: int) -> Process:
        """Return the recurring process at `index`. With high fidelity it is a new one."""
        return self._get_process(index, RawRecurringOutput)

    def get_continuation_process(self, index: int) -> Process:
        """Return the continuation process at `index`. With high fidelity it is a new one."""
        return self._get_process(index, RawContinuationOutput)

    @property
    def can_intercept_writes(self) -> bool:
        """Whether the processes of the `scheduler` profile run under the tracer."""
        return find_tracing_obstacle() is None

    def deploy(self, setup: SchedulerSetup, directory: Path, now: int) -> Deployment:
        """Prepare adapter processes for the jobs of `setup` at `now`, with files in `directory`."""
        if not self.command:
            raise AdapterError("the `scheduler` profile needs a process to kill: give a command")
        return AdapterDeployment(self.command, self.timeouts, self.features, setup, directory, now)

    def query_next_due(self, time: str, zone: str, after: int) -> int:
        """Ask for the first instant later than `after` at which `time` in `zone` is due."""
        return self._call_next_due(wire.NextDueParams(time=time, zone=zone, after=after))

    def query_next_cron_due(self, cron: str, zone: str, after: int) -> int:
        """Ask for the first slot of the expression `cron` in `zone` that is later than `after`."""
        return self._call_next_due(wire.NextDueParams(cron=cron, zone=zone, after=after))

    def query_offset(self, zone: str, at: int) -> int | None:
        """Ask for the UTC offset of `zone` at `at`. Return None if the adapter cannot say."""
        params = wire.OffsetParams(zone, at)
        try:
            return self._get_connection(0).call("clock.offset", params, _OFFSET_DECODER).offset
        except RpcError:
            return None

    def open_connection(self, index: int) -> Connection:
        """Start the process at `index`, and validate its reply to `hello`."""
        connection = self.connections[index] = self._connect()
        result = connection.call("hello", wire.HelloParams(wire.PROTOCOL_VERSION), _OBJECT_DECODER)
        # Another version of the protocol may have other fields, so the version is read first.
        if (version := result.get("protocol")) not in (None, wire.PROTOCOL_VERSION):
            problem = f"it speaks protocol {version!r}, and onceward {wire.PROTOCOL_VERSION}"
            raise connection.build_error(problem)
        try:
            self.hello = convert(result, wire.HelloResult)
        except ValidationError as error:
            raise connection.build_error(f"its result for `hello` is malformed: {error}") from None
        self.features = frozenset(self.hello.features or ())
        if unknown_features := sorted(self.features - FEATURES.keys()):
            raise connection.build_error(
                f"it declares the feature {unknown_features[0]!r}; "
                f"the valid features are {', '.join(FEATURES)}"
            )
        return connection

    def close(self) -> None:
        """End every process."""
        self.is_high_fidelity = False
        self._close_connections(first_index=0)

    def _call_next_due(self, params: wire.NextDueParams) -> int:
        connection = self._get_connection(0)
        try:
            return connection.call("clock.next", params, _NEXT_DUE_DECODER).at
        except RpcError as error:
            if error.error_object.code == wire.METHOD_NOT_FOUND:
                # If the simplest query fails too, the adapter lacks the method, and is broken.
                simplest_params = wire.NextDueParams(time="12:00", zone="UTC", after=params.after)
                connection.call("clock.next", simplest_params, _NEXT_DUE_DECODER)
            raise NextDueError(error.error_object.message) from None

    def _get_process(self, index: int, output_type: type[StepOutput]) -> Process:
        if self.is_high_fidelity:
            self._close_connections(first_index=index)
        process_class = _BatchingRemoteProcess if "batches" in self.features else _RemoteProcess
        return process_class(self._get_connection(index), _get_decoder(output_type))

    def _get_connection(self, index: int) -> Connection:
        return self.connections.get(index) or self.open_connection(index)

    def _close_connections(self, first_index: int) -> None:
        for index in [each for each in self.connections if each >= first_index]:
            self.connections.pop(index).close()


@contextmanager
def open_stdio_target(
    command: Sequence[str], timeouts: Timeouts = DEFAULT_TIMEOUTS, policy: Policy = CONTRACT_POLICY
) -> Iterator[WireTarget]:
    """Open the adapter that `command` starts within `timeouts`, to check it against `policy`."""
    with open_wire_target(partial(Channel, command, timeouts)) as target:
        if policy != CONTRACT_POLICY and "scheduler" not in target.hello.profiles:
            raise ProgramError(
                "--policy applies to the `scheduler` profile, which the adapter lacks"
            )
        target.command, target.timeouts, target.policy = command, timeouts, policy
        yield target


@contextmanager
def open_wire_target(connect: Callable[[], Connection]) -> Iterator[WireTarget]:
    """Open a target on the connections that `connect` returns, and close them all at the end."""
    target = WireTarget(connect)
    try:
        target.open_connection(0)
        yield target
    except ProtocolError as error:
        raise target.connections[0].build_error(str(error)) from None
    finally:
        target.close()
