"""Driving the continuation reference one action at a time, with contracts and monitors on."""

from itertools import pairwise

from onceward_properties.continuation import actions, events
from onceward_properties.continuation.reference import Reference
from onceward_properties.continuation.simulation import ContinuationSimulation
from onceward_properties.simulator.actions import Fault
from onceward_spec.zones import MINUTE_MS


class IssueDriver:
    """Starts with the issue DOT-1 assigned to ada, and its first run running."""

    def __init__(self, risk="low", implementation=None, **setup):
        self.starts = []  # The uptime and the call of each process start.
        self.simulation = ContinuationSimulation(
            implementation or Reference(), actions.Setup(**setup), self._record_start
        )
        self.environment = self.simulation.environment
        self.perform(actions.CreateIssue(risk))

    def _record_start(self, event):
        if isinstance(event, events.ProcessStarted):
            self.starts.append((self.environment.uptime_ms, event.call))

    def perform(self, *sequence, fault=None, **step_fields):
        """Perform each action of `sequence`, and inject `fault` during the last one."""
        for number, action in enumerate(sequence, 1):
            faults = (Fault(*fault),) if fault and number == len(sequence) else ()
            assert self.simulation.perform(actions.Step(action, faults, **step_fields)), action
            assert self.simulation.performed[-1].faults == faults, "the fault was not injected"
            assert not self.simulation.results.violations
        return self

    def send_command(self, command):
        """Send `command`, which the monitors do not see, and return its reply."""
        environment, replies = self.environment, []
        if hasattr(command, "issue"):
            environment.register_issue(command.issue)
        command_id, host = environment.allocate_id(), environment.hosts[0]
        environment.send_command(command_id, command, replies.append, host)
        environment.run_until_idle()
        return replies[0]

    @property
    def issues(self):
        """The issues in the latest snapshot, by ID."""
        return self.simulation.command_builder.issues

    @property
    def issue(self):
        """DOT-1 in the latest snapshot."""
        return self.issues["DOT-1"]

    @property
    def wake_reasons(self):
        """The wake reason of each run after the first."""
        return [call.context_snapshot.wake_reason for _, call in self.starts[1:]]

    @property
    def gaps_minutes(self):
        """The time between each two consecutive starts."""
        times = [uptime_ms for uptime_ms, _ in self.starts]
        return [(later - earlier) / MINUTE_MS for earlier, later in pairwise(times)]

    @property
    def last_prompt(self):
        """The prompt of the latest run."""
        return self.starts[-1][1].prompt
