"""Generators of single actions, faults and setups."""

from collections.abc import Callable, Sequence
from random import Random
from typing import get_args

from msgspec.structs import replace

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import Action, Step
from onceward_properties.simulator.actions import Fault, FaultKind
from onceward_properties.simulator.fault_generation import StepGenerators
from onceward_spec.continuation.records import ContinuationKind, Status
from onceward_spec.zones import HOUR_MS, MINUTE_MS

FAULT_KINDS: tuple[FaultKind, ...] = tuple(
    kind for kind in get_args(FaultKind) if kind != "duplicate"
)
CONTINUATION_KINDS: tuple[ContinuationKind, ...] = get_args(ContinuationKind)
_ID_STYLES: tuple[actions.IdStyle, ...] = get_args(actions.IdStyle)
RUN_OUTCOMES: tuple[actions.RunOutcome, ...] = get_args(actions.RunOutcome)
# A prefix of operation names, and roughly how many such calls one step makes.
_FAULT_POSITIONS = (
    ("", 9),
    ("", 9),
    ("store.begin", 3),
    ("store.commit", 3),
    ("store.commit", 3),
    ("run.", 2),
)


def generate_fault(rng: Random, kinds: Sequence[FaultKind] = FAULT_KINDS) -> Fault:
    """Return a fault of one of `kinds`. Early calls are likelier, as every step has those."""
    kind = rng.choice(kinds)
    operation, call_count = rng.choice(_FAULT_POSITIONS)
    if kind in ("unknown", "time-out"):
        operation, call_count = "run.", 2
    return Fault(kind, operation, int(call_count * rng.random() ** 1.5))


def generate_setup(rng: Random) -> actions.Setup:
    """Return a setup in which each option is at its default most of the time."""
    return actions.Setup(
        interval_ms=rng.choice((None,) * 6 + (1, 1_000, 9_000, 10_000, 45_000, 300_000)),
        disabled=rng.random() < 0.06,
        runs_survive=rng.random() < 0.3,
        newest_call_first=rng.random() < 0.3,
        enabled_value=rng.choice((None,) * 12 + ("true", "0", "no")),
        id_style=rng.choice(("plain", "plain", "plain", *_ID_STYLES)),
        text_style=rng.choice(("plain",) * 50 + ("special",) * 9 + ("long",)),
    )


def generate_create(rng: Random) -> actions.CreateIssue:
    """Return the creation of any kind of issue."""
    return actions.CreateIssue(
        risk=rng.choice(("low", "low", "governed")),
        backlog=rng.random() < 0.1,
        child=rng.random() < 0.5,
        assignee=rng.choice(("ada",) * 7 + ("bob", "bob", None)),
        under_first=rng.random() < 0.3,
    )


def generate_end(rng: Random) -> Action:
    """Return the end of a run with any outcome."""
    outcome = rng.choice((*RUN_OUTCOMES, "quiet", "done", "yield", "yield", "transient"))
    return vary_result(rng, actions.EndRun(outcome, comments=rng.random() < 0.1))


def vary_result(rng: Random, action: Action) -> Action:
    """Return `action` with any continuation kind and data, if it is the end of a run."""
    if not isinstance(action, actions.EndRun):
        return action
    data = rng.choice(("typical", *get_args(actions.ResultData)))
    return replace(action, kind=rng.choice(CONTINUATION_KINDS), data=data)


def generate_unfinished_end(rng: Random) -> actions.EndRun:
    """Return the end of a run that leaves work to do."""
    outcomes: tuple[actions.RunOutcome, ...] = (
        "quiet",
        "quiet",
        "yield",
        "transient",
        "die",
        "done-malformed",
    )
    return actions.EndRun(rng.choice(outcomes), rng.choice(CONTINUATION_KINDS))


def generate_open_wait(rng: Random) -> actions.OpenIssueWait:
    """Return the opening of any kind of wait."""
    return actions.OpenIssueWait(rng.choice(get_args(actions.WaitVariant)))


def generate_resolve(rng: Random) -> actions.ResolveWait:
    """Return the resolution of a wait. Most need no feature, so they apply to any scheduler."""
    return actions.ResolveWait(rng.choice((0, 0, 1, 2)), rng.random() < 0.2, rng.random() < 0.05)


def generate_move(rng: Random) -> actions.MoveIssue:
    """Return a move to any status."""
    return actions.MoveIssue(rng.choice((*get_args(Status), "todo", "in_progress")))


def generate_set_agent(rng: Random) -> actions.ConfigureAgent:
    """Return any change of an agent's settings."""
    budget = rng.choice((None, None, 0, 1, 2))
    return actions.ConfigureAgent(rng.choice(("ada", "ada", "bob")), rng.random() < 0.7, budget)


def generate_restart(rng: Random) -> actions.Restart:
    """Return a restart after no downtime, or after minutes or hours."""
    return actions.Restart(rng.choice((0, 0, 3 * MINUTE_MS, 2 * HOUR_MS)))


# What a person, an agent or the runtime can do while the scheduler is in the middle of a task.
EVENT_GENERATORS: tuple[Callable[[Random], Action], ...] = (
    lambda rng: actions.AssignIssue(rng.choice(("ada", "bob", "bob", None))),
    lambda rng: actions.PostComment(by_agent=rng.random() < 0.2),
    lambda rng: actions.RequestIssueWake(rng.random() < 0.4, rng.random() < 0.2),
    lambda rng: actions.PauseIssue(rng.random() < 0.5),
    lambda rng: actions.RecordProduct(again=rng.random() < 0.3),
    lambda rng: actions.ResendCreate(),
    lambda rng: actions.CancelRun(ended=rng.random() < 0.2),
    lambda rng: actions.ResendCommand(rng.choice(get_args(actions.RepeatableCommand))),
    lambda rng: actions.ResendResult(first=rng.random() < 0.3),
    lambda rng: actions.AdvanceTime(),
    generate_end,
    generate_end,
    generate_open_wait,
    generate_resolve,
    generate_move,
    generate_set_agent,
)
_ACTION_GENERATORS: tuple[Callable[[Random], Action], ...] = (
    *EVENT_GENERATORS,
    lambda rng: actions.AdvanceTime(rng.choice((0, 6_000))),
    lambda rng: actions.SkipTime(rng.choice((0, 0, 3 * MINUTE_MS, HOUR_MS))),
    lambda rng: actions.StartSecondProcess(),
    lambda rng: actions.ReleaseDelayedCall(rng.choice((0, 1))),
    lambda rng: actions.DeliverAbandonedCalls(),
    generate_create,
    generate_end,
    generate_end,
    generate_restart,
)


def generate_step(rng: Random) -> Step:
    """Return any action on one of three issues, with no fault."""
    action = rng.choice(_ACTION_GENERATORS)(rng)
    if rng.random() < 0.004:
        action = actions.SendBoundaryInputs(rng.choice(get_args(actions.BoundaryGroup)))
    return Step(action, issue=rng.choice((0, 0, 0, 0, 1, 1, 2)), second=rng.random() < 0.5)


STEP_GENERATORS = StepGenerators(
    Step, FAULT_KINDS, generate_fault, generate_step, Step(actions.ReleaseDelayedCall())
)
