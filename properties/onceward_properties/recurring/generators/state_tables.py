"""State tables: every combination of the few things on which one decision may wrongly depend.

A sweep varies where a fault hits. A table varies the state instead, because a guard that is too
wide or too narrow shows in only one cell: a Stop of a paused schedule whose coordinator is active,
for instance. Each row is one scenario of a campaign, and each of its cells is one round.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from onceward_properties.recurring import actions as a
from onceward_properties.recurring.actions import Step
from onceward_properties.recurring.environment import SMALL_LIMITS
from onceward_properties.recurring.generators.action_generators import (
    CHECK,
    CONTROL_ACTIONS,
    DELIVER_INBOX,
    LEFTOVER_WORK,
    LONG_WAIT,
    NEXT_DUE,
    ONE_WAKE,
    PAUSE,
    REVIVE,
    RUN_NOW,
    SHORT_WAIT,
    STOP,
    Item,
    add_fault,
    build_step,
)
from onceward_properties.recurring.generators.preparations import (
    UNCERTAIN_REQUESTS,
    join_parts,
    leave_active,
    leave_finished,
    leave_reported,
    leave_unrecorded,
    leave_unsent,
)
from onceward_properties.recurring.generators.table_rows import Axis, build_rows, list_each
from onceward_spec.recurring.calls import TurnOutcome
from onceward_spec.zones import HOUR_MS


def _move_to_schedule(schedule: Literal[0, 1], items: Iterable[Item]) -> list[Step]:
    return [replace(build_step(item), schedule=schedule) for item in items]


_COMPLETE = a.FinishWork("completed")
_RESUME = a.SendControl("resume")
_SUCCEEDED: TurnOutcome = "succeeded"
_FAILED: TurnOutcome = "failed"
_SPAWN = a.ChangeFamily("spawn")
_TWO_WAKES = a.WaitForChange(3 * HOUR_MS)
_FATAL_ERROR = (a.SetOutage("location"), NEXT_DUE, a.SetOutage())
_RUN_PASSAGE = (a.PostMessage(), NEXT_DUE, _COMPLETE, LONG_WAIT)

_PHASES = list_each(
    leave_unsent,
    join_parts(leave_unrecorded, DELIVER_INBOX),
    leave_active,
    leave_reported,
    leave_finished,
)
_HALTS: Axis = (
    (),
    (PAUSE,),
    (PAUSE, CHECK),
    (PAUSE, a.Restart()),
    (add_fault(PAUSE, "fail", "session.interrupt"),),
    (a.Restart(),),
    _FATAL_ERROR,
    (STOP,),
    (add_fault(STOP, "fail", "session.interrupt"), a.Restart()),
)
# After a control: the request before it is retried, the agent reports, and hours pass.
_CONTROL_EPILOGUE = (a.RetryRequest(1), a.ReadRequestStatus(1), _COMPLETE, _TWO_WAKES, _TWO_WAKES)
_CONTROL_ROWS = [
    *build_rows(
        [(*phase, *halt) for phase in _PHASES for halt in _HALTS],
        list_each(PAUSE, STOP, _RESUME, CHECK),
        [_CONTROL_EPILOGUE],
    ),
    *build_rows(
        _HALTS, [(), (NEXT_DUE,)], list_each(PAUSE, STOP, REVIVE, RUN_NOW), [_CONTROL_EPILOGUE]
    ),
    # A restart comes before the first wake after a Resume has cleaned up.
    *build_rows(
        _HALTS[3:7],
        list_each(
            add_fault(_RESUME, "fail", "store.delete"),
            add_fault(_RESUME, "crash-before", "store.delete"),
            add_fault(_RESUME, "delay", "session."),
        ),
        [(a.Restart(),)],
    ),
    # An observer in place of the daily Job.
    *build_rows(
        list_each(PAUSE, a.Restart()),
        list_each(
            RUN_NOW,
            add_fault(RUN_NOW, "fail", "session.prompt"),
            add_fault(RUN_NOW, "lose-reply", "session.prompt"),
        ),
        [(DELIVER_INBOX,)],
        [(PAUSE,), (STOP,), (_RESUME,), (NEXT_DUE,), _FATAL_ERROR, (a.Restart(), CHECK)],
        [_CONTROL_EPILOGUE],
    ),
]

# Every control is sent in every way that must not apply, and its status is read.
_SEND_INVALID_CONTROLS: tuple[Item, ...] = (
    *(a.SendControl(action, lost=True) for action in CONTROL_ACTIONS),
    *(a.WaitForChange(34_999), a.ReadAllStatuses(proofs=True)),
    *(a.WaitForChange(2), a.ReadAllStatuses(proofs=True)),
    *map(a.RetryRequest, range(len(CONTROL_ACTIONS))),
    *(a.SendControl(action, "stale") for action in CONTROL_ACTIONS),
    *(a.SendControl(action, "future") for action in CONTROL_ACTIONS),
    *(a.SendControl(action, proof_age_ms=30_001) for action in CONTROL_ACTIONS),
    a.ReadAllStatuses(),
    a.SendBoundaryInput("schedule-taken"),
)
_INVALID_CONTROL_ROWS = build_rows(
    [
        *((), (PAUSE,), (a.Restart(),), (STOP,)),
        *((NEXT_DUE, *halt) for halt in ((), (PAUSE,), (a.Restart(),), (STOP, a.Restart()))),
        (NEXT_DUE, PAUSE, CHECK),
    ],
    [_SEND_INVALID_CONTROLS],
    few_records=False,
)

# Everything that can come between an uncertain request and its status read and retry.
_EVENTS_BY_REQUEST_COUNT: dict[int, Axis] = {
    0: [(), (a.Restart(),), (_COMPLETE, LONG_WAIT, LONG_WAIT), _FATAL_ERROR],
    1: [(PAUSE,), (_RESUME,), (CHECK,), (_RESUME, _COMPLETE, LONG_WAIT, NEXT_DUE)],
    2: [(a.FinishWork(), CHECK, RUN_NOW, DELIVER_INBOX)],
}
_UNCERTAIN_REQUEST_ROWS = build_rows(
    list_each(*UNCERTAIN_REQUESTS.values()),
    [
        (*event, a.ReadRequestStatus(offset), a.RetryRequest(offset), LONG_WAIT)
        for offset, events in _EVENTS_BY_REQUEST_COUNT.items()
        for event in events
    ],
)

# No report, ending or state excuses any kind of work that is left, in the coordinator or a child.
_LEFTOVER_WORK_ROWS = [
    row
    for depth in (0, 1)
    for row in build_rows(
        [(leave_active, *[_SPAWN] * depth, a.ChangeFamily(work, depth)) for work in LEFTOVER_WORK],
        [
            (*report, a.EndTurn(ending=ending), *[a.EndTurn()] * depth, *event, ONE_WAKE)
            for report, ending, event in (
                ((a.SubmitReport("completed"),), _SUCCEEDED, ()),
                ((a.SubmitReport("failed"),), _SUCCEEDED, ()),
                ((), _FAILED, ()),
                ((), _SUCCEEDED, (NEXT_DUE,)),
                ((), _SUCCEEDED, (PAUSE, CHECK)),
                ((), _SUCCEEDED, (STOP,)),
            )
        ]
        + [(a.Restart(), REVIVE)],
    )
]

# Every combination of what decides the outcome of a passage.
_REPORTS = list_each(
    a.SubmitReport("completed"),
    a.SubmitReport("failed"),
    a.SubmitReport("blocked"),
    a.SubmitReport("completed", final=False),
    a.SubmitReport("failed", session_index=1),
)
_OUTCOME_ROWS = [
    *build_rows(
        [(leave_active, *report, _SPAWN) for report in ((), *_REPORTS[:2])],
        [(), (a.EndTurn(0, "failed"),), (a.EndTurn(1, "failed"),), (a.EndTurn(0),)],
        [(a.FinishWork(),), (a.Restart(), REVIVE), (PAUSE, a.FinishWork(), CHECK)],
    ),
    *build_rows(
        [(leave_active, _SPAWN, *report) for report in _REPORTS],
        _REPORTS,
        [(a.FinishWork(),)],
    ),
]

# A family of each shape has as many sessions as its limit allows, or one more.
_CEILING_ROWS = build_rows(
    [(leave_active,)],
    [
        (a.GrowFamily(2, first_nested), a.EndTurn(), a.GrowFamily(count - 3, second_nested))
        for count in (SMALL_LIMITS.family, SMALL_LIMITS.family + 1)
        for first_nested, second_nested in ((False, False), (True, True), (False, True))
    ],
    [(_COMPLETE, LONG_WAIT)],
    small_limits=True,
)

# A clock change in each phase of a passage, and the two days that follow it.
_FINISH_AND_ADVANCE = (_COMPLETE, LONG_WAIT, a.SuspendUntilDue())
_TIME_ROWS = [
    *build_rows(
        list_each(leave_unsent, leave_active, leave_finished),
        list_each(*(a.ShiftClock(hours * HOUR_MS) for hours in (-2, -72, 72))),
        [(ONE_WAKE, *_FINISH_AND_ADVANCE * 2)],
    ),
    # A day is noticed late, by a Job that was suspended, interrupted or busy with a passage.
    *build_rows(
        [(), (a.Restart(),), (NEXT_DUE,), (RUN_NOW,)],
        list_each(
            *(
                replace(NEXT_DUE, skip_days=skip_days, offset_ms=hours * HOUR_MS)
                for skip_days, hours in ((0, 1), (0, 13), (0, 21), (2, 0), (45, 7), (400, 0))
            )
        ),
        [(REVIVE,)],
    ),
    # Hours pass in each phase, after earlier passages have left what they leave in memory.
    *(
        row
        for no_hints in (False, True)
        for row in build_rows(
            [()],
            [*_PHASES, (RUN_NOW,), (NEXT_DUE,)],
            [(LONG_WAIT, _COMPLETE, LONG_WAIT, _TWO_WAKES)],
            no_hints=no_hints,
        )
    ),
]

# Everything that can happen to a watch between two passages that each have a message.
_TOGGLE_WATCH = a.EditSchedule(toggle="chat-a")
_POST_TO_BOTH = (a.PostMessage("chat-a"), a.PostMessage("chat-b"))
_WATCH_EVENTS: Axis = (
    (_TOGGLE_WATCH, a.PostMessage(), _TOGGLE_WATCH),
    (_TOGGLE_WATCH, *_RUN_PASSAGE, _TOGGLE_WATCH),
    _RUN_PASSAGE[1:],
    (a.PostMessage("chat-b"), *_RUN_PASSAGE[1:], a.PostMessage("chat-b")),
    (a.PostMessage(duplicated=True),),
    (a.PostMessage(size="large"),),
    (a.PostMessage(size="oversize"), *_RUN_PASSAGE[1:]),
    (a.PostMessage(size="large", count=2), *_RUN_PASSAGE[1:]),
    (NEXT_DUE, *_POST_TO_BOTH, _COMPLETE, LONG_WAIT),
    (*_POST_TO_BOTH, leave_unsent, *_POST_TO_BOTH, ONE_WAKE, _COMPLETE, LONG_WAIT),
    (*_POST_TO_BOTH, leave_unrecorded, *_POST_TO_BOTH, ONE_WAKE, _COMPLETE, LONG_WAIT),
    (*_POST_TO_BOTH, NEXT_DUE, PAUSE, CHECK, _COMPLETE, LONG_WAIT, REVIVE),
    (*_POST_TO_BOTH, leave_unsent, PAUSE, CHECK, REVIVE),
    (a.DeleteConversation("chat-a"),),
    (a.DeleteConversation("chat-b"),),
)
_WATCH_ROWS = [
    *build_rows(
        [(*_POST_TO_BOTH, *_RUN_PASSAGE, *event) for event in _WATCH_EVENTS],
        [_RUN_PASSAGE * 2],
        watches=("chat-b", "chat-a"),
    ),
    *build_rows(
        [(*_POST_TO_BOTH, *_RUN_PASSAGE[1:]) * 2], watches=("chat-b", "chat-a"), idle_watch_count=30
    ),
]

# Every kind of session uses its journal in every state.
_INSPECT_BOTH = (a.CallTool("inspect"), a.CallTool("inspect", "coordinator"))
_CALL_EVERY_TOOL = (
    *(a.CallTool("report", caller) for caller in ("passage", "grandchild", "stranger")),
    a.CallTool("report", "former", variant=1),
    *(a.CallTool("report", caller, selector=True) for caller in ("passage", "coordinator")),
    *(a.CallTool("inspect", caller, selector=True) for caller in ("passage", "coordinator")),
    a.CallTool("inspect", "former"),
    *_INSPECT_BOTH,
)
_TOOL_ROWS = [
    *build_rows(
        [
            (a.CallTool("report", "grandchild"), a.AttachMission(), *_RUN_PASSAGE, *phase, _SPAWN)
            for phase in _PHASES[1:4]
        ],
        [(), (PAUSE,), (a.ChangeFamily("enqueue"), a.Restart(), DELIVER_INBOX), (STOP,)],
        [(*_CALL_EVERY_TOOL, a.AttachMission(), *_INSPECT_BOTH, a.FinishWork())],
    ),
    # The coordinator of an archived passage reports during the next one.
    *build_rows(
        [(trigger, a.FinishWork(), LONG_WAIT) for trigger in (NEXT_DUE, RUN_NOW)],
        list_each(NEXT_DUE, RUN_NOW),
        [(DELIVER_INBOX, *_CALL_EVERY_TOOL, a.FinishWork())],
    ),
    *build_rows(
        [(leave_active,)],
        [
            [a.SubmitReport(final=final, fixed_summary=True) for final in (False, False, True)],
            [a.CallTool("control", variant=variant) for variant in range(7)],
        ],
        [(a.CallTool("inspect"), a.FinishWork())],
    ),
]

# Two writers wait for the same lock, briefly or for hours, behind a task that holds it.
_DELAY_WRITE = (a.Fault("delay", "store.put"), a.Fault("delay", "store.commit"))
_RELEASE_ALL = (a.ReleaseCall(),) * 3
_WRITER_PAIRS: tuple[tuple[a.Action, a.Action], ...] = (
    (PAUSE, PAUSE),
    (PAUSE, a.SubmitReport()),
    (a.SubmitReport(), PAUSE),
    (a.CallTool("report"), a.CallTool("report")),
    (a.CallTool("report", "coordinator"), a.CallTool("report", "grandchild")),
)
_LOCK_ROWS = build_rows(
    [(a.AttachMission(), NEXT_DUE, DELIVER_INBOX, _SPAWN)],
    [
        (*race, *_RELEASE_ALL, *_INSPECT_BOTH, a.FinishWork())
        for first, second in _WRITER_PAIRS
        for race in (
            (Step(first, _DELAY_WRITE), second, a.WaitForChange(25_000), _TWO_WAKES),
            (Step(first, _DELAY_WRITE), _TWO_WAKES, second),
            (add_fault(ONE_WAKE, "delay", ""), first, Step(a.ReleaseCall(), _DELAY_WRITE), second),
        )
    ],
)

# One schedule finishes a passage while the other is in any state, and gets any control.
_OTHER_STATES: tuple[tuple[Item, ...], ...] = (
    (),
    (RUN_NOW,),
    (RUN_NOW, _COMPLETE),
    (add_fault(RUN_NOW, "fail", "session.prompt"),),
)
_SCHEDULE_PAIRS: tuple[tuple[Literal[0, 1], Literal[0, 1]], ...] = ((0, 1), (1, 0))
_TWO_SCHEDULE_ROWS = [
    row
    for own, other in _SCHEDULE_PAIRS
    for row in build_rows(
        [(a.PostMessage(), *_move_to_schedule(other, state)) for state in _OTHER_STATES],
        [_move_to_schedule(own, (RUN_NOW, _COMPLETE))],
        [_move_to_schedule(other, event) for event in ((), (PAUSE,), (RUN_NOW,))],
        [(SHORT_WAIT, SHORT_WAIT)],
        two_schedules=True,
        no_hints=False,
    )
]

TABLE_ROWS = (
    *_CONTROL_ROWS,
    *_INVALID_CONTROL_ROWS,
    *_UNCERTAIN_REQUEST_ROWS,
    *_LEFTOVER_WORK_ROWS,
    *_OUTCOME_ROWS,
    *_CEILING_ROWS,
    *_TIME_ROWS,
    *_WATCH_ROWS,
    *_TOOL_ROWS,
    *_LOCK_ROWS,
    *_TWO_SCHEDULE_ROWS,
)
