"""The reference as a target in this process, unmodified or with one mutant applied."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple, NoReturn

from msgspec import json
from msgspec.structs import replace

from onceward_properties.clock.driver import NextDueError
from onceward_properties.oracle.calendar import get_offset_ms
from onceward_properties.scheduler.policy import CONTRACT_POLICY
from onceward_properties.scheduler.scenario import FixedSchedule
from onceward_properties.simulator.errors import AdapterError
from onceward_properties.simulator.host import Process
from onceward_spec.continuation import lockstep as continuation
from onceward_spec.protocol.lockstep import StepInput, StepOutput
from onceward_spec.recurring import lockstep as recurring
lazy from onceward import clock
lazy from onceward.hosts.continuation import ContinuationProcess
lazy from onceward.hosts.lockstep import LockstepProcess
lazy from onceward_fuzz.targets import cron_clock
lazy from onceward_fuzz.targets.adapter import build_hello_result
lazy from onceward_fuzz.targets.patching import Function, patch_reference


class _SerializingProcess(NamedTuple):
    """Passes every message to and from `process` through JSON, as a pipe would."""

    process: Process
    output_type: type[StepOutput]

    def send(self, message: StepInput) -> StepOutput:
        output = self.process.send(json.decode(json.encode(message), type=type(message)))
        return json.decode(json.encode(output), type=self.output_type)


class LocalTarget:
    """Calls the reference directly. `mutant_name` affects only the name that it reports."""

    is_high_fidelity = is_blackbox = has_server = can_intercept_writes = False
    fixed_schedule: FixedSchedule | None = None
    policy = CONTRACT_POLICY

    def __init__(self, mutant_name: str | None) -> None:
        hello = build_hello_result(mutant_name)
        self.hello = replace(hello, profiles=(*hello.profiles, "gateway"))
        self.features = frozenset(self.hello.features or ())

    def get_recurring_process(self, index: int) -> Process:
        """Return a new recurring process. `index` is its position among the live processes."""
        return self._wrap_if_high_fidelity(LockstepProcess(), recurring.RecurringStepOutput)

    def get_continuation_process(self, index: int) -> Process:
        """Return a new continuation process. `index` is its position among the live processes."""
        return self._wrap_if_high_fidelity(
            ContinuationProcess(), continuation.ContinuationStepOutput
        )

    def deploy(self, *_: object) -> NoReturn:
        """Refuse the `scheduler` profile, which needs a process that it can kill."""
        raise AdapterError("the `scheduler` profile needs a process of its own to kill")

    def query_next_due(self, time: str, zone: str, after: int) -> int:
        """Return the first instant later than `after` at which `time` in `zone` is due."""
        return clock.next_due(clock.DailyClock(time, zone), after).at

    def query_next_cron_due(self, cron: str, zone: str, after: int) -> int:
        """Return the first slot of the expression `cron` in `zone` that is later than `after`."""
        try:
            return cron_clock.get_next_cron_due(cron, zone, after)
        except ValueError as error:
            raise NextDueError(str(error)) from None

    def query_offset(self, zone: str, at: int) -> int | None:
        """Return the UTC offset of `zone` at the instant `at`, in milliseconds."""
        return get_offset_ms(zone, at)

    def _wrap_if_high_fidelity(self, process: Process, output_type: type[StepOutput]) -> Process:
        return _SerializingProcess(process, output_type) if self.is_high_fidelity else process


@contextmanager
def open_local_target(
    mutant_name: str | None = None, replacement: tuple[Function, Function] | None = None
) -> Iterator[LocalTarget]:
    """Open the reference with its contracts on, or with them off and a mutant's `replacement`."""
    with patch_reference(replacement) if replacement else nullcontext():
        yield LocalTarget(mutant_name)
