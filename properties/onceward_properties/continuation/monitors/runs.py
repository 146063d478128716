"""How runs end: that a live one is not reaped, and what the record of an ended one says."""

from onceward_properties.continuation import events
from onceward_properties.continuation.segments import ContinuationSegment, IssueTransition
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import RUN_ENDINGS, RunRecord
from onceward_spec.continuation.rule_ids import ContinuationRule
from onceward_spec.zones import HOUR_MS

RUN_TIMEOUT_MS = HOUR_MS


class LiveRunMonitor(Monitor[ContinuationSegment]):
    """Checks `live-run-kept`. Only a fault in `run.start` exempts a run, and no other fault."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._exempt_run_ids: set[str] = set()
        self._killed_run_ids: set[str] = set()

    def on_run_reported_dead(self, event: events.RunReportedDead) -> None:
        """Exempt a run that the scheduler was told has no process."""
        self._exempt_run_ids.add(event.run)

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check that no run which had a process all along has become `interrupted`."""
        self._killed_run_ids |= segment.killed_run_ids
        self._exempt_runs(segment)
        for transition in segment.transitions:
            for run in transition.changed_runs:
                was_alive = run.id in segment.processes or run.id in self._killed_run_ids
                if run.status == "interrupted" and was_alive:
                    self._check_reaped_run(transition, run)
        if segment.end_ms > segment.start_ms or segment.has_boot:
            kept_count = len(segment.processes.keys() - self._exempt_run_ids)
            self.results.reached[ContinuationRule.LIVE_RUN_KEPT] += kept_count

    def _check_reaped_run(self, transition: IssueTransition, run: RunRecord) -> None:
        age_ms = transition.segment.end_ms - (run.started_at or 0)
        if run.id not in self._exempt_run_ids and age_ms < RUN_TIMEOUT_MS:
            message = f"a run of {transition.id} is reaped as lost, though its process was alive"
            self.results.record_violation(ContinuationRule.LIVE_RUN_KEPT, message)

    def _exempt_runs(self, segment: ContinuationSegment) -> None:
        # After a crash, the scheduler cannot know what became of a `run.start` that was open.
        is_start_uncertain = (segment.has_boot and not segment.is_fault_free) or any(
            fault.operation == "run.start" for fault in segment.faults
        )
        if is_start_uncertain and segment.starts:
            self._exempt_run_ids.update(start.call.run for start in segment.starts)
            self.results.record_exemption(ContinuationRule.LIVE_RUN_KEPT)
        for command, *_ in segment.exchanges:
            match command:
                case commands.Cancel() | commands.Finish():
                    self._exempt_run_ids.add(command.run)
                case commands.SetAgent():
                    self._exempt_runs_below(segment, None)
                case commands.Move() | commands.Assign() | commands.Pause():
                    self._exempt_runs_below(segment, command.issue)

    def _exempt_runs_below(self, segment: ContinuationSegment, issue_id: str | None) -> None:
        """Exempt the runs of `issue_id` and its descendants, or with None of every issue."""
        for issue in segment.after.issues.values():
            if issue_id is None or issue_id in segment.forest.get_lineage(issue.id):
                self._exempt_run_ids.update(run.id for run in issue.runs if run.started_at)


class LostStartMonitor(Monitor[ContinuationSegment]):
    """Checks that a claimed run gets its `run.start`, as `queued-work-starts` requires."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._unstarted_run_ids: set[str] = set()  # Claimed, and undisturbed since.
        self._issued_run_ids: set[str] = set()

    def on_run_start_issued(self, event: events.RunStartIssued) -> None:
        """Note the run that the scheduler tried to start."""
        self._issued_run_ids.add(event.call.run)
        self._unstarted_run_ids.discard(event.call.run)

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check that no run is reaped in `segment` whose start nothing prevented."""
        if not segment.is_fault_free or segment.has_boot or segment.has_second_process:
            self._unstarted_run_ids.clear()
            return
        if segment.exchanges and segment.sleep_allowance_ms:  # A command may overtake a start.
            self._unstarted_run_ids.clear()
        for transition in segment.transitions:
            for run in transition.changed_runs:
                if run.status == "running":
                    self._unstarted_run_ids.add(run.id)
                elif run.status == "interrupted" and run.id in self._unstarted_run_ids:
                    message = f"a run of {transition.id} is claimed and reaped with no `run.start`"
                    self.results.record_violation(ContinuationRule.QUEUED_WORK_STARTS, message)
        self._unstarted_run_ids -= self._issued_run_ids


class RunEndingMonitor(Monitor[ContinuationSegment]):
    """Checks `run-endings`, and that `hung-run-ends` ends no run early."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._cancel_requested_ids: set[str] = set()
        self._cancel_recorded_ids: set[str] = set()  # Recorded, and not yet carried out.

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the record of each run that ended in `segment`, and the budgets that were spent."""
        for transition in segment.transitions:
            self._check_cancels(transition)
            for run in transition.changed_runs if segment.is_fault_free else ():
                if run.status in RUN_ENDINGS:
                    self._check_ending(transition, run)
        if segment.is_fault_free and not segment.get_commands(commands.SetAgent):
            self._check_charges(segment)

    def _check_cancels(self, transition: IssueTransition) -> None:
        rule = ContinuationRule.RUN_ENDINGS
        cancelled_ids = {cancel.run for cancel in transition.get_commands(commands.Cancel)}
        self._cancel_requested_ids |= cancelled_ids
        if transition.isolated_exchange and transition.gained_recovery_action:
            self._cancel_recorded_ids |= cancelled_ids
        for run in transition.changed_runs:
            if run.id in self._cancel_recorded_ids and run.finished_at:
                message = f"a run whose cancel was recorded ends as {run.status}"
                self.results.check_rule(rule, run.status == "cancelled", message)
        if isinstance(cancel := transition.acknowledged_command, commands.Cancel):
            target = transition.runs_after.get(cancel.run)
            message = "a cancel is completed, and its run is not cancelled"
            self.results.check_rule(rule, target and target.status == "cancelled", message)

    def _check_ending(self, transition: IssueTransition, run: RunRecord) -> None:
        rule, segment = ContinuationRule.RUN_ENDINGS, transition.segment
        finishes = [each for each in transition.get_commands(commands.Finish) if each.run == run.id]
        has_code = run.error_code == finishes[0].error if finishes else run.error_code
        message = f"a {run.status} run has the errorCode {run.error_code}"
        self.results.check_rule(rule, has_code, message)
        if finishes and run.status == "failed" and not transition.is_cancelled_by_ancestor:
            decided, status = (
                run.result_json and run.result_json.issue_status_after,
                transition.after.status,
            )
            may_differ = transition.has_claim or (transition.gained_recovery_action and decided)
            message = f"a failed run decided {decided}, and {transition.id} is {status}"
            self.results.check_rule(rule, decided == status or may_differ, message)
        was_killed = run.id in segment.killed_run_ids
        if run.status == "timed_out" or (run.status == "failed" and was_killed):
            duration_ms = (run.finished_at or 0) - (run.started_at or 0)
            message = f"a run is stopped after {duration_ms // 1000} s; expected an hour"
            holds = duration_ms >= RUN_TIMEOUT_MS
            self.results.check_rule(ContinuationRule.HUNG_RUN_ENDS, holds, message)
        elif run.status == "cancelled" and run.started_at:
            lineage = segment.forest.get_lineage(transition.id)
            is_in_cancelled_tree = not segment.forest.cancelled_ids.isdisjoint(lineage)
            holds = run.id in self._cancel_requested_ids or is_in_cancelled_tree
            self.results.check_rule(rule, holds, "a run is cancelled, though nobody cancelled it")

    def _check_charges(self, segment: ContinuationSegment) -> None:
        for agent_id, agent in segment.after.agents.items():
            earlier = segment.before.agents.get(agent_id)
            if earlier and earlier.budget != agent.budget:
                start_count = sum(start.call.agent_id == agent_id for start in segment.starts)
                charge = (earlier.budget or 0) - (agent.budget or 0)
                message = f"{agent_id} is charged {charge} for {start_count} started runs"
                self.results.check_rule(
                    ContinuationRule.RUN_ENDINGS, charge <= start_count, message
                )
