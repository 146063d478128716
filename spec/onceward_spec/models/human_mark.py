r"""The human gate: one Form, a person's attempts to answer it, and an agent that may answer first.

The runtime does not record who answered a Form. The gateway therefore writes a pending mark before
it forwards a person's answer, and confirms the mark when the runtime accepts that answer.

    Attempt == {"attempt-" \o ToString(n) : n \in 1..ATTEMPT_COUNT}
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, get_args, override

from onceward_spec.models.tla import (
    Model,
    Record,
    action,
    action_property,
    assumption,
    constant,
    invariant,
    leads_to,
    replace,
    weakly_fair_action,
    witness,
)

MarkPhase = Literal["none", "pending", "confirmed"]


class HumanMarkState(Record, frozen=True):
    """The marks in the store, the answers in transit, and the Form."""

    marks: frozendict[str, MarkPhase]  # By attempt.
    forwarded: frozenset[str] = frozenset()  # Attempts that were sent, and may still arrive.
    answered_by: str = "nobody"  # An attempt, "agent" or "nobody". The gate cannot read it.
    gate_open: bool = False


class HumanMarkModel(Model[HumanMarkState]):
    """The gate opens for a person's answer, and never for an agent's."""

    name = "human-mark"

    ATTEMPT_COUNT = constant(2, deep=5)
    TWO_PHASES = assumption("two-phases", "The gate accepts only a confirmed mark.")
    NO_SHELL_IN_THE_STORE = assumption(
        "no-shell-in-the-store", "No agent writes to the store through a shell."
    )

    @cached_property
    def attempts(self) -> list[str]:
        """The values that stand for the person's attempts, in order."""
        return [f"attempt-{number}" for number in range(1, self.ATTEMPT_COUNT + 1)]

    @override
    def describe_bounds(self) -> str:
        return f"one form, {self.ATTEMPT_COUNT} attempts; any message late, lost or repeated"

    def init(self) -> Iterator[HumanMarkState]:
        r"""The Form is unanswered.

        Init == /\ marks = [a \in Attempt |-> "none"] /\ forwarded = {}
                /\ answered_by = "nobody" /\ gate_open = FALSE
        """
        yield HumanMarkState(frozendict.fromkeys(self.attempts, "none"))

    @override
    def is_final(self, state: HumanMarkState) -> bool:
        return state.gate_open

    # The gateway.

    @action("mark-is-prepared")
    def prepare_mark(self, state: HumanMarkState) -> Iterator[HumanMarkState]:
        r"""The gateway writes a pending mark.

        PrepareMark == \E a \in Attempt :
                         marks[a] = "none" /\ marks' = [marks EXCEPT ![a] = "pending"]
        """
        for attempt, mark in state.marks.items():
            if mark == "none":
                yield replace(state, marks=state.marks | {attempt: "pending"})

    @action("answer-is-forwarded")
    def forward_answer(self, state: HumanMarkState) -> Iterator[HumanMarkState]:
        r"""The gateway sends an answer to the runtime, whether or not it could write a mark.

        ForwardAnswer == \E a \in Attempt : forwarded' = forwarded \cup {a}
        """
        for attempt in self.attempts:
            yield replace(state, forwarded=state.forwarded | {attempt})

    @action("answer-arrives")
    def deliver_answer(self, state: HumanMarkState) -> Iterator[HumanMarkState]:
        r"""The runtime accepts the first answer that arrives.

        DeliverAnswer == answered_by = "nobody" /\ answered_by' \in forwarded
        """
        if state.answered_by == "nobody":
            for attempt in sorted(state.forwarded):
                yield replace(state, answered_by=attempt)

    @action("mark-is-confirmed")
    def confirm_mark(self, state: HumanMarkState) -> Iterator[HumanMarkState]:
        r"""The gateway confirms the mark of the attempt that the runtime accepted.

        ConfirmMark == /\ answered_by \in Attempt /\ marks[answered_by] = "pending"
                       /\ marks' = [marks EXCEPT ![answered_by] = "confirmed"]
        """
        if state.marks.get(state.answered_by) == "pending":
            yield replace(state, marks=state.marks | {state.answered_by: "confirmed"})

    @action("mark-is-removed")
    def remove_mark(self, state: HumanMarkState) -> Iterator[HumanMarkState]:
        r"""The gateway removes a pending mark, because forwarding its answer appeared to fail.

        RemoveMark == \E a \in forwarded :
                        marks[a] = "pending" /\ marks' = [marks EXCEPT ![a] = "none"]
        """
        for attempt in sorted(state.forwarded):
            if state.marks[attempt] == "pending":
                yield replace(state, marks=state.marks | {attempt: "none"})

    # The agent and the gate.

    @action("agent-answers")
    def answer_as_agent(self, state: HumanMarkState) -> Iterator[HumanMarkState]:
        r"""An agent answers the Form.

        AnswerAsAgent == answered_by = "nobody" /\ answered_by' = "agent"
        """
        if state.answered_by == "nobody":
            yield replace(state, answered_by="agent")

    @action("agent-forges-a-mark")
    def forge_mark(self, state: HumanMarkState) -> Iterator[HumanMarkState]:
        r"""An agent writes a confirmed mark directly to the store.

        ForgeMark == ~NO_SHELL_IN_THE_STORE /\ marks' = [marks EXCEPT !["attempt-1"] = "confirmed"]
        """
        if not self.NO_SHELL_IN_THE_STORE:
            yield replace(state, marks=state.marks | {"attempt-1": "confirmed"})

    @weakly_fair_action("gate-opens")
    def open_gate(self, state: HumanMarkState) -> Iterator[HumanMarkState]:
        r"""The gate opens for an answered Form that has an accepted mark.

        OpenGate == LET accepted == IF TWO_PHASES THEN {"confirmed"} ELSE {"confirmed", "pending"}
                    IN /\ answered_by # "nobody" /\ \E a \in Attempt : marks[a] \in accepted
                       /\ gate_open' = TRUE
        """
        accepted = {"confirmed"} if self.TWO_PHASES else {"confirmed", "pending"}
        if state.answered_by != "nobody" and accepted.intersection(state.marks.values()):
            yield replace(state, gate_open=True)

    NEXT = (
        *(prepare_mark, forward_answer, deliver_answer, confirm_mark, remove_mark),
        *(answer_as_agent, forge_mark, open_gate),
    )

    # Properties.

    @invariant("type-ok")
    def type_ok(self, state: HumanMarkState) -> bool:
        r"""Every variable has a value of its type.

        TypeOk == /\ marks \in [Attempt -> {"none", "pending", "confirmed"}]
                  /\ forwarded \subseteq Attempt
                  /\ answered_by \in Attempt \cup {"agent", "nobody"}
        """
        return (
            list(state.marks) == self.attempts
            and set(state.marks.values()).issubset(get_args(MarkPhase))
            and state.forwarded.issubset(self.attempts)
            and state.answered_by in (*self.attempts, "agent", "nobody")
        )

    @invariant("human-gate")
    def human_gate(self, state: HumanMarkState) -> bool:
        """The gate opens only for an answer that came through the user interface.

        HumanGate == gate_open => answered_by # "agent"
        """
        return not (state.gate_open and state.answered_by == "agent")

    @action_property("confirmation-lasts")
    def confirmation_is_permanent(self, state: HumanMarkState, successor: HumanMarkState) -> bool:
        r"""No late message changes a confirmed mark.

        ConfirmationIsPermanent ==
          \A a \in Attempt : marks[a] = "confirmed" => marks'[a] = "confirmed"
        """
        confirmed = (attempt for attempt, mark in state.marks.items() if mark == "confirmed")
        return all(successor.marks[attempt] == "confirmed" for attempt in confirmed)

    @leads_to("a-person-is-heard")
    def confirmed_answer_opens_gate(self, state: HumanMarkState) -> tuple[bool, bool]:
        r"""A confirmed answer eventually opens the gate.

        ConfirmedAnswerOpensGate ==
          (answered_by # "nobody" /\ \E a \in Attempt : marks[a] = "confirmed") ~> gate_open
        """
        is_confirmed = state.answered_by != "nobody" and "confirmed" in state.marks.values()
        return is_confirmed, state.gate_open

    @witness("the-last-attempt-opens-it")
    def last_attempt_opens_gate(self, state: HumanMarkState) -> bool:
        """The last attempt opens the gate while the mark of the first is pending."""
        is_last = state.answered_by == self.attempts[-1]
        return state.gate_open and is_last and state.marks["attempt-1"] == "pending"

    @witness("an-agent-meets-a-pending-mark")
    def agent_answers_with_pending_mark(self, state: HumanMarkState) -> bool:
        """An agent has answered while a mark is pending."""
        return state.answered_by == "agent" and "pending" in state.marks.values()
