"""Scenarios that cross the contract's real limits, and the page sizes that code tends to assume.

Most scenarios lower the limits in order to reach them quickly. That says nothing about an
implementation whose limits are constants, or one that reads only the first page of a list.
"""

from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from typing import Literal, get_args

from msgspec.structs import replace

from onceward_properties.recurring import actions as a
from onceward_properties.recurring.actions import Scenario, Step
from onceward_properties.recurring.environment import FEW_CONTROL_RECORDS, FEW_RETIRED_REQUESTS
from onceward_properties.recurring.generators import action_generators as generators
from onceward_properties.recurring.generators import fragments
from onceward_properties.recurring.generators.action_generators import (
    CHECK,
    DELIVER_INBOX,
    LEFTOVER_WORK,
    LONG_WAIT,
    NEXT_DUE,
    ONE_WAKE,
    PAUSE,
    PROOF_EXPIRY_MS,
    READ_WITH_PROOF,
    REVIVE,
    RUN_NOW,
    SHORT_WAIT,
    STOP,
    Item,
    add_fault,
    build_step,
)
from onceward_properties.recurring.generators.preparations import (
    UNCERTAIN_REQUESTS,
    ItemGenerator,
    join_parts,
    leave_active,
    leave_finished,
    leave_shell,
    leave_unrecorded,
    leave_unsent,
    leave_waiting,
)
from onceward_properties.recurring.generators.setups import (
    MULTIBYTE_TEXT_SAMPLE,
    PREFIX_SCHEDULE_IDS,
    generate_setup,
)
from onceward_spec.recurring.lockstep import Limits
from onceward_spec.zones import HOUR_MS

type ScenarioGenerator = Callable[[Random], Scenario]

_LIMITS = Limits()
_BOTH_SCHEDULES: tuple[Literal[0, 1], ...] = (0, 1)
_REPEATED_FAILURE_COUNT = 12
_RETIRE_REQUEST = (
    a.SendControl("pause", lost=True),
    a.WaitForChange(PROOF_EXPIRY_MS),
    READ_WITH_PROOF,
)
_KEEP_PENDING = (NEXT_DUE, DELIVER_INBOX, a.ChangeFamily("enqueue"))  # An inbox survives restarts.
_COMPLETE_PASSAGE = (a.FinishWork("completed"), LONG_WAIT)


def _fill_history(rng: Random) -> Iterator[Item]:
    """Two schedules each archive more passages than a history holds."""
    for _ in range(_LIMITS.history + 3):
        yield from (generators.generate_post(rng), NEXT_DUE)
        for schedule in _BOTH_SCHEDULES:
            yield Step(generators.generate_finish(rng), schedule=schedule)
        yield from (SHORT_WAIT, SHORT_WAIT)
        for schedule in _BOTH_SCHEDULES:
            if rng.random() < 0.15:  # The revisions of the two schedules drift apart.
                yield from (Step(control, schedule=schedule) for control in (PAUSE, REVIVE))


def _run_manually_past_history(rng: Random) -> Iterator[Item]:
    """Manual passages evict today's result from the history, and today must not become new."""
    yield from (NEXT_DUE, *_COMPLETE_PASSAGE)
    for _ in range(_LIMITS.history + 1):
        yield from (RUN_NOW, a.FinishWork("completed"), SHORT_WAIT)
    yield from (a.RetryRequest(_LIMITS.history), rng.choice((a.Restart(), PAUSE)), REVIVE)


def _keep_unresolved_record(rng: Random) -> Iterator[Item]:
    yield from fragments.overflow_control_records(rng, pair_count=_LIMITS.controls // 2 + 1)


def _evict_around_record(
    leave_request: ItemGenerator, filler: tuple[Item, ...], rng: Random
) -> Iterator[Item]:
    """The `filler` controls overflow the table behind a request, which then resolves and goes."""
    yield from leave_request(rng)
    filler_count = sum(isinstance(item, a.SendControl) for item in filler) * FEW_CONTROL_RECORDS
    yield from filler * FEW_CONTROL_RECORDS
    yield from (a.ReadAllStatuses(), a.RetryRequest(filler_count), a.SetOutage(), REVIVE)
    yield from (SHORT_WAIT, *fragments.RETURN_TO_IDLE)
    for control in (PAUSE, REVIVE):
        yield from (control, a.ReadAllStatuses())
    yield from (a.Restart(), a.ReadAllStatuses())


def _keep_records_for_long(_: Random) -> Iterator[Item]:
    """Records and retired requests outlast a year, a rollback, an archive, a restart and Stop."""
    yield from (RUN_NOW, *_COMPLETE_PASSAGE, PAUSE, a.SendControl("play", lost=True))
    yield from (a.ShiftClock(-HOUR_MS), READ_WITH_PROOF, a.ShiftClock(2 * HOUR_MS))
    yield from (READ_WITH_PROOF, LONG_WAIT, a.SuspendUntilDue(skip_days=400), LONG_WAIT)
    yield from (a.SendControl("run-now", lost=True), a.ShiftClock(HOUR_MS), READ_WITH_PROOF)
    for event in (a.RetryRequest(1), REVIVE, *_COMPLETE_PASSAGE, a.Restart(), STOP):
        yield from (event, a.ReadAllStatuses())
    yield from map(a.RetryRequest, range(8))


def _fill_control_records(limit: int, _: Random) -> Iterator[Item]:
    """Every request is read, and both ends of the table are retried, at each count near `limit`."""
    for control_count in range(2, limit + 3):  # The first control was Play.
        yield REVIVE if control_count % 2 else PAUSE
        if control_count >= limit - 1:
            yield a.ReadAllStatuses()
            yield from map(a.RetryRequest, (0, limit - 2, limit - 1, limit))


def _fill_retired_requests(extra_count: int, rng: Random) -> Iterator[Item]:
    """Retire `extra_count` more requests than fit, and then read and send each of them."""
    request_count = FEW_RETIRED_REQUESTS + extra_count
    for _ in range(request_count):
        yield from (a.SendControl("pause", lost=True), a.WaitForChange(PROOF_EXPIRY_MS))
        yield from [READ_WITH_PROOF] * rng.choice((1, 3))
    yield a.ReadAllStatuses()
    yield a.ShiftClock(-PROOF_EXPIRY_MS * request_count)
    for offset in range(request_count):  # Newest first, because the oldest may be forgotten.
        yield a.RetryRequest(offset, old_proof=rng.random() < 0.5)


def _retire_many_requests(_: Random) -> Iterator[Item]:
    """Retire more requests than any smaller bound holds, and send the oldest again."""
    request_count = 270
    yield from [a.SendControl("pause", lost=True)] * request_count
    yield from (a.WaitForChange(PROOF_EXPIRY_MS), a.ReadAllStatuses(proofs=True))
    yield from map(a.RetryRequest, (request_count - 1, request_count - 2))


def _create_many_schedules(_: Random) -> Iterator[Item]:
    """Every boundary input is sent, and then more schedules than a cache holds are in use."""
    yield from (NEXT_DUE, DELIVER_INBOX)
    valid_inputs: list[a.BoundaryInput] = ["title-1"] * 270
    for boundary in (*get_args(a.BoundaryInput), *valid_inputs):
        yield from (a.SendBoundaryInput(boundary), a.ReadSnapshot(boundary=True))
    yield from _COMPLETE_PASSAGE


def _leave_one_member_busy(
    size: int, nested: bool, position: int, work: a.FamilyChange | None
) -> Iterator[Item]:
    """In a family of `size` sessions, only the one at `position` has `work` left, or else a turn.

    That session alone also decides the outcome: its turn fails, or a restart cuts it.
    """
    yield from (NEXT_DUE, DELIVER_INBOX)
    later_count = size - position - 1
    yield from (a.GrowFamily(count, nested) for count in (position, later_count) if count)
    if later_count:
        yield a.EndTurn(session_index=2 if position else 1)
    if position:
        yield a.EndTurn()
    yield from (a.CallTool("report"), a.CallTool("inspect"))
    if work:
        yield from (a.ChangeFamily(work), a.EndTurn(ending="failed"), ONE_WAKE, a.FinishWork())
    else:
        yield from (ONE_WAKE, a.Restart(), REVIVE)
    yield SHORT_WAIT


def _vary_busy_member(size: int, nested: bool, work_count: int, rng: Random) -> Iterator[Item]:
    """Put `work_count` kinds of work at the start, in the middle and at the end of a family."""
    works = [work for work in LEFTOVER_WORK if work != "spawn" or size < _LIMITS.family]
    for position in (0, 1, size // 2, size - 1):
        for work in rng.sample((None, *works), work_count):
            yield from _leave_one_member_busy(size, nested, position, work)


def _repeat_failure(
    prepare: ItemGenerator, attempt: tuple[Item, ...], rng: Random
) -> Iterator[Item]:
    """One failure recurs past the end of any backoff table, and again after a recovery."""
    for failure_count in (_REPEATED_FAILURE_COUNT, 2):
        yield from prepare(rng)
        yield from attempt * failure_count
        yield from (a.SetOutage(), ONE_WAKE, ONE_WAKE, ONE_WAKE)
        yield from (a.SetOutage("store-reads"), ONE_WAKE, a.SetOutage(), ONE_WAKE)
        yield from fragments.RETURN_TO_IDLE


def _overflow_family(_: Random) -> Iterator[Item]:
    yield from (NEXT_DUE, DELIVER_INBOX, a.ChangeFamily("overflow"), a.FinishWork("completed"))
    yield from (LONG_WAIT, LONG_WAIT)


def _send_many_hints(_: Random) -> Iterator[Item]:
    """Many turns end at once, again and again. No hint may leave a wake or a timer of its own."""
    yield from (NEXT_DUE, DELIVER_INBOX)
    for turn_count in (30, *[1] * 30):
        for _index in range(turn_count):
            yield from (a.ChangeFamily("spawn"), a.EndTurn(1))
        yield a.WaitForChange(7_000)
    yield from (LONG_WAIT, *_COMPLETE_PASSAGE, LONG_WAIT)


def _post_bursts(rng: Random) -> Iterator[Item]:
    for count in (12, 300, 1000):
        yield a.PostMessage(rng.choice(("chat-a", "chat-b")), count=count)
        yield from (NEXT_DUE, generators.generate_finish(rng), LONG_WAIT)


def _fill_start_input(rng: Random) -> Iterator[Item]:
    """One large message fits. Then both watches have more than fits, and then one can never fit."""
    yield from (a.PostMessage(size="large"), NEXT_DUE, *_COMPLETE_PASSAGE)
    yield from (a.PostMessage(each, "large", count=3) for each in ("chat-a", "chat-b"))
    yield from (NEXT_DUE, *_COMPLETE_PASSAGE, a.PostMessage()) * 3
    yield from (NEXT_DUE, *_COMPLETE_PASSAGE) * 2
    yield a.PostMessage(rng.choice(("chat-a", "chat-b")), "oversize")
    yield from (NEXT_DUE, *_COMPLETE_PASSAGE) * 4


def _fill_start_input_with_multibyte_text(_: Random) -> Iterator[Item]:
    """The unprocessed text grows past the limit in bytes, and only later in characters."""
    for count in (1, 2, 1, 1):
        yield from (a.PostMessage(size="large", count=count), NEXT_DUE, *_COMPLETE_PASSAGE)


def _fill_journal(_: Random) -> Iterator[Item]:
    """A final report is preceded and followed by more interim reports than a journal must keep."""
    yield from (NEXT_DUE, DELIVER_INBOX, a.AttachMission())
    for caller in ("passage", "coordinator"):
        yield from (*[a.CallTool("report", caller)] * 52, a.CallTool("inspect", caller))
    yield from (a.SubmitReport(), *[a.SubmitReport(final=False)] * 60)
    yield from (a.FinishWork(), LONG_WAIT)


def _run_many_turns(rng: Random) -> Iterator[Item]:
    """The start message, and a failed turn, are followed by many more messages and turns."""
    lost_reply = add_fault(NEXT_DUE, "lose-reply", "session.prompt")
    yield from (rng.choice((lost_reply, NEXT_DUE)), DELIVER_INBOX)
    for turn_index in range(130):
        ending = a.EndTurn(ending="succeeded" if turn_index else "failed", hint_lost=True)
        yield from (a.ChangeFamily("enqueue"), ending, DELIVER_INBOX)
    yield from (a.FinishWork(), LONG_WAIT)


def _stay_pending_for_long(prepare: ItemGenerator, rng: Random) -> Iterator[Item]:
    """A passage cannot proceed for many wakes, and then for a year. No timeout may end it."""
    yield from prepare(rng)
    yield from (ONE_WAKE,) * 26
    yield from (a.SuspendUntilDue(skip_days=400), ONE_WAKE, a.SetOutage(), LONG_WAIT)


def _build_scenario(
    fragment: fragments.Fragment, rng: Random, few_records: bool = False
) -> Scenario:
    has_two_schedules = fragment is _fill_history
    setup = replace(
        generate_setup(rng, has_two_schedules),
        watches=("chat-a", "chat-b"),
        small_limits=False,
        few_records=few_records,
    )
    if fragment is _send_many_hints:
        setup = replace(setup, no_hints=False)
    if fragment is _fill_start_input_with_multibyte_text:
        setup = replace(setup, text_sample=MULTIBYTE_TEXT_SAMPLE)
    steps = [Step(a.CreateSchedule()), Step(REVIVE)]
    if has_two_schedules:
        setup = replace(setup, schedule_ids=rng.choice(PREFIX_SCHEDULE_IDS))
        steps += [replace(step, schedule=1) for step in steps]
    return Scenario(setup, (*steps, *map(build_step, fragment(rng))))


# For each thing that can keep failing: the state in which it does, and one attempt.
_REPEATED_FAILURES: tuple[tuple[ItemGenerator, tuple[Item, ...]], ...] = (
    (lambda _: (), (a.SetOutage("store-reads"), ONE_WAKE)),
    (leave_active, (a.SetOutage("store-reads"), ONE_WAKE)),
    (leave_finished, (add_fault(ONE_WAKE, "fail", "store.put"),)),
    # The first failure cannot be stored either.
    (
        join_parts(a.SetOutage("store-reads"), add_fault(ONE_WAKE, "fail", "store.put")),
        (ONE_WAKE,),
    ),
    (leave_finished, (a.SetOutage("runtime"), ONE_WAKE)),
    (leave_unsent, (a.SetOutage("runtime"), ONE_WAKE)),
    (leave_unsent, (add_fault(ONE_WAKE, "fail", "session.prompt"),)),
    (leave_unrecorded, (add_fault(ONE_WAKE, "unknown", "session."),)),
    (leave_shell, (add_fault(ONE_WAKE, "unknown", "session."),)),
    (leave_unsent, (a.Restart(), add_fault(REVIVE, "fail", "session.prompt"))),
    (UNCERTAIN_REQUESTS["a partial Pause"], (add_fault(a.RetryRequest(), "fail", "session."),)),
)
_BLOCKED_PASSAGES: tuple[ItemGenerator, ...] = (
    *(partial(leave_waiting, (work,)) for work in LEFTOVER_WORK),
    *(
        join_parts(prepare, a.SetOutage("runtime"))
        for prepare in (leave_unsent, leave_unrecorded, leave_shell)
    ),
)
# Each fragment, and how many scenarios of it a default check runs.
_FRAGMENT_COUNTS: dict[fragments.Fragment, int] = {
    _fill_history: 2,
    _run_manually_past_history: 1,
    _keep_unresolved_record: 1,
    _keep_records_for_long: 1,
    _retire_many_requests: 1,
    _create_many_schedules: 1,
    partial(_fill_control_records, _LIMITS.controls): 1,
    partial(_vary_busy_member, 270, False, 6): 1,
    partial(_vary_busy_member, 20, True, 2): 1,
    lambda _: _leave_one_member_busy(270, True, 269, "shell"): 1,
    _send_many_hints: 1,
    partial(_vary_busy_member, 1100, False, 2): 1,
    partial(_vary_busy_member, _LIMITS.family, False, 1): 1,
    _overflow_family: 1,
    _post_bursts: 3,
    _fill_start_input: 2,
    _fill_start_input_with_multibyte_text: 1,
    _fill_journal: 1,
    _run_many_turns: 2,
    **{partial(_stay_pending_for_long, prepare): 1 for prepare in _BLOCKED_PASSAGES},
    **{partial(_repeat_failure, *failure): 1 for failure in _REPEATED_FAILURES},
}
# How a request is left without a final result, and the controls that then fill the table.
_EVICTION_ROWS: tuple[tuple[ItemGenerator, tuple[Item, ...]], ...] = (
    (join_parts(a.SetOutage("runtime"), RUN_NOW), (PAUSE, REVIVE)),
    (
        join_parts(*_KEEP_PENDING, add_fault(PAUSE, "fail", "session.interrupt")),
        (a.Restart(), CHECK),
    ),
    (
        join_parts(*_KEEP_PENDING, add_fault(STOP, "fail", "session.interrupt")),
        (a.Restart(), CHECK),
    ),
    (join_parts(*_RETIRE_REQUEST), (PAUSE, REVIVE)),
)
# These lower the limits on records, since it would take too long to retire 4,096 requests.
_FRAGMENTS_WITH_FEW_RECORDS: tuple[fragments.Fragment, ...] = (
    partial(_fill_control_records, FEW_CONTROL_RECORDS),
    *(partial(_fill_retired_requests, extra_count) for extra_count in (0, 1, 2)),
    *(partial(_evict_around_record, *row) for row in _EVICTION_ROWS),
)
LARGE_COUNT_GENERATORS: tuple[ScenarioGenerator, ...] = (
    *(
        partial(_build_scenario, fragment)
        for fragment, count in _FRAGMENT_COUNTS.items()
        for _ in range(count)
    ),
    *(partial(_build_scenario, each, few_records=True) for each in _FRAGMENTS_WITH_FEW_RECORDS),
)
