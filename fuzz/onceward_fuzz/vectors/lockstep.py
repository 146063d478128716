"""The edge cases as vectors: every input that the reference receives, and every output."""

from collections.abc import Iterator
from typing import NamedTuple

from onceward_fuzz.edge_cases import CASES
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.local import LocalTarget
from onceward_fuzz.vectors.recording import Recording, Timeline, build_recording
from onceward_properties.simulator.host import Process
from onceward_spec.protocol.lockstep import StepInput, StepOutput


def record_lockstep_scenarios() -> Iterator[Recording]:
    """Run each `recurring` and `continuation` edge case on the reference, and record it."""
    for case in CASES.values():
        if case.profile in ("recurring", "continuation"):
            target = _RecordingTarget()
            result, trace = PROFILES[case.profile].run_with_trace(case.scenario, target)
            yield build_recording(case.id, result, trace, target.timeline)


class _RecordingTarget(LocalTarget):
    def __init__(self) -> None:
        super().__init__(None)
        self.timeline: Timeline = []

    def get_recurring_process(self, index: int) -> Process:
        return _RecordingProcess(super().get_recurring_process(index), index, self.timeline)

    def get_continuation_process(self, index: int) -> Process:
        return _RecordingProcess(super().get_continuation_process(index), index, self.timeline)


class _RecordingProcess(NamedTuple):
    process: Process
    process_index: int
    timeline: Timeline

    def send(self, message: StepInput) -> StepOutput:
        output = self.process.send(message)
        exchange = {"method": message.method, "params": message, "result": output}
        self.timeline.append({"process": self.process_index, **exchange})
        return output
