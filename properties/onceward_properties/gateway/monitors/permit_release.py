"""A permit is released neither before its request is over, nor after the gateway knows that."""

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import (
    IDLE_PHASES,
    START_ACTIONS,
    FactTracker,
    RequestContext,
    get_call_intent,
)
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.gateway.messages import ControlBody
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Intent, Permit


class PermitReleaseMonitor(Monitor[None]):
    """Checks each release against the ground truth, and each kept permit against the replies."""

    def __init__(self, results: CheckResults, facts: FactTracker) -> None:
        super().__init__(results)
        self._facts = facts
        self._own_serials: dict[int, int] = {}  # The permit that each request acquired.
        # For each request, the permits that it must release, and the rule that requires it.
        self._due_releases: dict[int, dict[int, GatewayRule]] = {}

    def on_permit_table_changed(self, event: events.PermitTableChanged) -> None:
        """Check that each dispatched permit that `event` releases is no longer needed."""
        system, request = self._facts.system, self._facts.get_request(event.request_number)
        serials = {permit.serial for permit in event.permits}
        for serial in serials - {permit.serial for permit in event.previous_permits}:
            self._own_serials[event.request_number] = serial
        released = [permit for permit in event.previous_permits if permit.serial not in serials]
        for permit in released:
            if permit.phase != "preparing":
                self._check_release(request, permit, released)
            restores_start = permit.intent not in system.recorded and any(
                older.serial < permit.serial and older.intent.action in START_ACTIONS
                for older in system.get_permits(permit.intent.schedule)
            )
            if restores_start:
                self.results.reached[GatewayRule.RESTORED] += 1

    def on_call_returned(self, event: events.GatewayCallReturned) -> None:
        """Record the permits that the status in `event` obliges its request to release."""
        system, intent = self._facts.system, get_call_intent(event.call)
        status = self._facts.get_trusted_status(event)
        if intent is None or status is None:
            return
        permit = system.find_dispatched_permit(intent)
        if permit is None:
            return
        due_releases = self._due_releases.setdefault(event.request_number, {})
        if status.complete or status.verdict == "rejected":
            due_releases[permit.serial] = GatewayRule.NO_ORPHAN
        if status.verdict == "committed":
            for older in system.get_permits(intent.schedule):
                is_older = older.intent.expected_revision < intent.expected_revision
                if is_older and older.phase in IDLE_PHASES:
                    due_releases[older.serial] = GatewayRule.SUPERSEDED_RETIRED

    def on_response_sent(self, event: events.ResponseSent) -> None:
        """Check that the request in `event` has released every permit that it had to."""
        permits = {permit.serial: permit for permit in self._facts.system.permits}
        for serial, rule in self._due_releases.pop(event.request_number, {}).items():
            state = "finished" if rule is GatewayRule.NO_ORPHAN else "superseded"
            message = f"the gateway has learned that a request is {state}, but keeps its permit"
            self.results.check_rule(rule, serial not in permits, message)
        if own_serial := self._own_serials.pop(event.request_number, None):
            permit = permits.get(own_serial)
            is_leaked = permit is not None and permit.phase not in IDLE_PHASES
            message = f"a request has its response, but its permit is {permit and permit.phase}"
            self.results.check_rule(GatewayRule.NO_ORPHAN, not is_leaked, message)

    def on_liveness_phase_ended(self, _: events.LivenessPhaseEnded) -> None:
        """Check that the permit table is empty."""
        permits = self._facts.system.permits
        summary = ", ".join(f"{permit.phase} {permit.intent.action}" for permit in permits)
        message = f"after the liveness phase, the gateway still has permits: {summary}"
        self.results.check_rule(GatewayRule.PERMITS_DRAIN, not permits, message)

    def _check_release(
        self, request: RequestContext, permit: Permit, released: list[Permit]
    ) -> None:
        """Check that `request` may release `permit`, which is one of `released`."""
        intent = permit.intent
        if self._is_request_over(intent):
            rule = GatewayRule.PERMIT_KEPT
            self.results.reached[rule] += 1
        else:
            # Report the rule that names the circumstances of the release most exactly.
            if any(newer.serial > permit.serial and newer.intent != intent for newer in released):
                rule = GatewayRule.RESTORED
            elif isinstance(request.body, ControlBody) and request.body.retry:
                rule = GatewayRule.EXACT_RETRY
            else:
                rule = GatewayRule.PERMIT_KEPT
            message = f"the permit of {intent.action} is released while it can still take effect"
            self.results.record_violation(rule, message)
        if permit.connection != request.connection and not request.is_dispatched:
            has_retry = any(other.intent == intent for other in self._facts.system.permits)
            is_same_service = has_retry or request.owner == permit.owner
            message = f"the permit of {intent.action} is released after a read under another owner"
            self.results.check_rule(GatewayRule.REPLACED_CONNECTION, is_same_service, message)

    def _is_request_over(self, intent: Intent) -> bool:
        """Return whether `intent` can have no further effect that its permit would guard."""
        system = self._facts.system
        if intent in system.completed or intent in system.rejected:
            return True
        if intent not in system.recorded:
            schedule = system.schedules.get(intent.schedule)
            return schedule is not None and schedule.revision > intent.expected_revision
        if any(retry.intent == intent and retry.phase == "in-flight" for retry in system.permits):
            return True
        return intent.action in START_ACTIONS and any(
            later.schedule == intent.schedule and later.expected_revision > intent.expected_revision
            for later in system.recorded
        )
