"""Checks the answers for a cron schedule.

An answer must be an instant of some slot, and must not pass over a slot that is required. A slot
at a fixed hour is then compared with the earlier answers, as a civil day is. With a wildcard hour,
any instant inside a gap or a fold conforms, and only the implementation's choice is reported.
"""

from itertools import takewhile

from onceward_properties.clock.monitor import (
    MAX_FOLD_MS,
    ClockExchange,
    check_answer_is_later,
    check_window_choice,
)
from onceward_properties.oracle.calendar import (
    format_day,
    format_local_time,
    format_time_of_day,
    get_transitions,
)
from onceward_properties.oracle.results import CheckResults
from onceward_properties.oracle.slots import CronSchedule, Slot
from onceward_spec.scheduler.rule_ids import SchedulerRule
from onceward_spec.zones import DAY_MS


class CronMonitor:
    """Checks the exchanges about `schedule`, and fills `results`."""

    def __init__(self, schedule: CronSchedule) -> None:
        self.results = CheckResults()
        self._schedule, self._zone = schedule, schedule.zone
        self._exchanges_with_slots: list[tuple[ClockExchange, Slot]] = []

    def check_exchange(self, exchange: ClockExchange) -> None:
        """Check that the answer of `exchange` is a due instant of the next slot."""
        results = self.results
        check_answer_is_later(results, exchange)
        if results.has_violation:
            return
        results.reached[SchedulerRule.SLOT_TIME] += 1
        later_slots = self._schedule.iter_slots_after(exchange.after)
        required_slot = next(slot for slot in later_slots if not slot.is_optional)
        expectation = f"expected {format_local_time(self._zone, required_slot.window.first)}"
        if exchange.at > required_slot.window.last:
            message = f"{_format_slot(required_slot)} is skipped; {expectation}"
            variant = f"slot-skipped-{required_slot.window.kind}"
            results.record_violation(SchedulerRule.SLOT_TIME, message, variant)
            return
        slot = self._find_slot_due_at(exchange.at)
        if slot and not slot.is_optional:
            self._check_fixed_slot(exchange, slot)
        elif not (self._schedule.has_wildcard_hour and self._is_in_gap_or_fold(exchange.at)):
            message = f"the expression has no slot then; {expectation}"
            results.record_violation(SchedulerRule.SLOT_TIME, message, "wrong-time")
        if self._schedule.has_wildcard_hour:
            self._check_wildcard_choices(exchange, slot)

    def _get_slots_near(self, start: int, end: int) -> list[Slot]:
        """Return the slots whose window may include an instant from `start` to `end`."""
        slots = self._schedule.iter_slots_before(end)
        return list(takewhile(lambda slot: slot.window.first > start - MAX_FOLD_MS, slots))

    def _find_slot_due_at(self, at: int) -> Slot | None:
        """Return a slot that may be due at `at`, preferring one outside any gap or fold."""
        slots = [slot for slot in self._get_slots_near(at, at) if slot.window.allows(at)]
        return min(slots, key=lambda slot: slot.window.kind != "plain", default=None)

    def _is_in_gap_or_fold(self, at: int) -> bool:
        for transition in get_transitions(self._zone, at - MAX_FOLD_MS, at + MAX_FOLD_MS):
            shift_ms = transition.new_offset_ms - transition.old_offset_ms
            if transition.at + min(shift_ms, 0) <= at <= transition.at + abs(shift_ms):
                return True
        return False

    def _check_fixed_slot(self, exchange: ClockExchange, slot: Slot) -> None:
        """Compare `exchange`, whose answer is an instant of `slot`, with each earlier one."""
        for earlier_exchange, earlier_slot in self._exchanges_with_slots:
            self._compare_exchanges(earlier_exchange, earlier_slot, exchange, slot)
            self._compare_exchanges(exchange, slot, earlier_exchange, earlier_slot)
        self._exchanges_with_slots.append((exchange, slot))
        check_window_choice(self.results, self._zone, exchange, slot.window)

    def _compare_exchanges(
        self, exchange: ClockExchange, slot: Slot, other: ClockExchange, other_slot: Slot
    ) -> None:
        """Check that `other` agrees that the answer of `exchange` is the one instant of `slot`."""
        if other.after < exchange.at < other.at:
            due_time = format_local_time(self._zone, exchange.at)
            message = f"{_format_slot(slot)} is due at {due_time} or not, by when it is asked"
            self.results.record_violation(SchedulerRule.SLOT_TIME, message, "unstable")
        elif exchange.at <= other.after < exchange.at + MAX_FOLD_MS:
            self.results.reached[SchedulerRule.ONCE_PER_SLOT] += 1
            if slot == other_slot:
                message = f"a second time for {_format_slot(slot)}; expected the next slot"
                self.results.record_violation(SchedulerRule.ONCE_PER_SLOT, message)

    def _check_wildcard_choices(self, exchange: ClockExchange, answered_slot: Slot | None) -> None:
        """Report whether `exchange` skips the slots in a gap, and repeats those in a fold."""
        after, at = exchange
        for slot in self._get_slots_near(after, at):
            first, last, kind = slot.window
            if kind == "gap" and after < first:
                is_skipped = answered_slot is not None and answered_slot.window.kind != "gap"
                message = "it is due for a wall time that does not occur"
                self.results.check_rule(SchedulerRule.WILDCARD_SKIPS_GAP, is_skipped, message)
            elif kind == "fold":
                for occurrence in (first, last):
                    if after < occurrence <= at:
                        message = f"it skips {format_local_time(self._zone, occurrence)}"
                        rule = SchedulerRule.WILDCARD_REPEATS_FOLD
                        self.results.check_rule(rule, at == occurrence, message)


def _format_slot(slot: Slot) -> str:
    return f"the slot {format_day(slot.wall_ms // DAY_MS)} {format_time_of_day(slot.wall_ms)}"
