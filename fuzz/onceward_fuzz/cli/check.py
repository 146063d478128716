"""`onceward check` and `onceward replay`."""

import gc
import os
import re
import signal
from collections.abc import Callable
from pathlib import Path
lazy from random import randrange

import click

from onceward_cli.command import InputError, show_progress
from onceward_fuzz.cli import outputs
from onceward_fuzz.cli.report_files import FILE_PATH, ReportFiles, ReportingCommand, report_options
from onceward_fuzz.cli.target_options import TargetSelection, target_options, validate_seconds
lazy from onceward_fuzz.campaign.check import run_check, run_replay
lazy from onceward_fuzz.campaign.runner import MAX_SHARD_COUNT, CampaignConfig
lazy from onceward_fuzz.campaign.workers import get_core_count
lazy from onceward_fuzz.formats.known_failures import load_known_failures
lazy from onceward_fuzz.formats.replay_file import load_replay_directory, load_replay_file
lazy from onceward_fuzz.profiles.base import get_profile_name

_PROFILE_NAMES = ["clock", "scheduler", "recurring", "gateway", "continuation"]


@click.command("check", cls=ReportingCommand)
@click.option(
    "--profile",
    type=click.Choice(_PROFILE_NAMES, case_sensitive=False),
    help="Default: every profile that the adapter declares.",
)
@click.option("--seed", type=int, help="Default: a random one, which is printed; 1 with --shard.")
@click.option(
    "--seconds",
    type=float,
    callback=validate_seconds,
    help="Run for this long, not for a number of scenarios.",
)
@click.option("--scenarios", type=click.IntRange(1, 10**12), help="Run this many for each profile.")
@click.option("--workers", type=click.IntRange(1, 256), help="Default: one for each core.")
@click.option("--shard", metavar="I/N", help="Run part I of N, for `onceward merge` to combine.")
@outputs.replay_directory_option
@click.option("--known-failures", type=FILE_PATH, help="Expect the failures in this file.")
@outputs.write_known_failures_option
@outputs.show_differences_option
@report_options
@target_options
def check_command(
    selection: TargetSelection,
    profile: str | None,
    seed: int | None,
    seconds: float | None,
    scenarios: int | None,
    workers: int | None,
    shard: str | None,
    replay_directory: Path,
    known_failures: Path | None,
    known_failures_output: Path | None,
    show_differences: bool,
    junit: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Check the adapter CMD, the program CMD with --blackbox, or else the reference."""
    gc.set_threshold(50_000)  # Few objects are in cycles, and the default costs 5% of a check.
    files = ReportFiles(junit, html)
    with (
        outputs.report_errors(files, as_json, selection.secret_arguments),
        show_progress() as progress,
    ):
        shard_number, shard_count = (1, 1) if shard is None else _parse_shard(shard)
        if seed is None:
            seed = 1 if shard else randrange(1_000_000)
        existing_entries = outputs.load_existing_entries(known_failures_output)
        expected_failures = load_known_failures(known_failures) if known_failures else []
        config = CampaignConfig(
            seed,
            worker_count=workers or get_core_count(),
            scenario_count=scenarios,
            duration_seconds=seconds,
            shard=shard_number,
            shard_count=shard_count,
            is_stopped=_install_interrupt_handler(),
        )
        report = run_check(
            selection.build_factory(profile),
            config,
            profile,
            enforce_all_rules=selection.is_reference,
            progress=progress,
            saved=list(load_replay_directory(replay_directory)),
            known=list(dict.fromkeys(existing_entries + expected_failures)),
            report_each_signature=known_failures_output is not None,
        )
    report.arguments = selection.arguments
    outputs.save_failures(report, replay_directory, known_failures_output, existing_entries)
    outputs.publish_and_exit(report, files, as_json, show_differences)


@click.command("replay", cls=ReportingCommand)
@click.argument("file", type=click.Path(path_type=Path))
@outputs.show_differences_option
@report_options
@target_options
def replay_command(
    selection: TargetSelection,
    file: Path,
    show_differences: bool,
    junit: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Run the scenario in FILE again, on the adapter CMD or on the reference."""
    files = ReportFiles(junit, html)
    with outputs.report_errors(files, as_json, selection.secret_arguments):
        saved = load_replay_file(file)
        open_target = selection.build_factory(get_profile_name(saved.scenario))
        report = run_replay(open_target, saved.scenario, saved.rule, selection.is_reference)
    report.arguments = selection.arguments
    for failure in report.failures:
        failure.file = file
    outputs.publish_and_exit(report, files, as_json, show_differences)


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARD_COUNT:
        limits = f"I counts from 1 to N, and N is at most {MAX_SHARD_COUNT:,}"
        raise InputError(f"--shard is I/N, such as 2/4, not {text[:100]!r}: {limits}")
    return int(match[1]), int(match[2])


def _install_interrupt_handler() -> Callable[[], bool]:
    """Return a function that says whether Ctrl-C has been pressed.

    The first Ctrl-C ends the campaign between two batches, so that it can still be reported. The
    second one quits at once.
    """
    is_interrupted = False

    def on_interrupt(signal_number: int, _: object) -> None:
        nonlocal is_interrupted
        signal.signal(signal_number, signal.default_int_handler)
        is_interrupted = True
        os.write(2, b"stopping, to report what was found; press Ctrl-C again to quit\n")

    signal.signal(signal.SIGINT, on_interrupt)
    return lambda: is_interrupted
