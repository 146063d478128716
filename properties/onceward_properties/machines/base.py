"""The base classes of the Hypothesis machines.

Theory of operation
-------------------
A machine wraps the same simulation that the seeded campaign drives. Each `@rule` performs one step
of it, and each `@invariant()` applies one predicate to the history that has been recorded so far.
Hypothesis chooses the rules and their arguments, and shrinks a failing sequence.

A fault is a rule of its own, so that it shows in a failure. The rule only *arms* the fault, which
is then injected into the first matching port call of a later step.

The simulation records every step that it performs. So when Hypothesis reports its shrunk example,
the machine has that example as a scenario. It runs the scenario again to format a trace, and saves
it as a replay file.
"""

import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import hypothesis
from hypothesis.control import current_build_context
from hypothesis.stateful import RuleBasedStateMachine, invariant
from msgspec.structs import replace

from onceward_properties.oracle.results import CheckResults, Violation
from onceward_properties.oracle.trace import Trace, format_trace_lines
from onceward_properties.simulator.actions import Fault
from onceward_properties.simulator.simulation import Simulation
from onceward_spec.rules import RULES

MAX_ARMED_FAULTS = 2


class InvariantViolationError(AssertionError):
    """A machine found `violation` by running `scenario`."""

    def __init__(self, message: str, violation: Violation, scenario: Any) -> None:
        super().__init__(message)
        self.violation = violation
        self.scenario = scenario


class OracleMachine(RuleBasedStateMachine):
    """A machine that checks named invariants and the monitors' rules, and reports a failure."""

    # For each `@invariant()` method that states a core invariant: the rule that it corresponds to.
    INVARIANT_RULES: ClassVar[Mapping[str, str]] = {}
    # False in a machine from `with_only_invariant`. Pass it on to the simulation.
    monitors_enabled: ClassVar[bool] = True
    # The reference must also satisfy the implementation-defined rules. Other schedulers need not.
    required_rules_only: ClassVar[bool] = False

    @classmethod
    def with_only_invariant(cls, name: str) -> type[Self]:
        """Return a machine that checks the invariant `name` and nothing else."""
        if name not in cls.INVARIANT_RULES:
            raise ValueError(f"name is {name!r}; expected one of {list(cls.INVARIANT_RULES)}")
        disabled_checks = {*cls.INVARIANT_RULES, "other_rules_hold"} - {name}
        attributes = {"monitors_enabled": False, **dict.fromkeys(disabled_checks)}
        return type(cls.__name__, (cls,), attributes)

    @abstractmethod
    def get_results(self) -> CheckResults:
        """Return what the monitors have concluded so far."""

    @abstractmethod
    def build_scenario(self) -> Any:
        """Return the setup and the steps that have been performed, as the profile's scenario."""

    @abstractmethod
    def trace_scenario(self, scenario: Any) -> Trace:
        """Run `scenario` from its start, and return its trace."""

    def save_replay(self, scenario: Any, violation: Violation) -> str | None:
        """Save `scenario`, and return the command that replays it.

        This package does no file I/O. `onceward_fuzz.testing.build_state_machine` overrides it.
        """
        return None

    @invariant()
    def other_rules_hold(self) -> None:
        """The monitors have found no violation of any rule in the specification."""
        for violation in self.get_results().violations.values():
            if RULES[violation.rule].is_required or not self.required_rules_only:
                __tracebackhide__ = True
                raise self._build_error(violation)

    def assert_invariant(self, name: str, counterexample: str | None) -> None:
        """Fail under the invariant `name` if its predicate returned a `counterexample`."""
        rule, results = str(self.INVARIANT_RULES[name]), self.get_results()
        # One bug often breaks several invariants. If the monitors have attributed it to another
        # rule, that rule's check fails instead, so that the machine and a replay name the same one.
        is_attributed_elsewhere = results.has_violation and rule not in results.violations
        if counterexample is not None and not is_attributed_elsewhere:
            __tracebackhide__ = True
            raise self._build_error(Violation(rule, counterexample))

    def check_invariants(
        self,
        settings: hypothesis.settings,
        output: Callable[[str], object],
        runtimes: dict[str, float],
    ) -> None:
        """Print only an invariant that fails. Hypothesis would print all, after every step."""
        __tracebackhide__ = True
        calls: list[str] = []
        try:
            super().check_invariants(settings, calls.append, runtimes)
        except InvariantViolationError:
            if calls:
                output(calls[-1])
            raise

    def _build_error(self, violation: Violation) -> InvariantViolationError:
        names = [name for name, rule in self.INVARIANT_RULES.items() if rule == violation.rule]
        subject = f"rule {violation.rule}"
        if names:
            subject = f"invariant {names[0]} ({subject})"
        lines = [f"{subject} is violated: {violation.message}"]
        scenario = self.build_scenario()
        # Hypothesis discards all but the last of the many failures that it sees while shrinking.
        if not hypothesis.currently_in_test_context() or current_build_context().is_final:
            lines += ["", *format_trace_lines(self.trace_scenario(scenario)), ""]
            if replay_command := self.save_replay(scenario, violation):
                lines += [f"Replay: {replay_command}", ""]
        return InvariantViolationError("\n".join(lines), violation, scenario)


class LockstepMachine[S: Simulation](OracleMachine):
    """A machine over a lockstep simulation, which its `@initialize` rule assigns to `simulation`.

    Every example ends with a liveness phase, so an implementation that does nothing fails.
    """

    simulation: S

    def __init__(self) -> None:
        super().__init__()
        self.skipped_steps: list[Any] = []  # Empty as long as every `@precondition` is exact.
        self._armed_faults: tuple[Fault, ...] = ()

    @abstractmethod
    def run_liveness_phase(self) -> None:
        """Stop all faults in the simulation, and give outstanding work the time to finish."""

    def get_results(self) -> CheckResults:
        """Return the results of the simulation."""
        return self.simulation.results

    def can_arm_fault(self) -> bool:
        """The precondition of a rule that calls `arm_fault`."""
        return len(self._armed_faults) < MAX_ARMED_FAULTS

    def arm_fault(self, fault: Fault) -> None:
        """Add `fault` to every later step, until one of them has a call for it to affect."""
        if fault not in self._armed_faults:
            self._armed_faults += (fault,)

    def perform_step(self, step: Any) -> None:
        """Perform `step` with the armed faults, and disarm those that were injected."""
        if self._armed_faults:
            step = replace(step, faults=self._armed_faults)
        if self.get_results().has_violation:
            return  # An earlier step of the same rule has failed, which the invariants report next.
        if not self.simulation.perform(step):
            self.skipped_steps.append(step)
        elif self._armed_faults:
            injected = self.simulation.performed[-1].faults
            self._armed_faults = tuple(each for each in self._armed_faults if each not in injected)

    def teardown(self) -> None:
        """Run and check the liveness phase, unless the example has already failed."""
        __tracebackhide__ = True
        # Hypothesis calls this from a `finally` block, even if no rule has run.
        if sys.exception() is None and self.monitors_enabled and hasattr(self, "simulation"):
            self.other_rules_hold()
            self.run_liveness_phase()
            self.other_rules_hold()
