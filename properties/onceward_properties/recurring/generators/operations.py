"""Every command and every kind of wake, each with the steps that lead up to it.

An *operation* is one step whose port calls a sweep goes through. Which calls it makes depends on
the state that it finds, so the table lists an operation once for each class of state: a wake, for
instance, once for each phase of a passage.
"""

from enum import Flag, auto
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from onceward_properties.recurring import actions as a
from onceward_properties.recurring.generators import action_generators as generators
from onceward_properties.recurring.generators.action_generators import (
    CHECK,
    DELIVER_INBOX,
    LONG_WAIT,
    NEXT_DUE,
    ONE_WAKE,
    PAUSE,
    PROOF_EXPIRY_MS,
    READ_WITH_PROOF,
    REVIVE,
    RUN_NOW,
    STOP,
    Item,
    add_fault,
)
from onceward_properties.recurring.generators.preparations import (
    ItemGenerator,
    end_job,
    join_parts,
    leave_active,
    leave_actor_active,
    leave_admitted,
    leave_finished,
    leave_pending,
    leave_pruned,
    leave_shell,
    leave_unadmitted,
    leave_uncertain_request,
    leave_unrecorded,
    leave_unsent,
    leave_waiting,
    miss_day,
)


class Concern(Flag):
    """What an operation depends on. A perturbation is swept over those that it concerns."""

    DOCUMENT = auto()  # The schedule document, its Job and the clock.
    REQUEST = auto()  # A request ID and its proof.
    FAMILY = auto()  # The sessions of a passage.
    ERRORS = auto()  # Only the handling of one failed call.
    INPUT = auto()  # The watched conversations.
    HINTS = auto()  # The hints that arrive while it runs.
    DUE_INSTANT = auto()  # A due instant that is seconds away.
    JOURNAL = auto()  # A mission's reports.
    NEIGHBOUR = auto()  # Whatever it may share with another schedule.


class Operation(NamedTuple):
    """`generate` returns the preparation, and as its last item the action to sweep."""

    generate: ItemGenerator
    concerns: Concern
    epilogue: tuple[Item, ...] = ()  # It shows effects that no snapshot does.
    feature: str | None = None  # Without this feature, it is empty or equals another operation.


def _join(concerns: Concern, *parts: Item | ItemGenerator) -> Operation:
    """Return the operation that consists of `parts`: items, and generators of items."""
    return Operation(join_parts(*parts), concerns)


def _call_one_time_tool(call: a.Action) -> Operation:
    """Return the operation that makes `call` on a journal with a report, and then reads that."""
    operation = _join(Concern.ERRORS | Concern.JOURNAL, *_REPORT_TO_ONE_TIME_MISSION, call)
    return operation._replace(epilogue=(a.CallTool("inspect", "coordinator"),))


def _choose(*items: Item) -> ItemGenerator:
    return lambda rng: [rng.choice(items)]


def _generate_one(generator: generators.ActionGenerator) -> ItemGenerator:
    return lambda rng: [generator(rng)]


_WAKE = Concern.DOCUMENT | Concern.FAMILY
_CONTROL = Concern.DOCUMENT | Concern.REQUEST
_PASSAGE_CONTROL = _CONTROL | Concern.FAMILY
_START_UNDER_OBSERVER = (a.Restart(), RUN_NOW, DELIVER_INBOX)
_LOST_PAUSE = a.SendControl("pause", lost=True)
_RESUME_OR_CHECK = _choose(REVIVE, REVIVE, CHECK)
_START = Concern.DOCUMENT | Concern.INPUT | Concern.HINTS
_JUST_BEFORE_DUE = a.SuspendUntilDue(offset_ms=-2_000, after_max_time=True, latest_choice=True)
# The first retry comes after 30 s, and so just before the due instant.
_FAIL_BEFORE_DUE = add_fault(replace(_JUST_BEFORE_DUE, offset_ms=-32_000), "fail", "store.")
_ADVANCE_CURSOR = (a.PostMessage(), RUN_NOW, DELIVER_INBOX, a.FinishWork("completed"), LONG_WAIT)
_REPORT_TO_ONE_TIME_MISSION = (a.AttachMission(), a.CallTool("report", "coordinator"))

OPERATIONS: dict[str, Operation] = {
    # Wakes
    "wake with a day due": _join(_START, _generate_one(generators.generate_post), NEXT_DUE),
    "wake with an unsent start": _join(_START, leave_unsent, ONE_WAKE),
    "wake with an unrecorded admission": _join(_START | Concern.FAMILY, leave_unrecorded, ONE_WAKE),
    "wake with a running shell": _join(_WAKE, leave_shell, ONE_WAKE),
    "wake with a quiescent family": _join(
        Concern.DOCUMENT | Concern.NEIGHBOUR, leave_finished, LONG_WAIT
    ),
    "wake with a quiescent family and a day due": _join(Concern.ERRORS, leave_finished, NEXT_DUE),
    "wake after a failed wake": _join(
        Concern.DOCUMENT | Concern.DUE_INSTANT, _FAIL_BEFORE_DUE, ONE_WAKE
    ),
    "wake just before the due instant": _join(Concern.DUE_INSTANT, _JUST_BEFORE_DUE),
    "wake that archives just before the due instant": _join(
        Concern.DUE_INSTANT, NEXT_DUE, a.FinishWork("completed", hint_lost=True), _JUST_BEFORE_DUE
    ),
    "wake with a fatal error": _join(Concern.DOCUMENT, a.SetOutage("location"), NEXT_DUE),
    "wake during an outage": _join(Concern.ERRORS, leave_pending, a.SetOutage("runtime"), ONE_WAKE),
    # These differ from the wake with a running shell only in what they read of the family.
    "wake with a queued message": _join(
        Concern.FAMILY, partial(leave_waiting, ("enqueue",)), ONE_WAKE
    ),
    "wake with an active child": _join(
        Concern.FAMILY | Concern.HINTS, partial(leave_waiting, ("spawn",)), ONE_WAKE
    ),
    "wake with an open question": _join(
        Concern.FAMILY, partial(leave_waiting, ("form", "permission")), ONE_WAKE
    ),
    "wake with an independent actor": _join(Concern.FAMILY, leave_actor_active, ONE_WAKE)._replace(
        feature="delegation"
    ),
    "wake with a pruned start message": _join(Concern.ERRORS, leave_pruned, ONE_WAKE),
    # Controls
    "Run now with a daily Job": _join(_CONTROL | Concern.INPUT, RUN_NOW),
    "Run now with a cursor ahead of another schedule's": _join(
        Concern.NEIGHBOUR, *_ADVANCE_CURSOR, a.PostMessage(), RUN_NOW
    ),
    "Run now with no Job": _join(_CONTROL, end_job, RUN_NOW),
    "Play or Resume when idle": _join(_CONTROL, end_job, miss_day, REVIVE),
    "Resume or Check of an unadmitted passage": _join(
        _PASSAGE_CONTROL, leave_unadmitted, end_job, _RESUME_OR_CHECK
    ),
    "Resume or Check of an admitted passage": _join(
        _CONTROL, leave_admitted, end_job, _RESUME_OR_CHECK
    ),
    # It must find the start message, which it may not send again, wherever that has moved.
    "Check of an unrecorded passage": _join(Concern.FAMILY, leave_unrecorded, PAUSE, CHECK),
    "Pause when idle": _join(_CONTROL, PAUSE),
    "Stop when idle": _join(Concern.DOCUMENT, STOP),
    "Pause of a passage": _join(_CONTROL, leave_pending, PAUSE),
    "Stop of a passage": _join(_CONTROL, leave_pending, STOP),
    "edit": _join(_CONTROL, _generate_one(generators.generate_edit))._replace(feature="edit"),
    # Requests whose result is uncertain
    "retry of an uncertain request": _join(_CONTROL, leave_uncertain_request, a.RetryRequest()),
    "status read of an uncertain request": _join(
        _CONTROL, leave_uncertain_request, a.ReadRequestStatus()
    ),
    "control after an uncertain request": _join(
        _CONTROL, leave_uncertain_request, _choose(PAUSE, a.SendControl("resume"), REVIVE)
    ),
    "status read of a lost request": _join(Concern.ERRORS, _LOST_PAUSE, READ_WITH_PROOF),
    "status read of an expired request": _join(
        Concern.ERRORS, _LOST_PAUSE, a.WaitForChange(PROOF_EXPIRY_MS), READ_WITH_PROOF
    ),
    "retry of a retired request": _join(
        Concern.ERRORS,
        _LOST_PAUSE,
        a.WaitForChange(PROOF_EXPIRY_MS),
        READ_WITH_PROOF,
        a.RetryRequest(),
    ),
    "status read of a retired request": _join(
        Concern.ERRORS, _LOST_PAUSE, a.WaitForChange(PROOF_EXPIRY_MS), *(READ_WITH_PROOF,) * 2
    ),
    "status read of an evicted request": _join(
        Concern.ERRORS, *(PAUSE, REVIVE) * 4, a.ReadRequestStatus(7)
    ),
    "creation of another schedule": _join(
        Concern.ERRORS, _generate_one(generators.generate_boundary_input)
    ),
    # Tool calls
    "journal read": _join(
        Concern.ERRORS,
        *_REPORT_TO_ONE_TIME_MISSION,
        leave_active,
        a.CallTool("report"),
        a.CallTool("inspect"),
    ),
    "repeated attachment": _call_one_time_tool(a.AttachMission()),
    "report to a one-time mission": _call_one_time_tool(a.CallTool("report", "grandchild")),
    "creation under a taken ID": _join(Concern.ERRORS, a.SendBoundaryInput("schedule-taken")),
    "control as a tool": _join(Concern.ERRORS, leave_active, a.CallTool("control")),
    "final report": _join(
        Concern.DOCUMENT,
        leave_active,
        _choose(a.FinishWork("completed"), a.SubmitReport(), a.SubmitReport("failed")),
    ),
    "delegation or another tool": _join(
        Concern.DOCUMENT,
        a.AttachMission(),
        leave_active,
        _choose(a.DelegateTask(), a.CallTool("report"), a.CallTool("report", "grandchild")),
    ),
}
# The entries above leave the kind of Job and the phase to chance. These fix them, because each
# combination needs other calls to be undone or retried after an error.
OPERATIONS |= {
    f"{action_name} under an observer": _join(Concern.ERRORS, *_START_UNDER_OBSERVER, *items)
    for action_name, items in {
        "Pause": (PAUSE,),
        "Stop": (STOP,),
        "Resume": (REVIVE,),
        "wake with a quiescent family": (a.FinishWork("completed"), LONG_WAIT),
    }.items()
}
OPERATIONS |= {
    f"{control_name} of an {phase_name} passage": _join(Concern.ERRORS, phase, *control)
    for control_name, control in {"Pause": (PAUSE,), "Stop": (STOP,)}.items()
    for phase_name, phase in {
        "unsent": leave_unsent,
        "unrecorded": leave_unrecorded,
        "active": leave_active,
    }.items()
}
