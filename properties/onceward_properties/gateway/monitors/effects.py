"""What is reported about a request agrees with what the service has stored."""

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import FactTracker, RequestContext
from onceward_properties.gateway.history_recorder import GatewayHistoryRecorder
from onceward_properties.invariants.gateway import (
    find_false_no_effect_report,
    find_repeated_effect,
)
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.gateway.messages import (
    ControlBody,
    CreateBody,
    EditBody,
    Response,
    SnapshotBody,
    StatusBody,
)
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Intent


class EffectMonitor(Monitor[None]):
    """Checks the two invariants on controls, and the success or failure of every other route."""

    def __init__(
        self, results: CheckResults, facts: FactTracker, recorder: GatewayHistoryRecorder
    ) -> None:
        super().__init__(results)
        self._facts = facts
        self._recorder = recorder
        self._checked_history = recorder.history

    def on_schedule_stored(self, _: events.ScheduleStored) -> None:
        """Check the invariants, because the write may have applied a request."""
        self._check_invariants()

    def on_response_sent(self, event: events.ResponseSent) -> None:
        """Check the invariants, and the response in `event` against what is stored."""
        self._check_invariants()
        request, response = self._facts.get_request(event.request_number), event.response
        if request.principal is None:
            return
        match request.body:
            case StatusBody() as body:
                self._check_status_response(body, response)
            case SnapshotBody() as body if body.schedule in self._facts.system.schedules:
                self._check_success(request, response.status)
            case CreateBody() as body:
                self._check_create_response(request, body, response.status)
            case EditBody() as body:
                self._check_edit_response(request, body, response.status)

    def on_client_state_changed(self, event: events.ClientStateChanged) -> None:
        """Check the invariants, and that a request that `event` shows as done is complete."""
        self._check_invariants()
        released = event.state.released
        if released and released != event.previous_state.released and released[1] == "done":
            self._check_commit_report(released[0], "client", is_complete=True)

    def _check_invariants(self) -> None:
        """Evaluate each invariant whose part of the history has grown since the last call."""
        history, checked = self._recorder.history, self._checked_history
        self._checked_history = history
        has_new_effect = len(history.applied) > len(checked.applied)
        has_new_report = len(history.no_effect_reports) > len(checked.no_effect_reports)
        if has_new_report or (has_new_effect and history.no_effect_reports):
            violation = find_false_no_effect_report(history)
            self.results.check_rule(GatewayRule.NO_EFFECT_IS_TRUE, not violation, violation or "")
        if has_new_effect:
            violation = find_repeated_effect(history)
            self.results.check_rule(GatewayRule.AT_MOST_ONCE, not violation, violation or "")

    def _check_status_response(self, body: StatusBody, response: Response) -> None:
        if response.fate is not None and response.fate.verdict == "committed":
            is_acknowledged = isinstance(body, ControlBody) and response.status == 200
            is_complete = bool(response.fate.complete) or is_acknowledged
            self._check_commit_report(body.intent, "gateway", is_complete)

    def _check_commit_report(self, intent: Intent, reporter: str, is_complete: bool) -> None:
        system = self._facts.system
        is_true = intent in (system.completed if is_complete else system.recorded)
        state = "complete" if is_complete else "recorded"
        message = f"the {reporter} reports {intent.action} as {state}, but it is not"
        self.results.check_rule(GatewayRule.DONE_IS_TRUE, is_true, message)

    def _check_create_response(
        self, request: RequestContext, body: CreateBody, status: int
    ) -> None:
        system = self._facts.system
        if status == 200:
            message = f"/create returned 200, but schedule {body.create.schedule!r} does not exist"
            exists = body.create.schedule in system.schedules
            self.results.check_rule(GatewayRule.DONE_IS_TRUE, exists, message)
        if request.sent_write or not system.is_being_deleted(body.location):
            self._check_success(request, status)

    def _check_edit_response(self, request: RequestContext, body: EditBody, status: int) -> None:
        system = self._facts.system
        is_complete = body.edit.request in system.completed_edits
        if request.sent_write:
            is_unchanged = request.sent_write == body.edit
            message = "the gateway changed an edit before it sent it"
            self.results.check_rule(GatewayRule.AT_MOST_ONCE, is_unchanged, message)
        if status == 200:
            message = "/edit returned 200, but the edit is not complete"
            self.results.check_rule(GatewayRule.DONE_IS_TRUE, is_complete, message)
        # The service may refuse an edit, for instance because its revision is stale.
        is_blocked = system.is_being_deleted(body.location)
        must_succeed = is_complete if request.sent_write else not is_blocked
        if must_succeed:
            self._check_success(request, status)

    def _check_success(self, request: RequestContext, status: int) -> None:
        """Check that `request`, which nothing blocks, got the `status` 200."""
        if not self._facts.system.is_service_reachable:
            return
        if request.is_disturbed:
            self.results.record_exemption(GatewayRule.ROUTE_WORKS)
        else:
            message = f"{request.path} returned {status}, although none of its calls failed"
            self.results.check_rule(GatewayRule.ROUTE_WORKS, status == 200, message)
