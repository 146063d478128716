"""A whole check or replay of one target, from its `hello` to a report."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from time import monotonic

from msgspec import structs

from onceward_cli.command import ProgressCallback
from onceward_fuzz.campaign.confirmation import confirm_candidates, run_in_new_process
from onceward_fuzz.campaign.fallback import ProfileOutcome, check_with_fallback
from onceward_fuzz.campaign.runner import CampaignConfig, run_campaign, uses_instances
from onceward_fuzz.campaign.stats import CampaignStats, get_signature
from onceward_fuzz.campaign.workers import run_in_workers
from onceward_fuzz.formats.known_failures import KnownFailure
from onceward_fuzz.formats.replay_file import ReplayFile
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.profiles.base import Profile, Scenario, ScenarioResult, get_profile_name
from onceward_fuzz.reports.report import CheckReport, Failure, remove_duplicate_failures
from onceward_fuzz.targets.base import Target, TargetFactory
from onceward_fuzz.targets.local import LocalTarget
from onceward_properties.oracle.results import Violation
from onceward_properties.simulator.errors import AdapterError
from onceward_spec.recurring.lockstep import FEATURE_PREREQUISITES
from onceward_spec.rules import RULES


def run_check(
    open_target: TargetFactory,
    config: CampaignConfig,
    profile: str | None = None,
    enforce_all_rules: bool = False,
    progress: ProgressCallback | None = None,
    saved: Sequence[ReplayFile] = (),
    known: Sequence[KnownFailure] = (),
    report_each_signature: bool = False,
) -> CheckReport:
    """Check the target on `profile`, or on every profile that it declares if that is None.

    For each profile, the scenarios of the `known` failures and the `saved` replay files run first,
    and then the campaign that `config` describes. The campaign continues after a violation, because
    one bug often violates several rules, and the first to show is not always the most telling.

    `enforce_all_rules` makes implementation-defined rules binding, as they are for the reference.
    `report_each_signature` separates the failures of one rule, as a known-failures file needs.
    """
    started_at = monotonic()
    with open_target() as target:
        profile_names = select_profiles(target, profile)
        report = CheckReport(target.hello, profile_names, config.seed, enforce_all_rules)
    report.extent = f"scenarios: {config.scenario_count}, seconds: {config.duration_seconds}"
    report.shards, report.shard_count = (config.shard,), config.shard_count
    report.known = known
    if config.duration_seconds:
        config = replace(config, duration_seconds=config.duration_seconds / len(profile_names))

    def splits_by_signature(rule: str) -> bool:
        # The reports of shards may be merged into a known-failures file later.
        is_known = any(entry.rule == rule for entry in known)
        return is_known or report_each_signature or config.shard_count > 1

    saved_in_shard = saved if config.shard == 1 else ()
    regressions = {
        name: _run_regressions(report, PROFILES[name], open_target, saved_in_shard, config)
        for name in profile_names
    }

    def check_profile(name: str, config: CampaignConfig) -> ProfileOutcome:
        stats = CampaignStats()
        stats.merge(regressions[name])
        if not config.is_stopped():
            stats.merge(run_campaign(PROFILES[name], open_target, config, progress))
        report.is_interrupted = config.is_stopped()
        failures = []
        for failure in confirm_candidates(
            PROFILES[name],
            open_target,
            stats,
            config.worker_count,
            splits_by_signature,
            report.is_binding,
            report.known,
        ):
            failures.append(failure)
            if progress:
                progress(f"{name}: shrinking", 1)
        return ProfileOutcome(stats, failures)

    for name in profile_names:
        check = partial(check_profile, name)
        is_multiplexed = uses_instances(PROFILES[name], target, config)
        outcome = check_with_fallback(check, config) if is_multiplexed else check(config)
        report.stats.merge(outcome.stats)
        report.failures += outcome.failures
    report.failures = remove_duplicate_failures(report.failures)
    report.seconds = monotonic() - started_at
    return report


def run_replay(
    open_target: TargetFactory, scenario: Scenario, rule: str, enforce_all_rules: bool = False
) -> CheckReport:
    """Run `scenario`, which once violated `rule`, on the target, and report what happens now."""
    started_at = monotonic()
    profile = PROFILES[get_profile_name(scenario)]
    with open_target() as target:
        select_profiles(target, profile.name)
        report = CheckReport(target.hello, [profile.name], None, enforce_all_rules)
        result, trace = run_in_new_process(profile, scenario, rule, target)
        report.trace, report.replayed_rule = trace, rule
        report.stats.record_run(result)
        report.stats.scenario_count = 1
        if not result.results.has_violation:
            report.skipped_step_count = len(scenario.steps) - len(result.scenario.steps)
        for violation in result.results.violations.values():
            located = _locate_violation(violation, profile, result.scenario, target)
            report.failures.append(Failure(located, result.scenario, trace, is_confirmed=True))
    report.seconds = monotonic() - started_at
    return report


def select_profiles(target: Target, requested: str | None) -> list[str]:
    """Return the profiles to run on `target`: `requested`, or all that it declares if None."""
    declared, features = target.hello.profiles, target.hello.features or ()
    # The gateway has no wire protocol, so a pass would be the reference's and not the adapter's.
    if not isinstance(target, LocalTarget) and "gateway" in (requested, *declared):
        raise AdapterError("the `gateway` profile checks only the reference: give no command")
    names = [name for name in PROFILES if name in declared and requested in (None, name)]
    if not names:
        expected = requested or " or ".join(PROFILES)
        raise AdapterError(f"its `hello` lists the profiles {list(declared)}, not {expected}")
    for feature, prerequisites in FEATURE_PREREQUISITES.items():
        missing = [each for each in prerequisites if each not in features]
        if feature in features and missing:
            raise AdapterError(f"it declares the feature `{feature}` without `{missing[0]}`")
    return names


def _run_regressions(
    report: CheckReport,
    profile: Profile,
    open_target: TargetFactory,
    saved: Sequence[ReplayFile],
    config: CampaignConfig,
) -> CampaignStats:
    """Run the scenarios of `report.known` and of `saved` that belong to `profile`.

    Record in `report.known` how each entry fails now. The result holds only failure candidates, so
    that the counts of a seed do not depend on the contents of a directory.
    """
    entries: list[KnownFailure | ReplayFile] = [*report.known, *saved]
    rule_by_scenario = {
        entry.scenario: entry.rule
        for entry in entries
        if entry.scenario and get_profile_name(entry.scenario) == profile.name
    }

    def run_scenarios(scenarios: Iterator[Scenario]) -> Iterator[ScenarioResult]:
        with open_target() as target:
            for scenario in scenarios:
                if profile.uses_real_time:
                    rule = rule_by_scenario[scenario]
                    yield run_in_new_process(profile, scenario, rule, target)[0]
                else:
                    yield profile.run_scenario(scenario, target)

    stats, scenarios = CampaignStats(), list(rule_by_scenario)
    worker_count = config.worker_count if profile.uses_real_time else 1
    with closing(run_in_workers(run_scenarios, scenarios, worker_count)) as results:
        for scenario, result in zip(scenarios, results, strict=True):
            stats.record_run(result)
            report.replayed_count += 1
            report.known = [_update_signature(each, scenario, result) for each in report.known]
            if config.is_stopped():
                break
    return CampaignStats(candidates=stats.candidates)


def _update_signature(
    entry: KnownFailure, scenario: Scenario, result: ScenarioResult
) -> KnownFailure:
    violation = result.results.violations.get(entry.rule)
    if entry.scenario != scenario or violation is None:
        return entry
    return structs.replace(entry, signature=get_signature(violation))


def _locate_violation(
    violation: Violation, profile: Profile, scenario: Scenario, target: Target
) -> Violation:
    """Add to `violation` the length of the shortest prefix of `scenario` that shows it.

    A violation of a required rule ends its scenario, so only the other kind needs this search.
    """
    if profile.uses_real_time or RULES[violation.rule].is_required:
        return violation
    target.is_high_fidelity = False

    def is_shown_by_prefix(step_count: int) -> bool:
        prefix = structs.replace(scenario, steps=scenario.steps[:step_count])
        return violation.rule in profile.run_scenario(prefix, target).results.violations

    step_count = bisect_left(range(len(scenario.steps)), True, key=is_shown_by_prefix)
    return violation._replace(trace_step_count=step_count)
