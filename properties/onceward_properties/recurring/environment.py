"""The environment of the recurring contract, which adds an agent runtime, Jobs and hints."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

from msgspec.structs import replace

from onceward_properties.recurring import events
from onceward_properties.recurring.actions import Setup
from onceward_properties.recurring.identifiers import IdGenerator
from onceward_properties.recurring.runtime import SimulatedRuntime, SimulatedSession
from onceward_properties.simulator import environment
from onceward_properties.simulator.fault_injector import get_operation_name, get_operation_names
from onceward_properties.simulator.host import Process, SimulatedHost
from onceward_spec.protocol import store
from onceward_spec.protocol.lockstep import StepOutput
from onceward_spec.recurring import calls, lockstep
from onceward_spec.recurring.commands import COORDINATOR_ROLE, Command, Reply
from onceward_spec.recurring.lockstep import Limits

SMALL_LIMITS = Limits(history=3, family=6, input_bytes=4096)
FEW_CONTROL_RECORDS = 6
FEW_RETIRED_REQUESTS = 2
RUNTIME_EFFECTS: dict[type, Callable[[SimulatedRuntime, Any], Any]] = {
    calls.CreateSession: SimulatedRuntime.create_session,
    calls.Prompt: SimulatedRuntime.admit_prompt,
    calls.Interrupt: SimulatedRuntime.interrupt_session,
    calls.ReadStatus: SimulatedRuntime.read_statuses,
    calls.ReadList: SimulatedRuntime.read_lists,
    calls.ReadConversation: SimulatedRuntime.read_conversation,
}
_STORE_WRITES = (store.Commit, store.Put, store.Delete)
# An implementation may read each list of each session in a call of its own, several times over.
_MAX_INPUTS_PER_SESSION = 50


class Implementation(Protocol):
    """An implementation of the recurring contract, as the environment runs it."""

    @property
    def features(self) -> frozenset[str]:
        """The optional features that it declares."""

    def get_recurring_process(self, index: int) -> Process:
        """Return the process for the host at `index`. It may be reused, and is booted next."""


class RegisteredJob(NamedTuple):
    """A live Job that `job.start` has started. `run` is unique to that start."""

    run: int
    schedule: str
    role: calls.JobRole


@dataclass(slots=True, eq=False)
class RecurringHost(SimulatedHost):
    """One process, with its live Jobs by name."""

    id: int = 0
    jobs: dict[str, RegisteredJob] = field(default_factory=dict)

    def find_job(self, run: int | None) -> RegisteredJob | None:
        """Return the live Job whose run ID is `run`, if there is one."""
        return next((job for job in self.jobs.values() if job.run == run), None)


def select_limits(setup: Setup, features: frozenset[str]) -> Limits:
    """Return the limits that `setup` asks for, if `features` says that they can be lowered."""
    if "limits" not in features:
        return Limits()
    limits = SMALL_LIMITS if setup.small_limits else Limits()
    if setup.few_records and "status" in features:
        return replace(limits, controls=FEW_CONTROL_RECORDS, retired=FEW_RETIRED_REQUESTS)
    return limits


class RecurringEnvironment(environment.SimulatedEnvironment[RecurringHost]):
    """Runs `implementation` as `setup` describes, and reports events to `emit`."""

    COMMAND_INPUT_TYPE = lockstep.RecurringCommandInput
    FAULT_TARGETS: ClassVar[Mapping[str, Container[str]]] = {
        "unknown": ("session.list", "session.status"),
        "time-out": ("session.create", "session.prompt", "session.interrupt"),
        "duplicate": (),
    }
    OUTAGES: ClassVar[Mapping[str, tuple[Container[str], str]]] = {
        "store-reads": (("store.get", "store.scan", "store.begin"), "outage"),
        "runtime": (get_operation_names(calls.RuntimeCall), "outage"),
        "location": (get_operation_names(calls.RuntimeCall), "gone"),
    }
    OBSERVED_CALL_TYPES = frozenset(
        (calls.CreateSession, calls.Prompt, calls.StartJob, *_STORE_WRITES)
    )

    def __init__(
        self, implementation: Implementation, setup: Setup, emit: environment.EventSink
    ) -> None:
        super().__init__(setup.start, emit, setup.newest_call_first)
        self.implementation = implementation
        self.limits = select_limits(setup, implementation.features)
        self.hints = "hints" in implementation.features and not setup.no_hints
        self.runtime = SimulatedRuntime(emit, self.pending_notifications, setup.slow_inbox)
        self.ids = IdGenerator(setup.prefix_ids, setup.unusual_ids)
        self.text_sample = setup.text_sample
        self._partial_unknown = setup.partial_unknown
        self.instructions_bytes = 0  # The users set it. It is the same for every schedule.
        self.issued_write_count = 0
        # Schedules that were created only to test a limit. No monitor follows them.
        self.boundary_schedule_ids: set[str] = set()

    def boot(self) -> None:
        """Start one more process. No fault is injected until it is idle."""
        host = RecurringHost(
            self.implementation.get_recurring_process(len(self.hosts)), id=self.allocate_id()
        )
        self.hosts.append(host)
        self._fault_free_phase = "boot"
        self._send_input(host, lockstep.Boot(self.now, self.limits, self.hints, host.id))
        self.run_until_idle()
        self._fault_free_phase = None

    def send_to_first_host(self, command: Command, on_reply: Callable[[Reply], None]) -> None:
        """Start `command` in the first process. `on_reply` receives its reply."""
        self.send_command(self.allocate_id(), command, on_reply, self.hosts[0])

    def get_job_roles(self, schedule: str) -> tuple[calls.JobRole, ...] | None:
        """Return the role of each live Job of `schedule`, or None if Jobs cannot be observed."""
        if "jobs" not in self.implementation.features:
            return None
        return tuple([job.role for job in self.hosts[0].jobs.values() if job.schedule == schedule])

    def _get_input_limit(self) -> int:
        return super()._get_input_limit() + _MAX_INPUTS_PER_SESSION * len(self.runtime.sessions)

    def _apply_runtime_call(self, host: RecurringHost, call: Any) -> Any:
        if effect := RUNTIME_EFFECTS.get(type(call)):
            return effect(self.runtime, call)
        if type(call) is calls.ReadJob:
            return host.jobs[call.job].role if call.job in host.jobs else None
        # Both `job.cancel` and `job.start` end the Job that has this name.
        self.state_change_count += 1
        if previous_job := host.jobs.pop(call.job, None):
            self._send_input(host, lockstep.StopJob(self.now, previous_job.run))
        if type(call) is calls.StartJob:
            job = host.jobs[call.job] = RegisteredJob(self.allocate_id(), call.schedule, call.role)
            self._send_input(host, lockstep.RunJob(self.now, job.run, job.schedule, job.role))
        return None

    def _deliver_abandoned_call(self, call: Any) -> None:
        if isinstance(call, calls.Prompt):
            self.runtime.admit_prompt(call, is_late=True)
        else:
            RUNTIME_EFFECTS[type(call)](self.runtime, call)

    def _on_crash(self) -> None:
        self.runtime.restart()

    def _get_unknown_value(self, call: Any) -> Any:
        if not self._partial_unknown:
            return (None,) * len(call.sessions)
        sessions = [self.runtime.sessions.get(session_id) for session_id in call.sessions]
        is_hidden = [bool(session and session.get_activity()) for session in sessions]
        if is_hidden and not any(is_hidden):
            is_hidden[-1] = True
        entries = zip(RUNTIME_EFFECTS[type(call)](self.runtime, call), is_hidden, strict=True)
        return tuple([None if hidden else entry for entry, hidden in entries])

    def _update_timers(self, host: RecurringHost, output: StepOutput) -> None:
        super()._update_timers(host, output)
        for timer in output.timers or ():
            if job := host.find_job(timer.run):
                self.emit(job.schedule, events.JobSleepStarted(timer.after_ms))
        if output.exited:
            self.state_change_count += 1
            host.jobs = {
                name: job for name, job in host.jobs.items() if job.run not in output.exited
            }

    def _on_call_issued(self, call: Any) -> None:
        if isinstance(call, _STORE_WRITES):
            self._on_store_write_issued(call)
            return
        if phase := self._fault_free_phase:
            self.emit(None, events.UnexpectedSideEffect(phase, get_operation_name(call)))
        if isinstance(call, calls.CreateSession):
            claim, is_coordinator = call.claim, call.role == COORDINATOR_ROLE
        elif isinstance(call, calls.Prompt) and call.session in self.runtime.sessions:
            session = self.runtime.sessions[call.session]
            claim, is_coordinator = session.claim, session.is_coordinator
        else:
            return
        self.emit(claim.schedule, events.RuntimeCallIssued(claim, call, is_coordinator))

    def _on_store_write_issued(self, call: store.Commit | store.Put | store.Delete) -> None:
        self.issued_write_count += 1
        stores_value = bool(call.writes) if type(call) is store.Commit else type(call) is store.Put
        if self.open_commands and stores_value:
            self.emit(None, events.StoreWriteIssued())

    def _deliver_notification(self, notification: SimulatedSession) -> None:
        if self.hints:
            claim = notification.claim
            self.emit(claim.schedule, events.HintDelivered(claim))
            for host in self.hosts:
                self._send_input(host, lockstep.Hint(self.now, notification.id))
