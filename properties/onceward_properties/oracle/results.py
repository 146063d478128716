"""What the monitors conclude from one scenario."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from onceward_spec.rule_id import RuleId
from onceward_spec.rules import RULES


class Violation(NamedTuple):
    """A departure from `rule`. `message` says what was observed and what was expected."""

    rule: str
    message: str
    # Distinguishes unrelated causes under one rule, so that each gets its own counterexample.
    variant: str = ""
    # How many scenario steps and trace steps lead up to the violation. None means all of them.
    step_count: int | None = None
    trace_step_count: int | None = None


@dataclass(slots=True)
class CheckResults:
    """How often each rule was evaluated in one scenario, and which rules were violated.

    The first violation of a required rule sets `has_violation`, and later ones are ignored: from
    that point the monitors' view of the implementation is unreliable. A departure from an
    implementation-defined rule is recorded, and checking continues.
    """

    reached: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    violations: dict[str, Violation] = field(default_factory=dict)
    has_violation: bool = False
    # The part of `reached` that fell in a trace segment with an injected fault.
    reached_under_fault: Counter[str] = field(default_factory=Counter)
    # How often a rule applied, but was not evaluated because a fault could explain a departure.
    exempted: Counter[str] = field(default_factory=Counter)
    _reached_before_fault: dict[str, int] | None = None

    def check_rule(self, rule: RuleId, holds: object, message: str) -> None:
        """Count one evaluation of `rule`, and record `message` if `holds` is false."""
        self.reached[rule] += 1
        if not holds:
            self.record_violation(rule, message)

    def record_violation(self, rule: RuleId, message: str, variant: str = "") -> None:
        """Record `message` as the violation of `rule`, unless that rule already has one."""
        if not self.has_violation and rule not in self.violations:
            self.reached[rule] += 1
            self.violations[str(rule)] = Violation(str(rule), message, variant)
            self.has_violation = RULES[rule].is_required

    def record_exemption(self, rule: RuleId) -> None:
        """Count that `rule` was not evaluated because of a fault."""
        self.exempted[rule] += 1

    def mark_fault(self) -> None:
        """Count evaluations in `reached_under_fault` from now until `end_segment`."""
        if self._reached_before_fault is None:
            self._reached_before_fault = dict(self.reached)

    def end_segment(self) -> None:
        """Note that every monitor has checked the trace segment that just ended."""
        if self._reached_before_fault is not None:
            for rule, count in self.reached.items():
                self.reached_under_fault[rule] += count - self._reached_before_fault.get(rule, 0)
            self._reached_before_fault = None
