"""onceward in pytest: `test_rule = rule_tests("node adapter.mjs")` makes a test for each rule.

pytest imports this package in every run, as the parent of the plugin, so it loads nothing else
until one of its functions is called.
"""

import shlex
from collections.abc import Callable, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pytest

lazy from onceward_fuzz.blackbox.options import BlackboxOptions as BlackboxOptions
lazy from onceward_fuzz.testing.machines import build_state_machine as build_state_machine

if TYPE_CHECKING:
    from onceward_fuzz.targets.objects import Handler, NextDue

type ObjectTarget = Handler | type[Handler] | NextDue
type BlackboxArgument = bool | BlackboxOptions  # An alias, because it is evaluated only on demand.
type TargetArgument = str | PathLike[str] | Sequence[str | PathLike[str]] | ObjectTarget


class RuleSuite(NamedTuple):
    """The arguments of one call of `rule_tests`. A command is a tuple of words."""

    target: tuple[str, ...] | ObjectTarget
    profile: str | None
    seed: int
    scenario_count: int | None
    known_failures: Path | None
    startup_timeout: float | None
    reply_timeout: float | None
    blackbox: BlackboxArgument = False
    policy: tuple[str, ...] = ()


def rule_tests(
    target: TargetArgument,
    *,
    profile: str | None = None,
    seed: int = 1,
    scenarios: int | None = None,
    known_failures: str | PathLike[str] | None = None,
    startup_timeout: float | None = None,
    reply_timeout: float | None = None,
    blackbox: bool | BlackboxOptions = False,
    policy: str | Sequence[str] = (),
) -> Callable[..., None]:
    """Return a pytest function with one test for each rule. Give it a name that starts with `test`.

    `target` is an adapter's command, a function `(time, zone, after) -> at` for the `clock`
    profile, or a class or an instance with `handle(method, params)` that serves the protocol. The
    other parameters are the options of `onceward check`. All the tests share one campaign.
    `blackbox` is True for an unmodified program, or else the options that go with `--blackbox`.
    """
    known_failures_path = Path(known_failures) if known_failures else None
    suite = RuleSuite(
        normalize_target(target),
        profile,
        seed,
        scenarios,
        known_failures_path,
        startup_timeout,
        reply_timeout,
        blackbox,
        tuple(policy.split() if isinstance(policy, str) else policy),
    )

    @pytest.mark.onceward(suite=suite)
    def test_rule(onceward_rule: Callable[[], None]) -> None:
        onceward_rule()

    return test_rule


def normalize_target(target: TargetArgument) -> tuple[str, ...] | ObjectTarget:
    """Return `target` as a tuple of words if it is a command, and otherwise unchanged."""
    if isinstance(target, str):
        command = tuple(shlex.split(target))
    elif isinstance(target, PathLike):
        command = (fspath(target),)
    elif isinstance(target, Sequence):
        command = tuple(map(str, target))
    else:
        return target
    if not command:
        raise ValueError(f"`target` is an empty command: {target!r}")
    return command
