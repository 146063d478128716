"""Checks the answers for a daily schedule, each by itself and then against the earlier ones.

In a gap or a fold more than one instant conforms, so one answer says little. The comparison shows
whether the implementation gives a day two instants, or an instant that depends on when it is asked.
"""

from typing import NamedTuple, Protocol

from onceward_properties.clock.scenario import ClockSetup
from onceward_properties.oracle.calendar import (
    DueWindow,
    format_day,
    format_local_time,
    get_due_window,
    get_first_day_after,
    get_following_day,
)
from onceward_properties.oracle.results import CheckResults
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import HOUR_MS

# No fold is longer than this, so a query that is this much later is about another day or slot.
MAX_FOLD_MS = 3 * HOUR_MS
_SEARCH_RADIUS_DAYS = 3


class ClockTarget(Protocol):
    """The implementation under test. Its methods are `clock.next` and `clock.offset`."""

    def query_next_due(self, time: str, zone: str, after: int) -> int:
        """Return the first instant later than `after` at which `time` is due in `zone`."""

    def query_offset(self, zone: str, at: int) -> int | None:
        """Return the UTC offset of `zone` at the instant `at`, or None if it is not known."""


class ClockExchange(NamedTuple):
    """A query for the first due instant later than `after`, and its answer `at`."""

    after: int
    at: int


def check_answer_is_later(results: CheckResults, exchange: ClockExchange) -> None:
    """Check that `exchange` has an answer that is later than its query."""
    message = "not later than the instant asked about"
    results.check_rule(RecurringRule.NEXT_IS_LATER, exchange.at > exchange.after, message)


def check_window_choice(
    results: CheckResults, zone: str, exchange: ClockExchange, window: DueWindow
) -> None:
    """Compare the answer of `exchange` with the reference's, if `window` leaves a choice."""
    if window.kind != "plain" and exchange.after < window.first:
        rule = RecurringRule.GAP_FIRST_INSTANT if window.kind == "gap" else RecurringRule.FOLD_FIRST
        message = f"the reference answers {format_local_time(zone, window.first)}"
        results.check_rule(rule, exchange.at == window.first, message)


class ClockMonitor:
    """Checks the exchanges about the daily schedule in `setup`, and fills `results`."""

    def __init__(self, setup: ClockSetup) -> None:
        assert setup.time is not None
        self.results = CheckResults()
        self._time, self._zone = setup.time, setup.zone
        self._exchanges_with_days: list[tuple[ClockExchange, int]] = []

    def check_exchange(self, exchange: ClockExchange) -> None:
        """Check that the answer of `exchange` is a due instant of the next day."""
        results = self.results
        check_answer_is_later(results, exchange)
        expected_day, expected_window = get_first_day_after(self._time, self._zone, exchange.after)
        expectation = f"expected {format_local_time(self._zone, expected_window.first)}"
        results.reached[RecurringRule.CIVIL_TIME] += 1
        match self._find_day_due_at(exchange.at, expected_day):
            case None if get_due_window(self._time, self._zone, expected_day - 1) is None:
                message = f"{format_day(expected_day - 1)} does not exist there; {expectation}"
                results.record_violation(RecurringRule.CIVIL_TIME, message, "missing-day")
            case None:
                results.record_violation(RecurringRule.CIVIL_TIME, expectation, "wrong-time")
            case day, _ if day > expected_day:
                message = f"{format_day(expected_day)} is skipped; {expectation}"
                results.record_violation(RecurringRule.CIVIL_TIME, message, "day-skipped")
            case day, window:
                for earlier_exchange, earlier_day in self._exchanges_with_days:
                    self._compare_exchanges(earlier_exchange, earlier_day, exchange, day)
                    self._compare_exchanges(exchange, day, earlier_exchange, earlier_day)
                self._exchanges_with_days.append((exchange, day))
                check_window_choice(results, self._zone, exchange, window)

    def _find_day_due_at(self, at: int, nearby_day: int) -> tuple[int, DueWindow] | None:
        day = nearby_day - _SEARCH_RADIUS_DAYS
        for _ in range(2 * _SEARCH_RADIUS_DAYS):
            day, window = get_following_day(self._time, self._zone, day)
            if window.allows(at):
                return day, window
        return None

    def _compare_exchanges(
        self, exchange: ClockExchange, day: int, other: ClockExchange, other_day: int
    ) -> None:
        """Check that `other` agrees that the answer of `exchange` is the one instant of `day`."""
        if other.after < exchange.at < other.at:
            due_time = format_local_time(self._zone, exchange.at)
            message = f"{format_day(day)} is due at {due_time} or not, by when it is asked"
            self.results.record_violation(RecurringRule.CIVIL_TIME, message, "unstable")
        elif exchange.at <= other.after < exchange.at + MAX_FOLD_MS:
            message = f"a second time for {format_day(day)}; expected the next day"
            self.results.check_rule(RecurringRule.ONCE_PER_DAY, day != other_day, message)
