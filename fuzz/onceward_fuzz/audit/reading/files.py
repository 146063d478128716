"""Opens the input of an audit, and selects a reader for each file by its content."""

import gzip
import json
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from io import TextIOWrapper
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from onceward_fuzz.audit.reading.batch import (
    CHUNK_CHARS,
    RowBatch,
    UnknownFormatError,
    UnreadableLogError,
)
from onceward_fuzz.audit.reading.csv_reader import CsvReader
from onceward_fuzz.audit.reading.json_reader import JsonReader, find_json_after_text, is_json
from onceward_fuzz.audit.reading.lines import LineChunks
from onceward_fuzz.audit.reading.log_reader import has_run_marker, read_log_batches
from onceward_fuzz.audit.reading.psql_reader import is_psql_table, read_psql_batches
from onceward_fuzz.audit.report import AuditReport
from onceward_fuzz.audit.settings import AuditSettings

STANDARD_INPUT = Path("-")
_BINARY_HEADER_CHARS = 64


class InputFile(NamedTuple):
    """A file to audit. `is_from_directory` is true if the user named only its directory."""

    path: Path
    is_from_directory: bool = False

    @property
    def name(self) -> str:
        """The file's name in messages."""
        return "standard input" if self.path == STANDARD_INPUT else str(self.path)


def list_input_files(paths: Sequence[Path]) -> list[InputFile]:
    """Replace each directory in `paths` with the files under it that are not hidden."""

    def raise_error(error: OSError) -> None:
        raise UnreadableLogError(f"{error.filename}: {error.strerror}")

    files = []
    for path in paths:
        if path == STANDARD_INPUT or not path.is_dir():
            files.append(InputFile(path))
            continue
        for directory, directory_names, file_names in path.walk(on_error=raise_error):
            directory_names[:] = sorted(name for name in directory_names if name[0] != ".")
            members = (directory / name for name in sorted(file_names) if name[0] != ".")
            files += [InputFile(member, True) for member in members if member.is_file()]
    return files


def read_batches(
    file: InputFile, settings: AuditSettings, report: AuditReport
) -> Iterator[tuple[RowBatch, float]]:
    """Yield each batch of `file`, with the fraction of the file that has been read."""
    try:
        with ExitStack() as stack:
            is_stdin = file.path == STANDARD_INPUT
            raw: Any = sys.stdin.buffer if is_stdin else stack.enter_context(file.path.open("rb"))
            size = 0 if is_stdin else file.path.stat().st_size  # That of a pipe is 0.
            stream = stack.enter_context(gzip.open(raw)) if file.path.suffix == ".gz" else raw
            first_bytes = stream.peek(4)[:4] if hasattr(stream, "peek") else b""
            encoding = json.detect_encoding(first_bytes)
            text = TextIOWrapper(stream, encoding, errors="backslashreplace")
            stack.callback(text.detach)
            for batch in _select_reader(file, text, settings, report):
                yield batch, raw.tell() / size if size and raw.seekable() else 0
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UnreadableLogError(f"{file.name}: {cause}") from None


def _select_reader(
    file: InputFile, text: TextIO, settings: AuditSettings, report: AuditReport
) -> Iterable[RowBatch]:
    head = text.read(CHUNK_CHARS)
    if "\0" in head[:_BINARY_HEADER_CHARS]:
        raise UnknownFormatError(f"{file.name} is not text: unpack it, or save it as CSV or JSON")
    if is_json(head):
        return JsonReader(file.name, head, text, report)
    chunks = LineChunks(file.name, head, text)
    if is_psql_table(head):
        return read_psql_batches(chunks)
    try:
        return CsvReader(chunks, settings, report)
    except UnknownFormatError as csv_error:
        if not has_run_marker(head) and (json_start := find_json_after_text(head)):
            # A tool's warnings are often captured with its output. Newlines keep the line numbers.
            line_count = head.count("\n", 0, json_start)
            report.excluded_rows["left out, as they are lines of text before the JSON"] += (
                line_count
            )
            json_head = "\n" * line_count + chunks.first_chunk[json_start:]
            return JsonReader(file.name, json_head, text, report)
        path = None if file.path == STANDARD_INPUT else file.path
        return read_log_batches(chunks, path, settings, report, csv_error)
