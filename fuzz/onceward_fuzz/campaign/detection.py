"""Running a default campaign against one mutant, until it is detected."""

from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from onceward_fuzz.campaign.confirmation import confirm_candidates
from onceward_fuzz.campaign.runner import MAX_SHARD_COUNT, CampaignConfig, run_campaign
from onceward_fuzz.campaign.stats import CampaignStats
from onceward_fuzz.mutants.registry import Mutant
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.reports.report import Failure
from onceward_fuzz.targets.reference import build_reference_target_factory


class DetectionCost(NamedTuple):
    """How many scenarios and seconds a search took."""

    scenario_count: int
    seconds: float


class DetectionResult(NamedTuple):
    """The outcome for the mutant `name`. `failure` is None if the mutant was not detected."""

    name: str
    failure: Failure | None
    search_cost: DetectionCost
    total_seconds: float  # Includes shrinking and confirmation.

    @property
    def step_count(self) -> int:
        """The length of the shrunk counterexample, or 0 if there is none."""
        return len(self.failure.trace.steps) if self.failure else 0


def detect_mutant(
    mutant: Mutant, seed: int, stdio: bool = False, scenario_number: int | None = None
) -> DetectionResult:
    """Run the campaign `seed`, or its `scenario_number` alone, on `mutant`, maybe over `stdio`.

    The mutant counts as detected only if its own rule is violated, and the shrunk scenario replays.
    """
    open_target = build_reference_target_factory(mutant.profile, mutant, stdio)
    profile, started_at = PROFILES[mutant.profile], monotonic()
    config = CampaignConfig(seed, until_rule=mutant.rule)
    if scenario_number:
        config = replace(config, shard=scenario_number, shard_count=MAX_SHARD_COUNT)
    stats = run_campaign(profile, open_target, config)
    search_cost = DetectionCost(stats.scenario_count, monotonic() - started_at)
    candidates = {key: group for key, group in stats.candidates.items() if key.rule == mutant.rule}
    failures = confirm_candidates(profile, open_target, CampaignStats(candidates=candidates), 1)
    confirmed = [failure for failure in failures if failure.is_confirmed]
    failure = confirmed[0] if confirmed else None
    return DetectionResult(mutant.name, failure, search_cost, monotonic() - started_at)
