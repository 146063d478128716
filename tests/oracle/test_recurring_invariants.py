"""Each recurring invariant, on constructed histories that satisfy it and that violate it."""

import pytest

from onceward_properties.invariants import recurring as invariants
from onceward_properties.invariants.recurring_history import (
    DailyStart,
    DocumentTransition,
    DocumentVersion,
    GuardedWrite,
    IdlePoint,
    ScheduleHistory,
    WatchedInput,
)
from onceward_properties.oracle.calendar import parse_day
from onceward_spec.recurring.commands import ClockSetting
from support import parse_instant

UTC_0700 = ClockSetting("07:00", "UTC")
NEW_YORK_0130 = ClockSetting("01:30", "America/New_York")
NEW_YORK_0230 = ClockSetting("02:30", "America/New_York")
NEW_YORK_0700 = ClockSetting("07:00", "America/New_York")


def build_start(day, at=None, clocks=(UTC_0700,), rollback_count=0, until=None):
    """Return a start of `day` between the instants `at` and `until`, by default at 07:00 UTC."""
    min_wall_ms = parse_instant(at or f"{day}T07:00Z")
    max_wall_ms = parse_instant(until) if until else min_wall_ms
    return DailyStart(parse_day(day), clocks, min_wall_ms, max_wall_ms, rollback_count)


def build_starts(*starts):
    """Return a history of `starts`, each of which is a `DailyStart` or a day."""
    starts = (build_start(start) if isinstance(start, str) else start for start in starts)
    return ScheduleHistory(daily_starts=tuple(starts))


def build_idle_history(now, clock, newest_day, running_since="2024-01-01T00:00Z"):
    point = IdlePoint(
        parse_instant(now), clock, parse_instant(running_since), parse_day(newest_day)
    )
    return ScheduleHistory(idle_points=(point,))


def parametrize_cases(cases):
    """Parametrize a test by `cases`: name -> (history, a part of the violation or None)."""
    return pytest.mark.parametrize(("history", "expected"), cases.values(), ids=cases)


def assert_violation(violation, expected):
    if expected is None:
        assert violation is None
    else:
        assert expected in (violation or "")


@parametrize_cases(
    {
        "empty": (ScheduleHistory(), None),
        "consecutive days": (build_starts("2024-06-01", "2024-06-02"), None),
        "same day twice": (build_starts("2024-06-01", "2024-06-01"), "2024-06-01 started a second"),
        "same day with another between": (
            build_starts("2024-06-01", "2024-06-02", "2024-06-01"),
            "2024-06-01 started a second",
        ),
        "two Run now requests": (ScheduleHistory(manual_starts=("a", "b")), None),
        "one Run now twice": (ScheduleHistory(manual_starts=("a", "b", "a")), "request a started"),
        "one message each": (ScheduleHistory(admissions=("a", "b")), None),
        "two messages": (ScheduleHistory(admissions=("a", "a")), "second start message for a"),
    }
)
def test_find_duplicate_passage(history, expected):
    assert_violation(invariants.find_duplicate_passage(history), expected)


@parametrize_cases(
    {
        "missed days are skipped": (build_starts("2024-06-01", "2024-06-09"), None),
        "1 ms before the next day is due": (
            build_starts(build_start("2024-06-01", "2024-06-02T06:59:59.999Z")),
            None,
        ),
        "as the next day is due": (
            build_starts(build_start("2024-06-01", "2024-06-02T07:00Z")),
            "a later day was already due",
        ),
        "the next day became due during the start": (
            build_starts(build_start("2024-06-01", "2024-06-02T06:00Z", until="2024-06-02T08:00Z")),
            None,
        ),
        "an edit may have postponed the next day": (
            build_starts(
                build_start(
                    "2024-06-01", "2024-06-02T08:00Z", (UTC_0700, ClockSetting("09:00", "UTC"))
                )
            ),
            None,
        ),
        "days out of order": (build_starts("2024-06-02", "2024-06-01"), "after 2024-06-02"),
    }
)
def test_find_backlog_passage(history, expected):
    assert_violation(invariants.find_backlog_passage(history), expected)


@parametrize_cases(
    {
        "a later day": (
            build_starts("2024-06-05", build_start("2024-06-06", rollback_count=1)),
            None,
        ),
        "the same day": (
            build_starts("2024-06-05", build_start("2024-06-05", rollback_count=1)),
            "2024-06-05 started after the clock was set back",
        ),
        "an earlier day that never ran": (
            build_starts("2024-06-01", "2024-06-05", build_start("2024-06-03", rollback_count=2)),
            "although 2024-06-05 had already started",
        ),
        "a repeat with no rollback is another invariant": (
            build_starts("2024-06-05", "2024-06-05"),
            None,
        ),
    }
)
def test_find_rollback_repeat(history, expected):
    assert_violation(invariants.find_rollback_repeat(history), expected)


# In New York, 02:00 to 03:00 is skipped on 2024-03-10 (07:00 UTC), and 01:00 to 02:00 is repeated
# on 2024-11-03 (from 05:00 UTC).
@parametrize_cases(
    {
        "on time": (build_starts("2024-06-01"), None),
        "1 ms early": (
            build_starts(build_start("2024-06-01", "2024-06-01T06:59:59.999Z")),
            "started before",
        ),
        "at the end of a gap": (
            build_starts(build_start("2024-03-10", "2024-03-10T07:00Z", (NEW_YORK_0230,))),
            None,
        ),
        "before a gap": (
            build_starts(build_start("2024-03-10", "2024-03-10T06:30Z", (NEW_YORK_0230,))),
            "started before",
        ),
        "first occurrence in a fold": (
            build_starts(build_start("2024-11-03", "2024-11-03T05:30Z", (NEW_YORK_0130,))),
            None,
        ),
        "24 hours after the previous day, on a 25-hour day": (
            build_starts(build_start("2024-11-03", "2024-11-03T11:00Z", (NEW_YORK_0700,))),
            "started before",
        ),
        "a day that the zone skipped": (
            build_starts(
                build_start("2011-12-30", clocks=(ClockSetting("07:00", "Pacific/Apia"),))
            ),
            "the zone skipped that day",
        ),
        "a day far outside the calendar": (
            build_starts(build_start("9999-12-31", "2024-06-01T07:00Z")),
            "decades from the present",
        ),
        "a gap day that has started": (
            build_idle_history("2024-03-10T12:00Z", NEW_YORK_0230, "2024-03-10"),
            None,
        ),
        "a gap day that is missed": (
            build_idle_history("2024-03-10T12:00Z", NEW_YORK_0230, "2024-03-09"),
            "2024-03-10 did not start",
        ),
        "a gap day that may still be shifted by an hour": (
            build_idle_history("2024-03-10T07:45Z", NEW_YORK_0230, "2024-03-09"),
            None,
        ),
        "a 23-hour day that is late": (
            build_idle_history("2024-03-10T11:30Z", NEW_YORK_0700, "2024-03-09"),
            "2024-03-10 did not start",
        ),
        "a gap day that was due while paused": (
            build_idle_history(
                "2024-03-10T12:00Z", NEW_YORK_0230, "2024-03-09", "2024-03-10T09:00Z"
            ),
            None,
        ),
        "a missed ordinary day is another rule": (
            build_idle_history("2024-06-02T12:00Z", UTC_0700, "2024-06-01"),
            None,
        ),
    }
)
def test_find_civil_time_error(history, expected):
    assert_violation(invariants.find_civil_time_error(history), expected)


RUNNING = DocumentVersion(5, "running")
PENDING = DocumentVersion(5, "running", pending_passage="b", archived_passages=("a",))
PAUSE = GuardedWrite("r1", "pause", 5, is_acknowledged=True, desired_state="paused")
UNACKNOWLEDGED_PAUSE = GuardedWrite("r1", "pause", 5, is_acknowledged=False, desired_state="paused")


def build_transition(before, after, *writes, **fields):
    return ScheduleHistory(transitions=(DocumentTransition(before, after, writes, **fields),))


@parametrize_cases(
    {
        "a Pause applies": (build_transition(RUNNING, DocumentVersion(6, "paused"), PAUSE), None),
        "a Pause is overwritten": (
            build_transition(RUNNING, DocumentVersion(7, "running"), PAUSE),
            "the desired state is 'running'; expected 'paused'",
        ),
        "an unacknowledged Pause applies": (
            build_transition(RUNNING, DocumentVersion(6, "paused"), UNACKNOWLEDGED_PAUSE),
            None,
        ),
        "an unacknowledged Pause does not apply": (
            build_transition(RUNNING, RUNNING, UNACKNOWLEDGED_PAUSE),
            None,
        ),
        "a later Resume may follow the Pause": (
            build_transition(
                RUNNING,
                DocumentVersion(7, "running"),
                PAUSE,
                GuardedWrite("r2", "resume", 6, False, "running"),
            ),
            None,
        ),
        "the state changes with no write": (
            build_transition(RUNNING, DocumentVersion(6, "paused")),
            "expected 'running'",
        ),
        "a stale revision is accepted": (
            build_transition(DocumentVersion(6, "running"), DocumentVersion(7, "paused"), PAUSE),
            "expected revision 5, and was accepted at revision 6",
        ),
        "two requests win one revision": (
            build_transition(
                RUNNING, DocumentVersion(7, "paused"), PAUSE, GuardedWrite("r2", "run-now", 5, True)
            ),
            "both accepted",
        ),
        "one request is acknowledged twice": (
            build_transition(RUNNING, DocumentVersion(6, "paused"), PAUSE, PAUSE),
            None,
        ),
        "an edit is overwritten": (
            build_transition(
                RUNNING,
                DocumentVersion(7, "running"),
                GuardedWrite("r1", "edit", 5, True, title="new"),
            ),
            "the title is ''; expected 'new'",
        ),
        "a passage is archived": (
            build_transition(PENDING, DocumentVersion(6, "running", archived_passages=("a", "b"))),
            None,
        ),
        "a pending passage is replaced": (
            build_transition(PENDING, DocumentVersion(6, "running", "", "c", ("a",))),
            "b is neither pending nor in the history",
        ),
        "a passage may have been archived and evicted": (
            build_transition(
                PENDING, DocumentVersion(9, "running", archived_passages=("c", "d", "e"))
            ),
            None,
        ),
        "a result is rewritten": (
            build_transition(PENDING, PENDING, has_rewritten_result=True),
            "a result was removed",
        ),
        "the schedule disappears": (build_transition(RUNNING, None), "no longer exists"),
    }
)
def test_find_overwrite(history, expected):
    assert_violation(invariants.find_overwrite(history), expected)


def build_inputs(*inputs):
    return ScheduleHistory(watched_inputs=inputs)


COMPLETED = WatchedInput("first", "chat", (0, 1), 2, is_completed=True)
FAILED = WatchedInput("first", "chat", (0, 1), 2)
COMPLETED_WITH_ARRIVAL = WatchedInput("first", "chat", (0, 1), 2, True, skippable_count=3)


@parametrize_cases(
    {
        "advances after completion": (
            build_inputs(COMPLETED, WatchedInput("second", "chat", (2,), 3)),
            None,
        ),
        "stays after completion": (
            build_inputs(COMPLETED, WatchedInput("second", "chat", (1, 2), 3)),
            "receives message 2, which was already processed",
        ),
        "stays after failure": (
            build_inputs(FAILED, WatchedInput("second", "chat", (0, 1, 2), 3)),
            None,
        ),
        "advances after failure": (
            build_inputs(FAILED, WatchedInput("second", "chat", (2,), 3)),
            "lacks message 1",
        ),
        "advances to the end after failure": (
            build_inputs(FAILED, WatchedInput("second", "chat", (), 2)),
            "lacks message 1",
        ),
        "nothing is new": (build_inputs(COMPLETED, WatchedInput("second", "chat", (), 2)), None),
        "nothing is certain to fit": (
            build_inputs(FAILED, WatchedInput("second", "chat", ())),
            None,
        ),
        "a gap": (build_inputs(WatchedInput("first", "chat", (0, 2), 3)), "skips messages"),
        "may skip what arrived during the passage": (
            build_inputs(COMPLETED_WITH_ARRIVAL, WatchedInput("second", "chat", (3,), 4)),
            None,
        ),
        "may not skip further": (
            build_inputs(COMPLETED_WITH_ARRIVAL, WatchedInput("second", "chat", (4,), 5)),
            "lacks message 4",
        ),
        "each conversation has its own cursor": (
            build_inputs(COMPLETED, WatchedInput("second", "other", (0,), 1)),
            None,
        ),
    }
)
def test_find_cursor_error(history, expected):
    assert_violation(invariants.find_cursor_error(history), expected)
