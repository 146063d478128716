"""Checks the reasons in refusals and results. Both rules are implementation-defined."""

from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.requests import ControlAttempt
from onceward_properties.recurring.monitors.recording.segment import TraceSegment, format_passage
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.commands import HistoryEntry, Reply, UnknownToolCall
from onceward_spec.recurring.rule_ids import RecurringRule

_TOOL_REFUSAL_REASONS = ("invalid", "control-conflict", "not-found")


class ReasonCodeMonitor(ScheduleMonitor):
    """Checks `refusal-reasons` and `results-explained`."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._final_summaries: dict[PassageClaim, set[str]] = {}

    def on_boundary_input_sent(self, event: events.BoundaryInputSent) -> None:
        """Check the reason for refusing a schedule that exceeds a limit."""
        self._check_refusal(event.reply, "control-conflict" if event.is_id_taken else "invalid")

    def on_tool_called(self, event: events.ToolCalled) -> None:
        """Check the reason for refusing a tool call."""
        if isinstance(event.command, UnknownToolCall) or event.mission is None:
            self._check_refusal(event.reply, "not-found")
        else:
            self._check_refusal(event.reply, *_TOOL_REFUSAL_REASONS)

    def on_report_tool_called(self, event: events.ReportToolCalled) -> None:
        """Remember the summary of a final report, and check the reason for refusing a report."""
        if event.report.final:
            self._final_summaries.setdefault(event.claim, set()).add(event.report.summary)
        self._check_refusal(event.reply, *_TOOL_REFUSAL_REASONS)

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the refusal of an isolated control in `segment`, and its new results."""
        if attempt := segment.isolated_attempt:
            if attempt.command.expected_revision == segment.before.snapshot.revision:
                self._check_refusal(attempt.reply, "control-conflict")
                self._check_unoffered_control(attempt, segment)
            elif attempt.reuses_id:
                self._check_refusal(attempt.reply, "control-conflict", "revision-conflict")
            else:
                self._check_refusal(attempt.reply, "revision-conflict")
        for claim, result in segment.changes.archived:
            self._check_result(claim, result)

    def _check_unoffered_control(self, attempt: ControlAttempt, segment: TraceSegment) -> None:
        action, before = attempt.action, segment.before.snapshot
        if not attempt.is_new or attempt.reuses_id or segment.disturbances.has_second_process:
            return
        if (action, before.state) == ("resume", "paused"):
            is_expected = attempt.is_accepted or attempt.may_be_refused or before.unresolved
            message = "Resume was refused on a paused schedule"
            self.results.check_rule(RecurringRule.REFUSAL_REASONS, is_expected, message)
        elif action != "edit" and action not in before.actions:
            message = f"{action} was not offered, and was accepted"
            self.results.check_rule(RecurringRule.REFUSAL_REASONS, not attempt.is_accepted, message)

    def _check_refusal(self, reply: Reply | None, *reasons: str) -> None:
        if reply and reply.outcome == "refused":
            message = f"a refusal has the reason {reply.reason}; expected {' or '.join(reasons)}"
            self.results.check_rule(RecurringRule.REFUSAL_REASONS, reply.reason in reasons, message)

    def _check_result(self, claim: PassageClaim, result: HistoryEntry) -> None:
        if result.outcome == "ended-without-report":
            is_explained = result.reason is None or bool(result.summary)
        elif result.reason is None:
            is_explained = result.summary in self._final_summaries.get(claim, ())
        else:
            is_explained = result.reason in ("execution-failed", "not-started")
        message = (
            f"{format_passage(claim)} has reason {result.reason} and summary {result.summary!r}"
        )
        self.results.check_rule(RecurringRule.RESULTS_EXPLAINED, is_explained, message)
