"""`make scenario-numbers`: record which scenario of seed 1 detects each mutant.

The tests try that scenario before they search the whole campaign. A stale number therefore costs
time, and never changes a result.
"""

import json
import sys
from pathlib import Path

from onceward_fuzz.campaign.detection import DetectionResult, detect_mutant
from onceward_fuzz.campaign.workers import map_in_workers
from onceward_fuzz.mutants import MUTANTS

SCENARIO_NUMBERS_PATH = Path(__file__).parents[3] / "tests/data/scenario-numbers.json"


def detect_with_recorded_number(name: str) -> tuple[DetectionResult, int]:
    """Return the result of seed 1 for the mutant `name`, and the last scenario number that ran."""
    number: int | None = json.loads(SCENARIO_NUMBERS_PATH.read_text("utf-8")).get(name)
    if number and (result := detect_mutant(MUTANTS[name], seed=1, scenario_number=number)).failure:
        return result, number
    result = detect_mutant(MUTANTS[name], seed=1)
    return result, result.search_cost.scenario_count


def find_scenario_number(name: str) -> int | None:
    """Return the number of a scenario that detects the mutant `name`, or None if none does."""
    result, number = detect_with_recorded_number(name)
    return number if result.failure else None


def main() -> None:
    """Renew the stale numbers. Exit 1 if a mutant is missed."""
    numbers = dict(zip(MUTANTS, map_in_workers(find_scenario_number, list(MUTANTS)), strict=True))
    SCENARIO_NUMBERS_PATH.write_text(json.dumps(numbers, indent=1) + "\n", "utf-8")
    sys.exit("\n".join(f"{name} is missed" for name in numbers if not numbers[name]) or None)


if __name__ == "__main__":
    main()
