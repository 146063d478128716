"""The Hypothesis machines, bound to an implementation under test."""

import atexit
import shlex
import sys
from contextlib import ExitStack, chdir
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import hypothesis

from onceward_fuzz.formats.replay_file import save_replay_file
from onceward_fuzz.targets.base import Target, TargetFactory
from onceward_fuzz.targets.objects import build_object_target_factory
from onceward_fuzz.targets.stdio import open_stdio_target
from onceward_fuzz.testing import TargetArgument, normalize_target
from onceward_properties.machines.base import OracleMachine
from onceward_properties.machines.clock import ClockMachine
from onceward_properties.machines.continuation import ContinuationMachine
from onceward_properties.machines.gateway import GatewayMachine
from onceward_properties.machines.recurring import RecurringMachine
from onceward_properties.oracle.results import Violation
from onceward_properties.simulator.errors import AdapterError

MACHINES: dict[str, Any] = {
    "clock": ClockMachine,
    "recurring": RecurringMachine,
    "continuation": ContinuationMachine,
    "gateway": GatewayMachine,
}


def build_state_machine(
    target: TargetArgument | None,
    *,
    profile: str = "recurring",
    output_directory: str | PathLike[str] = ".onceward",
) -> type[OracleMachine]:
    """Return the Hypothesis machine of `profile`, set up to test `target`.

    `target` is an adapter's command, a class or an instance with `handle(method, params)`, a
    function `(time, zone, after) -> at` for the `clock` profile, or None for the reference. It is
    started when the first example runs, once in each pytest-xdist worker. A failure is saved as a
    replay file in `output_directory`.
    """
    if profile not in MACHINES:
        raise ValueError(f"profile is {profile!r}; expected one of {', '.join(MACHINES)}")
    if profile == "gateway" and target is not None:
        raise ValueError("the `gateway` profile has no wire protocol, so target must be None")
    base = MACHINES[profile]
    normalized = None if target is None else normalize_target(target)
    command = normalized if isinstance(normalized, tuple) else None
    save_replay = partial(_save_replay, Path(output_directory).absolute(), command)
    attributes: dict[str, Any] = {
        "__module__": base.__module__,
        "save_replay": staticmethod(save_replay),
    }
    if normalized is not None:
        open_target: TargetFactory
        if isinstance(normalized, tuple):
            open_target = partial(open_stdio_target, normalized)
        else:
            open_target = build_object_target_factory(normalized)
        shared_target = _SharedTarget(open_target, profile)

        def teardown(self: OracleMachine) -> None:
            __tracebackhide__ = True
            try:
                base.teardown(self)
            finally:
                if isinstance(sys.exception(), AdapterError):
                    shared_target.close()

        attributes |= {
            "implementation": property(lambda _: shared_target.get_target()),
            "required_rules_only": True,
            "teardown": teardown,
        }
    machine: type[OracleMachine] = type(base.__name__, (base,), attributes)
    machine.TestCase.settings = build_machine_settings()
    return machine


def build_machine_settings(**overrides: Any) -> hypothesis.settings:
    """Return the current Hypothesis settings adjusted for these machines, with `overrides`."""
    defaults: dict[str, Any] = {
        "deadline": None,
        "stateful_step_count": 25,  # One rule can span days, and longer examples shrink slowly.
        "suppress_health_check": list(hypothesis.HealthCheck),
        "report_multiple_bugs": False,  # One bug usually breaks several rules.
        # The explain phase would run hundreds of variations, to say what the trace already says.
        "phases": [phase for phase in hypothesis.Phase if phase is not hypothesis.Phase.explain],
    }
    return hypothesis.settings(**defaults | overrides)


class _SharedTarget:
    """One open target for all examples. Each example boots it, which resets its state."""

    def __init__(self, open_target: TargetFactory, profile: str) -> None:
        self._open_target = open_target
        self._profile = profile
        self._working_directory = Path.cwd()  # A fixture may change it before the first example.
        self._exit_stack = ExitStack()
        self._target: Target | None = None
        atexit.register(self.close)

    def get_target(self) -> Target:
        """Return the target, which is started if it is not open."""
        if self._target is None:
            with chdir(self._working_directory):
                target = self._exit_stack.enter_context(self._open_target())
            if self._profile not in target.hello.profiles:
                raise AdapterError(
                    f"profile is {self._profile!r}, but `hello` declares only "
                    f"{', '.join(target.hello.profiles)}"
                )
            self._target = target
        return self._target

    def close(self) -> None:
        """Stop the target. The next example starts a new one."""
        self._target = None
        self._exit_stack.close()


def _save_replay(
    directory: Path, command: tuple[str, ...] | None, scenario: Any, violation: Violation
) -> str:
    try:
        path = save_replay_file(directory, scenario, violation)
    except OSError as error:
        return f"not saved, because {directory} cannot be written: {error.strerror}"
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    adapter_arguments = ("--", *command) if command else ()
    return shlex.join(("onceward", "replay", str(path), *adapter_arguments))
