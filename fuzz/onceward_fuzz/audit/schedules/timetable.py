"""The slots of a schedule over the period of a log, as a sorted list of instants.

The rest of the audit refers to a slot by its index in that list, and finds it by bisection. Long
periods without a run are not listed: the timetable only records how many slots they hold.

A cron schedule has fixed slots. An interval does not say when it starts, and many schedulers start
it again after a restart, so its slots are fitted to the runs.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property, lru_cache
from itertools import accumulate, compress, count, islice, pairwise, repeat, takewhile
from operator import add, le, lt, sub

from onceward_fuzz.audit.instants import (
    DAY,
    MILLISECOND,
    MINUTE,
    ZERO,
    Instant,
    get_daily_offsets,
    get_local_time,
)
from onceward_fuzz.audit.reading.batch import UnreadableLogError
from onceward_properties.oracle.calendar import format_day, format_time_of_day, get_offset_ms
from onceward_properties.oracle.slots import CronSchedule, IntervalSchedule
from onceward_spec.zones import DAY_MS

ON_TIME = 5 * MINUTE
_MAX_LISTED_GAP_SLOTS = 5000
_MAX_LISTED_SLOTS = 4_000_000
_PHASE_SAMPLE_SIZE = 500
_LOOKUP_CHUNK_SIZE = 100


@dataclass(eq=False)
class Timetable:
    """Slots at `instants`, normally at least `min_spacing` apart.

    A run may start up to `early_tolerance` before its slot, and is late after `late_tolerance`.
    """

    instants: list[Instant]
    zone: str
    min_spacing: timedelta
    early_tolerance: timedelta
    late_tolerance: timedelta
    # The number of slots that are not listed, by the index of the slot that follows them.
    omitted_counts: dict[int, int] = field(default_factory=dict)
    # The rest describe slots in a gap or a fold, by their instant.
    optional_instants: set[Instant] = field(default_factory=set)
    window_ends: dict[Instant, Instant] = field(default_factory=dict)
    wall_times_ms: dict[Instant, int] = field(default_factory=dict)

    @property
    def is_at_most_daily(self) -> bool:
        """Whether no day has more than one slot."""
        return self.min_spacing >= DAY

    def find_slots(self, instants: Sequence[Instant]) -> list[int]:
        """Return, for each of the sorted `instants`, the latest slot that a run then may serve."""
        openings, slots = self._opening_instants, list[int]()
        for start in range(0, len(instants), _LOOKUP_CHUNK_SIZE):
            chunk = instants[start : start + _LOOKUP_CHUNK_SIZE]
            first, last = bisect_right(openings, chunk[0]), bisect_right(openings, chunk[-1])
            # Usually each run has the next slot, which is quicker to confirm than to search for.
            between = openings[first:last] if last - first == len(chunk) - 1 else []
            is_before_next = between and all(map(lt, chunk, between, strict=False))
            if is_before_next and all(map(le, between, chunk[1:], strict=True)):
                slots += range(first, last + 1)
            else:
                slots += map(bisect_right, repeat(openings), chunk, repeat(first), repeat(last))
        return slots

    def find_latest_due(self, at: Instant) -> int:
        """Return the latest slot that is due by the instant `at`."""
        return bisect_right(self.instants, at) - 1

    def get_gap_after(self, slot: int) -> timedelta:
        """Return the time from `slot` to the next one."""
        return self.instants[slot + 1] - self.instants[slot]

    def count_required(self, after_slot: int, last_slot: int) -> int:
        """Count the slots after `after_slot` up to `last_slot` inclusive that need a run."""
        if not (self.omitted_counts or self.optional_instants):
            return last_slot - after_slot
        return self._required_totals[last_slot] - self._required_totals[after_slot]

    def count_required_between(self, after_slot: int, before_slot: int) -> int:
        """Count the slots strictly between `after_slot` and `before_slot` that need a run."""
        is_required = self.instants[before_slot] not in self.optional_instants
        return self.count_required(after_slot, before_slot) - is_required

    def format_day(self, slot: int) -> str:
        """Return the date of `slot`. A slot that a gap moves past midnight keeps its own date."""
        if (wall_ms := self.wall_times_ms.get(self.instants[slot])) is not None:
            return format_day(wall_ms // DAY_MS)
        return get_local_time(self.instants[slot], self.zone).date().isoformat()

    def format_slot(self, slot: int) -> str:
        """Return the date of `slot`, with its time if a day has several slots."""
        if self.is_at_most_daily:
            return self.format_day(slot)
        if (wall_ms := self.wall_times_ms.get(self.instants[slot])) is not None:
            return f"{self.format_day(slot)} {format_time_of_day(wall_ms)}"
        local = get_local_time(self.instants[slot], self.zone)
        return local.isoformat(" ")[: 19 if self.min_spacing < MINUTE else 16]

    @cached_property
    def deadlines(self) -> list[Instant]:
        """For each slot, the instant after which its run is late."""
        deadlines = list(map(add, self.instants, repeat(self.late_tolerance)))
        for instant, window_end in self.window_ends.items():
            deadlines[self.find_latest_due(instant)] = window_end + self.late_tolerance
        return deadlines

    @cached_property
    def _opening_instants(self) -> list[Instant]:
        # The first slot is left out, so that a bisection gives the index of a slot.
        return list(map(sub, islice(self.instants, 1, None), repeat(self.early_tolerance)))

    @cached_property
    def _required_totals(self) -> list[int]:
        counts = [1] * len(self.instants)
        for instant in self.optional_instants:
            counts[self.find_latest_due(instant)] = 0
        for slot, omitted_count in self.omitted_counts.items():
            counts[slot] += omitted_count
        return list(accumulate(counts))


def build_cron_timetable(
    schedule: CronSchedule, instants: list[Instant], late_tolerance: timedelta | None = None
) -> Timetable:
    """List the slots of `schedule` around each of `instants`.

    `instants` starts with the earliest and ends with the latest. `late_tolerance` is given for an
    inferred schedule, whose times are only estimates.
    """
    slots_per_day, first_day, last_day = len(schedule.times_ms), instants[0].days, instants[-1].days
    day_ranges = [(first_day, last_day)]
    if (last_day - first_day) * slots_per_day > 10 * len(instants) + _MAX_LISTED_GAP_SLOTS:
        day_ranges = [(first_day, first_day)]
        for day in sorted({instant.days for instant in instants}):
            range_start, range_end = day_ranges[-1]
            if (day - range_end - 1) * slots_per_day > _MAX_LISTED_GAP_SLOTS:
                day_ranges.append((day, day))
            else:
                day_ranges[-1] = range_start, day
        slot_count = sum(end - start + 5 for start, end in day_ranges) * slots_per_day
        if slot_count > _MAX_LISTED_SLOTS + 10 * len(instants):
            raise UnreadableLogError(
                f"a schedule with {slots_per_day:,} slots a day has over {_MAX_LISTED_SLOTS:,} "
                "slots around its runs: audit a shorter period"
            )
    return _build_cron_timetable(schedule, tuple(day_ranges), late_tolerance)


@lru_cache(maxsize=128)
def _build_cron_timetable(
    schedule: CronSchedule,
    day_ranges: tuple[tuple[int, int], ...],
    late_tolerance: timedelta | None,
) -> Timetable:
    times = [time_ms * MILLISECOND for time_ms in schedule.times_ms]
    min_spacing = min(later - earlier for earlier, later in pairwise([*times, times[0] + DAY]))
    early_tolerance = min(late_tolerance or ON_TIME, min_spacing / 4)
    timetable = Timetable(
        [], schedule.zone, min_spacing, early_tolerance, late_tolerance or ON_TIME
    )
    next_unlisted_day: int | None = None
    for first_day, last_day in day_ranges:
        # A local day is within one of the UTC day. Two more slots on each side are the neighbours.
        start_day = min(islice(schedule.iter_days(first_day - 2, step=-1), 2), default=first_day)
        end_day = max(islice(schedule.iter_days(last_day + 2), 3), default=last_day)
        if next_unlisted_day is not None:
            start_day = max(start_day, next_unlisted_day)
            if omitted_count := schedule.count_wall_times(
                next_unlisted_day * DAY_MS, start_day * DAY_MS
            ):
                timetable.omitted_counts[len(timetable.instants)] = omitted_count
        days = list(takewhile(end_day.__ge__, schedule.iter_days(start_day)))
        timetable.instants += _list_slot_instants(schedule, days, times, timetable)
        next_unlisted_day = max(end_day + 1, start_day)
    return timetable


def _list_slot_instants(
    schedule: CronSchedule, days: list[int], times: list[timedelta], timetable: Timetable
) -> list[Instant]:
    """Return the instants of the slots on `days`, and describe irregular ones in `timetable`."""
    offsets = get_daily_offsets(schedule.zone)
    instants: list[Instant] = []
    previous_day, previous_offset, midnight = 0, None, ZERO
    for day in days:
        if (offset := offsets[day]) is None:
            instants += _resolve_transition_day(schedule, day, timetable)
        else:
            is_consecutive = day == previous_day + 1 and offset == previous_offset
            midnight = midnight + DAY if is_consecutive else timedelta(day) - offset
            for time in times:
                instants.append(midnight + time)
        previous_day, previous_offset = day, offset
    if timetable.wall_times_ms:  # A gap or a fold at midnight mixes the slots of two days.
        instants.sort()
        for instant in timetable.wall_times_ms:
            index = bisect_right(instants, instant)
            if index > 1 and instants[index - 2] == instant:
                del instants[index - 1]
    return instants


def _resolve_transition_day(
    schedule: CronSchedule, day: int, timetable: Timetable
) -> list[Instant]:
    required_instants: set[Instant] = set()
    optional_instants: set[Instant] = set()
    wall_times_ms = (day * DAY_MS + time_ms for time_ms in schedule.times_ms)
    for slot in filter(None, map(schedule.resolve_slot, wall_times_ms)):
        first, last = slot.window.first * MILLISECOND, slot.window.last * MILLISECOND
        if slot.is_optional:
            optional_instants |= {first, last} if slot.window.kind == "fold" else {first}
        elif first in required_instants and slot.window.kind == "gap":
            # A scheduler that shifts by the gap's length gives this slot an instant of its own.
            old_offset_ms = get_offset_ms(schedule.zone, slot.window.first - 1)
            optional_instants.add((slot.wall_ms - old_offset_ms) * MILLISECOND)
        else:
            required_instants.add(first)
        if slot.window.kind != "plain":
            timetable.wall_times_ms.setdefault(first, slot.wall_ms)
            timetable.window_ends[first] = last
    timetable.optional_instants |= optional_instants - required_instants
    return sorted(required_instants | optional_instants)


def build_following_timetable(
    period: timedelta, starts: list[Instant], end: Instant, zone: str, jitter: timedelta = ZERO
) -> Timetable:
    """List slots every `period` up to `end`, restarting the interval wherever `starts` do.

    A run is a slot's instant if it is one period, within `jitter`, after the previous run or if the
    next run is whole periods after it. Any other run is late or a duplicate in the current slot.
    """
    tolerance = _get_interval_tolerance(period)
    min_gap, max_gap = period - tolerance - jitter, period + tolerance + jitter
    gaps = [*map(sub, starts[1:], starts, strict=False), ZERO]

    def starts_new_phase(gap_index: int) -> bool:
        period_count, remainder = divmod(gaps[gap_index + 1] + tolerance, period)
        return gaps[gap_index] > 2 * tolerance and period_count > 0 and remainder <= 2 * tolerance

    slot_instants = [starts[0]]
    for index, start in enumerate(islice(starts, 1, None)):
        if min_gap <= gaps[index] <= max_gap or starts_new_phase(index):
            slot_instants.append(start)
        elif period_count := (start - slot_instants[-1] + tolerance) // period:
            slot_instants.append(slot_instants[-1] + period_count * period)
    return _build_interval_timetable(period, slot_instants, end, zone, jitter)


def build_fixed_rate_timetable(
    period: timedelta, starts: list[Instant], end: Instant, zone: str
) -> Timetable:
    """List slots exactly `period` apart up to `end`, in the phase of the promptest of `starts`."""
    period_ms = period // MILLISECOND
    starts_ms = [start // MILLISECOND for start in starts]
    phases_ms = sorted(start_ms % period_ms for start_ms in starts_ms[:_PHASE_SAMPLE_SIZE])
    # Runs trail their slots, so the slot is at the end of the widest range that has no run.
    _, anchor_ms = max(pairwise([phases_ms[-1] - period_ms, *phases_ms]), key=lambda p: p[1] - p[0])
    schedule = IntervalSchedule(period_ms, anchor_ms)
    tolerance_ms = _get_interval_tolerance(period) // MILLISECOND
    slots_ms = {schedule.get_latest_instant(start_ms + tolerance_ms) for start_ms in starts_ms}
    slot_instants = [slot_ms * MILLISECOND for slot_ms in sorted(slots_ms)]
    return _build_interval_timetable(period, slot_instants, end, zone, ZERO)


def _get_interval_tolerance(period: timedelta) -> timedelta:
    return min(ON_TIME, period / 10)


def _build_interval_timetable(
    period: timedelta, served_instants: list[Instant], end: Instant, zone: str, jitter: timedelta
) -> Timetable:
    """Add the slots before, between and after `served_instants`."""
    tolerance = _get_interval_tolerance(period)
    timetable = Timetable(
        [served_instants[0] - period], zone, period, tolerance, tolerance + jitter
    )
    instants, last = timetable.instants, served_instants[-1]
    end_slot = last + max((end - last) // period, 0) * period
    final_instants = [end_slot + steps * period for steps in range(end_slot == last, 4)]
    known_instants = served_instants + final_instants
    gaps = map(sub, known_instants[1:], known_instants, strict=False)
    listed_count = 0
    for index in compress(count(1), map(le, repeat(2 * period - tolerance), gaps)):
        instants += known_instants[listed_count:index]
        previous, listed_count = instants[-1], index
        missed_count = (known_instants[index] - previous + tolerance) // period - 1
        instants.append(previous + period)
        if missed_count > 2:
            timetable.omitted_counts[len(instants)] = missed_count - 2
        if missed_count > 1:
            instants.append(previous + missed_count * period)
    instants += known_instants[listed_count:]
    return timetable
