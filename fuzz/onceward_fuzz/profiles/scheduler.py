"""The `scheduler` profile: runs a complete scheduler in real processes, and kills them.

Theory of operation
-------------------
A sweep first runs its scenario with no fault, and stops before and after each write of one step.
At each of these crash points it compares the state directory and the runs so far with those of the
earlier points, and keeps a copy if they are new. A kill leaves nothing else behind, so equal points
have equal futures, and restarting once from each copy tries them all. That is one process start for
each distinct state, instead of two for each point.

A server's state cannot be copied, so there every point gets a run of its own. So does every write
of a sweep that pauses or delays. A violation is always confirmed with a real kill.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from hashlib import sha256
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace

from onceward_fuzz.blackbox.target import BlackboxTarget
from onceward_fuzz.profiles.base import ScenarioResult
from onceward_fuzz.targets.base import Target
from onceward_properties.oracle.calendar import format_day
from onceward_properties.oracle.trace import Trace, format_daily_setting
from onceward_properties.scheduler import generator
from onceward_properties.scheduler.causes import generate_steps_with_fewer_faults, get_variant
from onceward_properties.scheduler.driver import SchedulerDriver
from onceward_properties.scheduler.scenario import (
    FixedSchedule,
    InterceptWrite,
    SchedulerScenario,
    SchedulerSetup,
)
from onceward_properties.scheduler.session import History, WriteObserver
from onceward_properties.simulator.errors import ProgramError
from onceward_spec.zones import DAY_MS

# A default check ends once it has run every template, and this many scenarios and crash points.
DEFAULT_TRIAL_COUNT = 200
MAX_RUNS_PER_SWEEP = 64


class _CrashPoint(NamedTuple):
    """The `history` up to the kill that `step` describes, and a copy of the state at that point."""

    step: InterceptWrite
    circumstance: str
    history: History
    state_copy: Path


class SchedulerProfile:
    """Implements `Profile` with a `SchedulerDriver` and a temporary directory."""

    name = "scheduler"
    default_scenario_count = DEFAULT_TRIAL_COUNT
    uses_real_time = True

    def get_default_progress(self, scenario_count: int, crash_point_count: int) -> float:
        """Count each crash point as a trial, and also wait for the scenarios that must all run."""
        trial_fraction = (scenario_count + crash_point_count) / DEFAULT_TRIAL_COUNT
        return min(trial_fraction, scenario_count / generator.FIRST_LATER_INDEX)

    def generate_and_run(self, rng: Random, index: int, target: Target) -> Iterator[ScenarioResult]:
        capabilities = {
            generator.WRITES: target.can_intercept_writes,
            generator.BLACKBOX: target.is_blackbox,
        }
        features = target.features.union(name for name in capabilities if capabilities[name])
        scenario = generator.generate_scenario(rng, index, features, target.fixed_schedule)
        sweeps = [step for step in scenario.steps if isinstance(step, InterceptWrite)]
        if sweeps:
            yield from _run_sweep(scenario, sweeps[0], target, rng)
        else:
            yield self.run_scenario(scenario, target)

    def run_scenario(self, scenario: SchedulerScenario, target: Target) -> ScenarioResult:
        return self.run_with_trace(scenario, target)[0]

    def get_shrink_candidates(self, scenario: SchedulerScenario) -> Iterator[SchedulerScenario]:
        """Try few, because each one costs process starts."""
        for steps in generate_steps_with_fewer_faults(scenario.steps):
            yield replace(scenario, steps=steps)
        if scenario.setup.other_times:
            yield replace(scenario, setup=replace(scenario.setup, other_times=()))

    def run_with_trace(
        self, scenario: SchedulerScenario, target: Target
    ) -> tuple[ScenarioResult, Trace]:
        _check_setup(scenario.setup, target)
        with _create_workspace() as workspace:
            return _run(scenario, target, workspace)


@contextmanager
def _create_workspace() -> Iterator[Path]:
    with TemporaryDirectory(prefix="onceward-", ignore_cleanup_errors=True) as name:
        os.chmod(name, 0o711)  # A daemon that starts as root may go on as another user.
        yield Path(name).resolve()


def _reset_directory(workspace: Path) -> Path:
    """Return a directory that is empty but for `state`, at the same path for each call."""
    directory = workspace / "run"
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "state").mkdir(parents=True)
    return directory


def _run(
    scenario: SchedulerScenario,
    target: Target,
    workspace: Path,
    history: History | None = None,
    observe_write: WriteObserver | None = None,
    crash_point: _CrashPoint | None = None,
    keeps_leases: bool = False,
) -> tuple[ScenarioResult, Trace]:
    """Run the steps of `scenario` after `history`, which ends at `crash_point` if that is given."""
    setup, directory = scenario.setup, _reset_directory(workspace)
    can_repeat = history is None and not keeps_leases
    history = history or History.from_setup(setup, target.policy)
    if crash_point:
        crash_point.state_copy.replace(directory / "state")
    with closing(target.deploy(setup, directory, history.clock.now)) as deployment:
        if keeps_leases:
            deployment.limit_renewal_delay()
        driver = SchedulerDriver(target, deployment, history, observe_write)
        if crash_point:
            driver.continue_from_kill(crash_point.circumstance)
        for step in scenario.steps:
            driver.perform_step(step)
        driver.create_jobs_once()  # A scenario with no steps is about the first start.
        notes = deployment.get_notes()
    results = history.results
    if results.has_violation and deployment.has_delayed_renewal and can_repeat:
        return _run(scenario, target, workspace, keeps_leases=True)
    if results.has_violation and not history.run_event_count and isinstance(target, BlackboxTarget):
        target.require_a_run(setup, _reset_directory(workspace))
    if declarations := target.policy.get_declarations():
        notes.add(f"checked against the policy {', '.join(declarations)}")
    performed = SchedulerScenario(setup, tuple(history.performed_steps))
    for rule, violation in results.violations.items():
        variant = get_variant(rule, setup, performed.steps[: violation.step_count])
        results.violations[rule] = violation._replace(variant=variant)
    result = ScenarioResult(performed, results, 0, notes=frozenset(notes))
    return result, Trace(_format_setting(setup), history.trace_steps)


def _run_sweep(
    scenario: SchedulerScenario, sweep: InterceptWrite, target: Target, rng: Random
) -> Iterator[ScenarioResult]:
    """Run `scenario`, and then again with the fault of its step `sweep` at each write."""
    history = History.from_setup(scenario.setup, target.policy)
    is_kill = sweep.fault == "kill-before"
    can_copy = is_kill and not target.has_server
    position = scenario.steps.index(sweep)
    # For each distinct state: its first point, and how many points have it.
    points: dict[object, _CrashPoint] = {}
    point_counts: dict[object, int] = {}
    with _create_workspace() as workspace:
        state_directory = workspace / "run" / "state"

        def observe_write(step: InterceptWrite, circumstance: str) -> None:
            key: object = step.index
            if is_kill:
                done_count = step.index + (step.fault == "kill-after")
                state = _hash_files(state_directory, target.is_blackbox) if can_copy else done_count
                key = state, history.run_event_count, history.is_pause_requested
            point_counts[key] = point_counts.get(key, 0) + 1
            if key not in points and len(points) < 10 * MAX_RUNS_PER_SWEEP:
                state_copy = workspace / f"state-{len(points)}"
                if can_copy:  # Unlike shutil, cp keeps owners, sockets and hard links.
                    subprocess.run(["cp", "-a", state_directory, state_copy], check=True)
                step = step if is_kill else replace(step, fault=sweep.fault)
                points[key] = _CrashPoint(step, circumstance, deepcopy(history), state_copy)

        result, _ = _run(scenario, target, workspace, history, observe_write)
        keys = list(points)
        if len(keys) > MAX_RUNS_PER_SWEEP:
            keys = rng.sample(keys, MAX_RUNS_PER_SWEEP)
            note = f"a step had too many writes, so a sample of {MAX_RUNS_PER_SWEEP} was tried"
            result = result._replace(notes=result.notes | {note})
        yield result
        for key in keys:
            point = points[key]
            if can_copy:
                point.history.performed_steps[-2] = point.step
                rest = replace(scenario, steps=scenario.steps[position + 2 :])
                result, _ = _run(rest, target, workspace, point.history, crash_point=point)
            else:
                steps = (*scenario.steps[:position], point.step, *scenario.steps[position + 1 :])
                result, _ = _run(replace(scenario, steps=steps), target, workspace)
            yield result._replace(crash_point_count=point_counts[key] if is_kill else 0)


def _hash_files(directory: Path, includes_times: bool) -> bytes:
    """Return a digest of the names and contents of everything under `directory`.

    With `includes_times`, it also covers the second in which each file was last modified.
    """
    digest = sha256()
    for path in sorted(directory.rglob("*")):
        content = b""
        if path.is_symlink():
            content = os.fsencode(path.readlink())
        elif path.is_file():
            content = b"%d:" % (includes_times and path.stat().st_mtime) + path.read_bytes()
        digest.update(os.fsencode(path) + b"\0" + sha256(content).digest())
    return digest.digest()


def _check_setup(setup: SchedulerSetup, target: Target) -> None:
    """Raise ProgramError if the jobs of `setup`, from a replay file, do not suit `target`."""
    fixed = target.fixed_schedule
    if fixed and fixed != FixedSchedule(setup.time, setup.zone, setup.cron):
        raise ProgramError(
            f"the scenario is {_format_setting(setup)}, which --cron and --zone are not"
        )
    for feature, is_used in (("cron", setup.cron), ("several-jobs", setup.other_times)):
        if is_used and feature not in target.features:
            raise ProgramError(f"the scenario needs the feature `{feature}`")


def _format_setting(setup: SchedulerSetup) -> str:
    if setup.cron:
        return f"`{setup.cron}` in {setup.zone}, in {format_day(setup.start // DAY_MS)[:4]}"
    times = " and ".join((setup.time, *setup.other_times))
    return format_daily_setting(times, setup.zone, setup.start)
