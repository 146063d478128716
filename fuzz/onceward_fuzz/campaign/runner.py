"""A campaign: many generated scenarios of one profile, run on one target.

Scenario number i depends only on the seed and on i. Workers take batches of consecutive numbers,
and their results are merged in order, so a seed gives the same report on any number of workers.
"""

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import batched, chain
from time import monotonic

from onceward_cli.command import ProgressCallback
from onceward_fuzz.campaign.stats import CampaignStats
from onceward_fuzz.campaign.workers import run_in_workers
from onceward_fuzz.profiles.base import Profile, ScenarioResult
from onceward_fuzz.profiles.lockstep import LockstepProfile
from onceward_fuzz.targets.base import Target, TargetFactory
from onceward_fuzz.targets.local import LocalTarget
from onceward_fuzz.targets.multiplexer import Multiplexer, can_multiplex
from onceward_properties.simulator.seeding import ScenarioRandom
from onceward_spec.rules import RULES

BATCH_SIZE = 20
MAX_SHARD_COUNT = 10_000
# In process nothing is serialized, so one scenario in this many also exercises the wire codec.
CODEC_CHECK_INTERVAL = 50


@dataclass(frozen=True, slots=True)
class CampaignConfig:
    """Which scenarios a campaign runs, and when it stops."""

    seed: int
    worker_count: int = 1
    scenario_count: int | None = None  # Default: the profile's, unless there is a duration.
    duration_seconds: float | None = None
    until_rule: str | None = None  # Stop at the first violation of this rule.
    until_required_violation: bool = False  # Stop at the first violation of any required rule.
    shard: int = 1  # Runs the scenarios whose index modulo `shard_count` is `shard - 1`.
    shard_count: int = 1
    allows_instances: bool = True  # Whether scenarios may share an adapter that has that feature.
    is_stopped: Callable[[], bool] = lambda: False  # Polled after each batch.

    def stops_at(self, rule_id: str) -> bool:
        """Return whether a violation of `rule_id` ends the campaign."""
        is_required = RULES[rule_id].is_required
        return rule_id == self.until_rule or (self.until_required_violation and is_required)


def run_campaign(
    profile: Profile,
    open_target: TargetFactory,
    config: CampaignConfig,
    progress: ProgressCallback | None = None,
) -> CampaignStats:
    """Run the scenarios of `profile` that `config` selects. Each worker calls `open_target`."""
    default_count = sys.maxsize if config.duration_seconds else profile.default_scenario_count
    indices = range(config.shard - 1, config.scenario_count or default_count, config.shard_count)
    uses_default_count = not (config.scenario_count or config.duration_seconds)
    stops_early = config.until_rule or config.until_required_violation
    batch_size = 1 if profile.uses_real_time or stops_early else BATCH_SIZE

    def run_batches(offsets: Iterator[int]) -> Iterator[CampaignStats]:
        assigned = (index for offset in offsets for index in indices[offset : offset + batch_size])
        with (
            open_target() as target,
            closing(_run_scenarios(profile, target, config, assigned)) as results,
        ):
            yield from map(_summarize_batch, batched(results, batch_size, strict=False))

    stats, started_at = CampaignStats(), monotonic()
    offsets = range(0, len(indices), batch_size)
    with closing(run_in_workers(run_batches, offsets, config.worker_count)) as batches:
        for batch in batches:
            stats.merge(batch)
            time_fraction = (monotonic() - started_at) / (config.duration_seconds or float("inf"))
            work_fraction = stats.scenario_count / len(indices)
            if uses_default_count:
                counts = stats.scenario_count, stats.crash_point_count
                work_fraction = config.shard_count * profile.get_default_progress(*counts)
            fraction = max(time_fraction, work_fraction)
            if progress:
                progress(profile.name, min(1, fraction))
            is_rule_violated = any(config.stops_at(key.rule) for key in stats.candidates)
            if fraction >= 1 or is_rule_violated or config.is_stopped():
                break
    return stats


def run_generated_scenario(
    profile: Profile, target: Target, seed: int, index: int
) -> Iterator[ScenarioResult]:
    """Run scenario number `index` of the campaign `seed` on `target`. A sweep has many results."""
    target.is_high_fidelity = isinstance(target, LocalTarget) and index % CODEC_CHECK_INTERVAL == 0
    return profile.generate_and_run(ScenarioRandom(seed, index), index, target)


def uses_instances(profile: Profile, target: Target, config: CampaignConfig) -> bool:
    """Return whether the campaign `config` runs scenarios of `profile` side by side on `target`."""
    return (
        config.allows_instances and isinstance(profile, LockstepProfile) and can_multiplex(target)
    )


def _run_scenarios(
    profile: Profile, target: Target, config: CampaignConfig, indices: Iterator[int]
) -> Generator[list[ScenarioResult]]:
    """Yield the results for each of `indices` in order. Several run at once if `target` allows."""

    def run_scenario(target: Target, index: int) -> list[ScenarioResult]:
        return list(run_generated_scenario(profile, target, config.seed, index))

    if uses_instances(profile, target, config):
        return Multiplexer(target).map(run_scenario, indices)
    return (run_scenario(target, index) for index in indices)


def _summarize_batch(results_by_scenario: Sequence[list[ScenarioResult]]) -> CampaignStats:
    stats = CampaignStats(scenario_count=len(results_by_scenario))
    for result in chain.from_iterable(results_by_scenario):
        stats.record_run(result)
    return stats
