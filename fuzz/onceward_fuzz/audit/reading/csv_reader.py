"""Reads CSV as programs and spreadsheets write it.

A chunk whose rows all have the header's width, with no quote or newline inside a cell, is split
with string methods. That gives columns in half the time that the csv module takes. Any other chunk
goes through the csv module.
"""

import csv
import re
from collections.abc import Iterator
from io import StringIO
from itertools import chain, islice

from onceward_fuzz.audit.reading.batch import (
    CHUNK_CHARS,
    TRUNCATED_LAST_LINE,
    TableBatch,
    UnknownFormatError,
    describe_missing_field,
)
from onceward_fuzz.audit.reading.lines import LineChunks
from onceward_fuzz.audit.reading.paths import find_column
from onceward_fuzz.audit.reading.presets import GENERIC_PRESET, REQUIRED_FIELDS, find_preset
from onceward_fuzz.audit.report import AuditReport
from onceward_fuzz.audit.settings import AuditSettings

_MAX_HEADER_LINE_NUMBER = 20
_CELL_END, _QUOTED_CELL = "\x1f", "\x1e"  # Placeholders that text does not normally contain.
_DELIMITERS = ",;\t|"
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_MIN_TIMESTAMP_CHARS = 10
# A timestamp that is a cell under another delimiter, as in files that were joined.
_is_delimited_run = re.compile(
    rf'(?:^|[{_DELIMITERS}])[ "]*(?:\d{{10}}|\d{{4}}-\d\d-\d\d[T ]\d)'
).search


class CsvReader:
    """Iterates over the batches of `chunks`. Raises UnknownFormatError if there is no header."""

    def __init__(self, chunks: LineChunks, settings: AuditSettings, report: AuditReport) -> None:
        self._chunks, self._report = chunks, report
        first_lines = StringIO(chunks.first_chunk)
        self._header, self._delimiter, header_line_number = self._find_header(first_lines, settings)
        chunks.first_chunk, chunks.line_number = first_lines.read(), header_line_number + 1
        self._previous_row: list[str] = []

    def __iter__(self) -> Iterator[TableBatch]:
        for chunk in self._chunks:
            if batch := self._split_chunk(chunk) or self._parse_chunk(chunk):
                self._previous_row = [column[-1] for column in batch.columns]
                yield batch

    def _find_header(self, lines: StringIO, settings: AuditSettings) -> tuple[list[str], str, int]:
        """Return the header's cells, delimiter and line number. Title lines may precede it."""
        paths = {field: GENERIC_PRESET.get_path(field, settings) for field in REQUIRED_FIELDS}
        rejected = []
        for line_number, line in enumerate(islice(lines, _MAX_HEADER_LINE_NUMBER), 1):
            for delimiter in _DELIMITERS:
                [cells] = csv.reader(
                    [line[:CHUNK_CHARS]], delimiter=delimiter, skipinitialspace=True
                )
                cells = [cell.strip() for cell in cells]
                empty_columns: list[list[str]] = [[""] for _ in cells]
                probe = TableBatch(self._chunks.file_name, 1, cells, lambda _: 1, empty_columns)
                absent = [field for field, path in paths.items() if not find_column(probe, path)]
                if not absent or find_preset(cells):
                    return cells, delimiter, line_number
                rejected.append((len(absent), -len(cells), line_number, absent[0], cells))
        *_, line_number, field, cells = min(rejected)
        cause = describe_missing_field(field, paths[field], cells)
        raise UnknownFormatError(str(self._chunks.build_error(line_number, cause)))

    def _split_chunk(self, chunk: str) -> TableBatch | None:
        if not chunk.endswith("\n"):
            return None
        delimiter, row_count = self._delimiter, chunk.count("\n")
        stride = len(self._header) + 1  # Each row is followed by a cell that holds its newline.
        if '"' not in chunk:
            cells = chunk.replace("\n", f"{delimiter}\n{delimiter}").split(delimiter)[:-1]
        elif chunk[0] == '"' and chunk.count('"') == 2 * len(self._header) * row_count:
            separator = f'"{delimiter}"'
            cells = f'{chunk[1:]}"'.replace('"\n"', f"{separator}\n{separator}").split(separator)
            del cells[-1]
        else:
            cells = _split_partly_quoted(chunk, delimiter)
        if len(cells) != row_count * stride or cells[stride - 1 :: stride].count("\n") != row_count:
            return None
        columns = [cells[index::stride] for index in range(stride - 1)]
        if self._may_have_filler_rows(columns):
            return None
        line_numbers = range(self._chunks.line_number, self._chunks.line_number + row_count)
        self._chunks.line_number += row_count
        return TableBatch(
            self._chunks.file_name, row_count, self._header, line_numbers.__getitem__, columns
        )

    def _may_have_filler_rows(self, columns: list[list[str]]) -> bool:
        """Return whether `columns` may include an empty row or a repetition of the header."""
        has_full_column = any(all(map(str.strip, column)) for column in columns)
        return not has_full_column or self._header[-1] in columns[-1]

    def _parse_chunk(self, chunk: str) -> TableBatch | None:
        first_line_number = self._chunks.line_number
        rows = self._parse_rows(chunk)

        def get_line_number(row_index: int) -> int:
            newline_count = sum(cell.count("\n") for row in rows[:row_index] for cell in row)
            return first_line_number + row_index + newline_count

        width = len(self._header)
        kept_indexes: range | list[int] = range(len(rows))
        columns = list(map(list, zip(*rows, strict=False)))
        if set(map(len, rows)) != {width} or self._may_have_filler_rows(columns):
            # Spreadsheets add empty rows and drop empty cells. Joined files repeat the header.
            kept_indexes = [index for index in kept_indexes if not self._is_filler(rows[index])]
            for index in kept_indexes:
                if any(rows[index][width:]):
                    cause = f"it has {len(rows[index])} cells, and the header has {width}"
                    raise self._chunks.build_error(get_line_number(index), cause)
                if len(rows[index]) == 1:
                    cause = f"it looks like a run, but lacks the header's {self._delimiter!r}"
                    raise self._chunks.build_error(get_line_number(index), cause)
            padded_rows = ((rows[index] + [""] * width)[:width] for index in kept_indexes)
            columns = list(map(list, zip(*padded_rows, strict=True)))
        if not kept_indexes:
            return None
        return TableBatch(
            self._chunks.file_name,
            len(kept_indexes),
            self._header,
            lambda row_index: get_line_number(kept_indexes[row_index]),
            columns,
        )

    def _is_filler(self, row: list[str]) -> bool:
        # The first cell of a joined file may start with a byte order mark.
        is_header = len(row) > 1 and [cell.strip() for cell in row[1:]] == self._header[1:]
        if len(row) == 1 and row[0].strip() and not _is_delimited_run(row[0]):  # As `(4 rows)`.
            self._report.excluded_rows["left out, as they are lines of text with one cell"] += 1
            return True
        return is_header or not "".join(row).strip()

    def _parse_rows(self, chunk: str) -> list[list[str]]:
        # A quoted cell may continue past the end of the chunk.
        lines = chain(StringIO(chunk), self._chunks.stream)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        is_unterminated = not chunk.endswith("\n")
        line_count = chunk.count("\n") + is_unterminated
        rows: list[list[str]] = []
        try:
            rows.extend(islice(reader, line_count))
        except csv.Error as error:
            line_index = len(rows) + sum(cell.count("\n") for row in rows for cell in row)
            line = "".join(islice(StringIO(chunk), line_index, line_index + 1))
            if is_unterminated and line_index == line_count - 1 and line.count('"') % 2:
                self._report.excluded_rows[TRUNCATED_LAST_LINE] += 1
                return rows
            cause = (
                f"this is not valid CSV in the field `{self._find_invalid_field(line)}` ({error})"
            )
            raise self._chunks.build_error(self._chunks.line_number + line_index, cause) from None
        self._chunks.line_number += reader.line_num
        previous_row = rows[-2] if len(rows) > 1 else self._previous_row
        if is_unterminated and _is_truncated(rows[-1], previous_row):
            self._report.excluded_rows[TRUNCATED_LAST_LINE] += 1
            del rows[-1]
        return rows

    def _find_invalid_field(self, line: str) -> str:
        """Return the name of the first field of `line` that is not a complete cell."""
        delimiter = re.escape(self._delimiter)
        valid_cell = re.compile(rf' *+(?:"(?:[^"]|"")*+"|(?!")[^{delimiter}]*+){delimiter}')
        position = field_index = 0
        while cell := valid_cell.match(line, position):
            position, field_index = cell.end(), field_index + 1
        return self._header[min(field_index, len(self._header) - 1)]


def _split_partly_quoted(chunk: str, delimiter: str) -> list[str]:
    """Return the cells and newlines of `chunk`, or nothing unless each quote bounds a cell."""
    if _CELL_END in chunk or _QUOTED_CELL in chunk:
        return []
    parts = chunk.split('"')  # The parts at odd indexes are inside quotes.
    outside = _QUOTED_CELL.join(parts[::2])
    outside = outside.replace(delimiter, _CELL_END).replace("\n", f"{_CELL_END}\n{_CELL_END}")
    opening_count = outside.count(_CELL_END + _QUOTED_CELL) + outside.startswith(_QUOTED_CELL)
    closing_count = outside.count(_QUOTED_CELL + _CELL_END)
    if not opening_count == closing_count == len(parts) // 2:
        return []
    parts[::2] = outside.split(_QUOTED_CELL)
    return "".join(parts).split(_CELL_END)[:-1]


def _is_truncated(last_row: list[str], previous_row: list[str]) -> bool:
    """Return whether `last_row`, which has no newline, ends before `previous_row` does."""
    if len(last_row) != len(previous_row):
        return len(last_row) < len(previous_row) and any(previous_row[len(last_row) :])
    shape, previous_shape = (
        row[-1].strip().translate(_DIGITS_TO_ZERO) for row in (last_row, previous_row)
    )
    is_timestamp = len(previous_shape) >= _MIN_TIMESTAMP_CHARS and previous_shape.startswith("0000")
    # A shorter fraction of a second is no sign of truncation.
    missing_part = previous_shape.removeprefix(shape)
    is_fraction = missing_part.strip("0.") == "" and "." in previous_shape
    return is_timestamp and 0 < len(missing_part) < len(previous_shape) and not is_fraction
