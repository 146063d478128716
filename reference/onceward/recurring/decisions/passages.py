"""The life cycle of a passage in the document: reserved, admitted, settling, archived.

A passage is reserved before any call to the runtime, and admitted once the runtime has accepted
its start message. It is settling while its family appears quiescent, and one write archives it.

Each transition names the passage that it applies to, and changes nothing unless that passage is
the pending one. A late transition from a replaced Job or a second process is therefore harmless.
"""

from dataclasses import replace
from typing import Literal

from onceward.clock import get_civil_date, latest_due
from onceward.contracts import ensure, require
from onceward.recurring.decisions.document import (
    ArchivedPassage,
    Cursor,
    Passage,
    PassageResult,
    PendingPassage,
    Schedule,
    StartInput,
)
from onceward.recurring.decisions.records import resolve_records
from onceward_spec.recurring.rule_ids import RecurringRule

NOT_STARTED = PassageResult("failed", "not-started")


def build_daily_passage(schedule: Schedule, day: int) -> Passage:
    """Return the passage of `schedule` for `day`. Its IDs are the same in every process."""
    passage_id = f"{schedule.id}.{get_civil_date(day)}"
    return Passage(passage_id, f"ses_{passage_id}", f"msg_{passage_id}", day=day)


def build_manual_passage(schedule: Schedule, request_id: str) -> Passage:
    """Return the passage of `schedule` for the Run now request `request_id`."""
    # The revision keeps the IDs unique if `request_id` is reused after its record is evicted.
    passage_id = f"{schedule.id}.{request_id}.{schedule.revision}"
    return Passage(passage_id, f"ses_{passage_id}", f"msg_{passage_id}", request=request_id)


@ensure(lambda result, day, last_daily: not result or last_daily != day, RecurringRule.ONCE_PER_DAY)
@ensure(
    lambda result, day, last_daily: not result or last_daily is None or last_daily <= day,
    RecurringRule.ROLLBACK,
)
def is_new_day(day: int, last_daily: int | None) -> bool:
    """Return whether `day` is later than `last_daily`, the latest day that has had a passage."""
    return last_daily is None or day > last_daily


@ensure(
    lambda result, schedule, now_ms: (
        result is None or result == latest_due(schedule.plan.clock, now_ms).day
    ),
    RecurringRule.NO_BACKLOG,
)
def get_due_day(schedule: Schedule, now_ms: int) -> int | None:
    """Return the day for which `schedule` may start a passage at `now_ms`, or None.

    Only the latest due day qualifies, and only if it is new and was not due before creation.
    """
    due = latest_due(schedule.plan.clock, now_ms)
    if due.at >= schedule.setup.created_at and is_new_day(due.day, schedule.last_daily):
        return due.day
    return None


@ensure(
    lambda result, schedule: schedule.state == "running" or result is schedule,
    RecurringRule.PAUSE_HOLDS,
)
@ensure(
    lambda result, schedule: schedule.pending is None or result is schedule,
    RecurringRule.NO_OVERLAP,
)
def reserve_daily_passage(schedule: Schedule, now_ms: int) -> Schedule:
    """Return `schedule` with a passage reserved for the day that is due at `now_ms`, if any.

    Nothing is reserved unless the schedule is running and has no pending passage.
    """
    if schedule.state != "running" or schedule.pending is not None:
        return schedule
    day = get_due_day(schedule, now_ms)
    if day is None:
        return schedule
    return replace(schedule, pending=PendingPassage(build_daily_passage(schedule, day)))


def get_pending_passage(schedule: Schedule, passage: Passage) -> PendingPassage | None:
    """Return the progress of `passage` if it is pending in `schedule`, and None otherwise."""
    pending = schedule.pending
    return pending if pending is not None and pending.passage.id == passage.id else None


@ensure(lambda result, pending: not (result and pending.withdrawn), RecurringRule.PAUSE_HOLDS)
@ensure(
    lambda result, pending: not result or pending.stage == "reserved", RecurringRule.ONE_MESSAGE
)
def may_dispatch(pending: PendingPassage) -> bool:
    """Return whether the start message of `pending` may be sent to the runtime."""
    return pending.stage == "reserved" and not pending.withdrawn


def freeze_input(schedule: Schedule, passage: Passage, start_input: StartInput) -> Schedule:
    """Return `schedule` with `start_input` stored for `passage`, unless it has an input already."""
    pending = get_pending_passage(schedule, passage)
    if pending is None or pending.input is not None or not may_dispatch(pending):
        return schedule
    return replace(schedule, pending=replace(pending, input=start_input))


@require(
    lambda schedule, passage: (
        get_pending_passage(schedule, passage) is None or schedule.pending.input is not None
    ),
    "the input was stored before it was sent",
)
def record_admission(schedule: Schedule, passage: Passage) -> Schedule:
    """Return `schedule` with `passage` admitted, which also resolves its Run now."""
    pending = get_pending_passage(schedule, passage)
    if pending is None or pending.stage != "reserved":
        return schedule
    # The text will never be sent again, so only the cursors are kept.
    cursors_only = StartInput("", pending.input.cursors if pending.input else ())
    return replace(
        schedule,
        pending=replace(pending, stage="admitted", input=cursors_only),
        controls=resolve_records("admission", schedule.controls),
    )


@require(
    lambda schedule, passage: (
        get_pending_passage(schedule, passage) is None or schedule.pending.stage != "reserved"
    ),
    "the admission of passage is recorded",
)
def set_stage(
    schedule: Schedule, passage: Passage, stage: Literal["admitted", "settling"]
) -> Schedule:
    """Return `schedule` with the admitted `passage` at `stage`."""
    pending = get_pending_passage(schedule, passage)
    if pending is None or pending.stage == stage:
        return schedule
    return replace(schedule, pending=replace(pending, stage=stage))


@require(lambda unsent: unsent.stage == "reserved", RecurringRule.NOT_STARTED)
@require(lambda max_history_length: max_history_length > 0, "the history can hold a result")
def archive_as_not_started(
    schedule: Schedule, unsent: PendingPassage, max_history_length: int
) -> Schedule:
    """Return `schedule` with the passage of `unsent` archived as not started.

    `unsent` is its progress when the caller found that it was not admitted. If the stored progress
    differs, another task may have sent it since, and nothing changes.
    """
    if schedule.pending != unsent:
        return schedule
    return archive_passage(schedule, unsent.passage, NOT_STARTED, max_history_length)


@require(lambda max_history_length: max_history_length > 0, "the history can hold a result")
@ensure(
    lambda result, schedule, passage_result: (
        passage_result.outcome == "completed" or result.cursors == schedule.cursors
    ),
    RecurringRule.COMPLETED_ONLY_CURSORS,
)
@ensure(
    lambda result, schedule, passage: (
        result is schedule
        or (
            result.pending is None
            and result.history[-1].passage == passage
            and (passage.day is None or result.last_daily == passage.day)
        )
    ),
    RecurringRule.ATOMIC_ARCHIVE,
)
@ensure(
    lambda result, schedule, passage: (
        passage.day is not None or result.last_daily == schedule.last_daily
    ),
    RecurringRule.RUN_NOW,
)
@ensure(
    lambda result, schedule, max_history_length: (
        result is schedule or len(result.history) <= max_history_length
    ),
    RecurringRule.HISTORY_BOUND,
)
def archive_passage(
    schedule: Schedule, passage: Passage, passage_result: PassageResult, max_history_length: int
) -> Schedule:
    """Return `schedule` with `passage` moved to the history with `passage_result`.

    The same change records a daily passage's day in `last_daily`, and advances the cursors if the
    passage completed. The history keeps its newest `max_history_length` entries.
    """
    pending = get_pending_passage(schedule, passage)
    if pending is None:
        return schedule
    cursors = schedule.cursors
    if passage_result.outcome == "completed" and pending.input is not None:
        cursors = advance_cursors(cursors, pending.input.cursors)
    history = (*schedule.history, ArchivedPassage(passage, passage_result))
    return replace(
        schedule,
        pending=None,
        last_daily=schedule.last_daily if passage.day is None else passage.day,
        history=history[-max_history_length:],
        cursors=cursors,
        controls=resolve_records("archive", schedule.controls),
    )


def advance_cursors(
    cursors: tuple[Cursor, ...], new_cursors: tuple[Cursor, ...]
) -> tuple[Cursor, ...]:
    """Return `cursors`, with each of `new_cursors` replacing its conversation's and moved last.

    The cursor of a conversation that is no longer watched is kept, in case it is watched again.
    """
    advanced_ids = {cursor.conversation for cursor in new_cursors}
    unchanged = tuple(cursor for cursor in cursors if cursor.conversation not in advanced_ids)
    return unchanged + new_cursors
