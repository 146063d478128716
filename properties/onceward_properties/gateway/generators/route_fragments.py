"""Scenario fragments for logins, invalid messages, deletions, edits and form answers.

Each function takes a random generator and yields the steps of one fragment. Its docstring describes
what happens in those steps. The constants, such as `START` and `RELEASE`, are defined in
`steps.py`.
"""

from random import Random

from onceward_properties.gateway import actions
from onceward_properties.gateway.actions import INDEXES, AnswerForm, CallGate, OpenForm, Step
from onceward_properties.gateway.generators.action_generators import (
    FAULT_KINDS,
    generate_action,
)
from onceward_properties.gateway.generators.steps import (
    BEGIN_DELETION,
    CANCEL_DELETION,
    EXPIRE_PROOFS,
    PAUSE,
    REFRESH,
    RELEASE,
    REMOVE_OWNER,
    RESEND,
    RESTORE_OWNER,
    RUN_NOW,
    START,
    Fragment,
    by_second_user,
    choose_item,
    with_fault,
    with_unknown_outcome,
)
from onceward_properties.simulator.actions import Fault, FaultKind

_REORDERING_KINDS: tuple[FaultKind, ...] = ("delay", "duplicate")
_INVALID_MESSAGE_TYPES = (
    actions.SendUnauthenticated,
    actions.SendMalformed,
    actions.SendInvalidEnvelope,
)


def send_invalid_messages(rng: Random) -> Fragment:
    """Invalid requests and envelopes arrive, and sometimes a control whose login has ended."""
    for _ in range(rng.randint(2, 4)):
        yield generate_action(rng, rng.choice(_INVALID_MESSAGE_TYPES))
    if rng.random() < 0.3:
        yield from (generate_action(rng, actions.RevokeLogin), START, actions.LogIn())


def invalidate_envelope_in_transit(rng: Random) -> Fragment:
    """A login ends while its envelope is on the bridge, and a proof expires before its write."""
    user_index = rng.choice(INDEXES)
    yield with_fault(START, "delay", "bridge.control", user_index)
    yield Step(generate_action(rng, actions.RevokeLogin), client=user_index)
    yield from (RELEASE, Step(actions.LogIn(), client=user_index))
    yield from (with_fault(PAUSE, "delay", "store.begin"), EXPIRE_PROOFS, RELEASE)


def reorder_deletions(rng: Random) -> Fragment:
    """Messages about a deletion arrive late, twice, or for another Location."""
    if rng.random() < 0.5:
        yield with_unknown_outcome(rng, START)
    for _ in range(rng.randint(2, 4)):
        deletion = generate_action(rng, actions.PostDelete)
        operation = rng.choice(("route.", "location.", "bridge."))
        yield choose_item(
            rng, deletion, with_fault(deletion, rng.choice(_REORDERING_KINDS), operation)
        )
        yield choose_item(rng, RELEASE, START, CANCEL_DELETION, actions.RevokeLogin(), REMOVE_OWNER)
    yield from (RELEASE, Step(actions.PostCreate(), schedule=1))
    yield from (actions.LogIn(), RESTORE_OWNER, CANCEL_DELETION)


def edit_schedule_between_controls(rng: Random) -> Fragment:
    """An edit needs no permit, so it can change the revision while any request is open."""
    edit = actions.PostEdit()
    operation = rng.choice(("route.", "location.", "bridge.", "job."))
    faulty_edit = with_fault(edit, rng.choice(FAULT_KINDS), operation)
    yield choose_item(
        rng, REFRESH, START, with_unknown_outcome(rng, START), BEGIN_DELETION, RUN_NOW
    )
    yield choose_item(rng, *(edit, faulty_edit) * 2, actions.PostEdit(has_blank_title=True))
    yield choose_item(
        rng, edit, by_second_user(PAUSE), RESEND, BEGIN_DELETION, actions.RevokeLogin()
    )
    yield from (RELEASE, actions.LogIn(), CANCEL_DELETION)


def answer_form_under_faults(rng: Random) -> Fragment:
    """A form is answered, often with a fault, and then somebody else answers or the login ends."""
    forms = (OpenForm("one-time"), OpenForm("passage")) * 2 + (OpenForm("none"),)
    form = rng.choice(forms)
    if form.mission == "passage":
        yield RUN_NOW
    yield form if rng.random() < 0.6 else OpenForm(form.mission, _choose_invalid_child(rng))
    operation = rng.choice(("form.reply", "form.reply", "bridge.mark", "store."))
    for _ in range(rng.choice((1, 1, 2))):
        skip = 0 if operation == "form.reply" else rng.randrange(2)
        faulty_answer = Step(AnswerForm(), (Fault(rng.choice(FAULT_KINDS), operation, skip),))
        any_answer = generate_action(rng, AnswerForm)
        yield choose_item(rng, AnswerForm(), faulty_answer, faulty_answer, any_answer)
    revocation = generate_action(rng, actions.RevokeLogin)
    yield choose_item(rng, *(AnswerForm("agent"),) * 2, revocation, by_second_user(AnswerForm()))
    yield from (RELEASE, CallGate(), generate_action(rng, CallGate), actions.LogIn())
    if rng.random() < 0.3:
        yield from (form, CallGate("form"))


def interleave_two_answers(rng: Random) -> Fragment:
    """Two users answer one form, and their calls are reordered or duplicated."""
    operation = rng.choice(("form.reply", "bridge.mark"))
    fault = Fault(rng.choice(_REORDERING_KINDS), operation, rng.choice((0, 0, 1)))
    yield from (OpenForm(), Step(AnswerForm(), (fault,)))
    yield with_fault(AnswerForm(), "delay", "form.reply", client=1)
    yield from (actions.ReleaseMessage(rng.randrange(2)), RELEASE, CallGate())


def call_gate_with_wrong_arguments(rng: Random) -> Fragment:
    """A person answers a form, and the gate is called with each wrong argument, then correctly."""
    yield OpenForm() if rng.random() < 0.5 else OpenForm(child=_choose_invalid_child(rng))
    yield AnswerForm()
    yield from (CallGate("call"), CallGate("assignment"), CallGate("blank-assignment"))
    yield from (CallGate(), CallGate())


def _choose_invalid_child(rng: Random) -> actions.ChildKind:
    return "reused" if rng.random() < 0.5 else "grandchild"
