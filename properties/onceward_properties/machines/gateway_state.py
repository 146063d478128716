"""The state and the preconditions of the gateway's Hypothesis machine."""

import sys
from typing import Any, NamedTuple

from onceward_properties.gateway import actions, trace_formatter
from onceward_properties.gateway.actions import INDEXES, PairIndex, Scenario, Setup, Step
from onceward_properties.gateway.simulation import GatewaySimulation
from onceward_properties.invariants.gateway_history import GatewayHistory
from onceward_properties.machines.base import LockstepMachine
from onceward_properties.oracle.trace import Trace
from onceward_properties.recurring.runtime import has_activity
from onceward_properties.recurring.simulation import SCHEDULE_IDS


class GatewayOutage(NamedTuple):
    """The action that makes the gateway refuse requests, and the action that undoes it."""

    start: actions.Action
    end: actions.Action


OUTAGES = {
    "disconnected": GatewayOutage(actions.Disconnect(), actions.Reconnect()),
    "deletion-pending": GatewayOutage(actions.PostDelete(), actions.PostDelete(cancel=True)),
    "no-owner": GatewayOutage(actions.ChangeOwner("disowned"), actions.ChangeOwner("back")),
    "other-checkout": GatewayOutage(actions.ChangeOwner("checkout"), actions.ChangeOwner("back")),
    "other-project": GatewayOutage(actions.ChangeOwner("project"), actions.ChangeOwner("back")),
    "login-revoked": GatewayOutage(actions.RevokeLogin("revoke"), actions.LogIn()),
    "login-expired": GatewayOutage(actions.RevokeLogin("expire"), actions.LogIn()),
    "remote-control-down": GatewayOutage(
        actions.RevokeLogin("disconnect"), actions.LogIn(reconnect_only=True)
    ),
}


class GatewayMachineState(LockstepMachine[GatewaySimulation]):
    """Owns the simulation, and answers the questions that the machine's preconditions ask."""

    schedule_index: PairIndex = 0  # The schedule on which the users act.
    outage: tuple[str, PairIndex] | None = None  # Its key in `OUTAGES`, and the affected user.

    @property
    def history(self) -> GatewayHistory:
        """The history that has been recorded so far."""
        return self.simulation.history

    def start_simulation(self, options: dict[str, Any]) -> None:
        """Boot the reference, with `options` as the fields of its `Setup`."""
        self.simulation = GatewaySimulation(Setup(**options), with_monitors=self.monitors_enabled)

    def perform(self, action: actions.Action, user: PairIndex = 0) -> None:
        """Perform `action` as `user` on the current schedule, with the armed faults."""
        self.perform_step(Step(action, client=user, schedule=self.schedule_index))

    def answer_form(self, via: actions.AnswerSource, user: PairIndex = 0) -> None:
        """Answer the open form `via` a source, after opening one if the latest is answered."""
        if not self.has_unanswered_form():
            self.perform(actions.OpenForm())
        self.perform(actions.AnswerForm(via), user)

    def build_scenario(self) -> Scenario:
        """Return the setup and the steps that have been performed."""
        return Scenario(self.simulation.setup, tuple(self.simulation.performed))

    def trace_scenario(self, scenario: Scenario) -> Trace:
        """Run `scenario` from its start, and return its trace."""
        return trace_formatter.run_with_trace(scenario)[1]

    def run_liveness_phase(self) -> None:
        """Deliver every delayed message, resolve every open request, and call the gate."""
        self.simulation.run_liveness_phase()
        self.simulation.perform(Step(actions.CallGate()))

    def teardown(self) -> None:
        """Run the liveness phase even without monitors: a late message can break an invariant."""
        __tracebackhide__ = True
        super().teardown()
        if sys.exception() is None and not self.monitors_enabled and hasattr(self, "simulation"):
            self.run_liveness_phase()
            for name in self.INVARIANT_RULES:
                if check_invariant := getattr(self, name):  # None if it is disabled.
                    check_invariant()

    def get_open_users(self) -> list[PairIndex]:
        """Return the users who have a client open on the current schedule."""
        clients = self.simulation.users.clients
        return [user for user in INDEXES if (user, self.schedule_index) in clients]

    def get_users_with_unresolved_request(self) -> list[PairIndex]:
        """Return the users whose client holds a request, or shows an unresolved one."""
        users = []
        for user in self.get_open_users():
            state = self.simulation.users.clients[user, self.schedule_index].state
            if state.holds or (state.snapshot and state.snapshot.unresolved):
                users.append(user)
        return users

    def choose_toggle(self, user: PairIndex) -> actions.SubmitControl:
        """Return Pause if the schedule looks running to `user`, and otherwise a start."""
        client = self.simulation.users.clients.get((user, self.schedule_index))
        if client is not None and client.state.snapshot is not None:
            offered = client.state.snapshot.actions
            can_start = any(action in offered for action in ("play", "resume", "check"))
        else:
            schedule_id = SCHEDULE_IDS[self.schedule_index]
            stored = self.simulation.environment.service.find_schedule(schedule_id)
            can_start = stored is None or stored.state != "running"
        return actions.SubmitControl("revive" if can_start else "pause")

    def have_clients_loaded(self) -> bool:
        """Return whether every open client of the current schedule has a snapshot."""
        clients = self.simulation.users.clients
        states = (clients[user, self.schedule_index].state for user in self.get_open_users())
        return all(state.snapshot is not None for state in states)

    def can_submit_with_fault(self) -> bool:
        """Return whether a fault can be armed, and a control submitted."""
        return self.can_arm_fault() and self.have_clients_loaded()

    def has_open_client(self) -> bool:
        """Return whether a client is open on the current schedule."""
        return bool(self.get_open_users())

    def has_unresolved_request(self) -> bool:
        """Return whether a user has a request that they might resend."""
        return bool(self.get_users_with_unresolved_request())

    def has_second_schedule(self) -> bool:
        """Return whether the second schedule exists."""
        return self.simulation.environment.service.find_schedule(SCHEDULE_IDS[1]) is not None

    def has_delayed_message(self) -> bool:
        """Return whether a fault is delaying a message or a call."""
        return self.simulation.delayed_count > 0

    def has_passage(self) -> bool:
        """Return whether the first schedule has a pending passage with a coordinator."""
        return self.simulation.forms.find_passage_coordinator() is not None

    def has_agent_work(self) -> bool:
        """Return whether the current schedule has a passage whose agents have not finished."""
        agents = self.simulation.agents[self.schedule_index]
        return has_activity(agents.get_family())

    def has_form(self) -> bool:
        """Return whether any form has been opened."""
        return bool(self.simulation.forms.opened_forms)

    def has_unanswered_form(self) -> bool:
        """Return whether the latest form is still open."""
        if not self.has_form():
            return False
        form_id = self.simulation.forms.opened_forms[-1].form
        return self.simulation.environment.service.forms[form_id].answer is None

    def has_answered_form(self) -> bool:
        """Return whether the latest form has an answer."""
        return self.has_form() and not self.has_unanswered_form()
