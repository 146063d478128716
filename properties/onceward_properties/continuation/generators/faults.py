"""Tables that cross the scheduler's tasks with faults, and with the events that overtake them.

A row names a call by its operation, so it applies to any scheduler that makes such a call. The
sweeps complement the tables: they try every call, whatever its operation, in a few of the tasks.
"""

from collections.abc import Iterable
from itertools import permutations, product
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import Action, CancelRun, EndRun, Step
from onceward_properties.continuation.generators import states
from onceward_properties.continuation.generators.fragments import (
    NEXT_TICK,
    SKIP_UNTIL_DUE,
    Fragment,
)
from onceward_properties.continuation.generators.states import COMMENT, REQUEST_WAKE, Items
from onceward_properties.simulator.actions import Fault, FaultKind


class Task(NamedTuple):
    """The work that `trigger` causes after `preparation`. `retry` is how its sender repeats it."""

    preparation: Items
    trigger: Action
    retry: Items = ()


def _build_faults(operation: str, *kinds: FaultKind, skip: int = 0) -> tuple[Fault, ...]:
    return tuple(Fault(kind, operation, skip) for kind in kinds)


def _build_result_task(outcome: actions.RunOutcome) -> Task:
    return Task((), EndRun(outcome), (actions.ResendResult(),))


RECOVER = Task(states.STRANDED, NEXT_TICK)
REAP = Task(states.ORPHANED, NEXT_TICK)
REAP_ABANDONED = Task(states.START_ABANDONED, NEXT_TICK)
PROBE = Task((), NEXT_TICK)
TIME_OUT = Task((), EndRun("hang"))
PROMOTE = Task(states.RETRY_SCHEDULED, SKIP_UNTIL_DUE)
EXPIRE = Task(states.AWAITING_MONITOR, SKIP_UNTIL_DUE)
BOOT = Task(states.ORPHANED, actions.Restart())
CANCEL = Task((), CancelRun(), (CancelRun(),))
FINISH_CANCEL = Task(states.CANCEL_UNFINISHED, NEXT_TICK)
YIELD, CLAIM = _build_result_task("yield"), _build_result_task("done")
FAIL, EXHAUST_QUOTA = _build_result_task("transient"), _build_result_task("quota-with-reset")
WAKE = Task(states.STRANDED, REQUEST_WAKE, (actions.ResendCommand("issue.wake"),))
_SIMPLE_COMMANDS = (
    Task((), actions.PauseIssue(), (actions.ResendCommand("issue.pause"),)),
    Task((), actions.OpenIssueWait("approval"), (actions.ResendCommand("wait.open"),)),
    Task((actions.OpenIssueWait(),), actions.ResolveWait(), (actions.ResolveWait(),)),
    *(
        Task((), action, (action,))
        for action in (
            actions.ConfigureAgent(budget=0),
            actions.MoveIssue(),
            actions.AssignIssue(),
            actions.RecordProduct(),
            COMMENT,
        )
    ),
)

_COMMIT_FAULTS = _build_faults("store.commit", "fail", "lose-reply", "crash-after")
_READ_FAULTS = (Fault("fail", "store.get"), Fault("fail", "store.begin"))
_START_FAULTS = _build_faults("run.start", "fail", "time-out", "lose-reply", "crash-before")
_STOP_FAULTS = _build_faults("run.stop", "fail", "time-out", "lose-reply", "crash-after")
_PROBE_FAULTS = _build_faults("run.alive", "fail", "unknown")

FAULT_ROWS: tuple[tuple[Task, Fault], ...] = (
    *product((RECOVER, REAP, PROMOTE, EXPIRE, BOOT, TIME_OUT, CANCEL), _COMMIT_FAULTS),
    *product((YIELD, CLAIM, FAIL, EXHAUST_QUOTA, WAKE), _COMMIT_FAULTS),
    *product(_SIMPLE_COMMANDS, _COMMIT_FAULTS[:2]),
    # A scheduler that splits a task into two transactions is left with half of it.
    *product(
        (RECOVER, REAP, EXPIRE, CANCEL, YIELD, CLAIM, FAIL, EXHAUST_QUOTA, WAKE),
        _build_faults("store.commit", "fail", "crash-before", skip=1),
    ),
    *product((RECOVER, PROBE, BOOT, YIELD, WAKE), _READ_FAULTS),
    *product((RECOVER, YIELD, WAKE, FAIL), _START_FAULTS),
    *product((REAP, REAP_ABANDONED, TIME_OUT, CANCEL, FINISH_CANCEL), _STOP_FAULTS),
    *product((PROBE, REAP, REAP_ABANDONED, TIME_OUT, FINISH_CANCEL), _PROBE_FAULTS),
    *product((Task((), actions.Restart()),), _PROBE_FAULTS),
)
OUTAGE_ROWS: tuple[tuple[Task, Fault], ...] = (
    *product((PROBE, REAP), (*_PROBE_FAULTS, *_READ_FAULTS)),
    *product((RECOVER,), (_COMMIT_FAULTS[0], *_READ_FAULTS, *_START_FAULTS[:2])),
    *product((TIME_OUT, REAP_ABANDONED, CANCEL), _STOP_FAULTS[:2]),
)
OUTAGE_TICK_COUNT = 12


def inject_fault(rng: Random, row: tuple[Task, Fault]) -> Fragment:
    """A task meets a fault. Its sender may then retry, and a person asks for another run."""
    task, fault = row
    yield from (*task.preparation, Step(task.trigger, (fault,)))
    # An acknowledged retry has to be recorded. Without one, a tick has to do the repair.
    if fault.op.startswith("store.") or rng.random() < 0.3:
        yield from task.retry
    yield from _generate_aftermath(rng)


def inject_outage(rng: Random, row: tuple[Task, Fault]) -> Fragment:
    """Every call of one operation fails, in a task and in the ticks that follow."""
    task, fault = row
    faults = (fault,) * (4 * OUTAGE_TICK_COUNT)
    yield from (*task.preparation, Step(task.trigger, faults))
    yield Step(NEXT_TICK, faults, repeat=OUTAGE_TICK_COUNT)
    yield from _generate_aftermath(rng)


def _generate_aftermath(rng: Random) -> Fragment:
    """Expose a process that was not stopped, a stale cache, and a tick that no longer comes."""
    yield from (NEXT_TICK, actions.DeliverAbandonedCalls(), COMMENT, EndRun(), EndRun(), NEXT_TICK)
    if rng.random() < 0.2:
        yield actions.Restart()


# The states in which a tick can find an issue's run. Each takes one step, and no time.
_RUN_STATES = (
    Step(actions.PostComment(by_agent=True)),
    Step(EndRun()),
    Step(EndRun("die")),
    Step(CancelRun(), (Fault("fail", "run.stop"),)),
    Step(EndRun("yield"), (Fault("delay", "run.start"),)),
)
MIXED_STATE_ROWS = tuple(permutations(_RUN_STATES, 3))


def tick_mixed_issues(rng: Random, steps: tuple[Step, ...]) -> Fragment:
    """A tick finds one issue in the state of each of `steps`. A second tick also meets a fault.

    A scheduler that confuses the issues of one tick may do so for only one order of their states.
    """
    for index in range(1, len(steps)):
        yield Step(actions.CreateIssue(assignee=index), issue=index)
    yield from (replace(step, issue=index) for index, step in enumerate(steps))
    yield from (NEXT_TICK, actions.ReleaseDelayedCall())
    yield from (replace(step, issue=index) for index, step in enumerate(steps))
    fault = rng.choice((*_PROBE_FAULTS, *_STOP_FAULTS[:2], *_START_FAULTS[:2], _COMMIT_FAULTS[0]))
    yield Step(NEXT_TICK, (replace(fault, skip=rng.choice((0, 0, 1))),))


def _cross_races(
    tasks: Iterable[Task], delays: Iterable[Fault], events: Iterable[Items]
) -> list[tuple[Task, Fault, Items]]:
    return list(product(tasks, delays, events))


def _build_events(*event_actions: Action) -> tuple[Items, ...]:
    return tuple((action,) for action in event_actions)


_BEFORE_TRANSACTION = (Fault("delay", "store.begin"),)
_AFTER_READ = (Fault("delay-reply", "store.get"),)
_AFTER_COMMIT = (Fault("delay-reply", "store.commit"),)
_GATES = _build_events(
    actions.PauseIssue(),
    actions.OpenIssueWait("approval"),
    actions.ConfigureAgent(invokable=False),
    actions.ConfigureAgent(budget=0),
    actions.MoveIssue("done"),
    actions.AssignIssue(None),
)
_RIVALS = _build_events(NEXT_TICK, COMMENT, CancelRun())
_WAKING_INPUTS = (COMMENT, actions.MoveIssue("todo"), actions.AssignIssue())
_RESULTS = _build_events(*states.RESULTS)

RACE_ROWS: tuple[tuple[Task, Fault, Items], ...] = (
    *_cross_races((RECOVER, REAP, PROMOTE), _BEFORE_TRANSACTION, (*_GATES, *_RIVALS)),
    *_cross_races((EXPIRE, BOOT), _BEFORE_TRANSACTION, (*_GATES[::4], *_RIVALS)),
    *_cross_races((RECOVER, REAP), _AFTER_READ, (*_GATES[::2], *_RIVALS)),
    *_cross_races((RECOVER,), _BEFORE_TRANSACTION, ((COMMENT, *each) for each in _RESULTS)),
    *_cross_races((REAP,), _BEFORE_TRANSACTION, [(CancelRun(), COMMENT)]),
    *_cross_races((PROBE,), [Fault("delay", "run.alive")], (*_RESULTS, *_RIVALS, *_GATES[::4])),
    *_cross_races((PROBE,), [Fault("delay", "run.alive")], [(CancelRun(), COMMENT)]),
    *_cross_races((TIME_OUT, REAP), [Fault("delay", "run.stop")], (*_RIVALS, *_GATES[::4])),
    *_cross_races((TIME_OUT, FINISH_CANCEL), [Fault("delay", "run.stop")], _RESULTS[:2]),
    *_cross_races(
        (CANCEL,),
        _build_faults("run.stop", "delay", "delay-reply"),
        (*_RIVALS, *_RESULTS[:3], (NEXT_TICK, COMMENT), (COMMENT, *_RESULTS[1])),
    ),
    *_cross_races((CANCEL,), _BEFORE_TRANSACTION, (*_RESULTS[:3], (EndRun("die"), NEXT_TICK))),
    *_cross_races(
        (YIELD, RECOVER),
        (Fault("delay", "run.start"), *_AFTER_COMMIT),
        (*_RIVALS, (CancelRun(), COMMENT), (NEXT_TICK, NEXT_TICK), (actions.Restart(),)),
    ),
    *_cross_races((YIELD,), [Fault("delay-reply", "run.start")], (*_RESULTS[:2], *_RIVALS)),
    *_cross_races(
        (YIELD, CLAIM, FAIL),
        _BEFORE_TRANSACTION,
        (*_GATES[:2], (actions.MoveIssue("cancelled"),), *_RIVALS, YIELD.retry),
    ),
    *_cross_races((WAKE,), (*_BEFORE_TRANSACTION, *_AFTER_COMMIT), (WAKE.retry, *_RIVALS[:2])),
    # A tick that writes back what it scanned undoes a command.
    *_cross_races(
        (RECOVER, REAP, PROMOTE, EXPIRE),
        _AFTER_READ,
        _build_events(*(task.trigger for task in _SIMPLE_COMMANDS[1:-1])),
    ),
    # Each input that can start a run finds an idle issue, on which a rival then starts one.
    *_cross_races(
        (Task(states.STRANDED, action) for action in _WAKING_INPUTS),
        (*_BEFORE_TRANSACTION, *_AFTER_READ),
        _RIVALS[:2],
    ),
    # A scheduler that writes outside a transaction loses one of two updates here.
    *_cross_races(
        (*_SIMPLE_COMMANDS, WAKE, CANCEL, CLAIM),
        [Fault("delay-reply", "store.")],
        [(actions.OpenIssueWait("blocker"),)],
    ),
)


ERROR_PATH_ROWS = tuple(product((RECOVER, YIELD, WAKE, *_SIMPLE_COMMANDS[:2]), _COMMIT_FAULTS[:2]))


def race_error_path(rng: Random, row: tuple[Task, Fault]) -> Fragment:
    """A task's commit meets a fault, and a command overtakes whatever the task does about that."""
    task, fault = row
    yield from task.preparation
    for skip in rng.sample((1, 2), 2):  # The task has made one or two calls before its commit.
        yield Step(task.trigger, (fault, Fault("delay", "store.", skip)))
        yield from (actions.OpenIssueWait("blocker"), actions.ReleaseDelayedCall())
        yield actions.ResolveWait()


def interleave_events(rng: Random, row: tuple[Task, Fault, Items]) -> Fragment:
    """Suspend a task at one of its port calls, and let other events happen before it continues."""
    task, delay, events = row
    if rng.random() < 0.15:
        yield actions.StartSecondProcess()
    yield from (*task.preparation, Step(task.trigger, (delay,)))
    yield from (each if isinstance(each, Step) else Step(each, second=True) for each in events)
    # The timestamps in the records then show what was decided after the events.
    yield from (states.ONE_MILLISECOND, actions.ReleaseDelayedCall())
    yield from (actions.DeliverAbandonedCalls(), NEXT_TICK, COMMENT)
