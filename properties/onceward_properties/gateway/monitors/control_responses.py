"""The response to a control has the right status and code, and a valid control is dispatched."""

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import (
    IDLE_PHASES,
    START_ACTIONS,
    STOP_ACTIONS,
    SUPERSEDING_ACTIONS,
    FactTracker,
    RequestContext,
)
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.gateway.messages import ControlBody, Response
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Permit

NOT_DISPATCHED = "recurrence-not-dispatched"


class ControlResponseMonitor(Monitor[None]):
    """Checks each response of /control and /run-now to an authenticated caller."""

    def __init__(self, results: CheckResults, facts: FactTracker) -> None:
        super().__init__(results)
        self._facts = facts

    def on_response_sent(self, event: events.ResponseSent) -> None:
        """Check the response in `event` by whether its control was dispatched or refused."""
        request, response = self._facts.get_request(event.request_number), event.response
        body = request.body
        if request.principal is None or not isinstance(body, ControlBody):
            return
        summary = f"{body.action} got {response.status} {response.code or 'with no code'}"
        may_have_been_sent = request.is_dispatched or request.earlier_permits or body.retry
        if may_have_been_sent:
            message = f"{summary}, although this or an earlier attempt may have been sent"
            is_valid = response.code != NOT_DISPATCHED
            self.results.check_rule(GatewayRule.REFUSAL_CODES, is_valid, message)
        if request.is_dispatched:
            self._check_dispatched(request, body, response, summary)
        elif not request.is_duplicate and body.intent not in self._facts.system.rejected:
            if not may_have_been_sent:
                self._check_refusal_status(request, response, summary)
            if body.retry or not request.earlier_permits:
                self._check_refusal_is_justified(request, body, response, summary)

    def _check_dispatched(
        self, request: RequestContext, body: ControlBody, response: Response, summary: str
    ) -> None:
        """Check `response` against what `request` learned after its dispatch, under any fault."""
        status = request.own_status
        if status is not None and status.verdict == "committed":
            message = f"{summary}, although the service reported it as recorded"
            self.results.check_rule(GatewayRule.ROUTE_WORKS, response.status in (200, 202), message)
        elif status is not None and status.verdict == "rejected":
            is_valid = (response.status, response.code) == (409, f"recurrence-{status.reason}")
            message = f"{summary}, although the service rejected it with {status.reason}"
            self.results.check_rule(GatewayRule.REFUSAL_CODES, is_valid, message)
        elif request.is_owner_unproved or request.has_access_change:
            # These can prevent the status read. The loss of the control's own reply cannot.
            self.results.record_exemption(GatewayRule.ROUTE_WORKS)
        elif body.intent not in self._facts.system.rejected:
            message = f"{summary}, and the gateway did not read its status"
            self.results.check_rule(GatewayRule.ROUTE_WORKS, request.has_read_own_status, message)

    def _check_refusal_status(
        self, request: RequestContext, response: Response, summary: str
    ) -> None:
        """Check that `response` to the new `request` names a cause that can have occurred."""
        is_connected = self._facts.system.connections.current is not None
        may_be_unavailable = (
            not is_connected
            or request.is_owner_unproved
            or request.has_failed_call
            or request.has_access_change
        )
        is_possible = {
            (401, None): request.has_access_change,
            (409, NOT_DISPATCHED): request.has_met_contention,
            (503, NOT_DISPATCHED): may_be_unavailable,
        }.get((response.status, response.code), False)
        message = f"{summary}, which matches no reason for which this new request was not sent"
        self.results.check_rule(GatewayRule.REFUSAL_CODES, is_possible, message)

    def _check_refusal_is_justified(
        self, request: RequestContext, body: ControlBody, response: Response, summary: str
    ) -> None:
        """Check that something really blocks `request`, which was not dispatched."""
        system = self._facts.system
        if request.is_disturbed:
            self.results.record_exemption(GatewayRule.ROUTE_WORKS)
            return
        is_justified = self._is_blocked(request, body) or not system.is_service_reachable
        message = f"{summary}, although nothing blocks it"
        self.results.check_rule(GatewayRule.ROUTE_WORKS, is_justified, message)
        is_being_deleted = system.is_being_deleted(body.location)
        if system.is_service_reachable and not (body.retry or is_being_deleted):
            blockers = self._get_readable_blockers(body)
            has_read_all = all(permit.intent in request.queried_intents for permit in blockers)
            message = f"{summary}, and the gateway did not read the status of a blocking permit"
            self.results.check_rule(GatewayRule.PERMITS_DRAIN, has_read_all, message)

    def _is_blocked(self, request: RequestContext, body: ControlBody) -> bool:
        """Return whether the contract gives a reason not to dispatch `body` now."""
        system = self._facts.system
        is_retry_on_same_connection = body.retry and any(
            permit.connection == system.connections.current for permit in request.earlier_permits
        )
        if system.is_being_deleted(body.location) and not is_retry_on_same_connection:
            return True
        schedules = {body.schedule, *(permit.intent.schedule for permit in system.permits)}
        if len(schedules) > system.max_schedule_count:
            return True
        for permit in system.get_permits(body.schedule):
            if permit.phase not in IDLE_PHASES or permit.owner != system.owner:
                return True
            is_unknown_start = (
                permit.intent.action in START_ACTIONS and permit.intent in system.recorded
            )
            may_supersede = is_unknown_start and body.action in SUPERSEDING_ACTIONS
            if permit.intent != body.intent and not may_supersede:
                return True
        return body.retry and not self._may_retry(request, body)

    def _may_retry(self, request: RequestContext, body: ControlBody) -> bool:
        """Return whether `body` is a partial Pause or Stop with no other connection open."""
        system = self._facts.system
        is_partial = body.intent in system.recorded and body.intent not in system.completed
        other_open_connections = system.connections.live - {system.connections.current}
        has_open_original = any(
            permit.connection in other_open_connections for permit in request.earlier_permits
        )
        return is_partial and body.action in STOP_ACTIONS and not has_open_original

    def _get_readable_blockers(self, body: ControlBody) -> list[Permit]:
        """Return the permits that block `body`, and that a status read might release."""
        system = self._facts.system
        idle_permits = [permit for permit in system.permits if permit.phase in IDLE_PHASES]
        other_schedules = {permit.intent.schedule for permit in idle_permits} - {body.schedule}
        is_table_full = len(other_schedules) >= system.max_schedule_count
        return [
            permit
            for permit in idle_permits
            if permit.owner == system.owner
            and (is_table_full or permit.intent.schedule == body.schedule)
        ]
