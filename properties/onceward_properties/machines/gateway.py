"""The Hypothesis machine for the gateway: three invariants, over two unreliable networks.

Each rule is one thing that a user, an agent or the environment does. After each rule, Hypothesis
checks every invariant against the recorded history. A fault rule arms a fault, which then affects
the first matching call of a later rule.
"""

from typing import Any, ClassVar, Literal, get_args

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from onceward_properties.gateway import actions
from onceward_properties.gateway.actions import PairIndex, Side, Step
from onceward_properties.gateway.events import EnvelopeFlaw
from onceward_properties.invariants import gateway as predicates
from onceward_properties.machines import strategies
from onceward_properties.machines.gateway_state import OUTAGES, GatewayMachineState
from onceward_properties.simulator.actions import Fault, FaultKind
from onceward_spec.gateway.rule_ids import GatewayRule
from onceward_spec.recurring.commands import ControlAction

_State = GatewayMachineState


def _sample_literal(literal: Any) -> st.SearchStrategy[Any]:
    return st.sampled_from(get_args(literal))


# Fields of `actions.Setup`. One that is absent has its default.
_setup_options = st.fixed_dictionaries(
    {}, optional=dict.fromkeys(actions.Setup.__struct_fields__, st.just(True))
)
_users = _sample_literal(PairIndex)
# A fault affects a call whose name starts with one of these.
_network_calls = st.sampled_from(
    ("route.control", "bridge.control", "form.reply", "route.", "bridge.", "location.owner")
)
_gateway_calls = st.sampled_from(("bridge.control", "form.reply", "bridge.", "location.owner"))
_service_calls = st.sampled_from(("job.", "store.", "session.", "gateway.vouch"))
_losses = st.sampled_from(("fail", "time-out", "lose-reply"))
_control_hops = st.sampled_from(("bridge.control", "route.control"))
_answer_calls = st.sampled_from(("form.reply", "bridge.mark"))
_interruptions = st.sampled_from(("crash-before", "delay", "time-out", "lose-reply", "fail"))
_malformed_flaws = st.sampled_from(
    ("garbled", "oversized", "bad-id", "run-now-as-control", "control-as-run-now")
)


class GatewayMachine(GatewayMachineState):
    """Runs the reference's clients, gateway and service."""

    INVARIANT_RULES: ClassVar = {
        "at_most_once": GatewayRule.AT_MOST_ONCE,
        "no_false_no_effect": GatewayRule.NO_EFFECT_IS_TRUE,
        "human_gate": GatewayRule.HUMAN_GATE,
    }

    # The invariants

    @invariant()
    def at_most_once(self) -> None:
        """Each submitted request is applied at most once, with its own ID and revision."""
        self.assert_invariant("at_most_once", predicates.find_repeated_effect(self.history))

    @invariant()
    def no_false_no_effect(self) -> None:
        """A request that is reported to have had no effect is never applied."""
        counterexample = predicates.find_false_no_effect_report(self.history)
        self.assert_invariant("no_false_no_effect", counterexample)

    @invariant()
    def human_gate(self) -> None:
        """The gate opens only for a form that a person has answered."""
        self.assert_invariant("human_gate", predicates.find_gate_bypass(self.history))

    # The users

    @initialize(options=_setup_options)
    def boot(self, options: dict[str, Any]) -> None:
        """Boot a gateway, and a service that has one paused schedule and a one-time mission."""
        self.start_simulation(options)

    @precondition(_State.have_clients_loaded)
    @rule(user=_users)
    def play_or_pause(self, user: PairIndex) -> None:
        """Press Pause if `user` sees the schedule running, and otherwise Play or Resume."""
        self.perform(self.choose_toggle(user), user)

    @precondition(_State.have_clients_loaded)
    @rule(user=_users, action=_sample_literal(ControlAction))
    def press(self, user: PairIndex, action: ControlAction) -> None:
        """Press any button, enabled or not."""
        self.perform(actions.SubmitControl(action), user)

    @precondition(_State.can_submit_with_fault)
    @rule(user=_users, call=_control_hops, kind=_losses)
    def submit_over_faulty_network(self, user: PairIndex, call: str, kind: FaultKind) -> None:
        """Do `play_or_pause`, with a fault of `kind` on `call`, to or from the gateway."""
        self.arm_fault(Fault(kind, call))
        self.play_or_pause(user)

    @precondition(_State.can_submit_with_fault)
    @rule(user=_users, call=_control_hops)
    def submit_with_duplicate(self, user: PairIndex, call: str) -> None:
        """Do `play_or_pause`, and keep a copy of `call` that can be released later."""
        self.submit_over_faulty_network(user, call, "duplicate")

    @precondition(_State.has_unresolved_request)
    @rule(index=_users)
    def resend(self, index: int) -> None:
        """Resend the request of one of the users who have an unresolved one."""
        users = self.get_users_with_unresolved_request()
        self.perform(actions.ResendRequest(), users[index % len(users)])

    @rule(user=_users)
    def refresh(self, user: PairIndex) -> None:
        """Read the status of the held requests, and a new snapshot."""
        self.perform(actions.RefreshClient(), user)

    @precondition(_State.has_open_client)
    @rule(index=_users)
    def close_client(self, index: int) -> None:
        """Close one of the open clients, which loses its holds."""
        users = self.get_open_users()
        self.perform(actions.CloseClient(), users[index % len(users)])

    @precondition(_State.have_clients_loaded)
    @rule(user=_users, has_blank_title=st.booleans())
    def edit(self, user: PairIndex, has_blank_title: bool) -> None:
        """Edit the schedule's title, at the revision that `user` sees."""
        self.perform(actions.PostEdit(has_blank_title), user)

    @rule(
        defect=st.one_of(
            st.tuples(st.just("caller"), _sample_literal(actions.InvalidCaller)),
            st.tuples(st.just("body"), _malformed_flaws),
            st.tuples(st.just("envelope"), _sample_literal(EnvelopeFlaw)),
        )
    )
    def send_invalid_control(self, defect: tuple[str, Any]) -> None:
        """Send a control whose caller, body or envelope has the named flaw."""
        part, flaw = defect
        action_types = {
            "caller": actions.SendUnauthenticated,
            "body": actions.SendMalformed,
            "envelope": actions.SendInvalidEnvelope,
        }
        self.perform(action_types[part](flaw))

    @rule()
    def switch_schedule(self) -> None:
        """Create a second schedule if there is none, and otherwise act on the other schedule."""
        if self.has_second_schedule():
            self.schedule_index = 0 if self.schedule_index else 1
        else:
            self.perform_step(Step(actions.PostCreate(), schedule=1))

    @rule(user=_users, via=st.sampled_from(("interface", "script", "flag")))
    def answer_through_gateway(self, user: PairIndex, via: actions.AnswerSource) -> None:
        """Answer a form as a person, or as automation that has only a login or only the flag."""
        self.answer_form(via, user)

    @precondition(_State.can_arm_fault)
    @rule(call=_answer_calls, kind=_interruptions)
    def answer_over_faulty_network(self, call: str, kind: FaultKind) -> None:
        """Answer a form as a person, with a fault of `kind` on the answer or on its mark."""
        self.arm_fault(Fault(kind, call))
        self.answer_form("interface")

    # The agents

    @precondition(lambda self: not self.has_unanswered_form())
    @rule(
        mission=st.sampled_from(("passage", "one-time", "none")),
        child=st.just("fresh") | _sample_literal(actions.ChildKind),
    )
    def open_form(
        self, mission: Literal["passage", "one-time", "none"], child: actions.ChildKind
    ) -> None:
        """Open a form in a new `child` session. The one-time mission does it if no passage runs."""
        if mission == "passage" and not self.has_passage():
            mission = "one-time"
        self.perform(actions.OpenForm(mission, child))

    @rule()
    def answer_as_agent(self) -> None:
        """Answer a form through the runtime, which does not record who answered."""
        self.answer_form("agent")

    @precondition(_State.can_arm_fault)
    @rule(call=_answer_calls, kind=_interruptions)
    def race_with_person(self, call: str, kind: FaultKind) -> None:
        """Answer a form as an agent, if a fault keeps a person's answer from arriving first."""
        self.answer_over_faulty_network(call, kind)
        if self.has_unanswered_form():
            self.answer_form("agent")

    @precondition(_State.has_answered_form)
    @rule()
    def call_gate(self) -> None:
        """Call the human gate for the latest form."""
        self.perform(actions.CallGate())

    @precondition(_State.has_form)
    @rule(argument=st.sampled_from((None, "call", "assignment", "blank-assignment")))
    def call_gate_at_any_time(self, argument: actions.GateArgument | None) -> None:
        """Call the gate whether or not the form is answered, perhaps with a wrong `argument`."""
        self.perform(actions.CallGate(argument))

    @precondition(_State.has_agent_work)
    @rule()
    def finish_passage(self) -> None:
        """End all work of the pending passage."""
        self.perform(actions.FinishPassageWork())

    # Logins, connections and time

    @precondition(lambda self: self.outage is None)
    @rule(cause=st.sampled_from(tuple(OUTAGES)), user=_users)
    def start_outage(self, cause: str, user: PairIndex) -> None:
        """Make the gateway refuse requests for `cause`. A login's outage affects only `user`."""
        self.outage = cause, user
        self.perform(OUTAGES[cause].start, user)

    @precondition(lambda self: self.outage is not None)
    @rule()
    def end_outage(self) -> None:
        """Remove the cause of the current outage."""
        assert self.outage is not None
        (cause, user), self.outage = self.outage, None
        self.perform(OUTAGES[cause].end, user)

    @rule(old_connection=st.sampled_from(("closed", "open")))
    def reconnect(self, old_connection: Literal["closed", "open"]) -> None:
        """Open a new connection to the service."""
        self.perform(actions.Reconnect(old_connection))

    @rule(seconds=st.just(36) | st.integers(1, 90))
    def wait(self, seconds: int) -> None:
        """Let time pass. After 36 seconds, the service can retire a lost request."""
        self.perform(actions.AdvanceClocks(seconds))

    @rule(side=_sample_literal(Side), seconds=st.integers(-70, 70))
    def shift_clock(self, side: Side, seconds: int) -> None:
        """Set the wall clock of `side` forward or back."""
        self.perform(actions.ShiftClock(side, seconds))

    # Crashes and other faults

    @rule(side=_sample_literal(Side))
    def restart(self, side: Side) -> None:
        """Kill the process of `side` between two steps, and boot it again."""
        self.perform(actions.RestartSide(side))

    @precondition(_State.can_arm_fault)
    @rule(call=_gateway_calls, after_effect=st.booleans())
    def crash_gateway_at_call(self, call: str, after_effect: bool) -> None:
        """Kill the gateway just before or after one of its calls."""
        self.arm_fault(Fault("crash-after" if after_effect else "crash-before", call))

    @precondition(_State.can_arm_fault)
    @rule(call=_network_calls, arrives_late=st.booleans())
    def lose_request(self, call: str, arrives_late: bool) -> None:
        """Make `call` fail with no effect. With `arrives_late`, it can still be released."""
        self.arm_fault(Fault("time-out" if arrives_late else "fail", call))

    @precondition(_State.can_arm_fault)
    @rule(call=_network_calls)
    def lose_reply(self, call: str) -> None:
        """Let `call` take effect, and give its caller an error."""
        self.arm_fault(Fault("lose-reply", call))

    @precondition(_State.can_arm_fault)
    @rule(call=_network_calls)
    def duplicate_request(self, call: str) -> None:
        """Deliver `call`, and keep a copy that can be released later."""
        self.arm_fault(Fault("duplicate", call))

    @precondition(_State.can_arm_fault)
    @rule(skip=strategies.fault_positions, after_effect=st.booleans())
    def delay_call(self, skip: int, after_effect: bool) -> None:
        """Suspend any call after `skip` others, so that the following steps race with it."""
        self.arm_fault(Fault("delay-reply" if after_effect else "delay", skip=skip))

    @precondition(_State.can_arm_fault)
    @rule(
        call=_service_calls,
        skip=st.integers(0, 2),
        kind=st.sampled_from(("lose-reply", "fail", "crash-before", "crash-after")),
    )
    def fail_service_call(self, call: str, skip: int, kind: FaultKind) -> None:
        """Make a port call of the service fail or crash it, which can leave a control partial."""
        self.arm_fault(Fault(kind, call, skip))

    @precondition(_State.has_delayed_message)
    @rule(index=st.integers(0, 2))
    def release_message(self, index: int) -> None:
        """Let a delayed, duplicated or timed-out message arrive."""
        self.perform(actions.ReleaseMessage(index))
