"""Whole commands, as a user meets them: start-up, growth with the input, cores and memory."""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from shutil import rmtree

import psutil
import pytest
from hypothesis.stateful import run_state_machine_as_test

import onceward
from blackbox_support import SAMPLE_COMMAND
from onceward_fuzz.testing.machines import MACHINES, build_machine_settings, build_state_machine

ROOT = Path(__file__).parents[3]
COMMAND = str(Path(sys.executable).with_name("onceward"))
MINIMAL_CLICK = "import click\nclick.command()(lambda: None)()"
DUE = ("due", "--time", "02:30", "--zone", "Europe/Berlin")
NODE = ("--", "node", ROOT / "examples/node/adapter.mjs")
NODE_CONTINUATION = ("--", "node", ROOT / "examples/continuation-node/adapter.mjs")
BLACKBOX = ("--blackbox", "--", *SAMPLE_COMMAND, "conforming", "run")
PLUGIN_TEST = f"""
from onceward_fuzz.testing import rule_tests
test_rule = rule_tests([{COMMAND!r}, "adapter"], profile="clock")
"""


def run_command(*command, expected_statuses=(0,)):
    """Run `command` with no saved failures, and check that it exits with `expected_statuses`."""
    rmtree(".onceward", ignore_errors=True)
    process = subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL)
    assert process.returncode in expected_statuses, command


def test_start_up(compare_durations, publish):
    """A quick command takes at most twice as long as a Click program that does nothing."""
    workloads = {
        "Click": partial(run_command, sys.executable, "-c", MINIMAL_CLICK, "--help"),
        "--help": partial(run_command, COMMAND, "--help"),
        "due": partial(run_command, COMMAND, *DUE),
    }
    durations_s = compare_durations(workloads, round_count=30)
    click_s = durations_s.pop("Click")
    for name, seconds in durations_s.items():
        publish(f"{name}: {1000 * seconds:.0f} ms, {seconds / click_s:.2f} times Click (goal: 2)")
    assert max(durations_s.values()) / click_s <= 2


def build_check_arguments(profile, *target):
    """Return a function from a scenario count to the arguments that check `profile` on `target`."""
    return lambda size: ("check", "--seed", 11, "--profile", profile, "--scenarios", size, *target)


def build_replay_arguments(size):
    """Write a replay file of `size` steps, and return the arguments that replay it."""
    day = [{"do": "nextdue"}, {"do": "finish"}, {"do": "wait"}]
    actions = [{"do": "create"}, {"do": "press", "action": "play"}, *day * size][:size]
    scenario = {"profile": "recurring", "setup": {}, "steps": [{"action": a} for a in actions]}
    Path(f"{size}.json").write_text(json.dumps({"onceward_replay": 1, "scenario": scenario}))
    return "replay", f"{size}.json", "--html", "page.html", "--junit", "junit.xml"


def build_merge_arguments(size):
    """Write the reports of `size` shards, and return the arguments that merge them."""
    options = ("--profile", "clock", "--mutant", "gap-skips-the-day", "--json")
    report = json.loads(subprocess.run([COMMAND, "check", *options], capture_output=True).stdout)
    files = [Path(f"{number}-of-{size}.json") for number in range(1, size + 1)]
    for number, file in enumerate(files, 1):
        file.write_text(json.dumps({**report, "shards": [number], "shard_count": size}))
    return "merge", *files


def build_audit_arguments(size):
    """Write a log of `size` rows, and return the arguments that audit it."""
    first_start_s = 1_700_000_000
    rows = (f"job{row % 100},{first_start_s + row // 100 * 86_400}\n" for row in range(size))
    Path(f"{size}.csv").write_text("schedule,started_at\n" + "".join(rows))
    return "audit", f"{size}.csv", "--time", "22:13", "--zone", "UTC"


def build_mutants_arguments(size):
    """Return the arguments that run `size` mutants, which are every ninth in the list."""
    listed = subprocess.run([COMMAND, "mutants", "--list"], capture_output=True, text=True).stdout
    return "mutants", *[line.split()[0] for line in listed.splitlines()][::9][:size]


# For each command: a small input size, and the function that builds its arguments for a size.
SCALABLE_COMMANDS = {
    "check clock, scenarios": (1000, build_check_arguments("clock")),
    "check recurring, scenarios": (100, build_check_arguments("recurring")),
    "check gateway, scenarios": (100, build_check_arguments("gateway")),
    "check continuation, scenarios": (100, build_check_arguments("continuation")),
    "check scheduler, scenarios": (3, build_check_arguments("scheduler")),
    "check --blackbox, scenarios": (3, build_check_arguments("scheduler", *BLACKBOX)),
    "check recurring on Node, scenarios": (100, build_check_arguments("recurring", *NODE)),
    "check continuation on Node, scenarios": (
        100,
        build_check_arguments("continuation", *NODE_CONTINUATION),
    ),
    "replay with both reports, steps": (100, build_replay_arguments),
    "merge, shards": (100, build_merge_arguments),
    "audit, rows": (20_000, build_audit_arguments),
    "due, days": (3650, lambda size: (*DUE, "--days", size)),
    "mutants, mutants": (3, build_mutants_arguments),
}


@pytest.mark.parametrize("name", SCALABLE_COMMANDS)
def test_ten_times_the_input(name, measure_duration, publish):
    """Publish the duration of the command `name` at its small size, and at ten times that."""
    size, build_arguments = SCALABLE_COMMANDS[name]
    # The merged reports have a failure, and a short check may leave a rule unreached.
    expected_statuses = {"merge": (1,), "check": (0, 3)}.get(name.replace(",", "").split()[0], (0,))
    run_onceward = partial(run_command, COMMAND, expected_statuses=expected_statuses)
    small_s = measure_duration(partial(run_onceward, *build_arguments(size)), round_count=1)
    large_s = measure_duration(partial(run_onceward, *build_arguments(10 * size)), round_count=1)
    publish(f"{name}: {size:,} in {small_s:.2f} s, {10 * size:,} in {large_s:.2f} s")


@pytest.mark.parametrize(
    "arguments",
    [
        "check --seed 11",
        "explain",
        "explain once-per-day",
        "explain hourly-ceiling",
        "vectors",
        "init --profile scheduler --language node",
        "explore",
        "prove",
        "prove --zones",
    ],
)
def test_command_of_fixed_size(arguments, measure_duration, publish):
    """Publish the duration of `onceward` with `arguments`."""
    seconds = measure_duration(partial(run_command, COMMAND, *arguments.split()), round_count=1)
    publish(f"{arguments}: {seconds:.2f} s")


@pytest.mark.parametrize("profile", MACHINES)
def test_machine_with_ten_times_the_examples(profile, measure_duration, publish):
    """Publish the duration of the reference's machine for `profile`, on 20 and on 200 examples."""
    machine = build_state_machine(None, profile=profile)

    def measure_examples(example_count):
        settings = build_machine_settings(max_examples=example_count, database=None)
        return measure_duration(partial(run_state_machine_as_test, machine, settings=settings), 1)

    small_s, large_s = measure_examples(20), measure_examples(200)
    publish(f"{profile} machine, examples: 20 in {small_s:.2f} s, 200 in {large_s:.2f} s")


def test_python_api(measure_duration, publish):
    """Publish the durations of `next_due` and `rule_tests` at a size, and at ten times that."""
    Path("test_mine.py").write_text(PLUGIN_TEST)
    pytest_command = (sys.executable, "-m", "pytest", "test_mine.py", "--onceward-scenarios")
    clock = onceward.DailyClock("02:30", "Europe/Berlin")

    def iterate_due_times(call_count):
        at = 0
        for _ in range(call_count):
            at = onceward.next_due(clock, at).at

    for name, size, run_workload in (
        ("next_due, calls", 10_000, iterate_due_times),
        ("rule_tests, scenarios", 1000, partial(run_command, *pytest_command)),
    ):
        small_s = measure_duration(partial(run_workload, size), round_count=2)
        large_s = measure_duration(partial(run_workload, 10 * size), round_count=2)
        publish(f"{name}: {size:,} in {small_s:.3f} s, {10 * size:,} in {large_s:.3f} s")


@pytest.mark.parametrize("options", ["", "--profile recurring --scenarios 1000"])
def test_two_cores(options, compare_durations, publish):
    """A check with `options` is at least 1.8 times as fast with two workers as with one."""
    command = (COMMAND, "check", "--seed", 11, *options.split(), "--workers")
    workloads = {count: partial(run_command, *command, count) for count in (1, 2)}
    durations_s = compare_durations(workloads, round_count=3)
    speedup = durations_s[1] / durations_s[2]
    publish(
        f"check {options}: {durations_s[1]:.1f} s on one core, {speedup:.2f} times as fast on two"
    )
    assert speedup >= 1.8


def test_memory_over_ten_minutes(publish):
    """Publish the peak memory of all processes of a ten-minute check, minute by minute."""
    peaks_mib = [0.0] * 10
    command = [COMMAND, "check", "--seconds", "600"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as check:
        for second in range(590):
            time.sleep(1)
            try:
                processes = [check, *check.children(recursive=True)]
                mib = sum(each.memory_full_info().pss for each in processes) / 2**20
            except psutil.NoSuchProcess:
                continue  # Workers are replaced between profiles.
            peaks_mib[second // 60] = max(peaks_mib[second // 60], mib)
        report = check.stdout.read()
    assert check.returncode == 0, report
    publish(report.splitlines()[-1])
    publish(f"peak MiB in each minute: {', '.join(f'{peak:.0f}' for peak in peaks_mib)}")
