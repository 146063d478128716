"""Single random actions and faults. In each `rng.choice`, a repeated option is more likely."""

from collections.abc import Callable, Sequence
from random import Random
from typing import get_args

from onceward_properties.recurring import actions as a
from onceward_properties.recurring.actions import Action, Fault, FaultKind, Step
from onceward_spec.recurring.commands import ControlAction, ReportOutcome
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS

type ActionGenerator = Callable[[Random], Action]
type Item = Action | Step  # An action stands for a step with no fault.

CONTROL_ACTIONS: tuple[ControlAction, ...] = get_args(ControlAction)
FAULT_KINDS: tuple[FaultKind, ...] = tuple(
    kind for kind in get_args(FaultKind) if kind != "duplicate"
)
PAUSE = a.SendControl("pause")
STOP = a.SendControl("stop")
RUN_NOW = a.SendControl("run-now")
CHECK = a.SendControl("check")
REVIVE = a.SendControl("revive")
NEXT_DUE = a.SuspendUntilDue(after_max_time=True, latest_choice=True)
DELIVER_INBOX = a.ChangeFamily("deliver")
READ_WITH_PROOF = a.ReadRequestStatus(proof=True)
ONE_WAKE = a.WaitForChange(one_wake=True)
SHORT_WAIT = a.WaitForChange(6 * MINUTE_MS)  # Longer than the slowest poll.
LONG_WAIT = a.WaitForChange()  # Longer than the hourly wake.
PROOF_EXPIRY_MS = 36_000  # Longer than a proof's lifetime and its grace period together.
# Each kind of work that keeps a family from being quiescent after a turn ends.
LEFTOVER_WORK: tuple[a.FamilyChange, ...] = ("shell", "enqueue", "form", "permission", "spawn")

_CLOCK_SHIFTS_MS = (
    *(2 * MINUTE_MS, HOUR_MS, 5 * HOUR_MS, DAY_MS, 26 * HOUR_MS),
    *(3 * DAY_MS, 30 * DAY_MS, 370 * DAY_MS),
)
# For each prefix of call names: about how many such calls one step makes.
_CALL_COUNTS = {
    "": 16,
    "store.": 6,
    "store.commit": 3,
    "store.put": 3,
    "session.": 6,
    "session.prompt": 1,
    "job.": 3,
}


def build_step(item: Item) -> Step:
    """Return `item` as a step."""
    return item if isinstance(item, Step) else Step(item)


def add_fault(action: Action, kind: FaultKind, operation: str) -> Step:
    """Return a step of `action` in which the first call of `operation` has a fault of `kind`."""
    return Step(action, (Fault(kind, operation),))


def generate_fault(rng: Random, kinds: Sequence[FaultKind] = FAULT_KINDS) -> Fault:
    """Return a fault of one of `kinds`. Early calls are more likely, as more steps have them."""
    operation = rng.choice(("", *_CALL_COUNTS))
    skip = int(_CALL_COUNTS[operation] * rng.random() ** 1.5)
    return Fault(rng.choice(kinds), operation, skip)


def generate_control(rng: Random) -> a.SendControl:
    """Return any control, sometimes with a wrong revision or a proof that is about to expire."""
    return a.SendControl(
        action=rng.choice(CONTROL_ACTIONS),
        revision=rng.choices(("seen", "stale", "future"), weights=(3, 1, 1))[0],
        second_process=rng.random() < 0.05,
        proof_age_ms=rng.choices((0, 29_999, 30_001), weights=(10, 1, 1))[0],
    )


def generate_retry(rng: Random) -> a.RetryRequest:
    """Return a retry of one of the last four requests."""
    return a.RetryRequest(
        _generate_request_offset(rng),
        altered=rng.random() < 0.3,
        second_process=rng.random() < 0.05,
    )


def generate_status_read(rng: Random) -> a.ReadRequestStatus:
    """Return a status read of one of the last four requests."""
    return a.ReadRequestStatus(
        _generate_request_offset(rng),
        proof=rng.random() < 0.5,
        second_process=rng.random() < 0.05,
        altered=rng.choice((None, None, None, "action", "revision")),
    )


def generate_edit(rng: Random) -> a.EditSchedule:
    """Return an edit of the daily time, of a watch, of both, or of the title alone."""
    time = f"{rng.randrange(24):02}:{rng.choice((0, 30)):02}"
    return a.EditSchedule(
        rng.choice((None, time)), rng.choice((None, "chat-a", "chat-a", "chat-b"))
    )


def generate_boundary_input(rng: Random) -> a.SendBoundaryInput:
    """Return the creation of a schedule with any one field at or past its limit."""
    return a.SendBoundaryInput(rng.choice(get_args(a.BoundaryInput)))


def generate_tool_call(rng: Random) -> a.CallTool:
    """Return any tool call from any kind of session."""
    return a.CallTool(
        tool=rng.choice(("report", *get_args(a.ToolKind))),
        caller=rng.choice(("passage", *get_args(a.ToolCallerKind))),
        selector=rng.random() < 0.4,
        variant=rng.randrange(5),
    )


def generate_report(rng: Random) -> a.SubmitReport:
    """Return a report from the oldest or the second oldest active session."""
    outcome = rng.choice(get_args(ReportOutcome))
    return a.SubmitReport(outcome, final=rng.random() < 0.6, session_index=rng.randrange(2))


def generate_turn_end(rng: Random) -> a.EndTurn:
    """Return the end of one active session's turn."""
    return a.EndTurn(
        session_index=rng.choice((0, 0, 1, 2)),
        ending="failed" if rng.random() < 0.25 else "succeeded",
        notifies_parent=rng.random() < 0.3,
        hint_lost=rng.random() < 0.1,
    )


def generate_finish(rng: Random) -> a.FinishWork:
    """Return the end of all work, with any outcome."""
    return a.FinishWork(
        report=rng.choices(("completed", "failed", None), weights=(3, 1, 2))[0],
        ending="failed" if rng.random() < 0.2 else "succeeded",
        hint_lost=rng.random() < 0.05,
    )


def generate_family_change(
    rng: Random, changes: Sequence[a.FamilyChange] = get_args(a.FamilyChange)
) -> a.ChangeFamily:
    """Return one of `changes`, on any session."""
    return a.ChangeFamily(rng.choice(changes), rng.randrange(4))


def generate_post(rng: Random) -> a.PostMessage:
    """Return one or two small messages in a watched conversation."""
    conversation: a.Conversation = rng.choice(("chat-a", "chat-a", "chat-a", "chat-b"))
    return a.PostMessage(conversation, count=rng.choice((1, 1, 2)))


def generate_suspend(rng: Random) -> a.SuspendUntilDue:
    """Return a suspend that mostly ends at a due instant, and otherwise near one."""
    offsets_ms = (0, 0, 0, 0, 0, 1, -1, 40_000, 3 * HOUR_MS, 23 * HOUR_MS, -80 * MINUTE_MS)
    skip_days = rng.choices((0, 1, 3, 45, 400), weights=(16, 4, 3, 1, 1))[0]
    return a.SuspendUntilDue(skip_days, rng.choice(offsets_ms))


def generate_clock_shift(rng: Random) -> a.ShiftClock:
    """Return a shift of the wall clock by minutes to a year, more often back than forward."""
    return a.ShiftClock(rng.choice(_CLOCK_SHIFTS_MS) * rng.choice((1, -1, -1)))


def generate_restart(rng: Random) -> a.Restart:
    """Return a restart after a downtime of up to three days."""
    return a.Restart(rng.choice((0, 0, 80_000, 30 * MINUTE_MS, 3 * DAY_MS)))


def generate_outage(rng: Random) -> a.SetOutage:
    """Return the start of any outage."""
    return a.SetOutage(rng.choice(("store-reads", "runtime", "location")))


def generate_any_action(rng: Random) -> Action:
    """Return an action of any type."""
    return rng.choice(_ALL_GENERATORS)(rng)


def _generate_request_offset(rng: Random) -> int:
    return rng.choices(range(4), weights=(3, 2, 1, 1))[0]


_ALL_GENERATORS: tuple[ActionGenerator, ...] = (
    lambda rng: rng.choice((a.CreateSchedule(), a.AttachMission(), a.ReadAllStatuses())),
    lambda rng: a.WaitForChange(rng.choice((2_000, MINUTE_MS, 90 * MINUTE_MS, 3 * HOUR_MS))),
    lambda rng: a.ReleaseCall(rng.randrange(2)),
    lambda rng: a.DeleteConversation(rng.choice(get_args(a.Conversation))),
    lambda rng: a.GrowFamily(rng.randrange(2, 5), nested=rng.random() < 0.5),
    lambda _: REVIVE,
    lambda _: a.ReadSnapshot(),
    lambda _: a.DeliverAbandonedCalls(),
    lambda _: a.DelegateTask(),
    lambda _: a.SetOutage(),
    generate_control,
    generate_retry,
    generate_status_read,
    generate_edit,
    generate_boundary_input,
    generate_tool_call,
    generate_report,
    generate_turn_end,
    generate_finish,
    generate_family_change,
    generate_post,
    generate_suspend,
    generate_clock_shift,
    generate_restart,
    generate_outage,
)
