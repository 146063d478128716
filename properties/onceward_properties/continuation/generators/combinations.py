"""Tables that cross the contract's states, conditions and outcomes with one another.

A fragment follows one situation. A table instead has a row for every pair of its factors, so it
reaches the combinations that nobody thought of. The other choices in a row are random.
"""

from itertools import product
from random import Random
from typing import get_args

from msgspec.structs import replace

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import Action, EndRun, Step
from onceward_properties.continuation.command_builder import (
    MAX_DELAY_MS,
    MONITOR_DELAY_MS,
    NEAR_DELAY_MS,
)
from onceward_properties.continuation.generators import states
from onceward_properties.continuation.generators.action_generators import (
    CONTINUATION_KINDS,
    generate_end,
    generate_restart,
    generate_unfinished_end,
    vary_result,
)
from onceward_properties.continuation.generators.fragments import (
    CREATE_CHILD,
    NEXT_TICK,
    SKIP_UNTIL_DUE,
    Fragment,
)
from onceward_properties.continuation.generators.states import (
    COMMENT,
    CONDITIONS,
    Condition,
    Items,
)
from onceward_spec.continuation.records import Risk
from onceward_spec.zones import DAY_MS, MINUTE_MS

_SKIP_PAST_BACKOFF = actions.SkipTime(5 * MINUTE_MS)
_SKIP_MOST_OF_A_YEAR = actions.SkipTime(MAX_DELAY_MS - 2 * DAY_MS)
_WAIT_VARIANTS: tuple[actions.WaitVariant, ...] = get_args(actions.WaitVariant)

_RUNNING_CONDITIONS = (*CONDITIONS, *(Condition(state, ()) for state in states.RUNNING_STATES))
ENDING_ROWS = (
    *product(_RUNNING_CONDITIONS, states.RUN_ENDINGS),
    *(
        (Condition((*states.LAST_ATTEMPT, *each.begin), each.end), EndRun("transient"))
        for each in CONDITIONS[::3]
    ),
    # A deferred wake, and the comment that it is to deliver, must outlast every condition.
    *((Condition((COMMENT, *each.begin), each.end), EndRun()) for each in CONDITIONS),
)
IDLE_STATE_ROWS = tuple(product(states.IDLE_STATES, CONDITIONS))
WAIT_PAIR_ROWS = tuple(product(_WAIT_VARIANTS, (EndRun("done"), EndRun(), EndRun("transient"))))
# The states that only a person or a distant time may end.
SUPPRESSED_STATES: tuple[Items, ...] = (
    (actions.CancelRun(),),
    (*states.RETRY_SCHEDULED, actions.CancelRun()),
    (*states.CANCEL_UNFINISHED, NEXT_TICK),
    (EndRun("quota-with-reset", data="maximal"),),
    (EndRun("done"),),
    (actions.MoveIssue("cancelled"), EndRun()),
    (actions.MoveIssue("backlog"), EndRun()),
    (EndRun(always=True), NEXT_TICK),
    (actions.OpenIssueWait("monitor", due_in_ms=MAX_DELAY_MS), EndRun()),
    (actions.OpenIssueWait("approval"), EndRun("transient")),
    (actions.OpenIssueWait("interaction"), EndRun("yield")),
    (actions.OpenIssueWait("blocker"), EndRun("die")),
    (actions.OpenIssueWait("stage"), EndRun("fatal")),
    (actions.PauseIssue(), EndRun()),
    (actions.ConfigureAgent(invokable=False), EndRun()),
    (actions.ConfigureAgent(budget=0), EndRun("transient")),
)


def end_run_under_condition(rng: Random, row: tuple[Condition, Action]) -> Fragment:
    """A condition begins while a run is running, and ends after that run has."""
    condition, ending = row
    yield from (*condition.begin, vary_result(rng, ending), *_generate_ticks(rng), *condition.end)


def disturb_idle_state(rng: Random, row: tuple[Items, Condition]) -> Fragment:
    """A condition begins while work is pending, and ends after that work has become due."""
    state, condition = row
    yield from (*state, *condition.begin, *_generate_ticks(rng), _SKIP_PAST_BACKOFF)
    yield from condition.end


# Who gets the issue's next runs: its first assignee, a later one, or a reviewer.
_ROLES: tuple[Items, ...] = ((), (actions.AssignIssue("bob"),), states.AWAITING_REVIEWER)
AGENT_ROWS = tuple(
    (role, actions.ConfigureAgent(agent, invokable, budget))
    for role in _ROLES
    for agent in ("ada", "bob")
    for invokable, budget in ((False, None), (True, 0), (True, 1), (True, 2))
)


def restrict_one_agent(rng: Random, row: tuple[Items, actions.ConfigureAgent]) -> Fragment:
    """One agent is restricted, while the same agent or the other one keeps needing runs."""
    role, restriction = row
    yield from (*role, restriction)
    for _ in range(4):
        yield from (rng.choice((EndRun(), EndRun(), EndRun("transient"))), SKIP_UNTIL_DUE)


def _generate_ticks(rng: Random) -> tuple[Action, ...]:
    """Return one of the ways in which the scheduler comes to look at an issue again."""
    options: tuple[tuple[Action, ...], ...] = (
        (NEXT_TICK,),
        (NEXT_TICK, NEXT_TICK),
        (generate_restart(rng), NEXT_TICK),
        (NEXT_TICK, _SKIP_MOST_OF_A_YEAR),
    )
    return rng.choices(options, (12, 3, 4, 1))[0]


# Each kind of yield with and without a wait that it could name, and each kind of data in a result.
RESULT_ROWS: tuple[Items, ...] = (
    *(
        (EndRun("yield", kind), EndRun("yield", kind, data="minimal"))
        for kind in CONTINUATION_KINDS
    ),
    (actions.OpenIssueWait("monitor"), EndRun("yield", "monitor")),
    (actions.OpenIssueWait("interaction"), EndRun("yield", "response_wake")),
    (CREATE_CHILD, EndRun("yield", "delegated_issue")),
    (EndRun("transient", data="maximal"), EndRun("fatal-with-claim"), EndRun("done-malformed")),
    (EndRun("quota", data="minimal"), NEXT_TICK, EndRun("quota")),
    *((EndRun("done", data=data),) for data in get_args(actions.ResultData)),
    # A tick comes one millisecond before each of these is due.
    (states.ONE_MILLISECOND, *states.RETRY_SCHEDULED),
    (*states.RECOVERY_SCHEDULED[:4], states.ONE_MILLISECOND, EndRun()),
    (actions.OpenIssueWait("monitor", due_in_ms=NEAR_DELAY_MS), EndRun()),
    (EndRun("quota-with-reset", data="minimal"),),
)


def follow_result(rng: Random, items: Items) -> Fragment:
    """Ticks come on time after `items`, until any short delay has passed."""
    yield from (*items, actions.AdvanceTime(3 * MINUTE_MS))


def combine_conditions(rng: Random) -> Fragment:
    """Two or three conditions begin before or after a run ends, and then end one by one."""
    for _ in range(rng.choice((0, 0, 0, 2))):  # So that the next run may be throttled.
        yield from (generate_unfinished_end(rng), NEXT_TICK)
    conditions = rng.sample(CONDITIONS, rng.choice((2, 2, 3)))
    early_count = rng.randint(0, len(conditions))
    for condition in conditions[:early_count]:
        yield from condition.begin
    yield rng.choice((generate_end, generate_unfinished_end))(rng)
    for condition in conditions[early_count:]:
        yield from condition.begin
    for condition in rng.sample(conditions, len(conditions)):
        yield from (*_generate_ticks(rng), *condition.end)


def combine_waits(rng: Random, row: tuple[actions.WaitVariant, EndRun]) -> Fragment:
    """Each of several issues gets the row's wait and one other, and its run ends."""
    first_variant, end = row
    for index, second_variant in enumerate(_WAIT_VARIANTS):
        # Each issue has its own agents, so that no run waits for another issue's.
        yield Step(actions.CreateIssue(assignee=index), issue=index)
        for agent, variant in enumerate((first_variant, second_variant), 10 + 2 * index):
            yield Step(actions.OpenIssueWait(variant, agent=agent), issue=index)
        yield Step(end, issue=index)
    yield from (NEXT_TICK, actions.SkipTime(MONITOR_DELAY_MS), NEXT_TICK)
    for index in rng.sample(range(len(_WAIT_VARIANTS)), 3):
        yield Step(actions.ResolveWait(rng.randrange(2)), issue=index)
        yield Step(end, issue=index)


def combine_gates(rng: Random) -> Fragment:
    """Close two gates of the same kind, reopen one, and leave both issues in need of recovery."""
    yield Step(actions.CreateIssue(child=rng.random() < 0.5, assignee="bob"), issue=1)
    restriction = rng.choice(
        (actions.ConfigureAgent(invokable=False), actions.ConfigureAgent(budget=0))
    )
    agent_gates = [
        (Step(replace(restriction, agent=agent)), Step(actions.ConfigureAgent(agent)))
        for agent in get_args(actions.AgentName)
    ]
    pauses = [
        (Step(actions.PauseIssue(), issue=index), Step(actions.PauseIssue(False), issue=index))
        for index in range(2)
    ]
    gates = rng.sample(rng.choice((agent_gates, pauses)), 2)
    yield from (close for close, _ in gates)
    yield from (EndRun(), Step(EndRun(), issue=1), NEXT_TICK)
    for _, reopen in rng.sample(gates, 2):
        yield from (reopen, NEXT_TICK, NEXT_TICK)


def disturb_suppressed_issue(rng: Random, state: Items) -> Fragment:
    """Bring an issue to `state`, and then do everything to it that is not a person's input."""
    events: list[Items] = [
        (actions.RecordProduct(), actions.ResendCreate(), actions.ResendResult()),
        (actions.PostComment(by_agent=True),),
        (actions.CancelRun(ended=True), actions.ResendCommand("wait.open")),
        (actions.ResendCommand("issue.pause"), actions.ConfigureAgent("bob", budget=5)),
        (actions.OpenIssueWait("monitor", due_in_ms=1_000), NEXT_TICK),
        (CREATE_CHILD, Step(COMMENT, issue=1), *(Step(EndRun("done"), issue=1),) * 2),
        (generate_restart(rng),),
        (actions.AdvanceTime(12 * MINUTE_MS),),
        (_SKIP_MOST_OF_A_YEAR,),
    ]
    gate_cycles: list[Items] = [  # These come last, because they may end `state`.
        (actions.PauseIssue(), NEXT_TICK, actions.PauseIssue(False)),
        (actions.ConfigureAgent(invokable=False), NEXT_TICK, actions.ConfigureAgent()),
        (actions.ConfigureAgent(budget=0), NEXT_TICK, actions.ConfigureAgent(budget=9)),
    ]
    yield from state
    for event in (*rng.sample(events, len(events)), *rng.sample(gate_cycles, len(gate_cycles))):
        yield from (*event, NEXT_TICK)
    yield from (COMMENT, EndRun(), NEXT_TICK)


def build_tree(rng: Random) -> Fragment:
    """Each issue of a small tree is left in some state, and one or two of them are paused."""
    size = rng.choice((3, 4, 5))
    paused_indices = rng.sample(range(size - 1), rng.choice((0, 1, 1, 2)))
    pauses = [Step(actions.PauseIssue(), issue=index) for index in paused_indices]
    node_states: tuple[tuple[Action, ...], ...] = (
        (EndRun(),),
        (EndRun("die"),),
        (EndRun("done"),),
        (EndRun("transient"),),
        (actions.CancelRun(),),
        (actions.AssignIssue(None), EndRun()),
        (actions.OpenIssueWait("approval"), EndRun("done")),
        (actions.RecordProduct(), EndRun()),
        *((EndRun(), actions.MoveIssue(each)) for each in ("done", "cancelled", "backlog")),
    )
    pauses_first = rng.random() < 0.2
    for index in range(1, size):
        if pauses_first and index - 1 in paused_indices:
            yield Step(actions.PauseIssue(), issue=index - 1)
        risk: Risk = rng.choice(("low", "low", "governed"))
        under_first = rng.random() < 0.2
        yield Step(actions.CreateIssue(risk, False, True, index, under_first), issue=index)
    yield from pauses
    for index in rng.sample(range(size - 1), size - 1):
        yield from (Step(action, issue=index) for action in rng.choice(node_states))
    yield from (Step(generate_unfinished_end(rng), issue=size - 1), NEXT_TICK)
    for pause in pauses:
        yield from (replace(pause, action=actions.PauseIssue(False)), NEXT_TICK)
    last_end = vary_result(rng, EndRun("done-with-evidence"))
    yield from (Step(last_end, issue=size - 1), Step(actions.MoveIssue(), issue=size - 1))
    yield from (NEXT_TICK, SKIP_UNTIL_DUE)


# What precedes a claim on a governed issue, and is no work product of it and no granted wait.
CLAIM_PRELUDES: tuple[Items, ...] = (
    (),
    (actions.PostComment(by_agent=True), COMMENT, EndRun()),
    (EndRun("yield"), EndRun("done")),
    (EndRun(), NEXT_TICK),
    (actions.OpenIssueWait("monitor"), EndRun(), SKIP_UNTIL_DUE),
    (actions.MoveIssue("done"), EndRun(), actions.MoveIssue("todo")),
    (actions.AssignIssue("bob"), EndRun(), actions.Restart()),
    (CREATE_CHILD, Step(actions.RecordProduct(), issue=1), Step(EndRun("done"), issue=1)),
)


def claim_without_authority(rng: Random, prelude: Items) -> Fragment:
    """A governed issue is claimed with every kind of evidence, and then behind an approval."""
    yield from prelude
    for data in rng.sample(get_args(actions.ResultData), 3):
        yield from (EndRun("done", data=data), SKIP_UNTIL_DUE)
    yield from (actions.ResendCreate(), actions.RecordProduct(), EndRun("done-malformed"))
    yield from (SKIP_UNTIL_DUE, actions.OpenIssueWait(rng.choice(("approval", "interaction"))))
    yield EndRun("done-with-evidence")


WAIT_SEQUENCE_ROWS = tuple(kind for kind in _WAIT_VARIANTS if kind != "overdue-monitor")


def repeat_wait_commands(rng: Random, kind: actions.WaitVariant) -> Fragment:
    """Waits of one `kind` are opened and resolved, and each of those commands is sent again."""
    open_wait, resolve = actions.OpenIssueWait(kind), actions.ResolveWait(rng.randrange(3))
    yield from (open_wait, open_wait, actions.ResendCommand("wait.open"), open_wait, resolve)
    yield from (actions.ResendCommand("wait.resolve"), EndRun(), EndRun("done"), NEXT_TICK)
    yield from (resolve, resolve, actions.ResendCommand("wait.open", first=True))
    yield from (generate_end(rng), generate_end(rng))
