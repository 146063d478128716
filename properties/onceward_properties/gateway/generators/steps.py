"""The actions and step builders from which the gateway's scenario fragments are written.

A fault selects a call by a prefix of its name. "route." is a call from a client to the gateway,
"bridge." one from the gateway to the service, and "location." the gateway's read of an owner.
"form." is a call about a form, and "store.", "job." and "session." are the service's port calls.
"""

from collections.abc import Iterator
from random import Random
from typing import get_args

from onceward_properties.gateway import actions
from onceward_properties.gateway.actions import Action, PairIndex, Step
from onceward_properties.simulator.actions import Fault, FaultKind
from onceward_spec.recurring.commands import ControlAction

# A bare action is performed by user 0 on schedule 0, and may be given a random fault.
type Fragment = Iterator[Action | Step]

START = actions.SubmitControl("revive")  # Whichever of Play, Resume and Check is available.
PAUSE = actions.SubmitControl("pause")
STOP = actions.SubmitControl("stop")
RUN_NOW = actions.SubmitControl("run-now")
RESEND = actions.ResendRequest()
REFRESH = actions.RefreshClient()
RELEASE = actions.ReleaseMessage()  # The oldest delayed message continues.
EXPIRE_PROOFS = actions.AdvanceClocks()  # Enough time passes for a lost request to be retired.
BEGIN_DELETION = actions.PostDelete()
CANCEL_DELETION = actions.PostDelete(cancel=True)
REMOVE_OWNER = actions.ChangeOwner("disowned")
RESTORE_OWNER = actions.ChangeOwner("back")
RESTART_GATEWAY = actions.RestartSide("gateway")
RESTART_SERVICE = actions.RestartSide("service")


def with_fault(action: Action, kind: FaultKind, operation: str, client: PairIndex = 0) -> Step:
    """Return the step in which user `client` does `action`, with a fault of `kind`.

    The fault is injected into the first call whose name starts with `operation`.
    """
    return Step(action, (Fault(kind, operation),), client)


def by_second_user(action: Action) -> Step:
    """Return the step in which user 1 does `action`."""
    return Step(action, client=1)


def with_unknown_outcome(rng: Random, action: Action, client: PairIndex = 0) -> Step:
    """Return a step in which the control `action` gets no reply. The status reads may fail too."""
    kinds: tuple[FaultKind, ...] = ("fail", "lose-reply", "time-out", "time-out")
    faults = [Fault(rng.choice(kinds), "bridge.control")]
    if rng.random() < 0.5:
        faults += Fault("fail", "bridge.status"), Fault("fail", "route.status")
    return Step(action, tuple(faults), client)


def choose_item(rng: Random, *items: Action | Step) -> Action | Step:
    """Return one of `items`. An item that is listed twice is twice as likely."""
    return rng.choice(items)


def generate_control(rng: Random) -> actions.SubmitControl:
    """Return a control, most often one that is available on a schedule with nothing pending."""
    any_control = actions.SubmitControl(rng.choice(get_args(ControlAction)))
    return rng.choice((START, START, PAUSE, RUN_NOW, any_control))
