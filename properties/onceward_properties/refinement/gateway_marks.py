"""Answers to a Form through the real gateway and service, checked against `human-mark`."""

from collections.abc import Iterator
from typing import Any, ClassVar, override

from onceward.gateway.decisions.marks import FormMarks
from onceward.gateway.procedures.service import get_marks_key
from onceward.recurring.decisions.journal import Journal
from onceward.recurring.procedures.storage import get_one_time_journal_key
from onceward_properties.gateway.service_environment import LOCATION
from onceward_properties.refinement.bridge import BridgeRefinement, BridgeState, get_command
from onceward_properties.refinement.schedule import SEPARATE_STEP
from onceward_properties.refinement.store import apply_store_call, create_store, is_store_call
from onceward_properties.refinement.tasks import CALL_FAILED, TaskState
from onceward_spec.gateway import calls
from onceward_spec.gateway.messages import AnswerBody, DecideCall, MarkCommand
from onceward_spec.gateway.state import Form, SessionOrigin
from onceward_spec.models.human_mark import HumanMarkModel, HumanMarkState, MarkPhase
from onceward_spec.models.tla import Record, action, constant, replace, witness
from onceward_spec.protocol.store import Get
from onceward_spec.recurring.calls import ReadStatus, SessionStatus

# The coordinator's session has a child, and the child has asked the Form.
_ROOT_ID, _CHILD_ID, _FORM_ID = "root", "child", "form"
_JOURNAL_KEY, _JOURNAL = get_one_time_journal_key(_ROOT_ID), Journal()
_MARKS_KEY = get_marks_key(_CHILD_ID, _FORM_ID)
_STATUSES = {_CHILD_ID: (SessionStatus(parent=_ROOT_ID),), _ROOT_ID: (SessionStatus(),)}
_ORIGIN = SessionOrigin(_ROOT_ID, "call", "Ship it?", fresh=True)
_DECIDE_CALL = DecideCall(_ROOT_ID, "decide", _CHILD_ID, "call", "Ship it?", _FORM_ID)
_UNANSWERED_FORM, _ANSWERED_FORM = Form(_CHILD_ID, None), Form(_CHILD_ID, "Yes")


class FormEnvironment(Record, frozen=True):
    """The Form and the gate. The text of each answer is the model's name for its attempt."""

    attempt_ids: tuple[str, ...] = ()  # The IDs that the gateway has given to marks, in order.
    forwarded: frozenset[str] = frozenset()
    answered_by: str = "nobody"
    gate_open: bool = False


class GatewayMarksRefinement(BridgeRefinement[HumanMarkState]):
    """A person answers a Form twice, an agent may answer first, and the gate is called."""

    name = "reference-human-mark"
    abstract_model: HumanMarkModel = HumanMarkModel()
    merged_actions = ("answer-is-forwarded",)
    reductions: ClassVar = (*BridgeRefinement.reductions, "the gate's reads are one step")

    FAULT_COUNT = constant(2, deep=4)

    @override
    def describe_bounds(self) -> str:
        faults = f"timeouts, duplicates or restarts: {self.FAULT_COUNT}"
        return f"one form, two attempts and an agent; {faults}"

    @override
    def init(self) -> Iterator[BridgeState]:
        yield BridgeState(
            self.boot_gateway(0),
            create_store({_JOURNAL_KEY: _JOURNAL}),
            FormEnvironment(),
            requests_left=self.abstract_model.ATTEMPT_COUNT,
            faults_left=self.FAULT_COUNT,
        )

    @action("person-answers")
    def answer_as_person(self, state: BridgeState) -> Iterator[BridgeState]:
        """A person posts an answer to the gateway."""
        if state.requests_left:
            attempt = self.abstract_model.attempts[len(state.environment.attempt_ids)]
            body = AnswerBody(LOCATION, _CHILD_ID, _FORM_ID, attempt, human=True)
            counted = replace(state, requests_left=state.requests_left - 1)
            yield self.post_request(counted, "/answer", body)

    @action("agent-answers")
    def answer_as_agent(self, state: BridgeState) -> Iterator[BridgeState]:
        """An agent answers the Form directly in the runtime."""
        if state.environment.answered_by == "nobody":
            yield _update_environment(state, answered_by="agent")

    @action("coordinator-comes-to-the-gate")
    def call_gate(self, state: BridgeState) -> Iterator[BridgeState]:
        """The coordinator calls the gate. What the gate writes to the journal is discarded."""
        task = self.service.start(_DECIDE_CALL, state.now_ms)
        while task.call is not None:
            if is_store_call(task.call):
                _, result = apply_store_call(state.store, task)
            elif (result := self.get_fixed_result(task.call)) is SEPARATE_STEP:
                _, result = self.apply_call(state, task.call)
            task = self.service.resume(task, result, state.now_ms)
        if task.result.outcome == "completed":
            yield _update_environment(state, gate_open=True)

    NEXT = (*BridgeRefinement.NEXT, answer_as_person, answer_as_agent, call_gate)

    @override
    def get_fixed_result(self, call: Any) -> Any:
        if type(call) is ReadStatus:
            return _STATUSES[call.sessions[0]]
        if type(call) is Get and call.key == _JOURNAL_KEY:
            return _JOURNAL
        return _ORIGIN if type(call) is calls.ReadOrigin else super().get_fixed_result(call)

    @override
    def apply_call(self, state: BridgeState, call: Any) -> tuple[BridgeState, Any]:
        is_answered = state.environment.answered_by != "nobody"
        if type(call) is calls.ReadForm:
            return state, _ANSWERED_FORM if is_answered else _UNANSWERED_FORM
        if is_answered:
            return state, CALL_FAILED
        return _update_environment(state, answered_by=call.answer), None

    @override
    def on_gateway_step(self, state: BridgeState, task: TaskState) -> BridgeState:
        command, environment = get_command(task), state.environment
        if type(command) is calls.ReplyToForm:
            return _update_environment(state, forwarded=environment.forwarded | {command.answer})
        if type(command) is MarkCommand and command.step == "prepare":
            return _update_environment(
                state, attempt_ids=(*environment.attempt_ids, command.attempt)
            )
        return state

    @override
    def compute_abstract_state(self, state: BridgeState) -> HumanMarkState:
        environment, attempts = state.environment, self.abstract_model.attempts
        marks: dict[str, MarkPhase] = dict.fromkeys(attempts, "none")
        for mark in state.store.value.values.get(_MARKS_KEY, FormMarks()).attempts:
            attempt = attempts[environment.attempt_ids.index(mark.attempt)]
            marks[attempt] = "confirmed" if mark.confirmed else "pending"
        return HumanMarkState(
            frozendict(marks), environment.forwarded, environment.answered_by, environment.gate_open
        )

    @witness("the-second-attempt-opens-the-gate")
    def second_attempt_opens_gate(self, state: BridgeState) -> bool:
        """The gate is open for the answer of the second attempt."""
        environment: FormEnvironment = state.environment
        return environment.gate_open and environment.answered_by == "attempt-2"


def _update_environment(state: BridgeState, **changes: Any) -> BridgeState:
    return replace(state, environment=replace(state.environment, **changes))
