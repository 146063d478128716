"""Scenario fragments: one for each situation that the contract describes.

Each fragment starts with a run running on the issue with index 0. It yields actions, to which the
scenario generator may add faults, or steps, which it keeps as they are.
"""

from collections.abc import Callable, Iterator
from random import Random
from typing import get_args

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import Action, EndRun, Step
from onceward_properties.continuation.generators.action_generators import (
    CONTINUATION_KINDS,
    generate_end,
    generate_open_wait,
    generate_resolve,
    generate_restart,
    generate_unfinished_end,
)
from onceward_properties.simulator.actions import Fault, FaultKind
from onceward_spec.zones import DAY_MS, HOUR_MS

type Fragment = Iterator[Action | Step]
type FragmentGenerator = Callable[[Random], Fragment]

NEXT_TICK = actions.AdvanceTime()
PAST_GRACE = actions.AdvanceTime(6_000)
SKIP_UNTIL_DUE = actions.SkipTime()
CREATE_CHILD = Step(actions.CreateIssue(child=True), issue=1)


def strand_issue(rng: Random) -> Fragment:
    """Runs end with nothing to follow them, so each tick has to recover the issue."""
    yield from (NEXT_TICK, EndRun(), NEXT_TICK, EndRun(), NEXT_TICK, EndRun("die"), NEXT_TICK)
    yield from (NEXT_TICK, SKIP_UNTIL_DUE)


def _repeat_outcome(outcome: actions.RunOutcome) -> FragmentGenerator:
    def repeat_outcome(rng: Random) -> Fragment:
        """Every run ends the same way, perhaps after activity that is no progress."""
        kind, has_comment = rng.choice(CONTINUATION_KINDS), rng.random() < 0.5
        yield from (actions.RecordProduct(),) * rng.choice((0, 0, 2, 3))
        yield EndRun(outcome, kind, has_comment, always=True, shows_product=rng.random() < 0.4)
        yield NEXT_TICK

    return repeat_outcome


def repeat_with_progress(rng: Random) -> Fragment:
    """Every run claims progress, and then fails."""
    yield EndRun(rng.choice(("transient", "fatal")), always=True, adds_product=True)


def yield_for_more(rng: Random) -> Fragment:
    """Runs yield with each kind of continuation, and a result and a key are then repeated."""
    for kind in rng.sample(CONTINUATION_KINDS, 2):
        yield from (EndRun("yield", kind), PAST_GRACE)
    yield from (actions.ResendResult(rng.random() < 0.5), EndRun("yield-same-key"), NEXT_TICK)


def fail_and_retry(rng: Random) -> Fragment:
    """Runs fail, and time passes in ticks, in a suspend or in downtime."""
    yield from (EndRun("transient"), EndRun("transient"), NEXT_TICK, SKIP_UNTIL_DUE, NEXT_TICK)
    for _ in range(rng.choice((1, 2))):
        yield EndRun(rng.choice(("transient", "transient", "fatal")))
        yield from rng.choice(
            ((actions.SkipTime(130_000), NEXT_TICK), (generate_restart(rng),), ())
        )


def exhaust_quota(rng: Random) -> Fragment:
    """A run fails for its provider's quota, and ticks pass before and after the reset."""
    yield EndRun(rng.choice(("quota-with-reset", "quota-with-far-reset")))
    yield from (NEXT_TICK, actions.SkipTime(rng.choice((HOUR_MS + 100_000, 2 * DAY_MS))))
    yield from (NEXT_TICK, SKIP_UNTIL_DUE, EndRun("quota"), NEXT_TICK, SKIP_UNTIL_DUE)


def claim_completion(rng: Random) -> Fragment:
    """A run claims completion. The issue is then reopened, and claimed again behind a gate."""
    yield from (EndRun("done"), NEXT_TICK, actions.ResendCreate(), actions.MoveIssue("todo"))
    for _ in range(rng.choice((1, 1, 2))):
        yield rng.choice((actions.OpenIssueWait("approval"), generate_open_wait(rng)))
    yield EndRun(rng.choice(("done", "done", "done-with-evidence", "done-malformed", "quiet")))
    yield from (NEXT_TICK, generate_resolve(rng), actions.ResendResult(), generate_end(rng))


def claim_with_evidence(rng: Random) -> Fragment:
    """A governed issue is claimed with another issue's work product, and then with its own."""
    yield from (actions.RecordProduct(), Step(actions.CreateIssue("governed"), issue=1))
    yield from (Step(EndRun("done-with-evidence"), issue=1), Step(actions.RecordProduct(), issue=1))
    yield from (Step(EndRun("done"), issue=1), Step(EndRun("done-with-evidence"), issue=1))


def ask_question(rng: Random) -> Fragment:
    """A run asks for approval, and a person answers, and later declines."""
    for declined in (False, True):
        yield from (actions.OpenIssueWait("approval"), EndRun(), NEXT_TICK)
        yield actions.ResolveWait(with_answer=True, declined=declined)
        yield from rng.choice(((), (EndRun("die"), NEXT_TICK)))


def review_by_agent(rng: Random) -> Fragment:
    """An issue goes to review, at a stage whose agent is later restricted."""
    yield from rng.choice(((), (), (actions.OpenIssueWait("stage"),)))
    yield from (actions.OpenIssueWait("agent-stage"), EndRun("done"), NEXT_TICK, NEXT_TICK)
    yield rng.choice(
        (actions.ConfigureAgent("bob", invokable=False), actions.ConfigureAgent("bob", budget=1))
    )
    yield from (
        EndRun(),
        NEXT_TICK,
        EndRun(),
        NEXT_TICK,
        SKIP_UNTIL_DUE,
        actions.ConfigureAgent("bob"),
    )
    yield from (NEXT_TICK, generate_end(rng), actions.ResolveWait(), actions.PostComment())


def _hold_back(close: Action, reopen: Action) -> FragmentGenerator:
    def hold_back(rng: Random) -> Fragment:
        """A gate closes, and holds back first a recovery and then other kinds of run."""
        yield from (close, EndRun(), NEXT_TICK, NEXT_TICK, reopen, NEXT_TICK)
        yield from (close, generate_unfinished_end(rng), NEXT_TICK, reopen, NEXT_TICK)

    return hold_back


def hold_back_throttled_run(rng: Random) -> Fragment:
    """A gate closes while a run waits for the throttle."""
    yield from (EndRun(), NEXT_TICK) * 3
    yield from (actions.PauseIssue(), SKIP_UNTIL_DUE, NEXT_TICK, actions.PauseIssue(False))
    yield from (NEXT_TICK, EndRun(), NEXT_TICK, NEXT_TICK)


def share_budget(rng: Random) -> Fragment:
    """Three issues of one agent need a run at the same time, and its budget is smaller."""
    end = rng.choice((EndRun(), EndRun("die")))
    yield Step(actions.CreateIssue(), issue=1, repeat=2)
    yield actions.ConfigureAgent(budget=rng.choice((1, 2)))
    yield from (Step(end, issue=index) for index in range(3))
    yield from (NEXT_TICK, EndRun(), NEXT_TICK)


def delegate_to_child(rng: Random) -> Fragment:
    """A run creates a child, and its issue waits until that is done."""
    yield from (CREATE_CHILD, rng.choice((EndRun("yield", "delegated_issue"), EndRun())), NEXT_TICK)
    yield from (Step(generate_unfinished_end(rng), issue=1), NEXT_TICK)
    yield from (Step(EndRun("done"), issue=1), NEXT_TICK, NEXT_TICK)


def control_tree(rng: Random) -> Fragment:
    """The root of a tree is paused and then cancelled, while its descendants have work."""
    depth = rng.choice((2, 2, 3))
    yield Step(actions.CreateIssue(child=True), issue=1, repeat=depth)
    yield from rng.choice(((), (), (Step(EndRun("done"), issue=1),), (EndRun("done"),)))
    yield from (actions.PauseIssue(), Step(EndRun(), issue=depth), NEXT_TICK, NEXT_TICK)
    yield from (actions.PauseIssue(False), NEXT_TICK, actions.MoveIssue("cancelled"), NEXT_TICK)


def cancel_run(rng: Random) -> Fragment:
    """An operator cancels a run, and later another in some other state."""
    yield from (actions.CancelRun(), NEXT_TICK, NEXT_TICK, actions.PostComment())
    yield from rng.choice(((), (actions.PostComment(),), (EndRun("transient"),) * 2))
    failed_stop = Step(actions.CancelRun(), (Fault("fail", "run.stop"),))
    yield rng.choice((actions.CancelRun(), failed_stop))
    yield from (rng.choice((NEXT_TICK, generate_restart(rng), generate_end(rng))), NEXT_TICK)


def comment_during_run(rng: Random) -> Fragment:
    """A person's wake arrives while a run is running or a retry is scheduled."""
    yield from rng.choice(((), (), (EndRun("transient"),) * 2))
    yield rng.choice((actions.PostComment(), actions.PostComment(), actions.AssignIssue()))
    yield from (rng.choice((EndRun("die"), generate_end(rng))), NEXT_TICK, NEXT_TICK, NEXT_TICK)


def comment_on_done_issue(rng: Random) -> Fragment:
    """A person comments on a done issue, and the runs for that comment are lost."""
    yield from (EndRun("done"), actions.PostComment())
    yield from (EndRun("die"), NEXT_TICK) * 4


def repeat_wake_key(rng: Random) -> Fragment:
    """A wake request is sent again, and its key is also used on another issue."""
    yield from (EndRun(), actions.RequestIssueWake(), EndRun(), actions.RequestIssueWake())
    yield from rng.choice(
        ((), (generate_restart(rng),), (actions.MoveIssue(), actions.MoveIssue("todo")))
    )
    yield from (
        EndRun(),
        actions.RequestIssueWake(same_key=True),
        actions.RequestIssueWake(first_key=True),
    )
    yield from (Step(actions.CreateIssue(), issue=1), *(Step(EndRun("yield"), issue=1),) * 3)


def restart_scheduler(rng: Random) -> Fragment:
    """The scheduler restarts with a run lost, or with work pending."""
    yield from (actions.Restart(), PAST_GRACE, generate_unfinished_end(rng))
    yield from (generate_restart(rng), PAST_GRACE)


def lose_result(rng: Random) -> Fragment:
    """The store fails during results, each of which is delivered again after the next tick."""
    kinds: tuple[FaultKind, ...] = ("fail", "crash-after", "lose-reply")
    fault = Fault(rng.choice(kinds), rng.choice(("", "store.commit")))
    failed_read, lost_commit = Fault("fail"), Fault("crash-after", "store.commit")
    steps = (
        Step(EndRun("done"), (failed_read,)),
        Step(EndRun("yield"), (lost_commit,)),
        Step(generate_end(rng), (fault,)),
    )
    for step in steps:
        yield from (step, NEXT_TICK, actions.ResendResult())


def lose_runtime_call(rng: Random) -> Fragment:
    """A liveness read gives no answer. Then a start is abandoned, and takes effect late."""
    yield Step(NEXT_TICK, (Fault(rng.choice(("unknown", "fail")), "run.alive"),))
    yield Step(EndRun("yield"), (Fault(rng.choice(("time-out", "crash-before")), "run.start"),))
    yield from (NEXT_TICK, actions.DeliverAbandonedCalls())


def fail_after_commit(rng: Random) -> Fragment:
    """Commands are recorded, and a call for the work that follows from them fails."""
    yield from (
        EndRun(),
        Step(actions.RequestIssueWake(), (Fault("fail", "run.start"),)),
        CREATE_CHILD,
    )
    yield from (Step(EndRun("done"), (Fault("fail", "store.begin", 1),), issue=1), NEXT_TICK)


def hang_run(rng: Random) -> Fragment:
    """A run outlasts the timeout."""
    yield from (NEXT_TICK, EndRun("hang"), NEXT_TICK)


def send_boundary_inputs(rng: Random) -> Fragment:
    """Commands are sent at and past every limit."""
    yield from map(actions.SendBoundaryInputs, get_args(actions.BoundaryGroup))


FRAGMENTS: tuple[FragmentGenerator, ...] = (
    strand_issue,
    _repeat_outcome("quiet"),
    _repeat_outcome("die"),
    _repeat_outcome("yield"),
    repeat_with_progress,
    yield_for_more,
    fail_and_retry,
    exhaust_quota,
    claim_completion,
    claim_with_evidence,
    ask_question,
    review_by_agent,
    _hold_back(actions.PauseIssue(), actions.PauseIssue(False)),
    _hold_back(actions.ConfigureAgent(invokable=False), actions.ConfigureAgent()),
    _hold_back(actions.ConfigureAgent(budget=0), actions.ConfigureAgent()),
    _hold_back(actions.OpenIssueWait("monitor"), SKIP_UNTIL_DUE),
    _hold_back(actions.OpenIssueWait("interaction"), actions.ResolveWait()),
    hold_back_throttled_run,
    share_budget,
    delegate_to_child,
    control_tree,
    cancel_run,
    comment_during_run,
    comment_on_done_issue,
    repeat_wake_key,
    restart_scheduler,
    lose_result,
    lose_runtime_call,
    fail_after_commit,
    hang_run,
)
