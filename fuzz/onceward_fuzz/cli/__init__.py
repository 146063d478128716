"""The `onceward` command. A subcommand's module is imported only when that subcommand is named."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import click

from onceward_cli.command import InputError, Subcommand, exit_on_output_error
lazy from onceward_fuzz.cli.report_files import invalidate_reports


class CommandEntry(NamedTuple):
    """The `module` that defines a subcommand, its line in the help, and the `extra` it needs."""

    module: str
    summary: str
    extra: str | None = None


def _checker(module: str, summary: str, extra: str | None = None) -> CommandEntry:
    return CommandEntry(f"onceward_fuzz.cli.{module}", summary, extra)


def _service(module: str, summary: str) -> CommandEntry:
    return CommandEntry(f"onceward_service.cli.{module}", summary, "service")


COMMANDS_BY_HEADING = {
    "Check your scheduler": {
        "init": _checker("init", "Write a starter adapter."),
        "check": _checker("check", "Check an implementation, or the reference."),
        "replay": _checker("check", "Run a saved scenario again."),
        "merge": _checker("merge", "Combine the reports of a check's shards."),
        "audit": _checker("audit", "Check a production log."),
        "vectors": _checker("vectors", "Export test cases as JSON."),
    },
    "Learn": {
        "explain": _checker("explain", "Show a rule or an edge case, with a trace."),
        "due": _checker("due", "List when a schedule is due."),
    },
    "Verify the reference": {
        "adapter": _checker("adapter", "Run the reference on the wire protocol."),
        "mutants": _checker("mutants", "Show that each mutant is detected."),
        "explore": _checker("explore", "Model-check the models and the reference."),
        "prove": _checker("prove", "Prove properties of the reference's decisions.", "prove"),
    },
    "Run the reference": {
        "serve": _service("serve", "Run both schedulers."),
        "status": _service("serve", "Say whether anything needs attention."),
        "schedule": _service("schedule", "Create and control daily schedules."),
        "issue": _service("issue", "Give agents work that spans several runs."),
        "mission": _service("mission", "Report from inside a passage."),
        "ui": _service("ui", "Serve the page and the HTTP routes."),
        "opencode-plugin": _service("serve", "Print the plugin for OpenCode."),
    },
}
COMMANDS = {name: entry for group in COMMANDS_BY_HEADING.values() for name, entry in group.items()}
# The top-level modules that each extra of pyproject.toml installs.
EXTRA_MODULES = {
    "prove": ("crosshair",),
    "service": ("httpx", "litestar", "platformdirs", "psutil", "uvicorn"),
}


class _LazyGroup(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        with exit_on_output_error():
            try:
                return super().main(*args, **kwargs)
            finally:
                _discard_unwritable_output()

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with exit_on_output_error():
            is_unknown_command = bool(args) and args[0] not in COMMANDS
            if is_unknown_command and any(arg.startswith("--junit") for arg in args):
                with suppress(InputError):
                    invalidate_reports(args)
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with exit_on_output_error():  # Here, because Click's `main` exits 1 on a broken pipe.
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (entry := COMMANDS.get(cmd_name)) is None:
            # Click suggests the closest of these names.
            self.commands = {name: click.Command(name) for name in COMMANDS}
            return None
        if entry.extra and not all(map(find_spec, EXTRA_MODULES[entry.extra])):
            return _build_missing_extra_command(cmd_name, entry.extra)
        definitions = list(vars(import_module(entry.module)).values())
        commands = (each for each in definitions if isinstance(each, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, group in COMMANDS_BY_HEADING.items():
            rows = [(name.ljust(width), entry.summary) for name, entry in group.items()]
            with formatter.section(heading):
                formatter.write_dl(rows)


def _build_missing_extra_command(name: str, extra: str) -> click.Command:
    def report_missing_extra() -> None:
        raise InputError(
            f"`onceward {name}` needs the extra `{extra}`. In a clone of onceward, run: "
            f"pip install '.[{extra}]'"
        )

    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return Subcommand(name, settings, report_missing_extra, add_help_option=False)


def _discard_unwritable_output() -> None:
    """Drop output that a full disk refused, or Python's last flush would change the status."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="onceward")
def main() -> None:
    """Check a scheduler under crashes and clock changes.

    Exit status: 0 pass, 1 violation, 2 bad usage, input or adapter, 3 inconclusive.
    """
