"""The slots of one job, in the order of their instants."""

from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from onceward_properties.oracle.calendar import DueWindow, get_offset_ms
from onceward_properties.oracle.slots import Slot, parse_cron
from onceward_spec.zones import HOUR_MS, MINUTE_MS

# A run is on time if it starts within this long of its due instant.
TOLERANCE_MS = MINUTE_MS
_MAX_FOLD_MS = 3 * HOUR_MS


class Timetable:
    """The slots of the expression `cron` in `zone`.

    With a wildcard hour, each occurrence of a repeated wall time is an optional slot of its own.
    """

    def __init__(self, cron: str, zone: str) -> None:
        self._schedule = parse_cron(cron, zone)

    def get_slots_between(self, after: int, until: int) -> list[Slot]:
        """Return the slots whose window opens later than the instant `after`, and by `until`."""
        slots = self._schedule.iter_slots_after(after - _MAX_FOLD_MS)
        occurrences = _split_folds(takewhile(lambda slot: slot.window.first <= until, slots))
        selected = (slot for slot in occurrences if after < slot.window.first <= until)
        return sorted(selected, key=lambda slot: slot.window.first)

    def get_next_slot(self, after: int) -> Slot:
        """Return the first slot whose window opens later than the instant `after`."""
        until = next(self._schedule.iter_slots_after(after)).window.first
        return self.get_slots_between(after, until)[0]

    def get_latest_slot(self, until: int) -> Slot:
        """Return the last slot whose window has opened by the instant `until`."""
        after = next(self._schedule.iter_slots_before(until)).window.first - 1
        return self.get_slots_between(after, until)[-1]

    def get_open_slots(self, at: int) -> list[Slot]:
        """Return the slots for which a run at the instant `at` is not late."""
        slots = self.get_slots_between(at - _MAX_FOLD_MS, at)
        return [slot for slot in slots if at <= slot.window.last + TOLERANCE_MS]

    def get_earlier_slots(self, slot: Slot, count: int) -> list[Slot]:
        """Return up to `count` required slots that open before `slot`, latest first."""
        slots = self._schedule.iter_slots_before(slot.window.first - 1)
        return list(islice((each for each in slots if not each.is_optional), count))

    def get_probe_instants(self, slot: Slot) -> set[int]:
        """Return an instant before `slot`, each one at which it may be due, and one after it."""
        first, last, kind = slot.window
        instants = {first - MINUTE_MS, first, last, last + TOLERANCE_MS}
        if kind == "gap":  # The wall time, shifted by the length of the gap.
            instants.add(slot.wall_ms - get_offset_ms(self._schedule.zone, first - 1))
        return instants


def _split_folds(slots: Iterable[Slot]) -> Iterator[Slot]:
    for slot in slots:
        if slot.is_optional and slot.window.kind == "fold":
            for at in (slot.window.first, slot.window.last):
                yield slot._replace(window=DueWindow(at, at, "fold"))
        else:
            yield slot
