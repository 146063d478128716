"""Small schedule documents for the unit tests of the recurring decisions."""

from dataclasses import replace
from datetime import date

from onceward.clock import get_day_number
from onceward.recurring.decisions.document import (
    EditableSettings,
    FrozenSettings,
    Passage,
    PendingPassage,
    Schedule,
    StartInput,
)
from support import parse_instant


def get_june_day(day_of_month):
    """Return the day number of `day_of_month` in June 2018."""
    return get_day_number(date(2018, 6, day_of_month))


def build_schedule(**changes):
    """Return a schedule for 07:00 UTC, created on 2018-06-04 at noon, with `changes` applied."""
    created_at = parse_instant("2018-06-04T12:00Z")
    frozen = FrozenSettings("create", created_at, (("coordinator", "planner"),), "native", "custom")
    editable = EditableSettings("Digest", "Summarise.", "07:00", "UTC", ("chat",))
    return replace(Schedule("alpha", frozen, editable), **changes)


DAILY_PASSAGE = Passage("daily", "session", "message", day=get_june_day(5))
MANUAL_PASSAGE = Passage("manual", "session", "message", request="run-1")
EMPTY_INPUT = StartInput("", ())
RESERVED = PendingPassage(DAILY_PASSAGE)
ADMITTED = PendingPassage(DAILY_PASSAGE, "admitted", EMPTY_INPUT)
WITHDRAWN = replace(ADMITTED, withdrawn=True)
