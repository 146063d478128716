"""What `check`, `replay` and `merge` do with a report: save its failures, print it and exit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import click

from onceward_cli.command import EXIT_STATUS, InputError, print_json, print_text
from onceward_cli.escaping import escape_unprintable, escape_unprintable_lines
from onceward_fuzz.cli.report_files import FILE_PATH, ReportFiles, convert_write_errors
lazy from onceward_fuzz.formats.json_file import InvalidFileError
lazy from onceward_fuzz.formats.known_failures import (
    KnownFailure,
    load_known_failures,
    save_known_failures,
)
lazy from onceward_fuzz.reports.json_report import encode_report
lazy from onceward_fuzz.reports.redaction import redact_text
lazy from onceward_fuzz.reports.report import CheckReport
lazy from onceward_fuzz.reports.text import format_error, format_report
lazy from onceward_properties.simulator.errors import AdapterError

replay_directory_option = click.option(
    "--out",
    "replay_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".onceward",
    show_default=True,
    help="The directory for replay files.",
)
write_known_failures_option = click.option(
    "--write-known-failures",
    "known_failures_output",
    type=FILE_PATH,
    help="Accept what fails now, by listing it in this file.",
)
show_differences_option = click.option(
    "--show-differences",
    is_flag=True,
    help="Print a trace for each implementation-defined rule on which the target differs.",
)


@contextmanager
def report_errors(files: ReportFiles, as_json: bool, command: Sequence[str] = ()) -> Iterator[None]:
    """Turn a bad file or a broken adapter into an InputError, and write that error to `files`.

    The arguments of the adapter's `command` are removed from every output that may be uploaded.
    """
    try:
        yield
    except (InvalidFileError, AdapterError, InputError) as error:
        message = format_error(error)
        redacted_message = redact_text(message, command)
        files.write_error(escape_unprintable_lines(redacted_message))
        raise InputError(redacted_message if as_json else message) from None


def load_existing_entries(known_failures_output: Path | None) -> list[KnownFailure]:
    """Read the file that is about to be rewritten, which also protects a file of another kind."""
    if known_failures_output and known_failures_output.exists():
        return load_known_failures(known_failures_output)
    return []


def save_failures(
    report: CheckReport,
    replay_directory: Path,
    known_failures_output: Path | None,
    existing_entries: Sequence[KnownFailure],
) -> None:
    """Save the replay files of `report`, and update `known_failures_output` if it is given."""
    try:
        report.save_replay_files(replay_directory)
    except OSError as error:
        # The verdict stands, and its trace is still printed.
        _print_notice(f"cannot save a replay file in {replay_directory}: {error.strerror}")
    if known_failures_output:
        entries = report.accept_failures(existing_entries)
        with convert_write_errors(known_failures_output):
            save_known_failures(known_failures_output, entries)
        _print_notice(f"known failures in {known_failures_output}: {len(entries)}")


def publish_and_exit(
    report: CheckReport, files: ReportFiles, as_json: bool, show_differences: bool
) -> NoReturn:
    """Write `report` to `files` and to stdout, and exit with the status of its verdict."""
    files.write_report(report)
    if as_json:
        print_json(encode_report(report))
    else:
        print_text("\n".join(format_report(report, show_differences)))
    click.get_current_context().exit(EXIT_STATUS[report.verdict])


def _print_notice(text: str) -> None:
    click.echo(escape_unprintable(text), err=True)
