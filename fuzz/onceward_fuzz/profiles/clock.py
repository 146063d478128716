"""The `clock` profile: asks for the next due instant of schedules near zone transitions."""

from collections.abc import Iterator
from random import Random

from onceward_fuzz.profiles.base import Profile, ScenarioResult
from onceward_fuzz.targets.base import Target
from onceward_properties.clock import driver
from onceward_properties.clock.scenario import (
    ClockScenario,
    generate_cron_scenario,
    generate_scenario,
)
from onceward_properties.oracle.calendar import format_day, format_local_time
from onceward_properties.oracle.trace import Trace, TraceNote, TraceStep, format_daily_setting
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS


class ClockProfile(Profile):
    """With the feature `cron`, half of the scenarios are cron schedules."""

    name = "clock"
    default_scenario_count = 1000
    uses_real_time = False

    def generate_and_run(self, rng: Random, index: int, target: Target) -> Iterator[ScenarioResult]:
        """Generate one scenario from `rng`, and yield its result on `target`."""
        is_cron = "cron" in target.features and rng.random() < 0.5
        generate = generate_cron_scenario if is_cron else generate_scenario
        can_compare_offsets = target.query_offset("UTC", 0) is not None
        yield self.run_scenario(generate(rng, can_compare_offsets), target)

    def run_scenario(self, scenario: ClockScenario, target: Target) -> ScenarioResult:
        """Make the queries of `scenario` to `target`, and return the result."""
        return _build_result(scenario, _run_if_supported(scenario, target))

    def get_shrink_candidates(self, scenario: ClockScenario) -> Iterator[ClockScenario]:
        """Yield copies of `scenario` with one query rounded down to an hour or a minute."""
        steps = scenario.steps
        for index, after in enumerate(steps):
            for unit_ms in (HOUR_MS, MINUTE_MS):
                if after is not None and after > DAY_MS and after % unit_ms:
                    rounded_steps = (*steps[:index], after - after % unit_ms, *steps[index + 1 :])
                    yield ClockScenario(scenario.setup, rounded_steps)

    def run_with_trace(
        self, scenario: ClockScenario, target: Target
    ) -> tuple[ScenarioResult, Trace]:
        """Run `scenario` on `target`, and return the result with a step for each query."""
        setup, run = scenario.setup, _run_if_supported(scenario, target)
        answers = [f"it says {format_local_time(setup.zone, at)}" for _, at in run.exchanges]
        trace_steps = [
            TraceStep.from_notes(
                format_local_time(setup.zone, after),
                TraceNote("scheduler", f"asked for the next due time, {answer}"),
            )
            for after, answer in zip(run.queries, (*answers, "it returns an error"), strict=False)
        ]
        start_ms = run.queries[0] if run.queries else 0
        if setup.time:
            setting = format_daily_setting(setup.time, setup.zone, start_ms)
        else:
            setting = f"cron {setup.cron} {setup.zone}, in {format_day(start_ms // DAY_MS)[:4]}"
        return _build_result(scenario, run), Trace(setting, trace_steps)


def _run_if_supported(scenario: ClockScenario, target: Target) -> driver.ClockRun:
    """Run no step of a cron scenario, from a replay file, on a `target` without that feature."""
    if scenario.setup.cron and "cron" not in target.features:
        scenario = ClockScenario(scenario.setup, ())
    return driver.run_scenario(scenario, target)


def _build_result(scenario: ClockScenario, run: driver.ClockRun) -> ScenarioResult:
    """Return the result of `run`, with the instant of each query in place of its step."""
    return ScenarioResult(ClockScenario(scenario.setup, run.queries), run.results, 0)
