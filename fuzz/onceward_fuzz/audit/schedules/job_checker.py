"""Checks every job of a run log."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count, pairwise
from operator import attrgetter, le
from typing import Any

from msgspec.structs import replace

from onceward_fuzz.audit.instants import DAY, Instant, format_timedelta
from onceward_fuzz.audit.overlaps import find_overlaps
from onceward_fuzz.audit.reading.timestamps import AmbiguousInstant
from onceward_fuzz.audit.report import AuditReport, Diagnostic, format_count, format_list
from onceward_fuzz.audit.schedules import merging
from onceward_fuzz.audit.schedules.assignment import SlotAssignment, is_strictly_increasing
from onceward_fuzz.audit.schedules.liveness import LivenessChecker, MissedRange
from onceward_fuzz.audit.schedules.runs import (
    LoggedJob,
    LoggedRun,
    RowPhase,
    RunAttributes,
)
from onceward_fuzz.audit.schedules.segments import (
    LogContext,
    SegmentFinder,
    get_named_schedule,
    get_starts,
)
from onceward_fuzz.audit.schedules.slot_rules import (
    SCHEDULE_HINT,
    JobFindings,
    SlotRuleChecker,
    check_scheduled_for,
)
from onceward_fuzz.audit.settings import AuditSettings, RunKind, RunOutcome
from onceward_fuzz.audit.timeline import Timeline, TimelineMark
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.scheduler.rule_ids import SchedulerRule

_DUPLICATE_RULES = (RecurringRule.ONCE_PER_DAY, SchedulerRule.ONCE_PER_SLOT)
_get_start = attrgetter("start")


def check_jobs(jobs: list[LoggedJob], settings: AuditSettings, report: AuditReport) -> None:
    """Check each of `jobs`, and add the results to `report`. This empties `jobs`."""
    for job in jobs:
        job.runs.sort(key=_get_start)
    last_instants = [job.runs[-1].start for job in jobs if job.runs]
    last_instants += [job.last_skipped_at for job in jobs if job.last_skipped_at]
    context = LogContext(
        settings, settings.log_end or max(last_instants, default=Instant()), len(jobs)
    )
    report.schedule_count = len(jobs)
    known_names = {name for job in jobs for name in (job.name, job.subject)}
    for name in sorted(settings.schedules_by_name.keys() - known_names):
        message = "--schedule names this job, but the log has no row of it. Is the name right?"
        diagnostics = (
            report.violations if settings.fails_on_missed else report.inconclusive_findings
        )
        diagnostics.append(Diagnostic(name, str(RecurringRule.DUE_WORK_STARTS), message))
    while jobs:  # Popping frees each job's runs, which lowers peak memory.
        job = jobs.pop()
        if job.has_ambiguous_times:
            report.add_job_report(_check_each_reading(job, context))
        else:
            report.add_job_report(_JobChecker(job, context).check(job.runs))
    is_any_slot_checked = any(report.checked_counts[rule] for rule in _DUPLICATE_RULES)
    if report.schedule_count and not (is_any_slot_checked or report.inconclusive_findings):
        message = (
            f"no job has two scheduled runs to compare: {SCHEDULE_HINT}, or export a longer "
            "period. If scheduled runs were taken as others, give --trigger WORD=scheduled"
        )
        diagnostic = Diagnostic("every job", str(RecurringRule.ONCE_PER_DAY), message)
        report.inconclusive_findings.append(diagnostic)


def _check_each_reading(job: LoggedJob, context: LogContext) -> AuditReport:
    """Check `job` with its local times in a fold read in each plausible way.

    A violation is reported only if every reading has one.
    """

    def check_reading(is_second_occurrence: Callable[[int], bool]) -> AuditReport:
        ambiguous_indexes = count()
        runs = [
            _move_to_second_occurrence(run)
            if isinstance(run.start, AmbiguousInstant)
            and is_second_occurrence(next(ambiguous_indexes))
            else run
            for run in job.runs
        ]
        return _JobChecker(job, context).check(sorted(runs, key=_get_start))

    # A job with a wildcard hour runs at both occurrences, so its rows come in pairs.
    alternating = check_reading(lambda index: index % 2 == 1)
    if SchedulerRule.ONCE_PER_SLOT in alternating.checked_counts and alternating.verdict == "pass":
        return alternating
    reports = [check_reading(lambda _: False), check_reading(lambda _: True), alternating]
    report = min(reports, key=lambda each: (len(each.violations), len(each.inconclusive_findings)))
    if not report.violations:
        for violation in max((each.violations for each in reports), key=len):
            message = (
                f"{violation.message}. That depends on which occurrence of a repeated local time "
                "is meant: export the log with UTC offsets"
            )
            report.inconclusive_findings.append(replace(violation, message=message))
    return report


def _move_to_second_occurrence(run: LoggedRun) -> LoggedRun:
    start, end, scheduled_for = (
        getattr(value, "second", value) for value in (run.start, run.end, run.scheduled_for)
    )
    return replace(run, start=start, end=end, scheduled_for=scheduled_for)


def _may_hide_overlap(run: LoggedRun, next_run: LoggedRun) -> bool:
    """Return whether `run`, which has no logged end, may have lasted until `next_run` started.

    A crash leaves no end, and a re-run may replace the end of the first attempt.
    """
    attributes = run.attributes
    has_ended = attributes.outcome is RunOutcome.FAILED or (
        attributes.outcome is RunOutcome.SUCCEEDED and not attributes.preset.keeps_first_end
    )
    is_retried = next_run.attributes.kind is RunKind.RETRY or (run.id and run.id == next_run.id)
    return not (has_ended or is_retried)


class _JobChecker:
    def __init__(self, job: LoggedJob, context: LogContext) -> None:
        self._job, self._context = job, context
        self._findings = JobFindings(job.subject)
        self._report = self._findings.report
        self._liveness = LivenessChecker(context, self._findings)
        self._missed_ranges: dict[SlotAssignment, list[MissedRange]] = {}

    def check(self, rows: list[LoggedRun]) -> AuditReport:
        """Check the job's `rows`, which are sorted by start."""
        attributes = {row.attributes for row in rows}
        runs = rows
        if any(each.phase is RowPhase.START for each in attributes):
            runs = merging.pair_start_and_finish_rows(rows)
            attributes = {run.attributes for run in runs}
        starts = get_starts(runs)
        if not is_strictly_increasing(starts):
            runs = self._merge_rows(runs)
            starts = get_starts(runs)
        self._record_excluded_rows("merged with another row of the same run", len(rows) - len(runs))

        scheduled_runs, retries = merging.split_off_retries(runs, attributes)
        self._record_excluded_rows(
            "taken as manual runs, retries or events", len(runs) - len(scheduled_runs)
        )
        if scheduled_runs:
            scheduled_starts = starts if scheduled_runs is runs else get_starts(scheduled_runs)
            self._check_scheduled_runs(scheduled_runs, scheduled_starts, retries, attributes)
        elif runs and get_named_schedule(self._job, self._context.settings):
            self._liveness.report_problem("it has a schedule, but no scheduled run")
        if any(each.kind is RunKind.EVENT for each in attributes):
            exclusive_runs = [run for run in runs if run.attributes.kind is not RunKind.EVENT]
            self._check_overlaps(exclusive_runs, get_starts(exclusive_runs))
        else:
            self._check_overlaps(runs, starts)
        if scheduled_runs or not runs:
            self._liveness.check_outcomes(self._job, scheduled_runs, retries)
        if self._context.settings.builds_timelines and runs:
            self._report.timelines.append(self._build_timeline(runs, scheduled_runs))
        return self._report

    def _record_excluded_rows(self, reason: str, row_count: int) -> None:
        if row_count:
            self._report.excluded_rows[reason] += row_count

    def _merge_rows(self, rows: list[LoggedRun]) -> list[LoggedRun]:
        runs, repeated_runs = merging.merge_rows(rows)
        for run in repeated_runs:
            if run.attributes.kind is not RunKind.EVENT:
                message = f"two rows are identical, for a run at {run}"
                ambiguity = "It ran twice or was logged twice, and only a `run_id` can tell which"
                self._findings.add_finding(
                    RecurringRule.ONCE_PER_DAY, message, [run], None, ambiguity
                )
        return runs

    def _check_scheduled_runs(
        self,
        runs: list[LoggedRun],
        starts: list[Instant],
        retries: list[LoggedRun],
        attributes: set[RunAttributes],
    ) -> None:
        finder = SegmentFinder(self._job, self._context, self._report)
        assignments = finder.assign_runs(runs, starts, attributes)
        for assignment in assignments:
            SlotRuleChecker(assignment, self._findings).check()
            self._missed_ranges[assignment] = self._liveness.check_slots(assignment, retries)
        if assignments and assignments[-1].starts[-1] == starts[-1]:
            last_start = max([starts[-1], *(retry.start for retry in retries)])
            silent_ranges = self._liveness.check_silence(assignments[-1], last_start)
            self._missed_ranges[assignments[-1]] += silent_ranges
        if finder.unexplained_runs:
            self._check_without_schedule(finder.unexplained_runs)

    def _check_without_schedule(self, runs: list[LoggedRun]) -> None:
        rule, report = RecurringRule.ONCE_PER_DAY, self._report
        remedy = f"If the job recurs, {SCHEDULE_HINT}. Otherwise leave it out of the log"
        check_scheduled_for(runs, self._findings)
        if all(run.scheduled_for for run in runs) and len(runs) > 1:
            report.checked_counts[rule] += 1
            reason = "no schedule could be inferred"
            self._liveness.report_undecided(reason, remedy)
        elif len(runs) == 1:
            self._record_excluded_rows(
                "that are their job's only scheduled run, and so no duplicate", 1
            )
            self._liveness.report_undecided("one run shows no schedule", remedy)
        else:
            report.undecided_counts[rule, "no schedule could be inferred"] += 1
            message = (
                f"no schedule explains its {format_count(len(runs), 'run')}, so they were not "
                f"checked for duplicates: {SCHEDULE_HINT}, or export `scheduled_for`"
            )
            report.inconclusive_findings.append(Diagnostic(self._job.subject, str(rule), message))

    def _check_overlaps(self, runs: list[LoggedRun], starts: list[Instant]) -> None:
        rule = RecurringRule.NO_OVERLAP
        ends: list[Any] = [run.end for run in runs]
        if runs and not any(ends):
            self._report.undecided_counts[rule, "no run has `ended_at`"] += 1
        if len(runs) < 2 or not any(ends):
            return
        self._report.checked_counts[rule] += 1
        with suppress(TypeError):  # A run has no end.
            if all(map(le, ends, starts[1:], strict=False)):
                return
        if not all(ends[:-1]):
            reason = "some runs have no `ended_at`, and may hide an overlap"
            self._report.undecided_counts[rule, reason] += 1
            self._report_unfinished_runs(runs)
        for earlier, later, remaining in find_overlaps(runs):
            message = (
                f"the run at {later} began {format_timedelta(remaining)} before the end of the run "
                f"at {earlier}"
            )
            self._findings.add_finding(rule, message, [earlier, later], None)

    def _report_unfinished_runs(self, runs: list[LoggedRun]) -> None:
        """Report those of `runs` that may have been in progress when the next one started."""
        unfinished_runs = [
            run
            for run, next_run in pairwise(runs)
            if run.end is None and _may_hide_overlap(run, next_run)
        ]
        if unfinished_runs and self._context.settings.field_paths.get("ended_at") != "":
            listing = format_list(map(str, unfinished_runs), len(unfinished_runs))
            message = f"a later run began while the log shows no end of the run at {listing}"
            ambiguity = (
                "That is an overlap if it was still running. Export its end or its failure, or "
                "ignore missing ends with --map ended_at="
            )
            rule = RecurringRule.NO_OVERLAP
            self._findings.add_finding(rule, message, unfinished_runs, None, ambiguity)

    def _build_timeline(self, runs: list[LoggedRun], scheduled_runs: list[LoggedRun]) -> Timeline:
        schedules = dict.fromkeys(assignment.job_schedule for assignment in self._missed_ranges)
        captions = (f"{each.description}{' (inferred)' * each.is_inferred}" for each in schedules)
        caption = "; ".join(dict.fromkeys(captions)) or "no schedule"
        end = runs[-1].start
        if any(self._missed_ranges.values()):
            # The axis extends past the last run by at most the runs' span, or by one day.
            end = max(end, min(self._context.log_end, end + max(end - runs[0].start, DAY)))
        zone = runs[-1].attributes.zone or "UTC"
        timeline = Timeline(self._job.subject, caption, zone, runs[0].start, end)
        for assignment, missed_ranges in self._missed_ranges.items():
            instants = assignment.timetable.instants
            for slot in assignment.distinct_slots:
                timeline.add_mark(TimelineMark.SLOT, instants[slot])
            for first_slot, last_slot, slot_count in missed_ranges:
                first, last = instants[first_slot], instants[last_slot]
                timeline.add_marks_between(TimelineMark.MISSED_SLOT, first, last, slot_count)
        scheduled_ids = set(map(id, scheduled_runs))
        for run in runs:
            mark = TimelineMark.RUN if id(run) in scheduled_ids else TimelineMark.UNSCHEDULED_RUN
            if run.attributes.outcome is RunOutcome.FAILED:
                mark = TimelineMark.FAILED_RUN
            timeline.add_mark(self._findings.run_marks.get(id(run), mark), run.start)
        return timeline
