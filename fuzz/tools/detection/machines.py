"""Measures what each invariant of a Hypothesis machine detects with every other check off.

    python -m detection.machines [PROFILE [INVARIANT...]]

For each invariant, it runs the machine on every mutant of the invariant's rule with five seeds, and
shrinks each failure. The table shows medians.

It exits 1 unless every invariant detects at least three mutants on all five
seeds, with a median of at most eight steps.
"""

import re
import sys
from statistics import median
from typing import NamedTuple

import hypothesis
from hypothesis.stateful import run_state_machine_as_test

from docgen.markdown import format_table
from onceward_fuzz.campaign.workers import map_in_workers
from onceward_fuzz.mutants import MUTANTS, Mutant
from onceward_fuzz.profiles.base import get_profile_name
from onceward_fuzz.testing.machines import MACHINES, build_machine_settings
from onceward_properties.machines.base import InvariantViolationError

SEEDS = range(1, 6)
MAX_EXAMPLES = 1000
MIN_DETECTED_MUTANTS = 3
MAX_MEDIAN_STEPS = 8


class MachineDetection(NamedTuple):
    """A failure, and how many examples Hypothesis generated until it first saw one."""

    error: InvariantViolationError
    example_count: int

    @property
    def step_count(self) -> int:
        """The number of rule calls that Hypothesis prints for the failure."""
        calls = re.findall(r"^state\.(\w+)\(", "\n".join(self.error.__notes__), re.MULTILINE)
        machine = MACHINES[get_profile_name(self.error.scenario)]
        checks = {*machine.INVARIANT_RULES, "other_rules_hold", "teardown"}
        return sum(name not in checks for name in calls)


def detect_with_machine(
    mutant: Mutant, seed: int, invariant: str | None = None, shrink: bool = True
) -> MachineDetection | None:
    """Run the machine of `mutant`'s profile on it, with only `invariant` if that is given."""
    machine = MACHINES[mutant.profile]
    if invariant:
        machine = machine.with_only_invariant(invariant)
    outcomes: list[bool] = []  # For each example: whether it failed.

    class CountingMachine(machine):  # type: ignore[valid-type, misc]
        def teardown(self) -> None:
            try:
                super().teardown()
            finally:
                outcomes.append(isinstance(sys.exception(), InvariantViolationError))

    phases = [hypothesis.Phase.generate] + [hypothesis.Phase.shrink] * shrink
    settings = build_machine_settings(
        max_examples=MAX_EXAMPLES, database=None, derandomize=False, phases=phases
    )
    try:
        with mutant.open_target():
            run_state_machine_as_test(hypothesis.seed(seed)(CountingMachine), settings=settings)
    except InvariantViolationError as error:
        return MachineDetection(error, outcomes.index(True) + 1)
    return None


def get_invariant_mutants(profile: str, invariant: str) -> list[Mutant]:
    """Return the mutants of `profile` that break the rule of `invariant`."""
    rule = MACHINES[profile].INVARIANT_RULES[invariant]
    return [each for each in MUTANTS.values() if (each.profile, each.rule) == (profile, rule)]


def _measure_mutant(task: tuple[str, str]) -> list[tuple[int, int, int]]:
    """Return the counts of examples, steps and trace lines for each seed that detects it."""
    invariant, mutant_name = task
    detections = (detect_with_machine(MUTANTS[mutant_name], seed, invariant) for seed in SEEDS)
    return [
        (each.example_count, each.step_count, len(each.error.scenario.steps))
        for each in detections
        if each
    ]


def main(profile: str = "recurring", *invariants: str) -> None:
    """Print one row for each mutant of each of `invariants`, or of all invariants of `profile`."""
    rows, shortfalls = [], []
    for invariant in invariants or MACHINES[profile].INVARIANT_RULES:
        tasks = [(invariant, mutant.name) for mutant in get_invariant_mutants(profile, invariant)]
        reliable_count = 0
        for (_, name), counts in zip(tasks, map_in_workers(_measure_mutant, tasks), strict=True):
            medians = [median(column) for column in zip(*counts, strict=True)]
            cells = [f"{value:g}" for value in medians] or ["", "", ""]
            rows.append((f"`{invariant}`", f"`{name}`", f"{len(counts)} of {len(SEEDS)}", *cells))
            reliable_count += len(counts) == len(SEEDS) and medians[1] <= MAX_MEDIAN_STEPS
        if reliable_count < MIN_DETECTED_MUTANTS:
            shortfalls.append(f"{invariant} reliably detects only {reliable_count} mutants")
    headings = ("Invariant", "Mutant", "Seeds", "Examples", "Steps", "Trace lines")
    print(format_table(headings, rows))
    sys.exit("\n".join(shortfalls) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
