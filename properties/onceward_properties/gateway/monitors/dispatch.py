"""What must hold when the gateway issues a permit, and when it sends a control."""

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import (
    IDLE_PHASES,
    START_ACTIONS,
    STOP_ACTIONS,
    SUPERSEDING_ACTIONS,
    FactTracker,
    RequestContext,
    get_control_intent,
)
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.gateway.calls import ReplyToForm
from onceward_spec.gateway.messages import ControlBody, EnvelopePayload
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Intent, Permit
from onceward_spec.recurring.commands import ControlCommand, CreateCommand, EditCommand


class DispatchMonitor(Monitor[None]):
    """Checks the permit table at each dispatch. No fault exempts a request from these rules."""

    def __init__(self, results: CheckResults, facts: FactTracker) -> None:
        super().__init__(results)
        self._facts = facts
        self._previous_permits: tuple[Permit, ...] = ()  # Before the latest change.
        self._forwarded_numbers: set[int] = set()

    def on_permit_table_changed(self, event: events.PermitTableChanged) -> None:
        """Check each new permit in `event` against pending deletions and the table's capacity."""
        system, request = self._facts.system, self._facts.get_request(event.request_number)
        self._previous_permits = event.previous_permits
        previous_serials = {permit.serial for permit in event.previous_permits}
        for permit in event.permits:
            is_new = permit.serial not in previous_serials
            if is_new and system.is_being_deleted(permit.intent.location):
                is_retry_on_same_connection = any(
                    earlier.connection == permit.connection for earlier in request.earlier_permits
                )
                message = f"{permit.intent.action} got a permit while a deletion is waiting"
                self.results.check_rule(
                    GatewayRule.DELETION_WAITS, is_retry_on_same_connection, message
                )
        dispatched = (permit for permit in event.permits if permit.phase != "preparing")
        schedule_count = len({permit.intent.schedule for permit in dispatched})
        capacity = system.max_schedule_count
        if schedule_count >= capacity:
            message = f"{schedule_count} schedules hold permits; the capacity is {capacity}"
            self.results.check_rule(GatewayRule.TABLE_BOUND, schedule_count == capacity, message)

    def on_call_issued(self, event: events.GatewayCallIssued) -> None:
        """Check that `event` forwards its request only once, and a control under a permit."""
        call = event.call
        command = call.command if isinstance(call, EnvelopePayload) else call
        if isinstance(command, ControlCommand | CreateCommand | EditCommand | ReplyToForm):
            is_first = event.request_number not in self._forwarded_numbers
            message = "the gateway forwarded one request twice"
            self.results.check_rule(GatewayRule.NEVER_RESENDS, is_first, message)
            self._forwarded_numbers.add(event.request_number)
        if isinstance(call, EnvelopePayload) and (intent := get_control_intent(call)):
            request = self._facts.get_request(event.request_number)
            self._check_dispatch(request, intent, call.issued_at)

    def _check_dispatch(self, request: RequestContext, intent: Intent, issued_at: int) -> None:
        """Check that `request` sends `intent` under its own permit, and that none blocks it."""
        system = self._facts.system
        permits = system.get_permits(intent.schedule)
        in_flight = [
            each for each in permits if each.intent == intent and each.phase == "in-flight"
        ]
        if not in_flight or in_flight[-1].issued_at != issued_at:
            message = f"{intent.action} is sent with no permit for its `issuedAt`"
            self.results.record_violation(GatewayRule.ONE_HOLDER, message)
            return
        permit = in_flight[-1]
        is_same_connection = permit.connection == system.connections.current
        message = f"{intent.action} was prepared on one connection and sent on another"
        self.results.check_rule(GatewayRule.REPLACED_CONNECTION, is_same_connection, message)
        is_same_owner = permit.owner == request.owner
        message = f"the permit of {intent.action} does not name the owner to which it is sent"
        self.results.check_rule(GatewayRule.REPLACED_CONNECTION, is_same_owner, message)
        if isinstance(request.body, ControlBody) and request.body.retry:
            self._check_retry(request, permit)
        else:
            message = f"{intent.action} is sent again while an earlier attempt holds a permit"
            self.results.check_rule(GatewayRule.ONE_HOLDER, not request.earlier_permits, message)
        for other in permits:
            is_queued_behind = other.serial > permit.serial and other.phase == "preparing"
            if other.intent != intent and not is_queued_behind:
                self._check_superseding(request, permit, other)

    def _check_superseding(self, request: RequestContext, permit: Permit, other: Permit) -> None:
        """Check that `request` has proved that `permit` may supersede the permit `other`."""
        action, other_action = permit.intent.action, other.intent.action
        is_unknown_start = other_action in START_ACTIONS and other.phase in IDLE_PHASES
        is_allowed = is_unknown_start and action in SUPERSEDING_ACTIONS
        message = f"{action} is sent despite the {other.phase} permit of {other_action}"
        self.results.check_rule(GatewayRule.ONE_HOLDER, is_allowed, message)
        is_proved = _has_read_as_partial(request, other.intent)
        message = f"{action} supersedes {other_action} without reading it as partial"
        self.results.check_rule(GatewayRule.SUPERSEDING, is_proved, message)
        message = f"{action} supersedes {other_action}, which was sent under another owner"
        self.results.check_rule(GatewayRule.SUPERSEDING, other.owner == permit.owner, message)

    def _check_retry(self, request: RequestContext, permit: Permit) -> None:
        """Check that `request` has proved that `permit` may replace its earlier permits."""
        system, action = self._facts.system, permit.intent.action
        is_proved = action in STOP_ACTIONS and _has_read_as_partial(request, permit.intent)
        message = f"{action} is retried, although no read showed a partial Pause or Stop"
        self.results.check_rule(GatewayRule.EXACT_RETRY, is_proved, message)
        for original in request.earlier_permits:
            message = f"{action} is retried while its earlier attempt is {original.phase}"
            self.results.check_rule(GatewayRule.EXACT_RETRY, original.phase in IDLE_PHASES, message)
            is_released = all(other.serial != original.serial for other in system.permits)
            message = f"the retry of {action} is sent, but the original permit is kept"
            self.results.check_rule(GatewayRule.NO_ORPHAN, is_released, message)
            if original.connection == permit.connection:
                continue
            is_closed = original.connection not in system.connections.live
            message = f"{action} is retried on a new connection while the old one is open"
            self.results.check_rule(GatewayRule.REPLACED_CONNECTION, is_closed, message)
            if any(other.serial == original.serial for other in self._previous_permits):
                is_same_owner = original.owner == permit.owner
                message = f"the retry of {action} replaces a permit of another owner"
                self.results.check_rule(GatewayRule.REPLACED_CONNECTION, is_same_owner, message)


def _has_read_as_partial(request: RequestContext, intent: Intent) -> bool:
    status = request.statuses.get(intent)
    return status is not None and status.verdict == "committed" and not status.complete
