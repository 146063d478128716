"""Fragments with large counts, which cross the page sizes and retention limits of real code.

Each takes a count. The sizes below lie just past the usual limits: 5 to 10, 16 to 32, 50 to 64, 100
to 128, and 256 to 512. All are within the limits of the reference.
"""

from collections.abc import Callable
from random import Random

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import EndRun, Step
from onceward_properties.continuation.generators.fragments import (
    CREATE_CHILD,
    NEXT_TICK,
    PAST_GRACE,
    Fragment,
)

_KEYS_PER_RUN = 20  # A scheduler may show every pending wake, which makes snapshots large.


def use_many_keys(rng: Random, count: int) -> Fragment:
    """The first of `count` idempotency keys is used again."""
    yield from rng.choice(((), (EndRun(),)))  # Without this, the first wake is merged.
    for _ in range(count // _KEYS_PER_RUN):
        yield from (Step(actions.RequestIssueWake(), repeat=_KEYS_PER_RUN), EndRun())
    yield from (EndRun(), actions.RequestIssueWake(), EndRun("yield"))
    yield actions.RequestIssueWake(first_key=True)


def repeat_one_key(rng: Random, count: int) -> Fragment:
    """A pending wake has to outlast `count` duplicates, behind a run and then behind a pause."""
    duplicates = Step(actions.RequestIssueWake(same_key=True), repeat=count)
    yield from (
        actions.RequestIssueWake(),
        duplicates,
        EndRun(),
        actions.PauseIssue(),
        EndRun("yield"),
    )
    yield from (duplicates, actions.PauseIssue(False), NEXT_TICK)


def post_many_comments(rng: Random, count: int) -> Fragment:
    """The comment that wakes the agent is preceded and followed by `count` of the agent's own."""
    own_comments = Step(actions.PostComment(by_agent=True), repeat=count)
    yield from (own_comments, actions.PostComment(), own_comments, EndRun())
    yield from (Step(actions.PostComment(), repeat=min(count, 60)), EndRun(), EndRun("done"))


def open_many_waits(rng: Random, count: int) -> Fragment:
    """An approval is opened before or after `count` other waits, and outlasts them."""
    is_approval_first = rng.random() < 0.5
    steps = [
        Step(actions.OpenIssueWait("approval")),
        Step(actions.OpenIssueWait("blocker"), repeat=count),
    ]
    yield from steps if is_approval_first else reversed(steps)
    yield Step(actions.ResolveWait(1 if is_approval_first else 0), repeat=count)
    yield from (EndRun("done"), EndRun("done"), NEXT_TICK)


def record_many_products(rng: Random, count: int) -> Fragment:
    """After `count` work products, every run records one of them again."""
    yield Step(actions.RecordProduct(), repeat=count)
    yield EndRun(always=True, shows_product=True)


def create_many_issues(rng: Random, count: int) -> Fragment:
    """`count` issues lose their runs at once, and the last is then stranded."""
    yield from (Step(actions.CreateIssue(), issue=1, repeat=count), actions.Restart(), PAST_GRACE)
    yield from (Step(EndRun(), issue=count), Step(EndRun("die"), issue=count - 1), NEXT_TICK)


def restrict_many_agents(rng: Random, count: int) -> Fragment:
    """The first and the last of `count` restricted agents each have a stranded issue."""
    yield Step(actions.CreateIssue(assignee=count - 1), issue=1)
    agents: tuple[actions.Agent, ...] = ("ada", *range(count))
    for agent in agents:
        yield rng.choice(
            (actions.ConfigureAgent(agent, False), actions.ConfigureAgent(agent, True, 0))
        )
    yield from (EndRun(), Step(EndRun(), issue=1), NEXT_TICK)


def strand_many_issues(rng: Random, count: int) -> Fragment:
    """`count` issues, each of its own agent, need the same work from one tick."""
    for index in range(1, count):
        yield Step(actions.CreateIssue(assignee=index), issue=index)
    for end in (EndRun(), EndRun("die"), EndRun("quota-with-reset")):
        yield from (Step(end, issue=index) for index in range(count))
        yield NEXT_TICK
    yield from (actions.SkipTime(), NEXT_TICK)


def idle_for_many_ticks(rng: Random, count: int) -> Fragment:
    """`count` ticks find nothing to do, first beside a live run and then behind a pause."""
    yield from (Step(NEXT_TICK, repeat=count // 2), EndRun("die"), NEXT_TICK, actions.PauseIssue())
    yield from (EndRun(), Step(NEXT_TICK, repeat=count), actions.PauseIssue(False), NEXT_TICK)


def create_deep_tree(rng: Random, count: int) -> Fragment:
    """The root of a chain of `count` descendants is paused, and the deepest needs recovery."""
    yield from (Step(actions.CreateIssue(child=True), issue=1, repeat=count), actions.PauseIssue())
    yield from (Step(EndRun(), issue=count), NEXT_TICK, NEXT_TICK, actions.MoveIssue("cancelled"))


def create_wide_tree(rng: Random, count: int) -> Fragment:
    """The root of `count` children is paused, and is stranded once they are all closed."""
    yield Step(actions.CreateIssue(child=True, under_first=True), issue=1, repeat=count)
    yield from (EndRun(), actions.PauseIssue(), Step(EndRun(), issue=count), NEXT_TICK)
    yield from (Step(actions.MoveIssue(), issue=index + 1) for index in range(count))


def build_long_history(rng: Random, count: int) -> Fragment:
    """After `count` runs, the first key and result are repeated, and no run makes progress."""
    yield from (actions.RequestIssueWake(), EndRun("yield"))
    for _ in range(count):
        yield from (actions.RequestIssueWake(), EndRun())
    yield from (actions.RequestIssueWake(first_key=True), actions.ResendResult(first=True))
    yield EndRun(always=True)


def run_without_user_input(rng: Random, count: int) -> Fragment:
    """A parent and then its child get `count` runs each, all of which claim progress or wait."""
    end = rng.choice(
        (EndRun("yield", adds_product=True, always=True), EndRun("quota", always=True))
    )
    loop_count = count // 10  # With a `recoveryLimit` of 8, one `always` step has 10 runs.
    yield from (Step(end, repeat=loop_count), CREATE_CHILD, Step(end, issue=1, repeat=loop_count))
    yield from (
        Step(actions.CreateIssue(child=True), issue=2),
        Step(actions.PostComment(), issue=1),
    )
    yield Step(EndRun("yield"), issue=1)


LARGE_COUNTS: tuple[tuple[Callable[[Random, int], Fragment], int], ...] = (
    (run_without_user_input, 30),
    (create_many_issues, 12),
    (use_many_keys, 80),
    (post_many_comments, 12),
    (idle_for_many_ticks, 130),
    (create_deep_tree, 6),
    (strand_many_issues, 22),
    (restrict_many_agents, 110),
    (build_long_history, 14),
    (create_wide_tree, 12),
    (use_many_keys, 520),
    (post_many_comments, 130),
    (create_deep_tree, 15),
    (create_many_issues, 105),
    (open_many_waits, 60),
    (build_long_history, 70),
    (record_many_products, 130),
    (create_wide_tree, 35),
    (run_without_user_input, 30),
    (repeat_one_key, 140),
)
