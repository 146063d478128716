"""The feature `batches` saves round trips, and changes nothing that a monitor observes."""

from unittest.mock import patch

from onceward_fuzz.campaign.runner import run_generated_scenario
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.affinity import AffinityTuner
from onceward_fuzz.targets.stdio import open_stdio_target
from support import ROOT, needs_node


def run_node_example(excluded_features):
    """Return the results of a short campaign, and its number of round trips."""
    with (
        patch.object(AffinityTuner, "count_round_trip") as count_round_trip,
        open_stdio_target(("node", str(ROOT / "examples/node/adapter.mjs"))) as target,
    ):
        target.features -= excluded_features
        results = [
            result
            for index in range(15)
            for result in run_generated_scenario(PROFILES["recurring"], target, 1, index)
        ]
    return results, count_round_trip.call_count


@needs_node
def test_batches_give_the_same_results_in_fewer_round_trips():
    batched_results, batched_count = run_node_example(set())
    single_results, single_count = run_node_example({"batches"})
    assert any(step.faults for result in batched_results for step in result.scenario.steps)
    assert batched_results == single_results
    assert batched_count < 0.85 * single_count
