"""Choosing how to open the reference: in this process, or as an adapter in a child process."""

import sys
from functools import partial

from onceward_fuzz.targets.base import TargetFactory
from onceward_fuzz.targets.local import open_local_target
from onceward_fuzz.targets.stdio import open_stdio_target
lazy from onceward_fuzz.mutants.registry import Mutant


def build_reference_target_factory(
    profile: str | None, mutant: Mutant | None = None, stdio: bool = False
) -> TargetFactory:
    """Return the function that opens the reference for `profile`, with `mutant` applied if given.

    It runs in this process unless `stdio` is true. The `gateway` profile has no wire protocol, so
    it always does. The `scheduler` profile kills its target, so it never does.
    """
    if profile == "gateway" or (profile != "scheduler" and not stdio):
        return mutant.open_target if mutant else open_local_target
    command = [sys.executable, "-m", "onceward_fuzz", "adapter"]
    if profile == "scheduler":
        command.append("--scheduler")
    if mutant:
        command += ["--mutant", mutant.name]
    return partial(open_stdio_target, command)
