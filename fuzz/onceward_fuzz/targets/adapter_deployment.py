"""A `Deployment` of adapter processes, which also send requests of their own.

The harness sends `scheduler.*` requests, each of which sets the wall clock, and until their
responses arrive it reports the `run.start` and `run.end` requests of the job's body. A scheduler
that runs the job inside its tick cannot respond while that run is held, so during a hold, silence
ends a request too.

Where tracing is available, the processes run under the tracer on the real clocks. That adds three
things: their writes can be held, silence can be told from slowness, and no descendant escapes.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import monotonic

from msgspec import json

from onceward_fuzz.reports.redaction import redact_text
from onceward_fuzz.targets.channel import Channel, ChildExitError, RpcError
from onceward_fuzz.targets.child import GroupChild, TracedChild
from onceward_fuzz.targets.timeouts import Timeouts
from onceward_fuzz.targets.write_gate import WriteGate, format_stderr_tail
from onceward_fuzz.tracer.spawning import find_tracing_obstacle
from onceward_properties.scheduler.deployment import (
    ControlResult,
    DeploymentEvent,
    Hold,
    ProcessFailure,
    RunEvent,
    WriteEvent,
)
from onceward_properties.scheduler.scenario import SchedulerSetup
from onceward_properties.simulator.errors import AdapterError
from onceward_spec.protocol.wire import PROTOCOL_VERSION, HelloParams, RpcMessage
from onceward_spec.scheduler import wire
lazy from onceward_fuzz.tracer.core import MAX_THREAD_COUNT, ThreadLimitError, Tracer

# During a hold, the adapter is silent once none of its threads has run for the first of these
# times. If a thread polls, or without the tracer, it is silent after the second.
IDLE_SECONDS, SILENCE_SECONDS = 0.02, 0.5
MAX_REQUESTS_PER_INPUT = 200
_RUN_PARAMS_DECODER = json.Decoder(wire.RunParams)


def build_opening_requests(
    setup: SchedulerSetup, state_directory: Path, now: int, is_first: bool
) -> list[wire.SchedulerRequest]:
    """Return the requests that start a scheduler and, if `is_first`, create the jobs of `setup`."""
    first_job, *other_jobs = setup.get_jobs()
    request = wire.OpenRequest(
        now=now,
        folder=str(state_directory),
        time=first_job.time,
        cron=setup.cron,
        zone=setup.zone,
        first=is_first,
    )
    additions = [
        wire.AddJobRequest(now, job.name, time, setup.zone)
        for job, time in zip(other_jobs, setup.other_times, strict=True)
    ]
    return [request, *additions] if is_first else [request]


@dataclass(eq=False)
class _Process:
    channel: Channel
    is_pause_process: bool
    # Requests that wait for the response to `hello`, and then each for that of the one before.
    queued_requests: deque[wire.SchedulerRequest]
    open_methods: dict[int | str | None, str] = field(default_factory=dict)  # By request ID.
    received_request_count: int = 0

    def send(self, request: wire.SchedulerRequest) -> None:
        self.open_methods[self.channel.send_request(request.method, request)] = request.method
        self.received_request_count = 0


class AdapterDeployment:
    """Runs the jobs of `setup` from the instant `now` in processes of the adapter `command`."""

    has_virtual_clock = has_delayed_renewal = False

    def __init__(
        self,
        command: Sequence[str],
        timeouts: Timeouts,
        features: frozenset[str],
        setup: SchedulerSetup,
        directory: Path,
        now: int,
    ) -> None:
        self.now = now
        self._command, self._timeouts, self._features = command, timeouts, features
        self._setup, self._state_directory = setup, directory / "state"
        self._job_names = [job.name for job in setup.get_jobs()]
        self._gate = WriteGate(self._state_directory)
        self._tracer = None if find_tracing_obstacle() else Tracer(None, self._gate.should_hold)
        self._processes: list[_Process] = []
        self._run_requests: dict[RunEvent, tuple[_Process, int | str]] = {}
        self._job_index_by_run_id: dict[str, int] = {}

    def start_process(self, is_first: bool) -> None:
        self._launch(build_opening_requests(self._setup, self._state_directory, self.now, is_first))

    def advance_to(self, now: int) -> None:
        self.now = now
        # Every process gets the request before any is read from, so that two processes race.
        for process in self._processes:
            if not process.is_pause_process:
                self._send(process, wire.TickRequest(now))

    def set_clock(self, now: int, is_elapsed: bool) -> None:
        self.now = now

    def send_control(self, job_index: int, is_pause: bool, is_concurrent: bool) -> None:
        request_type = wire.PauseRequest if is_pause else wire.ResumeRequest
        request = request_type(self.now, self._job_names[job_index] if job_index else None)
        if is_concurrent and "pause-process" in self._features:
            requests = build_opening_requests(self._setup, self._state_directory, self.now, False)
            self._launch([*requests, request], is_pause_process=True)
        else:
            self._send(self._processes[0], request)

    def limit_renewal_delay(self) -> None:
        pass

    def intercept_writes(self, is_enabled: bool) -> None:
        if self._tracer:
            self._gate.set_enabled(self._tracer, is_enabled)

    def receive_event(self, hold: Hold, is_run_due: bool = False) -> DeploymentEvent | None:
        try:
            return self._wait_for_event(hold)
        except ThreadLimitError:
            raise AdapterError(f"it has over {MAX_THREAD_COUNT:,} processes and threads") from None

    def release_run(self, event: RunEvent, should_fail: bool = False) -> None:
        process, request_id = self._run_requests.pop(event)
        process.channel.send_reply(request_id, wire.RunEndResult(True) if should_fail else None)

    def release_write(self, event: WriteEvent, hold_after: bool = False) -> None:
        assert self._tracer
        self._gate.release(self._tracer, event, hold_after)

    def kill(self) -> None:
        for process in self._processes:
            process.channel.close()
        self._processes, self._run_requests = [], {}

    def get_stderr_tail(self) -> str:
        tails = (process.channel.read_stderr_tail() for process in self._processes)
        return redact_text(format_stderr_tail(b"".join(tails)), self._command)

    def get_notes(self) -> set[str]:
        obstacle = find_tracing_obstacle()
        return {f"kills at writes were not tried: {obstacle}"} if obstacle else set()

    def close(self) -> None:
        self.kill()
        if self._tracer:
            self._tracer.close()

    def _launch(
        self, requests: list[wire.SchedulerRequest], is_pause_process: bool = False
    ) -> None:
        start_child = partial(TracedChild, self._tracer) if self._tracer else GroupChild
        channel = Channel(self._command, self._timeouts, start_child)
        process = _Process(channel, is_pause_process, deque(requests))
        self._processes.append(process)
        process.open_methods[channel.send_request("hello", HelloParams(PROTOCOL_VERSION))] = "hello"

    def _send(self, process: _Process, request: wire.SchedulerRequest) -> None:
        if process.queued_requests:
            process.queued_requests.append(request)
        else:
            process.send(request)

    def _wait_for_event(self, hold: Hold) -> DeploymentEvent | None:
        tracer, statistics = self._tracer, None
        last_message_at = idle_since = monotonic()
        while True:
            has_stops = tracer.handle_stops() if tracer else False
            # Idleness is read before the pipes, so that it covers every line that was written.
            previous_statistics, statistics = statistics, None
            if tracer and not has_stops and (tracer.held_writes or hold is not Hold.NOTHING):
                statistics = tracer.read_idle_statistics()
            for process in self._processes:
                while message := self._poll_message(process):
                    last_message_at, statistics = monotonic(), None
                    if event := self._handle_message(process, message):
                        return event
            now = monotonic()
            if statistics is None or statistics != previous_statistics:
                idle_since = now
            is_write_waiting = tracer is not None and self._gate.has_unreported_write(tracer)
            if tracer and is_write_waiting and statistics is not None:
                return self._gate.report_write(tracer)
            busy_processes = [process for process in self._processes if process.open_methods]
            if not busy_processes and not is_write_waiting:
                return None
            is_silent = now - idle_since > IDLE_SECONDS or now - last_message_at > SILENCE_SECONDS
            if hold is not Hold.NOTHING and is_silent and (statistics is not None or not tracer):
                return None
            self._check_timeout(busy_processes or self._processes, now - last_message_at)
            if not tracer:
                self._poll_line(busy_processes[0], 0.002)
            elif not has_stops:
                tracer.wait_for_stop()

    def _check_timeout(self, processes: list[_Process], waited_seconds: float) -> None:
        starting = [process for process in processes if "hello" in process.open_methods.values()]
        timeouts = self._timeouts
        if waited_seconds > (timeouts.startup_seconds if starting else timeouts.reply_seconds):
            error = (starting or processes)[0].channel.build_timeout_error(bool(starting))
            if starting:
                raise error
            raise ProcessFailure(str(error), "it gives no answer")

    def _poll_line(self, process: _Process, timeout_seconds: float) -> bool:
        try:
            return process.channel.wait_for_line(timeout_seconds)
        except ChildExitError as error:
            raise ProcessFailure(str(error), str(error).partition("\n")[0]) from None

    def _poll_message(self, process: _Process) -> RpcMessage | None:
        try:
            return process.channel.receive_message() if self._poll_line(process, 0) else None
        except RpcError as error:
            text = redact_text(error.error_object.message[:200], self._command)
            raise ProcessFailure(str(error), f"it answers with an error: {text}") from None

    def _handle_message(self, process: _Process, message: RpcMessage) -> DeploymentEvent | None:
        channel = process.channel
        if message.method in ("run.start", "run.end") and message.id is not None:
            process.received_request_count += 1
            if process.received_request_count > MAX_REQUESTS_PER_INPUT:
                problem = f"it made over {MAX_REQUESTS_PER_INPUT} requests for one input"
                raise channel.build_error(problem)
            params = channel.decode(message.params, _RUN_PARAMS_DECODER, message.method)
            event = self._build_run_event(message.method, params)
            self._run_requests[event] = process, message.id
            return event
        if message.method or message.id not in process.open_methods:
            raise channel.build_error(
                "expected the response to an open request, run.start or run.end"
            )
        method = process.open_methods.pop(message.id)
        if process.queued_requests:
            process.send(process.queued_requests.popleft())
        if method not in (wire.PauseRequest.method, wire.ResumeRequest.method):
            return None
        if process.is_pause_process:
            self._processes.remove(process)
            channel.close()
        return ControlResult()

    def _build_run_event(self, method: str, params: wire.RunParams) -> RunEvent:
        if method == "run.end" and params.job is None:
            return RunEvent("end", self._job_index_by_run_id.get(params.run, 0), params.run)
        job_index = self._job_names.index(params.job) if params.job in self._job_names else 0
        self._job_index_by_run_id[params.run] = job_index
        is_start = method == "run.start"
        return RunEvent("start" if is_start else "end", job_index, params.run, params.scheduled_for)
