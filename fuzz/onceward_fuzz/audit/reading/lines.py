"""A text stream as chunks of whole lines."""

from collections.abc import Iterator
from typing import TextIO

from onceward_fuzz.audit.reading.batch import CHUNK_CHARS, MAX_RECORD_CHARS, UnreadableLogError


class LineChunks:
    """Iterates over `head` and the rest of `stream`. Only the last chunk may lack a newline.

    `line_number` is that of the first line of the current chunk. The consumer advances it.
    """

    def __init__(self, file_name: str, head: str, stream: TextIO) -> None:
        self.file_name = file_name
        self.stream = stream
        self.line_number = 1
        self.first_chunk = self._complete_last_line(head)

    def __iter__(self) -> Iterator[str]:
        if self.first_chunk:
            yield self.first_chunk
        while chunk := self._complete_last_line(self.stream.read(CHUNK_CHARS)):
            yield chunk

    def build_error(self, line_number: int, cause: str) -> UnreadableLogError:
        """Return an error that reports `cause` at `line_number`."""
        return UnreadableLogError(f"{self.file_name}, line {line_number}: {cause}")

    def _complete_last_line(self, chunk: str) -> str:
        remainder = self.stream.readline(MAX_RECORD_CHARS)
        if len(remainder) == MAX_RECORD_CHARS:
            line_number = self.line_number + chunk.count("\n")
            raise self.build_error(line_number, f"it is over {MAX_RECORD_CHARS >> 20} MiB")
        return chunk + remainder
