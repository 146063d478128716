"""Reads a query result as psql prints it: an aligned table, or expanded records (`\\x`)."""

import re
from collections.abc import Iterable, Iterator
from itertools import batched, pairwise

from rich.cells import cell_len

from onceward_fuzz.audit.reading.batch import TableBatch
from onceward_fuzz.audit.reading.lines import LineChunks

_HEADER_RULE = re.compile(r"^\+?-+(?:\+-+)+\+? *$", re.MULTILINE)
_RECORD_RULE = re.compile(r"^\+?-\[ RECORD \d+ \]", re.MULTILINE)
_MAX_HEADER_CHARS = 8192
# What `\pset linestyle unicode` prints, with single or double lines.
_TO_ASCII = str.maketrans(
    {"│": "|", "║": "|", "─": "-", "═": "-", "↵": "+"}
    | dict.fromkeys("┌┬┐├┼┤└┴┘" + "".join(map(chr, range(ord("╒"), ord("╬") + 1))), "+")
)
_BATCH_ROW_COUNT = 500
# A line number, the field names and the cells.
type _Row = tuple[int, list[str], list[str]]


def is_psql_table(head: str) -> bool:
    """Return whether a file that starts with `head` is psql's output."""
    return _has_rule(head, _HEADER_RULE) or _has_rule(head, _RECORD_RULE)


def read_psql_batches(chunks: LineChunks) -> Iterator[TableBatch]:
    """Yield the rows of `chunks`. Of a cell with several lines, only the first line is read."""
    is_expanded = _has_rule(chunks.first_chunk, _RECORD_RULE)
    parse_rows = _parse_expanded_rows if is_expanded else _parse_aligned_rows
    for rows in batched(parse_rows(chunks), _BATCH_ROW_COUNT, strict=False):
        field_names = rows[0][1]
        for line_number, row_field_names, _ in rows:
            if row_field_names != field_names:
                raise chunks.build_error(line_number, "its fields differ from those above it")
        line_numbers = [line_number for line_number, _, _ in rows]
        columns = list(map(list, zip(*(cells for _, _, cells in rows), strict=True)))
        yield TableBatch(
            chunks.file_name, len(rows), field_names, line_numbers.__getitem__, columns
        )


def _has_rule(head: str, rule: re.Pattern[str]) -> bool:
    return bool(rule.search(head[:_MAX_HEADER_CHARS].translate(_TO_ASCII)))


def _iter_lines(chunks: LineChunks) -> Iterable[tuple[int, str]]:
    for chunk in chunks:
        lines = chunk.translate(_TO_ASCII).removesuffix("\n").split("\n")
        yield from enumerate(lines, chunks.line_number)
        chunks.line_number += len(lines)


def _parse_aligned_rows(chunks: LineChunks) -> Iterator[_Row]:
    field_names: list[str] = []
    separator_columns: list[int] = []
    header_line = previous_line = ""
    is_continuation = False
    for line_number, line in _iter_lines(chunks):
        if not field_names and "|" in previous_line and _HEADER_RULE.match(line):
            header_line = previous_line
            field_names = [name.strip() for name in header_line.split("|")]
            separator_columns = [index for index, char in enumerate(line) if char == "+"]
        elif field_names and "|" in line and line.split() != header_line.split():
            cells = line.split("|")
            if len(cells) > len(field_names):
                cells = _split_at_columns(line, separator_columns)
            if len(cells) != len(field_names):
                cause = f"it has {len(cells)} cells, and the header has {len(field_names)}"
                raise chunks.build_error(line_number, cause)
            if not is_continuation:
                yield line_number, field_names, list(map(str.strip, cells))
            # psql pads each cell with a space, which becomes `+` if the cell has another line.
            is_continuation = "+|" in line or line.endswith("+")
        previous_line = line


def _split_at_columns(line: str, separator_columns: list[int]) -> list[str]:
    """Split `line` at each `|` that is displayed in one of `separator_columns`."""
    indexes = [
        bar.start()
        for bar in re.finditer(r"\|", line)
        if cell_len(line[: bar.start()]) in separator_columns
    ]
    return [line[start + 1 : end] for start, end in pairwise([-1, *indexes, len(line)])]


def _parse_expanded_rows(chunks: LineChunks) -> Iterator[_Row]:
    row: _Row | None = None
    for line_number, line in _iter_lines(chunks):
        has_border = line.startswith("|")
        name, separator, cell = (line[1:-1] if has_border else line).partition("|")
        if _RECORD_RULE.match(line):
            if row:
                yield row
            row = line_number, [], []
        elif row and separator and name.strip():
            row[1].append(name.strip())
            row[2].append(cell.strip())
    if row:
        yield row
