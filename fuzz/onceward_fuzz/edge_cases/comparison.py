"""Running one scenario on the reference and on a mutant, to show the two traces side by side."""

from typing import NamedTuple

from msgspec.structs import replace

from onceward_fuzz.campaign.detection import detect_mutant
from onceward_fuzz.edge_cases.loader import EdgeCase
from onceward_fuzz.mutants import MUTANTS, Mutant
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.profiles.base import Scenario, get_profile_name
from onceward_fuzz.targets.reference import build_reference_target_factory
from onceward_properties.oracle.results import Violation
from onceward_properties.oracle.trace import Trace

_DETECTION_SEEDS = range(1, 10)


class TraceComparison(NamedTuple):
    """The traces of `mutant` and of the reference on the same steps."""

    mutant: Mutant
    violation: Violation
    mutant_trace: Trace  # It ends with the step at which `violation` is found.
    reference_trace: Trace

    @property
    def first_differing_step(self) -> int:
        """The number, from 1, of the first step that the traces differ on, or else of the last."""
        pairs = zip(self.mutant_trace.steps, self.reference_trace.steps, strict=False)
        for number, (actual, expected) in enumerate(pairs, 1):
            if (actual.when, actual.text) != (expected.when, expected.text):
                return number
        return len(self.mutant_trace.steps)


def compare_case_traces(case: EdgeCase) -> TraceComparison:
    """Run the scenario of `case` on the reference, and on its mutant until the rule is violated."""
    scenario, mutant, profile = case.scenario, MUTANTS[case.mutant], PROFILES[case.profile]
    reference_trace = _trace_reference(scenario)
    with build_reference_target_factory(profile.name, mutant)() as target:
        # A violation does not record its step, so longer and longer prefixes are run.
        for step_count in range(1, len(scenario.steps) + 1):
            prefix = replace(scenario, steps=scenario.steps[:step_count])
            result, mutant_trace = profile.run_with_trace(prefix, target)
            if violation := result.results.violations.get(case.rule):
                return TraceComparison(mutant, violation, mutant_trace, reference_trace)
    raise LookupError(f"the mutant {case.mutant} does not violate {case.rule} in case {case.id}")


def compare_rule_traces(rule: str) -> TraceComparison:
    """Search for a scenario in which the first mutant of `rule` violates it, and trace that."""
    mutant = next(mutant for mutant in MUTANTS.values() if mutant.rule == rule)
    for seed in _DETECTION_SEEDS:
        if failure := detect_mutant(mutant, seed).failure:
            reference_trace = _trace_reference(failure.scenario)
            return TraceComparison(mutant, failure.violation, failure.trace, reference_trace)
    raise LookupError(f"no campaign detects the mutant {mutant.name} of the rule {rule}")


def _trace_reference(scenario: Scenario) -> Trace:
    profile = PROFILES[get_profile_name(scenario)]
    with build_reference_target_factory(profile.name)() as target:
        _, trace = profile.run_with_trace(scenario, target)
    return trace
