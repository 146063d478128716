"""Running each mutant on the scenarios that reach it, until a required rule detects it.

Theory of operation
-------------------
Each scenario first runs on the unmodified reference, which gives the lines that it executes and
digests of its output. It then runs on the live mutants of those lines.

Most of the cost is in mutants that nothing detects. So mutants that have survived a few scenarios
share one run, at most one for each function, in groups that change with every scenario. If a shared
run shows anything new, the group is bisected. Only a run of a single mutant changes its outcome.
"""

from collections import defaultdict
from dataclasses import dataclass
from random import Random

from mutation.generation import GeneratedMutant
from mutation.outcomes import FINAL_OUTCOMES, OUTPUT_OUTCOMES, Outcome
from mutation.traces import OutputDigests
from mutation.trials import LineCoverage, ScenarioKey, TrialResult, run_trial
from onceward_fuzz.targets.base import Target


@dataclass(slots=True)
class MutantRecord:
    """The most severe `outcome` of one mutant so far, and the `scenario` that gave it."""

    outcome: Outcome = Outcome.UNREACHED
    cause: str = ""  # The rule that was violated, or the class of the exception.
    scenario: ScenarioKey | None = None
    run_count: int = 0


class MutantEvaluator:
    """Keeps a record for each of `mutants`, and runs at most `max_group_size` of them together."""

    def __init__(
        self, target: Target, seed: int, mutants: list[GeneratedMutant], max_group_size: int
    ) -> None:
        self.records = {mutant.name: MutantRecord() for mutant in mutants}
        self._target, self._seed, self._max_group_size = target, seed, max_group_size
        self._live_mutants = mutants
        self._coverage = LineCoverage()

    def run_scenario(self, scenario: ScenarioKey) -> None:
        """Run `scenario` on every live mutant whose lines it executes, and update `records`."""
        with self._coverage.measure() as executed_lines:
            baseline = run_trial(self._target, self._seed, scenario, [], records_output=True)
        if baseline.digests is None:
            raise SystemExit(f"the unmodified reference fails on {scenario}: {baseline}")
        self._live_mutants = [
            each for each in self._live_mutants if self._get_outcome(each) not in FINAL_OUTCOMES
        ]
        reached = [m for m in self._live_mutants if executed_lines[m.module].intersection(m.lines)]
        Random(str(scenario)).shuffle(reached)
        for group in self._form_groups(reached):
            self._run_group(scenario, group, baseline.digests)

    def _get_outcome(self, mutant: GeneratedMutant) -> Outcome:
        return self.records[mutant.name].outcome

    def _form_groups(self, mutants: list[GeneratedMutant]) -> list[list[GeneratedMutant]]:
        """Group mutants with equal outcomes, so that one cannot hide a change in another's."""
        groups_by_key: dict[tuple[Outcome, int], list[dict[str, GeneratedMutant]]]
        groups_by_key = defaultdict(list)
        for mutant in mutants:
            record = self.records[mutant.name]
            size = 1 if record.run_count < 3 else 4 if record.run_count < 15 else len(mutants)
            size = min(size, self._max_group_size)
            groups = groups_by_key[record.outcome, size]
            group = next((g for g in groups if len(g) < size and mutant.function not in g), None)
            if group is None:
                groups.append(group := {})
            group[mutant.function] = mutant
        return [list(group.values()) for groups in groups_by_key.values() for group in groups]

    def _run_group(
        self, scenario: ScenarioKey, group: list[GeneratedMutant], expected: OutputDigests
    ) -> None:
        previous_outcome = self._get_outcome(group[0])
        # Once the observable output is known to differ, only a detection is new.
        records_output = previous_outcome < Outcome.SURVIVED
        result = run_trial(self._target, self._seed, scenario, group, records_output)
        outcome = _classify(result, expected)
        if outcome > previous_outcome and len(group) > 1:
            self._run_group(scenario, group[::2], expected)
            self._run_group(scenario, group[1::2], expected)
            return
        for mutant in group:
            record = self.records[mutant.name]
            record.run_count += 1
            if outcome > record.outcome:
                record.outcome, record.cause, record.scenario = outcome, result.cause, scenario


def _classify(result: TrialResult, expected: OutputDigests) -> Outcome:
    if result.outcome is not None:
        return result.outcome
    comparisons = zip(OUTPUT_OUTCOMES, result.digests or (), expected, strict=False)
    differences = (outcome for outcome, actual, baseline in comparisons if actual != baseline)
    return next(differences, Outcome.SAME_OUTPUT)
