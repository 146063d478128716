"""Counts how often a default check gives the right verdict on each variant of the sample scheduler.

    PYTHONPATH=tests python fuzz/tools/benchmarks/measure_verdicts.py [--runs N] [VARIANT...]

Each run has a seed of its own. The run of a bug ends at the first violation of its rule, which must
then be confirmed. A corrected version gets a whole check, and must pass. Every variant gets its
first run before any gets a second, so the counts are also useful after Ctrl-C.
"""

import os
import sys
from collections import Counter
from contextlib import suppress
from itertools import product

import click

from blackbox_support import BUGS, ROUTES, build_sample_factory
from onceward_fuzz.campaign.check import run_check
from onceward_fuzz.campaign.runner import CampaignConfig
from onceward_spec.rules import RULES

EXPECTED_RULES = {bug: rule for bug, (rule, _) in BUGS.items()}
EXPECTED_RULES |= dict.fromkeys(corrected for _, corrected in BUGS.values())
CASES = list(product(EXPECTED_RULES, ROUTES))


def check_variant(variant, route, seed):
    """Check `variant` by `route` with `seed`, print the result, and return whether it is right."""
    rule, start_cpu_seconds = EXPECTED_RULES[variant], sum(os.times()[:4])
    report = run_check(build_sample_factory(variant, route), CampaignConfig(seed, until_rule=rule))
    statuses = {each.id: report.get_rule_status(each) for each in RULES.values()}
    is_right = statuses[rule] == "violated" if rule else report.verdict == "pass"
    print(
        f"{'right' if is_right else 'WRONG'}: {variant}, {route}, seed {seed}: {report.verdict},",
        *(f"{id} {s}," for id, s in statuses.items() if s in ("violated", "unconfirmed")),
        f"{report.stats.scenario_count} scenarios, {report.stats.crash_point_count} crash points,",
        f"{sum(os.times()[:4]) - start_cpu_seconds:.1f} CPU seconds, load {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    return is_right


@click.command(help=__doc__)
@click.option("--runs", "run_count", default=20, help="The number of runs of each case.")
@click.option("--first-run", "first_index", default=0, help="The index of the first run.")
@click.argument("variants", nargs=-1, type=click.Choice(list(EXPECTED_RULES)))
def main(run_count, first_index, variants):
    run_counts, right_counts = Counter(), Counter()
    cases = [case for case in CASES if case[0] in (variants or EXPECTED_RULES)]
    with suppress(KeyboardInterrupt):
        for index, case in product(range(first_index, first_index + run_count), cases):
            right_counts[case] += check_variant(*case, 1 + index * len(CASES) + CASES.index(case))
            run_counts[case] += 1
    for case in cases:
        print(f"{', '.join(case)}: {right_counts[case]} of {run_counts[case]}")
    sys.exit(right_counts != run_counts)


if __name__ == "__main__":
    main()
