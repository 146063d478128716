"""A schedule's overlay row and the cache of decoded values never change what is read."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from onceward.ports import PortError
from onceward.recurring.decisions.document import Passage, PendingPassage, Schedule
from onceward_service.stores import codec
from onceward_service.stores.codec import RowCodec

KEY, OVERLAY_KEY = "schedule/job", "overlay/schedule/job"
PENDING = PendingPassage(Passage("job.req.1", "ses_job.req.1", "msg_job.req.1", request="req"))


@pytest.fixture
def rows():
    return {KEY: (Path(__file__).parents[1] / "data" / "schedule-format-1.json").read_bytes()}


def apply_change(row_codec, rows, **changes):
    """Write `changes` to the schedule in `rows`, check the result, and return the writes."""
    previous = row_codec.decode(KEY, Schedule, rows)
    changed = replace(previous, revision=previous.revision + 1, **changes)
    writes = row_codec.encode(KEY, changed, previous, rows)
    rows |= writes
    assert (
        RowCodec().decode(KEY, Schedule, rows) == row_codec.decode(KEY, Schedule, rows) == changed
    )
    return writes


def test_only_a_change_of_the_pending_passage_goes_to_the_overlay(rows):
    row_codec = RowCodec()
    apply_change(row_codec, rows, pending=None, state="running")
    assert apply_change(row_codec, rows, pending=PENDING).keys() == {OVERLAY_KEY}
    withdrawn = replace(PENDING, withdrawn=True)
    writes = apply_change(row_codec, rows, pending=withdrawn, state="paused")
    assert (json.loads(writes[KEY])["state"], writes[OVERLAY_KEY]) == ("paused", None)
    assert apply_change(row_codec, rows, pending=PENDING).keys() == {OVERLAY_KEY}
    assert apply_change(row_codec, rows, pending=None)[OVERLAY_KEY] is None


def test_uncommitted_or_damaged_rows_are_not_hidden_by_the_cache(rows):
    row_codec = RowCodec()
    stored = row_codec.decode(KEY, Schedule, rows)
    apply_change(row_codec, dict(rows), pending=PENDING, state="running")  # Never committed.
    assert row_codec.decode(KEY, Schedule, rows) == stored
    with pytest.raises(PortError, match=f"{OVERLAY_KEY} is corrupt"):
        row_codec.decode(KEY, Schedule, rows | {OVERLAY_KEY: b"{"})


def test_least_recently_used_values_are_evicted(monkeypatch):
    monkeypatch.setattr(codec, "MAX_CACHED_JSON_BYTES", 6)
    row_codec, rows = RowCodec(), {"a": b"[1]", "b": b"[2]", "c": b"[3]"}
    values = {key: row_codec.decode(key, list, rows) for key in "abca"}
    row_codec.trim_cache(min_entry_count=0)
    assert [row_codec.decode(key, list, rows) is values[key] for key in "abc"] == [
        True,
        False,
        True,
    ]
