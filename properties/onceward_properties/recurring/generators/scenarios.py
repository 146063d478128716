"""Random scenarios: days of ordinary work, disturbed by fragments and faults.

A uniform random walk almost never gets one passage archived, let alone two. So most scenarios
follow the ordinary course of a schedule, and each enables only a few kinds of fragment, which lets
every kind be met in depth. One in ten is a uniform walk all the same, to cover what that misses.
"""

from collections.abc import Iterable, Iterator
from random import Random

from msgspec.structs import replace

from onceward_properties.recurring import actions as a
from onceward_properties.recurring.actions import Scenario, Step
from onceward_properties.recurring.generators import action_generators as generators
from onceward_properties.recurring.generators.action_generators import (
    LONG_WAIT,
    REVIVE,
    RUN_NOW,
    SHORT_WAIT,
    Item,
)
from onceward_properties.recurring.generators.fragments import (
    FRAGMENT_WEIGHTS,
    Fragment,
    overflow_control_records,
    run_agent_work,
)
from onceward_properties.recurring.generators.setups import generate_setup
from onceward_properties.simulator.fault_generation import (
    StepGenerators,
    generate_random_walk,
    inject_random_faults,
)
from onceward_spec.zones import HOUR_MS

_STEP_GENERATORS = StepGenerators[Step](
    build_step=Step,
    fault_kinds=generators.FAULT_KINDS,
    generate_fault=generators.generate_fault,
    generate_step=lambda rng: Step(generators.generate_any_action(rng)),
    release_step=Step(a.ReleaseCall()),
)
_WAIT_FOR_NEXT_DAY: a.Action = a.WaitForChange(50 * HOUR_MS)  # It ends when the passage shows.


def generate_scenario(rng: Random) -> Scenario:
    """Return a random scenario that depends only on the state of `rng`."""
    setup = generate_setup(rng, two_schedules=rng.random() < 0.15)
    enabled_fragments = rng.choices(
        list(FRAGMENT_WEIGHTS), list(FRAGMENT_WEIGHTS.values()), k=rng.choice((1, 2, 3, 3, 5))
    )
    if overflow_control_records in enabled_fragments:
        setup = replace(setup, few_records=True)
    if rng.random() < 0.1:
        steps = [Step(a.CreateSchedule()), *generate_random_walk(rng, _STEP_GENERATORS)]
    else:
        days = _generate_days(rng, enabled_fragments)
        steps = list(inject_random_faults(rng, _STEP_GENERATORS, days))
    if setup.two_schedules:
        steps = list(_add_second_schedule(rng, steps))
    return Scenario(setup, tuple(steps))


def _generate_days(rng: Random, enabled_fragments: list[Fragment]) -> Iterator[Item]:
    has_agent_work = rng.random() < 0.7
    is_always_on = rng.random() < 0.3  # The machine is never suspended, so every wake is on time.

    def disturb() -> Iterator[Item]:
        if rng.random() < 0.6:
            yield from rng.choice(enabled_fragments)(rng)

    yield a.CreateSchedule()
    if rng.random() < 0.25:
        yield generators.generate_boundary_input(rng)
    if rng.random() < 0.2:  # Days become due before the first Play.
        yield from (generators.generate_suspend(rng), REVIVE, LONG_WAIT)
    yield REVIVE
    for _ in range(rng.choice((2, 2, 3, 4))):
        yield from disturb()
        if rng.random() < 0.6:
            yield generators.generate_post(rng)
        trigger = _WAIT_FOR_NEXT_DAY if is_always_on else generators.generate_suspend(rng)
        if rng.random() < 0.2:
            trigger = RUN_NOW
        yield from (REVIVE, trigger)
        if isinstance(trigger, a.SuspendUntilDue) and trigger.offset_ms < 0:
            yield LONG_WAIT
        if has_agent_work:
            yield from run_agent_work(rng)
        yield from disturb()
        yield generators.generate_finish(rng)
        yield SHORT_WAIT if rng.random() < 0.7 else LONG_WAIT


def _add_second_schedule(rng: Random, steps: Iterable[Step]) -> Iterator[Step]:
    """Start a second schedule, and repeat some of `steps` on it."""
    yield from (Step(a.CreateSchedule(), schedule=1), Step(REVIVE, schedule=1))
    for step in steps:
        yield step
        if not isinstance(step.action, a.EnvironmentAction) and rng.random() < 0.4:
            yield replace(step, faults=(), schedule=1)
