"""Describing a `continuation` scenario in words: each step, and what it led to."""

from collections import Counter

from onceward_properties.continuation import actions, events
from onceward_properties.continuation.command_builder import (
    FAR_DELAY_MS,
    MONITOR_DELAY_MS,
    RESET_DELAYS_MS,
)
from onceward_properties.continuation.environment import START_MS, Implementation
from onceward_properties.continuation.simulation import HANG_DURATION_MS, ContinuationSimulation
from onceward_properties.oracle.calendar import format_duration
from onceward_properties.oracle.trace import Lane, Trace, TraceNote, TraceStep, format_fault_note
from onceward_properties.recurring.call_formatter import CallFormatter
from onceward_properties.simulator.events import Event, FaultInjected
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import IssueRecord

_OUTCOME_TEXTS: dict[actions.RunOutcome, str] = {
    "quiet": "succeeds with no report",
    "done": "reports done",
    "done-with-evidence": "reports done and cites a work product",
    "done-malformed": "reports done with an empty summary",
    "yield": "yields ({kind})",
    "yield-same-key": "yields ({kind}) under the last key used",
    "transient": "fails (transient)",
    "fatal": "fails (fatal)",
    "fatal-with-claim": "reports done and fails (fatal)",
    "quota": "fails (quota)",
    "quota-with-reset": "fails (quota, reset in {reset})",
    "quota-with-far-reset": f"fails (quota, reset in {format_duration(FAR_DELAY_MS)})",
    "die": "dies with no result",
    "hang": f"hangs for {format_duration(HANG_DURATION_MS)}",
}
_WAIT_TEXTS: dict[actions.WaitVariant, str] = {
    "interaction": "a question for a person is opened",
    "approval": "an approval is requested",
    "monitor": f"a monitor is set for {format_duration(MONITOR_DELAY_MS)} from now",
    "far-monitor": f"a monitor is set for {format_duration(FAR_DELAY_MS)} from now",
    "overdue-monitor": "a monitor is set for a time in the past",
    "blocker": "a blocker is added",
    "stage": "a person's review stage is added",
}
_RESULT_DATA_TEXTS: dict[tuple[actions.RunOutcome, actions.ResultData], str] = {
    ("done", "minimal"): "reports done with one space as its summary and no evidence",
    ("done", "maximal"): "reports done and cites IDs of all kinds",
    ("yield", "minimal"): "yields ({kind}) with an empty summary",
    ("transient", "maximal"): "yields and fails (transient)",
    ("fatal", "maximal"): "yields and fails (fatal)",
    ("quota", "minimal"): "fails (quota, with a reset in the past)",
}
_FIXED_TEXTS: dict[type, str] = {
    actions.ResendCreate: "the command that created it is sent again",
    actions.StartSecondProcess: "a second scheduler starts",
    actions.ReleaseDelayedCall: "the delayed call continues",
    actions.DeliverAbandonedCalls: "the abandoned call takes effect",
}
# The actions whose text needs no issue ID in front of it.
_UNLABELLED_ACTIONS = (
    actions.CreateIssue,
    actions.ConfigureAgent,
    actions.AdvanceTime,
    actions.SkipTime,
    actions.Restart,
    actions.StartSecondProcess,
    actions.ReleaseDelayedCall,
    actions.DeliverAbandonedCalls,
)


def run_with_trace(
    scenario: actions.Scenario, implementation: Implementation
) -> tuple[ContinuationSimulation, Trace]:
    """Run `scenario` on `implementation`, and return the simulation and its trace."""
    has_several_issues = any(step.issue for step in scenario.steps)
    formatter = _EventFormatter(has_several_issues)
    simulation = ContinuationSimulation(implementation, scenario.setup, formatter.observe_event)
    environment, trace_steps = simulation.environment, []
    environment.call_observer = formatter.observe_call
    for step in scenario.steps:
        is_race = not environment.is_quiescent or any("delay" in each.kind for each in step.faults)
        formatter.start_step(shows_calls=is_race)
        start_ms, uses_second = environment.now, step.second and len(environment.hosts) > 1
        if not simulation.perform(step):
            continue
        action, elapsed = step.action, format_duration(environment.now - start_ms)
        repeat_count = simulation.performed[-1].repeat
        text = formatter.creation_text or _format_action(action, elapsed)
        if repeat_count > 1:
            text += f" ({repeat_count} times)"
        if not isinstance(action, _UNLABELLED_ACTIONS):
            if has_several_issues:
                text = f"[{simulation.command_builder.get_issue_id(step.issue)}] {text}"
            if uses_second:
                text += " (at the second scheduler)"
        is_loop = isinstance(action, actions.EndRun) and action.always
        is_long = is_loop or repeat_count > 1 or formatter.start_counts.total() > 5
        notes = formatter.summarize_notes(elapsed) if is_long else formatter.notes
        action_note = _build_action_note(action, text)
        trace_steps.append(
            TraceStep.from_notes(_format_time(environment.now), action_note, dict.fromkeys(notes))
        )
    return simulation, Trace(_format_setup(scenario.setup), trace_steps)


def _build_action_note(action: actions.Action, text: str) -> TraceNote:
    match action:
        case actions.Restart():
            return TraceNote("world", text, "crash")
        case actions.SkipTime():
            return TraceNote("world", text, "clock")
        case actions.AdvanceTime() | actions.ReleaseDelayedCall():
            return TraceNote("world", text)
        case actions.StartSecondProcess():
            return TraceNote("scheduler", text)
        case (
            actions.EndRun()
            | actions.RecordProduct()
            | actions.ResendResult()
            | actions.DeliverAbandonedCalls()
            | actions.PostComment(by_agent=True)
        ):
            return TraceNote("runtime", text)
    return TraceNote("user", text)


def _format_time(now_ms: int) -> str:
    minutes, seconds = divmod((now_ms - START_MS) // 1000, 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _format_setup(setup: actions.Setup) -> str:
    parts = ["the default interval"]
    if setup.disabled:
        parts = ["the scheduler disabled"]
    elif setup.interval_ms is not None:
        parts = [f"the interval set to {format_duration(setup.interval_ms)}"]
    if setup.enabled_value and not setup.disabled:
        parts.append(f"HEARTBEAT_SCHEDULER_ENABLED={setup.enabled_value}")
    if setup.runs_survive:
        parts.append("agents' processes outlive a crash")
    if setup.newest_call_first:
        parts.append("the newest open call is answered first")
    if setup.id_style != "plain":
        parts.append(f"IDs and keys in the style `{setup.id_style}`")
    if setup.text_style != "plain":
        parts.append(f"texts in the style `{setup.text_style}`")
    return "time since boot, with " + "; ".join(parts)


def _format_action(action: actions.Action, elapsed: str) -> str:
    match action:
        case actions.EndRun():
            return _format_run_end(action)
        case actions.SendBoundaryInputs():
            return f"commands are sent at and past the limits ({action.edge})"
        case actions.AssignIssue():
            return f"a person assigns it to {_format_agent(action.to)}"
        case actions.MoveIssue():
            return f"a person moves it to {action.to}"
        case actions.PostComment():
            return "the agent comments" if action.by_agent else "a person comments"
        case actions.RecordProduct():
            return f"{'an earlier' if action.again else 'a'} work product is recorded"
        case actions.RequestIssueWake(first_key=True):
            return "a person asks for a run under the issue's first key"
        case actions.RequestIssueWake(same_key=True):
            return "a person asks for a run under the last key used"
        case actions.RequestIssueWake():
            return "a person asks for a run"
        case actions.PauseIssue():
            return "a person pauses it" if action.paused else "a person lifts the pause"
        case actions.CancelRun():
            return f"an operator cancels {'a run that has ended' if action.ended else 'the run'}"
        case actions.ResendCommand():
            return f"the {'first' if action.first else 'last'} `{action.op}` is sent again"
        case actions.OpenIssueWait(kind="agent-stage"):
            return f"a review stage for {_format_agent(action.agent)} is added"
        case actions.OpenIssueWait() if action.due_in_ms and "monitor" in action.kind:
            return f"a monitor is set for {format_duration(action.due_in_ms)} from now"
        case actions.OpenIssueWait():
            return _WAIT_TEXTS[action.kind]
        case actions.ResolveWait():
            text = (
                "a person declines an approval" if action.declined else "a person resolves a wait"
            )
            return f"{text}, with an answer" if action.with_answer else text
        case actions.ResendResult():
            return f"the {'first' if action.first else 'last'} result is delivered again"
        case actions.ConfigureAgent():
            budget = "" if action.budget is None else f", with a budget of {action.budget}"
            setting = "invokable" if action.invokable else "not invokable"
            return f"{_format_agent(action.agent)} is set {setting}{budget}"
        case actions.AdvanceTime():
            return f"{elapsed} later"
        case actions.SkipTime():
            return f"{elapsed} later, after a suspend"
        case actions.Restart():
            return f"RESTART after {elapsed}" if action.down_ms else "RESTART"
    return _FIXED_TEXTS[type(action)]


def _format_agent(agent: actions.Agent | None) -> str:
    return f"agent-{agent + 3}" if isinstance(agent, int) else agent or "nobody"


def _format_run_end(action: actions.EndRun) -> str:
    parts = ["comments"] if action.comments else []
    if action.adds_product:
        parts.append("records a new work product")
    elif action.shows_product:
        parts.append("records an earlier work product")
    template = _RESULT_DATA_TEXTS.get((action.how, action.data), _OUTCOME_TEXTS[action.how])
    reset = format_duration(RESET_DELAYS_MS[action.data])
    parts.append(template.format(kind=action.kind, reset=reset))
    return f"{'every' if action.always else 'the'} run {' and '.join(parts)}"


def _format_creation(create: commands.Create) -> str:
    parts = [f"create {create.issue} for {create.assignee or 'nobody'}"]
    if create.risk == "governed":
        parts.append("governed")
    if create.status == "backlog":
        parts.append("in the backlog")
    if create.parent:
        parts.append(f"a child of {create.parent}")
    return ", ".join(parts)


class _EventFormatter:
    """Turns the events of the current step into `notes`. Runs are numbered as they appear."""

    def __init__(self, has_several_issues: bool) -> None:
        self._has_several_issues = has_several_issues
        self._call_formatter = CallFormatter()
        self._issues: dict[str, IssueRecord] = {}
        self._run_numbers: dict[str, int] = {}
        self.start_step(shows_calls=False)

    def start_step(self, shows_calls: bool) -> None:
        """Begin a new step. With `shows_calls`, its notes include the store's reads and writes."""
        self.notes: list[TraceNote] = []
        self.start_counts: Counter[str] = Counter()  # By wake reason.
        self.creation_text = ""
        self._shows_calls = shows_calls
        self._run_notes: set[TraceNote] = set()
        self._start_notes: dict[str, TraceNote] = {}  # By run ID.

    def summarize_notes(self, elapsed: str) -> list[TraceNote]:
        """Return the notes with those about single runs replaced by a count over `elapsed`."""
        notes = [note for note in self.notes if note not in self._run_notes]
        if not self.start_counts:
            return notes
        counts = ", ".join(
            f"{count} \N{MULTIPLICATION SIGN} {reason}"
            for reason, count in self.start_counts.items()
        )
        return [
            TraceNote("runtime", f"{self.start_counts.total()} more in {elapsed} ({counts})"),
            *notes,
        ]

    def observe_call(self, call: object, value: object) -> None:
        """Note the port call `call`, which returned `value`, if the step is part of a race."""
        note = self._call_formatter.format_call(call, value)
        if note and self._shows_calls:
            self.notes.append(note)

    def observe_event(self, event: Event) -> None:
        """Note `event`, if it tells a reader something."""
        match event:
            case events.CommandSent(command=commands.Create() as create):
                if create.issue not in self._issues:
                    self.creation_text = self.creation_text or _format_creation(create)
            case events.ReplyReceived(reply=reply) if reply.outcome != "completed":
                text = f"the reply is {reply.reason or reply.outcome}"
                self.notes.append(TraceNote("scheduler", text))
            case FaultInjected():
                self.notes.append(format_fault_note(event))
            case events.RunStartIssued(call):
                self._get_run_name(call.issue, call.run)  # Numbers runs in order of creation.
            case events.ProcessStarted(call):
                reason = call.context_snapshot.wake_reason
                self.start_counts[reason] += 1
                text = f"{self._get_run_name(call.issue, call.run)} starts ({reason})"
                self._start_notes[call.run] = self._add_run_note("runtime", text, len(self.notes))
            case events.QuiescenceReached(reply) if reply.snapshot:
                for issue in reply.snapshot.issues:
                    self._note_changes(self._issues.get(issue.id), issue)
                    self._issues[issue.id] = issue

    def _add_run_note(self, lane: Lane, text: str, index: int) -> TraceNote:
        note = TraceNote(lane, text)
        self.notes.insert(index, note)
        self._run_notes.add(note)
        return note

    def _get_run_name(self, issue_id: str, run_id: str) -> str:
        number = self._run_numbers.setdefault(run_id, len(self._run_numbers) + 1)
        return f"run {number} on {issue_id}" if self._has_several_issues else f"run {number}"

    def _note_changes(self, before: IssueRecord | None, after: IssueRecord) -> None:
        old_statuses = {run.id: run.status for run in before.runs} if before else {}
        for run in after.runs:
            if run.status == old_statuses.get(run.id):
                continue
            index = len(self.notes)
            if run.status in ("interrupted", "timed_out", "cancelled"):
                # The snapshot shows it only now, but it preceded the start of any other run.
                if self._start_notes and run.id not in self._start_notes:
                    index = min(map(self.notes.index, self._start_notes.values()))
                state = str(run.status)
            elif run.status == "queued":
                state = f"queued ({run.context_snapshot.wake_reason})"
            elif run.status == "scheduled_retry":
                due_time = _format_time(run.scheduled_at or START_MS)
                state = f"scheduled for {due_time} ({run.context_snapshot.wake_reason})"
            else:
                continue
            self._add_run_note("store", f"{self._get_run_name(after.id, run.id)} is {state}", index)
        if before and (before.status, before.recovery_action) != (
            after.status,
            after.recovery_action,
        ):
            reason = f" ({after.recovery_action})" if after.recovery_action else ""
            self.notes.append(TraceNote("store", f"{after.id} is {after.status}{reason}"))
