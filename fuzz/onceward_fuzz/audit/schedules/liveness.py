"""Reports work that did not get done: missed slots, silent jobs, and jobs that keep failing.

None of these violates the contract, because the scheduler may have been stopped on purpose. They
are notes, unless `--fail-on missed` is given. Late and early runs are always notes.
"""

from collections.abc import Iterator
from itertools import compress, pairwise
from operator import attrgetter, sub
from typing import NamedTuple

from onceward_fuzz.audit.instants import HOUR, ZERO, Instant, format_instant, format_timedelta
from onceward_fuzz.audit.report import Diagnostic, format_count, format_list
from onceward_fuzz.audit.schedules.assignment import SlotAssignment
from onceward_fuzz.audit.schedules.runs import LoggedJob, LoggedRun
from onceward_fuzz.audit.schedules.segments import LogContext
from onceward_fuzz.audit.schedules.slot_rules import SCHEDULE_HINT, JobFindings
from onceward_fuzz.audit.schedules.timetable import ON_TIME
from onceward_fuzz.audit.settings import RunOutcome
from onceward_spec.recurring.rule_ids import RecurringRule

_RULE = RecurringRule.DUE_WORK_STARTS
_MAX_LISTED_COUNT = 10
_MIN_FAILURE_STREAK = 3
_MIN_RECURRING_GAP_COUNT = 3


class MissedRange(NamedTuple):
    """The slots from `first_slot` to `last_slot`, of which `slot_count` needed a run."""

    first_slot: int
    last_slot: int
    slot_count: int


class LivenessChecker:
    """Adds to `findings` what its job failed to do."""

    def __init__(self, context: LogContext, findings: JobFindings) -> None:
        self._context, self._findings = context, findings

    def check_slots(
        self, assignment: SlotAssignment, retries: list[LoggedRun]
    ) -> list[MissedRange]:
        """Report the missed and untimely slots of `assignment`, and return the missed ones."""
        self._findings.report.checked_counts[_RULE] += 1
        timetable = assignment.timetable
        noun = "day" if timetable.is_at_most_daily else "slot"
        if missed_ranges := list(_find_missed_ranges(assignment, retries)):
            total = sum(missed.slot_count for missed in missed_ranges)
            texts = (
                " to ".join(map(timetable.format_slot, dict.fromkeys(missed[:2])))
                for missed in missed_ranges
            )
            listing = format_list(texts, len(missed_ranges), _MAX_LISTED_COUNT)
            message = f"{format_count(total, f'missed {noun}')}: {listing}"
            if assignment.job_schedule.is_inferred and len(missed_ranges) >= max(
                _MIN_RECURRING_GAP_COUNT, len(assignment.distinct_slots) / 3
            ):
                self._findings.add_note(_RULE, message)
                reason = "gaps recur, and may be part of the schedule"
                self.report_undecided(reason, f"To tell, {SCHEDULE_HINT}")
            else:
                self.report_problem(message)
        if assignment.job_schedule.is_inferred:
            reason = "late runs are reported only against a stated schedule"
            self._findings.report.undecided_counts[_RULE, reason] += 1
        else:
            self._note_untimely_runs(assignment, noun)
        return missed_ranges

    def check_silence(self, assignment: SlotAssignment, last_start: Instant) -> list[MissedRange]:
        """Report a job that has missed every slot from `last_start` to the end of the log."""
        timetable, log_end = assignment.timetable, self._context.log_end
        [latest_started_slot] = timetable.find_slots([last_start])
        last_slot = max(assignment.distinct_slots[-1], latest_started_slot)
        grace = max(timetable.late_tolerance, min(timetable.min_spacing / 2, HOUR))
        overdue_slot = timetable.find_latest_due(log_end - grace)
        slot_count = timetable.count_required(last_slot, max(overdue_slot, last_slot))
        # One slot of an inferred schedule may be a day off that the log is too short to show.
        if slot_count <= assignment.job_schedule.is_inferred:
            return []
        self.report_problem(
            f"it has gone silent: no run since {format_instant(last_start, timetable.zone)}, while "
            f"the log goes on to {format_instant(log_end, timetable.zone)}. It has missed "
            f"{format_count(slot_count, 'slot')}, from {timetable.format_slot(last_slot + 1)}"
        )
        return [MissedRange(last_slot + 1, overdue_slot, slot_count)]

    def check_outcomes(
        self, job: LoggedJob, scheduled_runs: list[LoggedRun], retries: list[LoggedRun]
    ) -> None:
        """Report `job` if none of its rows started, or if its latest attempts all failed."""
        if not scheduled_runs:
            self.report_problem(
                f"it has {format_count(job.unstarted_row_count, 'row')}, and no run started"
            )
            return
        runs = (
            sorted(scheduled_runs + retries, key=attrgetter("start")) if retries else scheduled_runs
        )
        latest_runs = _list_runs_since_success(runs)
        failures = [run for run in latest_runs if run.attributes.outcome is RunOutcome.FAILED]
        statuses = [
            run.attributes.status
            for run in latest_runs
            if run.attributes.outcome is RunOutcome.UNRECOGNIZED
        ]
        has_no_success = len(latest_runs) == len(runs)
        min_failure_count = 1 if has_no_success else _MIN_FAILURE_STREAK
        if failures and has_no_success and not statuses:
            self.report_problem(f"every run failed: {len(failures):,} since {failures[-1]}")
        elif len(failures) >= _MIN_FAILURE_STREAK and not statuses:
            self.report_problem(f"its last {len(failures):,} runs failed, since {failures[-1]}")
        elif statuses and len(failures) + len(statuses) >= min_failure_count:
            status = statuses[0][:60]
            self.report_undecided(
                f"the status `{status}` may mean a failure",
                f"Say which with --status {status}=succeeded or --status {status}=failed",
            )

    def report_undecided(self, reason: str, remedy: str) -> None:
        """Count the job as undecided for `reason`. Under `--fail-on missed` that is no pass."""
        report = self._findings.report
        report.undecided_counts[_RULE, reason] += 1
        if self._context.settings.fails_on_missed:
            diagnostic = Diagnostic(self._findings.subject, str(_RULE), f"{reason}. {remedy}")
            report.inconclusive_findings.append(diagnostic)

    def report_problem(self, message: str) -> None:
        """Report `message` as a note, or as a violation under `--fail-on missed`."""
        report = self._findings.report
        diagnostics = report.violations if self._context.settings.fails_on_missed else report.notes
        diagnostics.append(Diagnostic(self._findings.subject, str(_RULE), message))

    def _note_untimely_runs(self, assignment: SlotAssignment, noun: str) -> None:
        slots, shared_slots = assignment.served_slots, assignment.shared_slots
        delays = [
            (slots[index], delay)
            for index in assignment.untimely_indexes
            if abs(delay := assignment.get_delay(index)) > ON_TIME
            and shared_slots.get(slots[index], [index])[0] == index
        ]
        for adjective, is_late in (("late", True), ("early", False)):
            if not (
                found := [(slot, delay) for slot, delay in delays if (delay > ZERO) == is_late]
            ):
                continue
            texts = (
                f"{assignment.timetable.format_slot(slot)} by {format_timedelta(abs(delay))}"
                for slot, delay in found
            )
            message = f"{format_count(len(found), f'{adjective} {noun}')}: "
            message += format_list(texts, len(found), _MAX_LISTED_COUNT)
            if 2 * len(found) > len(assignment.distinct_slots):
                message += f". Is it really due {assignment.job_schedule.description}?"
            self._findings.add_note(_RULE, message)


def _list_runs_since_success(runs: list[LoggedRun]) -> list[LoggedRun]:
    """Return the `runs` after the last one that succeeded, newest first.

    Some logs give a status only to failures, so a run without one counts as a success. The
    exception is the last run, if it has not ended.
    """
    latest_runs: list[LoggedRun] = []
    for run in reversed(runs):
        may_be_running = run is runs[-1] and run.end is None and runs[0].end is not None
        has_status = bool(run.attributes.status)
        if run.attributes.outcome is RunOutcome.SUCCEEDED or not (has_status or may_be_running):
            break
        latest_runs.append(run)
    return latest_runs


def _find_missed_ranges(
    assignment: SlotAssignment, retries: list[LoggedRun]
) -> Iterator[MissedRange]:
    """A slot that has only a retry, whose first attempt the log lacks, is not missed."""
    timetable, slots = assignment.timetable, assignment.distinct_slots
    if slots[-1] - slots[0] < len(slots) and not timetable.omitted_counts:
        return
    if retries:
        retry_slots = timetable.find_slots(sorted(retry.start for retry in retries))
        slots = sorted({*slots, *(slot for slot in retry_slots if slots[0] < slot < slots[-1])})
    has_gaps = (distance > 1 for distance in map(sub, slots[1:], slots, strict=False))
    for earlier, later in compress(pairwise(slots), has_gaps):
        if slot_count := timetable.count_required_between(earlier, later):
            yield MissedRange(earlier + 1, later - 1, slot_count)
