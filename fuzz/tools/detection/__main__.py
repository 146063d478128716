"""`make detection`: run the default campaign on each mutant with five seeds, and print its cost.

With no arguments it prints one row for each profile. With the names of mutants, it prints one row
for each of them. It exits 1 if a mutant is missed on any seed.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from docgen.markdown import format_table
from onceward_fuzz.campaign.detection import DetectionResult, detect_mutant
from onceward_fuzz.campaign.workers import map_in_workers
from onceward_fuzz.mutants import MUTANTS

SEEDS = range(1, 6)
_HEADINGS = ("", "Runs", "Missed", "Scenarios", "Seconds", "Seconds to shrink", "Steps")


def detect_on_each_seed(name: str) -> list[DetectionResult]:
    """Return the result for the mutant `name` on each of `SEEDS`."""
    return [detect_mutant(MUTANTS[name], seed) for seed in SEEDS]


def format_row(label: str, results: list[DetectionResult]) -> list[str]:
    """Return the cells of the row `label`: the median and maximum of the successful `results`."""
    detected = [each for each in results if each.failure]
    return [
        label,
        f"{len(results):,}",
        f"{len(results) - len(detected):,}",
        _format_range([each.search_cost.scenario_count for each in detected]),
        _format_range([each.search_cost.seconds for each in detected], 2),
        _format_range([each.total_seconds - each.search_cost.seconds for each in detected], 2),
        _format_range([each.step_count for each in detected]),
    ]


def _format_range(values: Sequence[float], digits: int = 0) -> str:
    return f"{median(values):,.{digits}f} / {max(values):,.{digits}f}" if values else ""


def main(names: list[str]) -> None:
    """Print the table for the mutants `names`, or for all mutants if that is empty."""
    results_by_label: dict[str, list[DetectionResult]] = defaultdict(list)
    missed = []
    for results in map_in_workers(detect_on_each_seed, names or list(MUTANTS)):
        mutant = MUTANTS[results[0].name]
        results_by_label[f"`{mutant.name if names else mutant.profile}`"] += results
        seeds = [seed for seed, result in zip(SEEDS, results, strict=True) if not result.failure]
        missed += [f"{mutant.name} is missed on seed {seed}" for seed in seeds]
    print(format_table(_HEADINGS, (format_row(*item) for item in results_by_label.items())))
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main(sys.argv[1:])
