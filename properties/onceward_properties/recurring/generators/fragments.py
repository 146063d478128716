"""Scenario fragments: short sequences of steps, each about one subject of the contract.

A fragment only makes a situation likely. Whether the implementation handles it correctly is for
the monitors to say. Steps that need a feature are skipped for an implementation without it.
"""

from collections.abc import Callable, Iterator
from random import Random

from onceward_properties.recurring import actions as a
from onceward_properties.recurring.actions import Fault, Step
from onceward_properties.recurring.generators import action_generators as generators
from onceward_properties.recurring.generators import preparations
from onceward_properties.recurring.generators.action_generators import (
    CONTROL_ACTIONS,
    DELIVER_INBOX,
    LONG_WAIT,
    NEXT_DUE,
    PAUSE,
    PROOF_EXPIRY_MS,
    READ_WITH_PROOF,
    REVIVE,
    RUN_NOW,
    SHORT_WAIT,
    STOP,
    Item,
)
from onceward_properties.recurring.generators.sweeps import generate_random_round
from onceward_spec.zones import MINUTE_MS

type Fragment = Callable[[Random], Iterator[Item]]

RETURN_TO_IDLE = (a.FinishWork("completed"), SHORT_WAIT, REVIVE)
_DELAY_NEXT_CALL = (Fault("delay"),)


def send_controls(rng: Random) -> Iterator[Item]:
    """Any controls in any state, with retries, status reads, restarts and due days between them."""
    for _ in range(rng.randrange(1, 5)):
        control = rng.choice((generators.generate_control(rng), PAUSE, REVIVE, RUN_NOW))
        yield Step(control, (generators.generate_fault(rng),)) if rng.random() < 0.2 else control
        retry, status_read = generators.generate_retry(rng), generators.generate_status_read(rng)
        yield rng.choice((retry, retry, status_read, a.Restart(), NEXT_DUE, a.ReleaseCall()))


def stay_halted(rng: Random) -> Iterator[Item]:
    """Time passes while the schedule is paused, stopped or interrupted."""
    yield rng.choice((PAUSE, PAUSE, STOP, generators.generate_restart(rng)))
    suspend = generators.generate_suspend(rng)
    for _ in range(rng.randrange(1, 4)):
        yield rng.choice((a.RetryRequest(), NEXT_DUE, suspend, a.Restart(), LONG_WAIT, RUN_NOW))
    yield rng.choice((REVIVE, REVIVE, a.SendControl("check"), a.RetryRequest(1)))
    if rng.random() < 0.5:
        yield from (generators.generate_finish(rng), LONG_WAIT)


def shift_clock(rng: Random) -> Iterator[Item]:
    """The wall clock is set, the scheduler notices, and sometimes the clock is corrected."""
    yield from rng.choice(((), RETURN_TO_IDLE, (*RETURN_TO_IDLE, NEXT_DUE)))
    shift = generators.generate_clock_shift(rng)
    yield shift
    yield from rng.choice(((LONG_WAIT,), (a.SuspendUntilDue(),), (a.Restart(), REVIVE), (RUN_NOW,)))
    yield from (generators.generate_finish(rng), LONG_WAIT)
    if rng.random() < 0.5:
        yield from (a.ShiftClock(-shift.ms), LONG_WAIT)


def endure_outage(rng: Random) -> Iterator[Item]:
    """An outage lasts for up to six wakes."""
    if rng.random() < 0.3:
        yield from (*RETURN_TO_IDLE, *preparations.leave_uncertain_request(rng))
    yield generators.generate_outage(rng)
    if rng.random() < 0.6:
        yield rng.choice((NEXT_DUE, NEXT_DUE, a.FinishWork(), RUN_NOW))
    yield from (LONG_WAIT,) * rng.choice((1, 2, 2, 3, 6))
    yield from (a.SetOutage(), a.ReadRequestStatus(), LONG_WAIT)


def interleave_tasks(rng: Random) -> Iterator[Item]:
    """Two or three tasks start together, and advance one port call at a time in any order."""
    if rng.random() < 0.5:
        yield from RETURN_TO_IDLE
    for _ in range(rng.choice((2, 3))):
        control = a.SendControl(rng.choice(CONTROL_ACTIONS), second_process=rng.random() < 0.4)
        tasks = (SHORT_WAIT, NEXT_DUE, NEXT_DUE, a.RetryRequest(), control, control, control)
        yield Step(rng.choice(tasks), _DELAY_NEXT_CALL)
        yield from _advance_calls(rng, rng.randrange(3))
    yield from _advance_calls(rng, rng.randrange(4, 24))
    yield from (a.ReleaseCall(),) * 4


def _advance_calls(rng: Random, call_count: int) -> Iterator[Item]:
    for _ in range(call_count):
        yield Step(a.ReleaseCall(rng.randrange(3)), _DELAY_NEXT_CALL)


def run_second_process(rng: Random) -> Iterator[Item]:
    """A second process starts a Job of its own, so that both wake for the next day."""
    yield from RETURN_TO_IDLE
    yield a.SendControl(rng.choice(("resume", "resume", "run-now")), second_process=True)
    yield from generate_random_round(rng)


def perturb_operation(rng: Random) -> Iterator[Item]:
    """One round of a sweep, in a schedule that other fragments have disturbed too."""
    yield from (*RETURN_TO_IDLE, *generate_random_round(rng))


def lose_requests(rng: Random) -> Iterator[Item]:
    """Requests are lost, their status is read as their proofs age, and then they arrive."""
    yield from RETURN_TO_IDLE
    request_count = rng.choice((1, 1, 2, 3))
    for _ in range(request_count):
        yield a.SendControl(rng.choice(("pause", "stop", "run-now", "resume")), lost=True)
        yield a.WaitForChange(rng.choices((29_000, 34_999, PROOF_EXPIRY_MS), weights=(1, 1, 4))[0])
        yield READ_WITH_PROOF
    clock_rollback = a.ShiftClock(-PROOF_EXPIRY_MS * request_count)
    meanwhile: list[Item] = [
        clock_rollback,
        clock_rollback,
        a.ReadRequestStatus(),
        a.Restart(),
        NEXT_DUE,
    ]
    yield from rng.sample(meanwhile, rng.randrange(3))
    for offset in rng.sample(range(request_count), request_count):
        second_process, old_proof = rng.random() < 0.15, rng.random() < 0.5
        yield a.RetryRequest(offset, second_process=second_process, old_proof=old_proof)
        yield a.ReadRequestStatus(offset)


def overflow_control_records(rng: Random, pair_count: int = 4) -> Iterator[Item]:
    """Send `pair_count` pairs of Pause and Resume, sometimes while a control is unresolved."""
    yield from RETURN_TO_IDLE
    if rng.random() < 0.4:
        yield from (a.SetOutage("runtime"), RUN_NOW)
    yield from (PAUSE, REVIVE) * pair_count
    yield from (a.ReadAllStatuses(), a.RetryRequest(rng.randrange(2 * pair_count)))
    yield from (a.SetOutage(), SHORT_WAIT, *RETURN_TO_IDLE, PAUSE)
    yield from (
        a.WaitForChange(PROOF_EXPIRY_MS),
        a.ReadAllStatuses(proofs=rng.random() < 0.6),
        REVIVE,
    )
    # A passage raises the revision and evicts no record, so a full table can still reject this.
    yield from (a.SendControl("pause", lost=True), NEXT_DUE, a.ReadRequestStatus())


def call_tools(rng: Random) -> Iterator[Item]:
    """Sessions of every kind call tools during a passage, and then read their journals."""
    yield from (*RETURN_TO_IDLE, NEXT_DUE, DELIVER_INBOX)
    new_sessions: list[Item] = [a.ChangeFamily("spawn"), a.AttachMission(), a.AttachMission()]
    yield from rng.sample(new_sessions, 2)
    for _ in range(rng.randrange(2, 8)):
        yield generators.generate_tool_call(rng)
    if rng.random() < 0.4:
        yield a.CallTool("report", "former", variant=rng.randrange(2))
    yield from (a.CallTool("inspect"), a.CallTool("inspect", "coordinator"))
    yield from (generators.generate_finish(rng), SHORT_WAIT)


def edit_settings(rng: Random) -> Iterator[Item]:
    """A setting is edited and later edited again, with messages and perhaps a passage between."""
    edit = generators.generate_edit(rng)
    yield from (*RETURN_TO_IDLE, edit, generators.generate_post(rng))
    yield from rng.choice(((), (RUN_NOW, *RETURN_TO_IDLE), (LONG_WAIT,)))
    yield a.EditSchedule(toggle=edit.toggle)


def send_extreme_input(rng: Random) -> Iterator[Item]:
    """A schedule at a limit, messages that do not fit in a start input, or a deleted watch."""
    yield generators.generate_boundary_input(rng)
    yield rng.choice(
        (
            a.PostMessage(size="large", count=2),
            a.PostMessage(size="large", count=2),
            a.PostMessage(size="large"),
            a.PostMessage(size="oversize"),
            a.DeleteConversation(),
        )
    )


def run_agent_work(rng: Random) -> Iterator[Item]:
    """The family grows, its turns end in any order, and the scheduler sees it with work left."""
    work_generators: list[generators.ActionGenerator] = [
        lambda rng: generators.generate_family_change(rng, ("spawn",)),
        lambda rng: generators.generate_family_change(rng, ("shell", "enqueue")),
        lambda rng: generators.generate_family_change(rng, ("form", "permission")),
        lambda rng: generators.generate_family_change(rng, ("spawn", "prune")),
        lambda rng: a.GrowFamily(rng.randrange(1, 8), nested=rng.random() < 0.5),
        lambda _: a.DelegateTask(),
        generators.generate_post,
        generators.generate_report,
    ]
    enabled_generators = rng.sample(work_generators, rng.choice((2, 3, 4, 6)))
    yield DELIVER_INBOX
    for _ in range(rng.randrange(1, 8)):
        yield rng.choice(enabled_generators)(rng)
    for _ in range(rng.randrange(1, 7)):
        yield generators.generate_turn_end(rng)
    yield from rng.choice(((), (a.WaitForChange(MINUTE_MS),), (LONG_WAIT,), (a.Restart(), REVIVE)))
    for _ in range(rng.randrange(3)):
        yield generators.generate_family_change(
            rng, ("deliver", "answer", "shell-exit", "shell-result")
        )


# Each fragment, with its relative frequency.
FRAGMENT_WEIGHTS: dict[Fragment, int] = {
    send_controls: 3,
    stay_halted: 3,
    shift_clock: 3,
    endure_outage: 3,
    interleave_tasks: 3,
    run_second_process: 1,
    perturb_operation: 3,
    lose_requests: 2,
    overflow_control_records: 2,
    call_tools: 2,
    edit_settings: 2,
    send_extreme_input: 2,
}
