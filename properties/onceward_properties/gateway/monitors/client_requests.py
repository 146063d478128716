"""A client sends and releases requests only when the responses that it has received allow it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import START_ACTIONS
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.gateway.calls import UserAction, UserResend, UserSubmit
from onceward_spec.gateway.messages import ControlBody, Response, StatusBody
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Intent
from onceward_spec.recurring.commands import ScheduleSnapshot


def is_definitive_refusal(response: Response) -> bool:
    """Return whether `response` proves that the attempt that it answers had no effect."""
    return response.code is not None or response.status in (400, 401)


@dataclass(slots=True)
class _ClientKnowledge:
    """What one client can know from its own messages."""

    snapshot: ScheduleSnapshot | None = None
    attempt_counts: Counter[Intent] = field(default_factory=Counter)
    unresolved: set[Intent] = field(default_factory=set)  # Sent, with no proof of the outcome.
    recorded: set[Intent] = field(default_factory=set)
    in_flight: set[Intent] = field(default_factory=set)
    held: set[Intent] = field(default_factory=set)  # According to the client's own state.

    def is_listed(self, intent: Intent) -> bool:
        """Return whether the snapshot lists `intent` as recorded and incomplete."""
        controls = (self.snapshot and self.snapshot.unresolved) or ()
        return any(control.request == intent.request for control in controls)

    @property
    def may_submit(self) -> bool:
        """Whether every unresolved request is an unknown start that the snapshot lists."""
        return all(
            intent.action in START_ACTIONS and self.is_listed(intent) for intent in self.unresolved
        )


@dataclass(slots=True)
class _OpenAction:
    """One user action that its client has not finished."""

    user_action: UserAction
    must_be_enabled: bool = False
    has_sent_control: bool = False
    unread_intent: Intent | None = None  # Sent without a result, and not read since.
    attempt_count_at_read: int | None = None  # Of the request in its latest status read.


class ClientRequestMonitor(Monitor[None]):
    """Checks each client by its messages. It needs no fault exemptions."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._clients: defaultdict[int, _ClientKnowledge] = defaultdict(_ClientKnowledge)
        self._open_actions: dict[int, _OpenAction] = {}

    def on_user_action_started(self, event: events.UserActionStarted) -> None:
        """Open the action in `event`, and decide whether the client has to enable it."""
        client, user_action = self._clients[event.client_id], event.user_action
        action = self._open_actions[event.action_number] = _OpenAction(user_action)
        if isinstance(user_action, UserSubmit):
            is_offered = bool(client.snapshot and user_action.action in client.snapshot.actions)
            action.must_be_enabled = is_offered and client.may_submit
            if not client.may_submit:
                self.results.reached[GatewayRule.KEEPS_IDENTITY] += 1

    def on_client_posted(self, event: events.ClientPosted) -> None:
        """Check and count a control that `event` posts, or record that it reads a status."""
        client, body = self._clients[event.client_id], event.body
        action = self._open_actions[event.action_number]
        if isinstance(body, ControlBody):
            self._check_control(client, action, body)
            action.has_sent_control = True
            client.attempt_counts[body.intent] += 1
            client.unresolved.add(body.intent)
            client.in_flight.add(body.intent)
        elif isinstance(body, StatusBody):
            action.attempt_count_at_read = client.attempt_counts[body.intent]
            if action.unread_intent == body.intent:
                action.unread_intent = None

    def on_client_got_response(self, event: events.ClientGotResponse) -> None:
        """Update what the client can know from the response in `event`."""
        client, body, response = self._clients[event.client_id], event.body, event.response
        action = self._open_actions[event.action_number]
        if isinstance(body, StatusBody) and response is not None:
            self._learn_outcome(client, action, body, response)
        if isinstance(body, ControlBody):
            client.in_flight.discard(body.intent)
            if body.intent in client.unresolved:
                action.unread_intent = body.intent
        elif response is not None and (snapshot := response.snapshot):
            is_stale = client.snapshot is not None and client.snapshot.revision > snapshot.revision
            client.snapshot = client.snapshot if is_stale else snapshot

    def on_client_state_changed(self, event: events.ClientStateChanged) -> None:
        """Check that the client had proof of the outcome of each hold that `event` releases."""
        client = self._clients[event.client_id]
        held = {hold.intent for hold in event.state.holds}
        for intent in client.held - held:
            was_resent = client.attempt_counts[intent] > 1
            rule = GatewayRule.FIRST_ATTEMPT_ONLY if was_resent else GatewayRule.KEEPS_IDENTITY
            message = f"the client released {intent.action} with no proof of its outcome"
            self.results.check_rule(rule, intent not in client.unresolved, message)
        client.held = held
        client.in_flight &= held

    def on_user_action_finished(self, event: events.UserActionFinished) -> None:
        """Check that the action in `event` was enabled if it had to be, and read its status."""
        action = self._open_actions.pop(event.action_number)
        if action.must_be_enabled:
            message = "the client disabled an action that the snapshot offers"
            self.results.check_rule(GatewayRule.CLIENT_OFFERS, event.was_enabled, message)
        if action.unread_intent in self._clients[event.client_id].unresolved:
            message = "the client did not read the status of a request whose outcome is unknown"
            self.results.record_violation(GatewayRule.KEEPS_IDENTITY, message)

    def on_client_closed(self, event: events.ClientClosed) -> None:
        """Forget what the client in `event` knew."""
        self._clients.pop(event.client_id, None)

    def on_liveness_phase_ended(self, _: events.LivenessPhaseEnded) -> None:
        """Check that no open client still has a hold."""
        held = sorted(intent.action for client in self._clients.values() for intent in client.held)
        message = f"after the liveness phase, a client still holds: {', '.join(held)}"
        self.results.check_rule(GatewayRule.PERMITS_DRAIN, not held, message)

    def _check_control(
        self, client: _ClientKnowledge, action: _OpenAction, body: ControlBody
    ) -> None:
        """Check that the user's `action` asked `client` to send `body`, and was allowed to."""
        user_action = None if action.has_sent_control else action.user_action
        if isinstance(user_action, UserSubmit) and user_action.id == body.request:
            message = f"{body.action} is sent while the outcome of an earlier request is unknown"
            self.results.check_rule(GatewayRule.KEEPS_IDENTITY, client.may_submit, message)
            message = f"{body.action} is sent, although the snapshot does not offer it"
            self.results.check_rule(GatewayRule.CLIENT_OFFERS, action.must_be_enabled, message)
        elif isinstance(user_action, UserResend):
            self._check_resend(client, body)
        else:
            message = f"{body.action} is resent, although the user did not ask for that"
            self.results.record_violation(GatewayRule.NEVER_RESENDS, message)

    def _check_resend(self, client: _ClientKnowledge, body: ControlBody) -> None:
        """Check that `client` may resend `body`, and has kept the request's identity."""
        intent = body.intent
        is_own_request = intent in client.attempt_counts
        is_known = is_own_request or client.is_listed(intent)
        message = f"{body.action} is resent with a new request ID or revision"
        self.results.check_rule(GatewayRule.KEEPS_IDENTITY, is_known, message)
        is_recorded = intent in client.recorded or client.is_listed(intent)
        is_recorded_start = is_recorded and intent.action in START_ACTIONS
        message = f"{body.action} is resent, although it is known to be recorded"
        self.results.check_rule(GatewayRule.NEVER_RESENDS, not is_recorded_start, message)
        message = f"{body.action} is resent while an earlier attempt is in flight"
        self.results.check_rule(GatewayRule.CLIENT_SHOWS, intent not in client.in_flight, message)
        message = f"{body.action} is known to be recorded, but is resent without `retry`"
        self.results.check_rule(GatewayRule.CLIENT_SHOWS, body.retry or not is_recorded, message)
        if not is_own_request:
            client.attempt_counts[intent] = 1  # Another client made the first attempt.

    def _learn_outcome(
        self, client: _ClientKnowledge, action: _OpenAction, body: StatusBody, response: Response
    ) -> None:
        """Mark the request in `body` as recorded or resolved, if `response` proves that."""
        intent, status = body.intent, response.fate
        if status is not None:
            if status.verdict == "committed":
                client.recorded.add(intent)
            # A rejection says nothing of an attempt that was sent after the read.
            is_current = action.attempt_count_at_read == client.attempt_counts[intent]
            is_rejected = status.verdict == "rejected" and is_current
            is_past_revision = (status.revision or 0) > intent.expected_revision
            if status.complete or is_rejected or (status.verdict == "unknown" and is_past_revision):
                client.unresolved.discard(intent)
        elif isinstance(body, ControlBody) and is_definitive_refusal(response):
            self.results.reached[GatewayRule.FIRST_ATTEMPT_ONLY] += 1
            if client.attempt_counts[intent] == 1:
                client.unresolved.discard(intent)
