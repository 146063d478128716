"""Fixtures for benchmarks. A benchmark prints its figure, and fails if that misses its goal."""

from functools import partial
from time import perf_counter

import pytest

SUMMARY_LINES = []


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    """Run each benchmark in its own `tmp_path`, because the commands write files."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def compare_throughput():
    """Return a function that runs `workloads` in turns, so that noise affects them all alike.

    `workloads` maps a name to a function that returns how many operations it did. The result maps
    each name to its highest rate per second in `round_count` rounds.
    """

    def measure_rates(workloads, round_count=5):
        best_rates = dict.fromkeys(workloads, 0.0)
        for _ in range(round_count):
            for name, run_workload in workloads.items():
                started_at = perf_counter()
                operation_count = run_workload()
                rate = operation_count / (perf_counter() - started_at)
                best_rates[name] = max(best_rates[name], rate)
        return best_rates

    return measure_rates


@pytest.fixture
def compare_durations(compare_throughput):
    """Return a function like that of `compare_throughput`, which ignores what `workloads` return.

    Its result maps each name to the shortest duration, in seconds, of `round_count` calls.
    """

    def run_as_one_operation(run_workload):
        run_workload()
        return 1

    def measure_durations(workloads, round_count):
        counted = {name: partial(run_as_one_operation, run) for name, run in workloads.items()}
        return {name: 1 / rate for name, rate in compare_throughput(counted, round_count).items()}

    return measure_durations


@pytest.fixture
def measure_duration(compare_durations):
    """Return a function that gives the shortest of `round_count` runs of a workload, in seconds."""

    def measure_seconds(run_workload, round_count):
        return compare_durations({"workload": run_workload}, round_count)["workload"]

    return measure_seconds


@pytest.fixture
def publish():
    """Return a function that adds a line to the summary at the end of the run."""
    return SUMMARY_LINES.append


def pytest_terminal_summary(terminalreporter):
    """Write every line that was given to `publish` to `terminalreporter`."""
    for line in SUMMARY_LINES:
        terminalreporter.write_line(line)
