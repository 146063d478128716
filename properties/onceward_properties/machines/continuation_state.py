"""The state behind the continuation machine, and the preconditions of its rules."""

from collections.abc import Callable

from onceward_properties.continuation import actions, trace_formatter
from onceward_properties.continuation.actions import Action, Scenario, Step
from onceward_properties.continuation.environment import Implementation
from onceward_properties.continuation.generators import scenarios
from onceward_properties.continuation.reference import Reference
from onceward_properties.continuation.simulation import ContinuationSimulation
from onceward_properties.invariants.continuation_history import (
    ContinuationHistory,
    get_unfinished_runs,
)
from onceward_properties.machines.base import LockstepMachine
from onceward_properties.oracle.trace import Trace
from onceward_spec.continuation.records import (
    SCHEDULER_WAIT_KINDS,
)

MAX_MACHINE_ISSUE_COUNT = 3


class ContinuationMachineState(LockstepMachine[ContinuationSimulation]):
    """The simulation behind the machine, and the conditions under which its rules apply."""

    implementation: Implementation = Reference()

    @property
    def history(self) -> ContinuationHistory:
        """What has happened so far."""
        return self.simulation.history

    def build_scenario(self) -> Scenario:
        """Return the setup and the steps that have been performed."""
        return Scenario(self.simulation.setup, tuple(self.simulation.performed))

    def trace_scenario(self, scenario: Scenario) -> Trace:
        """Run `scenario` from its start, and return its trace."""
        return trace_formatter.run_with_trace(scenario, self.implementation)[1]

    def run_liveness_phase(self) -> None:
        """Stop all faults, and give outstanding work the time to finish."""
        scenarios.run_liveness_phase(self.simulation)

    def get_applicable_indices(self, action: Action) -> list[int]:
        """Return the index of each issue to which `action` applies now."""
        return [index for index in range(MAX_MACHINE_ISSUE_COUNT) if self._applies(action, index)]

    def perform(self, action: Action, issue: int = 0, second: bool = False) -> None:
        """Perform `action` on the issue at position `issue` among those to which it applies."""
        indices = self.get_applicable_indices(action)
        self.perform_step(Step(action, issue=indices[issue % len(indices)], second=second))

    def _applies(self, action: Action, index: int) -> bool:
        simulation, environment = self.simulation, self.simulation.environment
        builder = simulation.command_builder
        issue = builder.issues.get(builder.get_issue_id(index))
        match action:
            case actions.CreateIssue():
                return issue is None
            case actions.AdvanceTime() | actions.Restart() | actions.ConfigureAgent():
                return index == 0
            case actions.ReleaseDelayedCall():
                return index == 0 and bool(environment.delayed_calls)
            case actions.DeliverAbandonedCalls():
                return index == 0 and bool(environment.abandoned_calls)
            case actions.StartSecondProcess():
                can_share = "transactions" in self.implementation.features
                return index == 0 and can_share and len(environment.hosts) == 1
            case actions.SkipTime():
                return simulation.get_ms_until_due(index) > 0
            case actions.EndRun():
                return simulation.get_live_run_id(index) is not None
            case _ if issue is None:
                return False
            case actions.PauseIssue():
                return action.paused != bool(issue.paused)
            case actions.AssignIssue():
                return builder.build_command(action, index) is not None
            case actions.ResolveWait():
                return any(wait.kind not in SCHEDULER_WAIT_KINDS for wait in issue.waits)
            case actions.CancelRun():
                return bool(get_unfinished_runs(issue))
            case actions.ResendResult():
                return builder.build_command(action, index) is not None
        return True


def can_perform(action: Action) -> Callable[[ContinuationMachineState], bool]:
    """Return a precondition that holds if `action` applies to some issue."""
    return lambda machine: bool(machine.get_applicable_indices(action))
