"""The states and conditions that the tables of scenarios cross with one another.

Each entry is a sequence of actions or steps on the issue with index 0, whose first run is running.
"""

from typing import NamedTuple

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import Action, EndRun, Step
from onceward_properties.continuation.generators.fragments import (
    CREATE_CHILD,
    NEXT_TICK,
    SKIP_UNTIL_DUE,
)
from onceward_properties.simulator.actions import Fault

type Items = tuple[Action | Step, ...]

COMMENT = actions.PostComment()
REQUEST_WAKE = actions.RequestIssueWake()
ONE_MILLISECOND = actions.AdvanceTime(1)

PERSON_WAIT_KINDS: tuple[actions.WaitVariant, ...] = ("approval", "interaction", "blocker", "stage")

STRANDED: Items = (EndRun(),)
ORPHANED: Items = (EndRun("die"),)
START_ABANDONED: Items = (Step(EndRun("yield"), (Fault("time-out", "run.start"),)),)
CANCEL_UNFINISHED: Items = (Step(actions.CancelRun(), (Fault("fail", "run.stop"),)),)
RETRY_SCHEDULED: Items = (EndRun("transient"),) * 3
RECOVERY_SCHEDULED: Items = (EndRun(), NEXT_TICK) * 3
AWAITING_MONITOR: Items = (actions.OpenIssueWait("monitor"), EndRun())
AWAITING_REVIEWER: Items = (actions.OpenIssueWait("agent-stage"), EndRun("done"))

# The states in which no process is running, and the scheduler has work to do now or later.
IDLE_STATES: tuple[Items, ...] = (
    STRANDED,
    ORPHANED,
    (REQUEST_WAKE, *ORPHANED),
    START_ABANDONED,
    CANCEL_UNFINISHED,
    RETRY_SCHEDULED,
    RECOVERY_SCHEDULED,
    (EndRun("yield"),) * 3,
    (actions.OpenIssueWait("monitor", due_in_ms=45_000), EndRun("yield", "monitor")),
    (EndRun("quota-with-reset"),),
    AWAITING_REVIEWER,
    (*map(actions.OpenIssueWait, PERSON_WAIT_KINDS), actions.PauseIssue(), EndRun("transient")),
)
# The last automatic run that a `recoveryLimit` of 8 allows is running.
LAST_ATTEMPT: Items = (EndRun("yield"), SKIP_UNTIL_DUE) * 8
# The states in which a run other than an issue's first is running.
RUNNING_STATES: tuple[Items, ...] = (
    (*STRANDED, NEXT_TICK),
    (EndRun("transient"),),
    (EndRun("yield", "monitor"),),
    (EndRun("done"), COMMENT),
    (*AWAITING_REVIEWER, NEXT_TICK),
    (actions.OpenIssueWait("blocker"), EndRun(), COMMENT),
    (COMMENT, actions.CancelRun()),
    CANCEL_UNFINISHED,
    LAST_ATTEMPT,
)
RESULTS = (EndRun("done"), EndRun("yield"), EndRun("transient"), EndRun("quota-with-reset"))
# The ways in which a running run comes to an end.
RUN_ENDINGS: tuple[Action, ...] = (
    *RESULTS,
    EndRun(),
    EndRun("die"),
    EndRun("hang"),
    actions.CancelRun(),
    actions.Restart(),
)


class Condition(NamedTuple):
    """A change that `begin` makes to an issue or its agent, and that `end` undoes."""

    begin: Items
    end: Items


def _build_wait_condition(kind: actions.WaitVariant) -> Condition:
    return Condition((actions.OpenIssueWait(kind),), (actions.ResolveWait(),))


def _build_agent_condition(invokable: bool, budget: int | None) -> Condition:
    agents: tuple[actions.Agent, ...] = ("ada", "bob")
    return Condition(
        tuple(actions.ConfigureAgent(agent, invokable, budget) for agent in agents),
        tuple(map(actions.ConfigureAgent, agents)),
    )


CONDITIONS: tuple[Condition, ...] = (
    *map(_build_wait_condition, PERSON_WAIT_KINDS),
    _build_wait_condition("agent-stage"),
    Condition((actions.OpenIssueWait("monitor"),), (SKIP_UNTIL_DUE,)),
    Condition((actions.OpenIssueWait("overdue-monitor"),), ()),
    Condition((actions.PauseIssue(),), (actions.PauseIssue(False),)),
    _build_agent_condition(invokable=False, budget=None),
    _build_agent_condition(invokable=True, budget=0),
    Condition((actions.ConfigureAgent(budget=1),), (EndRun(),)),
    Condition((actions.MoveIssue("done"),), (COMMENT,)),
    *(
        Condition((actions.MoveIssue(status),), (actions.MoveIssue("in_progress"),))
        for status in ("cancelled", "backlog", "blocked", "in_review")
    ),
    Condition((actions.MoveIssue("todo"),), (EndRun(),)),
    Condition((actions.AssignIssue("bob"),), (EndRun(),)),
    Condition((actions.AssignIssue(None),), (actions.AssignIssue("ada"),)),
    Condition((COMMENT,), (EndRun(),)),
    Condition((REQUEST_WAKE,), (actions.ResendCommand("issue.wake"),)),
    Condition((actions.CancelRun(),), (COMMENT,)),
    Condition((CREATE_CHILD,), (Step(actions.MoveIssue("cancelled"), issue=1),)),
)
