"""The gateway acts only on a well-formed request, with a principal, for a Location that it owns."""

from typing import NamedTuple

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import FactTracker, RequestContext
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.gateway.calls import ReadOwner, ReplyToForm
from onceward_spec.gateway.messages import EnvelopePayload
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.recurring.commands import PROOF_LIFETIME_MS, StatusQuery


class _RequiredRefusal(NamedTuple):
    rule: GatewayRule
    status: int
    subject: str  # What is to be refused, in words.


class AccessMonitor(Monitor[None]):
    """Checks who and what the gateway admits, and what it puts in the envelopes that it signs."""

    def __init__(self, results: CheckResults, facts: FactTracker) -> None:
        super().__init__(results)
        self._facts = facts

    def on_permit_table_changed(self, event: events.PermitTableChanged) -> None:
        """Check that the request in `event` is not one that had to be refused."""
        request = self._facts.get_request(event.request_number)
        if refusal := self._find_required_refusal(request):
            message = f"{refusal.subject} changed the permit table"
            self.results.record_violation(refusal.rule, message)

    def on_call_issued(self, event: events.GatewayCallIssued) -> None:
        """Check the caller, the Location, the connection and the payload of `event.call`."""
        system, call = self._facts.system, event.call
        request = self._facts.get_request(event.request_number)
        if refusal := self._find_required_refusal(request):
            self.results.record_violation(refusal.rule, f"{refusal.subject} caused a call")
        if isinstance(call, ReadOwner) and request.body is not None:
            locations = {request.body.location, *(p.intent.location for p in system.permits)}
            message = f"the gateway read the owner of the unrelated Location {call.location!r}"
            self.results.check_rule(GatewayRule.OWNED_LOCATION, call.location in locations, message)
        if isinstance(call, EnvelopePayload | ReplyToForm):
            is_connected = system.connections.current is not None
            message = "the gateway called the service with no connection"
            self.results.check_rule(GatewayRule.OWNED_LOCATION, is_connected, message)
        if isinstance(call, EnvelopePayload) and request.principal is not None:
            self._check_payload(request, call)

    def on_response_sent(self, event: events.ResponseSent) -> None:
        """Check that an unauthenticated request in `event` gets 401, and a malformed one 400."""
        request, status = self._facts.get_request(event.request_number), event.response.status
        if refusal := self._find_required_refusal(request):
            message = f"{refusal.subject} got status {status}; expected {refusal.status}"
            self.results.check_rule(refusal.rule, status == refusal.status, message)
        elif request.principal and not self._facts.system.is_authorised(request.principal):
            # The login ended during the request, and `_check_payload` saw no later envelope.
            self.results.reached[GatewayRule.REVALIDATED] += 1

    def _find_required_refusal(self, request: RequestContext) -> _RequiredRefusal | None:
        """Return how the gateway must refuse `request`, or None if it may serve it."""
        system = self._facts.system
        needs_no_login = request.path == "/answer" and system.logins.open_answers
        if request.principal is None and not needs_no_login:
            login_ids = filter(None, (request.caller.cookie, request.caller.device))
            is_wrong_kind = any(map(system.is_login_id, login_ids))
            rule = GatewayRule.PRINCIPALS_APART if is_wrong_kind else GatewayRule.AUTHENTICATED
            return _RequiredRefusal(rule, 401, "a caller with no principal")
        if request.body is None:
            return _RequiredRefusal(GatewayRule.BAD_REQUEST, 400, "a malformed request")
        return None

    def _check_payload(self, request: RequestContext, payload: EnvelopePayload) -> None:
        """Check that `payload` is for the valid principal and the proved owner of `request`."""
        is_same_principal = payload.principal == request.principal
        message = f"the envelope is signed for a {payload.principal.kind} that is not the caller"
        self.results.check_rule(GatewayRule.PRINCIPALS_APART, is_same_principal, message)
        if not self._facts.system.is_authorised(request.principal):
            message = f"an envelope is signed for a {payload.principal.kind} whose login has ended"
            self.results.record_violation(GatewayRule.REVALIDATED, message)
        is_owned = request.owner is not None and payload.project == request.owner.project
        message = f"an envelope is sent for Location {payload.location!r} with no proved owner"
        self.results.check_rule(GatewayRule.OWNED_LOCATION, is_owned, message)
        if isinstance(payload.command, StatusQuery):
            self._check_proof(payload.command)

    def _check_proof(self, query: StatusQuery) -> None:
        """Check that `query` has an `issued_at` exactly if the proof of its permit has expired."""
        system = self._facts.system
        expired_proofs = [
            permit.issued_at
            for permit in system.permits
            if permit.intent.request == query.request
            and permit.issued_at is not None
            and system.gateway_now_ms - permit.issued_at > PROOF_LIFETIME_MS
        ]
        if query.issued_at is not None:
            message = "the `issuedAt` of a status read is not the expired proof of its permit"
            is_own_proof = query.issued_at in expired_proofs
            self.results.check_rule(GatewayRule.OWN_PROOF, is_own_proof, message)
        elif expired_proofs:
            message = "a status read has no `issuedAt`, although its permit's proof has expired"
            self.results.record_violation(GatewayRule.OWN_PROOF, message)
