"""The Hypothesis machine for durable continuation: five invariants, under crashes and restarts.

Each rule is one thing that a person, an agent or the environment does. After each rule, Hypothesis
checks every invariant against the recorded history. A rule's `issue` argument selects one of the
issues to which the rule applies at that moment.
"""

from typing import Any, ClassVar, get_args

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import Setup, Step
from onceward_properties.continuation.simulation import ContinuationSimulation
from onceward_properties.invariants import continuation as predicates
from onceward_properties.machines import strategies
from onceward_properties.machines.continuation_state import (
    MAX_MACHINE_ISSUE_COUNT,
    ContinuationMachineState,
    can_perform,
)
from onceward_properties.simulator.actions import Fault
from onceward_spec.continuation.records import (
    ContinuationKind,
    Risk,
    Status,
)
from onceward_spec.continuation.rule_ids import ContinuationRule
from onceward_spec.zones import HOUR_MS

# Fields of `Setup`. One that is absent has its default.
_setup_options = st.fixed_dictionaries(
    {},
    optional={
        "interval_ms": st.integers(1, 120_000),
        "runs_survive": st.just(True),
        "newest_call_first": st.just(True),
        "id_style": st.sampled_from(get_args(actions.IdStyle)),
        "text_style": st.just("special"),
    },
)
_issues = st.integers(0, MAX_MACHINE_ISSUE_COUNT - 1)
_agents = st.sampled_from(get_args(actions.AgentName))
_risks = st.sampled_from(get_args(Risk))
_outcomes = st.sampled_from(get_args(actions.RunOutcome))
_unfinished_outcomes = st.sampled_from(("quiet", "die", "yield", "transient"))
_user_inputs = st.sampled_from((None, "done", "todo"))
_kinds = st.sampled_from(get_args(ContinuationKind))
# A fault affects a port call whose name starts with one of these.
_operations = st.sampled_from(("", "store.begin", "store.commit", "run.start", "run."))


_has_issue = can_perform(actions.MoveIssue())
_has_live_run = can_perform(actions.EndRun())
_can_arm_fault = ContinuationMachineState.can_arm_fault


class ContinuationMachine(ContinuationMachineState):
    """Runs up to three issues on `implementation`, which is the reference unless it is replaced."""

    INVARIANT_RULES: ClassVar = {
        "never_stranded": ContinuationRule.NEVER_STRANDED,
        "one_run_at_a_time": ContinuationRule.ONE_RUN_AT_A_TIME,
        "one_wake_per_decision": ContinuationRule.ONE_WAKE_PER_KEY,
        "bounded_recovery": ContinuationRule.BOUNDED_RECOVERY,
        "done_stays_done": ContinuationRule.DONE_STAYS_DONE,
    }

    # The invariants

    @invariant()
    def never_stranded(self) -> None:
        """An assigned open issue has a live path, a durable wait or a visible disposition."""
        self.assert_invariant("never_stranded", predicates.find_stranded_issue(self.history))

    @invariant()
    def one_run_at_a_time(self) -> None:
        """An issue never has two live processes."""
        self.assert_invariant("one_run_at_a_time", predicates.find_overlapping_runs(self.history))

    @invariant()
    def one_wake_per_decision(self) -> None:
        """A yield or a wake request gives one wake, however often it is delivered."""
        self.assert_invariant("one_wake_per_decision", predicates.find_duplicate_wake(self.history))

    @invariant()
    def bounded_recovery(self) -> None:
        """Without progress, an issue gets no more automatic runs than the declared limit."""
        self.assert_invariant("bounded_recovery", predicates.find_unbounded_recovery(self.history))

    @invariant()
    def done_stays_done(self) -> None:
        """Only a person's input reopens a closed issue."""
        self.assert_invariant("done_stays_done", predicates.find_reopened_issue(self.history))

    # People

    @initialize(options=_setup_options, risk=_risks)
    def boot_and_create(self, options: dict[str, Any], risk: Risk) -> None:
        """Boot the implementation, and create the first issue."""
        self.simulation = ContinuationSimulation(
            self.implementation, Setup(**options), check_rules=self.monitors_enabled
        )
        self.perform(actions.CreateIssue(risk))

    @precondition(can_perform(actions.CreateIssue()))
    @rule(child=st.booleans(), assignee=_agents)
    def create_issue(self, child: bool, assignee: actions.AgentName) -> None:
        """Create another issue, perhaps as a child of the previous one."""
        self.perform(actions.CreateIssue(child=child, assignee=assignee))

    @precondition(_has_issue)
    @rule(issue=_issues, second_process=st.booleans())
    def comment(self, issue: int, second_process: bool) -> None:
        """Comment on an issue."""
        self.perform(actions.PostComment(), issue, second_process)

    @precondition(_has_issue)
    @rule(issue=_issues, send_count=st.integers(1, 3))
    def request_wake(self, issue: int, send_count: int) -> None:
        """Ask for a run under a new key, and send that request `send_count` times."""
        for send_index in range(send_count):
            self.perform(actions.RequestIssueWake(same_key=send_index > 0), issue)

    @precondition(_has_issue)
    @rule(issue=_issues, second_process=st.booleans())
    def repeat_first_wake_key(self, issue: int, second_process: bool) -> None:
        """Ask for a run under the first key that the issue ever used."""
        self.perform(actions.RequestIssueWake(first_key=True), issue, second_process)

    @precondition(_has_issue)
    @rule(issue=_issues, status=st.sampled_from(("done", "todo", *get_args(Status))))
    def move(self, issue: int, status: Status) -> None:
        """Move an issue to any status."""
        self.perform(actions.MoveIssue(status), issue)

    @precondition(_has_issue)
    @rule(issue=_issues, choice=st.integers(0, 2))
    def reassign(self, issue: int, choice: int) -> None:
        """Give an issue to another agent, or unassign it."""
        candidates = map(actions.AssignIssue, ("bob", "ada", None))
        applicable = [action for action in candidates if self.get_applicable_indices(action)]
        self.perform(applicable[choice % len(applicable)], issue)

    @precondition(can_perform(actions.PauseIssue()))
    @rule(issue=_issues)
    def pause(self, issue: int) -> None:
        """Pause an issue and its descendants."""
        self.perform(actions.PauseIssue(), issue)

    @precondition(can_perform(actions.PauseIssue(False)))
    @rule(issue=_issues)
    def lift_pause(self, issue: int) -> None:
        """Lift the pause of an issue."""
        self.perform(actions.PauseIssue(False), issue)

    @precondition(can_perform(actions.ResolveWait()))
    @rule(issue=_issues, wait=st.integers(0, 2), with_answer=st.booleans())
    def resolve_wait(self, issue: int, wait: int, with_answer: bool) -> None:
        """Resolve an open wait, with an answer if the implementation takes one."""
        takes_answer = "answers" in self.implementation.features
        self.perform(actions.ResolveWait(wait, with_answer and takes_answer), issue)

    @precondition(can_perform(actions.CancelRun()))
    @rule(issue=_issues)
    def cancel_run(self, issue: int) -> None:
        """Cancel the unfinished run of an issue."""
        self.perform(actions.CancelRun(), issue)

    @rule(agent=_agents, invokable=st.booleans(), budget=st.none() | st.integers(0, 3))
    def set_agent(self, agent: actions.AgentName, invokable: bool, budget: int | None) -> None:
        """Replace the settings of an agent."""
        self.perform(actions.ConfigureAgent(agent, invokable, budget))

    # Agents

    @precondition(_has_live_run)
    @rule(issue=_issues, outcome=_outcomes, kind=_kinds)
    def end_run(self, issue: int, outcome: actions.RunOutcome, kind: ContinuationKind) -> None:
        """End a run with any outcome."""
        self.perform(actions.EndRun(outcome, kind), issue)

    @precondition(_has_live_run)
    @rule(issue=_issues, outcome=_unfinished_outcomes)
    def end_run_and_wait(self, issue: int, outcome: actions.RunOutcome) -> None:
        """End a run with work left to do, and let the next tick pass."""
        self.perform(actions.EndRun(outcome), issue)
        self.perform(actions.AdvanceTime())

    @precondition(_has_live_run)
    @rule(issue=_issues, user_input=_user_inputs, outcome=_unfinished_outcomes)
    def end_run_after_input(
        self, issue: int, user_input: Status | None, outcome: actions.RunOutcome
    ) -> None:
        """During a run, a person moves its issue to `user_input`, or with None comments on it."""
        indices = self.get_applicable_indices(actions.EndRun())
        index = indices[issue % len(indices)]
        action = actions.MoveIssue(user_input) if user_input else actions.PostComment()
        self.perform_step(Step(action, issue=index))
        if self.simulation.get_live_run_id(index):  # A crash or a cancellation may have ended it.
            self.perform_step(Step(actions.EndRun(outcome), issue=index))
        for _ in range(2):
            self.perform(actions.AdvanceTime())

    @precondition(_has_live_run)
    @rule(
        issue=_issues,
        outcome=_unfinished_outcomes | _outcomes,
        comments=st.booleans(),
        repeats_product=st.booleans(),
    )
    def end_every_run(
        self, issue: int, outcome: actions.RunOutcome, comments: bool, repeats_product: bool
    ) -> None:
        """End each run of an issue the same way, until the declared limit is exceeded."""
        action = actions.EndRun(
            outcome, comments=comments, always=True, shows_product=repeats_product
        )
        self.perform(action, issue)

    @precondition(_has_issue)
    @rule(issue=_issues, kind=st.sampled_from(get_args(actions.WaitVariant)))
    def open_wait(self, issue: int, kind: actions.WaitVariant) -> None:
        """Open a wait of any kind."""
        self.perform(actions.OpenIssueWait(kind), issue)

    @precondition(_has_issue)
    @rule(issue=_issues)
    def record_product(self, issue: int) -> None:
        """Record a new work product."""
        self.perform(actions.RecordProduct(), issue)

    # The environment

    @rule(interval_count=st.integers(1, 3))
    def let_ticks_pass(self, interval_count: int) -> None:
        """Let `interval_count` intervals pass, with every timer on time."""
        for _ in range(interval_count):
            self.perform(actions.AdvanceTime())

    @precondition(can_perform(actions.SkipTime()))
    @rule(issue=_issues)
    def suspend_until_due(self, issue: int) -> None:
        """Suspend the scheduler until a retry or a wait is due."""
        self.perform(actions.SkipTime(), issue)

    @precondition(can_perform(actions.ResendResult()))
    @rule(issue=_issues, first=st.booleans())
    def redeliver_result(self, issue: int, first: bool) -> None:
        """Deliver the latest result of an issue again, or its first."""
        self.perform(actions.ResendResult(first), issue)

    @rule(down_ms=st.integers(0, 2 * HOUR_MS))
    def restart(self, down_ms: int) -> None:
        """Kill the scheduler between two steps, and boot it after `down_ms`."""
        self.perform(actions.Restart(down_ms))

    @precondition(can_perform(actions.StartSecondProcess()))
    @rule()
    def start_second_process(self) -> None:
        """Boot a second scheduler on the same store."""
        self.perform(actions.StartSecondProcess())

    @precondition(_can_arm_fault)
    @rule(operation=_operations, skip=strategies.fault_positions, after_effect=st.booleans())
    def crash_at_call(self, operation: str, skip: int, after_effect: bool) -> None:
        """Kill the scheduler at a later port call, before or after that takes effect."""
        self.arm_fault(Fault("crash-after" if after_effect else "crash-before", operation, skip))

    @precondition(_can_arm_fault)
    @rule(operation=_operations, skip=strategies.fault_positions)
    def lose_reply(self, operation: str, skip: int) -> None:
        """Let a later port call take effect, and return an error from it."""
        self.arm_fault(Fault("lose-reply", operation, skip))

    @precondition(_can_arm_fault)
    @rule(operation=_operations, skip=strategies.fault_positions)
    def fail_call(self, operation: str, skip: int) -> None:
        """Return an error from a later port call, with no effect."""
        self.arm_fault(Fault("fail", operation, skip))

    @precondition(_can_arm_fault)
    @rule(operation=st.sampled_from(("run.start", "run.stop")))
    def time_out_call(self, operation: str) -> None:
        """Return an error from the next `operation`, which may still take effect later."""
        self.arm_fault(Fault("time-out", operation))

    @precondition(_can_arm_fault)
    @rule()
    def hide_liveness(self) -> None:
        """Answer the next liveness read with "unknown"."""
        self.arm_fault(Fault("unknown", "run.alive"))

    @precondition(_can_arm_fault)
    @rule(operation=_operations, skip=strategies.fault_positions, after_effect=st.booleans())
    def delay_call(self, operation: str, skip: int, after_effect: bool) -> None:
        """Suspend a later port call, before or after it takes effect, so that tasks interleave."""
        self.arm_fault(Fault("delay-reply" if after_effect else "delay", operation, skip))

    @precondition(can_perform(actions.ReleaseDelayedCall()))
    @rule(index=st.integers(0, 1))
    def release_delayed_call(self, index: int) -> None:
        """Let a suspended port call continue."""
        self.perform(actions.ReleaseDelayedCall(index))

    @precondition(can_perform(actions.DeliverAbandonedCalls()))
    @rule()
    def deliver_abandoned_calls(self) -> None:
        """Let the runtime calls that timed out, or were open at a crash, take effect."""
        self.perform(actions.DeliverAbandonedCalls())
