"""A table of agents that never make progress, in every way in which that could go unnoticed."""

from random import Random
from typing import NamedTuple

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import EndRun, Step
from onceward_properties.continuation.generators import states
from onceward_properties.continuation.generators.fragments import (
    CREATE_CHILD,
    NEXT_TICK,
    SKIP_UNTIL_DUE,
    Fragment,
)
from onceward_properties.continuation.generators.states import Items
from onceward_properties.simulator.actions import Fault
from onceward_spec.continuation.records import MAX_RECOVERY_LIMIT
from onceward_spec.zones import DAY_MS

_OUTCOMES: tuple[actions.RunOutcome, ...] = ("quiet", "die", "transient", "fatal", "done-malformed")
_CREATE_OTHER = Step(actions.CreateIssue(assignee="bob"), issue=1)
_FAILED_START = (Fault("fail", "run.start"),)


class Loop(NamedTuple):
    """After `prelude`, runs end with each of `outcomes` in turn, and `interruption` follows each.

    With no `outcomes`, one is chosen at random.
    """

    prelude: Items = ()
    outcomes: tuple[actions.RunOutcome, ...] = ()
    interruption: Items = ()
    iteration_count: int = 11


LOOP_ROWS: tuple[Loop, ...] = (
    *(
        Loop(outcomes=(each,))
        for each in (*_OUTCOMES, "hang", "yield-same-key", "fatal-with-claim")
    ),
    Loop((*states.AWAITING_REVIEWER, NEXT_TICK), ("quiet",)),
    Loop((*states.AWAITING_REVIEWER, NEXT_TICK), ("transient",)),
    Loop((actions.MoveIssue("in_review"),), ("transient",)),
    Loop((actions.ConfigureAgent(budget=30),), ("transient", "die", "done-malformed")),
    Loop((CREATE_CHILD,), ("transient",)),
    Loop((actions.RecordProduct(), actions.OpenIssueWait("agent-stage")), ("die",)),
    Loop(outcomes=("transient", "fatal")),
    Loop(outcomes=("quiet", "transient"), iteration_count=MAX_RECOVERY_LIMIT + 3),
    Loop(outcomes=("quiet", "die", "hang")),
    Loop(interruption=(actions.Restart(),)),
    Loop(interruption=(actions.PostComment(by_agent=True),)),
    Loop((actions.StartSecondProcess(),), interruption=(actions.CancelRun(ended=True),)),
    Loop(interruption=(actions.ResendResult(), actions.ResendCreate())),
    Loop(interruption=(actions.SkipTime(32 * DAY_MS),)),
    Loop(outcomes=("quiet",), interruption=(Step(NEXT_TICK, _FAILED_START),) * 2),
    Loop(outcomes=("die",), interruption=(Step(NEXT_TICK, (Fault("fail", "store.commit"),)),)),
    Loop(outcomes=("die",), interruption=(Step(NEXT_TICK, (Fault("unknown", "run.alive"),)),)),
    Loop(
        (CREATE_CHILD, Step(EndRun("done"), issue=1)),
        interruption=(Step(actions.ResendCreate(), issue=1),),
    ),
    Loop(
        (_CREATE_OTHER,),
        interruption=(Step(states.COMMENT, issue=1), Step(actions.RecordProduct(), issue=1)),
    ),
    Loop(
        (actions.OpenIssueWait(), actions.ResolveWait(), EndRun()),
        interruption=(actions.ResendCommand("wait.resolve"),),
    ),
)


def repeat_without_progress(rng: Random, loop: Loop) -> Fragment:
    """No run of `loop` makes progress, and nothing in it may reset their count."""
    outcomes = loop.outcomes or (rng.choice(_OUTCOMES),)
    yield from loop.prelude
    if len(outcomes) == 1 and not loop.interruption:
        yield EndRun(outcomes[0], always=True)
        return
    for index in range(loop.iteration_count):
        end = EndRun(outcomes[index % len(outcomes)])
        yield from (end, *loop.interruption, NEXT_TICK, SKIP_UNTIL_DUE)
