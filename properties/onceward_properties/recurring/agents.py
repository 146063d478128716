"""The simulated agents of one schedule, who work in the family of its latest passage."""

from collections.abc import Callable
from functools import partial

from onceward_properties.recurring import actions, events
from onceward_properties.recurring.environment import RecurringEnvironment
from onceward_properties.recurring.runtime import SimulatedSession, has_activity
from onceward_spec.recurring import commands
from onceward_spec.recurring.commands import Reply

# When a family grows to its limit, only this many of the new sessions stay active. Each active one
# later sends a hint, and thousands of hints would test nothing more.
_MAX_ACTIVE_NEW_CHILDREN = 6


class SimulatedAgents:
    """Performs the agents' actions. Each method that takes an action returns whether it applied."""

    def __init__(
        self, environment: RecurringEnvironment, schedule_id: str, independent: bool
    ) -> None:
        self._environment = environment
        self._runtime = environment.runtime
        self._schedule_id = schedule_id
        self.can_delegate = independent and "delegation" in environment.implementation.features

    def get_family(self) -> list[SimulatedSession]:
        """Return the family that actions apply to, coordinator first.

        This is the family that was prompted last, unless it is quiescent and another is not. A
        late prompt to an archived passage thus does not hide the passage that is pending now.
        """
        latest_family = self._runtime.latest_families.get(self._schedule_id, [])
        if has_activity(latest_family):
            return latest_family
        for claim, family in reversed(self._runtime.families.items()):
            if claim.schedule == self._schedule_id and has_activity(family):
                return family
        return latest_family

    def get_active_sessions(self) -> list[SimulatedSession]:
        """Return the sessions of the family that are in a turn, oldest first."""
        return [session for session in self.get_family() if session.in_turn]

    def get_eligible_sessions(self, change: actions.FamilyChange) -> list[SimulatedSession]:
        """Return the sessions of the family to which `change` can apply, oldest first."""
        family = self.get_family()
        match change:
            case "deliver":
                return [session for session in family if session.inbox]
            case "answer":
                return [session for session in family if session.forms or session.permissions]
            case "shell-exit" | "shell-result":
                return [session for session in family if session.shells]
            case "prune":
                return [session for session in family if session.messages]
            case _:
                return [session for session in family if session.in_turn]

    def change_family(self, action: actions.ChangeFamily) -> bool:
        """Apply `action.change` to one eligible session."""
        session = _select_session(self.get_eligible_sessions(action.change), action.session_index)
        if session is None:
            return False
        self._apply_change(action.change, session)
        self._runtime.publish_family(session.claim)
        return True

    def grow_family(self, action: actions.GrowFamily) -> bool:
        """Add `action.count` descendants to the oldest active session."""
        parent = _select_session(self.get_active_sessions(), 0)
        if parent is None:
            return False
        self._add_descendants(parent, action.count, active_count=1, nested=action.nested)
        self._runtime.publish_family(parent.claim)
        return True

    def delegate_task(self, _: actions.DelegateTask) -> bool:
        """Let the coordinator call `mission_delegate`, if it is active and the task mode allows."""
        family = self.get_family()
        if not (self.can_delegate and family and family[0].in_turn):
            return False
        coordinator = family[0]
        call_id = self._environment.ids.generate_id("call")
        call = commands.DelegateToolCall(coordinator.id, call_id, "worker", "Go.")
        self.call_tool(
            coordinator, call, partial(events.DelegateToolCalled, coordinator.claim, call)
        )
        return True

    def submit_report(self, action: actions.SubmitReport) -> bool:
        """Let one active session call `mission_report`."""
        session = _select_session(self.get_active_sessions(), action.session_index)
        if session is None:
            return False
        call_id = self._environment.ids.generate_id("call")
        label = session.id if action.fixed_summary else call_id
        summary = f"Done{self._environment.text_sample} ({label})."
        call = commands.ReportToolCall(session.id, call_id, action.outcome, summary, action.final)
        build_event = partial(events.ReportToolCalled, session.claim, call, session.is_coordinator)
        self.call_tool(session, call, build_event)
        return True

    def end_turn(self, action: actions.EndTurn) -> bool:
        """End the turn of one active session."""
        session = _select_session(self.get_active_sessions(), action.session_index)
        if session is None:
            return False
        runtime = self._runtime
        runtime.end_turn(session, action.ending, hint=not action.hint_lost)
        if action.notifies_parent and session.parent:
            runtime.post_message(runtime.sessions[session.parent], f"result-of-{session.id}")
        runtime.publish_family(session.claim)
        return True

    def finish_work(self, action: actions.FinishWork) -> bool:
        """Deliver every inbox, submit the report of `action`, and end all work of the family."""
        family = self.get_family()
        if not has_activity(family):
            return False
        coordinator = family[0]
        for session in family:
            if session.inbox:
                self._runtime.deliver_inbox(session)
        if action.report and coordinator.in_turn:
            self.submit_report(actions.SubmitReport(action.report))
            self._environment.run_until_idle()
        for session in reversed(family):
            session.shells = session.forms = session.permissions = ()
            if session.in_turn:
                ending = action.ending if session is coordinator else "succeeded"
                self._runtime.end_turn(session, ending, hint=not action.hint_lost)
        self._runtime.publish_family(coordinator.claim)
        return True

    def call_tool(
        self,
        session: SimulatedSession,
        call: commands.Command,
        build_event: Callable[[Reply | None], events.Event],
    ) -> None:
        """Send the tool `call` of `session`, which stays active until the reply arrives.

        `build_event(None)` is emitted now, and `build_event(reply)` when the reply arrives.
        """
        environment = self._environment

        def handle_reply(reply: Reply) -> None:
            session.open_tool_call_count -= 1
            environment.emit(self._schedule_id, build_event(reply))
            if not session.in_turn:
                self._runtime.publish_family(session.claim)

        environment.emit(self._schedule_id, build_event(None))
        session.open_tool_call_count += 1
        environment.send_to_first_host(call, handle_reply)

    def _apply_change(self, change: actions.FamilyChange, session: SimulatedSession) -> None:
        runtime = self._runtime
        item_id = self._environment.ids.generate_id(change)
        match change:
            case "spawn":
                runtime.spawn_children(session)
            case "crowd" | "overflow":
                target_size = self._environment.limits.family + (change == "overflow")
                count = target_size - len(runtime.families[session.claim])
                self._add_descendants(session, count, _MAX_ACTIVE_NEW_CHILDREN, nested=False)
            case "shell":
                session.shells += (item_id,)
            case "form":
                session.forms += (item_id,)
            case "permission":
                session.permissions += (item_id,)
            case "enqueue":
                session.inbox += (item_id,)
            case "deliver":
                runtime.deliver_inbox(session)
            case "answer":
                session.forms = session.permissions = ()
            case "shell-exit":
                session.shells = session.shells[1:]
            case "shell-result":
                session.shells = session.shells[1:]
                runtime.post_message(session, item_id)
            case "prune":
                session.messages = ()
                session.was_pruned = True

    def _add_descendants(
        self, parent: SimulatedSession, count: int, active_count: int, nested: bool
    ) -> None:
        """Add `count` sessions below `parent`, of which the last `active_count` stay active."""
        if nested:
            descendants = []
            for _ in range(count):
                [parent] = self._runtime.spawn_children(parent)
                descendants.append(parent)
        else:
            descendants = self._runtime.spawn_children(parent, count)
        for session in descendants[: max(0, count - active_count)]:
            self._runtime.end_turn(session, "succeeded", hint=False)


def _select_session(sessions: list[SimulatedSession], index: int) -> SimulatedSession | None:
    return sessions[index % len(sessions)] if sessions else None
