"""The `scheduler` profile on the sample scheduler, by both routes.

Each test runs the scenarios of a default check that concern it. The benchmark
`measure_verdicts.py` runs whole checks.
"""

import pytest

from blackbox_support import BUGS, ROUTES, build_sample_factory
from onceward_fuzz.campaign.runner import run_generated_scenario
from onceward_fuzz.profiles import PROFILES
from onceward_properties.scheduler.generator import DIRECTED_SCENARIOS, FIRST_LATER_INDEX, TEMPLATES
from onceward_properties.scheduler.scenario import InterceptWrite, MissDueTimes, PassDueTime
from onceward_spec.rules import RULES

pytestmark = pytest.mark.slow
PROFILE = PROFILES["scheduler"]


def find_index(step, day_kind="plain", job_kind="daily"):
    """Return the index of the first scenario that has `step`, `day_kind` and `job_kind`."""
    scenarios = [(steps, kind, "daily") for kind, steps in DIRECTED_SCENARIOS]
    scenarios += [(each.steps, each.day_kind, each.job_kind) for each in TEMPLATES]
    assert len(scenarios) == FIRST_LATER_INDEX
    return next(
        index
        for index, (steps, *kinds) in enumerate(scenarios)
        if step in steps and kinds == [day_kind, job_kind]
    )


KILL_SWEEP = find_index(InterceptWrite("kill-before"))
INDEX_BY_BUG = {
    "jobs-overwrite": find_index(PassDueTime("slow"), job_kind="together"),
    "tick-overwrites-pause": find_index(InterceptWrite("pause")),
    "run-overwrites-pause": find_index(PassDueTime("pause-while-running")),
    "retries-forever": find_index(PassDueTime("fail")),
}


def find_violation(target, index):
    """Return the first result of scenario `index` that violates a required rule, if any does."""
    results = run_generated_scenario(PROFILE, target, 1, index)
    return next((result for result in results if result.results.has_violation), None)


def get_required_rules(result):
    return [rule for rule in result.results.violations if RULES[rule].is_required] if result else []


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("bug", BUGS)
def test_bug_violates_its_rule_and_replays_with_a_real_kill(bug, route):
    rule, _ = BUGS[bug]
    with build_sample_factory(bug, route)() as target:
        result = find_violation(target, INDEX_BY_BUG.get(bug, KILL_SWEEP))
        assert get_required_rules(result) == [rule]
        replayed, trace = PROFILE.run_with_trace(result.scenario, target)
    assert get_required_rules(replayed) == [rule]
    if bug == "truncates-state":
        text = "\n".join(step.text for step in trace.steps)
        assert "(truncate state.json)" in text
        assert "JSONDecodeError" in text


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("variant", "index"),
    sorted(
        {(corrected, INDEX_BY_BUG.get(bug, KILL_SWEEP)) for bug, (_, corrected) in BUGS.items()}
        | {("conforming", find_index(InterceptWrite("delay")))}
        | {("conforming", find_index(PassDueTime(), kind, "cron")) for kind in ("gap", "fold")}
    ),
)
def test_corrected_version_conforms(variant, index, route):
    with build_sample_factory(variant, route)() as target:
        assert find_violation(target, index) is None


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("variant", "policy", "index", "rule_without_policy", "rule_if_untrue"),
    [
        (
            "overlaps",
            "overlap=allow",
            find_index(PassDueTime("hold")),
            "no-overlap",
            "due-work-starts",
        ),
        ("skips-gaps", "gap=skip", find_index(PassDueTime(), "gap"), "civil-time", "civil-time"),
        ("catches-up-all", "catch-up=all", find_index(MissDueTimes(3)), "no-backlog", "no-backlog"),
        ("retries-twice", "retries=2", find_index(PassDueTime("fail")), "once-per-day", None),
    ],
)
def test_declared_policy_is_checked_instead_of_the_contract(
    variant, policy, index, rule_without_policy, rule_if_untrue, route
):
    def check(variant, *policies):
        with build_sample_factory(variant, route, policies)() as target:
            return get_required_rules(find_violation(target, index))

    assert check(variant) == [rule_without_policy]
    assert check(variant, policy) == []
    if rule_if_untrue:
        assert check("conforming", policy) == [rule_if_untrue]
    else:
        assert check(variant, "retries=1") == ["once-per-day"]
