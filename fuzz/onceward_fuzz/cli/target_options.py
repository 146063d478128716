"""The options by which `check` and `replay` select the implementation under test."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial, wraps
from typing import Any

import click

from onceward_cli.command import InputError, find_by_name
from onceward_fuzz.targets.timeouts import Timeouts
lazy from onceward_fuzz.blackbox.options import BlackboxOptions
lazy from onceward_fuzz.campaign.workers import exit_on_sigterm
lazy from onceward_fuzz.mutants import MUTANTS, Mutant
lazy from onceward_fuzz.targets.base import TargetFactory
lazy from onceward_fuzz.targets.command import build_command_factory, build_target_arguments
lazy from onceward_fuzz.targets.reference import build_reference_target_factory
lazy from onceward_properties.scheduler.policy import Policy, parse_policy

MAX_SECONDS = 10**7


@dataclass(frozen=True)
class TargetSelection:
    """An adapter's `command`, or the reference with `mutant_name` applied, or the reference."""

    command: tuple[str, ...]
    mutant_name: str | None
    timeouts: Timeouts
    policy: Policy
    blackbox: BlackboxOptions | None  # If given, `command` is an unmodified program.

    @property
    def is_reference(self) -> bool:
        """Whether the target is the unmodified reference."""
        return not (self.command or self.mutant_name)

    @property
    def arguments(self) -> tuple[str, ...]:
        """The command-line arguments that select this target again."""
        if self.command:
            return build_target_arguments(self.command, self.policy, self.blackbox)
        return ("--mutant", self.mutant_name) if self.mutant_name else ()

    @property
    def secret_arguments(self) -> tuple[str, ...]:
        """The arguments whose commands must be kept out of uploaded reports."""
        return self.arguments if self.command else ()

    def build_factory(self, profile: str | None) -> TargetFactory:
        """Return the function that opens this target for `profile`, or for all if that is None."""
        exit_on_sigterm()
        if self.command and self.mutant_name:
            raise InputError("give --mutant or a command, not both")
        if self.blackbox and profile not in (None, "scheduler"):
            raise InputError(f"--blackbox runs the `scheduler` profile, and not `{profile}`")
        if self.command:
            return build_command_factory(self.command, self.timeouts, self.policy, self.blackbox)
        if self.blackbox or self.policy.get_declarations():
            raise InputError(
                f"{'--blackbox' if self.blackbox else '--policy'} needs a command after --"
            )
        mutant = find_mutant(self.mutant_name) if self.mutant_name else None
        return build_reference_target_factory(
            profile or (mutant.profile if mutant else None), mutant
        )


def find_mutant(name: str) -> Mutant:
    """Return the mutant called `name`, or raise an InputError that suggests another name."""
    return find_by_name(name, MUTANTS, "mutant", "onceward mutants --list")


def validate_seconds(_: click.Context, option: click.Parameter, seconds: float | None) -> Any:
    """Reject a value of `option` that is not a positive number of `seconds`, including NaN."""
    if seconds is not None and not 0 < seconds <= MAX_SECONDS:
        raise InputError(
            f"{option.opts[0]} is a number above 0 and at most {MAX_SECONDS:,}, not {seconds:g}"
        )
    return seconds


def target_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the target's options to a command, and pass them to its `function` as `selection`."""
    timeout_option = partial(
        click.option, type=float, metavar="SECONDS", show_default=True, callback=validate_seconds
    )
    shell_option = partial(click.option, metavar="SHELL")

    @click.option("--mutant", metavar="NAME", help="Check the reference with this bug applied.")
    @click.option("--blackbox", is_flag=True, help="CMD is the scheduler itself, with no adapter.")
    @shell_option("--pause-command", help="With --blackbox: pauses $ONCEWARD_JOB.")
    @shell_option("--resume-command", help="With --blackbox: resumes $ONCEWARD_JOB.")
    @shell_option("--server-command", help="With --blackbox: a database or broker that CMD uses.")
    @click.option("--cron", metavar="EXPR", help="With --blackbox: CMD's one fixed schedule.")
    @click.option("--zone", metavar="ZONE", help="With --blackbox: the zone of --cron.")
    @click.option(
        "--feature",
        "features",
        metavar="NAME",
        multiple=True,
        help="With --blackbox: CMD supports `cron` expressions, or `two-processes`.",
    )
    @click.option(
        "--allow-network", is_flag=True, help="With --blackbox: let CMD reach other programs."
    )
    @click.option(
        "--policy",
        "policies",
        metavar="NAME=VALUE",
        multiple=True,
        help="Declared intent: overlap=allow, gap=skip, catch-up=all or retries=N.",
    )
    @timeout_option(
        "--startup-timeout",
        default=Timeouts().startup_seconds,
        help="How long CMD may take to start and give its first reply.",
    )
    @timeout_option(
        "--reply-timeout",
        default=Timeouts().reply_seconds,
        help="How long CMD may take for each later reply.",
    )
    @click.argument("command", nargs=-1, metavar="[-- CMD...]")
    @wraps(function)
    def collect_options(
        mutant: str | None,
        startup_timeout: float,
        reply_timeout: float,
        blackbox: bool,
        policies: tuple[str, ...],
        command: tuple[str, ...],
        **other_options: Any,
    ) -> None:
        values = {each.name: other_options.pop(each.name) for each in fields(BlackboxOptions)}
        if not blackbox and (given := [name for name, value in values.items() if value]):
            option = given[0].replace("_", "-").removesuffix("s")
            raise InputError(f"--{option} needs --blackbox")
        try:
            policy, options = parse_policy(policies), BlackboxOptions(**values)
        except ValueError as error:
            raise InputError(str(error)) from None
        timeouts = Timeouts(startup_timeout, reply_timeout)
        selection = TargetSelection(
            command, mutant, timeouts, policy, options if blackbox else None
        )
        function(selection=selection, **other_options)

    return collect_options
