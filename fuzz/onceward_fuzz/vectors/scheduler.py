"""The directed scenarios of the `scheduler` profile as vectors: requests, and the runs they start.

Only scenarios in which every run ends at once are exported, so a runner needs no concurrency.
"""

from collections.abc import Iterator
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any, cast

from msgspec import json, to_builtins

from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.adapter_deployment import build_opening_requests
from onceward_fuzz.targets.base import Target
from onceward_fuzz.targets.scheduler_adapter import SchedulerAdapter
from onceward_fuzz.vectors.recording import Recording, Timeline, build_recording
from onceward_properties.oracle.calendar import get_first_day_after
from onceward_properties.scheduler.deployment import ControlResult, DeploymentEvent, Hold, RunEvent
from onceward_properties.scheduler.generator import DIRECTED_SCENARIOS, generate_scenario
from onceward_properties.scheduler.policy import CONTRACT_POLICY
from onceward_properties.scheduler.scenario import PassDueTime, SchedulerSetup, StartSecondProcess
from onceward_spec.scheduler import wire
from onceward_spec.zones import DAY_MS, MINUTE_MS


def record_scheduler_scenarios() -> Iterator[Recording]:
    """Run each exportable directed scenario on the reference, and yield its recording."""
    for index, (day_kind, steps) in enumerate(DIRECTED_SCENARIOS):
        run_steps = (step for step in steps if isinstance(step, PassDueTime | StartSecondProcess))
        if all(step == PassDueTime() for step in run_steps):
            target = _RecordingTarget()
            scenario = generate_scenario(Random(index), index)
            result, trace = PROFILES["scheduler"].run_with_trace(scenario, cast(Target, target))
            name = "-".join((day_kind, *(str(step.__struct_config__.tag) for step in steps)))
            timeline = target.timeline
            _defer_ambiguous_runs(timeline, scenario.setup)
            yield build_recording(name, result, trace, timeline)


def _defer_ambiguous_runs(timeline: Timeline, setup: SchedulerSetup) -> None:
    """Move `runs` to the next entry where a conforming scheduler may not have started them."""
    for entry, next_entry in pairwise(timeline):
        if "runs" in entry and "runs" in next_entry:
            now = entry["params"]["now"]
            _, window = get_first_day_after(setup.time, setup.zone, now - DAY_MS // 2)
            if window.first <= now < window.last + MINUTE_MS:
                next_entry["runs"] = entry.pop("runs") + next_entry["runs"]


class _RecordingTarget:
    features = frozenset({"pause"})
    policy, fixed_schedule, is_blackbox = CONTRACT_POLICY, None, False

    def __init__(self) -> None:
        self.timeline: Timeline = []

    def deploy(self, setup: SchedulerSetup, directory: Path, now: int) -> _RecordingDeployment:
        return _RecordingDeployment(self.timeline, setup, directory / "state")


class _RecordingDeployment:
    """The reference's adapter in this process, which suffices because no kill interrupts a run."""

    has_virtual_clock = has_delayed_renewal = False

    def __init__(self, timeline: Timeline, setup: SchedulerSetup, state_directory: Path) -> None:
        self.now = setup.start
        self._timeline, self._setup, self._state_directory = timeline, setup, state_directory
        self._output = BytesIO()
        self._events: list[DeploymentEvent] = []

    def start_process(self, is_first: bool) -> None:
        self._adapter = SchedulerAdapter("the reference", self._output)
        (request,) = build_opening_requests(self._setup, self._state_directory, self.now, is_first)
        self._send(request)

    def advance_to(self, now: int) -> None:
        self.now = now
        self._send(wire.TickRequest(now))

    def set_clock(self, now: int, is_elapsed: bool) -> None:
        self.now = now

    def send_control(self, job_index: int, is_pause: bool, is_concurrent: bool) -> None:
        self._send((wire.PauseRequest if is_pause else wire.ResumeRequest)(self.now))
        self._events.append(ControlResult())

    def intercept_writes(self, is_enabled: bool) -> None:
        assert not is_enabled

    def receive_event(self, hold: Hold, is_run_due: bool = False) -> DeploymentEvent | None:
        return self._events.pop(0) if self._events else None

    def release_run(self, event: RunEvent, should_fail: bool = False) -> None:
        self._exchange(id=f"run.{event.phase}")

    def kill(self) -> None:
        self._timeline.append({"method": "kill"})

    def get_notes(self) -> set[str]:
        return set()

    def close(self) -> None:
        self._output.close()

    def _send(self, request: wire.SchedulerRequest) -> None:
        params = to_builtins(request)
        recorded_params = {key: value for key, value in params.items() if key != "folder"}
        self._timeline.append({"method": request.method, "params": recorded_params, "runs": []})
        self._exchange(id=0, method=request.method, params=params)

    def _exchange(self, **message: Any) -> None:
        output_offset = self._output.tell()
        self._adapter.serve([json.encode(message)])
        for line in map(json.decode, self._output.getvalue()[output_offset:].splitlines()):
            if line.get("method") == "run.start":
                self._events.append(RunEvent("start", 0, line["params"]["run"]))
                self._timeline[-1]["runs"].append(line["params"]["run"])  # Its name is its day.
            elif line.get("method") == "run.end":
                self._events.append(RunEvent("end", 0, line["params"]["run"]))
