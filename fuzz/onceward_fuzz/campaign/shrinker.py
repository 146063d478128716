"""Shrinking a failing scenario.

Theory of operation
-------------------
The shrinker is greedy. It tries smaller candidates, from the largest deletion down to the
simplification of one field, and restarts from the first that still fails. It ends when none fails,
so the result is a local minimum: short, but not necessarily the shortest.

Hypothesis cannot do this job, because a scenario from a campaign or from a replay file is a value
and not a sequence of Hypothesis's choices.
"""

from collections.abc import Callable, Container, Iterator
from itertools import combinations
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from onceward_fuzz.profiles.base import Profile, Scenario, ScenarioResult
from onceward_fuzz.targets.base import Target
from onceward_properties.oracle.results import Violation

MAX_REAL_TIME_RUN_COUNT = 8
SHORT_STEP_COUNT = 3  # With real processes, so short a scenario is not worth shortening.
MAX_STEPS_FOR_PAIR_DELETION = 16


class ShrinkBudget(NamedTuple):
    """How many candidates may be tried, and how many port calls they may make in all.

    These are counts and not times, so that one seed always gives one counterexample.
    """

    run_count: int = 3000
    call_count: float = inf


FULL_BUDGET = ShrinkBudget()


def shrink_scenario(
    profile: Profile,
    scenario: Scenario,
    target: Target,
    is_same: Callable[[Violation], bool],
    budget: ShrinkBudget = FULL_BUDGET,
) -> Scenario:
    """Return a small version of `scenario` whose violation on `target` satisfies `is_same`.

    The search ends once `budget` is spent, and earlier if `profile` uses real processes.
    """

    def shows_violation(result: ScenarioResult) -> bool:
        return any(map(is_same, result.results.violations.values()))

    max_run_count, call_count = budget.run_count, 0
    if profile.uses_real_time:
        max_run_count = min(max_run_count, MAX_REAL_TIME_RUN_COUNT)
    elif not shows_violation(profile.run_scenario(scenario, target)):
        return scenario  # The violation depends on something else, so no candidate would show it.
    tried = {scenario}
    while True:
        for candidate in _generate_candidates(profile, scenario):
            if len(tried) > max_run_count or call_count >= budget.call_count:
                return scenario
            if candidate in tried:
                continue
            tried.add(candidate)
            result = profile.run_scenario(candidate, target)
            call_count += result.call_count
            if result.scenario != scenario and shows_violation(result):
                scenario = result.scenario
                break
        else:
            return scenario


def _generate_candidates(profile: Profile, scenario: Scenario) -> Iterator[Scenario]:
    step_count = len(scenario.steps)
    if profile.uses_real_time:  # With so few runs allowed, try only what is likely to work.
        yield from profile.get_shrink_candidates(scenario)
        if step_count > SHORT_STEP_COUNT:
            yield from (_delete_steps(scenario, (index,)) for index in reversed(range(step_count)))
        return
    sizes = sorted({step_count // 2, step_count // 4, 4, 3, 2, 1} - {0}, reverse=True)
    for size in sizes:
        for start in range(step_count - size, -1, -max(1, size // 4)):
            yield _delete_steps(scenario, range(start, start + size))
    yield from profile.get_shrink_candidates(scenario)
    # Some steps can be deleted only together, such as a Pause and the Resume after it.
    if step_count <= MAX_STEPS_FOR_PAIR_DELETION:
        for pair in combinations(range(step_count), 2):
            yield _delete_steps(scenario, pair)


def _delete_steps(scenario: Scenario, indices: Container[int]) -> Scenario:
    remaining = tuple(step for index, step in enumerate(scenario.steps) if index not in indices)
    return replace(scenario, steps=remaining)
