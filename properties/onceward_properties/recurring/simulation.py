"""One implementation of the recurring contract in its environment, observed by the monitors.

A step has three parts. Its faults are armed. Its action is handed to whoever performs it: the user,
the agents or the environment. Then the environment runs until the implementation is idle, and a
snapshot is taken if nothing is left open. Every event on the way goes to the oracle of the schedule
that it concerns. The campaign and the Hypothesis machines both drive this one class.
"""

from collections.abc import Callable
from typing import Any

from onceward_properties.oracle.results import CheckResults
from onceward_properties.recurring import actions, events
from onceward_properties.recurring.actions import Setup, Step
from onceward_properties.recurring.agents import SimulatedAgents
from onceward_properties.recurring.conversations import WatchedConversations
from onceward_properties.recurring.environment import Implementation, RecurringEnvironment
from onceward_properties.recurring.monitors import ScheduleOracle
from onceward_properties.recurring.monitors.recording.request_recorder import RetirableRequests
from onceward_properties.recurring.snapshots import SnapshotTaker
from onceward_properties.recurring.time_controller import TimeController
from onceward_properties.recurring.tools import ToolCaller
from onceward_properties.recurring.user import SimulatedUser
from onceward_properties.simulator.environment import EventSink
from onceward_properties.simulator.errors import ProtocolError

SCHEDULE_IDS = Setup().schedule_ids
_Handlers = dict[type, Callable[[Any], bool]]


class RecurringSimulation:
    """Boots `implementation` as `setup` describes. `listener` receives every event first.

    If `monitors_enabled` is false, the oracles record each schedule's history and check no rule.
    """

    def __init__(
        self,
        implementation: Implementation,
        setup: Setup,
        listener: EventSink | None = None,
        monitors_enabled: bool = True,
    ) -> None:
        self.setup = setup
        self.results = CheckResults()
        self.performed: list[Step] = []
        self._listener = listener
        environment = self.environment = RecurringEnvironment(implementation, setup, self._emit)
        schedule_ids = setup.schedule_ids[: 2 if setup.two_schedules else 1]
        self.users = [SimulatedUser(environment, setup, each) for each in schedule_ids]
        self.agents = [
            SimulatedAgents(environment, each, setup.independent) for each in schedule_ids
        ]
        self.conversations = WatchedConversations(environment, self.users[0].create_command.watches)
        retirable_requests: RetirableRequests = {}  # One table serves all schedules of a process.
        self.oracles = {
            schedule_id: ScheduleOracle(
                self.results,
                setup.start,
                environment.limits,
                environment.hints,
                implementation.features,
                retirable_requests,
                is_only_schedule=not setup.two_schedules,
                monitors_enabled=monitors_enabled,
            )
            for schedule_id in schedule_ids
        }
        self._snapshots = SnapshotTaker(environment, self.users)
        self._time = TimeController(environment, self.users, self._snapshots, self.results)
        self._handlers = list(map(self._build_handlers, self.users, self.agents, strict=True))
        environment.boot()

    @property
    def call_count(self) -> int:
        """The number of port calls that have taken effect."""
        return self.environment.call_count

    def perform(self, step: Step) -> bool:
        """Run `step`, and return whether it applied. After a violation, no step applies."""
        if self.results.has_violation or step.schedule >= len(self.users):
            return False
        environment = self.environment
        environment.fault_injector.arm(step.faults)
        if not self._handlers[step.schedule][type(step.action)](step.action):
            return False
        environment.run_until_idle()
        environment.finish_brief_sleeps()
        self._snapshots.end_segment()
        injected_faults = environment.fault_injector.injected_faults
        if len(injected_faults) != len(step.faults):
            step = Step(step.action, tuple(injected_faults), step.schedule)
        self.performed.append(step)
        return True

    def _build_handlers(self, user: SimulatedUser, agents: SimulatedAgents) -> _Handlers:
        tools = ToolCaller(self.environment, user, agents)
        return {
            actions.CreateSchedule: user.create_schedule,
            actions.SendBoundaryInput: user.send_boundary_input,
            actions.SendControl: user.send_control,
            actions.RetryRequest: user.retry_request,
            actions.ReadRequestStatus: user.read_request_status,
            actions.ReadAllStatuses: user.read_all_statuses,
            actions.EditSchedule: user.edit_schedule,
            actions.ReadSnapshot: user.read_snapshot,
            actions.ChangeFamily: agents.change_family,
            actions.GrowFamily: agents.grow_family,
            actions.DelegateTask: agents.delegate_task,
            actions.SubmitReport: agents.submit_report,
            actions.EndTurn: agents.end_turn,
            actions.FinishWork: agents.finish_work,
            actions.AttachMission: tools.attach_mission,
            actions.CallTool: tools.call_tool,
            actions.WaitForChange: self._time.wait,
            actions.SuspendUntilDue: self._time.suspend_until_due,
            actions.ShiftClock: self._time.shift_clock,
            actions.PostMessage: self.conversations.post_messages,
            actions.DeleteConversation: self.conversations.delete_conversation,
            actions.Restart: self._restart,
            actions.ReleaseCall: self._release_call,
            actions.DeliverAbandonedCalls: self._deliver_abandoned_calls,
            actions.SetOutage: self._set_outage,
        }

    def _emit(self, schedule_id: str | None, event: events.Event) -> None:
        if self._listener:
            self._listener(schedule_id, event)
        if schedule_id is None:
            for each_oracle in self.oracles.values():
                each_oracle.observe(event)
        elif oracle := self.oracles.get(schedule_id):
            oracle.observe(event)
        elif schedule_id not in self.environment.boundary_schedule_ids:
            raise ProtocolError(
                f"it started work for the schedule {schedule_id!r}; "
                f"the schedule IDs are {list(self.oracles)}"
            )

    def _restart(self, action: actions.Restart) -> bool:
        self.environment.crash(action.down_ms)
        return True

    def _release_call(self, action: actions.ReleaseCall) -> bool:
        delayed_count = len(self.environment.delayed_calls)
        if delayed_count:
            self.environment.release_delayed_call(action.index % delayed_count)
        return delayed_count > 0

    def _deliver_abandoned_calls(self, _: actions.DeliverAbandonedCalls) -> bool:
        if not self.environment.abandoned_calls:
            return False
        self.environment.deliver_abandoned_calls()
        return True

    def _set_outage(self, action: actions.SetOutage) -> bool:
        injector = self.environment.fault_injector
        if action.kind == injector.outage:
            return False
        injector.set_outage(action.kind)
        return True
