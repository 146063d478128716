"""The actions around the human gate: opening a form, answering it, and calling the gate."""

from functools import partial

from onceward_properties.gateway import actions, events
from onceward_properties.gateway.environment import GatewayEnvironment
from onceward_properties.gateway.service_environment import LOCATION
from onceward_properties.gateway.users import GatewayUsers
from onceward_properties.recurring.simulation import SCHEDULE_IDS
from onceward_spec.gateway.messages import AnswerBody, Caller, DecideCall
from onceward_spec.gateway.state import Form, SessionOrigin
from onceward_spec.recurring.commands import InspectToolCall, Reply

ONE_TIME_COORDINATOR = "one-time-coordinator"
_PROMPT_PREFIX = "Ask: "
_WRONG_ASSIGNMENTS: dict[str | None, str] = {"assignment": "another plan?", "blank-assignment": " "}


class FormDriver:
    """Performs the actions on forms. A method that takes an action returns whether it applied."""

    def __init__(self, environment: GatewayEnvironment, users: GatewayUsers) -> None:
        self.opened_forms: list[events.FormContext] = []  # Oldest first.
        self._environment = environment
        self._service = environment.service
        self._users = users

    def find_passage_coordinator(self) -> str | None:
        """Return the session of the first schedule's pending passage, if that session exists."""
        schedule = self._service.find_schedule(SCHEDULE_IDS[0])
        if schedule is None or schedule.pending is None:
            return None
        session_id = schedule.pending.passage.session
        return session_id if session_id in self._service.runtime.sessions else None

    def open_form(self, action: actions.OpenForm) -> bool:
        """Start the child session that `action` describes, and open a form in it."""
        coordinator = {
            "one-time": ONE_TIME_COORDINATOR,
            "passage": self.find_passage_coordinator(),
            "none": "plain-session",
        }[action.mission]
        if coordinator is None:
            return False
        parent = self._spawn_child(coordinator) if action.child == "grandchild" else coordinator
        child = self._spawn_child(parent)
        number = self._environment.allocate_id()
        prompt = f"{_PROMPT_PREFIX}plan {number}?"
        origin = SessionOrigin(parent, f"call-{number}", prompt, fresh=action.child != "reused")
        mission = None if action.mission == "none" else action.mission
        context = events.FormContext(f"form-{number}", child, mission, coordinator, origin)
        self._service.origins[child] = origin
        self._service.forms[context.form] = Form(child)
        self.opened_forms.append(context)
        self._environment.emit(events.FormOpened(context))
        return True

    def answer_form(self, action: actions.AnswerForm) -> bool:
        """Answer the latest form in the way that `action` describes."""
        if not self.opened_forms:
            return False
        context = self.opened_forms[-1]
        answer = _format_answer(context.form)
        if action.via == "agent":
            is_unanswered = self._service.forms[context.form].answer is None
            if is_unanswered:
                self._service.answer_form(context.form, answer, request_number=None)
            return is_unanswered
        session = ONE_TIME_COORDINATOR if action.names_coordinator else context.session
        body = AnswerBody(LOCATION, session, context.form, answer, human=action.via != "script")
        self._users.post_body("/answer", body, Caller() if action.via == "flag" else None)
        return True

    def call_gate(self, action: actions.CallGate) -> bool:
        """Call the human gate for the latest form, and read the journal if the gate opens."""
        wrong_argument = action.wrong_argument
        if len(self.opened_forms) < (2 if wrong_argument == "form" else 1):
            return False
        context = self.opened_forms[-1]
        assignment = context.origin.prompt.removeprefix(_PROMPT_PREFIX)
        command_id = self._environment.allocate_id()
        call = DecideCall(
            session=context.coordinator,
            call=f"call-{command_id}",
            child=context.session,
            subagent_call="another-call" if wrong_argument == "call" else context.origin.call,
            assignment=_WRONG_ASSIGNMENTS.get(wrong_argument, assignment),
            form=self.opened_forms[-2].form if wrong_argument == "form" else context.form,
        )
        self._environment.emit(events.GateCallSent(call))
        on_reply = partial(self._finish_gate_call, call)
        self._service.send_command(command_id, call, on_reply, self._service.hosts[0])
        return True

    def _finish_gate_call(self, call: DecideCall, reply: Reply) -> None:
        self._environment.emit(events.GateCallReturned(call, reply))
        if reply.outcome == "completed":
            command_id = self._environment.allocate_id()
            inspect = InspectToolCall(call.session, f"call-{command_id}")
            on_reply = partial(self._finish_inspection, call.form)
            self._service.send_command(command_id, inspect, on_reply, self._service.hosts[0])

    def _finish_inspection(self, form_id: str, reply: Reply) -> None:
        self._environment.emit(events.JournalInspected(_format_answer(form_id), reply))

    def _spawn_child(self, parent_id: str) -> str:
        runtime = self._service.runtime
        if parent := runtime.sessions.get(parent_id):
            runtime.spawn_children(parent)
            return parent.children[-1]
        child_id = f"child-{self._environment.allocate_id()}"
        runtime.external_parents[child_id] = parent_id
        return child_id


def _format_answer(form_id: str) -> str:
    """Return an answer that is unique to `form_id`, so that a journal shows whose it is."""
    return f"Yes to {form_id}"
