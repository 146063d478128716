"""Watched conversations, as messages that always fit a passage's input.

A watched file is JSON Lines: one message a line, appended and never rewritten. No line can make a
passage fail. One that is malformed or too long is delivered as far as possible, together with a
`WatchNotice` that tells the user what was changed.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from onceward.ports import PortError
from onceward.recurring.decisions.creation import MAX_INSTRUCTIONS_LENGTH
from onceward_service.gateway.messages import WatchNotice
from onceward_service.runtimes.watched_file import (
    FileLine,
    LineReader,
    drop_rewritten_files,
    find_rotated_file,
    list_files_after_inode,
    list_files_from_cursor,
    list_later_rotations,
    list_rotations_since,
)
from onceward_spec.protocol.wire import Message
from onceward_spec.recurring.calls import WatchedMessage
from onceward_spec.recurring.lockstep import Limits

MAX_INPUT_BYTES = Limits().input_bytes
# What is left of the input after the longest instructions, the preamble and the watch's name.
MAX_MESSAGE_BYTES = MAX_INPUT_BYTES - 4 * MAX_INSTRUCTIONS_LENGTH - 8192
TRUNCATION_MARKER = " [truncated by onceward]"


class WatchBaseline(Message, frozen=True, omit_defaults=False):
    """The state of a file when it was first watched, which stands in for a cursor."""

    modified_at_ns: int
    inode: int | None = None
    first_line_cursor: str | None = None  # None if the file was empty.
    format: Literal[1] = 1


@dataclass
class WatchBatch:
    """The unread part of one watch."""

    messages: list[WatchedMessage] = field(default_factory=list)
    notice_by_message: dict[str, WatchNotice] = field(default_factory=dict)
    gap_notice: WatchNotice | None = None  # Set if lines may be missing before the messages.

    def add_message(
        self, message: WatchedMessage, location: str, defect: str | None = None
    ) -> None:
        """Append `message`, truncated to fit. A notice reports any `defect` at `location`."""
        text = _truncate_text(message.text)
        if text != message.text:
            defect = f"is too long, and only its first {len(text):,} characters were delivered"
            text += TRUNCATION_MARKER
        self.messages.append(WatchedMessage(message.id, text))
        if defect:
            self.notice_by_message[message.id] = WatchNotice("undelivered", f"{location} {defect}")


def read_baseline(path: Path) -> WatchBaseline:
    """Return the present state of the file at `path`."""
    stat = path.stat()
    with closing(LineReader(path)) as reader:
        first_line = next(reader.read_lines(), None)
    return WatchBaseline(stat.st_mtime_ns, stat.st_ino, first_line.cursor if first_line else None)


def read_watched_file(
    path: Path,
    cursor: str | None,
    baseline: WatchBaseline | None = None,
    retained_paths: Sequence[Path] = (),
) -> WatchBatch | None:
    """Return at least one input's worth of what follows `cursor`, or None if `path` is gone.

    Files that `path` has been rotated to are read first. Without a cursor, those are the ones
    modified since `baseline`. `retained_paths` open the files that were at `path` before, oldest
    first, and are used if no rotated file is beside it.
    """
    unread, size_bytes = WatchBatch(), 0
    try:
        for reader in _open_unread_files(path, cursor, baseline, retained_paths, unread):
            for line in reader.read_lines():
                text, defect, is_json = _parse_line(line)
                if not (is_json or line.is_terminated) and reader.path == path:
                    break  # Its writer has not finished it.
                if text is not None:
                    name = f"the replaced {path}" if reader.path in retained_paths else reader.path
                    location = f"the line at byte {line.offset} of {name}"
                    unread.add_message(WatchedMessage(line.cursor, text), location, defect)
                    size_bytes += len(unread.messages[-1].text) + 1
                if size_bytes > MAX_INPUT_BYTES:
                    return unread
    except (OSError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise PortError(f"cannot read the watched file {path}: {cause}") from None
    return unread if unread.messages or path.is_file() else None


def _open_unread_files(
    path: Path,
    cursor: str | None,
    baseline: WatchBaseline | None,
    retained_paths: Sequence[Path],
    unread: WatchBatch,
) -> Iterator[LineReader]:
    """Yield a reader at the first unread byte of each file. Report a gap in `unread`."""
    later_files = [path] if path.is_file() else []
    if cursor is None:
        if baseline is not None:
            since_ns = baseline.modified_at_ns
            recent_paths = [each for each in retained_paths if each.stat().st_mtime_ns >= since_ns]
            later_files = (
                [*rotations, *later_files]
                if (rotations := list_rotations_since(path, since_ns))
                else drop_rewritten_files([*recent_paths, *later_files])
            )
            was_empty_and_rotated = rotations and baseline.first_line_cursor is None
            if not (
                was_empty_and_rotated
                or any(_is_baseline_file(file, baseline) for file in later_files)
            ):
                unread.gap_notice = _build_loss_notice(path)
    else:
        # A renamed file outranks `path`, even if the new file starts with the same bytes.
        rotated_path = find_rotated_file(path, cursor, must_have_inode=True)
        if rotated_path is None and path.is_file():
            with closing(LineReader(path)) as reader:
                if reader.seek_to_cursor(cursor):
                    yield reader
                    return
        rotated_path = rotated_path or find_rotated_file(path, cursor, must_have_inode=False)
        if rotated_path is not None:
            later_files[:0] = [rotated_path, *list_later_rotations(path, rotated_path)]
        elif unread_paths := list_files_from_cursor(retained_paths, cursor):
            later_files = drop_rewritten_files([*unread_paths, *later_files])
            unread.gap_notice = WatchNotice(
                "watch",
                f"{path} was moved away or deleted, and its unread lines were recovered",
            )
        else:
            later_paths = list_files_after_inode([*retained_paths, *later_files], cursor)
            later_files = drop_rewritten_files(later_paths)
            cursor, unread.gap_notice = None, _build_loss_notice(path)
    for index, file in enumerate(later_files):
        with closing(LineReader(file)) as reader:
            if cursor and index == 0:
                reader.seek_to_cursor(cursor)
            yield reader


def _is_baseline_file(path: Path, baseline: WatchBaseline) -> bool:
    """Return whether `path` can be the file that `baseline` describes, or a copy of it."""
    if baseline.first_line_cursor is None:
        return baseline.inode in (None, path.stat().st_ino)
    with closing(LineReader(path)) as reader:
        return reader.seek_to_cursor(baseline.first_line_cursor)


def _build_loss_notice(path: Path) -> WatchNotice:
    return WatchNotice(
        "undelivered",
        f"{path} was replaced, and the old file cannot be found: any lines of it that no passage"
        " had read were not delivered",
    )


def _parse_line(line: FileLine) -> tuple[str | None, str | None, bool]:
    """Return the line's message or None if it is blank, its defect, and whether it is JSON."""
    text = line.content.decode("utf-8-sig", errors="surrogateescape").strip()
    if not text:
        return None, None, False
    is_json, defect = True, None
    try:
        value = json.loads(text)  # Unlike msgspec, this accepts NaN and lone surrogates.
        if isinstance(value, dict) and isinstance(value.get("text"), str):
            text = value["text"]
    except ValueError, RecursionError:
        is_json, defect = False, "is not one JSON value, and was delivered as raw text"
    text, replacement_count = re.subn("[\ud800-\udfff]", "\ufffd", text)
    if replacement_count:
        defect = "is not valid Unicode in UTF-8, and was delivered with replacement characters"
    return text, defect, is_json


def _truncate_text(text: str) -> str:
    """Return a prefix of `text` whose JSON encoding has at most MAX_MESSAGE_BYTES."""
    while (size_bytes := len(msgspec.json.encode(text))) > MAX_MESSAGE_BYTES:
        text = text[: len(text) * MAX_MESSAGE_BYTES // size_bytes - 1]
    return text
