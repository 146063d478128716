"""Running a `recurring` scenario, and describing each step and its consequences in words.

An action is described from its fields, unless an event describes it better: a control, for
instance, is named by the request that was really sent. Consequences come from the events that the
monitors see, and from the difference between consecutive snapshots. A step that overlaps another
also lists the reads and writes of the implementation, because those are what make a race.
"""

from onceward_properties.oracle.calendar import format_duration, format_local_time
from onceward_properties.oracle.trace import Lane, Trace, TraceNote, TraceStep, format_daily_setting
from onceward_properties.recurring import actions
from onceward_properties.recurring.environment import Implementation
from onceward_properties.recurring.event_formatter import EventFormatter
from onceward_properties.recurring.simulation import SCHEDULE_IDS, RecurringSimulation
from onceward_spec.recurring.lockstep import Limits

_FAMILY_CHANGE_TEXTS: dict[actions.FamilyChange, str] = {
    "spawn": "the agent starts a child session",
    "crowd": "the family grows to its session limit",
    "overflow": "the family grows past its session limit",
    "shell": "the agent starts a background shell",
    "form": "the agent opens a form",
    "permission": "the agent asks for a permission",
    "enqueue": "a message is queued in the agent's inbox",
    "deliver": "an inbox message is delivered and starts a turn",
    "answer": "the user answers the agent",
    "shell-exit": "the shell exits",
    "shell-result": "the shell exits and its result is sent to its session",
    "prune": "the runtime prunes the session's messages",
}
_OUTAGE_NOTES: dict[actions.OutageKind, TraceNote] = {
    "nothing": TraceNote("world", "the outage ends"),
    "store-reads": TraceNote("store", "the store stops answering reads", "fault"),
    "runtime": TraceNote("runtime", "the runtime becomes unreachable", "fault"),
    "location": TraceNote("runtime", "the project's Location is removed", "fault"),
}
_FIXED_TEXTS: dict[type, str] = {
    actions.SendBoundaryInput: "create another schedule, at or past a limit",
    actions.ReadSnapshot: "the user refreshes",
    actions.AttachMission: "a session becomes the coordinator of a one-time mission",
    actions.DelegateTask: "the coordinator delegates to an independent actor",
    actions.SubmitReport: "an agent reports",
    actions.DeliverAbandonedCalls: "the runtime receives the abandoned call",
}


def run_with_trace(
    scenario: actions.Scenario, implementation: Implementation, monitors_enabled: bool = True
) -> tuple[RecurringSimulation, Trace]:
    """Run `scenario` on `implementation`, and return the simulation and its trace.

    The trace ends at the first violation of a required rule, unless `monitors_enabled` is false.
    """
    setup = scenario.setup
    formatter = EventFormatter(setup)
    simulation = RecurringSimulation(
        implementation, setup, formatter.observe_event, monitors_enabled
    )
    environment = simulation.environment
    environment.call_observer = formatter.observe_call
    trace_steps = []
    for step in scenario.steps:
        formatter.start_step()
        start_ms, was_quiescent = environment.now, environment.is_quiescent
        if not simulation.perform(step):
            continue
        note = _format_action(step.action, environment.now - start_ms)
        text = formatter.action_text or note.text
        if step.schedule:
            text = f"[{setup.schedule_ids[step.schedule]}] {text}"
        is_concurrent = not was_quiescent or bool(environment.delayed_calls)
        trace_steps.append(
            TraceStep.from_notes(
                format_local_time(setup.zone, environment.now),
                TraceNote(note.lane, text, note.mark),
                formatter.get_notes(include_calls=is_concurrent),
            )
        )
    return simulation, Trace(_format_setup(simulation), trace_steps)


def _format_setup(simulation: RecurringSimulation) -> str:
    setup, limits = simulation.setup, simulation.environment.limits
    watches = setup.watches if simulation.users[0].create_command.watches else ()
    schedule_ids = list(simulation.oracles)
    optional_parts = {
        f"watching {' and '.join(watches)}": watches,
        f"{setup.idle_watch_count} more watches with no messages": setup.idle_watch_count,
        "independent actors": setup.independent,
        "no hints": setup.no_hints,
        "messages wait in the inbox": setup.slow_inbox,
        f"limits lowered to {limits.history} results and {limits.family} sessions": (
            limits.history < Limits().history
        ),
        f"at most {limits.controls} control records": limits.controls < Limits().controls,
        "the newest open call is answered first": setup.newest_call_first,
        f"schedule IDs {' and '.join(schedule_ids)}": setup.schedule_ids != SCHEDULE_IDS,
        "IDs are prefixes of one another": setup.prefix_ids,
        f"texts contain {setup.text_sample!r}": setup.text_sample,
        "long instructions": setup.long_instructions,
        "unusual request and message IDs": setup.unusual_ids,
        "the coordinator's profile is listed last": setup.coordinator_last,
        f"the second schedule is due at {setup.second_time}": setup.second_time,
        "an unknown read hides only some sessions": setup.partial_unknown,
    }
    parts = [text for text, applies in optional_parts.items() if applies]
    return "; ".join([format_daily_setting(setup.time, setup.zone, setup.start), *parts])


def _format_action(action: actions.Action, elapsed_ms: int) -> TraceNote:
    elapsed = format_duration(elapsed_ms)
    match action:
        case actions.Restart(down_ms=down_ms):
            downtime = f" after {format_duration(down_ms)}" if down_ms else ""
            return TraceNote("world", f"RESTART{downtime}", "crash")
        case actions.ShiftClock(ms=ms):
            shift = f"{'forward' if ms > 0 else 'back'} {format_duration(abs(ms))}"
            return TraceNote("world", f"the clock is set {shift}", "clock")
        case actions.SuspendUntilDue():
            return TraceNote("world", f"{elapsed} later, after a suspend", "clock")
        case actions.WaitForChange():
            return TraceNote("world", f"{elapsed} later")
        case actions.ReleaseCall():
            return TraceNote("world", "the delayed call continues")
        case actions.SetOutage(kind=kind):
            return _OUTAGE_NOTES[kind]
    lane: Lane = "user" if isinstance(action, actions.UserAction) else "runtime"
    return TraceNote(lane, _format_user_or_agent_action(action))


def _format_user_or_agent_action(action: actions.Action) -> str:
    """Return the text of `action`, or an empty string if an event always supplies it."""
    match action:
        case actions.ReadAllStatuses(proofs=proofs):
            return "read the status of every request" + (", with its proof" if proofs else "")
        case actions.ReadSnapshot(boundary=True):
            return "read the snapshot of that schedule"
        case actions.PostMessage(conversation=conversation, size=size, count=count):
            size_text = "" if size == "small" else f" ({size})"
            size_text += " (twice)" * action.duplicated
            if count > 1:
                return f"{count} messages{size_text} arrive in {conversation}"
            return f"a message{size_text} arrives in {conversation}"
        case actions.DeleteConversation(conversation=conversation):
            return f"{conversation} is deleted"
        case actions.ChangeFamily(change=change):
            return _FAMILY_CHANGE_TEXTS[change]
        case actions.GrowFamily(count=count, nested=nested):
            shape = "nested descendants" if nested else "children"
            return f"the agent starts {count} {shape}, and all but the last finish"
        case actions.FinishWork():
            return f"all agent work ends{_format_ending(action)}"
        case actions.EndTurn(session_index=session_index, notifies_parent=notifies_parent):
            turn = "another session's turn" if session_index else "the oldest active turn"
            notification = " and notifies its parent" if notifies_parent else ""
            return f"{turn} ends{notification}{_format_ending(action)}"
    return _FIXED_TEXTS.get(type(action), "")


def _format_ending(action: actions.EndTurn | actions.FinishWork) -> str:
    ending = "" if action.ending == "succeeded" else f" ({action.ending})"
    return f"{ending}, with the hint lost" if action.hint_lost else ending
