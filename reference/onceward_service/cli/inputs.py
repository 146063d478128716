"""Options and arguments that several commands share."""

import os
import re
import secrets
import shutil
from collections.abc import Callable
from typing import IO, Any

import click

from onceward_cli.command import InputError
from onceward_service.gateway.messages import ID_PATTERN
from onceward_service.runtimes.launch import DEFAULT_BACKGROUND_LIMIT_S, MAX_LIMIT_S, LaunchConfig

MAX_TEXT_FILE_BYTES = 256 * 1024


def check_id_argument(description: str, value: str) -> None:
    """Raise `InputError` unless `value`, which is `description`, is a valid ID."""
    if not re.fullmatch(ID_PATTERN, value):
        raise InputError(
            f"{description} is {value[:100]!r}; it must be 1 to 100 characters from A-Za-z0-9_-"
        )


def generate_id(title: str) -> str:
    """Return a new ID that starts with the words of `title`."""
    stem = "-".join(re.findall("[a-z0-9]+", title.lower()))[:24].strip("-")
    return f"{stem}-{secrets.token_hex(3)}" if stem else secrets.token_hex(4)


def read_text_option(option: str, text: str | None, file: IO[bytes] | None) -> str | None:
    """Return `text` from `option`, or the content of `file` from its `-file` variant."""
    if file is None:
        return text
    if text is not None:
        raise InputError(f"give {option} or {option}-file, and not both")
    if len(content := file.read(MAX_TEXT_FILE_BYTES + 1)) > MAX_TEXT_FILE_BYTES:
        raise InputError(f"{file.name} has over {MAX_TEXT_FILE_BYTES:,} bytes")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError(f"{file.name} is not UTF-8 text: save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def add_launch_options[F: Callable[..., Any]](function: F) -> F:
    """Give the command `function` the parameters of `build_launch_config`."""
    for decorator in (
        click.argument("command", nargs=-1, metavar="[-- COMMAND...]"),
        click.option(
            "--background-limit",
            metavar="10m",
            help="End leftover processes this long after the command's result. Default: 60s.",
        ),
        click.option(
            "--time-limit",
            metavar="30m",
            help="End all of a run's processes after this long. Default: 23h, or 1h for an issue.",
        ),
        click.option("--report-on-exit", is_flag=True, help="Exit status 0 counts as the report."),
        click.option(
            "--directory",
            type=click.Path(exists=True, file_okay=False),
            help="The agent's working directory. Default: the current one.",
        ),
    ):
        function = decorator(function)
    return function


def build_launch_config(
    command: tuple[str, ...],
    directory: str | None,
    report_on_exit: bool,
    time_limit: str | None,
    background_limit: str | None,
) -> LaunchConfig:
    """Return the configuration for the launch options, with absolute paths and the current PATH."""
    directory = os.path.abspath(directory or ".")
    if command:
        program = command[0]
        executable = shutil.which(os.path.join(directory, program) if "/" in program else program)
        if executable is None:
            hint = ": no shell is used, so give each word separately" if " " in program else ""
            raise InputError(f"there is no executable command {program!r}{hint}")
        command = (os.path.abspath(executable), *command[1:])
    return LaunchConfig(
        directory,
        command,
        os.environ.get("PATH", os.defpath),
        report_on_exit,
        _parse_duration_s("--time-limit", time_limit),
        _parse_duration_s("--background-limit", background_limit) or DEFAULT_BACKGROUND_LIMIT_S,
    )


def _parse_duration_s(option: str, duration: str | None) -> float | None:
    if duration is None:
        return None
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([smh]?)", duration.strip().lower())
    if match is None or not float(match[1]):
        raise InputError(f"{option} is {duration!r}, which is not a duration: write 90s, 30m or 2h")
    seconds = float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)
    if seconds > MAX_LIMIT_S:
        raise InputError(f"{option} is {duration!r}, which is over a year")
    return seconds
