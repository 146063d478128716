"""A mark is written in two phases, only for a person's answer, and never blocks an answer."""

from dataclasses import dataclass

from onceward_properties.gateway import events
from onceward_properties.gateway.facts import FactTracker, RequestContext
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.gateway.calls import ReadForm, ReplyToForm
from onceward_spec.gateway.messages import AnswerBody, EnvelopePayload, MarkCommand
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Form
from onceward_spec.recurring.commands import Reply


@dataclass(slots=True)
class _AnswerAttempt:
    """The progress of one /answer request."""

    form: str
    is_prepared: bool = False  # The service has acknowledged its pending mark.
    is_marked: bool = False  # It was prepared, and its login still valid, when it was forwarded.
    is_forwarded: bool = False
    has_succeeded: bool = False
    has_read_form: bool = False
    has_seen_form_unanswered: bool = False
    has_sent_confirmation: bool = False
    has_sent_removal: bool = False


class MarkMonitor(Monitor[None]):
    """Follows each /answer request through the gateway, and checks the marks that are stored."""

    def __init__(self, results: CheckResults, facts: FactTracker) -> None:
        super().__init__(results)
        self._facts = facts
        self._forms: dict[str, events.FormContext] = {}
        self._attempts: dict[int, _AnswerAttempt] = {}  # By request number.
        self._request_by_attempt_id: dict[str, int] = {}
        self._answering_requests: dict[str, int | None] = {}  # By form.
        self._confirmed_forms: set[str] = set()

    def on_form_opened(self, event: events.FormOpened) -> None:
        """Record which session and mission the form in `event` belongs to."""
        self._forms[event.context.form] = event.context

    def on_form_answered(self, event: events.FormAnswered) -> None:
        """Record which request, if any, gave the answer that `event` accepts."""
        self._answering_requests[event.form] = event.request_number

    def on_request_arrived(self, event: events.RequestArrived) -> None:
        """Start to follow the request in `event` if it is an answer."""
        if isinstance(event.body, AnswerBody):
            self._attempts[event.request_number] = _AnswerAttempt(event.body.form)

    def on_call_issued(self, event: events.GatewayCallIssued) -> None:
        """Check that the call in `event` is a valid next step of its answer's attempt."""
        attempt, call = self._attempts.get(event.request_number), event.call
        if attempt is None:
            return
        request = self._facts.get_request(event.request_number)
        if isinstance(call, ReplyToForm):
            attempt.is_forwarded = True
            is_authorised = self._facts.system.is_authorised(request.principal)
            attempt.is_marked = attempt.is_prepared and is_authorised
        elif isinstance(call, ReadForm):
            message = f"the gateway read {call.form} after it forwarded an answer to {attempt.form}"
            self.results.check_rule(GatewayRule.MARK_ON_FAILURE, call.form == attempt.form, message)
        elif isinstance(call, EnvelopePayload) and isinstance(call.command, MarkCommand):
            message = "the gateway marks an answer that no logged-in person gave in the interface"
            self.results.check_rule(GatewayRule.MARK_NEEDS_HUMAN, request.is_human_answer, message)
            self._check_mark_command(event.request_number, attempt, call.command)

    def on_call_returned(self, event: events.GatewayCallReturned) -> None:
        """Record the result in `event`, and check that an acknowledged confirmation is stored."""
        attempt, value = self._attempts.get(event.request_number), event.value
        if attempt is None:
            return
        if isinstance(event.call, ReplyToForm):
            attempt.has_succeeded = not event.has_failed
        elif isinstance(event.call, ReadForm):
            attempt.has_read_form = True
            attempt.has_seen_form_unanswered = isinstance(value, Form) and value.answer is None
        elif isinstance(value, Reply) and not attempt.is_forwarded:
            attempt.is_prepared = value.outcome == "completed"
        elif isinstance(value, Reply) and value.outcome == "completed" and attempt.has_succeeded:
            is_confirmed = attempt.form in self._confirmed_forms
            message = f"the service acknowledged a confirmation, but {attempt.form} has none"
            self.results.check_rule(GatewayRule.GATE_OPENS, is_confirmed, message)

    def on_marks_stored(self, event: events.MarksStored) -> None:
        """Check each mark in `event` against its form, and against who really answered."""
        context = self._forms[event.form]
        is_confirmed = any(mark.confirmed for mark in event.marks)
        if event.form in self._confirmed_forms:
            message = f"the confirmed mark of {event.form} was removed"
            self.results.check_rule(GatewayRule.MARK_TWO_PHASE, is_confirmed, message)
        elif is_confirmed:
            self._confirmed_forms.add(event.form)
        for mark in event.marks:
            message = f"{event.form} is marked, although it belongs to no mission"
            self.results.check_rule(GatewayRule.MISSION_FORMS_ONLY, context.mission, message)
            is_own_session = mark.session == context.session
            message = f"a mark names session {mark.session}, which did not open {event.form}"
            self.results.check_rule(GatewayRule.MARK_TWO_PHASE, is_own_session, message)
            if mark.confirmed:
                answerer = self._answering_requests.get(event.form)
                marker = self._request_by_attempt_id.get(mark.attempt)
                is_own_answer = answerer is not None and answerer == marker
                message = f"a mark is confirmed, although its attempt did not answer {event.form}"
                self.results.check_rule(GatewayRule.MARK_TWO_PHASE, is_own_answer, message)

    def on_response_sent(self, event: events.ResponseSent) -> None:
        """Check that the answer in `event` was forwarded, and its mark confirmed or removed."""
        attempt = self._attempts.pop(event.request_number, None)
        if attempt is None:
            return
        request, status = self._facts.get_request(event.request_number), event.response.status
        self._check_not_blocked(request, attempt, status)
        if attempt.has_succeeded:
            self._check_success_is_marked(request, attempt)
        elif attempt.is_forwarded:
            self._check_failure_handling(request, attempt, status)

    def _check_mark_command(
        self, request_number: int, attempt: _AnswerAttempt, command: MarkCommand
    ) -> None:
        first_number = self._request_by_attempt_id.setdefault(command.attempt, request_number)
        message = f"two attempts use the ID {command.attempt}"
        self.results.check_rule(GatewayRule.MARK_TWO_PHASE, first_number == request_number, message)
        if command.step == "prepare":
            message = "the pending mark is written after the answer was forwarded"
            self.results.check_rule(GatewayRule.MARK_TWO_PHASE, not attempt.is_forwarded, message)
        elif command.step == "confirm":
            attempt.has_sent_confirmation = True
            message = "a mark is confirmed, although forwarding its answer did not succeed"
            self.results.check_rule(GatewayRule.MARK_TWO_PHASE, attempt.has_succeeded, message)
        else:
            attempt.has_sent_removal = True
            is_definite = attempt.has_seen_form_unanswered
            message = "a mark is removed, although the outcome of its answer is unknown"
            self.results.check_rule(GatewayRule.MARK_ON_FAILURE, is_definite, message)

    def _check_not_blocked(
        self, request: RequestContext, attempt: _AnswerAttempt, status: int
    ) -> None:
        system = self._facts.system
        if attempt.is_marked or not (request.principal or system.logins.open_answers):
            return
        if request.is_owner_unproved or system.connections.current is None:
            # No answer can be forwarded, marked or not. A fault in marking explains nothing.
            self.results.record_exemption(GatewayRule.NEVER_BLOCKED)
        else:
            message = f"an answer got {status}, and was not forwarded"
            self.results.check_rule(GatewayRule.NEVER_BLOCKED, attempt.is_forwarded, message)

    def _check_success_is_marked(self, request: RequestContext, attempt: _AnswerAttempt) -> None:
        system = self._facts.system
        if attempt.is_marked and self._can_reach_service(request):
            message = "a marked answer was accepted, but the gateway did not confirm its mark"
            self.results.check_rule(GatewayRule.GATE_OPENS, attempt.has_sent_confirmation, message)
        is_markable = system.is_mission_live(self._forms[attempt.form])
        if not (request.is_human_answer and is_markable and system.is_service_reachable):
            return
        if request.is_disturbed:
            self.results.record_exemption(GatewayRule.GATE_OPENS)
        else:
            is_confirmed = attempt.form in self._confirmed_forms
            message = f"a person answered {attempt.form}, but it has no confirmed mark"
            self.results.check_rule(GatewayRule.GATE_OPENS, is_confirmed, message)

    def _check_failure_handling(
        self, request: RequestContext, attempt: _AnswerAttempt, status: int
    ) -> None:
        is_uncertain = attempt.is_marked and not attempt.has_seen_form_unanswered
        kind = "a marked answer with an unknown outcome" if is_uncertain else "a failed answer"
        is_valid = (status == 502) == is_uncertain
        self.results.check_rule(GatewayRule.MARK_ON_FAILURE, is_valid, f"{kind} got {status}")
        if not attempt.is_marked:
            return
        message = "forwarding a marked answer failed, and the gateway did not read the form"
        self.results.check_rule(GatewayRule.MARK_ON_FAILURE, attempt.has_read_form, message)
        if attempt.has_seen_form_unanswered and self._can_reach_service(request):
            message = "an answer has definitely failed, but the gateway did not remove its mark"
            self.results.check_rule(GatewayRule.MARK_ON_FAILURE, attempt.has_sent_removal, message)

    def _can_reach_service(self, request: RequestContext) -> bool:
        system = self._facts.system
        return system.connections.current is not None and system.is_authorised(request.principal)
