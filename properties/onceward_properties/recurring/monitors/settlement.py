"""Checks when a passage may be archived, and with which outcome.

Once an admitted family is quiescent, only a late or repeated prompt can make it active again. So
unless it was reactivated, a family that is active at the end of a segment was never quiescent, and
no order of reads can justify its archive.
"""

from typing import NamedTuple

from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.requests import STOPPING_ACTIONS
from onceward_properties.recurring.monitors.recording.segment import TraceSegment, format_passage
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.commands import HistoryEntry
from onceward_spec.recurring.rule_ids import RecurringRule


class _FinalReport(NamedTuple):
    outcome: str
    is_acknowledged: bool


class SettlementMonitor(ScheduleMonitor):
    """Checks the rules on final reports, quiescence, outcomes and passages that never started."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        # For each passage, by tool call: the final reports that were not refused.
        self._final_reports: dict[PassageClaim, dict[str, _FinalReport]] = {}
        self._was_dispatch_forbidden = False  # At any time since the pending passage began.

    def on_report_tool_called(self, event: events.ReportToolCalled) -> None:
        """Remember a final report, and check its reply."""
        report, reply = event.report, event.reply
        if not report.final or report.outcome == "blocked":
            return
        reports = self._final_reports.setdefault(event.claim, {})
        is_accepted = reply is not None and reply.outcome == "completed"
        reports[report.call] = _FinalReport(report.outcome, is_accepted and event.from_coordinator)
        if reply is None:
            return
        segment = self.get_open_segment()
        if not event.from_coordinator:
            message = "a final report was accepted from a session other than the coordinator"
            self.results.check_rule(RecurringRule.COORDINATOR_REPORTS, not is_accepted, message)
        elif len(reports) == 1 and event.claim == segment.pending:
            if segment.disturbances.is_fault_free:
                message = f"the coordinator's final report answered {reply.outcome}"
                self.results.check_rule(RecurringRule.JOURNAL, is_accepted, message)
            else:
                self.results.record_exemption(RecurringRule.JOURNAL)
        if reply.outcome == "refused":
            del reports[report.call]

    def on_timer_caused_calls(self, event: events.TimerCausedCalls) -> None:
        """Count a wake that correctly left a passage pending."""
        segment = self.get_open_segment()
        if segment.last and segment.last.pending and segment.last.is_observed:
            family = segment.runtime.get_family(segment.last.pending)
            if family.activity:
                rule = (
                    RecurringRule.UNKNOWN_STAYS_PENDING
                    if event.faulted
                    else RecurringRule.WHOLE_FAMILY
                )
                self.results.reached[rule] += 1
            elif family.session_count > self.limits.family:
                self.results.reached[RecurringRule.FAMILY_CEILING] += 1

    def check_transition(self, segment: TraceSegment) -> None:
        """Check each passage that `segment` archived."""
        self._was_dispatch_forbidden |= (
            segment.may_have_run(*STOPPING_ACTIONS)
            or segment.before.desired_state != "running"
            or segment.disturbances.had_fatal_fault
        )
        for claim, result in segment.changes.archived:
            family = segment.runtime.get_family(claim)
            if result.reason == "not-started" and family.is_admitted:
                self._check_admitted_but_not_started(claim, segment)
            elif result.reason == "not-started":
                self._check_not_started(claim, result, segment)
            elif not family.is_admitted:
                message = f"{format_passage(claim)} was never sent, and is {result.outcome}"
                self.results.record_violation(RecurringRule.NOT_STARTED, message)
            elif claim in segment.runtime.reactivated_passages:
                self.results.record_exemption(RecurringRule.WHOLE_FAMILY)
            else:
                self._check_quiescence(claim, segment)
                self._check_outcome(claim, result, segment)
        pending = segment.after.pending
        if pending and segment.disturbances.faults and segment.has_only_wakes:
            self._count_correct_wait(pending, segment)
        if pending is None:
            self._was_dispatch_forbidden = False
        # Not archiving a family that changes between reads is evidence for the rule.
        self.results.reached[RecurringRule.CONFIRMED_QUIET] += (
            pending in segment.activity.concurrently_changed
        )

    def _count_correct_wait(self, claim: PassageClaim, segment: TraceSegment) -> None:
        """Count a wake with a fault that left the unsettleable passage `claim` pending."""
        family = segment.runtime.get_family(claim)
        self.results.reached[RecurringRule.WHOLE_FAMILY] += family.activity is not None
        self.results.reached[RecurringRule.FAMILY_CEILING] += (
            family.session_count > self.limits.family
        )

    def _check_admitted_but_not_started(self, claim: PassageClaim, segment: TraceSegment) -> None:
        family, disturbances = segment.runtime.get_family(claim), segment.disturbances
        was_admitted_meanwhile = claim in segment.activity.admitted_passages
        message = (
            f"{format_passage(claim)} is archived as not started, but its message was admitted"
        )
        if was_admitted_meanwhile and (family.had_late_prompt or disturbances.has_second_process):
            self.results.record_exemption(RecurringRule.NO_STRAY_START)
        elif family.was_pruned and claim not in segment.before.recorded_admissions:
            self.results.record_violation(RecurringRule.LOST_ADMISSION, message)
        elif was_admitted_meanwhile and disturbances.had_concurrency:
            self.results.record_violation(RecurringRule.NO_STRAY_START, message)
        else:
            self.results.record_violation(RecurringRule.NOT_STARTED, message)

    def _check_not_started(
        self, claim: PassageClaim, result: HistoryEntry, segment: TraceSegment
    ) -> None:
        runtime, disturbances, passage = (
            segment.runtime,
            segment.disturbances,
            format_passage(claim),
        )
        self.results.reached[RecurringRule.NO_STRAY_START] += disturbances.had_concurrency
        # Being paused forbids a retry, but not the first attempt of a Run now.
        is_first_attempt = claim.request and claim in segment.changes.begun
        was_forbidden = self._was_dispatch_forbidden and not (
            is_first_attempt and segment.isolated_attempt
        )
        has_cause = was_forbidden or runtime.deleted_conversations or runtime.input_may_overflow
        message = f"{passage} is archived as not started, although nothing prevents its start"
        self.results.check_rule(RecurringRule.NOT_STARTED, has_cause, message)
        message = f"{passage} never started, and its outcome is {result.outcome}; expected failed"
        self.results.check_rule(RecurringRule.NOT_STARTED, result.outcome == "failed", message)

        # The contract also accepts a pause that has ended, or an input that fits only in part.
        has_permanent_cause = (
            segment.after.desired_state != "running"
            or segment.may_have_run(*STOPPING_ACTIONS)
            or runtime.deleted_conversations
            or runtime.has_oversize_message
        )
        if has_permanent_cause or disturbances.had_fatal_fault or disturbances.had_concurrency:
            return
        if runtime.input_may_overflow:
            message = f"{passage} is archived as not started, although some messages would fit"
            self.results.record_violation(RecurringRule.FROZEN_INPUT, message)
        else:
            message = f"{passage} is archived as not started after a Resume"
            self.results.record_violation(RecurringRule.CATCH_UP_ON_PLAY, message)

    def _check_quiescence(self, claim: PassageClaim, segment: TraceSegment) -> None:
        family, passage = segment.runtime.get_family(claim), format_passage(claim)
        if claim in segment.activity.concurrently_changed:
            rule = RecurringRule.CONFIRMED_QUIET
        else:
            rule = (
                RecurringRule.UNKNOWN_STAYS_PENDING
                if segment.disturbances.faults
                else RecurringRule.WHOLE_FAMILY
            )
        message = f"{passage} is archived while {family.activity}"
        self.results.check_rule(rule, family.activity is None, message)
        if (count := family.session_count) > self.limits.family:
            message = (
                f"{passage} is archived with {count} sessions; the limit is {self.limits.family}"
            )
            self.results.record_violation(RecurringRule.FAMILY_CEILING, message)

    def _check_outcome(
        self, claim: PassageClaim, result: HistoryEntry, segment: TraceSegment
    ) -> None:
        family = segment.runtime.get_family(claim)
        reports = self._final_reports.get(claim, {}).values()
        possible_outcomes = {report.outcome for report in reports}
        if not any(report.is_acknowledged for report in reports):
            possible_outcomes.add("failed" if family.has_failed_turn else "ended-without-report")
        is_interrupted = result.reason == "interrupted"
        error = None
        if result.outcome not in possible_outcomes:
            error = f"expected {' or '.join(sorted(possible_outcomes))}"
        elif result.outcome == "ended-without-report":
            if family.has_cut_turn and not is_interrupted:
                error = "expected the reason interrupted, because a restart cut a turn"
            elif is_interrupted and not family.was_cut_or_interrupted:
                error = "its reason is interrupted, but no turn was cut or interrupted"
        is_concurrent = claim in segment.activity.concurrently_changed
        message = f"{format_passage(claim)} is archived as {result.outcome}; {error}"
        self.results.check_rule(
            RecurringRule.CONFIRMED_QUIET if is_concurrent else RecurringRule.OUTCOMES,
            not error,
            message,
        )
