"""Whole scenarios, and the liveness phase that ends each of them.

The index of a scenario selects a row of a table, so every default campaign runs every row. The
tables are interleaved, so a shorter campaign has a sample of each. A longer one goes through the
rows again with other random choices, and then also injects random faults and steps.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from random import Random
from typing import Any, NamedTuple

from msgspec.structs import replace

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import EndRun, Scenario, Setup, Step
from onceward_properties.continuation.generators import (
    combinations,
    configurations,
    contexts,
    faults,
    interference,
    loops,
    states,
)
from onceward_properties.continuation.generators.action_generators import (
    STEP_GENERATORS,
    generate_create,
    generate_setup,
)
from onceward_properties.continuation.generators.fragments import (
    FRAGMENTS,
    NEXT_TICK,
    Fragment,
    FragmentGenerator,
    send_boundary_inputs,
)
from onceward_properties.continuation.generators.large_counts import LARGE_COUNTS
from onceward_properties.continuation.simulation import ContinuationSimulation
from onceward_properties.simulator.actions import FaultKind
from onceward_properties.simulator.fault_generation import (
    generate_random_walk,
    inject_random_faults,
)

LIVENESS_ISSUE_COUNT = 5  # The liveness phase finishes the work on this many issues.
_SWEPT_KINDS: tuple[FaultKind, ...] = ("crash-after", "delay", "lose-reply", "delay-reply", "fail")
# Histories that leave a run running, and that must not affect what follows.
_PROLOGUES: tuple[states.Items, ...] = (
    (EndRun(), states.REQUEST_WAKE),
    (EndRun(), states.REQUEST_WAKE),
    (actions.ConfigureAgent(budget=20),),
    (states.ONE_MILLISECOND,),
    (actions.MoveIssue("done"), EndRun(), actions.MoveIssue("todo")),
    (actions.CancelRun(), states.COMMENT),
    (EndRun("yield"), states.COMMENT, EndRun()),
)


class Table(NamedTuple):
    """`generate` returns the fragment for one of `rows`. The other fields say how it is run."""

    generate: Callable[[Random, Any], Fragment]
    rows: Sequence[Any]
    get_setup: Callable[[Random, Any], Setup] = lambda rng, _: _generate_table_setup(rng)
    create: actions.CreateIssue | None = actions.CreateIssue()
    has_context: bool = False  # It may get a prologue, and another issue before its own.
    has_own_faults: bool = False  # No other issue may make the calls that its faults match.
    has_random_faults: bool = False  # Even on the first pass.
    span: float = 1  # The fraction of a default campaign over which its rows are spread.


def _generate_table_setup(rng: Random) -> Setup:
    """Return a random setup with ticks frequent enough for the delays that the rows assume."""
    interval_ms = rng.choice((None,) * 6 + (10_000, 45_000))
    return replace(generate_setup(rng), disabled=False, interval_ms=interval_ms)


def _get_row_as_setup(rng: Random, setup: Setup) -> Setup:
    return setup


def _generate_plain_text_setup(rng: Random, _: object) -> Setup:
    return replace(_generate_table_setup(rng), text_style="plain", runs_survive=False)


def _generate_compact_setup(rng: Random, _: object) -> Setup:
    return Setup(newest_call_first=rng.random() < 0.3)


def _run_fragment(rng: Random, generate: FragmentGenerator) -> Fragment:
    return generate(rng)


def _join_fragments(rng: Random) -> Fragment:
    """Yield two random fragments, and between them an input that gets a run running again."""
    yield from rng.choice(FRAGMENTS)(rng)
    yield rng.choice((states.COMMENT, actions.MoveIssue("todo")))
    yield from contexts.mirror_fragment(rng, combinations.combine_conditions(rng))


def _walk_randomly(rng: Random) -> Fragment:
    yield Step(generate_create(rng))
    yield from generate_random_walk(rng, STEP_GENERATORS)


def _mirror_state(rng: Random, state: states.Items) -> Fragment:
    budget = actions.ConfigureAgent(budget=rng.choice((1, 1, 30)))
    return contexts.mirror_fragment(rng, iter((*state, budget, actions.SkipTime(), NEXT_TICK)))


def _sweep_fault(rng: Random, kind: FaultKind) -> Fragment:
    """Yield the few steps over whose every port call a fault of `kind` is swept."""
    if kind in ("delay", "delay-reply"):
        task, _, events = rng.choice(faults.RACE_ROWS)
        events = (*events, states.ONE_MILLISECOND, actions.ReleaseDelayedCall())
    else:
        task, _ = rng.choice(faults.FAULT_ROWS)
        events = task.retry
    yield from (*task.preparation, task.trigger, *events, NEXT_TICK)


_TABLES = (
    # These come early and meet no random fault, so that a short campaign evaluates every rule.
    Table(_run_fragment, (*FRAGMENTS, send_boundary_inputs), lambda *_: Setup(), span=0.1),
    Table(
        configurations.measure_cadence, configurations.CADENCE_SETUPS, _get_row_as_setup, span=0.3
    ),
    Table(configurations.build_prompts, configurations.TEXT_SETUPS, _get_row_as_setup, span=0.2),
    Table(
        configurations.probe_disabled_scheduler,
        states.IDLE_STATES,
        lambda *_: Setup(disabled=True),
        span=0.3,
    ),
    Table(configurations.use_similar_ids, configurations.ID_SETUPS, _get_row_as_setup, span=0.5),
    Table(
        configurations.repeat_non_progress, configurations.ID_SETUPS, _get_row_as_setup, span=0.3
    ),
    Table(loops.repeat_without_progress, loops.LOOP_ROWS, _generate_plain_text_setup, span=0.6),
    Table(combinations.end_run_under_condition, combinations.ENDING_ROWS, has_context=True),
    Table(combinations.disturb_idle_state, combinations.IDLE_STATE_ROWS, has_context=True),
    Table(combinations.restrict_one_agent, combinations.AGENT_ROWS, has_context=True),
    Table(combinations.follow_result, combinations.RESULT_ROWS, lambda *_: Setup(), span=0.3),
    Table(faults.tick_mixed_issues, faults.MIXED_STATE_ROWS),
    Table(_mirror_state, states.IDLE_STATES),
    Table(combinations.disturb_suppressed_issue, combinations.SUPPRESSED_STATES),
    Table(combinations.combine_waits, combinations.WAIT_PAIR_ROWS, _generate_plain_text_setup),
    Table(combinations.repeat_wait_commands, combinations.WAIT_SEQUENCE_ROWS),
    Table(
        combinations.claim_without_authority,
        combinations.CLAIM_PRELUDES,
        create=actions.CreateIssue("governed"),
        has_context=True,
    ),
    Table(_run_fragment, [combinations.combine_conditions] * 50, has_context=True),
    Table(_run_fragment, [combinations.combine_gates] * 10),
    Table(_run_fragment, [combinations.build_tree] * 30, _generate_plain_text_setup),
    Table(faults.inject_fault, faults.FAULT_ROWS, has_context=True, has_own_faults=True),
    Table(faults.race_error_path, faults.ERROR_PATH_ROWS),
    Table(interference.begin_condition_unseen, interference.UNSEEN_WRITE_ROWS),
    Table(interference.work_on_neighbour, interference.NEIGHBOUR_ROWS),
    Table(faults.inject_outage, faults.OUTAGE_ROWS),
    Table(faults.interleave_events, faults.RACE_ROWS, has_context=True, has_own_faults=True),
    Table(lambda rng, row: row[0](rng, row[1]), LARGE_COUNTS, _generate_compact_setup, span=0.8),
    Table(_run_fragment, [_join_fragments] * 10, has_random_faults=True),
    Table(_run_fragment, [_walk_randomly] * 20, lambda rng, _: generate_setup(rng), create=None),
    Table(_sweep_fault, _SWEPT_KINDS, _generate_plain_text_setup),
)


def _interleave_tables() -> list[tuple[Table, Any]]:
    """Return each row with its table. The rows of a large table are shuffled, always alike."""
    entries = []
    for table in _TABLES:
        rows = list(table.rows)
        if table.has_context:
            Random(0).shuffle(rows)
        entries += [
            (table.span * (index + 0.5) / len(rows), table, row) for index, row in enumerate(rows)
        ]
    return [(table, row) for _, table, row in sorted(entries, key=lambda entry: entry[0])]


_SCHEDULE = _interleave_tables()
DEFAULT_SCENARIO_COUNT = len(_SCHEDULE)


def generate_scenario(rng: Random, index: int) -> Scenario:
    """Return scenario number `index`, with its random choices drawn from `rng`."""
    pass_index, offset = divmod(index, DEFAULT_SCENARIO_COUNT)
    table, row = _SCHEDULE[offset]
    setup = table.get_setup(rng, row)
    prologue = rng.choice(_PROLOGUES) if table.has_context and rng.random() < 0.3 else ()
    items = chain(filter(None, [table.create]), prologue, table.generate(rng, row))
    if table.has_random_faults or (pass_index and get_swept_fault_kind(index) is None):
        steps = inject_random_faults(rng, STEP_GENERATORS, items)
    else:
        steps = (item if isinstance(item, Step) else Step(item) for item in items)
    if table.has_context and rng.random() < 0.2:
        steps = contexts.add_first_issue(rng, steps, may_run=not table.has_own_faults)
    return Scenario(setup, tuple(steps))


def get_swept_fault_kind(index: int) -> FaultKind | None:
    """Return the fault to inject at each port call of scenario number `index`, if it is a sweep."""
    table, row = _SCHEDULE[index % DEFAULT_SCENARIO_COUNT]
    return row if table.generate is _sweep_fault else None


def run_liveness_phase(simulation: ContinuationSimulation) -> None:
    """Stop the faults in `simulation`, lift its pauses and let its agents finish.

    Every liveness obligation then falls due. These are ordinary steps, so a failure among them
    shrinks and replays like any other.
    """
    environment, perform = simulation.environment, simulation.perform
    while environment.delayed_calls and perform(Step(actions.ReleaseDelayedCall())):
        pass
    perform(Step(actions.DeliverAbandonedCalls()))
    if len(environment.hosts) > 1:
        perform(Step(actions.Restart()))
    perform(Step(NEXT_TICK))
    builder = simulation.command_builder
    indices = [
        index
        for index in range(LIVENESS_ISSUE_COUNT)
        if builder.get_issue_id(index) in builder.issues
    ]
    for index in indices:
        for action in (actions.PauseIssue(False), actions.SkipTime(), EndRun("done")):
            perform(Step(action, issue=index))
    # A scheduler that sleeps has longer deadlines.
    perform(Step(NEXT_TICK, repeat=3 if simulation.has_slept else 1))
    for index in indices:  # Whatever has happened since, a key is still spent.
        perform(Step(actions.ResendCommand("issue.wake", first=True), issue=index))
