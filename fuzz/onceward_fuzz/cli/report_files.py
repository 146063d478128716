"""The JUnit and HTML files of `check`, `replay` and `merge`.

A CI system publishes whatever file it finds. So, before anything can go wrong, each requested file
is replaced by one that says that there is no verdict. Only a file that onceward wrote is replaced.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import click

from onceward_cli.command import InputError, Subcommand, get_own_arguments, json_option
lazy from onceward_fuzz.reports import html as html_report
lazy from onceward_fuzz.reports import junit as junit_report
lazy from onceward_fuzz.reports.report import CheckReport

FILE_PATH = click.Path(dir_okay=False, path_type=Path)
_MARKER_SEARCH_BYTES = 1024


class ReportFiles(NamedTuple):
    """The paths that --junit and --html name."""

    junit: Path | None
    html: Path | None

    def write_report(self, report: CheckReport) -> None:
        """Write `report` to each requested file."""
        if self.junit:
            _write_file(self.junit, junit_report.render_report(report))
        if self.html:
            _write_file(self.html, html_report.render_report(report))

    def write_error(self, message: str) -> None:
        """Write to each requested file that there is no verdict, because of `message`."""
        if self.junit:
            _write_file(self.junit, junit_report.render_error(message))
        if self.html:
            _write_file(self.html, html_report.render_error(message))


class ReportingCommand(Subcommand):
    """A subcommand that invalidates its report files before it parses its other arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Invalidate the report files that `args` names, and then parse `args` into `ctx`."""
        refusal = None
        try:
            if not ctx.resilient_parsing:
                invalidate_reports(args)
        except InputError as error:
            refusal = error
        ctx.meta["report_file_error"] = refusal
        return super().parse_args(ctx, args)


def report_options[F: Callable[..., Any]](command: F) -> F:
    """Add --junit, --html and --json to `command`, which must be a `ReportingCommand`."""

    def raise_report_file_error(ctx: click.Context, _: click.Parameter, path: Path) -> Path:
        # Raised during parsing, so that --json prints it like any other usage error.
        if error := ctx.meta["report_file_error"]:
            raise error
        return path

    junit_option = click.option(
        "--junit",
        type=FILE_PATH,
        callback=raise_report_file_error,
        help="Also write JUnit XML to this file.",
    )
    html_option = click.option("--html", type=FILE_PATH, help="Also write a self-contained page.")
    return junit_option(html_option(json_option(command)))


def invalidate_reports(args: list[str]) -> None:
    """Write "no verdict" to each report file that `args` names, even if `args` is invalid.

    Raise InputError if one of them is a file that onceward did not write, and leave it alone.
    """
    own_args = get_own_arguments(args)
    if "-h" in own_args or "--help" in own_args:
        return
    errors = []
    for option, value in _find_report_options(own_args).items():
        path, module = Path(value), junit_report if option == "--junit" else html_report
        if path.exists() and not path.is_file():
            continue  # A device or a pipe, such as /dev/stdout, holds no earlier report.
        try:
            _check_replaceable(path, option, module.MARKER)
            _write_file(path, module.render_error("onceward did not finish: see its output"))
        except InputError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _find_report_options(args: list[str]) -> dict[str, str]:
    """Return the last value of --junit and of --html. Click's parser stops at a usage error."""
    values = {}
    for arg, next_arg in zip(args, [*args[1:], ""], strict=False):
        option, separator, attached_value = arg.partition("=")
        value = attached_value if separator else next_arg
        if option in ("--junit", "--html") and value:
            values[option] = value
    return values


def _check_replaceable(path: Path, option: str, marker: str) -> None:
    with convert_write_errors(path), suppress(FileNotFoundError), path.open("rb") as file:
        start = file.read(_MARKER_SEARCH_BYTES)
        if start and marker.encode() not in start:
            raise InputError(
                f"{option} would overwrite {path}, which is not such a report by onceward: "
                "name another file"
            )


def _write_file(path: Path, text: str) -> None:
    with convert_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Turn an OSError into an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
