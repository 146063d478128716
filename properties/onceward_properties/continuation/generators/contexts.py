"""Performing a fragment among other issues, so that its own is not the only one or the first."""

from collections.abc import Iterable, Iterator
from random import Random

from msgspec.structs import replace

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import Action, EndRun, Step
from onceward_properties.continuation.generators.fragments import Fragment

_GLOBAL_ACTIONS = (actions.ConfigureAgent, actions.AdvanceTime, actions.SkipTime, actions.Restart)
_OTHER_AGENT = 0
_MIRROR_INDEX = 3  # Fragments use the lower indices.
# The states of the first issue. In none of them does it make a `run.*` call for a fault to match.
_PARENT_STATES: tuple[tuple[Action, ...], ...] = (
    (EndRun("done"),),
    (actions.OpenIssueWait("approval"), EndRun()),
    (actions.OpenIssueWait("far-monitor"), EndRun("yield")),
    (actions.AssignIssue(None), EndRun()),
    (actions.CancelRun(),),
    (actions.ConfigureAgent(_OTHER_AGENT, budget=0), EndRun()),
    (actions.RecordProduct(), actions.MoveIssue("backlog"), EndRun()),
)
_UNRELATED_STATES = (*_PARENT_STATES, (actions.PauseIssue(), EndRun()))


def add_first_issue(rng: Random, steps: Iterable[Step], may_run: bool) -> Iterator[Step]:
    """Yield `steps`, which begin with a creation, on the issues that follow a parent or a stranger.

    With `may_run`, that issue may have a run.
    """
    create, *other_steps = steps
    is_parent = rng.random() < 0.4
    state = rng.choice(_PARENT_STATES if is_parent else _UNRELATED_STATES)
    if may_run and rng.random() < 0.3:
        state = ()
    create_first = actions.CreateIssue(rng.choice(("low", "governed")), assignee=_OTHER_AGENT)
    yield from map(Step, (create_first, *state))
    yield replace(create, action=replace(create.action, child=is_parent), issue=1)
    yield from (replace(step, issue=step.issue + 1) for step in other_steps)


def mirror_fragment(rng: Random, fragment: Fragment) -> Fragment:
    """Perform `fragment` on a second issue too, so that one tick has the same work twice."""
    yield Step(actions.CreateIssue(assignee=rng.choice(("ada", "bob"))), issue=_MIRROR_INDEX)
    for item in fragment:
        yield item
        if not isinstance(item, (Step, *_GLOBAL_ACTIONS)):
            yield Step(item, issue=_MIRROR_INDEX)
