"""`check`, `explore` and `prove`, each beside the same command of an earlier release."""

import json
import os
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path
from shutil import rmtree

import pytest

ROOT = Path(__file__).parents[3]
BASELINE_COMMIT = "3401385"
SCENARIO_COUNT = 400


@pytest.fixture(scope="module")
def baseline_root(tmp_path_factory):
    """Extract `BASELINE_COMMIT` into a temporary directory, and return that."""
    directory = tmp_path_factory.mktemp("baseline")
    archive_path = directory / "baseline.tar"
    subprocess.run(["git", "-C", ROOT, "archive", "-o", archive_path, BASELINE_COMMIT], check=True)
    with tarfile.open(archive_path) as archive:
        archive.extractall(directory)
    return directory


def run_onceward(root, subcommand, *arguments):
    """Run `subcommand` of the onceward in `root` with `arguments`, and return its JSON report."""
    import_roots = (str(root / name) for name in ("spec", "reference", "properties", "fuzz"))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(import_roots)}
    command = [sys.executable, "-m", "onceward_fuzz", subcommand, "--json", *arguments]
    rmtree(".onceward", ignore_errors=True)
    return json.loads(subprocess.check_output(command, env=environment))


@pytest.mark.parametrize(("worker_options", "goal_ratio"), [(["--workers", "1"], 3), ([], 2)])
def test_scenarios_per_second(
    worker_options, goal_ratio, baseline_root, compare_durations, publish
):
    """A check of the Node example with `worker_options` is `goal_ratio` times as fast."""
    options = ["--profile", "recurring", "--seed", "11", "--scenarios", str(SCENARIO_COUNT)]
    call_counts = {}

    def check_node_example(root):
        adapter = ("--", "node", root / "examples/node/adapter.mjs")
        report = run_onceward(root, "check", *options, *worker_options, *adapter)
        call_counts[root] = report["calls"]

    workloads = {root: partial(check_node_example, root) for root in (ROOT, baseline_root)}
    current_s, baseline_s = compare_durations(workloads, round_count=2).values()
    publish(
        f"Node example {' '.join(worker_options)}: {call_counts[ROOT]:,} port calls in"
        f" {current_s:.1f} s, against {call_counts[baseline_root]:,} in {baseline_s:.1f} s;"
        f" {baseline_s / current_s:.2f} times the scenarios per second (goal: {goal_ratio})"
    )
    assert baseline_s / current_s >= goal_ratio


@pytest.mark.parametrize(("subcommand", "key"), [("explore", "models"), ("prove", "conditions")])
def test_same_models_or_conditions(subcommand, key, baseline_root, compare_durations, publish):
    """`subcommand` takes half the time for the entries that the baseline lists under `key`."""
    names = []

    def run_baseline():
        names[:] = [entry["name"] for entry in run_onceward(baseline_root, subcommand)[key]]

    workloads = {
        "baseline": run_baseline,
        "current": lambda: run_onceward(ROOT, subcommand, *names),
    }
    baseline_s, current_s = compare_durations(workloads, round_count=1).values()
    publish(
        f"{subcommand}, {len(names)} {key}: {current_s:.1f} s against {baseline_s:.1f} s,"
        f" {baseline_s / current_s:.2f} times as fast (goal: 2)"
    )
    assert baseline_s / current_s >= 2
