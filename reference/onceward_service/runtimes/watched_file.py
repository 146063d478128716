"""Reading a watched file line by line, with cursors that survive its replacement or rotation.

A cursor is `OFFSET:DIGEST:INODE`: the number of bytes read, their hash, and the file's inode. It
applies to any file that starts with those bytes, so it also finds a rotated or compressed copy.
The inode only chooses between such files. A stored cursor can also have the form `OFFSET:DIGEST`,
which gives the start and the hash of the last line read.
"""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from hashlib import sha256
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

MAX_LINE_BYTES = 16 * 1024 * 1024
_CHUNK_BYTES = 1024 * 1024
_DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}


class FileLine(NamedTuple):
    """One line of a watched file."""

    offset: int
    content: bytes  # At most the first MAX_LINE_BYTES.
    is_terminated: bool
    cursor: str  # The position after the line.


class LineReader:
    """Reads the file at `path`, decompressing it if its suffix says so."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._inode = path.stat().st_ino
        self._file = import_module(_DECOMPRESSORS.get(path.suffix, "io")).open(path, "rb")
        self._offset, self._hash = 0, sha256()

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def seek_to_cursor(self, cursor: str) -> bool:
        """Skip what `cursor` says was read. If it is another file's, stay put and return False."""
        offset, digest, *inode = cursor.split(":")
        while chunk := self._file.read(min(_CHUNK_BYTES, int(offset) - self._offset)):
            self._consume(chunk)
        if inode:
            is_match = self._get_digest() == digest
        else:
            self._consume(line := self._file.readline(MAX_LINE_BYTES))
            is_match = sha256(line.strip()).hexdigest()[:16] == digest
        if not is_match:
            self._offset, self._hash = self._file.seek(0), sha256()
        return is_match

    def read_lines(self) -> Iterator[FileLine]:
        """Yield the remaining lines, each of which ends with LF, CRLF, CR or the file."""
        # Latin-1 maps each byte to one character, which makes universal newlines work on bytes.
        text_file = io.TextIOWrapper(self._file, "latin-1", newline="")
        while content := text_file.readline(MAX_LINE_BYTES).encode("latin-1"):
            offset, chunk = self._offset, content
            self._consume(chunk)
            while len(chunk) == MAX_LINE_BYTES and not chunk.endswith((b"\n", b"\r")):
                self._consume(chunk := text_file.readline(MAX_LINE_BYTES).encode("latin-1"))
            cursor = f"{self._offset}:{self._get_digest()}:{self._inode}"
            yield FileLine(offset, content, chunk.endswith((b"\n", b"\r")), cursor)

    def _consume(self, data: bytes) -> None:
        self._offset += len(data)
        self._hash.update(data)

    def _get_digest(self) -> str:
        return self._hash.hexdigest()[:32]


def find_rotated_file(path: Path, cursor: str, must_have_inode: bool) -> Path | None:
    """Return the file beside `path` to which `cursor` applies, or None.

    The file that has the cursor's inode is preferred, and with `must_have_inode` it is required.
    """
    has_inode = partial(_has_cursor_inode, cursor=cursor)
    newest_first = reversed(_list_similar_files(path))
    for candidate in sorted(newest_first, key=has_inode, reverse=True):
        if must_have_inode and not has_inode(candidate):
            break
        # An unrelated file may be unreadable, or corrupt in a way that each decompressor
        # reports with an exception of its own.
        with suppress(Exception), closing(LineReader(candidate)) as reader:
            if reader.seek_to_cursor(cursor):
                return candidate
    return None


def list_files_from_cursor(files: Sequence[Path], cursor: str) -> list[Path]:
    """Return `files` from the one to which `cursor` applies, or no file if there is none."""
    for file in sorted(files, key=partial(_has_cursor_inode, cursor=cursor), reverse=True):
        with closing(LineReader(file)) as reader:
            if reader.seek_to_cursor(cursor):
                return list(files[files.index(file) :])
    return []


def list_files_after_inode(files: Sequence[Path], cursor: str) -> list[Path]:
    """Return those of `files`, oldest first, that were written after the lines of `cursor`.

    A file that has the cursor's inode was truncated since. If there is none, the cursor's file is
    older than all of `files`.
    """
    indexes = (index for index, file in enumerate(files) if _has_cursor_inode(file, cursor))
    return list(files[next(indexes, 0) :])


def drop_rewritten_files(files: list[Path]) -> list[Path]:
    """Return `files` without each one whose whole content is the start of the next."""
    distinct_files = [
        file for file, successor in pairwise(files) if not _is_prefix(file, successor)
    ]
    return distinct_files + files[-1:]


def list_later_rotations(path: Path, rotated_path: Path) -> list[Path]:
    """Return the files that `path` was rotated to after `rotated_path`, oldest first."""
    similar_files = _list_similar_files(path)
    pattern = _get_name_pattern(rotated_path)
    later_files = similar_files[similar_files.index(rotated_path) + 1 :]
    return [file for file in later_files if _get_name_pattern(file) == pattern]


def list_rotations_since(path: Path, modified_at_ns: int) -> list[Path]:
    """Return the files named like `path.1` or `path-DATE` that are as new as `modified_at_ns`."""
    return [
        file
        for file in _list_similar_files(path)
        if re.fullmatch(re.escape(path.name) + r"([-._]#)+", _get_name_pattern(file, path.name))
        and file.stat().st_mtime_ns >= modified_at_ns
    ]


def _has_cursor_inode(path: Path, cursor: str) -> bool:
    return [str(path.stat().st_ino)] == cursor.split(":")[2:]


def _is_prefix(path: Path, longer_path: Path) -> bool:
    with path.open("rb") as file, longer_path.open("rb") as longer_file:
        while chunk := file.read(_CHUNK_BYTES):
            if longer_file.read(len(chunk)) != chunk:
                return False
    return True


def _list_similar_files(path: Path) -> list[Path]:
    """Return the other files beside `path` whose names start with its stem, oldest first."""
    try:
        names = [name for name in os.listdir(path.parent) if name.startswith(path.stem)]
    except OSError:
        return []
    files = [file for name in names if (file := path.with_name(name)).is_file()]
    others = [file for file in files if not (path.exists() and file.samefile(path))]
    # Timestamps are coarse. Of two files with the same one, `name.2` is older than `name.1`.
    others.sort(key=lambda file: (len(file.name), file.name), reverse=True)
    return sorted(others, key=lambda file: file.stat().st_mtime_ns)


def _get_name_pattern(path: Path, literal_prefix: str = "") -> str:
    """Return the name without a compression suffix, with `#` for each number after the prefix."""
    name = path.stem if path.suffix in _DECOMPRESSORS else path.name
    if not name.startswith(literal_prefix):
        return ""
    return literal_prefix + re.sub(r"\d+", "#", name.removeprefix(literal_prefix))
