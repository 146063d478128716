"""Reads JSON objects that follow one another, alone or in arrays.

The file is decoded a chunk at a time, so an array need not fit in memory. APIs wrap their array in
an envelope, as in `{"items": [...], "kind": "List"}`, whose other members are skipped.

Where possible, all the complete records of a chunk are decoded in one call. Their end is guessed
from the text that separates the first two, and a wrong guess cannot be valid JSON. Any other chunk
is decoded one record at a time, which also locates errors.
"""

import json
import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any, TextIO

import msgspec

from onceward_fuzz.audit.reading.batch import (
    CHUNK_CHARS,
    MAX_RECORD_CHARS,
    TRUNCATED_LAST_LINE,
    JsonBatch,
    UnreadableLogError,
)
from onceward_fuzz.audit.report import AuditReport
from onceward_fuzz.formats.json_syntax import describe_json_error

# A number with a fraction stays text, because a float would round an ID or a timestamp.
_decode_value = json.JSONDecoder(parse_float=str, parse_constant=str).raw_decode
_decode_array = msgspec.json.Decoder(list[dict[str, Any]], float_hook=str).decode
_decode_lines = msgspec.json.Decoder(dict[str, Any], float_hook=str).decode_lines
_match_separator = re.compile(r'\}\s*,?\s*\{\s*"[^"]*"').match
_READ_CHARS = 4 * CHUNK_CHARS  # A record is often several KiB.
_find_token = re.compile(r"[^\s,\ufeff]").search
_ARRAY_KEYS = ("runs", "items", "data", "entries", "dag_runs")
_ENVELOPE_KEYS = (
    *_ARRAY_KEYS,
    *("apiVersion", "kind", "metadata", "nextCursor", "ok", "total", "total_entries"),
    *("offset", "limit", "hasMore", "nextOffset", "next_cursor", "previous_cursor"),
)
_match_envelope = re.compile(
    rf"""\{{\s*(?:"(?:{"|".join(_ENVELOPE_KEYS)})"\s*:\s*"""
    r"""(?:[^\s,\[{]*|\{[^{}]*\})\s*,\s*)*"""
    rf""""(?:{"|".join(_ARRAY_KEYS)})"\s*:\s*\[(?=\s*[{{\]])"""
).match


class _Context(Enum):
    TOP_LEVEL = auto()
    ARRAY = auto()
    ENVELOPE_ARRAY = auto()


def is_json(head: str) -> bool:
    """Return whether a file that starts with `head` is JSON. A log line may start with `[` too."""
    return bool(re.match(r'\s*(?:$|\{|\[\s*(?:$|[\]\[{"]|[\d\s,]+\]\s*$))', head))


def find_json_after_text(head: str) -> int | None:
    """Return where JSON starts in `head`, if at most 19 lines of other text precede it."""
    prefix = re.match(r'(?:.*\n){1,19}?(?=(?:\[\s*)?\{\s*")', head)
    return prefix.end() if prefix else None


class JsonReader:
    """Iterates over the batches of `head` and the rest of `stream`.

    A batch must be used before the next one is requested.
    """

    def __init__(self, file_name: str, head: str, stream: TextIO, report: AuditReport) -> None:
        self._file_name, self._stream, self._report = file_name, stream, report
        self._text = head
        self._position = 0  # In `_text`, of the first character that has not been consumed.
        self._first_line_number = 1
        self._context = _Context.TOP_LEVEL
        self._may_have_envelope = True  # False once a top-level object has been a row.

    def __iter__(self) -> Iterator[JsonBatch]:
        while True:
            if batch := self._decode_chunk():
                yield batch
                if self._read_chunk():
                    continue
            records, offsets, error = self._decode_records()
            if records:
                yield self._build_batch(records, offsets.__getitem__)
            if not self._read_chunk():
                break
        if error:
            self._handle_final_error(error)
        elif self._context is not _Context.TOP_LEVEL:
            cause = "the array is never closed; is the file cut off?"
            raise self._build_error(self._position, cause)

    def _read_chunk(self) -> bool:
        """Replace the consumed part of `_text` with more text. Return False if there is none."""
        pending_chars = len(self._text) - self._position
        free_chars = MAX_RECORD_CHARS - pending_chars
        if chunk := self._stream.read(min(free_chars, max(_READ_CHARS, pending_chars))):
            self._first_line_number = self._get_line_number(self._position)
            self._text, self._position = self._text[self._position :] + chunk, 0
        return bool(chunk)

    def _decode_chunk(self) -> JsonBatch | None:
        """Return the records before the last separator in `_text`, or None if that fails."""
        text, start = self._text, self._find_record(self._position)
        if self._may_have_envelope or not text.startswith("{", start):
            return None
        try:
            if not (separator := _match_separator(text, _decode_value(text, start)[1] - 1)):
                return None
            end = text.rfind(separator[0]) + 1
            if self._context is _Context.TOP_LEVEL:
                records = _decode_lines(text[start:end])
            else:
                records = _decode_array(f"[{text[start:end]}]")
        except ValueError, RecursionError:
            return None

        def get_offset(row_index: int) -> int:
            offset = start
            for _ in range(row_index):
                offset = self._find_record(_decode_value(text, offset)[1])
            return offset

        self._position = end
        return self._build_batch(records, get_offset)

    def _find_record(self, position: int) -> int:
        token = _find_token(self._text, position)
        return token.start() if token else len(self._text)

    def _decode_records(
        self,
    ) -> tuple[list[dict[str, Any]], list[int], json.JSONDecodeError | None]:
        """Return the complete records in `_text`, their offsets, and the error that followed."""
        text, position = self._text, self._position
        records: list[dict[str, Any]] = []
        offsets: list[int] = []
        try:
            while token := _find_token(text, position):
                position = token.start()
                if text[position] != "{":
                    position = self._consume_bracket(position)
                elif self._may_have_envelope and (array_start := self._enter_envelope(position)):
                    position = array_start
                else:
                    record, end = _decode_value(text, position)
                    records.append(record)
                    offsets.append(position)
                    position, self._may_have_envelope = end, False
            position = len(text)
        except json.JSONDecodeError as error:  # Most often, the text just ends inside a record.
            return records, offsets, error
        except ValueError:
            raise self._build_error(position, "this record has too long a number") from None
        except RecursionError:
            raise self._build_error(position, "this JSON is nested too deeply") from None
        finally:
            self._position = position
        return records, offsets, None

    def _enter_envelope(self, position: int) -> int | None:
        """If an envelope starts at `position`, return the position inside its array."""
        envelope = _match_envelope(self._text, position)
        if not envelope or self._context is not _Context.TOP_LEVEL:
            return None
        try:
            if not _decode_value(self._text, position)[0].keys() <= set(_ENVELOPE_KEYS):
                return None  # It is a row that has an array.
        except json.JSONDecodeError:
            pass  # It is longer than a chunk, or has an error that its records will show.
        self._context = _Context.ENVELOPE_ARRAY
        return envelope.end()

    def _consume_bracket(self, position: int) -> int:
        text = self._text
        if text[position] != ("[" if self._context is _Context.TOP_LEVEL else "]"):
            cause = f"expected a JSON object, not {text[position : position + 20]!r}"
            raise self._build_error(position, cause)
        if self._context is _Context.TOP_LEVEL:
            self._context = _Context.ARRAY
            return position + 1
        end = position + 1
        if self._context is _Context.ENVELOPE_ARRAY:
            opening = '{"":['  # Makes the rest of the envelope an object that can be decoded.
            try:
                end = position + _decode_value(opening + text[position:])[1] - len(opening)
            except json.JSONDecodeError as error:
                raise json.JSONDecodeError(
                    error.msg, text, position + error.pos - len(opening)
                ) from None
            self._may_have_envelope = True  # Pages of an API may be concatenated.
        self._context = _Context.TOP_LEVEL
        return end

    def _handle_final_error(self, error: json.JSONDecodeError) -> None:
        is_too_long = len(self._text) - self._position >= MAX_RECORD_CHARS
        is_last_line = "\n" not in self._text[self._position :].rstrip()
        has_earlier_line = self._get_line_number(self._position) > 1
        is_json_lines = self._context is _Context.TOP_LEVEL and has_earlier_line
        is_unterminated = not self._text.rstrip().endswith("}") or error.pos >= len(
            self._text.rstrip()
        )
        if is_json_lines and is_last_line and is_unterminated and not is_too_long:
            self._report.excluded_rows[TRUNCATED_LAST_LINE] += 1
            return
        cause = describe_json_error(error)
        if is_too_long:
            cause += f", or the record is over {MAX_RECORD_CHARS >> 20} MiB"
        # The decoder notices that a line was cut short only at the start of the next one.
        is_on_next_line = self._text[error.pos - 1 : error.pos + 1] in ("\n{", "\n")
        raise self._build_error(self._position if is_on_next_line else error.pos, cause)

    def _build_batch(
        self, records: list[dict[str, Any]], get_offset: Callable[[int], int]
    ) -> JsonBatch:
        return JsonBatch(
            self._file_name,
            len(records),
            sorted(set().union(*records)),
            lambda row_index: self._get_line_number(get_offset(row_index)),
            records,
        )

    def _get_line_number(self, position: int) -> int:
        return self._first_line_number + self._text.count("\n", 0, position)

    def _build_error(self, position: int, cause: str) -> UnreadableLogError:
        line_number = self._get_line_number(position)
        return UnreadableLogError(f"{self._file_name}, line {line_number}: {cause}")
