"""Turning the violations that a campaign saw into failures that can be reported.

A campaign simulates a crash by sending `boot` to a live adapter, which is fast but relies on the
adapter to discard its memory. A violation therefore counts only if its shrunk scenario fails again
in a new process, with a real kill for each crash.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from onceward_fuzz.campaign.shrinker import FULL_BUDGET, ShrinkBudget, shrink_scenario
from onceward_fuzz.campaign.stats import (
    CampaignStats,
    FailureCandidate,
    GroupKey,
    get_signature,
    select_shortest,
)
from onceward_fuzz.campaign.workers import run_in_workers
from onceward_fuzz.formats.known_failures import KnownFailure
from onceward_fuzz.profiles.base import Profile, Scenario, ScenarioResult
from onceward_fuzz.reports.report import Failure
from onceward_fuzz.targets.base import Target, TargetFactory
from onceward_properties.oracle.results import Violation
from onceward_properties.oracle.trace import Trace
from onceward_spec.rules import RULES, Rule

REAL_TIME_ATTEMPT_COUNT = 3  # A race between real processes may not repeat at once.
# A difference that does not fail the check is not worth a long search for its shortest scenario.
DIFFERENCE_BUDGET = ShrinkBudget(run_count=200, call_count=2000)


def confirm_candidates(
    profile: Profile,
    open_target: TargetFactory,
    stats: CampaignStats,
    worker_count: int,
    splits_by_signature: Callable[[str], bool] = lambda _rule: False,
    is_binding: Callable[[Rule], bool] = lambda _rule: True,
    known: Sequence[KnownFailure] = (),
) -> Iterator[Failure]:
    """Shrink and replay the candidates in `stats`, and yield one failure for each rule and variant.

    A rule for which `splits_by_signature` is true gets one failure for each signature instead.
    A rule for which `is_binding` is false has only its shortest candidate shrunk, and briefly.
    """
    known_signatures = {(entry.rule, entry.signature) for entry in known}
    groups: dict[GroupKey, list[FailureCandidate]] = {}
    for key, candidates in stats.candidates.items():
        group_key = key if splits_by_signature(key.rule) else key._replace(signature="")
        groups[group_key] = select_shortest([*groups.get(group_key, ()), *candidates])

    def confirm_group(target: Target, key: GroupKey) -> Failure:
        candidates, budget = groups[key], FULL_BUDGET
        if not is_binding(RULES[key.rule]):
            candidates, budget = candidates[:1], DIFFERENCE_BUDGET
        # Shrinking can change a real-time variant, and with it the match to a `known` entry.
        if profile.uses_real_time and (key.rule, key.signature) in known_signatures:
            budget = ShrinkBudget(run_count=0)
        keep_signature = splits_by_signature(key.rule)
        return shrink_and_confirm(profile, candidates, target, keep_signature, budget)

    def confirm_groups(keys: Iterator[GroupKey]) -> Iterator[Failure]:
        with open_target() as target:
            yield from map(partial(confirm_group, target), keys)

    return run_in_workers(confirm_groups, list(groups), worker_count)


def shrink_and_confirm(
    profile: Profile,
    candidates: list[FailureCandidate],
    target: Target,
    keep_signature: bool = False,
    budget: ShrinkBudget = FULL_BUDGET,
) -> Failure:
    """Shrink `candidates`, and return the shortest that reproduces in a new `target` process.

    If none reproduces, the shortest is returned as unconfirmed. If `keep_signature` is true, a
    shrunk scenario must also keep the signature of its violation. Each candidate may spend
    all of `budget`.
    """
    target.is_high_fidelity = False
    shrunk = []
    for violation, scenario in candidates[:1] if profile.uses_real_time else candidates:
        is_same = partial(_is_same_violation, profile, violation, keep_signature)
        shrunk.append(
            FailureCandidate(violation, shrink_scenario(profile, scenario, target, is_same, budget))
        )
    unconfirmed = []
    for violation, scenario in sorted(shrunk, key=lambda each: len(each.scenario.steps)):
        result, trace = run_in_new_process(profile, scenario, violation.rule, target)
        if reproduced := result.results.violations.get(violation.rule):
            return Failure(reproduced, scenario, trace, is_confirmed=True)
        unconfirmed.append(Failure(violation, scenario, trace, is_confirmed=False))
    return unconfirmed[0]


def run_in_new_process(
    profile: Profile, scenario: Scenario, rule: str, target: Target
) -> tuple[ScenarioResult, Trace]:
    """Run `scenario` on `target` with real kills, retrying a race until it violates `rule`."""
    target.is_high_fidelity = True
    for _ in range(REAL_TIME_ATTEMPT_COUNT if profile.uses_real_time else 1):
        result, trace = profile.run_with_trace(scenario, target)
        if rule in result.results.violations:
            break
    return result, trace


def _is_same_violation(
    profile: Profile, original: Violation, keep_signature: bool, other: Violation
) -> bool:
    if profile.uses_real_time:  # Its variant names a fault, which may prove to be unnecessary.
        other = other._replace(variant=original.variant)
    if (original.rule, original.variant) != (other.rule, other.variant):
        return False
    return not keep_signature or get_signature(original) == get_signature(other)
