"""Recording the history over which the gateway's invariants are stated."""

from typing import Literal

from msgspec.structs import replace

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import FactTracker
from onceward_properties.invariants.gateway_history import (
    AcceptedAnswer,
    AppliedRequest,
    GatewayHistory,
    NoEffectReport,
)
from onceward_spec.gateway.messages import StatusBody
from onceward_spec.gateway.state import Intent

_CONFLICT_CODES = ("recurrence-revision-conflict", "recurrence-control-conflict")


class GatewayHistoryRecorder:
    """Builds `history` from events. It checks nothing, so it continues after a violation."""

    def __init__(self, facts: FactTracker) -> None:
        self.history = GatewayHistory()
        self._facts = facts
        self._gateway_restart_count = 0
        self._stored_intents: dict[str, tuple[Intent, ...]] = {}  # By schedule.

    def on_gateway_restarted(self, _: events.GatewayRestarted) -> None:
        """Count the restart, so that later records say which gateway process they follow."""
        self._gateway_restart_count += 1

    def on_control_submitted(self, event: events.ControlSubmitted) -> None:
        """Add the request in `event` to `history.submitted`."""
        self._append("submitted", event.intent)

    def on_schedule_stored(self, event: events.ScheduleStored) -> None:
        """Add each control record that is new in `event` to `history.applied`."""
        previous_intents = self._stored_intents.get(event.schedule, ())
        self._stored_intents[event.schedule] = event.recorded
        for intent in event.recorded:
            if intent not in previous_intents:
                self._append("applied", AppliedRequest(intent, self._gateway_restart_count))

    def on_response_sent(self, event: events.ResponseSent) -> None:
        """Add a no-effect report if the response in `event` rejects a control request."""
        body, response = self._facts.get_request(event.request_number).body, event.response
        is_rejected = response.fate is not None and response.fate.verdict == "rejected"
        if isinstance(body, StatusBody) and (is_rejected or response.code in _CONFLICT_CODES):
            self._record_no_effect(body.intent, "gateway")

    def on_client_state_changed(self, event: events.ClientStateChanged) -> None:
        """Add a no-effect report if the client in `event` has just shown that outcome."""
        released = event.state.released
        if released is not None and released != event.previous_state.released:
            intent, outcome = released
            if outcome == "no-effect":
                self._record_no_effect(intent, "client")

    def on_form_answered(self, event: events.FormAnswered) -> None:
        """Add the answer in `event` to `history.answers`, with whether a person gave it."""
        number = event.request_number
        is_from_person = number is not None and self._facts.get_request(number).is_human_answer
        self._append("answers", AcceptedAnswer(event.form, is_from_person))

    def on_gate_call_returned(self, event: events.GateCallReturned) -> None:
        """Add the form in `event` to `history.passed_forms` if the gate opened."""
        if event.reply.outcome == "completed":
            self._append("passed_forms", event.call.form)

    def _record_no_effect(self, intent: Intent, reporter: Literal["client", "gateway"]) -> None:
        report = NoEffectReport(intent, reporter, self._gateway_restart_count)
        self._append("no_effect_reports", report)

    def _append(self, field_name: str, record: object) -> None:
        records = (*getattr(self.history, field_name), record)
        self.history = replace(self.history, **{field_name: records})
