"""Adding random faults and unrelated steps to a sequence of actions, for every lockstep profile.

Each scenario enables a random subset of the fault kinds, and leaves the others off. This is swarm
testing: with every kind enabled, faults interrupt each other, and none is explored in depth.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from msgspec.structs import replace

from onceward_properties.simulator.actions import BaseAction

FAULT_PROBABILITY = 0.15


@dataclass(frozen=True, slots=True)
class StepGenerators[Step]:
    """What the shared generators need to know about one component's steps."""

    build_step: Callable[[Any], Step]  # Wraps an action in a step that has no fault.
    fault_kinds: Sequence[Any]
    generate_fault: Callable[[Random, Sequence[Any]], Any]  # A fault of one of the given kinds.
    generate_step: Callable[[Random], Step]  # Any step, with no fault.
    release_step: Step  # Releases a delayed call.


def inject_random_faults[Step](
    rng: Random, generators: StepGenerators[Step], items: Iterable[Any]
) -> Iterator[Step]:
    """Yield `items` as steps, with faults on some of them and random steps between some.

    An item is an action or a step. A step is kept as it is, because it has its own faults. A call
    that this function delays is released two to four items later.
    """
    enabled_kinds = rng.sample(generators.fault_kinds, rng.choice((0, 0, 1, 2, 4)))
    interleave_probability = rng.choice((0, 0, 0.1, 0.25))
    items_until_release = 0
    for item in items:
        if not isinstance(item, BaseAction):
            yield item
        elif enabled_kinds and rng.random() < FAULT_PROBABILITY:
            fault = generators.generate_fault(rng, enabled_kinds)
            if fault.kind in ("delay", "delay-reply"):
                items_until_release = rng.choice((2, 3, 4))
            yield _add_fault(generators.build_step(item), fault)
        else:
            yield generators.build_step(item)
        if rng.random() < interleave_probability:
            yield generators.generate_step(rng)
        items_until_release -= 1
        if items_until_release == 0:
            yield generators.release_step


def generate_random_walk[Step](rng: Random, generators: StepGenerators[Step]) -> Iterator[Step]:
    """Yield 20 to 59 independent random steps, which cover what no directed scenario aims at."""
    fault_probability = rng.choice((0, 0.1, 0.2, 0.3))
    for _ in range(rng.randrange(20, 60)):
        step = generators.generate_step(rng)
        if rng.random() < fault_probability:
            step = _add_fault(step, generators.generate_fault(rng, generators.fault_kinds))
        yield step


def _add_fault(step: Any, fault: object) -> Any:
    return replace(step, faults=(fault,))
