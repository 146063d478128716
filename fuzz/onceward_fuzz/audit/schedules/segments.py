"""Finds the schedule of each part of a job's log, and assigns that part's runs to its slots.

A stated schedule is believed, however badly the runs fit it. The exception is a schedule that was
stated for every job at once, for a job that plainly has another. Without a stated schedule, one is
inferred from the latest runs, and periods that it does not explain get a schedule of their own.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

from onceward_fuzz.audit.instants import HOUR, MINUTE, Instant, convert_to_wall_time, format_instant
from onceward_fuzz.audit.report import AuditReport, Diagnostic, InferredScheduleEntry
from onceward_fuzz.audit.schedules.assignment import JobSchedule, SlotAssignment, assign_slots
from onceward_fuzz.audit.schedules.inference import infer_day_fields, infer_schedule, infer_zone
from onceward_fuzz.audit.schedules.runs import LoggedJob, LoggedRun, RunAttributes
from onceward_fuzz.audit.schedules.timetable import ON_TIME
from onceward_fuzz.audit.settings import AuditSettings, Notation, ScheduleText
from onceward_properties.oracle.slots import EVERY_DAY, CronSchedule
from onceward_spec.recurring.rule_ids import RecurringRule

_MAX_SPLIT_DEPTH = 2
_MIN_SEGMENT_SLOT_COUNT, _MIN_EDGE_SEGMENT_RUN_COUNT = 3, 4
# A schedule that fits this fraction of a job's slots is that job's schedule.
_MIN_CONFORMING_FRACTION = 0.25
# Runs that are typically no further than this from the stated time are just late or early.
_MAX_TYPICAL_DELAY = 1.5 * HOUR
_MAX_RUNS_PER_DAY = 1440  # Anything more frequent is a storm, unless it is all that the log has.

# The schedule that is stated for a run, if any, and its zone.
type _Statement = tuple[ScheduleText | None, str]


@dataclass(frozen=True, slots=True)
class LogContext:
    """What the check of one job needs to know about the whole log."""

    settings: AuditSettings
    log_end: Instant
    job_count: int


class SegmentFinder:
    """Finds the schedules of `job`, and describes them in `report`."""

    def __init__(self, job: LoggedJob, context: LogContext, report: AuditReport) -> None:
        self._job, self._context, self._report = job, context, report
        self.unexplained_runs: list[LoggedRun] = []  # Those for which no schedule was found.

    def assign_runs(
        self, runs: list[LoggedRun], starts: list[Instant], attributes: Collection[RunAttributes]
    ) -> list[SlotAssignment]:
        """Return the assignments of the scheduled `runs`, in order of their last run."""
        assignments = []
        for (text, zone), stated_runs in self._group_by_statement(runs, attributes):
            stated_starts = starts if stated_runs is runs else get_starts(stated_runs)
            if text:
                assignments += self._assign_to_stated(text, zone, stated_runs, stated_starts)
            else:
                zone = zone or infer_zone(stated_starts)
                assignments += self._assign_to_inferred(zone, stated_runs, stated_starts)
        self._report_unreadable_schedules(attributes)
        assignments.sort(key=lambda assignment: assignment.starts[-1])
        inferred = (each.job_schedule for each in assignments if each.job_schedule.is_inferred)
        for description in dict.fromkeys(schedule.description for schedule in inferred):
            entry = InferredScheduleEntry(self._job.subject, description)
            self._report.inferred_schedules.append(entry)
        return assignments

    def _report_unreadable_schedules(self, attributes: Collection[RunAttributes]) -> None:
        """The runs may fit an inferred schedule, and still violate the one that they state."""
        settings = self._context.settings
        if settings.default_schedule or get_named_schedule(self._job, settings):
            return
        if cells := {each.unreadable_schedule for each in attributes} - {"", "@reboot"}:
            message = (
                f"its schedule `{min(cells)[:60]}` is neither five cron fields nor an interval, so "
                "it was not checked. State it with --schedule NAME=CRON, or leave the field out "
                "with --map cron= or --map every="
            )
            self._report.inconclusive_findings.append(self._build_diagnostic(message))

    def _group_by_statement(
        self, runs: list[LoggedRun], attributes: Collection[RunAttributes]
    ) -> list[tuple[_Statement, list[LoggedRun]]]:
        """Split `runs` where the schedule or the zone that their rows state changes."""
        settings = self._context.settings
        named = get_named_schedule(self._job, settings)
        statements = {
            each: (named or each.schedule or settings.default_schedule, each.zone)
            for each in attributes
        }
        if len(set(statements.values())) == 1:
            return [(statements[runs[0].attributes], runs)]
        groups = [
            (statement, list(group))
            for statement, group in groupby(runs, lambda run: statements[run.attributes])
        ]
        if len(groups) <= 3 * len(set(statements.values())):
            return groups
        # The statements alternate, so the job has several schedules at the same time.
        runs_by_statement: defaultdict[_Statement, list[LoggedRun]] = defaultdict(list)
        for statement, group in groups:
            runs_by_statement[statement] += group
        return list(runs_by_statement.items())

    def _assign_to_stated(
        self, text: ScheduleText, zone: str, runs: list[LoggedRun], starts: list[Instant]
    ) -> list[SlotAssignment]:
        if not zone and text.notation is not Notation.INTERVAL:
            self._report.undecided_counts[
                RecurringRule.DUE_WORK_STARTS, "the schedule was read in UTC: give --zone"
            ] += 1
        zone = zone or "UTC"
        stated = JobSchedule(text.build_schedule(zone), text.describe(zone), zone)
        assignment = self._assign(stated, runs, starts)
        is_default = not (
            runs[0].attributes.schedule or get_named_schedule(self._job, self._context.settings)
        )
        if is_default and self._has_other_schedule(assignment, text):
            return self._assign_to_inferred(zone, runs, starts)
        if text.notation is Notation.TIME_OF_DAY:
            assignment = self._exclude_days_off(assignment)
        return [assignment]

    def _has_other_schedule(self, assignment: SlotAssignment, text: ScheduleText) -> bool:
        stated, slot_count = assignment.job_schedule, len(assignment.distinct_slots)
        has_other_jobs = self._context.job_count > 1
        if not has_other_jobs and text.notation is not Notation.TIME_OF_DAY:
            return False
        if assignment.conforming_slot_count >= _MIN_CONFORMING_FRACTION * slot_count:
            return False
        if not (inferred := _infer_from_runs(assignment.runs, stated.zone)):
            return has_other_jobs and _is_unrelated_to_slots(assignment)
        message = f"it runs {inferred.description}, and not {stated.description}"
        remedy = "State its own schedule with --schedule NAME=CRON"
        if inferred.runs_per_day > 1.25 * stated.runs_per_day:
            if not has_other_jobs or inferred.runs_per_day > _MAX_RUNS_PER_DAY:
                return False
            message += f". That is a fault if the stated schedule is meant for this job. {remedy}"
            self._report.inconclusive_findings.append(self._build_diagnostic(message))
            return True
        delays = sorted(abs(assignment.get_delay(index)) for index in range(len(assignment.runs)))
        typical_delay, spacing = delays[len(delays) // 2], assignment.timetable.min_spacing
        distance = min(typical_delay, abs(spacing - typical_delay))
        is_nearly_on_time = distance <= min(_MAX_TYPICAL_DELAY, spacing / 8)
        if distance <= ON_TIME or (is_nearly_on_time and not assignment.shared_slots):
            return False
        message += f", so it was checked against the former. {remedy}"
        self._report.notes.append(Diagnostic(self._job.subject, "", message))
        return True

    def _exclude_days_off(self, assignment: SlotAssignment) -> SlotAssignment:
        """A time of day says nothing about weekdays, so those without a run are days off."""
        slots, stated = assignment.distinct_slots, assignment.job_schedule
        if 7 * len(slots) > 6.5 * (slots[-1] - slots[0] + 1) and len(slots) > 13:
            return assignment
        instants = assignment.timetable.instants
        day_slots = {*slots} if assignment.has_labels else {*assignment.due_slots}
        days = {
            convert_to_wall_time(instants[slot] + MINUTE / 2, stated.zone).days
            for slot in day_slots
        }
        day_fields, description = infer_day_fields(days)
        if day_fields == EVERY_DAY:
            return assignment
        assert isinstance(stated.schedule, CronSchedule)
        message = (
            f"it runs only {description}, so other days do not count as missed. "
            "If they should, state the schedule with --cron"
        )
        self._report.notes.append(Diagnostic(self._job.subject, "", message))
        narrowed = stated._replace(schedule=replace(stated.schedule, day_fields=day_fields))
        return self._assign(narrowed, assignment.runs, assignment.starts)

    def _assign_to_inferred(
        self, zone: str, runs: list[LoggedRun], starts: list[Instant]
    ) -> list[SlotAssignment]:
        if not (inferred := _infer_from_runs(runs, zone)):
            self.unexplained_runs += runs
            return []
        assignments = list(self._split_at_changes(self._assign(inferred, runs, starts), depth=0))
        for earlier, later in pairwise(assignments):
            old, new = earlier.job_schedule, later.job_schedule
            if new.runs_per_day > 1.25 * old.runs_per_day:
                message = (
                    f"it ran {old.description}, and from {format_instant(later.starts[0], zone)} "
                    f"{new.description}. If its schedule was not changed, the extra runs are "
                    "duplicates: state it with --schedule NAME=CRON"
                )
                self._report.inconclusive_findings.append(self._build_diagnostic(message))
        return assignments

    def _split_at_changes(self, assignment: SlotAssignment, depth: int) -> Iterator[SlotAssignment]:
        """Yield `assignment`, or its parts if some of its runs follow another schedule."""
        schedule, runs, starts = assignment.job_schedule, assignment.runs, assignment.starts
        unassigned_index = 0
        for start, end in _find_unexplained_ranges(assignment) if depth < _MAX_SPLIT_DEPTH else ():
            other = _infer_from_runs(runs[start:end], schedule.zone)
            if not other or other.schedule == schedule.schedule:
                continue
            if other.runs_per_day > _MAX_RUNS_PER_DAY:
                continue
            if unassigned_index < start:
                before = slice(unassigned_index, start)
                yield self._assign(schedule, runs[before], starts[before])
            other_assignment = self._assign(other, runs[start:end], starts[start:end])
            yield from self._split_at_changes(other_assignment, depth + 1)
            unassigned_index = end
        if unassigned_index == 0:
            yield assignment
        elif unassigned_index < len(runs):
            yield self._assign(schedule, runs[unassigned_index:], starts[unassigned_index:])

    def _assign(
        self, schedule: JobSchedule, runs: list[LoggedRun], starts: list[Instant]
    ) -> SlotAssignment:
        return assign_slots(schedule, runs, starts, self._context.log_end)

    def _build_diagnostic(self, message: str) -> Diagnostic:
        return Diagnostic(self._job.subject, RecurringRule.ONCE_PER_DAY, message)


def get_named_schedule(job: LoggedJob, settings: AuditSettings) -> ScheduleText | None:
    """Return the schedule that `--schedule` states for `job`, if there is one."""
    schedules = settings.schedules_by_name
    return schedules.get(job.subject) or schedules.get(job.name)


def get_starts(runs: list[LoggedRun]) -> list[Instant]:
    """Return the start of each of `runs`."""
    return [run.start for run in runs]


def _infer_from_runs(runs: list[LoggedRun], zone: str) -> JobSchedule | None:
    """Infer from `scheduled_for` if every run has it, because it has no delay."""
    if isinstance(runs[0].scheduled_for, Instant):
        labels: list[Any] = list(map(attrgetter("scheduled_for"), runs))
        if all(isinstance(label, Instant) for label in labels):
            return infer_schedule(sorted(labels), zone)
    return infer_schedule(get_starts(runs), zone)


def _is_unrelated_to_slots(assignment: SlotAssignment) -> bool:
    """Return whether slots have several runs only because the runs ignore the slots."""
    timely_count = len(assignment.runs) - len(assignment.untimely_indexes)
    shared_count, starts = len(assignment.shared_slots), assignment.starts
    if not shared_count or timely_count >= _MIN_CONFORMING_FRACTION * len(
        assignment.distinct_slots
    ):
        return False
    return shared_count > 2 or all(later - earlier > MINUTE for earlier, later in pairwise(starts))


def _find_unexplained_ranges(assignment: SlotAssignment) -> Iterator[tuple[int, int]]:
    """Yield the index ranges of runs over which slot after slot has an untimely run."""
    if not assignment.untimely_indexes:
        return
    slots = assignment.served_slots
    untimely_slots = {slots[index] for index in assignment.untimely_indexes}
    start = 0
    for is_untimely, group in groupby(slots, untimely_slots.__contains__):
        group_slots = list(group)
        end = start + len(group_slots)
        is_at_edge = start == 0 or end == len(slots)
        is_long = len(set(group_slots)) >= _MIN_SEGMENT_SLOT_COUNT or (
            is_at_edge and len(group_slots) >= _MIN_EDGE_SEGMENT_RUN_COUNT
        )
        if is_untimely and is_long and len(group_slots) < len(slots):
            yield start, end
        start = end
