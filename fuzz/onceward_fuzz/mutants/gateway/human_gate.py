"""Mutants of form answers, marks and the human gate."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from onceward.gateway.decisions import marks
from onceward.gateway.decisions.marks import FormMarks
from onceward.gateway.decisions.refusals import RequestDeniedError
from onceward.gateway.ports import GatewayPorts, ServicePorts
from onceward.gateway.procedures import answers, service
from onceward.recurring.decisions import journal
from onceward.recurring.procedures import tools
from onceward_fuzz.mutants.gateway import register_gateway_mutant as register
from onceward_fuzz.targets.patching import Function
from onceward_spec.gateway.messages import AnswerBody, DecideCall, MarkCommand
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import SessionOrigin


@register("answer-is-replayed", GatewayRule.NEVER_RESENDS, answers.forward_answer)
async def retry_failed_answer(original: Function, ports: GatewayPorts, body: AnswerBody) -> Any:
    """If forwarding an answer fails, the gateway forwards it a second time."""
    return await original(ports, body) or await original(ports, body)


@register("marked-in-one-phase", GatewayRule.MARK_TWO_PHASE, marks.apply_mark_command)
def confirm_mark_at_once(
    original: Function, stored: FormMarks, command: MarkCommand, now_ms: int
) -> Any:
    """A mark is confirmed as soon as it is written."""
    stored = original(stored, command, now_ms)
    return original(stored, structs.replace(command, step="confirm"), now_ms)


@register("answered-already-is-success", GatewayRule.MARK_TWO_PHASE, answers.forward_answer)
async def take_any_answer_as_success(
    original: Function, ports: GatewayPorts, body: AnswerBody
) -> Any:
    """Forwarding counts as a success if the form has an answer afterwards, whoever gave it."""
    return await original(ports, body) or not await answers.is_form_unanswered(ports, body.form)


@register("any-error-is-definite", GatewayRule.MARK_ON_FAILURE, answers.is_form_unanswered)
async def assume_form_is_unanswered(_: Function, *arguments: object) -> bool:
    """An error while forwarding is taken as proof that the answer did not arrive."""
    return True


@register("any-login-is-a-person", GatewayRule.MARK_NEEDS_HUMAN, answers.requests_mark)
def ignore_human_flag(_: Function, body: AnswerBody) -> bool:
    """An answer from a script that runs under the user's login is marked too."""
    return True


@register("every-form-is-marked", GatewayRule.MISSION_FORMS_ONLY, service.check_mission_form)
async def skip_mission_check(_: Function, *arguments: object) -> None:
    """The service does not check which session a form belongs to."""


@register("no-mark-no-answer", GatewayRule.NEVER_BLOCKED, answers.send_mark_command)
async def refuse_unmarked_answer(original: Function, *arguments: Any) -> bool:
    """An answer is refused if its mark cannot be prepared."""
    command: MarkCommand = arguments[-1]
    if not await original(*arguments) and command.step == "prepare":
        raise RequestDeniedError("failed")
    return True


@register("pending-mark-counts", GatewayRule.HUMAN_GATE, marks.has_confirmed_mark)
def accept_pending_mark(_: Function, stored: FormMarks, form_id: str) -> bool:
    """Any mark opens the gate, so an agent can use the mark of a person's lost attempt."""
    return bool(stored.attempts)


@register("any-answer-counts", GatewayRule.HUMAN_GATE, marks.has_confirmed_mark)
def accept_unmarked_answer(_: Function, *arguments: object) -> bool:
    """Any answered form is assumed to have been answered by a person."""
    return True


@register("reused-child-counts", GatewayRule.DECISION_SESSION, marks.find_origin_mismatch)
def accept_resumed_child(original: Function, call: DecideCall, origin: SessionOrigin | None) -> Any:
    """A child session that was resumed for this question is accepted as a fresh one."""
    return original(call, origin and replace(origin, fresh=True))


@register("assignment-is-not-compared", GatewayRule.DECISION_SESSION, marks.find_origin_mismatch)
def trust_declared_assignment(
    original: Function, call: DecideCall, origin: SessionOrigin | None
) -> Any:
    """The gate does not compare the declared assignment with the child's prompt."""
    return original(call, origin and replace(origin, prompt=call.assignment))


@register("only-passages-are-marked", GatewayRule.GATE_OPENS, service.check_mission_form)
async def mark_passage_forms_only(
    original: Function, ports: ServicePorts, command: MarkCommand
) -> None:
    """A one-time coordinator has no metadata, so its family is not recognised as a mission."""
    claim = (await tools.find_claim(ports, command.session))[1]
    await tools.load_claimed_passage(ports, claim)
    await original(ports, command)


@register(
    "decision-is-recorded-twice", GatewayRule.HUMAN_DECISION_JOURNALED, journal.record_decision
)
def append_every_decision(
    _: Function, stored: journal.Journal, decision: journal.HumanDecision
) -> Any:
    """Each call of the gate adds an entry to the journal, even for a form that already has one."""
    return replace(stored, decisions=(*stored.decisions, decision))


@register("gate-checks-only-the-session", GatewayRule.HUMAN_GATE, marks.get_gate_denial_reason)
def skip_form_checks(
    _: Function, call: DecideCall, origin: SessionOrigin | None, *rest: Any
) -> Any:
    """The gate proves the decision session, and trusts the model's claim that a person answered."""
    return marks.find_origin_mismatch(call, origin)
