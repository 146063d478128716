"""When recovery runs appear, how they are labelled, and the events that explain them."""

from collections import Counter

from onceward_properties.continuation.monitors.durability import MIN_SHOWN_RECORD_COUNT
from onceward_properties.continuation.segments import (
    GRACE_MS,
    ContinuationSegment,
    IssueTransition,
    is_idle,
)
from onceward_properties.invariants.continuation_history import get_unfinished_runs, has_wake
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import (
    CLOSED_STATUSES,
    MAX_RECOVERY_LIMIT,
    RECOVERY_WAKE_REASONS,
    USER_WAKE_REASONS,
    Context,
    IssueRecord,
    RunRecord,
)
from onceward_spec.continuation.rule_ids import ContinuationRule

_RECOVERY_REASON = "issue_continuation_needed"
_RECOVERY_CONTEXT = Context(_RECOVERY_REASON, _RECOVERY_REASON, "issue.continuation_recovery")


class ReconcilerMonitor(Monitor[ContinuationSegment]):
    """Checks `no-needless-recovery`, `recovery-fields` and `escalation-has-cause`."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._root_ids_with_cause: set[str] = set()  # The trees in which escalation has a cause.

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check each recovery run and each escalation in `segment`."""
        for transition in segment.transitions:
            self._check_need(transition)
            self._check_recipients(transition)
            self._check_labels(transition)
            self._record_cause(transition)
        for transition in segment.transitions:
            self._check_escalation(transition)

    def _check_need(self, transition: IssueTransition) -> None:
        rule, before, after = (
            ContinuationRule.NO_NEEDLESS_RECOVERY,
            transition.before,
            transition.after,
        )
        is_recovered = transition.recovery_runs or any(
            wake.reason in RECOVERY_WAKE_REASONS and wake.status != "skipped"
            for wake in transition.new_wakes
        )
        subject = f"a recovery wake is created for {transition.id}"
        unfinished_ids = {run.id for run in get_unfinished_runs(after)}
        if any(run.id in unfinished_ids for run in get_unfinished_runs(before)):
            self.results.check_rule(rule, not is_recovered, f"{subject}, which has a live run")
        if is_recovered and _has_redundant_recovery_wake(transition):
            self.results.record_violation(rule, f"{subject}, which has another wake or run")
        if not is_recovered or transition.has_user_input:
            return
        # A result, or a wait that ends, may first have changed the status.
        may_have_changed = transition.get_commands(commands.Finish) or before.waits != after.waits
        if before.assignee is None and "in_review" not in (before.status, after.status):
            self.results.record_violation(rule, f"{subject}, which is unassigned")
        elif (
            before.status in ("backlog", "blocked") and not may_have_changed
        ) or before.status in CLOSED_STATUSES:
            self.results.record_violation(rule, f"{subject}, which is {before.status}")

    def _check_recipients(self, transition: IssueTransition) -> None:
        """Check the agent of each recovery run, when it is created and when it starts."""
        before, after = transition.before, transition.after
        recipients = [run.agent_id for run in transition.recovery_runs]
        for start in transition.starts:
            earlier = transition.runs_before.get(start.call.run)
            if start.reason in RECOVERY_WAKE_REASONS and not (earlier and earlier.started_at):
                recipients.append(start.call.agent_id)
        if not recipients or len(transition.exchanges) > 1:
            return
        agent_ids = {*_get_responsible_agents(before), *_get_responsible_agents(after)}
        for agent_id in recipients:
            message = (
                f"a recovery run of {transition.id} is for {agent_id}; it is {after.status}, "
                f"and its assignee is {after.assignee}"
            )
            holds = agent_id in agent_ids
            self.results.check_rule(ContinuationRule.NO_NEEDLESS_RECOVERY, holds, message)

    def _check_labels(self, transition: IssueTransition) -> None:
        before = transition.before
        was_stranded = (
            before.status == "in_progress"
            and is_idle(before)
            and transition.is_childless
            and not transition.exchanges
        )
        for index, run in enumerate(transition.new_runs):
            if run.context_snapshot.wake_reason == _RECOVERY_REASON or (
                was_stranded and index == 0
            ):
                self._check_context("the recovery run", run.context_snapshot, run)
        for start in transition.starts:
            started = transition.runs_after.get(start.call.run)
            if started and started.context_snapshot.wake_reason == _RECOVERY_REASON:
                self._check_context(
                    "`run.start` of a recovery run", start.call.context_snapshot, started
                )

    def _check_context(self, subject: str, context: Context, run: RunRecord) -> None:
        labels = Context(context.wake_reason, context.retry_reason, context.source)
        message = (
            f"{subject} has wakeReason {labels.wake_reason}, retryReason "
            f"{labels.retry_reason or 'null'}, source {labels.source or 'null'} and "
            f"invocationSource {run.invocation_source}"
        )
        holds = labels == _RECOVERY_CONTEXT and run.invocation_source == "automation"
        self.results.check_rule(ContinuationRule.RECOVERY_FIELDS, holds, message)

    def _record_cause(self, transition: IssueTransition) -> None:
        has_attempt = any(
            run.status in ("failed", "timed_out")
            or (run.started_at and run.context_snapshot.wake_reason not in USER_WAKE_REASONS)
            for run in transition.after.runs
        )
        if has_attempt or transition.get_commands(commands.Cancel):
            self._root_ids_with_cause.add(transition.segment.forest.get_root(transition.id))

    def _check_escalation(self, transition: IssueTransition) -> None:
        segment, before, after = transition.segment, transition.before, transition.after
        has_wait = before.waits or after.waits or not transition.is_childless
        has_other_cause = (
            has_wait or len(transition.exchanges) > 1 or transition.get_commands(commands.Move)
        )
        is_blocked = transition.entered_status("blocked") and not has_other_cause
        if not (is_blocked or transition.gained_recovery_action):
            return
        forest, agents = segment.forest, segment.after.agents.values()
        root_id = forest.get_root(transition.id)
        tree_size = sum(forest.get_root(issue_id) == root_id for issue_id in forest.creations)
        has_cause = (
            root_id in self._root_ids_with_cause
            or tree_size > MAX_RECOVERY_LIMIT
            or any(not agent.invokable or agent.budget == 0 for agent in agents)
        )
        message = f"{transition.id} is escalated before any recovery was attempted"
        self.results.check_rule(ContinuationRule.ESCALATION_HAS_CAUSE, has_cause, message)


def _get_responsible_agents(issue: IssueRecord) -> tuple[str | None, str | None]:
    """Return the assignee of `issue`, and its reviewer if it is in review."""
    reviewers = (wait.agent for wait in issue.waits if wait.agent and issue.status == "in_review")
    return issue.assignee, next(reviewers, None)


def _has_redundant_recovery_wake(transition: IssueTransition) -> bool:
    """Return whether a new recovery wake is behind a run, or beside a wake that was queued."""
    statuses = {
        wake.status for wake in transition.new_wakes if wake.reason in RECOVERY_WAKE_REASONS
    }
    after = transition.after
    if "deferred" in statuses and get_unfinished_runs(after):
        return True
    queued_ids = {wake.id for wake in transition.before.wakes if wake.status == "queued"}
    return bool(statuses - {"skipped"}) and any(
        wake.id in queued_ids and wake.status == "queued" for wake in after.wakes
    )


class LifecycleEventMonitor(Monitor[ContinuationSegment]):
    """Checks that recovery, reaping and escalation each come with an event."""

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the events of each issue that changed in `segment`."""
        rule = ContinuationRule.LIFECYCLE_EVENTS
        for transition in segment.transitions:
            before, after = transition.before, transition.after
            if len(after.events) < min(len(before.events), MIN_SHOWN_RECORD_COUNT):
                message = (
                    f"{transition.id} has lost some of its last {MIN_SHOWN_RECORD_COUNT} events"
                )
                self.results.record_violation(rule, message)
            for kind, cause in _get_expected_events(transition).items():
                recent_events = Counter(
                    each for each in after.events if each.at >= segment.start_ms
                )
                new_kinds = [event.kind for event in recent_events - Counter(before.events)]
                if not segment.has_reliable_store:
                    self.results.record_exemption(rule)
                elif recent_events.total() < MIN_SHOWN_RECORD_COUNT:
                    self.results.check_rule(
                        rule, kind in new_kinds, f"{cause} has no `{kind}` event"
                    )


def _get_expected_events(transition: IssueTransition) -> dict[str, str]:
    """Return each kind of event that `transition` calls for, with a description of its cause."""
    expected = {}
    # A wake that was already pending may have had the event.
    if transition.recovery_runs and not has_wake(transition.before, "queued", "deferred"):
        expected["enqueued"] = "a recovery run"
    changed_runs = transition.changed_runs
    if any(
        run.status == "interrupted" and run.id in transition.runs_before for run in changed_runs
    ):
        expected["cleanup"] = "a reaped run"
    before, after = transition.before, transition.after
    has_wait = before.waits or after.waits or not transition.is_childless
    is_blocked = transition.entered_status("blocked") and not has_wait
    has_other_cause = any(
        run.status == "cancelled" and run.started_at for run in changed_runs
    ) or any(
        isinstance(each.command, commands.Move | commands.Cancel) for each in transition.exchanges
    )
    if (is_blocked or transition.gained_recovery_action) and not has_other_cause:
        expected["escalated"] = "an escalation"
    return expected


class TickCadenceMonitor(Monitor[ContinuationSegment]):
    """Checks `scheduler-switch`, `tick-interval` and `idle-ticks-only-read`.

    Ticks cannot be observed, so it measures the time between two recoveries of one issue.
    """

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._booted_ms: int | None = None
        self._last_recovery_ms: dict[str, int] = {}

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check `segment`, if nothing but timers drove it."""
        if self._booted_ms is None or segment.has_boot:
            self._booted_ms = segment.end_ms
        if segment.has_boot or segment.has_late_timers or not segment.is_fault_free:
            self._last_recovery_ms.clear()
        startup_end_ms = self._booted_ms + GRACE_MS
        is_timer_driven = segment.end_ms > max(segment.start_ms, startup_end_ms)
        if segment.exchanges or not (is_timer_driven and segment.is_fault_free):
            return
        for transition in segment.transitions:
            # A run's own watchdog may recover it between ticks, unless ticks are disabled.
            is_unexplained = is_idle(transition.before) or not (
                segment.settings.enabled or has_wake(transition.before, "queued", "deferred")
            )
            if transition.recovery_runs and is_unexplained:
                self._check_recovery(transition)
        if not segment.settings.enabled:
            active_count = sum(
                each.status == "in_progress" for each in segment.after.issues.values()
            )
            self.results.reached[ContinuationRule.SCHEDULER_SWITCH] += active_count > len(
                segment.processes
            )
        elif not segment.has_second_process and segment.after == segment.before:
            holds = not segment.has_tick_transaction or bool(segment.forest.cancelled_ids)
            message = "a tick opens a transaction, and nothing changes"
            self.results.check_rule(ContinuationRule.IDLE_TICKS_ONLY_READ, holds, message)

    def _check_recovery(self, transition: IssueTransition) -> None:
        segment = transition.segment
        if not segment.settings.enabled:
            message = f"a tick recovers {transition.id}, though the scheduler is disabled"
            self.results.record_violation(ContinuationRule.SCHEDULER_SWITCH, message)
        if segment.has_second_process or segment.has_late_timers:
            return
        interval_ms = segment.settings.interval_ms
        if (last_ms := self._last_recovery_ms.get(transition.id)) is not None:
            gap_ms = segment.end_ms - last_ms
            message = (
                f"ticks are {gap_ms / 1000:g} s apart; the interval is {interval_ms / 1000:g} s"
            )
            holds = gap_ms >= interval_ms - segment.sleep_allowance_ms
            self.results.check_rule(ContinuationRule.TICK_INTERVAL, holds, message)
        else:
            self.results.reached[ContinuationRule.TICK_INTERVAL] += 1
        self._last_recovery_ms[transition.id] = segment.end_ms
