"""`make variants`: run a default check on each variant, and compare it with the correct verdict."""

import sys
from functools import partial
from pathlib import Path
from statistics import median
from time import monotonic
from typing import Literal, NamedTuple

import click

from onceward_fuzz.campaign.confirmation import shrink_and_confirm
from onceward_fuzz.campaign.fallback import ProfileOutcome, check_with_fallback
from onceward_fuzz.campaign.runner import CampaignConfig, run_campaign
from onceward_fuzz.campaign.shrinker import ShrinkBudget
from onceward_fuzz.campaign.workers import exit_on_sigterm, get_core_count, run_in_workers
from onceward_fuzz.formats.replay_file import write_replay_file
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.profiles.base import Profile
from onceward_fuzz.reports.report import Failure
from onceward_fuzz.targets.base import TargetFactory
from onceward_fuzz.targets.stdio import open_stdio_target
from onceward_properties.simulator.errors import AdapterError
from onceward_spec.rules import RULES
from variants.sets import SET_DIRECTORY, Variant, build_variant, get_replay_path, load_set

# The verdict does not depend on how short the counterexample is.
SHRINK_BUDGET = ShrinkBudget(run_count=40)


class VariantResult(NamedTuple):
    """The `verdict` on one variant, and the `failure` or the error (`detail`) that decided it."""

    verdict: Literal["pass", "fail", "error"]
    seconds: float
    detail: str = ""
    failure: Failure | None = None


def check_variant(variant: Variant, seed: int) -> VariantResult:
    """Run the default campaigns of `seed` on `variant`, up to the first required violation."""
    started_at = monotonic()
    config = CampaignConfig(seed, until_required_violation=True)
    with build_variant(variant) as command:
        for name in variant.profiles:
            search = partial(_find_failure, PROFILES[name], partial(open_stdio_target, command))
            try:
                stats, failures = check_with_fallback(search, config)
            except AdapterError as error:
                return VariantResult("error", monotonic() - started_at, str(error).splitlines()[0])
            for failure in failures:
                seconds = monotonic() - started_at
                detail = f"{failure.violation.rule} in scenario {stats.scenario_count}"
                if not failure.is_confirmed:
                    return VariantResult("error", seconds, f"unconfirmed: {detail}")
                return VariantResult("fail", seconds, "; ".join((detail, *stats.notes)), failure)
    return VariantResult("pass", monotonic() - started_at, "; ".join(stats.notes))


def _find_failure(
    profile: Profile, open_target: TargetFactory, config: CampaignConfig
) -> ProfileOutcome:
    """Run a campaign, and confirm only its first violation of a required rule."""
    stats = run_campaign(profile, open_target, config)
    for key, candidates in stats.candidates.items():
        if RULES[key.rule].is_required:
            with open_target() as target:
                failure = shrink_and_confirm(profile, candidates[:1], target, budget=SHRINK_BUDGET)
            return ProfileOutcome(stats, [failure])
    return ProfileOutcome(stats, [])


@click.command()
@click.argument("set_paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--seed", default=1, help="The seed of every check.")
@click.option("--only", "names", multiple=True, help="Check only the variant with this name.")
@click.option("--workers", default=get_core_count(), help="Variants to check at once.")
@click.option("--record", is_flag=True, help="Save each bug's counterexample for the tests.")
def main(
    set_paths: tuple[Path, ...], seed: int, names: tuple[str, ...], workers: int, record: bool
) -> None:
    """Score the oracle on SET_PATHS, or on every set. Exit 1 if any verdict is wrong."""
    exit_on_sigterm()
    wrong_count = 0
    for set_path in set_paths or sorted(SET_DIRECTORY.glob("*.json")):
        variants = [each for each in load_set(set_path) if not names or each.name in names]
        check_each = partial(map, partial(check_variant, seed=seed))
        results = []
        for variant, result in zip(
            variants, run_in_workers(check_each, variants, workers), strict=True
        ):
            is_correct = result.verdict == variant.expect
            wrong_count += not is_correct
            results.append((variant, result))
            mark = "ok" if is_correct else "WRONG"
            print(f"{mark:<6}{variant.name:<45}{result.verdict:<6}{result.detail}", flush=True)
            if record and result.failure:
                path = get_replay_path(set_path, variant)
                write_replay_file(path, result.failure.scenario, result.failure.violation)
        if results:
            print(f"{set_path.stem}: {_format_score(results)}", flush=True)
    sys.exit(1 if wrong_count else 0)


def _format_score(results: list[tuple[Variant, VariantResult]]) -> str:
    bugs = [result for variant, result in results if variant.expect == "fail"]
    conforming = [result for variant, result in results if variant.expect == "pass"]
    seconds = [result.seconds for result in bugs if result.verdict == "fail"]
    passed_count = sum(result.verdict == "pass" for result in conforming)
    median_text = f" (median {median(seconds):.1f} s)" if seconds else ""
    return (
        f"{len(seconds)} of {len(bugs)} bugs detected{median_text}, "
        f"{passed_count} of {len(conforming)} conforming variants passed"
    )


main()
