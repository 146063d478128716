"""Marks, which record that a form was answered through the user interface, and the human gate.

The runtime does not record who answered a form, so the gateway records it in two phases. It writes
a pending mark before it forwards an answer, and confirms the mark only after the runtime has
accepted that very attempt. The gate ignores pending marks, so an agent that answers after a
person's failed attempt cannot use that person's mark.
"""

from dataclasses import dataclass, replace
from typing import Literal

from onceward.contracts import ensure, invariant, require
from onceward_spec.gateway.messages import DecideCall, MarkCommand
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.gateway.state import Form, Mark, SessionOrigin

MAX_MARKS_PER_FORM = 16


@invariant(
    lambda self: len({mark.attempt for mark in self.attempts}) == len(self.attempts),
    GatewayRule.MARK_TWO_PHASE,
)
@invariant(lambda self: len(self.attempts) <= MAX_MARKS_PER_FORM, GatewayRule.MARK_TWO_PHASE)
@dataclass(frozen=True)
class FormMarks:
    """The stored marks of one form: one for each of its latest attempts, oldest first."""

    attempts: tuple[Mark, ...] = ()
    format: Literal[1] = 1


@require(
    lambda marks, command: all(mark.form == command.form for mark in marks.attempts),
    GatewayRule.MARK_TWO_PHASE,
)
@ensure(
    lambda result, marks, command: all(
        mark in marks.attempts or (command.step, command.attempt) == ("confirm", mark.attempt)
        for mark in result.attempts
        if mark.confirmed
    ),
    GatewayRule.MARK_TWO_PHASE,
)
def apply_mark_command(marks: FormMarks, command: MarkCommand, now_ms: int) -> FormMarks:
    """Return `marks` after `command`, which arrived at `now_ms`.

    A command may be duplicated or delayed, so each is idempotent and none undoes a confirmation.
    """
    if any(mark.confirmed for mark in marks.attempts):
        return marks
    own_mark = next((mark for mark in marks.attempts if mark.attempt == command.attempt), None)
    other_marks = tuple(mark for mark in marks.attempts if mark is not own_mark)
    if command.step == "prepare" and own_mark is None:
        new_mark = Mark(command.form, command.session, command.attempt, now_ms)
        return FormMarks((*other_marks, new_mark)[-MAX_MARKS_PER_FORM:])
    if command.step == "confirm" and own_mark is not None:
        return FormMarks((*other_marks, replace(own_mark, confirmed=True)))
    if command.step == "remove" and own_mark is not None:
        return FormMarks(other_marks)
    return marks


@ensure(
    lambda result, marks: result is not None or any(mark.confirmed for mark in marks.attempts),
    GatewayRule.HUMAN_GATE,
)
def get_gate_denial_reason(
    call: DecideCall, origin: SessionOrigin | None, form: Form | None, marks: FormMarks
) -> str | None:
    """Return why `call` may not pass the human gate, or None if it may.

    `origin` is that of the child session that `call` names. `form` and `marks` are those of the
    form that it names.
    """
    if mismatch := find_origin_mismatch(call, origin):
        return mismatch
    if form is None or form.session != call.child:
        return "`form` does not belong to the session `child`"
    if form.answer is None:
        return "`form` has no answer yet"
    if not has_confirmed_mark(marks, call.form):
        return "the answer to `form` was not given through the user interface"
    return None


def find_origin_mismatch(call: DecideCall, origin: SessionOrigin | None) -> str | None:
    """Return how `origin` differs from what `call` claims about its child, or None if it agrees."""
    if origin is None or (origin.parent, origin.call) != (call.session, call.subagent_call):
        return "the session `child` was not started by the caller's `subagent_call`"
    if not origin.fresh:
        return "the session `child` was resumed, not created, by `subagent_call`"
    if not call.assignment.strip() or call.assignment not in origin.prompt:
        return "the prompt of the session `child` does not contain `assignment`"
    return None


def has_confirmed_mark(marks: FormMarks, form_id: str) -> bool:
    """Return whether `marks` has a confirmed mark for the form `form_id`."""
    return any(mark.confirmed and mark.form == form_id for mark in marks.attempts)
