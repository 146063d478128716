"""Interprets the trigger, the status and the other cells that many rows share."""

import re
from collections.abc import Mapping

from onceward_fuzz.audit.reading.batch import normalize_cell, normalize_name
from onceward_fuzz.audit.reading.presets import ExportPreset
from onceward_fuzz.audit.schedules.runs import RowPhase, RunAttributes
from onceward_fuzz.audit.settings import (
    AuditSettings,
    Notation,
    RunKind,
    RunOutcome,
    ScheduleText,
    parse_any_schedule,
    parse_optional_zone,
    parse_time_of_day,
)

ATTRIBUTE_FIELDS = ("trigger", "status", "event", "attempt", "zone", "time", "cron", "every")
_CATCH_UP_PATTERN = r"catchup|backfill|misfire|missed"
# The first pattern that matches a normalized trigger gives its kind.
_TRIGGER_PATTERNS = {
    RunKind.RETRY: r"retr(y|ie)|rerun|recover",
    RunKind.MANUAL: r"manual|runnow|adhoc|ondemand|^(user|operator|api|cli|ui)$"
    r"|^(?!.*(schedul|cron|timer)).*dispatch",
    RunKind.SCHEDULED: rf"schedul|cron|daily|timer|interval|auto|{_CATCH_UP_PATTERN}|^$",
    RunKind.EVENT: r"webhook|event|^(push|pullrequest|message|http)$",
}
SKIPPED_STATUSES = {"skipped", "missed", "misfired", "coalesced"}
_NOT_STARTED_STATUSES = {*SKIPPED_STATUSES, "queued", "pending", "scheduled", "requested"}
_SUCCEEDED_STATUSES = {"ok", "done", "success", "successful", "succeeded", "complete", "completed"}
_FAILED_STATUSES = {
    *("fail", "failed", "failure", "error", "errored", "crashed", "timeout", "timedout"),
    *("startupfailure", "killed", "oomkilled", "aborted", "cancelled", "canceled", "interrupted"),
}
_UNFINISHED_STATUSES = {"", "inprogress", "active", "waiting", "new", "claimed"}
_START_PATTERN = r"(job|run|task)?(start|started|starting|begin|running)"
_FINISH_PATTERN = (
    r"(job|run|task)?(finish|finished|end|ended|stop|stopped|completed|succeeded|failed)"
)


def parse_attributes(
    settings: AuditSettings, preset: ExportPreset, file_index: int, raw_cells: Mapping[str, str]
) -> RunAttributes:
    """Return the attributes of a row whose cells, by field, are `raw_cells`.

    Raise ValueError if its time of day or its zone is not valid.
    """
    cells = {field: normalize_cell(raw_cells.get(field, "")) for field in ATTRIBUTE_FIELDS}
    try:
        zone = parse_optional_zone(cells["zone"]) or settings.zone or preset.default_zone
        schedule = parse_time_of_day(cells["time"]) if cells["time"] else None
    except ValueError as error:
        hint = "If the field means something else, leave it out with --map time= or --map zone="
        raise ValueError(f"{error}. {hint}") from None
    schedule_cell = cells["cron"] or cells["every"]
    schedule = _parse_schedule_cell(schedule_cell) or schedule
    effective_schedule = schedule or settings.default_schedule
    if effective_schedule and effective_schedule.notation is Notation.TIME_OF_DAY and not zone:
        raise ValueError(
            f"{effective_schedule.text} has no time zone: give --zone, or a `zone` field"
        )
    status = normalize_name(cells["status"]) or cells["status"]  # It may be a symbol.
    trigger = normalize_name(cells["trigger"])
    kind = _classify_run(settings, preset, trigger, status)
    outcome = settings.status_outcomes.get(status) or _classify_outcome(status)
    attempt = re.fullmatch(r"([0-9]{1,9})(?:\.0)?", cells["attempt"])
    return RunAttributes(
        file_index=file_index,
        preset=preset,
        trigger=cells["trigger"],
        kind=kind,
        is_catch_up=bool(re.search(_CATCH_UP_PATTERN, trigger)),
        status=status,
        outcome=outcome,
        phase=_classify_phase(normalize_name(cells["event"]), status, outcome),
        attempt=int(attempt[1]) if attempt else None,
        zone=zone,
        schedule=schedule,
        unreadable_schedule="" if schedule else schedule_cell,
    )


def _parse_schedule_cell(text: str) -> ScheduleText | None:
    """Return None for another dialect, such as six fields."""
    try:
        return parse_any_schedule(text.replace("$", "L")) if text else None  # pg_cron's last day.
    except ValueError:
        return None


def _classify_run(
    settings: AuditSettings, preset: ExportPreset, trigger: str, status: str
) -> RunKind:
    if status in _NOT_STARTED_STATUSES:
        return RunKind.NOT_STARTED
    if re.search(r"retry|retried", status):
        return RunKind.RETRY
    preset_kinds = {normalize_name(word): kind for word, kind in preset.triggers.items()}
    if kind := settings.trigger_kinds.get(trigger) or preset_kinds.get(trigger):
        return kind
    if trigger and preset.other_triggers:
        return preset.other_triggers
    kinds = (kind for kind, pattern in _TRIGGER_PATTERNS.items() if re.search(pattern, trigger))
    return next(kinds, RunKind.UNKNOWN)


def _classify_outcome(status: str) -> RunOutcome:
    if status in _SUCCEEDED_STATUSES:
        return RunOutcome.SUCCEEDED
    if status in _FAILED_STATUSES:
        return RunOutcome.FAILED
    is_unfinished = status in _UNFINISHED_STATUSES or re.fullmatch(_START_PATTERN, status)
    return RunOutcome.OTHER if is_unfinished else RunOutcome.UNRECOGNIZED


def _classify_phase(event: str, status: str, outcome: RunOutcome) -> RowPhase:
    for word in (event, status):
        if re.fullmatch(_START_PATTERN, word):
            return RowPhase.START
        if re.fullmatch(_FINISH_PATTERN, word):
            return RowPhase.FINISH
    has_ended = outcome in (RunOutcome.SUCCEEDED, RunOutcome.FAILED)
    return RowPhase.FINISH if has_ended else RowPhase.UNKNOWN
