"""Choosing how to open a command: as an adapter, or as an unmodified program."""

from collections.abc import Sequence
from functools import partial

from onceward_fuzz.blackbox.options import BlackboxOptions
from onceward_fuzz.blackbox.target import open_blackbox_target
from onceward_fuzz.targets.base import TargetFactory
from onceward_fuzz.targets.stdio import open_stdio_target
from onceward_fuzz.targets.timeouts import Timeouts
from onceward_properties.scheduler.policy import Policy


def build_command_factory(
    command: Sequence[str], timeouts: Timeouts, policy: Policy, blackbox: BlackboxOptions | None
) -> TargetFactory:
    """Return the function that opens `command`, which is an adapter unless `blackbox` is given."""
    if blackbox:
        return partial(open_blackbox_target, command, blackbox, policy, timeouts)
    return partial(open_stdio_target, command, timeouts, policy)


def build_target_arguments(
    command: Sequence[str], policy: Policy, blackbox: BlackboxOptions | None
) -> tuple[str, ...]:
    """Return the arguments with which `onceward replay` selects the same target."""
    policies = [word for each in policy.get_declarations() for word in ("--policy", each)]
    return (*(blackbox.get_arguments() if blackbox else ()), *policies, "--", *command)
