"""Rows in batches of about 64 KiB.

Code that handles a whole column at a time runs in C loops, and memory use does not grow with the
size of a file.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

from onceward_fuzz.audit.report import format_list

CHUNK_CHARS = 2**16
MAX_RECORD_CHARS = 16 * 2**20
TRUNCATED_LAST_LINE = "left out, as the last line of a file was cut off"
# Databases and data frames each have their own spelling of a missing value.
_NULL_CELLS = frozenset(
    ("NULL", "null", "None", "\\N", "NaN", "NaT", "N/A", "n/a", "NA", "-", "(null)")
)


class UnreadableLogError(Exception):
    """The input cannot be audited. The message names the file, the line and the cause."""


class UnknownFormatError(UnreadableLogError):
    """The file is not a run log in any supported format."""


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return `name` in a form in which `Started At`, `startedAt` and `started_at` are equal."""
    return re.sub(r"[\W_]", "", name).lower()


def normalize_cell(cell: str) -> str:
    """Return `cell` without surrounding space, or the empty string if it means "no value"."""
    cell = cell.strip()
    return "" if cell in _NULL_CELLS else cell


def normalize_cells(cells: list[str]) -> list[str]:
    """Apply `normalize_cell` to each of `cells`."""
    cells = list(map(str.strip, cells))
    return cells if _NULL_CELLS.isdisjoint(cells) else list(map(normalize_cell, cells))


def describe_missing_field(field: str, path: str, field_names: list[str]) -> str:
    """Say that `path`, from which `field` is read, is not among `field_names`."""
    found = format_list((name[:40] for name in field_names), len(field_names), 20) or "none"
    return f"there is no field `{path}` (found: {found}); name yours with --map {field}=NAME"


@dataclass
class RowBatch(ABC):
    """Consecutive rows of one file. `get_line_number` maps a row's index to its line."""

    file_name: str
    row_count: int
    field_names: list[str]
    get_line_number: Callable[[int], int]

    @abstractmethod
    def find_values(self, name: str) -> list[Any] | None:
        """Return each row's value of the top-level field `name`, or None if no row has it."""

    @abstractmethod
    def get_records(self) -> list[dict[str, Any]]:
        """Return the rows as dictionaries."""

    def build_error(self, row_index: int, cause: str) -> UnreadableLogError:
        """Return an error that reports `cause` at the line of the row `row_index`."""
        line_number = self.get_line_number(row_index)
        return UnreadableLogError(f"{self.file_name}, line {line_number}: {cause}")

    def parse_rows[T](self, parse: Callable[..., T], *columns: Sequence[Any]) -> list[T]:
        """Call `parse` with each row's cells of `columns`, and name the line of a ValueError."""
        results: list[T] = []
        try:
            results.extend(map(parse, *columns, strict=False))
        except ValueError as error:
            raise self.build_error(len(results), str(error)) from None
        return results

    @cached_property
    def _indexes_by_name(self) -> dict[str, list[int]]:
        indexes: dict[str, list[int]] = {}
        for index, name in enumerate(self.field_names):
            indexes.setdefault(normalize_name(name), []).append(index)
        return indexes


@dataclass
class TableBatch(RowBatch):
    """Rows whose cells are all text, held as one list for each of `field_names`."""

    columns: list[list[str]]

    def find_values(self, name: str) -> list[str] | None:
        if not (indexes := self._indexes_by_name.get(normalize_name(name))):
            return None
        if len(indexes) > 1:
            raise UnreadableLogError(f"{self.file_name}: {len(indexes)} columns are named `{name}`")
        return self.columns[indexes[0]]

    def get_records(self) -> list[dict[str, Any]]:
        rows = zip(*self.columns, strict=True)
        return [dict(zip(self.field_names, row, strict=True)) for row in rows]


@dataclass
class JsonBatch(RowBatch):
    """Rows that are JSON objects."""

    records: list[dict[str, Any]]

    def find_values(self, name: str) -> list[Any] | None:
        if not (indexes := self._indexes_by_name.get(normalize_name(name))):
            return None
        first_key, *other_keys = (self.field_names[index] for index in indexes)
        values: list[Any] = list(map(dict.get, self.records, repeat(first_key)))
        for key in other_keys:
            values = [
                record.get(key) if value in (None, "") else value
                for value, record in zip(values, self.records, strict=True)
            ]
        return values

    def get_records(self) -> list[dict[str, Any]]:
        return self.records
