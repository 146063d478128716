"""Scenario fragments in which a control's outcome is unknown, or two controls race.

Each function takes a random generator and yields the steps of one fragment. Its docstring describes
what happens in those steps. A fragment sets up one situation that independent random steps seldom
reach, and then varies what happens in it. The constants, such as `START` and `RELEASE`, are defined
in `steps.py`.
"""

from random import Random

from onceward_properties.gateway import actions
from onceward_properties.gateway.actions import Step
from onceward_properties.gateway.generators.action_generators import generate_action, generate_fault
from onceward_properties.gateway.generators.steps import (
    BEGIN_DELETION,
    CANCEL_DELETION,
    EXPIRE_PROOFS,
    PAUSE,
    REFRESH,
    RELEASE,
    REMOVE_OWNER,
    RESEND,
    RESTART_GATEWAY,
    RESTART_SERVICE,
    RESTORE_OWNER,
    RUN_NOW,
    START,
    STOP,
    Fragment,
    by_second_user,
    choose_item,
    generate_control,
    with_fault,
    with_unknown_outcome,
)
from onceward_properties.simulator.actions import Fault, FaultKind

_LOSS_KINDS: tuple[FaultKind, ...] = ("fail", "time-out", "lose-reply")
_DELAY_KINDS: tuple[FaultKind, ...] = ("delay", "delay-reply")


def lose_control_on_bridge(rng: Random) -> Fragment:
    """A control gets no reply from the service, and other things happen before it can arrive."""
    yield with_unknown_outcome(rng, generate_control(rng))
    for _ in range(rng.randint(1, 4)):
        yield choose_item(
            rng,
            *(EXPIRE_PROOFS, REFRESH) * 2,
            actions.AdvanceClocks(20),
            RESEND,
            PAUSE,
            by_second_user(START),
            by_second_user(PAUSE),
            BEGIN_DELETION,
            actions.SendMalformed("own-proof"),
            actions.CloseClient(),
            RESTART_GATEWAY,
            actions.ShiftClock("gateway", 33),
        )
    yield from (RELEASE, REFRESH, CANCEL_DELETION)


def lose_control_before_dispatch(rng: Random) -> Fragment:
    """A control fails before the gateway sends it to the service, and the user resends it."""
    operation = rng.choice(("route.", "route.", "location.owner"))
    yield with_fault(generate_control(rng), rng.choice(_LOSS_KINDS), operation)
    yield choose_item(
        rng, REFRESH, START, actions.Disconnect(), actions.RevokeLogin(), RESTART_GATEWAY
    )
    yield from (RESEND, actions.Reconnect(), actions.LogIn(), RELEASE, REFRESH)


def refuse_resend_of_applied_control(rng: Random) -> Fragment:
    """The first attempt is applied without anybody learning so, and the second is refused."""
    kinds: tuple[FaultKind, ...] = ("crash-after", "lose-reply")
    failed_reads = (Fault("fail", op) for op in ("bridge.status", "route.status", "route.snapshot"))
    yield Step(START, (Fault(rng.choice(kinds), "bridge.control"), *failed_reads))
    yield choose_item(rng, RESTART_GATEWAY, EXPIRE_PROOFS)
    yield choose_item(rng, actions.Disconnect(), REMOVE_OWNER, actions.RevokeLogin())
    yield from (RESEND, actions.Reconnect(), RESTORE_OWNER, actions.LogIn(), REFRESH)


def duplicate_refused_attempt(rng: Random) -> Fragment:
    """A control is refused, and its duplicate arrives after the cause of the refusal has gone."""
    remote_outage = (
        by_second_user(actions.RevokeLogin("disconnect")),
        actions.LogIn(reconnect_only=True),
    )
    causes: tuple[tuple[actions.Action | Step, actions.Action], ...] = (
        (actions.Disconnect(), actions.Reconnect()),
        remote_outage,
        remote_outage,
        (REMOVE_OWNER, RESTORE_OWNER),
        (BEGIN_DELETION, CANCEL_DELETION),
    )
    cause, remedy = rng.choice(causes)
    duplicated = with_fault(START, "duplicate", "route.", client=1)
    yield from (by_second_user(REFRESH), cause, duplicated, remedy, RELEASE)


def duplicate_accepted_attempt(rng: Random) -> Fragment:
    """A control is duplicated on either network, and the copy arrives after later controls."""
    yield with_fault(generate_control(rng), "duplicate", rng.choice(("route.", "bridge.control")))
    for _ in range(rng.randint(1, 3)):
        yield choose_item(rng, START, PAUSE, PAUSE, actions.FinishPassageWork(), RESTART_GATEWAY)
    yield RELEASE


def deliver_resend_after_rejection(rng: Random) -> Fragment:
    """A resend arrives after its request was rejected, and after the service has forgotten that."""
    yield with_fault(START, "fail", "bridge.control")
    yield from (with_fault(RESEND, "time-out", "route."), EXPIRE_PROOFS, REFRESH)
    yield choose_item(rng, RESTART_SERVICE, RESTART_SERVICE, actions.ShiftClock("service", -36))
    yield RELEASE


def deliver_rejection_after_resend(rng: Random) -> Fragment:
    """A rejection is in transit while its sender restarts and a resend of the request applies."""
    delayed_read = rng.choice(("bridge.status", "route.status"))
    yield from (with_fault(START, "fail", "bridge.control"), EXPIRE_PROOFS)
    yield with_fault(REFRESH, "crash-after", "bridge.status")
    yield from (with_fault(REFRESH, "delay-reply", delayed_read), RESTART_SERVICE)
    if delayed_read == "route.status":
        yield RESTART_GATEWAY
    yield Step(RESEND, (Fault("lose-reply", "route.control"), Fault("fail", "route.status")))
    yield RELEASE


def supersede_unknown_start(rng: Random) -> Fragment:
    """The outcome of a start stays unknown, and one or two controls try to supersede it."""
    unknown_play = with_fault(START, "lose-reply", "job.start")
    yield by_second_user(REFRESH)
    yield rng.choice((unknown_play, unknown_play, with_fault(RUN_NOW, "lose-reply", "session.")))
    yield choose_item(
        rng, REFRESH, by_second_user(START), actions.SendMalformed("retry-of-a-start")
    )
    if rng.random() < 0.3:
        change_owner = actions.ChangeOwner("checkout")
        yield choose_item(
            rng, actions.Reconnect(), change_owner, actions.CloseClient(), RESTART_SERVICE
        )
    second = rng.choice((PAUSE, PAUSE, START, STOP))
    uncertain = with_unknown_outcome(rng, second)
    yield choose_item(rng, second, uncertain, uncertain, with_fault(second, "fail", "location."))
    yield choose_item(rng, EXPIRE_PROOFS, EXPIRE_PROOFS, RESEND)
    yield by_second_user(REFRESH)
    third = rng.choice((PAUSE, START, RUN_NOW))
    delayed = with_fault(third, "delay", "location.", client=1)
    yield rng.choice((by_second_user(third), delayed, with_unknown_outcome(rng, third, client=1)))
    yield from (REFRESH, RELEASE, RESTORE_OWNER)


def reject_superseding_control(rng: Random) -> Fragment:
    """A control that supersedes an unknown start is lost, and is later rejected."""
    yield with_fault(START, "lose-reply", "job.start")
    yield with_fault(rng.choice((PAUSE, STOP)), "fail", "bridge.control")
    yield from (EXPIRE_PROOFS, REFRESH)


def supersede_start_after_owner_change(rng: Random) -> Fragment:
    """The Location's owner changes between an unknown start and the control that supersedes it."""
    yield with_fault(START, "lose-reply", "job.start")
    yield from (generate_action(rng, actions.ChangeOwner), PAUSE, RESTORE_OWNER)


def retry_partial_stop(rng: Random) -> Fragment:
    """A Pause or Stop is partial, and is retried after other things have happened."""
    yield from (START, with_fault(rng.choice((PAUSE, PAUSE, STOP)), "fail", "job."))
    for _ in range(rng.choice((0, 1, 2, 2, 3))):
        change_owner = generate_action(rng, actions.ChangeOwner)
        yield choose_item(
            rng,
            *(actions.Reconnect(), change_owner, by_second_user(RESEND)) * 2,
            actions.Reconnect("open"),
            RESTART_GATEWAY,
            RESTART_SERVICE,
            BEGIN_DELETION,
            by_second_user(START),
            actions.CloseClient(),
            with_fault(RESEND, "delay", rng.choice(("location.", "bridge.control")), client=1),
        )
    faulty_retries = (
        Step(RESEND, (generate_fault(rng),)),
        with_fault(RESEND, "fail", "bridge.status"),
    )
    yield choose_item(rng, RESEND, RESEND, *faulty_retries)
    yield from (RELEASE, RESTORE_OWNER, CANCEL_DELETION, RESEND)


def race_two_retries_of_partial_pause(rng: Random) -> Fragment:
    """While a Pause is partial, one user sends a start, and then both users retry the Pause."""
    yield from (START, with_fault(PAUSE, "fail", "job."))
    yield from (by_second_user(REFRESH), by_second_user(START))
    yield from (with_fault(RESEND, "delay", "location.", client=1), RESEND, RELEASE)


def interleave_two_controls(rng: Random) -> Fragment:
    """The controls of two users advance one message at a time, in a random order."""
    delay = (Fault(rng.choice(_DELAY_KINDS)),)
    yield from (REFRESH, by_second_user(REFRESH))
    yield from (Step(generate_control(rng), delay), Step(generate_control(rng), delay, client=1))
    for _ in range(rng.randint(3, 13)):
        yield Step(actions.ReleaseMessage(rng.randrange(2)), delay)
    yield from (choose_item(rng, BEGIN_DELETION, REFRESH), RELEASE, RELEASE, CANCEL_DELETION)


def change_environment_during_control(rng: Random) -> Fragment:
    """One call of a control is delayed, and the environment changes before it continues."""
    operation = rng.choice((*("location.owner", "bridge.control") * 2, "store."))
    yield with_fault(generate_control(rng), rng.choice(_DELAY_KINDS), operation)
    yield choose_item(
        rng,
        *(generate_action(rng, actions.RevokeLogin),) * 3,
        *(EXPIRE_PROOFS,) * 2,
        actions.Reconnect(),
        BEGIN_DELETION,
        RESEND,
        by_second_user(PAUSE),
    )
    yield from (RELEASE, actions.LogIn(), CANCEL_DELETION)


def read_status_after_owner_change(rng: Random) -> Fragment:
    """The status of a lost control is read on a new connection, after the owner has changed."""
    yield from (with_unknown_outcome(rng, START), actions.Reconnect())
    yield from (generate_action(rng, actions.ChangeOwner), EXPIRE_PROOFS, REFRESH, RESTORE_OWNER)


def deliver_stale_snapshot(rng: Random) -> Fragment:
    """An old snapshot reaches the client after a newer one."""
    yield from (with_fault(REFRESH, "delay-reply", "route.snapshot"), START, RELEASE, PAUSE)


def control_second_schedule(rng: Random) -> Fragment:
    """Controls go to a second schedule while the first holds a permit, which may fill the table."""
    faults = (generate_fault(rng),) if rng.random() < 0.3 else ()
    yield Step(actions.PostCreate(), faults, schedule=1)
    yield from (with_unknown_outcome(rng, START), Step(START, schedule=1), EXPIRE_PROOFS)
    yield from (Step(REFRESH, schedule=1), Step(generate_control(rng), schedule=1))


def evict_held_request(rng: Random) -> Fragment:
    """The record of a request is evicted while its client still holds it."""
    yield Step(START, (Fault("crash-after", "bridge.control"), Fault("fail", "route.status")))
    yield by_second_user(REFRESH)
    yield from (by_second_user(PAUSE), by_second_user(START)) * 3
    yield choose_item(rng, REFRESH, RESEND)
