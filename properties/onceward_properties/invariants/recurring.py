"""The six core invariants of a recurring schedule.

| Invariant              | Predicate                | Rule                     |
|------------------------|--------------------------|--------------------------|
| No duplicate passage   | `find_duplicate_passage` | `once-per-day`           |
| No backlog             | `find_backlog_passage`   | `no-backlog`             |
| Rollback               | `find_rollback_repeat`   | `rollback`               |
| DST                    | `find_civil_time_error`  | `civil-time`             |
| CAS non-overwrite      | `find_overwrite`         | `cas-non-overwrite`      |
| Completed-only cursors | `find_cursor_error`      | `completed-only-cursors` |

Each predicate returns None if its invariant holds, and otherwise describes a counterexample.
"""

from collections.abc import Iterable
from itertools import combinations

from onceward_properties.invariants.recurring_history import (
    DailyStart,
    DocumentTransition,
    DocumentVersion,
    IdlePoint,
    ScheduleHistory,
)
from onceward_properties.oracle.calendar import (
    DueWindow,
    format_day,
    format_local_time,
    get_due_window,
    get_first_day_after,
    get_following_day,
)
from onceward_spec.recurring.commands import ClockSetting
from onceward_spec.zones import DAY_MS, MINUTE_MS

# The calendar is not evaluated for a day or an instant that is further than this from the present.
MAX_CALENDAR_DISTANCE_DAYS = 10_000


def find_duplicate_passage(history: ScheduleHistory) -> str | None:
    """No duplicate passage: in `history`, nothing starts twice.

    A civil day gets at most one passage, a Run now request gets at most one passage, and a
    passage gets at most one start message.
    """
    for day in _get_duplicates(start.day for start in history.daily_starts):
        return f"{format_day(day)} started a second time"
    for request in _get_duplicates(history.manual_starts):
        return f"the Run now request {request} started a second time"
    for passage in _get_duplicates(history.admissions):
        return f"the runtime admitted a second start message for {passage}"
    return None


def find_backlog_passage(history: ScheduleHistory) -> str | None:
    """No backlog: in `history`, a day never starts once a later day is due or has started."""
    for earlier, later in combinations(history.daily_starts, 2):
        if later.day < earlier.day:
            return f"{format_day(later.day)} started after {format_day(earlier.day)}"
    for start in filter(_is_near_present, history.daily_starts):
        next_days = [get_following_day(clock.time, clock.zone, start.day) for clock in start.clocks]
        if all(window.last <= start.min_wall_ms for _, window in next_days):
            return f"{format_day(start.day)} started although a later day was already due"
    return None


def find_rollback_repeat(history: ScheduleHistory) -> str | None:
    """Rollback: in `history`, a day that starts after the clock is set back is a new day.

    It is later than every day that started before the clock was set back.
    """
    for earlier, later in combinations(history.daily_starts, 2):
        if later.rollback_count > earlier.rollback_count and later.day <= earlier.day:
            return (
                f"{format_day(later.day)} started after the clock was set back, "
                f"although {format_day(earlier.day)} had already started"
            )
    return None


def find_civil_time_error(history: ScheduleHistory) -> str | None:
    """DST: in `history`, days start by the zone's wall clock, also when its offset changes.

    A day starts only if it exists in the zone and its time has been reached. An idle, running
    schedule does not miss a day on which the offset changes.
    """
    for start in history.daily_starts:
        date = format_day(start.day)
        if not _is_near_present(start):
            return f"{date} started, which is decades from the present"
        windows = [get_due_window(clock.time, clock.zone, start.day) for clock in start.clocks]
        due_ms = min((window.first for window in windows if window), default=None)
        if due_ms is None:
            return f"{date} started, although the zone skipped that day"
        if due_ms > start.max_wall_ms:
            return f"{date} started before {format_local_time(start.clocks[0].zone, due_ms)}"
    for point in history.idle_points:
        if overdue := get_overdue_day(point):
            day, window = overdue
            if window.first > point.on_time_since_ms and _has_offset_change(point.clock, day):
                due_text = format_local_time(point.clock.zone, window.first)
                return f"{format_day(day)} did not start, although it was due at {due_text}"
    return None


def find_overwrite(history: ScheduleHistory) -> str | None:
    """CAS non-overwrite: in `history`, no write replaces a change that its writer did not read.

    A write is accepted only at its expected revision, and each revision accepts one write. The
    desired state and the title are those of the last write. No passage or result is lost.
    """
    for transition in history.transitions:
        before, after = transition.before, transition.after
        if after is None:
            return "the schedule no longer exists"
        accepted = {write.request: write for write in transition.writes if write.is_acknowledged}
        for write in accepted.values():
            if not before.revision <= write.expected_revision <= after.revision:
                return (
                    f"{write.action} expected revision {write.expected_revision}, "
                    f"and was accepted at revision {before.revision}"
                )
        for revision in _get_duplicates(write.expected_revision for write in accepted.values()):
            return f"two requests that expected revision {revision} were both accepted"
        if lost_update := find_lost_update(transition) or find_lost_passage(before, after):
            return lost_update
        if transition.has_rewritten_result:
            return "a result was removed from the history, or changed"
    return None


def find_cursor_error(history: ScheduleHistory) -> str | None:
    """Completed-only cursors: in `history`, a cursor advances when a passage completes, only then.

    Each start message continues a conversation, with no gap, from where the last completed
    passage stopped. The cursor itself is not visible, so its possible range is tracked.
    """
    cursor_ranges: dict[str, tuple[int, int]] = {}
    for watched in history.watched_inputs:
        min_cursor, max_cursor = cursor_ranges.get(watched.conversation, (0, 0))
        indexes, subject = watched.message_indexes, f"{watched.passage} in {watched.conversation}"
        first_index = indexes[0] if indexes else max(watched.available_count, min_cursor)
        if indexes != tuple(range(first_index, first_index + len(indexes))):
            return f"{subject} skips messages: it receives those at indexes {indexes}"
        if first_index < min_cursor:
            return f"{subject} receives message {first_index + 1}, which was already processed"
        if first_index > max_cursor:
            return f"{subject} lacks message {max_cursor + 1}, which no completed passage received"
        if indexes:
            min_cursor = max_cursor = first_index
        if watched.is_completed:
            min_cursor += len(indexes)
            max_cursor = max(max_cursor, min_cursor, watched.skippable_count)
        cursor_ranges[watched.conversation] = min_cursor, max_cursor
    return None


def find_lost_update(transition: DocumentTransition) -> str | None:
    """Describe a desired state or title after `transition` that its writes cannot explain.

    Revisions order the writes. The value is that of the last acknowledged write, or of any
    unacknowledged write after it. With no acknowledged write, it may also be unchanged.
    """
    before, after = transition.before, transition.after
    if after is None:
        return None
    for field in ("desired_state", "title"):
        if not transition.writes and getattr(before, field) == getattr(after, field):
            continue
        writes = [
            write
            for write in transition.writes
            if getattr(write, field) is not None
            and before.revision <= write.expected_revision <= after.revision
        ]
        acknowledged = [write.expected_revision for write in writes if write.is_acknowledged]
        last_revision = max(acknowledged, default=before.revision)
        possible = {getattr(w, field) for w in writes if w.expected_revision >= last_revision}
        if not acknowledged:
            possible.add(getattr(before, field))
        if (actual := getattr(after, field)) not in possible:
            expected = " or ".join(map(repr, sorted(possible)))
            return f"the {field.replace('_', ' ')} is {actual!r}; expected {expected}"
    return None


def find_lost_passage(before: DocumentVersion, after: DocumentVersion) -> str | None:
    """Describe a passage that is pending in `before`, and neither pending nor archived in `after`.

    If `after` holds only new results, the passage may have been archived and already evicted.
    """
    passage = before.pending_passage
    if passage in (None, after.pending_passage, *after.archived_passages):
        return None
    if has_history_overflowed(before.archived_passages, after.archived_passages):
        return None
    return f"{passage} is neither pending nor in the history"


def has_history_overflowed(old_passages: tuple[str, ...], new_passages: tuple[str, ...]) -> bool:
    """Return whether a result can have come and gone between `old_passages` and `new_passages`."""
    min_length = 1 if old_passages else 3  # The smallest history limit that a scenario uses is 3.
    return len(new_passages) >= min_length and set(old_passages).isdisjoint(new_passages)


def get_overdue_day(point: IdlePoint) -> tuple[int, DueWindow] | None:
    """Return the latest day due at `point` and its window, if it is over a minute late to start."""
    time, zone = point.clock.time, point.clock.zone
    day, window = get_first_day_after(time, zone, point.now_ms - 3 * DAY_MS)
    while (following := get_following_day(time, zone, day))[1].first <= point.now_ms:
        day, window = following
    has_started = point.newest_day is not None and day <= point.newest_day
    return None if has_started or window.last > point.now_ms - MINUTE_MS else (day, window)


def _has_offset_change(clock: ClockSetting, day: int) -> bool:
    """Return whether `day` is due in a gap or a fold, or not 24 hours after the previous day."""
    window = get_due_window(clock.time, clock.zone, day)
    previous = get_due_window(clock.time, clock.zone, day - 1)
    if window is None or previous is None:
        return True
    return window.kind != "plain" or window.first - previous.first != DAY_MS


def _is_near_present(start: DailyStart) -> bool:
    return abs(start.day - start.max_wall_ms // DAY_MS) <= MAX_CALENDAR_DISTANCE_DAYS


def _get_duplicates[T](values: Iterable[T]) -> list[T]:
    """Return each of `values` that equals an earlier one."""
    seen, duplicates = set(), []
    for value in values:
        if value in seen:
            duplicates.append(value)
        seen.add(value)
    return duplicates
