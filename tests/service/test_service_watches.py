"""Watched files: every line is delivered once, or the user is told what was not."""

import gzip
import json
import os
import re
import shutil
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import pytest
from service_fixtures import wait_until

from onceward.recurring.decisions.creation import MAX_INSTRUCTIONS_LENGTH
from onceward.recurring.decisions.start_input import build_start_input
from onceward_service.runtimes import retained_files as retained_files_module
from onceward_service.runtimes import watched_file
from onceward_service.runtimes.retained_files import (
    MAX_FILES_PER_PATH,
    MIN_FILES_PER_PATH,
    RetainedFiles,
)
from onceward_service.runtimes.watches import (
    MAX_INPUT_BYTES,
    TRUNCATION_MARKER,
    read_baseline,
    read_watched_file,
)


def append_messages(path, *texts):
    with open(path, "a") as file:
        file.writelines(json.dumps({"text": text}) + "\n" for text in texts)


class WatchReader:
    """Reads `path` as a series of completed passages does."""

    def __init__(self, path):
        self.path, self.cursor = path, None

    def read_texts(self):
        self.unread = read_watched_file(self.path, self.cursor)
        if self.unread.messages:
            self.cursor = self.unread.messages[-1].id
        return [message.text for message in self.unread.messages]

    def get_notices(self):
        return [notice.message for notice in self.unread.notice_by_message.values()]


@pytest.fixture
def reader(tmp_path):
    return WatchReader(tmp_path / "chat.jsonl")


def test_missing_file_is_gone(reader):
    assert read_watched_file(reader.path, None) is None


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_unfinished_line_waits_for_its_writer(reader, line_end):
    content = '\ufeff{"text": "é"}\n\n{"role": "user"}\n{"text": "ha'.replace("\n", line_end)
    reader.path.write_bytes(content.encode())
    assert reader.read_texts() == ["é", '{"role": "user"}']
    for addition, expected in (('lf"}', ["half"]), (f"{line_end}7{line_end}", ["7"]), ("", [])):
        with reader.path.open("ab") as file:
            file.write(addition.encode())
        assert (reader.read_texts(), reader.get_notices()) == (expected, [])


@pytest.mark.parametrize(
    ("line", "expected_text", "expected_defect"),
    [
        (b'{"text": "to', '{"text": "to', "not one JSON value"),
        (b'{"text": "to{"text": "next"}', '{"text": "to{"text": "next"}', "not one JSON value"),
        (b"[" * 100_000, "[" * 100_000, "not one JSON value"),
        (b'{"text": "ok", "score": NaN}', "ok", None),
        (b'{"text": "cut \\ud83d"}', "cut \ufffd", "not valid Unicode"),
        (b'{"text": "caf\xe9"}', "caf\ufffd", "not valid Unicode"),
    ],
    ids=["torn", "torn-and-joined", "deep", "nan", "lone-surrogate", "latin-1"],
)
def test_malformed_line_is_delivered_as_far_as_possible(
    reader, line, expected_text, expected_defect
):
    reader.path.write_bytes(b"1\n" + line + b"\n2\n")
    assert reader.read_texts() == ["1", expected_text, "2"]
    if expected_defect is None:
        assert reader.get_notices() == []
    else:
        [notice] = reader.get_notices()
        assert notice.startswith(f"the line at byte 2 of {reader.path} is {expected_defect}")
    assert reader.read_texts() == []


@pytest.mark.parametrize("character", ["a", "🙂", "\x01"])
def test_oversized_message_is_truncated_to_fit_any_input(reader, character):
    append_messages(reader.path, character * 300_000, "next")
    truncated, following = reader.read_texts()
    assert set(truncated.removesuffix(TRUNCATION_MARKER)) == {character}
    assert following == "next"
    assert "is too long" in reader.get_notices()[0]
    unread = {str(reader.path): reader.unread.messages}
    start_input = build_start_input("🙂" * MAX_INSTRUCTIONS_LENGTH, unread, MAX_INPUT_BYTES)
    assert start_input.cursors[0].message == reader.cursor


def test_line_beyond_the_read_limit_is_one_message(reader, monkeypatch):
    monkeypatch.setattr(watched_file, "MAX_LINE_BYTES", 20)
    append_messages(reader.path, "a" * 100, "next")
    assert reader.read_texts() == ['{"text": "aaaaaaaaaa', "next"]
    assert reader.read_texts() == []


def test_replaced_file_is_read_from_its_start_although_the_last_line_matches(reader):
    append_messages(reader.path, "old", "ping")
    reader.read_texts()
    reader.path.write_text("")
    append_messages(reader.path, "new", "ping")
    assert reader.read_texts() == ["new", "ping"]
    assert "was replaced" in reader.unread.gap_notice.message


def test_file_rewritten_with_more_lines_continues_at_the_cursor(reader):
    append_messages(reader.path, "one")
    reader.read_texts()
    shutil.copy(reader.path, "chat.jsonl.bak")
    append_messages(shutil.copy(reader.path, "new"), "two")
    os.replace("new", reader.path)
    assert (reader.read_texts(), reader.unread.gap_notice) == (["two"], None)


def copy_and_truncate(path, destination):
    shutil.copy(path, destination)
    path.write_text("")


def compress_and_delete(path, destination):
    Path(f"{destination}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


@pytest.mark.parametrize("rotate", [os.rename, copy_and_truncate, compress_and_delete])
@pytest.mark.parametrize("name_format", ["chat.jsonl.{}", "chat.jsonl-2030010{}", "chat.{}.jsonl"])
def test_rotation_loses_no_line(reader, rotate, name_format):
    append_messages("chat-notes.jsonl", "another conversation")
    append_messages(reader.path, "read")
    reader.read_texts()
    for index, text in enumerate(("tail", "middle"), 1):
        append_messages(reader.path, text)
        rotate(reader.path, name_format.format(index))
        [rotated] = Path().glob(f"{name_format.format(index)}*")
        os.utime(rotated, (index, index))
    append_messages(reader.path, "current")
    assert (reader.read_texts(), reader.unread.gap_notice) == (["tail", "middle", "current"], None)
    assert reader.read_texts() == []


def move_to_other_directory(path):
    Path("archive").mkdir(exist_ok=True)
    path.rename("archive/old")


@pytest.mark.parametrize("remove", [move_to_other_directory, Path.unlink])
@pytest.mark.parametrize("has_cursor", [True, False])
def test_file_that_is_moved_away_or_deleted_loses_no_line(reader, remove, has_cursor):
    retained_files = RetainedFiles()
    append_messages(reader.path, "first")
    retained_files.retain_file(reader.path)
    baseline = read_baseline(reader.path)
    expected_texts = ["tail", "middle", "current"]
    if has_cursor:
        reader.read_texts()
    else:
        expected_texts.insert(0, "first")
    for text, next_text in (("tail", "middle"), (None, "current")):
        append_messages(reader.path, *filter(None, [text]))
        remove(reader.path)
        append_messages(reader.path, next_text)
        earlier_files = retained_files.retain_file(reader.path)
    paths = [file.path for file in earlier_files]
    messages = read_watched_file(reader.path, reader.cursor, baseline, paths).messages
    assert [message.text for message in messages] == expected_texts
    for index, message in enumerate(messages, 1):
        remaining = read_watched_file(reader.path, message.id, baseline, paths).messages
        assert [each.text for each in remaining] == expected_texts[index:]


def test_retained_file_that_was_rewritten_with_more_lines_is_not_delivered_twice(reader):
    retained_files = RetainedFiles()
    append_messages(reader.path, "one")
    retained_files.retain_file(reader.path)
    baseline = read_baseline(reader.path)
    append_messages(shutil.copy(reader.path, "new"), "two")
    os.replace("new", reader.path)
    [earlier_file] = retained_files.retain_file(reader.path)
    messages = read_watched_file(reader.path, None, baseline, [earlier_file.path]).messages
    assert [message.text for message in messages] == ["one", "two"]


def list_open_paths(pid="self"):
    return [os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir()]


@pytest.mark.parametrize(
    ("limits", "expected_count"),
    [
        ({}, MAX_FILES_PER_PATH),
        ({"MAX_AGE_S": -1}, MIN_FILES_PER_PATH),
        ({"MAX_BYTES_PER_PATH": 10}, 5),
    ],
)
def test_descriptors_of_old_files_are_closed(reader, monkeypatch, limits, expected_count):
    for name, value in limits.items():
        monkeypatch.setattr(retained_files_module, name, value)
    retained_files = RetainedFiles()
    for _ in range(MAX_FILES_PER_PATH + 1):
        reader.path.write_text("1\n")
        retained_files.retain_file(reader.path)
        reader.path.unlink()
    assert list_open_paths().count(f"{reader.path} (deleted)") == expected_count
    retained_files.release_other_paths([])
    assert f"{reader.path} (deleted)" not in list_open_paths()


@pytest.mark.parametrize("has_cursor", [True, False])
def test_loss_of_a_file_is_reported_and_its_successors_are_delivered(reader, has_cursor):
    append_messages(reader.path, "first")
    baseline = read_baseline(reader.path)
    if has_cursor:
        reader.read_texts()
    reader.path.rename("lost")
    retained_files = RetainedFiles()  # As after a restart.
    append_messages(reader.path, "middle")
    retained_files.retain_file(reader.path)
    reader.path.unlink()
    append_messages(reader.path, "current")
    paths = [file.path for file in retained_files.retain_file(reader.path)]
    unread = read_watched_file(reader.path, reader.cursor, baseline, paths)
    assert [message.text for message in unread.messages] == ["middle", "current"]
    assert unread.gap_notice.kind == "undelivered"

    reader.path.write_text("7\n")  # Truncation must not bring back the file before it.
    unread = read_watched_file(reader.path, unread.messages[-1].id, baseline, paths)
    assert [message.text for message in unread.messages] == ["7"]


def test_passage_gets_the_files_that_came_and_went_and_reports_one_lost_during_a_restart(project):
    def replace_file(text):
        os.remove("chat.jsonl")
        append_messages("chat.jsonl", text)

    def has_opened_file():
        with suppress(FileNotFoundError):  # A descriptor was closed meanwhile.
            return os.path.realpath("chat.jsonl") in list_open_paths(project.service.pid)

    project.start_service()
    append_messages("chat.jsonl", "lost")
    project.create_schedule("job", "cat > input", "--report-on-exit", "--watch", "chat.jsonl")
    project.kill_service()
    replace_file("line 0")
    project.start_service()
    for index in range(1, 6):
        replace_file(f"line {index}")
        wait_until(has_opened_file)
    project.run_passage("job")
    assert re.findall(r"line (\d)", Path("input").read_text()) == list("012345")
    assert "cannot be found" in project.read_problems()["job", "undelivered"]


def test_new_file_after_a_rotation_is_read_even_if_it_starts_identically(reader):
    append_messages(reader.path, "ping")
    reader.read_texts()
    reader.path.rename("chat.jsonl.1")
    append_messages(reader.path, "ping", "two")
    assert reader.read_texts() == ["ping", "two"]


def test_cursor_of_the_first_release_continues_after_its_line(reader):
    reader.path.write_text("1\n22\n333\n")
    reader.cursor = f"2:{sha256(b'22').hexdigest()[:16]}"
    assert reader.read_texts() == ["333"]


def test_passages_deliver_rotated_damaged_and_quiet_watches_and_report_the_damage(project):
    def run_passage():
        schedule = project.run_passage("job")
        assert schedule["latestResult"]["outcome"] == "completed"
        return Path("input").read_text(), schedule["passages"][-1].get("watchNotices", [])

    project.start_service()
    append_messages("busy.jsonl", *(f"busy {index:0990}" for index in range(400)))
    append_messages("quiet.jsonl", "before the first passage")
    watches = "--watch", "busy.jsonl", "--watch", "quiet.jsonl"
    project.create_schedule("job", "cat > input", "--report-on-exit", *watches)
    os.rename("quiet.jsonl", "quiet.jsonl.1")
    Path("quiet.jsonl").write_text('{"text": "torn\n')

    first_input, notices = run_passage()
    assert "before the first passage" in first_input and "torn" in first_input
    assert [notice["kind"] for notice in notices] == ["watch", "undelivered"]
    assert "byte 0 of" in project.read_problems()["job", "undelivered"]
    assert "more messages, for a later passage" in project.run_cli("schedule", "show", "job").output

    second_input, notices = run_passage()
    assert (first_input + second_input).count('"busy ') == 400
    assert "quiet" not in second_input.replace(os.getcwd(), "")
    assert (notices, project.read_problems()) == ([], {})
