"""Decides which slot each scheduled run served.

A run serves the slot that its `scheduled_for` names, or else the latest slot that was due when it
started. A catch-up before today's time therefore serves yesterday. Clocks are never exact, so a run
shortly before a slot may be early for that slot or late for the previous one. Where that leaves two
readings, the one without a duplicate is taken, unless the two runs are seconds apart and
the first is not marked as a catch-up.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import compress, count
from operator import ge, gt, lt, ne
from typing import Any, NamedTuple

from onceward_fuzz.audit.instants import HOUR, MILLISECOND, MINUTE, SECOND, ZERO, Instant
from onceward_fuzz.audit.schedules.runs import LoggedRun
from onceward_fuzz.audit.schedules.timetable import (
    Timetable,
    build_cron_timetable,
    build_fixed_rate_timetable,
    build_following_timetable,
)
from onceward_properties.oracle.calendar import get_offset_ms
from onceward_properties.oracle.slots import CronSchedule, IntervalSchedule
from onceward_spec.zones import DAY_MS

# A run that is less early than this is on time by a slightly fast clock, and is no catch-up.
_MAX_CLOCK_SKEW = 10 * SECOND
# A few runs in a row may be catch-ups that happen to start just before the next slot.
_MAX_CATCH_UP_CHAIN = 3
_MAX_ZONE_SHIFT = 2 * HOUR


class JobSchedule(NamedTuple):
    """A stated or inferred schedule. `jitter` is how far an inferred one's runs are scattered."""

    schedule: CronSchedule | IntervalSchedule
    description: str
    zone: str
    jitter: timedelta | None = None

    @property
    def is_inferred(self) -> bool:
        """Whether nobody stated this schedule."""
        return self.jitter is not None

    @property
    def runs_per_day(self) -> float:
        """The number of slots on a day that has any."""
        if isinstance(self.schedule, IntervalSchedule):
            return DAY_MS / self.schedule.period_ms
        return len(self.schedule.times_ms)


@dataclass(eq=False)
class SlotAssignment:
    """`runs` in order of their start. `served_slots` has the slot of each, in `timetable`."""

    job_schedule: JobSchedule
    timetable: Timetable
    runs: list[LoggedRun]
    starts: list[Instant]
    due_slots: list[int]  # The latest slot that was due when each run started.
    served_slots: list[int]
    has_labels: bool = False  # Whether any run has a usable `scheduled_for`.
    labels_lag: bool = False  # Whether `scheduled_for` names the slot before the one served.

    @cached_property
    def is_increasing(self) -> bool:
        """Whether every run serves a later slot than the one before it."""
        return is_strictly_increasing(self.served_slots)

    @cached_property
    def distinct_slots(self) -> list[int]:
        """The slots that have a run, in order."""
        return self.served_slots if self.is_increasing else sorted(set(self.served_slots))

    @cached_property
    def shared_slots(self) -> dict[int, list[int]]:
        """The indexes of the runs of each slot that has more than one."""
        if len(self.distinct_slots) == len(self.runs):
            return {}
        run_counts = Counter(self.served_slots)
        indexes_by_slot = defaultdict(list)
        for index, slot in enumerate(self.served_slots):
            if run_counts[slot] > 1:
                indexes_by_slot[slot].append(index)
        return dict(indexes_by_slot)

    @cached_property
    def displaced_indexes(self) -> list[int]:
        """The index of each run that serves another slot than the one that was due."""
        if self.due_slots == self.served_slots:
            return []
        return list(compress(count(), map(ne, self.due_slots, self.served_slots, strict=True)))

    @cached_property
    def untimely_indexes(self) -> list[int]:
        """The index of each run that is early or late for its slot."""
        deadlines = map(self.timetable.deadlines.__getitem__, self.served_slots)
        late_indexes = compress(count(), map(gt, self.starts, deadlines, strict=True))
        early_indexes = (
            index
            for index in self.displaced_indexes
            if -self.get_delay(index) > self.timetable.late_tolerance
        )
        return sorted({*late_indexes, *early_indexes})

    @cached_property
    def conforming_slot_count(self) -> int:
        """The number of slots that have exactly one run, which is on time."""
        untimely_slots = {self.served_slots[index] for index in self.untimely_indexes}
        return len(self.distinct_slots) - len(untimely_slots | self.shared_slots.keys())

    def get_delay(self, index: int) -> timedelta:
        """Return how long after its slot the run `index` started."""
        return self.starts[index] - self.timetable.instants[self.served_slots[index]]


def is_strictly_increasing(values: list[Any]) -> bool:
    """Return whether each of `values` is greater than the one before it."""
    return all(map(lt, values, values[1:], strict=False))


def assign_slots(
    job_schedule: JobSchedule, runs: list[LoggedRun], starts: list[Instant], log_end: Instant
) -> SlotAssignment:
    """Assign each of `runs`, whose starts are `starts`, to a slot of `job_schedule`.

    The timetable extends to `log_end`, so that it also has the slots after the last run.
    """
    labels = _get_label_instants(job_schedule, runs)
    schedule, zone, jitter = job_schedule.schedule, job_schedule.zone, job_schedule.jitter
    # The instant that each run was meant for, in the order of `runs` and then sorted.
    intended_instants = intended_starts = starts
    if labels:
        intended_instants = [label or start for label, start in zip(labels, starts, strict=True)]
        intended_starts = sorted(intended_instants)

    def assign(timetable: Timetable) -> SlotAssignment:
        due_slots = timetable.find_slots(starts)
        assignment = SlotAssignment(job_schedule, timetable, runs, starts, due_slots, due_slots)
        if labels:
            _follow_labels(assignment, labels, intended_instants)
        elif not assignment.is_increasing:
            served_slots = _separate_runs(timetable, runs, starts, due_slots)
            assignment = SlotAssignment(
                job_schedule, timetable, runs, starts, due_slots, served_slots
            )
        return assignment

    end = max(log_end, starts[-1], intended_starts[-1])
    if isinstance(schedule, CronSchedule):
        first, others = min(starts[0], intended_starts[0]), intended_starts if labels else []
        return assign(build_cron_timetable(schedule, [first, *starts, *others, end], jitter))
    period = schedule.period_ms * MILLISECOND
    timetable = build_following_timetable(period, intended_starts, end, zone, jitter or timedelta())
    assignment = assign(timetable)
    # Delays that vary can look like a restart followed by a duplicate, but not by a close one.
    spreads = (starts[each[-1]] - starts[each[0]] for each in assignment.shared_slots.values())
    if any(spread > min(MINUTE, period / 10) for spread in spreads):
        alternative = assign(build_fixed_rate_timetable(period, intended_starts, end, zone))
        if len(alternative.distinct_slots) > len(assignment.distinct_slots):
            return alternative
    return assignment


def _get_label_instants(job_schedule: JobSchedule, runs: list[LoggedRun]) -> list[Any] | None:
    """Return each run's `scheduled_for` as an instant or None, or None if no run has one."""
    labels: list[Any] = [run.scheduled_for for run in runs]
    if not any(labels):
        return None
    if int not in set(map(type, labels)):
        return labels
    schedule = job_schedule.schedule

    def convert_day(day: int) -> Instant | None:
        if isinstance(schedule, IntervalSchedule) or len(schedule.times_ms) > 1:
            return None  # A date does not identify one of these slots.
        wall_ms = day * DAY_MS + schedule.times_ms[0]
        return (wall_ms - get_offset_ms(schedule.zone, wall_ms)) * MILLISECOND

    labels = [convert_day(label) if isinstance(label, int) else label for label in labels]
    return labels if any(labels) else None


def _follow_labels(
    assignment: SlotAssignment, labels: list[Instant | None], instants: list[Instant]
) -> None:
    """`instants` has each run's label, or its start if it has none."""
    timetable, due_slots = assignment.timetable, assignment.due_slots
    slot_instants = map(timetable.instants.__getitem__, due_slots)
    slots = due_slots.copy()
    # A label between slots belongs to the nearer one. An inferred schedule may have been changed.
    early_fraction = 1 / 12 if assignment.job_schedule.is_inferred else 1 / 2
    for index in compress(count(), map(ne, instants, slot_instants, strict=True)):
        if labels[index]:
            [slot] = timetable.find_slots([instants[index]])
            time_to_next_slot = timetable.instants[slot + 1] - instants[index]
            slots[index] = slot + (
                time_to_next_slot < early_fraction * timetable.get_gap_after(slot)
            )
    # Some schedulers name the start of the period that a run covers, which is the previous slot.
    labelled_pairs = (
        list(compress(zip(due_slots, slots, strict=True), labels)) if slots != due_slots else []
    )
    if labelled_pairs and min(due_slot - slot for due_slot, slot in labelled_pairs) == 1:
        assignment.labels_lag = True
        slots = [slot + bool(label) for slot, label in zip(slots, labels, strict=True)]
    assignment.served_slots, assignment.has_labels = slots, True


def _separate_runs(
    timetable: Timetable, runs: list[LoggedRun], starts: list[Instant], due_slots: list[int]
) -> list[int]:
    """Return `due_slots` with a neighbouring slot for each run that plausibly served one."""
    slots = due_slots.copy()

    def move_back(index: int, chain_length: int) -> bool:
        """Read the run `index` as a catch-up for the previous slot, if that is plausible."""
        slot = slots[index]
        max_skew = ZERO if runs[index].attributes.is_catch_up else _MAX_CLOCK_SKEW
        is_early = timetable.instants[slot] - starts[index] > max_skew
        if not is_early or slot == 0 or chain_length > _MAX_CATCH_UP_CHAIN:
            return False
        previous_slot = slots[index - 1] if index else -1
        is_free = previous_slot < slot - 1
        if not (is_free or (previous_slot < slot and move_back(index - 1, chain_length + 1))):
            return False
        slots[index] -= 1
        return True

    min_distance = min(MINUTE, timetable.min_spacing / 10)
    first_conflict = next(compress(count(1), map(ge, slots, slots[1:], strict=False)))
    for index in range(first_conflict, len(slots)):
        slot = slots[index]
        if slot > slots[index - 1]:
            continue
        slot = slots[index] = slots[index - 1]
        distance = starts[index] - starts[index - 1]
        is_duplicate = distance <= min_distance and not runs[index - 1].attributes.is_catch_up
        if is_duplicate or move_back(index - 1, 1):
            continue
        # A schedule that is kept in UTC is an hour early for half of the year.
        gap = timetable.get_gap_after(slot)
        time_to_next_slot = timetable.instants[slot + 1] - starts[index]
        if 2 * distance >= gap and time_to_next_slot <= min(gap / 12, _MAX_ZONE_SHIFT):
            slots[index] += 1
    return slots
