"""Checks that each tool call reaches only the journal of the caller's own mission."""

from collections import Counter

from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.commands import (
    AttachCommand,
    InspectToolCall,
    Reply,
    ReportToolCall,
    UnknownToolCall,
)
from onceward_spec.recurring.rule_ids import RecurringRule

# A journal may be bounded, but it keeps at least this many of the latest progress reports.
MIN_RETAINED_REPORT_COUNT = 50
# A passage, the coordinator's session ID for a one-time mission, or None for no mission.
type Mission = PassageClaim | str | None


class ToolRoutingMonitor(ScheduleMonitor):
    """Checks `tool-routing`, `no-mission-refused` and `no-control-tool`.

    No two sessions report the same summary, so an inspection shows where each report went.
    """

    feature = "tools"

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._mission_by_summary: dict[str, Mission] = {}
        # For each mission, by tool call: the summary, or None if the journal need not show it.
        self._summaries: dict[Mission, dict[str, str | None]] = {}
        self._accepted_before_inspection: dict[str, set[str]] = {}  # By tool call.
        self._possibly_attached: set[Mission] = set()
        self._certainly_attached: set[Mission] = set()

    def on_report_tool_called(self, event: events.ReportToolCalled) -> None:
        """Remember which passage made a report."""
        self._record_report(event.claim, event.report, event.reply)

    def on_tool_called(self, event: events.ToolCalled) -> None:
        """Remember a call, and check its reply if it has one."""
        mission, call, reply = event.mission, event.command, event.reply
        if isinstance(call, AttachCommand):
            self._possibly_attached.add(mission)
            if reply and reply.outcome == "completed":
                self._certainly_attached.add(mission)
        elif isinstance(call, UnknownToolCall):
            if reply:
                is_refused = reply.outcome in ("refused", "unknown")
                message = f"an agent called {call.name}, which answered {reply.outcome}"
                self.results.check_rule(RecurringRule.NO_CONTROL_TOOL, is_refused, message)
        else:
            if isinstance(call, ReportToolCall):
                self._record_report(mission, call, reply)
            elif reply is None:
                self._accepted_before_inspection[call.call] = self._get_accepted_calls(mission)
            if reply:
                self._check_admission(mission, call, reply)
                if isinstance(call, InspectToolCall) and reply.outcome == "completed":
                    self._check_inspection(mission, call, reply.reports or ())

    def _record_report(self, mission: Mission, report: ReportToolCall, reply: Reply | None) -> None:
        self._mission_by_summary[report.summary] = mission
        is_accepted = reply is not None and reply.outcome == "completed"
        must_show = is_accepted and not report.final and self._may_exist(mission)
        summaries = self._summaries.setdefault(mission, {})
        summaries[report.call] = report.summary if must_show else None

    def _get_accepted_calls(self, mission: Mission) -> set[str]:
        return {call for call, summary in self._summaries.get(mission, {}).items() if summary}

    def _may_exist(self, mission: Mission) -> bool:
        return isinstance(mission, PassageClaim) or mission in self._possibly_attached

    def _check_admission(
        self, mission: Mission, call: ReportToolCall | InspectToolCall, reply: Reply
    ) -> None:
        is_served = reply.outcome == "completed"
        if not self._may_exist(mission):
            message = "a call from a session of no mission was served"
            self.results.check_rule(RecurringRule.NO_MISSION_REFUSED, not is_served, message)
            return
        segment = self.get_open_segment()
        if isinstance(mission, PassageClaim):
            exists = mission == segment.pending
        else:
            exists = mission in self._certainly_attached
        if exists and call.journal is None and segment.disturbances.is_fault_free:
            message = f"a call from a mission's own session answered {reply.outcome}"
            self.results.check_rule(RecurringRule.TOOL_ROUTING, is_served, message)

    def _check_inspection(
        self, mission: Mission, call: InspectToolCall, summaries: tuple[str, ...]
    ) -> None:
        for summary in summaries:
            author = self._mission_by_summary.get(summary, mission)
            # All sessions outside any passage may share the one-time journal.
            is_isolated = isinstance(mission, PassageClaim) or isinstance(author, PassageClaim)
            is_foreign = summary not in self._mission_by_summary or (
                is_isolated and author != mission
            )
            message = f"the journal shows {summary!r}, which this mission did not report"
            self.results.check_rule(RecurringRule.TOOL_ROUTING, not is_foreign, message)
        accepted_calls = self._accepted_before_inspection.pop(call.call)
        latest = list(self._summaries.get(mission, {}).items())[-MIN_RETAINED_REPORT_COUNT:]
        expected = Counter(summary for call_id, summary in latest if call_id in accepted_calls)
        for expected_summary, count in expected.items():
            message = f"the accepted report {expected_summary!r} is not in its mission's journal"
            is_shown = summaries.count(expected_summary) >= count
            self.results.check_rule(RecurringRule.TOOL_ROUTING, is_shown, message)
