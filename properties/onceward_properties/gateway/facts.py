"""The facts that several monitors need, folded from events into immutable values.

`SystemFacts` is the ground truth about the whole system. `RequestContext` is what one request has
done and learned inside the gateway. The tracker checks no rule, and a monitor cannot change a fact.

A fault exempts a request only from what it can explain. Most rules are therefore checked against
what the request has *learned* from its calls, under any fault. The rules that compare a response
with the ground truth exempt a request only if one of its own calls failed, or if something else
changed while it was open. A fault in another request, and a mere delay, exempt nothing.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from onceward_properties.gateway import events
from onceward_properties.simulator.events import FaultInjected
from onceward_spec.gateway.calls import ReadOwner
from onceward_spec.gateway.messages import (
    AnswerBody,
    Caller,
    ControlBody,
    EnvelopePayload,
    RequestBody,
)
from onceward_spec.gateway.state import (
    Connections,
    Intent,
    LocationOwner,
    Logins,
    Permit,
    Principal,
)
from onceward_spec.recurring.commands import (
    PROOF_LIFETIME_MS,
    ControlCommand,
    CreateCommand,
    EditCommand,
    Reply,
    RequestStatus,
    StatusQuery,
)

# The contract's terms, restated here because the monitors import nothing from the reference.
START_ACTIONS = ("play", "resume", "check", "run-now")
STOP_ACTIONS = ("pause", "stop")
SUPERSEDING_ACTIONS = ("resume", "pause", "stop", "check")
IDLE_PHASES = ("uncertain", "partial")


class SystemFacts(Struct, frozen=True):
    """The state of the gateway, the service and their environment at one instant."""

    max_schedule_count: int
    project: str
    gateway_now_ms: int = 0
    service_now_ms: int = 0
    logins: Logins = Logins()
    connections: Connections = Connections()
    owner: LocationOwner | None = None
    permits: tuple[Permit, ...] = ()
    deletions: frozenset[tuple[str, str]] = frozenset()
    schedules: frozendict[str, events.ScheduleStored] = frozendict()  # The latest version of each.
    recorded: frozenset[Intent] = frozenset()  # Including those that have since been evicted.
    completed: frozenset[Intent] = frozenset()
    completed_edits: frozenset[str] = frozenset()
    rejected: frozenset[Intent] = frozenset()  # As reported to the current gateway process.

    @property
    def is_service_reachable(self) -> bool:
        """Whether a call would reach the service, and be addressed to its project."""
        is_own_project = self.owner is not None and self.owner.project == self.project
        return is_own_project and self.connections.current is not None

    def is_authorised(self, principal: Principal | None) -> bool:
        """Return whether `principal` has a valid login."""
        if principal is None:
            return False
        if principal.kind == "cookie":
            return principal.id in self.logins.cookies
        valid_ids = {
            device.id
            for device in self.logins.devices
            if device.expires_at > self.gateway_now_ms and not device.revoked
        }
        return self.logins.remote_connected and principal.id in valid_ids

    def is_login_id(self, login_id: str) -> bool:
        """Return whether `login_id` is valid as either a cookie or a device."""
        as_cookie, as_device = Principal("cookie", login_id), Principal("device", login_id)
        return self.is_authorised(as_cookie) or self.is_authorised(as_device)

    def is_being_deleted(self, location: str) -> bool:
        """Return whether a deletion of `location` is pending."""
        return any(pending_location == location for pending_location, _ in self.deletions)

    def is_mission_live(self, form: events.FormContext) -> bool:
        """Return whether `form` belongs to a one-time mission, or to a passage that is pending."""
        coordinators = (schedule.coordinator for schedule in self.schedules.values())
        return form.mission == "one-time" or form.coordinator in coordinators

    def get_permits(self, schedule_id: str) -> list[Permit]:
        """Return the permits of `schedule_id`, oldest first."""
        return [permit for permit in self.permits if permit.intent.schedule == schedule_id]

    def find_dispatched_permit(self, intent: Intent) -> Permit | None:
        """Return the permit under which `intent` was sent, or None if there is none."""
        dispatched = (permit for permit in self.permits if permit.phase != "preparing")
        return next((permit for permit in dispatched if permit.intent == intent), None)


class RequestContext(Struct, frozen=True):
    """One request inside the gateway: how it arrived, and what it has done and learned so far."""

    path: str
    caller: Caller
    body: RequestBody | None  # None if it is malformed.
    principal: Principal | None  # None if the caller was not authorised on arrival.
    earlier_permits: tuple[Permit, ...]  # Those of the same request ID, on arrival.
    is_duplicate: bool  # The same attempt had already reached this gateway process.
    has_met_contention: bool  # Another permit or a deletion has existed since it arrived.

    owner: LocationOwner | None = None  # The result of its latest owner read.
    is_owner_unproved: bool = False  # Its latest owner read failed, or found no owner.
    connection: int | None = None  # The connection of its latest call.
    queried_intents: frozenset[Intent] = frozenset()  # It has asked for their status.
    statuses: frozendict[Intent, RequestStatus] = frozendict()  # What the service has told it.
    is_dispatched: bool = False  # It has sent its control, which resets the next two fields.
    has_read_own_status: bool = False
    own_status: RequestStatus | None = None  # The latest `get_trusted_status` of its control.
    sent_write: CreateCommand | EditCommand | None = None

    has_failed_call: bool = False  # A fault made one of its own calls fail, in either process.
    has_access_change: bool = False  # The logins, connections or owner changed while it was open.
    has_concurrent_change: bool = False  # Access, a clock, a permit or a schedule changed.

    @property
    def is_disturbed(self) -> bool:
        """Whether a fault or a race may explain a response that differs from the ground truth."""
        return self.has_failed_call or self.has_concurrent_change

    @property
    def is_human_answer(self) -> bool:
        """Whether this is a form answer that a logged-in user gave in the user interface."""
        return self.principal is not None and isinstance(self.body, AnswerBody) and self.body.human


class FactTracker:
    """Maintains `system` and the context of every request. It receives each event first."""

    def __init__(self, max_schedule_count: int, project: str) -> None:
        self._system = SystemFacts(max_schedule_count, project)
        self._requests: dict[int, RequestContext] = {}
        self._open_numbers: set[int] = set()
        self._numbers_awaiting_service: set[int] = set()
        self._seen_attempts: set[str] = set()

    @property
    def system(self) -> SystemFacts:
        """The facts after the latest event."""
        return self._system

    def get_request(self, request_number: int) -> RequestContext:
        """Return the context of the request `request_number` after the latest event."""
        return self._requests[request_number]

    def get_trusted_status(self, event: events.GatewayCallReturned) -> RequestStatus | None:
        """Return the request status in `event`, if the contract obliges the gateway to act on it.

        The reply to a control always counts. A status read counts if it used the current
        connection, and that leads to the service to which the request was sent.
        """
        intent, status = get_call_intent(event.call), _extract_status(event)
        if intent is None or get_control_intent(event.call) is not None:
            return status
        request = self._requests[event.request_number]
        if request.connection != self._system.connections.current:
            return None
        permit = self._system.find_dispatched_permit(intent)
        if permit and permit.connection != request.connection and permit.owner != request.owner:
            return None
        return status

    def on_clocks_observed(self, event: events.ClocksObserved) -> None:
        """Store the clocks in `event`. A change is concurrent with every open request."""
        clocks = event.gateway_now_ms, event.service_now_ms
        if clocks != (self._system.gateway_now_ms, self._system.service_now_ms):
            self._update_system(gateway_now_ms=clocks[0], service_now_ms=clocks[1])
            self._update_requests(self._open_numbers, has_concurrent_change=True)

    def on_fault_injected(self, event: FaultInjected) -> None:
        """If `event` failed a call of the service, flag the requests that await the service."""
        if events.is_service_error(event):
            self._update_requests(self._numbers_awaiting_service, has_failed_call=True)

    def on_access_changed(self, event: events.AccessChanged) -> None:
        """Store the logins, connections and owner in `event`, and flag every open request."""
        self._update_system(logins=event.logins, connections=event.connections, owner=event.owner)
        self._update_requests(
            self._open_numbers, has_access_change=True, has_concurrent_change=True
        )

    def on_gateway_restarted(self, _: events.GatewayRestarted) -> None:
        """Forget the permits, deletions, rejections and requests of the dead gateway."""
        self._update_system(permits=(), deletions=frozenset(), rejected=frozenset())
        self._open_numbers.clear()
        self._numbers_awaiting_service.clear()
        self._seen_attempts.clear()

    def on_request_arrived(self, event: events.RequestArrived) -> None:
        """Create the context of the request in `event`, from the facts at its arrival."""
        system, caller, body = self._system, event.request.caller, event.body
        if caller.device:
            principal = Principal("device", caller.device)
        else:
            principal = Principal("cookie", caller.cookie or "")
        earlier_permits: tuple[Permit, ...] = ()
        is_duplicate = False
        if isinstance(body, ControlBody):
            earlier_permits = tuple(
                permit for permit in system.permits if permit.intent.request == body.request
            )
            is_duplicate = body.attempt in self._seen_attempts
            self._seen_attempts.add(body.attempt)
        self._open_numbers.add(event.request_number)
        self._requests[event.request_number] = RequestContext(
            event.request.path,
            caller,
            body,
            principal if system.is_authorised(principal) else None,
            earlier_permits,
            is_duplicate,
            has_met_contention=bool(system.permits or system.deletions),
        )

    def on_call_issued(self, event: events.GatewayCallIssued) -> None:
        """Record in the request's context what the call in `event` sends or asks about."""
        request, call = self._requests[event.request_number], event.call
        changes: dict[str, Any] = {"connection": self._system.connections.current}
        if isinstance(call, EnvelopePayload):
            self._numbers_awaiting_service.add(event.request_number)
            if abs(self._system.service_now_ms - call.issued_at) > PROOF_LIFETIME_MS:
                changes["has_failed_call"] = True  # Clock skew makes the service refuse it.
            if isinstance(call.command, ControlCommand):
                changes |= {"is_dispatched": True, "has_read_own_status": False, "own_status": None}
            elif isinstance(call.command, CreateCommand | EditCommand):
                changes["sent_write"] = call.command
            elif intent := get_call_intent(call):
                changes["queried_intents"] = request.queried_intents | {intent}
                changes["has_read_own_status"] = _is_own_intent(request, intent)
        self._requests[event.request_number] = replace(request, **changes)

    def on_call_returned(self, event: events.GatewayCallReturned) -> None:
        """Record the owner, the status or the failure that the call in `event` returned."""
        self._numbers_awaiting_service.discard(event.request_number)
        request = self._requests[event.request_number]
        changes: dict[str, Any] = {"has_failed_call": request.has_failed_call or event.has_failed}
        if isinstance(event.call, ReadOwner):
            changes |= {"owner": event.value, "is_owner_unproved": event.value is None}
        elif (intent := get_call_intent(event.call)) and (status := _extract_status(event)):
            changes["statuses"] = request.statuses | {intent: status}
            if _is_own_intent(request, intent):
                changes["own_status"] = self.get_trusted_status(event)
            if status.verdict == "rejected":
                self._update_system(rejected=self._system.rejected | {intent})
        self._requests[event.request_number] = replace(request, **changes)

    def on_permit_table_changed(self, event: events.PermitTableChanged) -> None:
        """Store the table in `event`, and flag every other open request."""
        self._update_system(permits=event.permits, deletions=event.deletions)
        other_numbers = self._open_numbers - {event.request_number}
        self._update_requests(other_numbers, has_concurrent_change=True, has_met_contention=True)

    def on_response_sent(self, event: events.ResponseSent) -> None:
        """Close the request in `event`. Its context remains readable."""
        self._open_numbers.discard(event.request_number)

    def on_schedule_stored(self, event: events.ScheduleStored) -> None:
        """Store the records in `event`, and flag each open request that has sent no write."""
        system = self._system
        self._update_system(
            schedules=system.schedules | {event.schedule: event},
            recorded=system.recorded.union(event.recorded),
            completed=system.completed.union(event.completed),
            completed_edits=system.completed_edits.union(event.completed_edits),
        )
        for number in self._open_numbers:
            request = self._requests[number]
            is_own_write = request.is_dispatched or request.sent_write is not None
            if not is_own_write:
                self._requests[number] = replace(request, has_concurrent_change=True)

    def _update_system(self, **changes: object) -> None:
        self._system = replace(self._system, **changes)

    def _update_requests(self, request_numbers: set[int], **changes: object) -> None:
        for number in request_numbers:
            self._requests[number] = replace(self._requests[number], **changes)


def get_call_intent(call: events.GatewayCall) -> Intent | None:
    """Return the control request that `call` sends or asks about, or None if there is none."""
    if not isinstance(call, EnvelopePayload):
        return None
    command = call.command
    if not isinstance(command, ControlCommand | StatusQuery) or command.action == "edit":
        return None
    return Intent(
        call.location, command.schedule, command.request, command.expected_revision, command.action
    )


def get_control_intent(call: events.GatewayCall) -> Intent | None:
    """Return the control request that `call` sends, or None if it sends none."""
    is_control = isinstance(call, EnvelopePayload) and isinstance(call.command, ControlCommand)
    return get_call_intent(call) if is_control else None


def _extract_status(event: events.GatewayCallReturned) -> RequestStatus | None:
    reply = event.value
    if not isinstance(reply, Reply):
        return None
    if reply.outcome in ("completed", "partial") and get_control_intent(event.call):
        return RequestStatus("committed", complete=reply.outcome == "completed")
    return reply.fate


def _is_own_intent(request: RequestContext, intent: Intent) -> bool:
    return isinstance(request.body, ControlBody) and request.body.intent == intent
