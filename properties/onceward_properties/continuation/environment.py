"""The simulated environment of a continuation scheduler, which adds the agents' processes."""

from collections.abc import Container, Mapping
from typing import ClassVar, Protocol

from onceward_properties.continuation import events
from onceward_properties.continuation.actions import Setup
from onceward_properties.continuation.sample_data import get_secrets
from onceward_properties.simulator.environment import (
    MAX_INPUTS_PER_INSTANT,
    EventSink,
    SimulatedEnvironment,
)
from onceward_properties.simulator.errors import ProtocolError
from onceward_properties.simulator.host import Process, SimulatedHost
from onceward_spec.continuation import lockstep
from onceward_spec.continuation.calls import ReadAlive, RunCall, StartRun, StopRun
from onceward_spec.protocol.store import Begin

START_MS = 1_528_113_600_000  # 2018-06-04 12:00 UTC
MAX_INPUTS_PER_ISSUE = 100  # Added to the livelock limit, as a tick has work for each issue.


class Implementation(Protocol):
    """A continuation scheduler under test."""

    @property
    def features(self) -> frozenset[str]:
        """The optional features that it declares."""

    def get_continuation_process(self, index: int) -> Process:
        """Return process number `index`, which is about to be booted. It may be a reused one."""


class ContinuationEnvironment(SimulatedEnvironment[SimulatedHost]):
    """Runs `implementation` under `setup`, and answers its `run.*` calls."""

    COMMAND_INPUT_TYPE = lockstep.ContinuationCommandInput
    FAULT_TARGETS: ClassVar[Mapping[str, Container[str]]] = {
        "unknown": ("run.alive",),
        "time-out": ("run.start", "run.stop"),
        "duplicate": (),
    }
    OBSERVED_CALL_TYPES = frozenset((StartRun, StopRun, Begin))

    def __init__(self, implementation: Implementation, setup: Setup, emit: EventSink) -> None:
        super().__init__(START_MS, emit, setup.newest_call_first)
        self.implementation = implementation
        self.setup = setup
        self.processes: dict[str, StartRun] = {}  # By run ID.
        self.reporting_run_ids: set[str] = set()  # Exited, but `run.finish` has no reply yet.
        self._used_run_ids: set[str] = set()  # Started or stopped, so they cannot start again.
        self._issued_run_ids: set[str] = set()
        self._issue_ids: set[str] = set()
        self.latest_run_ids: dict[str, str] = {}  # By issue: the run of its latest `run.start`.

    def boot(self) -> None:
        """Start one more scheduler process, with the environment variables of the setup."""
        setup = self.setup
        host = SimulatedHost(self.implementation.get_continuation_process(len(self.hosts)))
        self.hosts.append(host)
        env: dict[str, str] = {}
        if enabled_value := "false" if setup.disabled else setup.enabled_value:
            env[lockstep.ENABLED_VARIABLE] = enabled_value
        if setup.interval_ms is not None:
            env[lockstep.INTERVAL_VARIABLE] = str(setup.interval_ms)
        secrets, seed = get_secrets(setup.text_style), self.allocate_id()
        self._send_input(host, lockstep.Boot(self.now, "continuation", env, secrets, seed))

    def register_issue(self, issue_id: str) -> None:
        """Allow runs on `issue_id`. A `run.start` for any other issue is a protocol error."""
        self._issue_ids.add(issue_id)

    def get_live_run_id(self, issue_id: str) -> str | None:
        """Return the ID of a run that has a process on `issue_id`, if there is one."""
        return next((call.run for call in self.processes.values() if call.issue == issue_id), None)

    def end_process(self, run_id: str) -> None:
        """End the process of `run_id`, if it has one."""
        if self.processes.pop(run_id, None):
            self.emit(None, events.ProcessEnded(run_id))

    def _apply_runtime_call(self, host: SimulatedHost, call: RunCall) -> tuple[bool, ...] | None:
        if isinstance(call, ReadAlive):
            return tuple(map(self._report_liveness, call.runs))
        self._deliver_abandoned_call(call)
        return None

    def _report_liveness(self, run_id: str) -> bool:
        is_alive = run_id in self.processes or run_id in self.reporting_run_ids
        if not is_alive:
            self.emit(None, events.RunReportedDead(run_id))
        return is_alive

    def _deliver_abandoned_call(self, call: StartRun | StopRun) -> None:
        if isinstance(call, StopRun):
            self.end_process(call.run)
        elif call.run not in self._used_run_ids:
            self.processes[call.run] = call
            self.emit(None, events.ProcessStarted(call))
        self._used_run_ids.add(call.run)

    def _on_crash(self) -> None:
        self.reporting_run_ids.clear()
        if not self.setup.runs_survive:
            for run_id in list(self.processes):
                self.end_process(run_id)

    def _get_input_limit(self) -> int:
        return MAX_INPUTS_PER_INSTANT + MAX_INPUTS_PER_ISSUE * len(self._issue_ids)

    def _get_unknown_value(self, call: ReadAlive) -> tuple[None, ...]:
        return (None,) * len(call.runs)

    def _on_call_issued(self, call: StartRun | StopRun | Begin) -> None:
        if isinstance(call, Begin):
            if not self.open_commands:
                self.emit(None, events.TransactionOpened())
        elif isinstance(call, StopRun):
            self.emit(None, events.RunStopIssued(call.run))
        elif call.issue not in self._issue_ids:
            raise ProtocolError(
                f"`run.start` has the issue {call.issue!r}, which no `issue.create` has named"
            )
        elif call.run not in self._issued_run_ids:
            self._issued_run_ids.add(call.run)
            self.latest_run_ids[call.issue] = call.run
            self.emit(None, events.RunStartIssued(call))
