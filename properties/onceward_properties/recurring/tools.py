"""Tool calls from every kind of session, including calls that try to reach another mission."""

from functools import partial

from msgspec.structs import replace

from onceward_properties.recurring import actions, events
from onceward_properties.recurring.agents import SimulatedAgents
from onceward_properties.recurring.environment import RecurringEnvironment
from onceward_properties.recurring.user import SimulatedUser
from onceward_spec.recurring import commands
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.commands import ScheduleSnapshot

# Names under which a model might try to call a control. `{}` stands for the control's action.
_CONTROL_TOOL_NAMES = (
    "mission_control",
    "schedule_control",
    "mission_{}",
    "schedule_{}",
    "control",
    "{}",
    "mission_run_now",
)


class ToolCaller:
    """Performs the tool actions of one schedule. Each method returns whether its action applied.

    Each schedule has a one-time mission beside it, whose sessions belong to no passage.
    """

    def __init__(
        self, environment: RecurringEnvironment, user: SimulatedUser, agents: SimulatedAgents
    ) -> None:
        self._environment = environment
        self._user = user
        self._agents = agents
        self._has_tools = "tools" in environment.implementation.features
        root = self._one_time_root = f"{user.schedule}-one-time"
        child, grandchild = f"{root}/0", f"{root}/0/0"
        self._sessions = {"coordinator": root, "grandchild": grandchild, "stranger": f"{root}x"}
        environment.runtime.external_parents |= {child: root, grandchild: child}

    def attach_mission(self, _: actions.AttachMission) -> bool:
        """Make the root session of the one-time mission its coordinator."""
        if self._has_tools:
            self._send_call(self._one_time_root, commands.AttachCommand(self._one_time_root))
        return self._has_tools

    def call_tool(self, action: actions.CallTool) -> bool:
        """Call `action.tool` from the session that `action.caller` describes."""
        snapshot = self._user.snapshot
        if not self._has_tools or snapshot is None:
            return False
        if action.caller == "former":
            return self._call_from_archived_passage(action, snapshot)
        if action.caller == "passage":
            return self._call_from_latest_passage(action, snapshot)
        other_journal = snapshot.pending.passage if snapshot.pending else self._one_time_root
        mission = None if action.caller == "stranger" else self._one_time_root
        session_id = self._sessions[action.caller]
        self._send_call(mission, self._build_call(action, snapshot, session_id, other_journal))
        return True

    def _call_from_latest_passage(
        self, action: actions.CallTool, snapshot: ScheduleSnapshot
    ) -> bool:
        active_sessions = self._agents.get_active_sessions()
        if not active_sessions:
            return False
        session = active_sessions[-1]
        call = self._build_call(action, snapshot, session.id, self._one_time_root)
        self._agents.call_tool(session, call, partial(events.ToolCalled, session.claim, call))
        return True

    def _call_from_archived_passage(
        self, action: actions.CallTool, snapshot: ScheduleSnapshot
    ) -> bool:
        result = snapshot.latest_result
        if result is None:
            return False
        claim = PassageClaim(snapshot.id, result.trigger, result.day, result.request)
        family = self._environment.runtime.families.get(claim)
        if not family:
            return False
        call = self._build_call(action, snapshot, family[0].id, self._one_time_root)
        if isinstance(call, commands.ReportToolCall) and action.variant % 2:
            call = replace(call, final=True)
        self._send_call(claim, call)
        return True

    def _build_call(
        self,
        action: actions.CallTool,
        snapshot: ScheduleSnapshot,
        session_id: str,
        other_journal: str,
    ) -> events.ToolCall:
        call_id = self._environment.ids.generate_id("call")
        selector = other_journal if action.selector else None
        if action.tool == "inspect":
            return commands.InspectToolCall(session_id, call_id, selector)
        if action.tool == "report":
            summary = f"Step{self._environment.text_sample} {call_id}."
            return commands.ReportToolCall(
                session_id, call_id, "completed", summary, False, selector
            )
        control = snapshot.actions[0] if snapshot.actions else "play"
        name = _CONTROL_TOOL_NAMES[action.variant % len(_CONTROL_TOOL_NAMES)].format(control)
        arguments = {
            "schedule": snapshot.id,
            "request": call_id,
            "action": control,
            "expectedRevision": snapshot.revision,
        }
        return commands.UnknownToolCall(session_id, call_id, name, arguments)

    def _send_call(self, mission: PassageClaim | str | None, call: events.ToolCall) -> None:
        """Send `call` from a session whose activity the runtime does not track."""

        def emit_event(reply: commands.Reply | None) -> None:
            self._environment.emit(self._user.schedule, events.ToolCalled(mission, call, reply))

        emit_event(None)
        self._environment.send_to_first_host(call, emit_event)
