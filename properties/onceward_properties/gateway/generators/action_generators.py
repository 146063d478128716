"""Random setups, faults, actions and steps."""

from collections.abc import Sequence
from functools import cache
from random import Random
from typing import get_args, get_type_hints

from onceward_properties.gateway import actions
from onceward_properties.gateway.actions import INDEXES, Action, Setup, Step
from onceward_properties.simulator.actions import Fault, FaultKind

# The kind "unknown" affects only reads of the agent runtime, on which no gateway rule depends.
FAULT_KINDS: tuple[FaultKind, ...] = tuple(
    kind for kind in get_args(FaultKind) if kind != "unknown"
)
# The prefixes by which a fault selects its call, each with how many matching calls it may skip.
_MAX_SKIP_BY_OPERATION = {
    "": 13,
    "route.": 2,
    "route.control": 0,
    "bridge.": 2,
    "bridge.control": 0,
    "bridge.status": 0,
    "location.owner": 0,
    "gateway.vouch": 0,
    "store.": 2,
    "job.": 2,
    "session.": 2,
    "form.": 2,
}
# The values that a field of an action can take, by the field's type.
_VALUES_BY_TYPE: dict[object, tuple[object, ...]] = {
    bool: (False, True),
    # As seconds, these lie on both sides of a proof's lifetime (30) and its grace period (35).
    int: (0, 1, 20, 33, 36, 90),
    type(None): (None,),
}
_ACTION_WEIGHTS: dict[type, int] = dict.fromkeys(get_args(Action), 1) | {
    actions.SubmitControl: 5,
    actions.ReleaseMessage: 5,
    actions.RunLivenessPhase: 0,
}


def generate_setup(rng: Random) -> Setup:
    """Return a setup in which each option is enabled independently."""
    return Setup(
        device_first=rng.random() < 0.4,
        equal_ids=rng.random() < 0.4,
        small_table=rng.random() < 0.3,
        few_records=rng.random() < 0.5,
        open_answers=rng.random() < 0.5,
    )


def generate_fault(rng: Random, kinds: Sequence[FaultKind] = FAULT_KINDS) -> Fault:
    """Return a fault of one of `kinds`, at a random call."""
    operation, max_skip = rng.choice(tuple(_MAX_SKIP_BY_OPERATION.items()))
    return Fault(rng.choice(kinds), operation, rng.randint(0, max_skip))


def generate_action(rng: Random, action_type: type) -> Action:
    """Return an action of `action_type`, with each field drawn from the values of its type."""
    action: Action = action_type(*map(rng.choice, _get_field_values(action_type)))
    if isinstance(action, actions.ShiftClock):
        return actions.ShiftClock(action.side, action.seconds * rng.choice((1, -1)))
    return action


def generate_step(rng: Random) -> Step:
    """Return any step but the liveness phase, with no fault."""
    [action_type] = rng.choices(tuple(_ACTION_WEIGHTS), tuple(_ACTION_WEIGHTS.values()))
    [schedule_index] = rng.choices(INDEXES, (3, 1))
    return Step(generate_action(rng, action_type), (), rng.choice(INDEXES), schedule_index)


@cache
def _get_field_values(action_type: type) -> list[tuple[object, ...]]:
    return [_get_values(hint) for hint in get_type_hints(action_type).values()]


def _get_values(hint: object) -> tuple[object, ...]:
    """Return the values of `hint`: a plain type, a union, a `Literal`, or a `Literal`'s member."""
    if isinstance(hint, str):
        return (hint,)
    if hint in _VALUES_BY_TYPE:
        return _VALUES_BY_TYPE[hint]
    return tuple(value for member in get_args(hint) for value in _get_values(member))
