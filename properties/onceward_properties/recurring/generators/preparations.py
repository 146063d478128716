"""The steps that bring a schedule into each class of state. The details in a class are random.

Every preparation starts from a schedule that is running and has no pending passage.
"""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from onceward_properties.recurring import actions as a
from onceward_properties.recurring.actions import Step
from onceward_properties.recurring.generators import action_generators as generators
from onceward_properties.recurring.generators.action_generators import (
    DELIVER_INBOX,
    NEXT_DUE,
    PAUSE,
    REVIVE,
    RUN_NOW,
    STOP,
    Item,
    add_fault,
)

type ItemGenerator = Callable[[Random], Sequence[Item]]


def join_parts(*parts: Item | ItemGenerator) -> ItemGenerator:
    """Return a generator of the items in `parts`, each of which is an item or generates some."""
    return lambda rng: [
        item for part in parts for item in (part(rng) if callable(part) else [part])
    ]


# The phases of a passage


def start_passage(rng: Random) -> list[Item]:
    """Start a passage under the daily Job or under an observer. The last item is the trigger."""
    triggers: list[list[Item]] = [
        [NEXT_DUE],
        [RUN_NOW],
        [PAUSE, RUN_NOW],
        [a.Restart(), RUN_NOW],
    ]
    return [generators.generate_post(rng), *rng.choices(triggers, weights=(4, 2, 1, 1))[0]]


def _fail_start(rng: Random, kind: a.FaultKind, operation: str) -> list[Item]:
    *preparation, trigger = start_passage(rng)
    assert not isinstance(trigger, Step)
    return [*preparation, add_fault(trigger, kind, operation)]


def leave_unsent(rng: Random) -> list[Item]:
    """Start a passage whose start message has not reached the runtime, though it still may."""
    operation = rng.choice(("session.create", "session.prompt", "session.prompt"))
    return _fail_start(rng, rng.choice(("fail", "fail", "time-out")), operation)


def leave_unrecorded(rng: Random) -> list[Item]:
    """Start a passage whose start message the runtime has admitted, unknown to the scheduler."""
    return _fail_start(rng, "lose-reply", "session.prompt")


def leave_active(rng: Random) -> list[Item]:
    """Start a passage whose coordinator is in a turn."""
    return [*start_passage(rng), DELIVER_INBOX]


def leave_reported(rng: Random) -> list[Item]:
    """Start a passage whose coordinator has given its final report, and is still in a turn."""
    return [*leave_active(rng), a.SubmitReport()]


def leave_waiting(changes: Sequence[a.FamilyChange], rng: Random) -> list[Item]:
    """Start a passage in which all turns end but one of `changes` remains, at any depth."""
    depth = rng.choice((0, 1, 1, 2))
    items = leave_active(rng)
    if rng.random() < 0.4:
        items.append(a.SubmitReport())
    items += [a.ChangeFamily("spawn", index) for index in range(depth)]
    items.append(a.ChangeFamily(rng.choice(changes), depth))
    return items + [a.EndTurn()] * (depth + 1)


def leave_actor_active(rng: Random) -> list[Item]:
    """Start a passage in which only an independent actor is active, if the setup allows one."""
    return [*leave_active(rng), a.DelegateTask(), DELIVER_INBOX, a.EndTurn()]


def leave_finished(rng: Random) -> list[Item]:
    """Start a passage whose family has become quiescent."""
    children = [a.ChangeFamily("spawn")] * rng.randrange(2)
    return [*leave_active(rng), *children, generators.generate_finish(rng)]


def leave_pruned(rng: Random) -> list[Item]:
    """The runtime has dropped a start message whose admission the scheduler never recorded."""
    ending = [a.FinishWork()] * rng.randrange(2)
    return [*leave_unrecorded(rng), DELIVER_INBOX, *ending, a.ChangeFamily("prune")]


def leave_unadmitted(rng: Random) -> list[Item]:
    """Start a passage whose admission is not recorded, whether or not it happened."""
    return rng.choice((leave_unsent, leave_unrecorded))(rng)


def leave_admitted(rng: Random) -> list[Item]:
    """Start a passage whose admission is recorded."""
    return rng.choice((leave_active, leave_active, leave_finished, leave_shell))(rng)


def leave_pending(rng: Random) -> list[Item]:
    """Start a passage, and leave it in any phase."""
    return rng.choice((leave_unadmitted, leave_admitted))(rng)


leave_shell = partial(leave_waiting, ("shell",))


# The states of a schedule and of a request


def end_job(rng: Random) -> list[Item]:
    """End the daily Job, by a Pause or a restart."""
    return [rng.choice((PAUSE, a.Restart()))]


def miss_day(rng: Random) -> list[Item]:
    """Let a day become due, half of the time."""
    return [NEXT_DUE] * rng.randrange(2)


def _fail_control(
    prepare: ItemGenerator, control: a.SendControl, *faults: tuple[a.FaultKind, str]
) -> ItemGenerator:
    step = Step(control, tuple(a.Fault(kind, operation) for kind, operation in faults))
    return lambda rng: [*prepare(rng), step]


# Each way in which one effect of a control can be left in doubt.
UNCERTAIN_REQUESTS: dict[str, ItemGenerator] = {
    "a Job start whose reply is lost": _fail_control(end_job, REVIVE, ("lose-reply", "job.start")),
    "a Job start that cannot be read back": _fail_control(
        end_job, REVIVE, ("fail", "job.start"), ("fail", "job.read")
    ),
    "a Resume whose write loses its reply": _fail_control(
        end_job, REVIVE, ("lose-reply", "store.commit"), ("lose-reply", "store.put")
    ),
    "a Stop whose write loses its reply": _fail_control(
        leave_active, STOP, ("lose-reply", "store.commit"), ("lose-reply", "store.put")
    ),
    "a Run now whose write loses its reply": _fail_control(
        end_job, RUN_NOW, ("lose-reply", "store.commit"), ("lose-reply", "store.put")
    ),
    "an unadmitted Run now": _fail_control(lambda _: (), RUN_NOW, ("fail", "session.create")),
    "an unadmitted Run now with no Job": _fail_control(
        end_job, RUN_NOW, ("fail", "session.create")
    ),
    "a partial Pause": _fail_control(leave_active, PAUSE, ("fail", "session.interrupt")),
    "a partial Stop": _fail_control(leave_active, STOP, ("fail", "session.interrupt")),
}


def leave_uncertain_request(rng: Random) -> Sequence[Item]:
    """Send a control and leave one of its effects in doubt."""
    return rng.choice(list(UNCERTAIN_REQUESTS.values()))(rng)
