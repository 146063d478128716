"""The state of the recurring machine: its simulation, and the preconditions that read it."""

from typing import Any, ClassVar

from onceward_properties.invariants.recurring_history import ScheduleHistory
from onceward_properties.machines import strategies
from onceward_properties.machines.base import LockstepMachine
from onceward_properties.oracle.trace import Trace
from onceward_properties.recurring import actions, liveness_phase, trace_formatter
from onceward_properties.recurring.environment import Implementation
from onceward_properties.recurring.reference import ReferenceImplementation
from onceward_properties.recurring.runtime import has_activity
from onceward_properties.recurring.simulation import SCHEDULE_IDS, RecurringSimulation


class RecurringMachineState(LockstepMachine[RecurringSimulation]):
    """Everything in `RecurringMachine` that is neither a rule nor an invariant."""

    implementation: ClassVar[Implementation] = ReferenceImplementation()

    def start_simulation(self, calendar: strategies.Calendar, options: dict[str, Any]) -> None:
        """Boot `implementation`. `options` has fields of `actions.Setup`, or a `schedule_id`."""
        setup_fields = dict(options)
        schedule_id = setup_fields.pop("schedule_id", SCHEDULE_IDS[0])
        unused_id = SCHEDULE_IDS[schedule_id != SCHEDULE_IDS[1]]
        setup = actions.Setup(
            start=strategies.parse_start_ms(calendar),
            time=calendar["time"],
            zone=calendar["zone"],
            watches=("chat-a",),
            schedule_ids=(schedule_id, unused_id),
            **setup_fields,
        )
        self.simulation = RecurringSimulation(
            self.implementation, setup, monitors_enabled=self.monitors_enabled
        )
        self.user = self.simulation.users[0]
        self.agents = self.simulation.agents[0]

    @property
    def history(self) -> ScheduleHistory:
        """Everything that has been observed of the schedule, which the invariants read."""
        return self.simulation.oracles[self.user.schedule].history

    def perform(self, action: actions.Action) -> None:
        """Perform `action` as one step, with the faults that are armed."""
        self.perform_step(actions.Step(action))

    def build_scenario(self) -> actions.Scenario:
        """Return the steps that have been performed, as a `recurring` scenario."""
        return actions.Scenario(self.simulation.setup, tuple(self.simulation.performed))

    def trace_scenario(self, scenario: actions.Scenario) -> Trace:
        """Run `scenario` on a newly booted `implementation`, and return its trace."""
        _, trace = trace_formatter.run_with_trace(
            scenario, self.implementation, monitors_enabled=False
        )
        return trace

    def run_liveness_phase(self) -> None:
        """Recover from all faults, and run the next daily passage to its archive."""
        liveness_phase.run_liveness_phase(self.simulation)

    def has_snapshot(self) -> bool:
        """Whether the user has seen the schedule, and so knows a revision to expect."""
        return self.user.snapshot is not None

    def has_stale_revision(self) -> bool:
        """Whether the user has seen more than one revision."""
        return self.user.stale_revision is not None

    def can_resume(self) -> bool:
        """Whether the snapshot offers Play, Resume or Check."""
        return self.user.get_reviving_action() is not None

    def can_pause(self) -> bool:
        """Whether the snapshot offers Pause."""
        return self.user.snapshot is not None and "pause" in self.user.snapshot.actions

    def can_run_now(self) -> bool:
        """Whether the snapshot offers Run now."""
        return self.user.snapshot is not None and "run-now" in self.user.snapshot.actions

    def is_running(self) -> bool:
        """Whether the snapshot shows a running schedule."""
        return self.user.snapshot is not None and self.user.snapshot.state == "running"

    def can_edit(self) -> bool:
        """Whether the implementation has the `edit` command."""
        return self.has_snapshot() and "edit" in self.implementation.features

    def can_read_statuses(self) -> bool:
        """Whether the implementation has the `status` command."""
        return self.has_snapshot() and "status" in self.implementation.features

    def can_post(self) -> bool:
        """Whether a conversation is watched, and one more message is certain to fit."""
        has_room = self.simulation.conversations.remaining_small_count > 0
        return has_room and bool(self.user.create_command.watches)

    def has_agent_work(self) -> bool:
        """Whether the latest family is not quiescent."""
        return has_activity(self.agents.get_family())

    def has_active_session(self) -> bool:
        """Whether a session of the latest family is in a turn."""
        return bool(self.agents.get_active_sessions())

    def has_inbox_message(self) -> bool:
        """Whether a message waits in an inbox of the latest family."""
        return bool(self.agents.get_eligible_sessions("deliver"))

    def has_delayed_call(self) -> bool:
        """Whether a port call is suspended."""
        return bool(self.simulation.environment.delayed_calls)

    def has_abandoned_call(self) -> bool:
        """Whether a runtime call can still arrive, although its sender no longer waits."""
        return bool(self.simulation.environment.abandoned_calls)
