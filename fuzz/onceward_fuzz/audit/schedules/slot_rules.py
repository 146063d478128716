"""Reports slots that have more than one run, and runs for slots that were long past.

Against a stated schedule, every such case is a violation unless the log marks a retry, a manual run
or a change of time. Against an inferred schedule, it is a violation only if no other plausible
schedule explains it. Otherwise it is reported as inconclusive, with what would settle it.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from itertools import pairwise

from onceward_fuzz.audit.instants import (
    DAY,
    HOUR,
    MILLISECOND,
    MINUTE,
    SECOND,
    Instant,
    format_instant,
)
from onceward_fuzz.audit.report import AuditReport, Diagnostic, format_count, format_list
from onceward_fuzz.audit.schedules.assignment import SlotAssignment
from onceward_fuzz.audit.schedules.runs import LoggedRun, get_run_ids
from onceward_fuzz.audit.settings import RunKind, RunOutcome
from onceward_fuzz.audit.timeline import TimelineMark
from onceward_properties.oracle.calendar import format_day, get_transitions
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.scheduler.rule_ids import SchedulerRule
from onceward_spec.zones import DAY_MS

SCHEDULE_HINT = "state the schedule with --cron, --every, --time or --schedule"
_MAX_BURST_PAUSE = 10 * MINUTE
_START_GRACE = MINUTE  # From choosing a slot to logging the start of its run.
_MAX_QUEUE_DELAY = 22 * HOUR  # One run that is delayed for longer than this is a backlog.
# An inferred schedule is established if it has this many slots with one run that is on time, and
# they are this fraction of the slots that have one run.
_MIN_ESTABLISHED_SLOT_COUNT = 5
_MIN_ESTABLISHED_FRACTION = 0.95


@dataclass(slots=True)
class JobFindings:
    """The report on the job `subject`, and the mark of each run that it cites, by `id(run)`."""

    subject: str
    report: AuditReport = field(default_factory=AuditReport)
    run_marks: dict[int, TimelineMark] = field(default_factory=dict)

    def add_finding(
        self, rule: str, message: str, runs: list[LoggedRun], day: str | None, ambiguity: str = ""
    ) -> None:
        """Report a violation of `rule` by `runs`. An `ambiguity` makes it inconclusive."""
        diagnostics = self.report.inconclusive_findings if ambiguity else self.report.violations
        text = f"{message}. {ambiguity}" if ambiguity else message
        diagnostics.append(Diagnostic(self.subject, str(rule), text, day, get_run_ids(runs)))
        mark = TimelineMark.INCONCLUSIVE_RUN if ambiguity else TimelineMark.VIOLATING_RUN
        self.run_marks |= dict.fromkeys(map(id, runs), mark)

    def add_note(self, rule: str, message: str) -> None:
        """Report `message` under `rule`, without affecting the verdict."""
        self.report.notes.append(Diagnostic(self.subject, str(rule), message))


def check_scheduled_for(runs: list[LoggedRun], findings: JobFindings) -> None:
    """Check `runs`, which have no known schedule, by their `scheduled_for` alone."""
    runs_by_label = defaultdict(list)
    for run in runs:
        if run.scheduled_for:
            runs_by_label[run.scheduled_for].append(run)
    for label, same_runs in runs_by_label.items():
        if len(same_runs) > 1:
            zone = same_runs[0].attributes.zone or "UTC"
            slot = format_day(label) if isinstance(label, int) else format_instant(label, zone)
            message = f"{len(same_runs):,} runs for {slot}; expected one: {_format_runs(same_runs)}"
            ambiguity = _find_unknown_trigger(same_runs, allowed_count=1)
            findings.add_finding(
                RecurringRule.ONCE_PER_DAY, message, same_runs, slot[:10], ambiguity
            )
    labels = sorted(runs_by_label, key=_convert_label)
    stale_runs = [
        run
        for label, next_label in pairwise(labels)
        for run in runs_by_label[label]
        if run.start > _convert_label(next_label) + _START_GRACE
    ]
    if stale_runs:
        message = f"{_format_runs(stale_runs)} began after a later `scheduled_for`"
        ambiguity = f"That may be a backlog: {SCHEDULE_HINT}"
        findings.add_finding(RecurringRule.NO_BACKLOG, message, stale_runs, None, ambiguity)


def _convert_label(label: Instant | int) -> Instant:
    return label * DAY if isinstance(label, int) else label


class SlotRuleChecker:
    """Checks `assignment` for duplicates and backlogs, and adds what it finds to `findings`."""

    def __init__(self, assignment: SlotAssignment, findings: JobFindings) -> None:
        self._assignment, self._findings = assignment, findings
        self._timetable, self._is_inferred = (
            assignment.timetable,
            assignment.job_schedule.is_inferred,
        )
        is_daily = self._timetable.is_at_most_daily
        self._duplicate_rule = (
            RecurringRule.ONCE_PER_DAY if is_daily else SchedulerRule.ONCE_PER_SLOT
        )
        self._noun = "day" if is_daily else "slot"
        self._max_duplicate_distance = min(_MAX_BURST_PAUSE, self._timetable.min_spacing / 10)

    def check(self) -> None:
        """Check every slot."""
        assignment, report = self._assignment, self._findings.report
        report.checked_counts.update((self._duplicate_rule, RecurringRule.NO_BACKLOG))
        if assignment.labels_lag:
            lag = f"`scheduled_for` is always a {self._noun} behind"
            message = f"{lag}, so it was read as a period's start"
            self._findings.add_note("", message)
        if assignment.has_labels:
            self._check_stale_runs()
        else:
            reason = "without `scheduled_for`, a burst shows but one stale run does not"
            report.undecided_counts[RecurringRule.NO_BACKLOG, reason] += 1
        for slot, indexes in sorted(assignment.shared_slots.items()):
            indexes = self._drop_unmarked_retries(indexes)
            if len(indexes) > 1 and not self._note_if_time_changed(indexes):
                self._report_shared_slot(slot, indexes)

    def _drop_unmarked_retries(self, indexes: list[int]) -> list[int]:
        runs = self._assignment.runs
        if runs[indexes[0]].attributes.preset.marks_retries:
            return indexes
        kept_indexes = indexes[:1]
        for earlier, later in pairwise(indexes):
            has_failed = runs[earlier].attributes.outcome is RunOutcome.FAILED
            if not has_failed or runs[later].start < (runs[earlier].end or runs[earlier].start):
                kept_indexes.append(later)
        if retry_count := len(indexes) - len(kept_indexes):
            self._findings.report.excluded_rows["taken as retries of a failed run"] += retry_count
        return kept_indexes

    def _note_if_time_changed(self, indexes: list[int]) -> bool:
        """Return whether the second of two runs is the first at a new time that then persists."""
        assignment, (old_index, new_index) = self._assignment, (indexes[0], indexes[-1])
        later_indexes = range(new_index + 1, min(new_index + 3, len(assignment.runs)))
        old_delay, new_delay = assignment.get_delay(old_index), assignment.get_delay(new_index)
        tolerance = min(self._timetable.late_tolerance, self._timetable.min_spacing / 20)
        if len(indexes) > 2 or not later_indexes or abs(new_delay - old_delay) <= 2 * tolerance:
            return False
        slots = assignment.served_slots
        for index in later_indexes:
            has_new_time = abs(assignment.get_delay(index) - new_delay) <= tolerance
            if not has_new_time or slots[index] in assignment.shared_slots:
                return False
        # If the new time was already the usual one, the first run is an extra one.
        if old_index and abs(assignment.get_delay(old_index - 1) - new_delay) <= tolerance:
            return False
        message = (
            f"its time appears to have been changed, from the run at {assignment.runs[new_index]}"
        )
        self._findings.add_note("", message)
        return True

    def _report_shared_slot(self, slot: int, indexes: list[int]) -> None:
        assignment, timetable = self._assignment, self._timetable
        runs = [assignment.runs[index] for index in indexes]
        first, second = runs[:2]
        position = bisect_left(assignment.distinct_slots, slot)
        previous_slot = assignment.distinct_slots[position - 1] if position else slot - 1
        missed_count = timetable.count_required_between(previous_slot, slot) if position else 0
        is_late = first.start > timetable.deadlines[slot]
        is_burst = len(runs) > 2 and second.start - (first.end or first.start) <= _MAX_BURST_PAUSE
        has_labels = bool(first.scheduled_for and second.scheduled_for)
        rule: str = self._duplicate_rule
        if missed_count and not has_labels and (is_late or is_burst):
            rule = RecurringRule.NO_BACKLOG
            message = (
                f"a burst of {len(runs):,} runs for {timetable.format_slot(slot)}, after "
                f"{format_count(missed_count, f'missed {self._noun}')}; expected one: "
            )
        else:
            message = f"{len(runs):,} runs for {timetable.format_slot(slot)}; expected one: "
        message += _format_runs(runs)
        if first.attributes.outcome is RunOutcome.FAILED:
            message += ". The first failed, but the next is not marked as a retry"
        ambiguity = _find_unknown_trigger(runs, allowed_count=1) or self._find_ambiguity(
            indexes, missed_count
        )
        self._findings.add_finding(rule, message, runs, timetable.format_day(slot), ambiguity)

    def _find_ambiguity(self, indexes: list[int], missed_count: int) -> str:
        """Return an innocent explanation of the runs `indexes` of one slot, or the empty string."""
        assignment = self._assignment
        runs = [assignment.runs[index] for index in indexes]
        slot = assignment.served_slots[indexes[0]]
        labels = [run.scheduled_for for run in runs if run.scheduled_for]
        if len(set(labels)) < len(labels):
            return ""
        distance = min(later.start - earlier.start for earlier, later in pairwise(runs))
        is_close = distance <= self._max_duplicate_distance
        if not self._is_inferred:
            return ""
        if not (is_close or runs[0].attributes.preset.marks_manual_runs):
            return f"This format does not mark every manual run. If none was one, {SCHEDULE_HINT}"
        if self._may_be_second_slot(indexes, distance):
            return f"That recurs, so the job may have a second slot at that time: {SCHEDULE_HINT}"
        if not self._timetable.is_at_most_daily and distance >= 0.9 * self._timetable.min_spacing:
            return f"They are as far apart as its slots, which may have changed: {SCHEDULE_HINT}"
        if distance > DAY - HOUR and (distance + HOUR) % DAY <= 2 * HOUR:
            return f"They are whole days apart, so the job may run on more days: {SCHEDULE_HINT}"
        # A very late run that happens to precede an ordinary one may be a catch-up.
        is_first_on_time = runs[0].start <= self._timetable.deadlines[slot]
        if (is_close and (is_first_on_time or distance <= MINUTE)) or (
            len(runs) > 2 and not labels
        ):
            return ""
        conforming_count = assignment.conforming_slot_count
        single_run_count = len(assignment.distinct_slots) - len(assignment.shared_slots)
        is_established = conforming_count >= max(
            _MIN_ESTABLISHED_SLOT_COUNT, _MIN_ESTABLISHED_FRACTION * single_run_count
        )
        is_inside_log = indexes[0] > 0 and indexes[-1] < len(assignment.runs) - 1
        start_ms = runs[-1].start // MILLISECOND
        transitions = get_transitions(self._timetable.zone, start_ms - DAY_MS, start_ms + DAY_MS)
        if is_established and is_inside_log and not (labels or missed_count or transitions):
            return ""
        return f"One may be a catch-up, or follow a change of schedule: {SCHEDULE_HINT}"

    def _may_be_second_slot(self, indexes: list[int], distance: timedelta) -> bool:
        """Return whether the runs are whole minutes apart, with the same delay on other days."""
        is_whole_minutes = (
            distance > 45 * SECOND and (distance + 5 * SECOND) % MINUTE <= 10 * SECOND
        )
        if distance <= self._max_duplicate_distance and not is_whole_minutes:
            return False
        delay = self._assignment.get_delay(indexes[-1])
        delays = self._extra_run_delays
        similar_count = bisect_right(delays, delay + MINUTE) - bisect_left(delays, delay - MINUTE)
        return len(indexes) == 2 and similar_count > 1

    @cached_property
    def _extra_run_delays(self) -> list[timedelta]:
        shared_slots = self._assignment.shared_slots.values()
        return sorted(self._assignment.get_delay(indexes[-1]) for indexes in shared_slots)

    def _check_stale_runs(self) -> None:
        """Report runs that started when a later slot than theirs had been due for a while."""
        assignment, timetable = self._assignment, self._timetable
        indexes_by_due_slot = defaultdict(list)
        for index in assignment.displaced_indexes:
            slot = assignment.served_slots[index]
            due_slot = timetable.find_latest_due(assignment.starts[index] - _START_GRACE)
            if due_slot > slot and self._is_any_slot_certain(slot, due_slot):
                indexes_by_due_slot[due_slot].append(index)
        for due_slot, indexes in indexes_by_due_slot.items():
            # One run that waited in a queue for a short while is late, and is no backlog.
            slots = assignment.served_slots
            is_followed = indexes[-1] + 1 < len(slots) and slots[indexes[-1] + 1] == due_slot
            is_very_late = assignment.get_delay(indexes[0]) >= _MAX_QUEUE_DELAY
            is_burst = len(indexes) > 1 or (
                is_followed and assignment.starts[indexes[0]] > timetable.deadlines[due_slot]
            )
            if is_very_late or is_burst:
                self._report_backlog(due_slot, indexes)

    def _is_any_slot_certain(self, after_slot: int, last_slot: int) -> bool:
        """An inferred slot surely exists only if some run served it."""
        if not self._is_inferred:
            return self._timetable.count_required(after_slot, last_slot) > 0
        served_slots = self._assignment.distinct_slots
        return bisect_right(served_slots, last_slot) > bisect_right(served_slots, after_slot)

    def _report_backlog(self, due_slot: int, indexes: list[int]) -> None:
        assignment, timetable = self._assignment, self._timetable
        runs = [assignment.runs[index] for index in indexes]
        slots = (timetable.format_slot(assignment.served_slots[index]) for index in indexes)
        message = (
            f"a backlog of {format_count(len(runs), 'run')} for {format_list(slots, len(runs))} "
            f"began when {timetable.format_slot(due_slot)} was due already: {_format_runs(runs)}"
        )
        ambiguity = _find_unknown_trigger(runs, allowed_count=0)
        if not ambiguity and self._is_inferred and not any(map(_is_stale_in_any_zone, runs)):
            ambiguity = f"That depends on the time of day, which was inferred: {SCHEDULE_HINT}"
        day = timetable.format_day(due_slot)
        self._findings.add_finding(RecurringRule.NO_BACKLOG, message, runs, day, ambiguity)


def _format_runs(runs: list[LoggedRun]) -> str:
    return format_list(map(str, runs), len(runs))


def _find_unknown_trigger(runs: list[LoggedRun], allowed_count: int) -> str:
    """Return an ambiguity, unless more than `allowed_count` of `runs` are known to be scheduled."""
    triggers = [run.attributes.trigger for run in runs if run.attributes.kind is RunKind.UNKNOWN]
    if len(runs) - len(triggers) > allowed_count:
        return ""
    return f"The trigger `{triggers[0][:60]}` may mean a manual run or a retry: say with --trigger"


def _is_stale_in_any_zone(run: LoggedRun) -> bool:
    if isinstance(run.scheduled_for, Instant) or run.scheduled_for is None:
        return True
    return (
        run.start >= (run.scheduled_for + 2) * DAY + 12 * HOUR
    )  # The next day is over everywhere.
