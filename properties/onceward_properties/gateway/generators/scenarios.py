"""Whole scenarios from a seed: a few fragments with random faults, or a random walk."""

from collections.abc import Callable
from itertools import chain
from random import Random

from onceward_properties.gateway.actions import (
    Action,
    AnswerForm,
    CallGate,
    OpenForm,
    PostEdit,
    Scenario,
    Step,
)
from onceward_properties.gateway.generators import control_fragments, route_fragments, steps
from onceward_properties.gateway.generators.action_generators import (
    FAULT_KINDS,
    generate_fault,
    generate_setup,
    generate_step,
)
from onceward_properties.simulator.fault_generation import (
    StepGenerators,
    generate_random_walk,
    inject_random_faults,
)

RANDOM_WALK_PROBABILITY = 0.1
_STEP_GENERATORS = StepGenerators(
    build_step=Step,
    fault_kinds=FAULT_KINDS,
    generate_fault=generate_fault,
    generate_step=generate_step,
    release_step=Step(steps.RELEASE),
)
# The relative probability with which each fragment is chosen.
_FRAGMENT_WEIGHTS: dict[Callable[[Random], steps.Fragment], int] = {
    control_fragments.lose_control_on_bridge: 2,
    control_fragments.lose_control_before_dispatch: 2,
    control_fragments.refuse_resend_of_applied_control: 1,
    control_fragments.duplicate_refused_attempt: 2,
    control_fragments.duplicate_accepted_attempt: 2,
    control_fragments.deliver_resend_after_rejection: 1,
    control_fragments.deliver_rejection_after_resend: 1,
    control_fragments.supersede_unknown_start: 2,
    control_fragments.reject_superseding_control: 1,
    control_fragments.supersede_start_after_owner_change: 1,
    control_fragments.retry_partial_stop: 3,
    control_fragments.race_two_retries_of_partial_pause: 1,
    control_fragments.interleave_two_controls: 3,
    control_fragments.change_environment_during_control: 2,
    control_fragments.read_status_after_owner_change: 1,
    control_fragments.deliver_stale_snapshot: 1,
    control_fragments.control_second_schedule: 1,
    control_fragments.evict_held_request: 1,
    route_fragments.send_invalid_messages: 2,
    route_fragments.invalidate_envelope_in_transit: 2,
    route_fragments.reorder_deletions: 2,
    route_fragments.edit_schedule_between_controls: 1,
    route_fragments.answer_form_under_faults: 3,
    route_fragments.interleave_two_answers: 1,
    route_fragments.call_gate_with_wrong_arguments: 1,
}
# The steps of the three scenarios that are swept: controls, an edit, and the human gate.
_SWEPT_ACTIONS: tuple[tuple[Action, ...], ...] = (
    (steps.START, steps.RUN_NOW, steps.PAUSE, steps.RESEND, steps.BEGIN_DELETION),
    (PostEdit(), steps.START, steps.STOP, steps.RESEND),
    (OpenForm(), AnswerForm(), AnswerForm("agent"), CallGate()),
)


def generate_scenario(rng: Random) -> Scenario:
    """Return a scenario drawn from `rng`, without its liveness phase."""
    if rng.random() < RANDOM_WALK_PROBABILITY:
        generated_steps = generate_random_walk(rng, _STEP_GENERATORS)
    else:
        weights = tuple(_FRAGMENT_WEIGHTS.values())
        fragments = rng.choices(tuple(_FRAGMENT_WEIGHTS), weights, k=rng.randint(1, 3))
        items = chain.from_iterable(fragment(rng) for fragment in fragments)
        generated_steps = inject_random_faults(rng, _STEP_GENERATORS, items)
    return Scenario(generate_setup(rng), tuple(generated_steps))


def generate_sweep_scenario(rng: Random) -> Scenario:
    """Return a short scenario with no faults, drawn from `rng`.

    The campaign sweeps it: it runs the scenario once for each of its calls, and injects a fault
    into that call.
    """
    return Scenario(generate_setup(rng), tuple(map(Step, rng.choice(_SWEPT_ACTIONS))))
