"""`onceward audit`: checks the logs that a scheduler has already written."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unicodedata import normalize

import click

from onceward_cli.command import EXIT_STATUS, InputError, Subcommand, json_option, show_progress
lazy from onceward_fuzz.audit import settings as parsers
lazy from onceward_fuzz.audit.html_report import format_html
lazy from onceward_fuzz.audit.instants import EPOCH, Instant
lazy from onceward_fuzz.audit.json_report import format_json
lazy from onceward_fuzz.audit.reading.batch import UnreadableLogError, normalize_name
lazy from onceward_fuzz.audit.reading.timestamps import parse_datetime
lazy from onceward_fuzz.audit.runner import run_audit
lazy from onceward_fuzz.audit.settings import AuditSettings, RunKind, RunOutcome, ScheduleText
lazy from onceward_fuzz.audit.text_report import format_text

_FIELDS = (
    *("schedule", "started_at", "ended_at", "duration_ms", "scheduled_for", "trigger", "run_id"),
    *("status", "attempt", "event", "time", "cron", "every", "zone"),
)
_TRIGGER_KINDS = ("scheduled", "manual", "retry", "event")
_STATUS_OUTCOMES = ("succeeded", "failed")


@click.command("audit", cls=Subcommand)
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=Path)
@click.option("--cron", metavar="EXPR", help="The jobs' schedule, as five cron fields.")
@click.option("--every", metavar="INTERVAL", help="The jobs' schedule, such as 5m or 1h30m.")
@click.option("--time", metavar="HH:MM", help="The jobs' schedule, if it is daily.")
@click.option(
    "--schedule",
    "named_schedules",
    multiple=True,
    metavar="NAME=CRON",
    help="One job's schedule: a cron expression, an interval or HH:MM. Repeatable.",
)
@click.option("--zone", default="", metavar="ZONE", help="The schedules' zone, such as Asia/Tokyo.")
@click.option(
    "--fail-on",
    type=click.Choice(["missed"]),
    help="Also fail on missed slots, silent jobs and jobs whose runs keep failing.",
)
@click.option(
    "--until",
    metavar="TIME|now",
    help="When the log ends, for finding silent jobs. Default: its last run.",
)
@click.option(
    "--map",
    "field_paths",
    multiple=True,
    metavar="FIELD=PATH",
    help="Read a field from another column or a JMESPath, such as schedule=job.name.",
)
@click.option(
    "--trigger",
    "trigger_kinds",
    multiple=True,
    metavar="WORD=KIND",
    help=f"What a trigger means: {', '.join(_TRIGGER_KINDS)}.",
)
@click.option(
    "--status",
    "status_outcomes",
    multiple=True,
    metavar="WORD=OUTCOME",
    help=f"What a status means: {', '.join(_STATUS_OUTCOMES)}.",
)
@click.option(
    "--log-zone",
    default="",
    metavar="ZONE",
    help="The zone of timestamps that have no offset. Default: the schedule's.",
)
@click.option(
    "--timestamps", metavar="LAYOUT", help="Such as '%d/%m/%Y %H:%M', if not ISO or Unix."
)
@click.option(
    "--year",
    type=click.IntRange(1971, 8999),
    help="The year of a syslog file's first run. Default: from its modification time.",
)
@click.option(
    "--html",
    "html_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write a page that draws each job's runs against its slots.",
)
@json_option
def audit_logs(
    paths: tuple[Path, ...], html_path: Path | None, as_json: bool, **options: Any
) -> None:
    """Check a scheduler's run log, or Paperclip's exported runs.

    FILE is a file, a directory, or - for standard input. Exports of OpenClaw, hermes-agent, n8n,
    kubectl, gh, Airflow, pg_cron, cron and Celery beat need no options. Any other log is CSV or
    JSON with `schedule` and `started_at`. A schedule that is not stated is inferred.

    Jobs are checked for duplicates, backlogs, overlaps, missed slots and silence. Paperclip's runs
    are checked for loops, overlaps and retry storms.
    """
    settings = _build_settings(options, builds_timelines=html_path is not None)
    if html_path and any(html_path.resolve() == path.resolve() for path in paths):
        raise InputError(f"--html {html_path} would overwrite a log")
    try:
        with show_progress() as report_progress:
            report = run_audit(paths, settings, report_progress)
    except UnreadableLogError as error:
        raise InputError(str(error).replace("\n", "\\n")) from None
    if html_path:
        try:
            html_path.parent.mkdir(parents=True, exist_ok=True)
            html_path.write_text(format_html(report), "utf-8")
        except OSError as error:
            raise InputError(f"cannot write --html {html_path}: {error.strerror}") from None
    if as_json:
        for piece in format_json(report):
            click.echo(piece, nl=False)
    else:
        click.echo("\n".join(format_text(report)))
    raise click.exceptions.Exit(EXIT_STATUS[report.verdict])


def _build_settings(options: dict[str, Any], builds_timelines: bool) -> AuditSettings:
    field_paths = _parse_pairs("--map", options["field_paths"], str.partition)
    _require_known("--map", field_paths, _FIELDS)
    trigger_kinds = _parse_pairs("--trigger", options["trigger_kinds"], str.partition)
    _require_known("--trigger", trigger_kinds.values(), _TRIGGER_KINDS)
    status_outcomes = _parse_pairs("--status", options["status_outcomes"], str.rpartition)
    _require_known("--status", status_outcomes.values(), _STATUS_OUTCOMES)
    # A job's name may be a command line that contains `=`.
    named_schedules = _parse_pairs("--schedule", options["named_schedules"], str.rpartition)
    return AuditSettings(
        default_schedule=_parse_default_schedule(options),
        schedules_by_name={
            normalize("NFC", name): _parse_option("--schedule", parsers.parse_any_schedule, text)
            for name, text in named_schedules.items()
        },
        zone=_parse_option("--zone", parsers.parse_optional_zone, options["zone"]),
        log_zone=_parse_option("--log-zone", parsers.parse_optional_zone, options["log_zone"]),
        timestamp_layout=options["timestamps"],
        first_year=options["year"],
        field_paths=field_paths,
        trigger_kinds={normalize_name(word): RunKind(kind) for word, kind in trigger_kinds.items()},
        status_outcomes={
            normalize_name(word) or word: RunOutcome[outcome.upper()]
            for word, outcome in status_outcomes.items()
        },
        fails_on_missed=options["fail_on"] == "missed",
        log_end=options["until"] and _parse_option("--until", _parse_log_end, options["until"]),
        builds_timelines=builds_timelines,
    )


def _parse_default_schedule(options: dict[str, Any]) -> ScheduleText | None:
    parsers_by_name: dict[str, Callable[[str], ScheduleText]] = {
        "cron": parsers.parse_cron_text,
        "every": parsers.parse_interval,
        "time": parsers.parse_time_of_day,
    }
    names = [name for name in parsers_by_name if options[name]]
    if len(names) > 1:
        raise InputError(f"--{names[0]} and --{names[1]} each state the schedule: give one of them")
    if not names:
        return None
    return _parse_option(f"--{names[0]}", parsers_by_name[names[0]], options[names[0]])


def _parse_log_end(text: str) -> Instant:
    try:
        end = datetime.now(UTC) if text == "now" else parse_datetime(text)
    except ValueError as error:
        raise ValueError(f"{text[:60]!r} {error}") from None
    if not end.tzinfo:
        raise ValueError(f"{text[:60]!r} has no UTC offset: write it as 2025-11-02T05:30:00Z")
    return end - EPOCH


def _parse_option[T](option: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


def _parse_pairs(
    option: str, texts: tuple[str, ...], split: Callable[[str, str], tuple[str, str, str]]
) -> dict[str, str]:
    pairs = {}
    for text in texts:
        key, separator, value = split(text, "=")
        if not separator:
            raise InputError(f"{option} takes two words joined by `=`, not {text[:60]!r}")
        pairs[key.strip()] = value.strip()
    return pairs


def _require_known(option: str, words: Collection[str], known_words: tuple[str, ...]) -> None:
    if unknown_words := [word for word in words if word not in known_words]:
        raise InputError(f"{option}: {unknown_words[0][:60]!r} is none of {', '.join(known_words)}")
