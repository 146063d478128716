"""The simulated agent runtime, with the behaviour that makes a real one hard to observe.

- A message waits in the inbox before it is delivered.
- A parent goes idle while its children and shells run, and becomes active again on their results.
- A failed child leaves its parent successful.
- Repeating a delivered prompt adds a successful ending.
- A pruned message can be admitted again.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from onceward_properties.recurring import events
from onceward_properties.recurring.events import FamilyActivity
from onceward_properties.simulator.environment import CallRejectedError, EventSink
from onceward_spec.recurring import calls
from onceward_spec.recurring.calls import PassageClaim, SessionStatus, TurnOutcome, WatchedMessage
from onceward_spec.recurring.commands import COORDINATOR_ROLE


@dataclass(slots=True, eq=False)
class SimulatedSession:
    """One agent session that works for the passage `claim`."""

    id: str
    claim: PassageClaim
    is_coordinator: bool = False
    parent: str | None = None
    in_turn: bool = False
    # A session is active until its tool calls return, even if its turn was interrupted.
    open_tool_call_count: int = 0
    cut: bool = False  # A restart ended the latest turn.
    is_cut_hidden: bool = False  # The implementation has cleared `cut` by repeating a prompt.
    endings: tuple[TurnOutcome, ...] = ()
    children: tuple[str, ...] = ()
    inbox: tuple[str, ...] = ()
    messages: tuple[str, ...] = ()
    shells: tuple[str, ...] = ()
    forms: tuple[str, ...] = ()
    permissions: tuple[str, ...] = ()
    admitted: bool = False  # A prompt has been admitted.
    was_interrupted: bool = False  # Some turn was cut or interrupted.
    was_pruned: bool = False
    had_late_prompt: bool = False  # A prompt arrived after its sender timed out or crashed.

    def get_activity(self) -> FamilyActivity | None:
        """Return what keeps this session from being quiescent, or None if nothing does."""
        if self.in_turn or self.open_tool_call_count:
            if self.is_coordinator:
                return FamilyActivity.COORDINATOR_TURN
            return FamilyActivity.CHILD_TURN if self.parent else FamilyActivity.ACTOR_TURN
        if self.shells:
            return FamilyActivity.SHELL
        if self.inbox:
            return FamilyActivity.INBOX_MESSAGE
        if self.forms:
            return FamilyActivity.FORM
        return FamilyActivity.PERMISSION_REQUEST if self.permissions else None


def has_activity(family: list[SimulatedSession]) -> bool:
    """Return whether any session of `family` has a turn, a shell or a queue that is not done."""
    return any(session.get_activity() for session in family)


class SimulatedRuntime:
    """Answers the runtime's port calls, and emits the true state of each family when it changes.

    Sessions whose turn has ended are appended to `pending_hints`. With `slow_inbox`, a message
    stays in the inbox until `deliver_inbox` is called.
    """

    def __init__(
        self, emit: EventSink, pending_hints: list[SimulatedSession], slow_inbox: bool
    ) -> None:
        self._emit = emit
        self._pending_hints = pending_hints
        self._slow_inbox = slow_inbox
        self.sessions: dict[str, SimulatedSession] = {}
        self.external_parents: dict[str, str] = {}  # The parent of each session of no passage.
        self.families: dict[PassageClaim, list[SimulatedSession]] = {}
        # For each schedule, the family that was prompted last.
        self.latest_families: dict[str, list[SimulatedSession]] = {}
        self.conversations: dict[str, list[WatchedMessage] | None] = {}  # None once deleted.

    def create_session(self, call: calls.CreateSession) -> None:
        """Create the session of `call`, unless it exists."""
        if call.session in self.sessions:
            return
        self._add_session(SimulatedSession(call.session, call.claim, call.role == COORDINATOR_ROLE))
        if len(self.families[call.claim]) > 1:
            self.publish_family(call.claim)

    def admit_prompt(self, call: calls.Prompt, is_late: bool = False) -> None:
        """Admit the message of `call`, unless the session has it. Reject an unknown session."""
        session = self.sessions.get(call.session)
        if session is None:
            raise CallRejectedError
        claim = session.claim
        session.had_late_prompt |= is_late
        if call.message in session.messages:
            if not session.in_turn:
                session.endings += ("succeeded",)
                session.is_cut_hidden |= session.cut and not is_late
                session.cut = False
        elif call.message not in session.inbox:
            session.admitted = True
            self.latest_families[claim.schedule] = self.families[claim]
            if session.is_coordinator:
                self._emit(claim.schedule, events.StartMessageAdmitted(claim, call.text))
            self.post_message(session, call.message)
        self.publish_family(claim)

    def interrupt_session(self, call: calls.Interrupt) -> None:
        """End the turn of the session of `call`, if it has one, and of no other session."""
        session = self.sessions.get(call.session)
        if session is None:
            return
        self._emit(session.claim.schedule, events.SessionInterrupted(session.id))
        if session.in_turn:
            self.end_turn(session, "interrupted")
            self.publish_family(session.claim)

    def read_statuses(self, call: calls.ReadStatus) -> tuple[SessionStatus, ...]:
        """Return the status of each session of `call`. An unknown session reads as idle."""
        return tuple(map(self._get_status, call.sessions))

    def read_lists(self, call: calls.ReadList) -> tuple[tuple[str, ...], ...]:
        """Return the list that `call` names for each of its sessions, empty for an unknown one."""
        sessions = map(self.sessions.get, call.sessions)
        return tuple([getattr(session, call.what, ()) for session in sessions])

    def read_conversation(self, call: calls.ReadConversation) -> tuple[WatchedMessage, ...] | None:
        """Return the messages that follow `call.after`, or None if the conversation is deleted."""
        messages = self.conversations.get(call.conversation, [])
        if messages is None:
            return None
        message_ids = [message.id for message in messages]
        first_index = message_ids.index(call.after) + 1 if call.after in message_ids else 0
        return tuple(messages[first_index:])

    def post_message(self, session: SimulatedSession, message_id: str) -> None:
        """Put a message in the inbox of `session`, and deliver it unless the inbox is slow."""
        session.inbox += (message_id,)
        if not self._slow_inbox:
            self.deliver_inbox(session)

    def deliver_inbox(self, session: SimulatedSession) -> None:
        """Move the inbox of `session` to its messages, and start a turn."""
        session.messages += session.inbox
        session.inbox = ()
        session.in_turn = True
        session.cut = session.is_cut_hidden = False

    def spawn_children(self, parent: SimulatedSession, count: int = 1) -> list[SimulatedSession]:
        """Start and return `count` active child sessions of `parent`."""
        family = self.families[parent.claim]
        children = [
            SimulatedSession(
                f"{family[0].id}/{index}", parent.claim, parent=parent.id, in_turn=True
            )
            for index in range(len(family), len(family) + count)
        ]
        parent.children += tuple([child.id for child in children])
        for child in children:
            self._add_session(child)
        return children

    def end_turn(self, session: SimulatedSession, ending: TurnOutcome, hint: bool = True) -> None:
        """End the turn of `session` with `ending`, and queue a hint for it if `hint` is true."""
        session.in_turn = False
        session.endings += (ending,)
        session.was_interrupted |= ending == "interrupted"
        if hint:
            self._pending_hints.append(session)

    def restart(self) -> None:
        """Cut every turn, and drop shells, Forms and permission requests. Inboxes are kept."""
        for claim, family in self.families.items():
            if not has_activity(family):
                continue
            for session in family:
                if session.in_turn:
                    session.cut = session.was_interrupted = True
                session.in_turn = False
                session.open_tool_call_count = 0
                session.shells = session.forms = session.permissions = ()
            self.publish_family(claim)

    def publish_family(self, claim: PassageClaim) -> None:
        """Emit the true state of the family of `claim`."""
        family = self.families[claim]  # The coordinator is first, so its activity is preferred.
        state = events.FamilyState(
            is_admitted=any(session.admitted and session.is_coordinator for session in family),
            activity=next(filter(None, map(SimulatedSession.get_activity, family)), None),
            session_count=len(family),
            has_failed_turn=any("failed" in session.endings for session in family),
            has_cut_turn=any(session.cut or session.is_cut_hidden for session in family),
            was_cut_or_interrupted=any(session.was_interrupted for session in family),
            was_pruned=any(session.was_pruned for session in family),
            had_late_prompt=any(session.had_late_prompt for session in family),
        )
        self._emit(claim.schedule, events.FamilyChanged(claim, state))

    def get_state_key(self) -> Hashable:
        """Return a value that is equal for two runtimes that answer every call alike."""
        session_states = tuple(
            tuple(getattr(session, name) for name in SimulatedSession.__slots__)
            for session in self.sessions.values()
        )
        conversation_lengths = tuple(
            (name, None if messages is None else len(messages))
            for name, messages in self.conversations.items()
        )
        return session_states, conversation_lengths

    def _add_session(self, session: SimulatedSession) -> None:
        self.sessions[session.id] = session
        self.families.setdefault(session.claim, []).append(session)

    def _get_status(self, session_id: str) -> SessionStatus:
        session = self.sessions.get(session_id)
        if session is None:
            return SessionStatus(parent=self.external_parents.get(session_id))
        is_active = session.in_turn or session.open_tool_call_count > 0
        return SessionStatus(is_active, session.cut, session.endings, session.parent, session.claim)
