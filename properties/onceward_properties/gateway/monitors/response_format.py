"""The fields of each response are consistent, and the gateway makes no redundant call."""

from typing import NamedTuple, get_args

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import (
    FactTracker,
    RequestContext,
    get_call_intent,
    get_control_intent,
)
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.gateway.calls import ReadOwner
from onceward_spec.gateway.messages import ControlBody, DeletionBody, Response
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Intent
from onceward_spec.recurring.commands import RefusalReason, Reply

_KNOWN_STATUSES = (200, 202, 400, 401, 404, 409, 502, 503)


class _FailureStatuses(NamedTuple):
    """The HTTP status of a route when the service does not complete its command."""

    by_reason: dict[str | None, int]
    default: int


_WRITE_FAILURES = _FailureStatuses({"invalid": 400, None: 502}, 409)
_FAILURES_BY_PATH = {
    "/snapshot": _FailureStatuses({"not-found": 404}, 503),
    "/create": _WRITE_FAILURES,
    "/edit": _WRITE_FAILURES,
}


class ResponseFormatMonitor(Monitor[None]):
    """Checks the implementation-defined rule `answers-agree`."""

    def __init__(self, results: CheckResults, facts: FactTracker) -> None:
        super().__init__(results)
        self._facts = facts
        self._learned_rejections: frozenset[Intent] = frozenset()  # In this gateway process.
        # Each of these is by request number.
        self._rejections_on_arrival: dict[int, frozenset[Intent]] = {}
        self._latest_replies: dict[int, Reply] = {}
        self._numbers_that_met_full_table: set[int] = set()

    def on_gateway_restarted(self, _: events.GatewayRestarted) -> None:
        """Forget the rejections, as the gateway does."""
        self._learned_rejections = frozenset()

    def on_request_arrived(self, event: events.RequestArrived) -> None:
        """Record which rejections the gateway knew when the request in `event` arrived."""
        self._rejections_on_arrival[event.request_number] = self._learned_rejections

    def on_call_issued(self, event: events.GatewayCallIssued) -> None:
        """Check that the call in `event` asks nothing that the gateway already knows."""
        number, call = event.request_number, event.call
        request = self._facts.get_request(number)
        if isinstance(call, ReadOwner) and request.body and not request.is_dispatched:
            is_repeated = request.owner is not None and call.location == request.body.location
            self._check_agreement(not is_repeated, f"{request.path} proved the same owner twice")
        elif intent := get_call_intent(call):
            message = f"the service is asked again about {intent.action}, which it has rejected"
            self._check_agreement(intent not in self._rejections_on_arrival[number], message)
            if get_control_intent(call) is None:
                self._check_status_read_is_needed(number, request, intent)

    def on_call_returned(self, event: events.GatewayCallReturned) -> None:
        """Record the service's reply in `event`, and any rejection in it."""
        if isinstance(event.value, Reply):
            self._latest_replies[event.request_number] = event.value
        status, intent = self._facts.get_trusted_status(event), get_call_intent(event.call)
        if intent is not None and status is not None and status.verdict == "rejected":
            self._learned_rejections |= {intent}

    def on_response_sent(self, event: events.ResponseSent) -> None:
        """Check that the status and the body in `event` agree with the service's reply."""
        request, response = self._facts.get_request(event.request_number), event.response
        summary = f"{request.path} returned {response.status}"
        self._check_agreement(
            response.status in _KNOWN_STATUSES, f"{summary}, which is not documented"
        )
        reply = self._latest_replies.pop(event.request_number, None)
        failures = _FAILURES_BY_PATH.get(request.path)
        if failures is not None and reply is not None and reply.outcome != "completed":
            expected_status = failures.by_reason.get(reply.reason, failures.default)
            self._check_agreement(
                response.status == expected_status, f"{summary}; expected {expected_status}"
            )
        self._check_response_body(request, response, summary)

    def on_envelope_handled(self, event: events.EnvelopeHandled) -> None:
        """Check the fields of the service's reply in `event`."""
        self._check_service_reply(event.reply)

    def on_gate_call_returned(self, event: events.GateCallReturned) -> None:
        """Check the fields of the gate's reply in `event`."""
        self._check_service_reply(event.reply)

    def _check_status_read_is_needed(
        self, number: int, request: RequestContext, intent: Intent
    ) -> None:
        system, body = self._facts.system, request.body
        if request.is_dispatched:
            message = f"the status of {intent.action} is read, although its reply gave it"
            self._check_agreement(request.own_status is None, message)
        elif isinstance(body, DeletionBody):
            message = "a deletion reads the status of a request in another Location"
            self._check_agreement(intent.location == body.location, message)
        elif isinstance(body, ControlBody):
            schedule_count = len({permit.intent.schedule for permit in system.permits})
            if schedule_count > system.max_schedule_count:
                # Its first read may make room, and it still makes the reads that it had planned.
                self._numbers_that_met_full_table.add(number)
            is_blocker = (
                intent.schedule == body.schedule or number in self._numbers_that_met_full_table
            )
            self._check_agreement(
                is_blocker, "a control reads the status of a request that does not block it"
            )

    def _check_response_body(
        self, request: RequestContext, response: Response, summary: str
    ) -> None:
        if not isinstance(request.body, ControlBody):
            self._check_agreement(response.code is None, f"{summary} with the code {response.code}")
            if response.status == 200 and request.path in ("/status", "/snapshot"):
                self._check_agreement(
                    response.fate or response.snapshot, f"{summary} with no result"
                )
        elif response.status in (200, 202):
            status = response.fate
            is_committed = status is not None and status.verdict == "committed"
            is_complete = status is not None and bool(status.complete)
            is_consistent = is_committed and is_complete == (response.status == 200)
            self._check_agreement(is_consistent, f"{summary}, which contradicts its `fate`")

    def _check_service_reply(self, reply: Reply) -> None:
        if reply.outcome == "refused":
            message = f"the service refused a command with the undocumented reason {reply.reason}"
            self._check_agreement(reply.reason in get_args(RefusalReason), message)
        elif reply.fate is not None and reply.fate.verdict == "committed":
            self._check_agreement(
                reply.fate.revision is not None, "a committed status has no `revision`"
            )

    def _check_agreement(self, holds: object, message: str) -> None:
        """Record the violation `message` of `answers-agree` unless `holds` is true."""
        self.results.check_rule(GatewayRule.ANSWERS_AGREE, holds, message)
