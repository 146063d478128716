"""Schedule documents with symbolic contents, for the recurring conditions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal
from unittest.mock import patch

from onceward.errors import CommandRefusedError
from onceward.recurring.decisions import controls, passages
from onceward.recurring.decisions.document import (
    Cursor,
    EditableSettings,
    FrozenSettings,
    Passage,
    PendingPassage,
    Schedule,
    StartInput,
)
from onceward_spec.recurring.commands import ControlAction, ControlCommand

type LiveJob = Literal["daily"] | None

MAX_RECORD_COUNT = 64
OLD_CURSORS, INPUT_CURSORS = (Cursor("chat", "old"),), (Cursor("chat", "read"),)
_SETTINGS = EditableSettings("Digest", "Summarise.", "07:00", "UTC", ("chat",))
NEW_SCHEDULE = Schedule(
    "id", FrozenSettings("create", 0, (), "native", "custom"), _SETTINGS, cursors=OLD_CURSORS
)


@dataclass(frozen=True)
class ScheduleFields:
    """The fields that vary in a document with no history and no control records."""

    state: Literal["paused", "running", "stopped"]
    revision: int
    created_at: int
    last_daily: int | None
    has_pending: bool
    pending_day: int | None
    is_withdrawn: bool

    def build_schedule(self) -> Schedule:
        """Return the document. Its pending passage, if any, is admitted with `INPUT_CURSORS`."""
        pending = None
        if self.has_pending:
            passage = build_passage("pending", self.pending_day)
            start_input = StartInput("", INPUT_CURSORS)
            pending = PendingPassage(passage, "admitted", start_input, self.is_withdrawn)
        return Schedule(
            "id",
            FrozenSettings("create", self.created_at, (), "native", "custom"),
            _SETTINGS,
            state=self.state,
            last_daily=self.last_daily,
            pending=pending,
            cursors=OLD_CURSORS,
            revision=self.revision,
        )


def build_passage(passage_id: str, day: int | None = None) -> Passage:
    """Return the passage `passage_id`: a daily one for `day`, or a manual one if `day` is None."""
    return Passage(passage_id, "session", "message", day, "request" if day is None else None)


@contextmanager
def stub_passage_ids(**_: object) -> Iterator[None]:
    """Give every new passage one ID. A real ID contains a number, which cannot stay symbolic."""
    with (
        patch.object(passages, "build_daily_passage", lambda _, day: build_passage("new", day)),
        patch.object(controls, "build_manual_passage", lambda *_: build_passage("new")),
    ):
        yield


def apply_control(
    schedule: Schedule, action: ControlAction, expected_revision: int, job: LiveJob
) -> Schedule:
    """Return `schedule` after a new control with `action`, or unchanged if that is refused."""
    command = ControlCommand("id", "request", expected_revision, action)
    try:
        return controls.record_intent(schedule, command, job, MAX_RECORD_COUNT)
    except CommandRefusedError:
        return schedule
