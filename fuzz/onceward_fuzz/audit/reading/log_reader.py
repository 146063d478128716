"""Reads a text log, such as syslog, in which the lines that match a preset's pattern are runs."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from pathlib import Path

from onceward_fuzz.audit.reading.batch import TRUNCATED_LAST_LINE, TableBatch, UnknownFormatError
from onceward_fuzz.audit.reading.lines import LineChunks
from onceward_fuzz.audit.reading.presets import PRESETS
from onceward_fuzz.audit.report import AuditReport, Diagnostic, format_list
from onceward_fuzz.audit.settings import AuditSettings

_MONTH_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_OTHER_LINES = "left out, as they are log lines that start no run"
_PATTERNS_BY_MARKER = {
    preset.line_marker: re.compile(preset.line_pattern, re.MULTILINE)
    for preset in PRESETS
    if preset.line_marker
}


def has_run_marker(text: str) -> bool:
    """Return whether `text` has a line of a log format that records a run."""
    return any(marker in text for marker in _PATTERNS_BY_MARKER)


def read_log_batches(
    chunks: LineChunks,
    path: Path | None,
    settings: AuditSettings,
    report: AuditReport,
    error_if_empty: UnknownFormatError,
) -> Iterator[TableBatch]:
    """Yield the runs in `chunks`, and raise `error_if_empty` if no line is one.

    `path` is the file, whose modification time dates timestamps that have no year.
    """
    modified_at = datetime.fromtimestamp(path.stat().st_mtime, UTC) if path else datetime.now(UTC)
    dates = _SyslogDates(settings.first_year, modified_at.date())
    run_count = 0
    unread_line_numbers: list[int] = []
    for chunk in chunks:
        complete_lines, _, last_line = chunk.rpartition("\n")
        if has_run_marker(last_line) and not last_line.rstrip().endswith(")"):
            report.excluded_rows[TRUNCATED_LAST_LINE] += 1
            chunk = f"{complete_lines}\n"
        for marker, pattern in _PATTERNS_BY_MARKER.items():
            marker_count = chunk.count(marker)
            batch = _match_lines(chunks, chunk, pattern) if marker_count else None
            if marker_count > (batch.row_count if batch else 0):
                lines = enumerate(chunk.split("\n"), chunks.line_number)
                unread_line_numbers += (
                    number for number, line in lines if marker in line and not pattern.search(line)
                )
            if batch:
                timestamps = batch.columns[batch.field_names.index("timestamp")]
                timestamps[:] = batch.parse_rows(dates.add_year, timestamps)
                run_count += batch.row_count
                yield batch
        chunks.line_number += chunk.count("\n") + (not chunk.endswith("\n"))
    if unread_line_numbers:
        listing = format_list(map(str, unread_line_numbers), len(unread_line_numbers))
        message = (
            f"these lines look like runs, but their timestamp or prefix is not understood: "
            f"{listing}. Use the tool's default log format, or journalctl -o short-iso"
        )
        report.inconclusive_findings.append(Diagnostic(chunks.file_name, "", message))
    if not (run_count or unread_line_numbers):
        raise error_if_empty
    if other_line_count := chunks.line_number - 1 - run_count - len(unread_line_numbers):
        report.excluded_rows[_OTHER_LINES] += other_line_count
    if dates.first_year and not settings.first_year:
        message = (
            f"its timestamps have no year, so the first run was taken to be in {dates.first_year}, "
            "from the file's modification time. If that is wrong, give --year"
        )
        report.notes.append(Diagnostic(chunks.file_name, "", message))


def _match_lines(chunks: LineChunks, chunk: str, pattern: re.Pattern[str]) -> TableBatch | None:
    if not (rows := pattern.findall(chunk)):
        return None

    def get_line_number(row_index: int) -> int:
        match = next(islice(pattern.finditer(chunk), row_index, None))
        return chunks.line_number + chunk.count("\n", 0, match.start())

    columns = list(map(list, zip(*rows, strict=True)))
    return TableBatch(chunks.file_name, len(rows), [*pattern.groupindex], get_line_number, columns)


class _SyslogDates:
    """Gives a year to timestamps such as `Dec  6 04:30:02`.

    The first date is in `first_year` or, if that is None, the latest that is not after `today`.
    Each later date gets the year that puts it nearest to the one before it.
    """

    def __init__(self, first_year: int | None, today: date) -> None:
        self.first_year = first_year
        self._latest_date = today + timedelta(days=1)  # The log's zone may be ahead of UTC.
        self._previous_date: date | None = None
        self._previous_text = ""

    def add_year(self, timestamp: str) -> str:
        """Return `timestamp` in ISO 8601. It is unchanged if it already has a year."""
        if not timestamp[0].isalpha():
            return timestamp
        date_text, _, time_text = timestamp.rpartition(" ")
        if date_text != self._previous_text:
            self._previous_date, self._previous_text = self._resolve_date(date_text), date_text
        return f"{self._previous_date} {time_text}"

    def _resolve_date(self, text: str) -> date:
        month_name, day_text = text.split()
        if month_name not in _MONTH_NAMES:
            raise ValueError(f"{month_name!r} is not an English month: export with -o short-iso")
        month, day = _MONTH_NAMES.index(month_name) + 1, int(day_text)
        if previous := self._previous_date:
            year = previous.year + round((previous.month - month) / 12)
        else:
            is_ahead = (month, day) > (self._latest_date.month, self._latest_date.day)
            year = self.first_year = self.first_year or self._latest_date.year - is_ahead
        try:
            return date(year, month, day)
        except ValueError:
            cause = f"{text!r} is not a date in {year}: give the first line's year with --year"
            raise ValueError(cause) from None
