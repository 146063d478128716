"""Turning the events of one `recurring` step into the notes of a trace."""

from typing import Any, NamedTuple

from onceward_properties.oracle.calendar import format_duration
from onceward_properties.oracle.trace import Lane, TraceNote, format_fault_note
from onceward_properties.recurring import events
from onceward_properties.recurring.actions import Setup
from onceward_properties.recurring.call_formatter import CallFormatter
from onceward_properties.recurring.user import FUTURE_REVISION_OFFSET
from onceward_properties.simulator.fault_injector import get_operation_name
from onceward_spec.recurring import commands
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.commands import HistoryEntry, PendingSummary, ScheduleSnapshot


class _Entry(NamedTuple):
    note: TraceNote
    is_call: bool = False
    started_passage: str | None = None  # The passage whose start the note describes.


class EventFormatter:
    """Collects the notes of the current step, for a scenario with the given `setup`."""

    def __init__(self, setup: Setup) -> None:
        self.action_text: str | None = None  # Set if an event describes the step's action.
        self._entries: list[_Entry] = []
        self._is_reading_all_statuses = False
        self._calls = CallFormatter()
        self._second_schedule_id = setup.schedule_ids[1]
        self._schedule_id: str | None = None  # Of the event that is being formatted.
        self._now = setup.start
        self._snapshots: dict[str | None, ScheduleSnapshot] = {}
        self._command_names: dict[int, str] = {}  # By command ID.
        self._request_contents: dict[str, object] = {}  # By request ID.

    def start_step(self) -> None:
        """Discard the notes of the previous step."""
        self.action_text = None
        self._entries = []
        self._is_reading_all_statuses = False

    def get_notes(self, include_calls: bool) -> list[TraceNote]:
        """Return the step's notes, with its reads and writes if `include_calls` is true."""
        notes: list[TraceNote] = []
        for note, is_call, _ in self._entries:
            is_new = notes[-1:] != [note] if is_call else note not in notes
            if is_new and (include_calls or not is_call):
                notes.append(note)
        return notes

    def observe_call(self, call: object, value: Any) -> None:
        """Note that the port call `call` took effect and returned `value`."""
        if note := self._calls.format_call(call, value):
            self._entries.append(_Entry(note, is_call=True))

    def observe_event(self, schedule_id: str | None, event: events.Event) -> None:
        """Note `event`, which concerns the schedule `schedule_id` or else all of them."""
        self._schedule_id = schedule_id
        match event:
            case events.FaultInjected():
                self._entries.append(_Entry(format_fault_note(event)))
            case events.TimeAdvanced() | events.WallClockSet():
                self._now = event.now
            case events.SecondProcessStarted():
                self._add_note("scheduler", "in a second process")
            case events.RequestSent():
                self.action_text = self._format_request(event)
                if event.issued_at != self._now:
                    self.action_text += self._format_proof(event.issued_at)
            case events.RequestLost():
                self.action_text = f"{event.command.action} is signed, but does not arrive"
            case events.StatusSweepStarted():
                self._is_reading_all_statuses = True
            case events.StatusQuerySent():
                self._observe_query(event)
            case events.ReplyReceived():
                self._observe_reply(event)
            case events.ToolCalled():
                self._observe_tool_call(event)
            case events.StartMessageAdmitted():
                passage = _format_passage(event.claim)
                note = self._build_note("runtime", f"agent starts for {passage}")
                self._entries.append(_Entry(note, started_passage=passage))
            case events.ReportToolCalled() if event.reply is None:
                reporter = "the coordinator" if event.from_coordinator else "a child"
                finality = "" if event.report.final else " (not final)"
                self._add_note("runtime", f"{reporter} reports {event.report.outcome}{finality}")
            case events.QuiescenceReached() if event.snapshot is not None:
                self._observe_snapshot(event.snapshot)

    def _build_note(self, lane: Lane, text: str) -> TraceNote:
        is_second = self._schedule_id == self._second_schedule_id
        return TraceNote(lane, f"[{self._schedule_id}] {text}" if is_second else text)

    def _add_note(self, lane: Lane, text: str) -> None:
        self._entries.append(_Entry(self._build_note(lane, text)))

    def _format_request(self, event: events.RequestSent) -> str:
        command = event.command
        text = get_operation_name(command)
        if isinstance(command, commands.ControlCommand):
            text = command.action
        self._command_names[event.id] = text
        if isinstance(command, commands.EditCommand):
            watches = " and ".join(command.watches) or "nothing"
            text += f" to {command.clock.time}, watching {watches}"
        if previous := self._request_contents.get(command.request):
            is_same = previous == command
            return f"{text} is sent again" if is_same else f"{text} under a request ID used before"
        self._request_contents[command.request] = command
        snapshot = self._snapshots.get(self._schedule_id)
        if snapshot and not isinstance(command, commands.CreateCommand):
            revision_lead = command.expected_revision - snapshot.revision
            if not 0 <= revision_lead < FUTURE_REVISION_OFFSET:
                return f"{text} expecting revision {command.expected_revision}"
        return text

    def _format_proof(self, issued_at: int | None) -> str:
        if issued_at is None:
            return ""
        age = format_duration(abs(self._now - issued_at)) or "0 s"
        return f", with a proof {age} {'in the future' if issued_at > self._now else 'old'}"

    def _observe_query(self, event: events.StatusQuerySent) -> None:
        query = event.query
        if self._is_reading_all_statuses:
            self._command_names[event.id] = f"{query.action} at {query.expected_revision}"
            return
        self._command_names[event.id] = f"the read of {query.action}"
        self.action_text = f"read the status of {query.action}{self._format_proof(query.issued_at)}"
        if event.altered:
            self.action_text += ", with its action or revision altered"

    def _observe_reply(self, event: events.ReplyReceived) -> None:
        reply, command_name = event.reply, self._command_names[event.id]
        if status := reply.fate:
            detail = "incomplete" if status.complete is False else status.reason
            source = "" if self.action_text else f"{command_name} says "
            self._add_note("scheduler", f"{source}{status.verdict}{_parenthesize(detail)}")
        elif reply.outcome != "completed" or not self.action_text:
            self._add_note("scheduler", f"{command_name} answers {reply.reason or reply.outcome}")

    def _observe_tool_call(self, event: events.ToolCalled) -> None:
        call, reply = event.command, event.reply
        if isinstance(call, commands.AttachCommand):
            return
        if reply is not None and reply.reports is not None:
            self._add_note("scheduler", f"sees {len(reply.reports)} of the reports")
        elif reply is not None:
            self._add_note("scheduler", reply.outcome)
        else:
            if event.mission is None:
                mission = "no mission"
            else:
                mission = "a one-time mission" if isinstance(event.mission, str) else "a passage"
            if isinstance(call, commands.UnknownToolCall):
                tool = call.name
            else:
                selector = ", naming another journal" if call.journal else ""
                tool = f"{get_operation_name(call)}{selector}"
            self.action_text = f"a session of {mission} calls {tool}"

    def _observe_snapshot(self, after: ScheduleSnapshot) -> None:
        before = self._snapshots.get(self._schedule_id)
        self._snapshots[self._schedule_id] = after
        if before is not None:
            for result in _get_new_results(before, after):
                self._insert_archive_note(result)
            if after.pending and after.pending != before.pending:
                self._add_pending_note(after.pending)
        if before is None or after.state != before.state:
            self._add_note("scheduler", f"shows {after.state}")
        if before is None:
            return
        if after.interruption_reason == "error" and before.interruption_reason != "error":
            self._add_note("scheduler", "the reason is error")
        if after.last_error and not before.last_error:
            self._add_note("scheduler", "lastError shows")

    def _insert_archive_note(self, result: HistoryEntry) -> None:
        """An archive shows only in the next snapshot, but preceded the next passage's start."""
        passage = _format_passage(result)
        later_starts = (
            index
            for index, entry in enumerate(self._entries)
            if entry.started_passage not in (None, passage)
        )
        text = f"{passage} archived as {result.outcome}{_parenthesize(result.reason)}"
        entry = _Entry(self._build_note("store", text))
        self._entries.insert(next(later_starts, len(self._entries)), entry)

    def _add_pending_note(self, pending: PendingSummary) -> None:
        passage = _format_passage(pending)
        if pending.status != "running":
            self._add_note("store", f"{passage} is {pending.status}{_parenthesize(pending.reason)}")
        elif not any(entry.started_passage for entry in self._entries):
            self._add_note("store", f"{passage} is pending")


def _get_new_results(before: ScheduleSnapshot, after: ScheduleSnapshot) -> list[HistoryEntry]:
    new_results = [result for result in after.history if result not in before.history]
    if not new_results and len(after.history) > len(before.history):
        return [after.history[-1]]  # It duplicates an earlier result.
    return new_results


def _format_passage(passage: PassageClaim | PendingSummary | HistoryEntry) -> str:
    return passage.day or "the manual passage"


def _parenthesize(reason: str | None) -> str:
    return f" ({reason})" if reason else ""
