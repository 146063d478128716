"""The human gate opens exactly for a person's answer in the session started for that decision."""

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import FactTracker
from onceward_properties.gateway.history_recorder import GatewayHistoryRecorder
from onceward_properties.invariants.gateway import find_gate_bypass
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_properties.simulator.events import FaultInjected
from onceward_spec.gateway.messages import HUMAN_DECISION_REQUIRED, DecideCall
from onceward_spec.gateway.rule_ids import GatewayRule


class HumanGateMonitor(Monitor[None]):
    """Checks the reply to each call of the gate, and the journal entry that follows it."""

    def __init__(
        self, results: CheckResults, facts: FactTracker, recorder: GatewayHistoryRecorder
    ) -> None:
        super().__init__(results)
        self._facts = facts
        self._recorder = recorder
        self._forms: dict[str, events.FormContext] = {}
        self._confirmed_forms: set[str] = set()
        # The open calls that were valid when they were sent, and whether a fault has hit each.
        self._has_fault_by_call: dict[DecideCall, bool] = {}

    def on_form_opened(self, event: events.FormOpened) -> None:
        """Record which session and mission the form in `event` belongs to."""
        self._forms[event.context.form] = event.context

    def on_marks_stored(self, event: events.MarksStored) -> None:
        """Record whether the form in `event` has a confirmed mark."""
        if any(mark.confirmed for mark in event.marks):
            self._confirmed_forms.add(event.form)

    def on_gate_call_sent(self, event: events.GateCallSent) -> None:
        """Track the call in `event` if it is valid, because the gate must then open."""
        call = event.call
        if call.form in self._confirmed_forms and self._is_decision_session(call):
            self._has_fault_by_call[call] = False

    def on_fault_injected(self, event: FaultInjected) -> None:
        """If `event` failed a call of the service, exempt the open calls from `gate-opens`."""
        if events.is_service_error(event):
            self._has_fault_by_call = dict.fromkeys(self._has_fault_by_call, True)

    def on_gate_call_returned(self, event: events.GateCallReturned) -> None:
        """Check that the gate opened in `event` only for a valid call, and for every one."""
        call, reply = event.call, event.reply
        is_closed = reply.outcome != "completed"
        violation = find_gate_bypass(self._recorder.history)
        self.results.check_rule(GatewayRule.HUMAN_GATE, not violation, violation or "")
        if call.form not in self._confirmed_forms:
            message = f"the gate opened for {call.form}, which has no confirmed mark"
            self.results.check_rule(GatewayRule.HUMAN_GATE, is_closed, message)
        elif not self._is_decision_session(call):
            message = f"the gate opened for {call.form}, which belongs to another decision"
            self.results.check_rule(GatewayRule.DECISION_SESSION, is_closed, message)
        if reply.reason == "invalid":
            is_explained = (reply.detail or "").startswith(HUMAN_DECISION_REQUIRED)
            message = "the gate's refusal does not say that a human decision is required"
            self.results.check_rule(GatewayRule.HUMAN_GATE, is_explained, message)
        has_fault = self._has_fault_by_call.pop(call, None)
        if has_fault is None or not self._facts.system.is_mission_live(self._forms[call.form]):
            return
        if has_fault:
            self.results.record_exemption(GatewayRule.GATE_OPENS)
        else:
            message = f"a person answered {call.form}, but the gate replied: {reply.detail}"
            self.results.check_rule(GatewayRule.GATE_OPENS, not is_closed, message)

    def on_journal_inspected(self, event: events.JournalInspected) -> None:
        """Check that the journal in `event` has the accepted answer exactly once."""
        if event.reply.outcome == "completed":
            entry_count = (event.reply.decisions or ()).count(event.answer)
            message = f"the gate opened, and the journal has {entry_count} entries for the answer"
            self.results.check_rule(GatewayRule.HUMAN_DECISION_JOURNALED, entry_count == 1, message)

    def _is_decision_session(self, call: DecideCall) -> bool:
        """Return whether the form in `call` is from the fresh child that `call` describes."""
        context = self._forms[call.form]
        origin = context.origin
        is_named_child = (call.child, call.session, call.subagent_call) == (
            context.session,
            origin.parent,
            origin.call,
        )
        has_assignment = bool(call.assignment.strip()) and call.assignment in origin.prompt
        return is_named_child and origin.fresh and has_assignment
