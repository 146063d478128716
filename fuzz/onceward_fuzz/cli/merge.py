"""`onceward merge`."""

from pathlib import Path

import click

from onceward_fuzz.cli import outputs
from onceward_fuzz.cli.report_files import ReportFiles, ReportingCommand, report_options
lazy from onceward_fuzz.reports.json_report import load_report
lazy from onceward_fuzz.reports.merge import merge_reports


@click.command("merge", cls=ReportingCommand)
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@outputs.replay_directory_option
@outputs.write_known_failures_option
@outputs.show_differences_option
@report_options
def merge_command(
    files: tuple[Path, ...],
    replay_directory: Path,
    known_failures_output: Path | None,
    show_differences: bool,
    junit: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Give one verdict on FILES, the JSON reports of a check's shards."""
    report_files = ReportFiles(junit, html)
    with outputs.report_errors(report_files, as_json):
        report = merge_reports([(str(path), load_report(path)) for path in files])
        existing_entries = outputs.load_existing_entries(known_failures_output)
    outputs.save_failures(report, replay_directory, known_failures_output, existing_entries)
    outputs.publish_and_exit(report, report_files, as_json, show_differences)
