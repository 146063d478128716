"""A deletion proceeds only if no control can race with it. Only its own messages affect it."""

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import FactTracker, RequestContext
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.gateway.messages import DeletionBody, EnvelopePayload
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.recurring.commands import CreateCommand, EditCommand


class DeletionMonitor(Monitor[None]):
    """Checks the routes /delete and /keep, and the writes that a pending deletion must block."""

    def __init__(self, results: CheckResults, facts: FactTracker) -> None:
        super().__init__(results)
        self._facts = facts
        self._ended_ids: set[str] = set()  # In the current gateway process.

    def on_gateway_restarted(self, _: events.GatewayRestarted) -> None:
        """Forget which deletions have ended, as the gateway does."""
        self._ended_ids.clear()

    def on_permit_table_changed(self, event: events.PermitTableChanged) -> None:
        """Check that the request in `event` was entitled to each deletion that it changed."""
        changed = event.deletions ^ event.previous_deletions
        if not changed:
            return
        request = self._facts.get_request(event.request_number)
        body = request.body
        own = {(body.location, body.deletion)} if isinstance(body, DeletionBody) else set()
        message = f"a request to {request.path} began or ended a deletion that it does not name"
        self.results.check_rule(GatewayRule.DELETION_WAITS, changed <= own, message)
        for location, deletion_id in event.deletions - event.previous_deletions:
            is_new = deletion_id not in self._ended_ids
            message = f"deletion {deletion_id} had ended, and is pending again"
            self.results.check_rule(GatewayRule.PERMITS_DRAIN, is_new, message)
            message = f"a deletion began for Location {location!r} with no proved owner"
            self.results.check_rule(GatewayRule.OWNED_LOCATION, request.owner, message)
            is_authorised = self._facts.system.is_authorised(request.principal)
            message = "a deletion began for a principal whose login has ended"
            self.results.check_rule(GatewayRule.REVALIDATED, is_authorised, message)

    def on_call_issued(self, event: events.GatewayCallIssued) -> None:
        """Check that `event` sends no creation or edit to a Location that is being deleted."""
        call = event.call
        if not isinstance(call, EnvelopePayload):
            return
        if isinstance(call.command, CreateCommand | EditCommand):
            is_allowed = not self._facts.system.is_being_deleted(call.location)
            message = "a creation or an edit is sent while a deletion is waiting"
            self.results.check_rule(GatewayRule.DELETION_WAITS, is_allowed, message)

    def on_response_sent(self, event: events.ResponseSent) -> None:
        """Check the status of /delete in `event`, or that /keep has ended its deletion."""
        request = self._facts.get_request(event.request_number)
        body = request.body
        if not isinstance(body, DeletionBody) or request.principal is None:
            return
        if request.path == "/delete":
            self._check_delete_response(request, body, event.response.status)
            return
        self._ended_ids.add(body.deletion)
        has_ended = (body.location, body.deletion) not in self._facts.system.deletions
        message = f"deletion {body.deletion} was cancelled, but is still pending"
        self.results.check_rule(GatewayRule.PERMITS_DRAIN, has_ended, message)

    def _check_delete_response(
        self, request: RequestContext, body: DeletionBody, status: int
    ) -> None:
        system = self._facts.system
        is_pending = (body.location, body.deletion) in system.deletions
        has_permit = any(permit.intent.location == body.location for permit in system.permits)
        if status == 200:
            is_safe = is_pending and not has_permit
            message = "/delete returned 200 while a control can still take effect"
            self.results.check_rule(GatewayRule.DELETION_WAITS, is_safe, message)
        elif request.is_owner_unproved or request.has_access_change:
            # A failed status read explains a permit that remains, and so a 202, but nothing else.
            self.results.record_exemption(GatewayRule.ROUTE_WORKS)
        elif body.deletion not in self._ended_ids:
            message = f"/delete returned {status}; expected {202 if has_permit else 200}"
            self.results.check_rule(GatewayRule.ROUTE_WORKS, status == 202 and has_permit, message)
