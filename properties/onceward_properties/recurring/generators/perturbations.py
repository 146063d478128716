"""Everything that can happen at one port call: faults, and events that race with the call.

An event is placed at a call by delaying the call, performing the event's steps, and releasing it.
"""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from onceward_properties.recurring import actions as a
from onceward_properties.recurring.actions import Action, Fault, FaultKind, Step
from onceward_properties.recurring.generators import action_generators as generators
from onceward_properties.recurring.generators.action_generators import (
    CHECK,
    DELIVER_INBOX,
    LONG_WAIT,
    NEXT_DUE,
    ONE_WAKE,
    PAUSE,
    PROOF_EXPIRY_MS,
    REVIVE,
    RUN_NOW,
    SHORT_WAIT,
    STOP,
    Item,
)
from onceward_properties.recurring.generators.operations import Concern
from onceward_properties.recurring.generators.preparations import ItemGenerator

FAMILY_READS = ("session.status", "session.list")
_RUNTIME_WRITES = ("session.create", "session.prompt", "session.interrupt")
_STORE_WRITES = ("store.put", "store.delete", "store.commit")
_WRITES = (*_RUNTIME_WRITES, *_STORE_WRITES, "job.start", "job.cancel")
_FEW_SECONDS = a.WaitForChange(5_000)  # Longer than the debounce of a hint.


class CallPosition(NamedTuple):
    """The call at `call_index` of a step, which follows `occurrence` others with its `name`."""

    call_index: int
    name: str
    occurrence: int


class Perturbation(NamedTuple):
    """Up to two faults. If the fault is a delay, `generate_event` gives what happens meanwhile."""

    fault_kinds: tuple[FaultKind, ...]
    generate_event: ItemGenerator | None = None
    concerns: Concern = Concern.DOCUMENT
    # It is swept over the calls whose names start with one of these. At any other call it would
    # have no effect, or the same effect as at a neighbouring call or as another perturbation.
    call_prefixes: tuple[str, ...] = ("",)
    feature: str | None = None  # Without this feature, it is the same as another perturbation.

    def build_step(self, action: Action, call: CallPosition, gap: int = 0) -> Step:
        """Put the first fault at `call` of `action`, and a second one `gap` calls after it."""
        first_kind, *other_kinds = self.fault_kinds
        later_faults = (Fault(kind, "", call.call_index + gap) for kind in other_kinds)
        return Step(action, (Fault(first_kind, call.name, call.occurrence), *later_faults))

    def generate_remainder(self, rng: Random) -> list[Item]:
        """Return the items that follow the faulted step: the event, and the call's release."""
        return [*self.generate_event(rng), a.ReleaseCall()] if self.generate_event else []


def _race_with(*events: Sequence[Item]) -> Perturbation:
    """Return the perturbation in which one of `events` happens just before a call."""
    return Perturbation(("delay",), lambda rng: rng.choice(events))


def _race_with_agents(*events: Sequence[Item]) -> Perturbation:
    """The agents change nothing but sessions, so their events commute with every other call."""
    return _race_with(*events)._replace(concerns=Concern.FAMILY, call_prefixes=("session.",))


def _race_with_deadline(concerns: Concern, *event: Item) -> Perturbation:
    """Return the perturbation in which `event` precedes a reply, and nothing else follows soon."""
    return Perturbation(("delay-reply",), lambda _: (*event, a.ReleaseCall(), SHORT_WAIT), concerns)


def _set_clock_or_start_outage(rng: Random) -> list[Item]:
    return [rng.choice((generators.generate_clock_shift, generators.generate_outage))(rng)]


def _expire_proof(rng: Random) -> list[Item]:
    """Let the proof expire, or also have its request retired, or also set the clock back."""
    retirement: list[Item] = [a.WaitForChange(PROOF_EXPIRY_MS), a.ReadRequestStatus(proof=True)]
    rollback: list[Item] = [*retirement, a.ShiftClock(-PROOF_EXPIRY_MS)]
    expiry: list[Item] = [a.WaitForChange(30_001)]
    return rng.choice((expiry, retirement, rollback))


def _change_watch(rng: Random) -> list[Item]:
    return [generators.generate_post(rng) if rng.random() < 0.8 else a.DeleteConversation()]


def _send_any_command(rng: Random) -> list[Item]:
    generator = rng.choice(
        (
            generators.generate_control,
            generators.generate_edit,
            generators.generate_report,
            generators.generate_tool_call,
        )
    )
    return [a.ReadSnapshot(), generator(rng)]


# Work moves through a family in a fixed order. Background work ends and its result reaches an
# inbox. The inbox is delivered, which starts a turn. The turn ends, and may leave new work behind.
# A step that does not apply is skipped, so each list moves any family the same number of stages.
_RESULT_ARRIVES = (
    a.ChangeFamily("shell-result"),
    a.ChangeFamily("answer"),
    a.EndTurn(notifies_parent=True),
)
_TURN_STARTS = (*_RESULT_ARRIVES, DELIVER_INBOX)
# The delayed task outlives its Job. The restart then shows what it has left in the store.
_REPLACE_JOB = (
    *(a.SetOutage(), a.ReadSnapshot(), PAUSE, a.ReadSnapshot(), a.SendControl("resume")),
    *(a.ReleaseCall(), ONE_WAKE, a.Restart()),
)
_SECOND_PROCESS_CONTROLS = [
    (a.SendControl(action, second_process=True),) for action in ("pause", "run-now", "resume")
]


def _send_control_or_move_work(rng: Random) -> Sequence[Item]:
    events: tuple[Sequence[Item], ...] = (
        (PAUSE,),
        (STOP,),
        (REVIVE,),
        (a.RetryRequest(),),
        _TURN_STARTS,
    )
    return [a.ReadSnapshot(), *rng.choice(events)]


PERTURBATIONS: dict[str, Perturbation] = {
    # Every kind of fault. A crash before a write leaves the same state as one after the last write.
    "crash": Perturbation(("crash-after",), call_prefixes=_WRITES),
    "failure": Perturbation(("fail",), None, Concern.DOCUMENT | Concern.FAMILY | Concern.ERRORS),
    "lost reply": Perturbation(("lose-reply",), None, Concern.DOCUMENT | Concern.ERRORS, _WRITES),
    "timeout": Perturbation(("time-out",), call_prefixes=_RUNTIME_WRITES),
    "unknown": Perturbation(("unknown",), None, Concern.FAMILY, FAMILY_READS),
    # A second fault or an event, in the code that handles the first
    "two failures": Perturbation(("fail", "fail")),
    "two lost replies": Perturbation(("lose-reply", "lose-reply"), call_prefixes=_WRITES),
    "failure and crash": Perturbation(("fail", "crash-after")),
    "failure and race": Perturbation(("fail", "delay"), _send_control_or_move_work),
    # A task that waits for concurrent calls gives up at the first error, with the write still open.
    "slow write and failure": Perturbation(
        ("delay", "fail"), lambda _: (a.ReadSnapshot(), PAUSE), call_prefixes=_STORE_WRITES
    ),
    # The agents
    "report arrives": _race_with((a.CallTool("report", "coordinator"),))._replace(
        concerns=Concern.JOURNAL, feature="tools"
    ),
    "result arrives": _race_with_agents(_RESULT_ARRIVES),
    "turn starts": _race_with_agents(_TURN_STARTS),
    "turn fails": _race_with_agents((*_TURN_STARTS, a.EndTurn(ending="failed"))),
    "turn completes": _race_with_agents(
        (*_TURN_STARTS, a.FinishWork("completed")),
        (*_TURN_STARTS, a.FinishWork("completed"), a.ChangeFamily("prune")),
    ),
    "turn leaves a child": _race_with_agents((*_TURN_STARTS, a.ChangeFamily("spawn"), a.EndTurn())),
    "turn leaves a shell or a question": _race_with_agents(
        (*_TURN_STARTS, a.ChangeFamily("shell"), a.EndTurn()),
        (*_TURN_STARTS, a.ChangeFamily("form"), a.EndTurn()),
    ),
    "turn starts, and a read fails": _race_with_agents(
        *(
            (*_TURN_STARTS, generators.add_fault(a.ReleaseCall(), kind, "session.status"))
            for kind in ("fail", "unknown")
        )
    ),
    "hint arrives": _race_with_deadline(Concern.HINTS, a.FinishWork()),
    "debounce ends": _race_with_deadline(Concern.HINTS, a.FinishWork(), _FEW_SECONDS),
    # The user
    "Pause or Stop": _race_with((PAUSE,), (a.ReadSnapshot(), PAUSE), (a.ReadSnapshot(), STOP)),
    "Pause and Resume": _race_with(_REPLACE_JOB),
    "Run now or Resume": _race_with((RUN_NOW,), (a.ReadSnapshot(), RUN_NOW), (REVIVE,)),
    "any command": Perturbation(("delay-reply",), _send_any_command),
    "control in a second process": _race_with(*_SECOND_PROCESS_CONTROLS)._replace(
        feature="transactions"
    ),
    # What either says about the first attempt must hold even if that attempt then fails.
    "retry or status read": _race_with(
        *(
            (query, *ending)
            for query in (a.RetryRequest(), a.ReadRequestStatus())
            for ending in ((), (generators.add_fault(a.ReleaseCall(), "fail", ""),))
        )
    )._replace(concerns=Concern.REQUEST),
    "another schedule starts": _race_with((Step(RUN_NOW, schedule=1),))._replace(
        concerns=Concern.NEIGHBOUR
    ),
    # The environment
    "proof expires": Perturbation(
        ("delay",), _expire_proof, Concern.REQUEST, ("store.",), feature="proofs"
    ),
    "day becomes due": _race_with_deadline(Concern.DUE_INSTANT, _FEW_SECONDS),
    "another wake": _race_with((NEXT_DUE,), (ONE_WAKE,)),
    "clock change or outage": Perturbation(("delay",), _set_clock_or_start_outage),
    "watched conversation changes": Perturbation(
        ("delay",), _change_watch, Concern.INPUT, feature="watches"
    ),
}

# What users and the environment do after a disturbance, before anything has been repaired.
_AFTERMATHS: tuple[Sequence[Item], ...] = (
    (a.RetryRequest(),),
    (a.RetryRequest(), a.ReadRequestStatus()),
    (ONE_WAKE,),
    (SHORT_WAIT,),
    (REVIVE,),
    (a.Restart(), REVIVE),
    (a.Restart(), a.RetryRequest()),
    (PAUSE,),
    (PAUSE, CHECK),
    (a.RetryRequest(altered=True),),
    (a.FinishWork("completed"), LONG_WAIT),
    (DELIVER_INBOX, a.ChangeFamily("prune")),
    (a.DeliverAbandonedCalls(),),
    (a.PostMessage(),),
    (a.SendControl("pause", "stale"), a.SendControl("pause", "future")),
)


def generate_aftermath(rng: Random) -> list[Item]:
    """Return a few items to follow a perturbed operation, which let a latent error show."""
    items: list[Item] = [a.ReadRequestStatus()] if rng.random() < 0.4 else []
    for aftermath in rng.sample(_AFTERMATHS, rng.randrange(3)):
        items += aftermath
    if rng.random() < 0.03:
        items += (STOP, LONG_WAIT)
    if rng.random() < 0.25:
        items.append(NEXT_DUE)
    return items
