"""Sweeps: one perturbation at each port call of one operation in turn.

A sweep does not know which calls the implementation makes, so its first round runs the operation
undisturbed and records them. Each later round prepares the operation again, perturbs one of those
calls, and lets a few random steps follow.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from onceward_properties.recurring import actions
from onceward_properties.recurring.actions import Setup, Step
from onceward_properties.recurring.environment import Implementation
from onceward_properties.recurring.generators.action_generators import Item
from onceward_properties.recurring.generators.operations import OPERATIONS, Concern
from onceward_properties.recurring.generators.perturbations import (
    FAMILY_READS,
    PERTURBATIONS,
    CallPosition,
    generate_aftermath,
)
from onceward_properties.recurring.generators.rounds import Round, perform_items, run_rounds
from onceward_properties.recurring.generators.setups import generate_setup
from onceward_properties.recurring.simulation import RecurringSimulation
from onceward_properties.simulator.fault_injector import get_operation_name

MAX_SWEPT_CALLS = 200
MAX_SECOND_FAULT_GAP = 3
_FAMILY_CONCERNS = Concern.FAMILY | Concern.HINTS


class Sweep(NamedTuple):
    """The keys of an entry in `OPERATIONS` and of one in `PERTURBATIONS`."""

    operation: str
    perturbation: str

    @property
    def concerns(self) -> Concern:
        """What the operation depends on and the perturbation affects."""
        return OPERATIONS[self.operation].concerns & PERTURBATIONS[self.perturbation].concerns

    @property
    def is_basic(self) -> bool:
        """Whether it injects one error, which is where most bugs show."""
        return Concern.ERRORS in PERTURBATIONS[self.perturbation].concerns


SWEEPS = tuple(
    sweep
    for operation in OPERATIONS
    for perturbation in PERTURBATIONS
    if (sweep := Sweep(operation, perturbation)).concerns
)


def run_sweep(
    sweep: Sweep, rng: Random, implementation: Implementation
) -> Iterator[RecurringSimulation]:
    """Run every round of `sweep` on `implementation`, and yield each finished simulation."""
    features = {OPERATIONS[sweep.operation].feature, PERTURBATIONS[sweep.perturbation].feature}
    if features <= {None, *implementation.features}:
        setup = _generate_sweep_setup(sweep, rng)  # Another setup could lead to other calls.
        rounds = _SweepRounds(sweep, rng).generate_rounds()
        yield from run_rounds(rounds, lambda: setup, implementation)


def generate_random_round(rng: Random) -> list[Item]:
    """Return one round of any sweep, at a random call, to be combined with other disturbances."""
    sweep = rng.choice(SWEEPS)
    perturbation = PERTURBATIONS[sweep.perturbation]
    preparation, action = _generate_operation(sweep, rng)
    call_index, gap = rng.randrange(8), rng.randrange(MAX_SECOND_FAULT_GAP)
    step = perturbation.build_step(action, CallPosition(call_index, "", call_index), gap)
    remainder = perturbation.generate_remainder(rng)
    return [*preparation, step, *remainder, *generate_aftermath(rng), actions.SetOutage()]


class _SweepRounds:
    """The rounds of one sweep, each of which depends on the calls that earlier ones saw."""

    def __init__(self, sweep: Sweep, rng: Random) -> None:
        self._sweep, self._rng = sweep, rng
        self._perturbation = PERTURBATIONS[sweep.perturbation]
        self._preparation, self._action = _generate_operation(sweep, rng)
        self._call_names: list[str] = []  # Of the calls that took effect in the latest operation.
        self._has_all_faults = False  # Whether that operation met each of its faults.

    def generate_rounds(self) -> Iterator[Round]:
        yield partial(self._run_operation, Step(self._action))
        for call in self._select_calls()[:MAX_SWEPT_CALLS]:
            for gap in range(MAX_SECOND_FAULT_GAP):
                step = self._perturbation.build_step(self._action, call, gap)
                yield partial(self._run_perturbed_operation, step)
                if not self._has_call_after_second_fault(call.call_index + gap):
                    break

    def _select_calls(self) -> list[CallPosition]:
        """Return the calls to perturb. Unless the family matters, one read stands for its run."""
        counts, calls = Counter[str](), []
        for call_index, name in enumerate(self._call_names):
            calls.append(CallPosition(call_index, name, counts[name]))
            counts[name] += 1
        selected: list[CallPosition] = []
        for is_read, run in groupby(calls, lambda call: call.name in FAMILY_READS):
            eligible = [
                each for each in run if each.name.startswith(self._perturbation.call_prefixes)
            ]
            is_sampled = is_read and eligible and not self._sweep.concerns & _FAMILY_CONCERNS
            selected += [self._rng.choice(eligible)] if is_sampled else eligible
        return selected

    def _has_call_after_second_fault(self, other_call_count: int) -> bool:
        """Return whether the second fault, which followed `other_call_count` calls, can move on."""
        kinds = self._perturbation.fault_kinds
        if len(kinds) < 2 or not self._has_all_faults:
            return False
        if kinds[1] in ("delay", "crash-after"):
            return True  # It hides the calls that would follow.
        return len(self._call_names) > other_call_count + kinds.count("lose-reply")

    def _run_operation(self, step: Step, simulation: RecurringSimulation) -> None:
        perform_items(self._preparation, simulation)
        environment, names = simulation.environment, list[str]()
        environment.call_observer = lambda call, _: names.append(get_operation_name(call))
        has_applied = simulation.perform(step)
        environment.call_observer = None
        self._call_names = names
        self._has_all_faults = has_applied and simulation.performed[-1] == step

    def _run_perturbed_operation(self, step: Step, simulation: RecurringSimulation) -> None:
        self._run_operation(step, simulation)
        if self._has_all_faults:
            perform_items(self._perturbation.generate_remainder(self._rng), simulation)
        perform_items(OPERATIONS[self._sweep.operation].epilogue, simulation)
        perform_items(generate_aftermath(self._rng), simulation)


def _generate_operation(sweep: Sweep, rng: Random) -> tuple[list[Item], actions.Action]:
    *preparation, action = OPERATIONS[sweep.operation].generate(rng)
    assert not isinstance(action, Step), "the last item of an operation must have no fault"
    return preparation, action


def _generate_sweep_setup(sweep: Sweep, rng: Random) -> Setup:
    concerns = PERTURBATIONS[sweep.perturbation].concerns
    setup = generate_setup(rng, two_schedules=concerns is Concern.NEIGHBOUR)
    return replace(
        setup,
        independent=True,
        partial_unknown=True,
        watches=setup.watches or ("chat-a",),
        # With a slow inbox, a message's arrival and its delivery are separate events.
        slow_inbox=setup.slow_inbox or concerns is Concern.FAMILY,
        no_hints=setup.no_hints and concerns is not Concern.HINTS,
    )
