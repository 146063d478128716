"""The speed of a campaign on one core, compared with a Hypothesis machine that does nothing.

All monitors are on. The reference's icontract conditions, called contracts here, are on or off.
"""

from itertools import count

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from onceward_fuzz.campaign.runner import CampaignConfig, run_campaign
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.local import open_local_target
from onceward_fuzz.targets.patching import patch_reference

GOAL_RATIO = 2


def run_empty_machine():
    """Run a machine with ten rules that do nothing, and return its number of steps."""
    step_counter = count()

    def create_rule():
        @rule(first=st.integers(), second=st.integers())
        def count_step(self, first, second):
            next(step_counter)

        return count_step

    rules = {f"rule_{index}": create_rule() for index in range(10)}
    machine_settings = settings(
        max_examples=300, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    machine_class = type("EmptyMachine", (RuleBasedStateMachine,), rules)
    run_state_machine_as_test(machine_class, settings=machine_settings)
    return next(step_counter)


def test_campaign_steps_per_second(compare_throughput, publish):
    """With contracts off, a campaign runs `GOAL_RATIO` times the steps of the empty machine."""
    seeds, all_stats = count(), []

    def run_with_contracts():
        config = CampaignConfig(next(seeds), scenario_count=500)
        all_stats.append(run_campaign(PROFILES["recurring"], open_local_target, config))
        return all_stats[-1].step_count

    def run_without_contracts():
        with patch_reference():
            return run_with_contracts()

    workloads = {
        "on": run_with_contracts,
        "off": run_without_contracts,
        "empty": run_empty_machine,
    }
    rates = compare_throughput(workloads, round_count=3)
    assert not any(stats.candidates for stats in all_stats)
    publish(f"empty machine: {rates['empty']:,.0f} steps/s")
    for setting in ("on", "off"):
        ratio = rates[setting] / rates["empty"]
        publish(f"campaign, contracts {setting}: {rates[setting]:,.0f} steps/s, {ratio:.2f} times")
    assert rates["off"] / rates["empty"] >= GOAL_RATIO
