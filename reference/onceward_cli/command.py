"""What every subcommand shares: errors, exit statuses, JSON output and progress.

Exit status 1 means a violation and nothing else. Click and Python both use 1 for other failures,
so `Subcommand` converts each of those to another status.
"""

import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any
lazy import traceback
lazy from difflib import get_close_matches

import click
lazy from rich.console import Console
lazy from rich.progress import Progress

from onceward_cli.escaping import escape_unprintable_lines

EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
PROGRESS_INTERVAL_SECONDS = 30
# Receives the name of the current task, and the completed fraction of it from 0 to 1.
type ProgressCallback = Callable[[str, float], None]
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


class InputError(click.ClickException):
    """Bad usage, bad input or a broken adapter. The command prints `message` and exits 2."""

    exit_code = 2

    def format_message(self) -> str:
        """Return the message with its control characters escaped."""
        return escape_unprintable_lines(self.message)


class Subcommand(click.Command):
    """A command that, with --json, also prints an error as a JSON object on stdout."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse `args` into `ctx`, and reject a `--` that no command follows."""
        own_args = get_own_arguments(args)
        ctx.meta["json"] = "--json" in own_args
        # An unset shell variable after `--` must not turn into a check of the reference.
        is_command_missing = len(args) == len(own_args) + 1
        with _print_errors_as_json(ctx):
            remaining_args = super().parse_args(ctx, args)
            if is_command_missing:
                raise InputError("no command follows `--`")
            return remaining_args

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and give every failure an exit status other than 1."""
        with _print_errors_as_json(ctx):
            try:
                return super().invoke(ctx)
            except KeyboardInterrupt:
                ctx.exit(128 + signal.SIGINT)
            except click.ClickException, click.exceptions.Exit, BrokenPipeError:
                raise
            except OSError as error:
                raise InputError(f"an input or output operation failed: {error}") from None
            except Exception as error:
                traceback.print_exc()
                message = f"onceward itself failed ({error!r}), so there is no verdict"
                raise InputError(message) from None


def get_own_arguments(args: list[str]) -> list[str]:
    """Return the part of `args` before `--`. The rest is the command of an adapter or agent."""
    return args[: args.index("--")] if "--" in args else list(args)


@contextmanager
def _print_errors_as_json(ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except click.ClickException as error:
        if ctx.meta["json"]:
            with suppress(InputError):  # If stdout is not writable, stderr still gets `error`.
                print_json({"verdict": "error", "error": error.format_message()})
        raise


@contextmanager
def exit_on_output_error() -> Iterator[None]:
    """Exit with 141 (SIGPIPE) if a reader closed its pipe, and with 2 on any other OSError."""
    try:
        yield
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)  # A normal exit would flush the stream, and fail again.
    except OSError as error:
        with suppress(OSError):
            click.echo(f"Error: an input or output operation failed: {error}", err=True)
        os._exit(InputError.exit_code)


def print_text(text: str) -> None:
    """Print `text` and a newline on stdout, and raise InputError if stdout cannot take them."""
    try:
        click.echo(text)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write to standard output: {error.strerror}") from None


def print_json(value: Mapping[str, object]) -> None:
    """Print `value` on stdout as one line of JSON."""
    print_text(json.dumps(value))


def find_by_name[T](name: str, candidates: Mapping[str, T], kind: str, list_command: str) -> T:
    """Return the entry of `candidates` called `name`, ignoring case and `_` for `-`.

    If there is none, raise an InputError that names the `kind` of entry, and suggests either the
    closest name or `list_command`.
    """
    if (found := candidates.get(name.lower().replace("_", "-"))) is not None:
        return found
    closest = get_close_matches(name[:100], candidates, n=1)
    hint = f"did you mean {closest[0]}?" if closest else f"`{list_command}` lists them"
    raise InputError(f"there is no {kind} {name[:100]!r}: {hint}")


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that reports progress on stderr.

    A terminal gets a progress bar. A pipe or a CI log gets one line every 30 seconds.
    """
    if not sys.stderr.isatty():
        yield _ProgressLog().report
        return
    # No refresh thread, because workers are forked while the bar is on screen.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda name, done: bar.update(task, description=name, completed=done, refresh=True)


class _ProgressLog:
    def __init__(self) -> None:
        self._started_at = self._reported_at = monotonic()

    def report(self, name: str, completed_fraction: float) -> None:
        now = monotonic()
        if now - self._reported_at >= PROGRESS_INTERVAL_SECONDS:
            self._reported_at = now
            elapsed_seconds = now - self._started_at
            click.echo(f"{name}: {completed_fraction:.0%} after {elapsed_seconds:.0f} s", err=True)
