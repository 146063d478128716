"""Drives the reference's clients, gateway and service, with contracts and monitors on."""

from onceward_properties.gateway import events
from onceward_properties.gateway.actions import Setup, Step, SubmitControl
from onceward_properties.gateway.simulation import GatewaySimulation
from onceward_properties.simulator.actions import Fault
from onceward_spec.gateway.messages import ControlBody

NOT_DISPATCHED = "recurrence-not-dispatched"


class GatewayDriver:
    """Starts with one paused schedule. User 0 has a cookie, and user 1 is on a paired device."""

    def __init__(self, **setup):
        self.events = []
        self.simulation = GatewaySimulation(Setup(**setup), self.events.append)
        self.environment = self.simulation.environment

    def perform(self, *actions, faults=(), user=0, schedule=0):
        """Perform `actions`, where a string is a control. `faults` must affect the last one."""
        for number, action in enumerate(actions, 1):
            action = SubmitControl(action) if isinstance(action, str) else action
            step_faults = tuple(Fault(*fault) for fault in faults) if number == len(actions) else ()
            assert self.simulation.perform(Step(action, step_faults, user, schedule)), action
            assert set(self.simulation.performed[-1].faults) == set(step_faults)
            assert not self.simulation.results.violations
        return self

    def get_events(self, event_type):
        """Return the events of `event_type` so far."""
        return [event for event in self.events if isinstance(event, event_type)]

    def get_response(self, *paths):
        """Return the status and code of the gateway's latest response on one of `paths`."""
        arrivals = self.get_events(events.RequestArrived)
        numbers = {event.request_number for event in arrivals if event.request.path in paths}
        sent = self.get_events(events.ResponseSent)
        response = [event.response for event in sent if event.request_number in numbers][-1]
        return response.status, response.code

    def get_client_state(self, user=0):
        """Return the state of the client that `user` has open on the first schedule."""
        return self.simulation.users.clients[user, 0].state

    @property
    def outcome(self):
        """What user 0 sees of the latest request: "held", or the outcome of its release."""
        state = self.get_client_state()
        return "held" if state.holds else state.released[1]

    @property
    def control_response(self):
        """The status and code of the latest response to a control."""
        return self.get_response("/control", "/run-now")

    @property
    def permits(self):
        """The action and phase of each permit."""
        permits = self.environment.gateway_state.permits
        return [(permit.intent.action, permit.phase) for permit in permits]

    @property
    def applied_actions(self):
        """The action of each control record of the first schedule."""
        schedule = self.environment.service.find_schedule("alpha")
        return [record.action for record in schedule.controls]

    @property
    def posted_actions(self):
        """The action of each control that a client has posted."""
        bodies = (event.body for event in self.get_events(events.ClientPosted))
        return [body.action for body in bodies if isinstance(body, ControlBody)]

    @property
    def gate_reply(self):
        """The human gate's latest reply."""
        return self.get_events(events.GateCallReturned)[-1].reply

    @property
    def mark_confirmations(self):
        """Whether each mark of the most recently marked form is confirmed."""
        latest_events = self.get_events(events.MarksStored)[-1:]
        return [mark.confirmed for event in latest_events for mark in event.marks]
