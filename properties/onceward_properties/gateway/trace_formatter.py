"""Describes a `gateway` scenario in words: each step, and its consequences."""

from msgspec.structs import replace

from onceward_properties.gateway import actions, events
from onceward_properties.gateway.simulation import GatewaySimulation
from onceward_properties.oracle.trace import Lane, Trace, TraceNote, TraceStep, format_fault_note
from onceward_properties.recurring.simulation import SCHEDULE_IDS
from onceward_properties.simulator.events import Event, FaultInjected
from onceward_spec.gateway.messages import StatusBody
from onceward_spec.gateway.state import Intent

# In each template, {user} is the name of the step's user.
_ACTION_TEMPLATES: dict[type, str] = {
    actions.ResendRequest: "{user} resends its request",
    actions.RefreshClient: "{user} refreshes",
    actions.CloseClient: "{user} closes",
    actions.PostCreate: "{user} creates a schedule",
    actions.LogIn: "{user} logs in again",
    actions.Disconnect: "the gateway loses its connection",
    actions.ReleaseMessage: "a delayed message is released",
    actions.FinishPassageWork: "all agent work ends",
    actions.RunLivenessPhase: "faults stop, and the users take every available action",
}
_ANSWER_TEMPLATES = {
    "interface": "{user} answers in the user interface",
    "flag": "a caller with no login answers, with the `human` flag",
    "script": "a script answers with {user}'s login",
    "agent": "an agent answers the form",
}
_REVOCATION_TEMPLATES = {
    "revoke": "{user}'s login is revoked",
    "expire": "{user}'s login expires",
    "disconnect": "{user} is disconnected from Remote Control",
}
_OWNER_CHANGES = {
    "back": "the Location has its original owner again",
    "disowned": "the Location has no owner",
}


def run_with_trace(scenario: actions.Scenario) -> tuple[GatewaySimulation, Trace]:
    """Run `scenario`, and return its simulation with a description of each step that applied."""
    formatter = _EventFormatter()
    simulation = GatewaySimulation(scenario.setup, formatter.observe)
    trace_steps = []
    for step in scenario.steps:
        formatter.notes = []
        if not simulation.perform(step):
            continue
        text = _get_action_template(step.action).format(user=f"client {'AB'[step.client]}")
        if step.schedule:
            text = f"[{SCHEDULE_IDS[step.schedule]}] {text}"
        notes = [] if isinstance(step.action, actions.RunLivenessPhase) else formatter.notes
        when = f"{simulation.environment.service.uptime_ms // 1000} s"
        trace_steps.append(TraceStep.from_notes(when, _build_action_note(step.action, text), notes))
    return simulation, Trace(_format_setup(scenario.setup), trace_steps)


def _format_setup(setup: actions.Setup) -> str:
    device_user = "A" if setup.device_first else "B"
    parts = ["a paused schedule", f"client {device_user} is a device, and the other has a cookie"]
    options = (
        (setup.equal_ids, "their IDs are equal"),
        (setup.open_answers, "an answer needs no login"),
        (setup.small_table, "the permit table holds one schedule"),
        (setup.few_records, "the service keeps 6 control records"),
    )
    return "; ".join(parts + [text for is_set, text in options if is_set])


def _build_action_note(action: actions.Action, text: str) -> TraceNote:
    match action:
        case actions.RestartSide():
            return TraceNote("world", text, "crash")
        case actions.ShiftClock():
            return TraceNote("world", text, "clock")
        case actions.AdvanceClocks() | actions.ReleaseMessage() | actions.RunLivenessPhase():
            return TraceNote("world", text)
        case actions.Reconnect() | actions.Disconnect() | actions.SendInvalidEnvelope():
            return TraceNote("scheduler", text)
        case (
            actions.OpenForm()
            | actions.AnswerForm(via="agent")
            | actions.CallGate()
            | actions.FinishPassageWork()
            | actions.ChangeOwner()
        ):
            return TraceNote("runtime", text)
    return TraceNote("user", text)


def _get_action_template(action: actions.Action) -> str:
    match action:
        case actions.SubmitControl():
            return "{user} presses " + action.action.replace("revive", "play or resume")
        case actions.PostDelete():
            verb = "cancels the deletion of" if action.cancel else "asks to delete"
            return f"{{user}} {verb} {'another' if action.other_location else 'the'} Location"
        case actions.PostEdit():
            suffix = ", with a blank title" if action.has_blank_title else ""
            return "{user} edits the schedule" + suffix
        case actions.SendUnauthenticated():
            return f"an unauthenticated caller ({action.caller}) posts to {action.path}"
        case actions.SendMalformed(flaw="own-proof"):
            return "{user} reads a status, with an issuedAt of its own"
        case actions.SendMalformed():
            return f"{{user}} posts an invalid control ({action.flaw})"
        case actions.SendInvalidEnvelope():
            return f"the service receives an invalid envelope ({action.flaw})"
        case actions.LogIn(reconnect_only=True):
            return "Remote Control reconnects"
        case actions.RevokeLogin():
            return _REVOCATION_TEMPLATES[action.cause]
        case actions.Reconnect():
            return f"the gateway reconnects, with the old connection {action.old_connection}"
        case actions.ChangeOwner():
            return _OWNER_CHANGES.get(action.change, f"the Location's {action.change} changes")
        case actions.RestartSide():
            return f"RESTART of the {action.side}"
        case actions.AdvanceClocks():
            return f"{action.seconds} s later"
        case actions.ShiftClock():
            direction = "forward" if action.seconds > 0 else "back"
            return f"the {action.side}'s clock is set {direction} {abs(action.seconds)} s"
        case actions.OpenForm():
            child = "grandchild" if action.child == "grandchild" else f"{action.child} child"
            if action.mission == "none":
                return f"a {child} of a session outside any mission opens a form"
            return f"a {child} of a {action.mission} coordinator opens a form"
        case actions.AnswerForm():
            suffix = ", naming the wrong session" if action.names_coordinator else ""
            return _ANSWER_TEMPLATES[action.via] + suffix
        case actions.CallGate():
            suffix = f", with the wrong {action.wrong_argument}" if action.wrong_argument else ""
            return "the coordinator calls the gate" + suffix
    return _ACTION_TEMPLATES[type(action)]


class _EventFormatter:
    """Appends a description of each notable event to `notes`."""

    def __init__(self) -> None:
        self.notes: list[TraceNote] = []
        self._arrivals: dict[int, events.RequestArrived] = {}
        self._recorded: set[Intent] = set()

    def observe(self, event: Event) -> None:
        match event:
            case FaultInjected():
                is_in_gateway = event.operation.startswith(events.GATEWAY_OPERATIONS)
                crash = f"CRASH of the {'gateway' if is_in_gateway else 'service'}"
                note = format_fault_note(event)
                self.notes.append(replace(note, text=note.text.replace("CRASH", crash)))
            case events.RequestArrived():
                self._arrivals[event.request_number] = event
            case events.ResponseSent():
                self._describe_response(event)
            case events.PermitTableChanged():
                serials = {permit.serial for permit in event.permits}
                for permit in event.previous_permits:
                    if permit.serial not in serials and permit.phase != "preparing":
                        self._add("scheduler", f"the permit of {permit.intent.action} is released")
            case events.ScheduleStored():
                for intent in event.recorded:
                    if intent not in self._recorded:
                        self._recorded.add(intent)
                        self._add("store", f"{intent.action} is recorded")
            case events.ClientStateChanged():
                released = event.state.released
                if released is not None and released != event.previous_state.released:
                    self._add("user", f"the client shows the outcome {released[1]}")
            case events.UserActionFinished(was_enabled=False):
                self._add("user", "the action is disabled")
            case events.MarksStored(marks=()):
                self._add("store", "the mark is removed")
            case events.MarksStored():
                is_confirmed = any(mark.confirmed for mark in event.marks)
                self._add("store", f"the mark is {'confirmed' if is_confirmed else 'pending'}")
            case events.GateCallReturned():
                is_open = event.reply.outcome == "completed"
                self._add("scheduler", "the gate opens" if is_open else "the gate stays closed")

    def _describe_response(self, event: events.ResponseSent) -> None:
        arrival, response = self._arrivals[event.request_number], event.response
        path, body = arrival.request.path, arrival.body
        if path == "/status" and isinstance(body, StatusBody) and response.fate:
            verdict = "partial" if response.fate.complete is False else response.fate.verdict
            self._add("scheduler", f"the status of {body.action} is {verdict}")
        elif not (path == "/snapshot" and response.status == 200):
            code = f" {response.code}" if response.code else ""
            self._add("scheduler", f"{path} returns {response.status}{code}")

    def _add(self, lane: Lane, text: str) -> None:
        self.notes.append(TraceNote(lane, text))
