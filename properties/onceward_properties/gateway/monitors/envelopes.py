"""The service acts only on an envelope that is signed, fresh, its own, and from a valid login."""

from dataclasses import dataclass

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import FactTracker, get_control_intent
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.gateway.messages import EnvelopePayload
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Intent
from onceward_spec.recurring.commands import PROOF_LIFETIME_MS


@dataclass(slots=True)
class _Delivery:
    """One delivery of `payload` to the service. `flaw` completes "an envelope ..." in messages."""

    payload: EnvelopePayload
    refusal_rule: GatewayRule | None = None  # The rule under which the service must refuse it.
    flaw: str = ""
    has_ended_login: bool = False  # That is its only flaw.


class EnvelopeMonitor(Monitor[None]):
    """Checks the service's reply to each invalid envelope, and each record that it writes.

    A fault can turn a reply into `unknown`, so the write is checked as well as the reply.
    """

    def __init__(self, results: CheckResults, facts: FactTracker) -> None:
        super().__init__(results)
        self._facts = facts
        self._open_deliveries: dict[int, _Delivery] = {}  # By envelope number.
        self._deliveries_by_intent: dict[Intent, list[_Delivery]] = {}

    def on_envelope_delivered(self, event: events.EnvelopeDelivered) -> None:
        """Record whether the service must refuse the envelope in `event`, and why."""
        delivery = self._open_deliveries[event.envelope_number] = self._classify_envelope(event)
        if intent := get_control_intent(event.payload):
            self._deliveries_by_intent.setdefault(intent, []).append(delivery)

    def on_access_changed(self, _: events.AccessChanged) -> None:
        """Stop requiring the refusal of each open envelope whose login is valid again."""
        system = self._facts.system
        for delivery in self._open_deliveries.values():
            # The login is valid again, perhaps before the service has asked about it.
            if delivery.has_ended_login and system.is_authorised(delivery.payload.principal):
                delivery.refusal_rule = None

    def on_record_write_issued(self, event: events.RecordWriteIssued) -> None:
        """Check that a valid envelope with a fresh proof carried the request in `event`."""
        deliveries = self._deliveries_by_intent.get(event.intent)
        if deliveries is None:
            return  # No envelope carried this request, which `at-most-once` reports.
        valid = [delivery.payload for delivery in deliveries if delivery.refusal_rule is None]
        if not valid and (rule := deliveries[-1].refusal_rule):
            message = f"the service recorded a control from an envelope {deliveries[-1].flaw}"
            self.results.record_violation(rule, message)
            return
        age_ms = self._facts.system.service_now_ms - max(payload.issued_at for payload in valid)
        message = f"the service recorded {event.intent.action} with a proof {age_ms} ms old"
        self.results.check_rule(GatewayRule.SIGNED_BRIDGE, age_ms <= PROOF_LIFETIME_MS, message)

    def on_envelope_handled(self, event: events.EnvelopeHandled) -> None:
        """Check that the reply in `event` does not accept an invalid envelope."""
        delivery = self._open_deliveries.pop(event.envelope_number)
        if delivery.refusal_rule is not None:
            is_refused = event.reply.outcome in ("refused", "unknown")
            message = f"the service accepted an envelope {delivery.flaw}"
            self.results.check_rule(delivery.refusal_rule, is_refused, message)

    def _classify_envelope(self, event: events.EnvelopeDelivered) -> _Delivery:
        system, payload = self._facts.system, event.payload
        if event.flaw in ("foreign", "foreign-project"):
            return _Delivery(payload, GatewayRule.OWNED_LOCATION, "for another project or Location")
        if event.flaw or system.service_now_ms - payload.issued_at > PROOF_LIFETIME_MS:
            return _Delivery(payload, GatewayRule.SIGNED_BRIDGE, f"that is {event.flaw or 'stale'}")
        if system.is_authorised(payload.principal):
            return _Delivery(payload)
        is_wrong_kind = system.is_login_id(payload.principal.id)
        rule = GatewayRule.PRINCIPALS_APART if is_wrong_kind else GatewayRule.REVALIDATED
        flaw = f"for a {payload.principal.kind} whose login has ended"
        return _Delivery(payload, rule, flaw, has_ended_login=True)
