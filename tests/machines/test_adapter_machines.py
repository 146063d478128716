"""`build_state_machine` and the fuzz runner test adapters and Python objects."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import Phase
from hypothesis.stateful import run_state_machine_as_test
from msgspec import convert, to_builtins

from onceward.hosts.lockstep import LockstepProcess
from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.testing.fuzz import run_machines
from onceward_fuzz.testing.machines import build_machine_settings, build_state_machine
from onceward_properties.machines.base import InvariantViolationError
from onceward_properties.simulator.errors import AdapterError
from onceward_spec.recurring.lockstep import FEATURES, INPUTS
from onceward_spec.zones import DAY_MS
from support import ROOT, needs_node, run_cli

NODE_EXAMPLE = ROOT / "examples/node"


@needs_node
@pytest.mark.slow
def test_node_example_passes_its_own_test_file_under_xdist():
    shutil.copytree(NODE_EXAMPLE, "example")
    Path("conftest.py").write_text(
        "from hypothesis import settings\n"
        "settings.register_profile('short', max_examples=15, derandomize=True)\n"
        "settings.load_profile('short')\n"
    )
    command = [sys.executable, "-m", "pytest", "-n", "2", "example"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert "2 passed" in process.stdout, process.stdout


@needs_node
@pytest.mark.slow
def test_node_bug_fails_with_a_replay_file_that_reproduces_it():
    command = ["node", NODE_EXAMPLE / "bugs.mjs", "day-differs-not-later"]
    settings = build_machine_settings(max_examples=300)
    with pytest.raises(InvariantViolationError, match=r"no_repeat_after_rollback|no_backlog"):
        run_state_machine_as_test(build_state_machine(command), settings=settings)
    [replay_path] = Path(".onceward").iterdir()
    assert run_cli("replay", replay_path, "--", *command).returncode == 1


def test_python_object_is_tested_through_its_handle_method():
    input_types = {input_type.method: input_type for input_type in INPUTS}

    class SchedulerThatIgnoresTimers:
        def __init__(self):
            self.process = LockstepProcess()

        def handle(self, method, params):
            if method == "hello":
                return {"name": "test", "profiles": ["recurring"], "features": list(FEATURES)}
            if method == "timer":
                return {}
            return to_builtins(self.process.send(convert(params, input_types[method])))

    settings = build_machine_settings(phases=[Phase.generate])
    with pytest.raises(InvariantViolationError):
        run_state_machine_as_test(
            build_state_machine(SchedulerThatIgnoresTimers), settings=settings
        )


@needs_node
def test_continuation_example_passes_its_machine():
    command = ["node", ROOT / "examples/continuation-node/adapter.mjs"]
    machine = build_state_machine(command, profile="continuation")
    run_state_machine_as_test(machine, settings=build_machine_settings(max_examples=5))


def test_function_is_tested_by_the_clock_machine():
    def add_24_hours(time, zone, after):
        return after + DAY_MS

    machine = build_state_machine(add_24_hours, profile="clock")
    with pytest.raises(InvariantViolationError, match="rule civil-time"):
        run_state_machine_as_test(machine)


def test_target_without_the_profile_is_refused():
    machine = build_state_machine(lambda time, zone, after: after + 1)
    with pytest.raises(AdapterError, match=r"profile is 'recurring'.* only clock"):
        run_state_machine_as_test(machine)


@pytest.mark.parametrize(
    ("target", "profile", "message"),
    [
        ("", "recurring", "empty command"),
        ("node a.mjs", "scheduler", "profile is 'scheduler'"),
        ("node a.mjs", "gateway", "no wire protocol"),
    ],
)
def test_invalid_arguments_are_refused(target, profile, message):
    with pytest.raises(ValueError, match=message):
        build_state_machine(target, profile=profile)


def test_runner_passes_the_reference():
    result = CliRunner().invoke(run_machines, ["--seconds", "0", "--profile", "clock"])
    assert (result.exit_code, result.output) == (0, "PASS clock: 1 x 50 examples\n")


def test_runner_saves_a_failure_as_a_replay_file_and_in_the_database():
    # Every example ends with a liveness phase, so this mutant fails on any seed.
    with MUTANTS["nothing-is-ever-due"].open_target():
        result = CliRunner().invoke(run_machines, ["--seconds", "0", "--profile", "recurring"])
    assert result.exit_code == 1
    assert "state.create_and_play(" in result.output
    assert len(list(Path(".onceward").glob("*.json"))) == 1
    assert any(path.is_file() for path in Path(".onceward/hypothesis/recurring").rglob("*"))


def test_runner_exits_2_if_the_adapter_cannot_start():
    result = CliRunner().invoke(run_machines, ["--seconds", "0", "--", "./no-such-adapter"])
    assert result.exit_code == 2
    assert "no-such-adapter" in result.output
