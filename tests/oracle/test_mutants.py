"""The oracle detects every mutant, on one seed and in process. `make mutants` runs five seeds."""

import pytest

from detection.scenario_numbers import detect_with_recorded_number
from onceward_fuzz.campaign.runner import CampaignConfig, run_campaign
from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.profiles import PROFILES
from onceward_spec.rules import RULES
from support import ONCEWARD, run_cli_json

MAX_COUNTEREXAMPLE_STEPS = 100
# It shows a refused control as done, which also violates the required rule `done-is-true`.
ALSO_NONCONFORMING = {"every-release-is-done"}
# Mutants that only differ from the reference on an implementation-defined rule.
CONFORMING_MUTANTS = [
    name
    for name, mutant in MUTANTS.items()
    if name not in ALSO_NONCONFORMING
    and not RULES[mutant.rule].is_required
    and mutant.profile in ("clock", "recurring", "gateway")
]


def test_every_rule_has_a_mutant():
    assert {mutant.rule for mutant in MUTANTS.values()} == set(RULES)


@pytest.mark.slow
@pytest.mark.parametrize("name", MUTANTS)
def test_mutant_is_detected_under_its_own_rule(name):
    result, _ = detect_with_recorded_number(name)
    assert result.failure
    assert result.step_count <= MAX_COUNTEREXAMPLE_STEPS


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFORMING_MUTANTS)
def test_conforming_mutant_violates_no_required_rule(name):
    mutant = MUTANTS[name]
    # A clock mutant also changes when the recurring scheduler runs.
    profile_names = ("clock", "recurring") if mutant.profile == "clock" else (mutant.profile,)
    for profile_name in profile_names:
        config = CampaignConfig(seed=1, scenario_count=100)
        stats = run_campaign(PROFILES[profile_name], mutant.open_target, config)
        assert [key for key in stats.candidates if RULES[key.rule].is_required] == []


def test_mutant_gives_the_same_report_in_process_and_over_stdio():
    options = ("--seed", 3, "--scenarios", 10, "--profile", "recurring")
    name = "created-running"
    status, local = run_cli_json("check", *options, "--mutant", name)
    _, remote = run_cli_json("check", *options, "--", *ONCEWARD, "adapter", "--mutant", name)
    assert (status, local["failures"][0]["rule"]) == (1, "create-paused")
    assert (local["failures"], local["rules"]) == (remote["failures"], remote["rules"])
