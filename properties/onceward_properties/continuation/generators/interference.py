"""Tables in which something other than an issue's own commands could affect it.

One changes the store without the scheduler's knowledge, which exposes a cache. The other has work
go on in another tree, which exposes state that is shared where it should not be.
"""

from itertools import product
from random import Random
from typing import Literal, get_args

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import Action, EndRun, Step
from onceward_properties.continuation.generators import states
from onceward_properties.continuation.generators.fragments import NEXT_TICK, Fragment
from onceward_properties.continuation.generators.states import COMMENT, Condition, Items
from onceward_properties.simulator.actions import Fault

UnseenWrite = Literal["second-scheduler", "lost-reply"]
UNSEEN_WRITE_ROWS = tuple(product(states.CONDITIONS, get_args(UnseenWrite)))
NEIGHBOUR_ROWS: tuple[Items, ...] = (
    *states.IDLE_STATES,
    *states.RUNNING_STATES[:-1],
    (actions.AssignIssue("bob"),),
)
_NEIGHBOUR_INDEX = 1
_NEIGHBOUR_EVENTS: tuple[Action, ...] = (
    *states.RESULTS,
    EndRun(),
    actions.RecordProduct(),
    actions.CancelRun(),
)


def begin_condition_unseen(rng: Random, row: tuple[Condition, UnseenWrite]) -> Fragment:
    """A condition begins in a write whose success the first scheduler does not see."""
    condition, unseen_write = row
    is_second = unseen_write == "second-scheduler"
    faults = () if is_second else (Fault("lose-reply", "store.commit"),)
    if is_second:
        yield actions.StartSecondProcess()
    begin = [
        item if isinstance(item, Step) else Step(item, faults, second=is_second)
        for item in condition.begin
    ]
    yield from (*begin, EndRun(), NEXT_TICK, *condition.end, NEXT_TICK)
    # To a scheduler with a cache, this second end changes nothing.
    yield from (*begin, *condition.end, NEXT_TICK)


def work_on_neighbour(rng: Random, state: Items) -> Fragment:
    """While an issue is in `state`, its assignee's runs in another tree end in every way."""
    yield from state
    yield Step(actions.CreateIssue(), issue=_NEIGHBOUR_INDEX)
    for event in rng.sample(_NEIGHBOUR_EVENTS, len(_NEIGHBOUR_EVENTS)):
        yield from (Step(action, issue=_NEIGHBOUR_INDEX) for action in (event, COMMENT))
    yield from (NEXT_TICK, NEXT_TICK)
