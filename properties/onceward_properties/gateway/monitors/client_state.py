"""A client's state reflects each response by the time of the client's next step."""

from dataclasses import dataclass

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import STOP_ACTIONS
from onceward_properties.gateway.monitors.client_requests import is_definitive_refusal
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.gateway.calls import UserRefresh, UserResend
from onceward_spec.gateway.messages import ControlBody, Response, SnapshotBody, StatusBody
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import ClientState, Hold
from onceward_spec.recurring.commands import UnresolvedControl

_OUTCOME_BY_VERDICT = {"committed": "done", "rejected": "no-effect", "unknown": "forgotten"}


@dataclass(slots=True)
class _ExpectedPosts:
    """What one open user action still has to post, if it is enabled."""

    control: bool
    snapshot: bool = True
    must_be_enabled: bool = False
    was_refused: bool = False  # Its control was a first attempt, and was definitively refused.


class ClientStateMonitor(Monitor[None]):
    """Compares the state of each client with the responses that it has received."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._states: dict[int, ClientState] = {}  # By client ID.
        self._unchecked_responses: dict[int, events.ClientGotResponse] = {}  # By client ID.
        self._expected_posts: dict[int, _ExpectedPosts] = {}  # By action number.

    def on_user_action_started(self, event: events.UserActionStarted) -> None:
        """Record what the action in `event` has to post, if it is enabled."""
        self._check_latest_response(event.client_id)
        state = self._states.get(event.client_id)
        has_partial_stop = any(
            control.action in STOP_ACTIONS for control in _get_unresolved_controls(state)
        )
        can_retry = has_partial_stop and state is not None and not state.holds
        self._expected_posts[event.action_number] = _ExpectedPosts(
            control=not isinstance(event.user_action, UserRefresh),
            must_be_enabled=can_retry and isinstance(event.user_action, UserResend),
        )

    def on_client_posted(self, event: events.ClientPosted) -> None:
        """Record that the action in `event` has posted its control or its snapshot read."""
        self._check_latest_response(event.client_id)
        body, expected = event.body, self._expected_posts[event.action_number]
        if isinstance(body, ControlBody):
            expected.control = False
        elif type(body) is SnapshotBody:
            expected.snapshot = False

    def on_client_got_response(self, event: events.ClientGotResponse) -> None:
        """Keep the response in `event` until the client's next step, when it is checked."""
        self._unchecked_responses[event.client_id] = event
        if _is_refused_first_attempt(event):
            self._expected_posts[event.action_number].was_refused = True

    def on_client_state_changed(self, event: events.ClientStateChanged) -> None:
        """Check that each hold that `event` releases shows the outcome in the response."""
        self._states[event.client_id] = event.state
        latest = self._unchecked_responses.get(event.client_id)
        if latest is None or latest.response is None:
            return
        status = latest.response.fate
        outcome = _OUTCOME_BY_VERDICT[status.verdict] if status else "no-effect"
        held = {hold.intent for hold in event.state.holds}
        for hold in event.previous_state.holds:
            if hold.intent not in held:
                is_shown = event.state.released == (hold.intent, outcome)
                message = f"the client does not show the outcome {outcome} for {hold.intent.action}"
                self.results.check_rule(GatewayRule.CLIENT_SHOWS, is_shown, message)

    def on_user_action_finished(self, event: events.UserActionFinished) -> None:
        """Check that the action in `event` has posted everything that it had to."""
        self._check_latest_response(event.client_id)
        expected = self._expected_posts.pop(event.action_number)
        if expected.was_refused:
            message = "the client did not read a new snapshot after a refusal"
            self.results.check_rule(GatewayRule.FIRST_ATTEMPT_ONLY, not expected.snapshot, message)
        if event.was_enabled or expected.must_be_enabled:
            is_complete = not (expected.control or expected.snapshot)
            missing = "its control" if expected.control else "a snapshot read"
            message = f"an enabled user action did not post {missing}"
            self.results.check_rule(GatewayRule.CLIENT_SHOWS, is_complete, message)

    def _check_latest_response(self, client_id: int) -> None:
        """Check that the state of `client_id` reflects its latest response, once only."""
        event = self._unchecked_responses.pop(client_id, None)
        if event is None:
            return
        state, body, response = self._states.get(client_id), event.body, event.response
        if response is not None and response.snapshot is not None:
            shown = state.snapshot if state else None
            is_newest = shown is not None and (
                shown == response.snapshot or shown.revision > response.snapshot.revision
            )
            message = f"the client ignored a snapshot of revision {response.snapshot.revision}"
            self.results.check_rule(GatewayRule.CLIENT_SHOWS, is_newest, message)
        if state is None or not isinstance(body, StatusBody):
            return
        hold = next((hold for hold in state.holds if hold.intent == body.intent), None)
        if _is_refused_first_attempt(event):
            message = f"the first attempt of {body.action} was refused, but the client holds it"
            self.results.check_rule(GatewayRule.FIRST_ATTEMPT_ONLY, hold is None, message)
        if hold is not None:
            self._check_hold(hold, body, response)

    def _check_hold(self, hold: Hold, body: StatusBody, response: Response | None) -> None:
        if isinstance(body, ControlBody):
            message = f"an attempt of {body.action} has ended, but is shown as in flight"
            self.results.check_rule(GatewayRule.CLIENT_SHOWS, not hold.sending, message)
        if response is not None and response.fate and response.fate.verdict == "committed":
            is_consistent = hold.recorded and not response.fate.complete
            message = f"the client ignored that {body.action} is committed"
            self.results.check_rule(GatewayRule.CLIENT_SHOWS, is_consistent, message)


def _is_refused_first_attempt(event: events.ClientGotResponse) -> bool:
    body, response = event.body, event.response
    is_first_attempt = isinstance(body, ControlBody) and body.attempt == body.request
    return is_first_attempt and response is not None and is_definitive_refusal(response)


def _get_unresolved_controls(state: ClientState | None) -> tuple[UnresolvedControl, ...]:
    """Return the controls that the snapshot in `state` lists as unresolved."""
    if state is None or state.snapshot is None:
        return ()
    return state.snapshot.unresolved or ()
