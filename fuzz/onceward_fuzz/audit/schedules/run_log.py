"""Collects the rows of any scheduler's log as runs, by job."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from functools import cache
from itertools import compress
from operator import le
from typing import Any
from unicodedata import normalize

from onceward_fuzz.audit.instants import DAY, MILLISECOND, SECOND, ZERO, Instant
from onceward_fuzz.audit.reading.batch import (
    JsonBatch,
    RowBatch,
    UnknownFormatError,
    UnreadableLogError,
    describe_missing_field,
    normalize_cell,
    normalize_cells,
)
from onceward_fuzz.audit.reading.paths import find_column
from onceward_fuzz.audit.reading.presets import (
    GENERIC_PRESET,
    REQUIRED_FIELDS,
    select_preset,
)
from onceward_fuzz.audit.reading.timestamps import AmbiguousInstant, TimestampParser
from onceward_fuzz.audit.report import AuditReport, Diagnostic, format_count
from onceward_fuzz.audit.schedules.row_attributes import (
    ATTRIBUTE_FIELDS,
    SKIPPED_STATUSES,
    parse_attributes,
)
from onceward_fuzz.audit.schedules.runs import LoggedJob, LoggedRun, RunAttributes
from onceward_fuzz.audit.settings import AuditSettings, RunKind, RunOutcome

_SCOPE_SEPARATOR = "\0"  # Between a job's name and its scope, in a key of `_runs_by_key`.
_MAX_DURATION = 366 * DAY


class RunLog:
    """Accumulates batches, and counts in `report` the rows that are not runs."""

    def __init__(self, settings: AuditSettings, report: AuditReport) -> None:
        self._settings, self._report = settings, report
        self._runs_by_key: defaultdict[str, list[LoggedRun]] = defaultdict(list)
        self._unstarted_counts: Counter[str] = Counter()
        self._undated_success_counts: Counter[str] = Counter()
        self._last_skipped_at: dict[str, Instant] = {}
        self._keys_with_ambiguous_times: set[str] = set()
        self._unseen_paths = set(settings.field_paths.values()) - {""}
        self._file_index, self._preset = -1, GENERIC_PRESET
        self._has_zone_column = False
        self._get_attribute_parser = cache(self._build_attribute_parser)

    def add_batch(self, batch: RowBatch, file_index: int) -> None:
        """Add the rows of `batch`, which is from the file `file_index`."""
        if file_index != self._file_index:
            self._start_file(batch, file_index)
        keys, attributes = self._read_job_keys(batch), self._read_attributes(batch)
        if self._settings.log_zone or not self._has_zone_column:
            zones = [self._settings.log_zone or attributes[0].zone] * batch.row_count
        else:
            zones = [each.zone for each in attributes]
        parser = TimestampParser(batch, zones, self._settings.timestamp_layout, [])
        starts = parser.parse_instants(*self._read_field(batch, "started_at"))
        ends = self._read_ends(parser, starts)
        labels = parser.parse_instants_or_days(*self._read_field(batch, "scheduled_for"))
        _, id_cells = self._read_field(batch, "run_id")
        ids = normalize_cells(id_cells) if id_cells else [""] * batch.row_count
        runs = list(map(LoggedRun, starts, ends, labels, ids, attributes, strict=True))
        if parser.ambiguous_instants:
            self._resolve_ambiguous_times(keys, runs)
        if not all(keys):
            self._report.excluded_rows["left out, as they belong to no job"] += keys.count("")
        if all(keys) and _are_all_valid_runs(starts, ends, attributes):
            job_runs = map(self._runs_by_key.__getitem__, keys)
            deque(map(list.append, job_runs, runs, strict=True), maxlen=0)  # Consumes the map.
            return
        for row_index, (key, run) in enumerate(zip(keys, runs, strict=True)):
            if run.start is None or run.attributes.kind is RunKind.NOT_STARTED or not key:
                self._exclude_row(key, run)
            elif run.end is not None and run.end < run.start:
                cause = f"`{self._get_path('ended_at')}` is before `{self._get_path('started_at')}`"
                raise batch.build_error(row_index, cause)
            else:
                self._runs_by_key[key].append(run)

    def take_jobs(self) -> list[LoggedJob]:
        """Return every job, and release this object's references to their runs."""
        keys = sorted(self._runs_by_key.keys() | self._unstarted_counts.keys())
        if keys and self._unseen_paths:  # A misspelled name must not disable a rule.
            raise UnreadableLogError(f"--map: no row has a value for `{min(self._unseen_paths)}`")
        name_counts = Counter(key.partition(_SCOPE_SEPARATOR)[0] for key in keys)
        jobs = []
        for key in keys:
            name, _, scope = key.partition(_SCOPE_SEPARATOR)
            subject = f"{name} [{scope}]" if name_counts[name] > 1 and scope else name
            runs = self._runs_by_key.pop(key, [])
            is_ambiguous = key in self._keys_with_ambiguous_times
            unstarted_count = self._unstarted_counts[key]
            last_skipped_at = self._last_skipped_at.get(key)
            jobs.append(
                LoggedJob(name, subject, runs, unstarted_count, is_ambiguous, last_skipped_at)
            )
            if count := self._undated_success_counts[key]:
                message = f"{format_count(count, 'row')} with a status of success had no start time"
                message += ", and could not be checked: export the log with every run's start"
                self._report.inconclusive_findings.append(Diagnostic(subject, "", message))
        self._note_similar_names(name_counts)
        return jobs

    def _start_file(self, batch: RowBatch, file_index: int) -> None:
        preset = select_preset(batch, self._settings)
        if preset is None:
            paths = {
                field: GENERIC_PRESET.get_path(field, self._settings) for field in REQUIRED_FIELDS
            }
            field = next(field for field, path in paths.items() if not find_column(batch, path))
            cause = describe_missing_field(field, paths[field], batch.field_names)
            raise UnknownFormatError(str(batch.build_error(0, cause)))
        self._file_index, self._preset = file_index, preset
        if preset.name:
            self._report.format_names.add(preset.name)

    def _get_path(self, field: str) -> str:
        return self._preset.get_path(field, self._settings)

    def _read_field(self, batch: RowBatch, field: str) -> tuple[str, list[str] | None]:
        """Return the path of `field`, and its cells or None if `batch` lacks it."""
        path = self._get_path(field)
        is_mapped = field in self._settings.field_paths
        try:
            cells = find_column(batch, path)
        except UnreadableLogError:
            # A log may use one of these common keys for an object that means something else.
            if is_mapped or not (
                field in ("event", "attempt", "cron") and type(batch) is JsonBatch
            ):
                raise
            return path, None
        if cells and path in self._unseen_paths and any(cells):
            self._unseen_paths.remove(path)
        if cells and not is_mapped and (pattern := self._preset.patterns.get(field)):
            matches = map(re.compile(pattern).search, cells)
            cells = [match[1] if match else "" for match in matches]
        return path, cells

    def _read_job_keys(self, batch: RowBatch) -> list[str]:
        path, cells = self._read_field(batch, "schedule")
        names = list(map(str.strip, cells or [""] * batch.row_count))
        if not "".join(names).isascii():
            names = [normalize("NFC", name) for name in names]
        if not self._preset.has_other_rows and not all(names):
            raise batch.build_error(names.index(""), f"`{path}` is empty")
        scope_columns = [self._read_field(batch, field)[1] for field in ("scope", "user")]
        if not (present_columns := list(filter(None, scope_columns))):
            return names
        scopes = (" ".join(map(str.strip, parts)) for parts in zip(*present_columns, strict=True))
        return [
            name and f"{name}{_SCOPE_SEPARATOR}{scope.strip()}"
            for name, scope in zip(names, scopes, strict=True)
        ]

    def _read_attributes(self, batch: RowBatch) -> list[RunAttributes]:
        columns = {
            field: cells
            for field in ATTRIBUTE_FIELDS
            if (cells := self._read_field(batch, field)[1])
        }
        self._has_zone_column = "zone" in columns
        columns = columns or {"status": [""]}
        parse = self._get_attribute_parser(self._file_index, tuple(columns))
        if all(cells.count(cells[0]) == len(cells) for cells in reversed(columns.values())):
            first_row = (cells[:1] for cells in columns.values())
            return batch.parse_rows(parse, *first_row) * batch.row_count
        return batch.parse_rows(parse, *columns.values())

    def _build_attribute_parser(
        self, file_index: int, fields: tuple[str, ...]
    ) -> Callable[..., RunAttributes]:
        @cache
        def parse(*cells: str) -> RunAttributes:
            cells_by_field = dict(zip(fields, cells, strict=True))
            return parse_attributes(self._settings, self._preset, file_index, cells_by_field)

        return parse

    def _read_ends(self, parser: TimestampParser, starts: list[Any]) -> list[Instant | None]:
        path, cells = self._read_field(parser.batch, "ended_at")
        duration_path, duration_cells = self._read_field(parser.batch, "duration_ms")
        if cells or not duration_cells:
            return parser.parse_instants(path, cells)

        def add_duration(start: Instant | None, cell: str) -> Instant | None:
            if start is None or not (cell.isdecimal() or normalize_cell(cell)):
                return None
            try:
                duration = Instant(0, 0, int(cell) * 1000) if cell.isdecimal() else None
                duration = float(cell) * MILLISECOND if duration is None else duration
            except ValueError, OverflowError:
                duration = -SECOND
            if not ZERO <= duration <= _MAX_DURATION:
                raise ValueError(f"`{duration_path}` {cell[:60]!r} is not a number of milliseconds")
            return start + duration

        return parser.batch.parse_rows(add_duration, starts, duration_cells)

    def _resolve_ambiguous_times(self, keys: list[str], runs: list[LoggedRun]) -> None:
        """Note the jobs with a start in a fold. An end before its start fixes both readings."""
        for key, run in compress(zip(keys, runs, strict=True), keys):
            if isinstance(run.end, AmbiguousInstant) and run.start and run.end < run.start:
                run.start, run.end = run.start + ZERO, run.end.second
            elif isinstance(run.start, AmbiguousInstant):
                self._keys_with_ambiguous_times.add(key)
            elif not isinstance(run.end, AmbiguousInstant):
                continue
            self._report.excluded_rows["with a local time that occurs twice, read both ways"] += 1

    def _exclude_row(self, key: str, run: LoggedRun) -> None:
        if not key:
            return
        self._unstarted_counts[key] += 1
        # A queued row may have a time in the future, so only a skipped one extends the log.
        if run.start and run.attributes.status in SKIPPED_STATUSES:
            self._last_skipped_at[key] = max(run.start, self._last_skipped_at.get(key, run.start))
        if run.attributes.kind is RunKind.NOT_STARTED:
            reason = f"not counted as runs, having the status `{run.attributes.status}`"
        else:
            reason = "not counted as runs, as they never started"
            self._undated_success_counts[key] += run.attributes.outcome is RunOutcome.SUCCEEDED
        self._report.excluded_rows[reason] += 1

    def _note_similar_names(self, names: Counter[str]) -> None:
        first_spellings: dict[str, str] = {}
        for name in names:
            folded = normalize("NFKC", name).casefold().rstrip(".")
            other = folded if folded in names else first_spellings.setdefault(folded, name)
            if other != name:
                message = f"checked apart from `{other[:60]}`, whose name is nearly the same"
                self._report.notes.append(Diagnostic(name, "", message))


def _are_all_valid_runs(
    starts: list[Any], ends: list[Any], attributes: list[RunAttributes]
) -> bool:
    """Return whether every row is a run that needs no attention, without a Python loop."""
    if any(each.kind is RunKind.NOT_STARTED for each in set(attributes)):
        return False
    try:
        return all(map(le, starts, ends, strict=True)) if any(ends) else all(starts)
    except TypeError:  # A start or an end is None.
        return False
