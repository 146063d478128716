"""What a campaign accumulates: counts, and the scenarios in which a rule was violated."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from onceward_fuzz.profiles.base import Scenario, ScenarioResult
from onceward_properties.oracle.results import Violation

CANDIDATES_PER_GROUP = 3  # All are shrunk, and the shortest result is reported.
MAX_GROUP_COUNT = 1000
# The parts of a message that depend on the scenario's data: quoted text, words with a digit (IDs,
# dates, times and counts), zone names and abbreviations, and names of weekdays and months.
_VARIABLE_TEXT = re.compile(
    r"""(?<!\w)'.*?'(?!\w)|".*?"|\S*\d\S*|\w+/\S+|\b[A-Z]{2,5}\b"""
    r"|\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\b"
)


def get_signature(violation: Violation) -> str:
    """Return what `violation` says apart from its data, to tell failures of one rule apart."""
    words = _VARIABLE_TEXT.sub(" ", violation.message).split()
    return " ".join((violation.variant, *words)).strip()


class FailureCandidate(NamedTuple):
    """A `scenario` that showed `violation` once, and has not been shrunk or replayed yet."""

    violation: Violation
    scenario: Scenario


class GroupKey(NamedTuple):
    """Candidates with equal keys are taken to show the same failure."""

    rule: str
    variant: str
    signature: str


@dataclass(slots=True)
class CampaignStats:
    """Totals over the scenarios of a campaign, or of a part of one."""

    scenario_count: int = 0
    step_count: int = 0
    call_count: int = 0
    reached: Counter[str] = field(default_factory=Counter)  # Evaluations of each rule.
    candidates: dict[GroupKey, list[FailureCandidate]] = field(default_factory=dict)
    crash_point_count: int = 0
    notes: set[str] = field(default_factory=set)

    def record_run(self, result: ScenarioResult) -> None:
        """Add the steps, calls, evaluations and violations of `result`."""
        self.step_count += len(result.scenario.steps)
        self.call_count += result.call_count
        self.crash_point_count += result.crash_point_count
        self.notes |= result.notes
        self.reached.update(result.results.reached)
        for violation in result.results.violations.values():
            scenario = replace(result.scenario, steps=result.scenario.steps[: violation.step_count])
            key = GroupKey(violation.rule, violation.variant, get_signature(violation))
            self._add_candidates(key, [FailureCandidate(violation, scenario)])

    def merge(self, other: CampaignStats) -> None:
        """Add the totals and candidates of `other`."""
        self.scenario_count += other.scenario_count
        self.step_count += other.step_count
        self.call_count += other.call_count
        self.crash_point_count += other.crash_point_count
        self.notes |= other.notes
        self.reached.update(other.reached)
        for key, candidates in other.candidates.items():
            self._add_candidates(key, candidates)

    def _add_candidates(self, key: GroupKey, candidates: list[FailureCandidate]) -> None:
        if key not in self.candidates and len(self.candidates) >= MAX_GROUP_COUNT:
            key = key._replace(signature="")  # Bounds the memory of a long, failing campaign.
        self.candidates[key] = select_shortest([*self.candidates.get(key, ()), *candidates])


def select_shortest(candidates: list[FailureCandidate]) -> list[FailureCandidate]:
    """Return the `CANDIDATES_PER_GROUP` of `candidates` that have the fewest steps."""
    return sorted(candidates, key=lambda each: len(each.scenario.steps))[:CANDIDATES_PER_GROUP]
