"""The continuation monitors, and the oracle that feeds them.

A snapshot is the implementation's own account of its state. The first monitors therefore compare it
with the commands that were acknowledged and the processes that really ran, and the others rely on
it. No monitor shares logic with the reference.
"""

from onceward_properties.continuation import events
from onceward_properties.continuation.history_recorder import HistoryRecorder
from onceward_properties.continuation.monitors import (
    arbiter,
    commands,
    deadlines,
    durability,
    invariants,
    liveness,
    prompts,
    races,
    reconciler,
    records,
    retries,
    runs,
    suppression,
    throttle,
    trees,
    wakes,
)
from onceward_properties.continuation.segment_recorder import SegmentRecorder
from onceward_properties.continuation.segments import ContinuationSegment, ExpectedSettings
from onceward_properties.invariants.continuation_history import ContinuationHistory
from onceward_properties.oracle.monitor import EventDispatcher, Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_properties.simulator.events import (
    Event,
    FaultInjected,
    LivelockDetected,
    ProcessRestarted,
)
from onceward_spec.continuation.commands import ContinuationReply
from onceward_spec.continuation.rule_ids import ContinuationRule

# Only these conclude anything from a segment in which time passed and nothing else happened.
_TIME_MONITORS = (
    deadlines.DeadlineMonitor,
    invariants.StrandedIssueMonitor,
    reconciler.TickCadenceMonitor,
    runs.LiveRunMonitor,
    runs.LostStartMonitor,
    suppression.SuppressionMonitor,
    trees.ChildWaitMonitor,
)


class ContinuationOracle:
    """Records the history from `now_ms` on, and checks each trace segment if `check_rules`.

    A monitor that needs a feature runs only if that is in `features`.
    """

    def __init__(
        self,
        results: CheckResults,
        now_ms: int,
        settings: ExpectedSettings,
        features: frozenset[str],
        check_rules: bool = True,
    ) -> None:
        self._results = results
        self._segment_recorder = SegmentRecorder(now_ms, settings)
        self._history_recorder = HistoryRecorder()
        self._monitors = [
            monitor
            for monitor in (self._create_monitors() if check_rules else ())
            if monitor.feature is None or monitor.feature in features
        ]
        self._idle_monitors = [each for each in self._monitors if isinstance(each, _TIME_MONITORS)]
        recorders = self._segment_recorder, self._history_recorder
        self._dispatcher = EventDispatcher(*recorders, *self._monitors, self)

    def _create_monitors(self) -> list[Monitor[ContinuationSegment]]:
        """List the monitors that see causes before those that see their effects."""
        results, recorder = self._results, self._history_recorder
        return [
            invariants.SafetyInvariantMonitor(results, recorder),
            records.DurableRecordMonitor(results),
            records.RunRecordMonitor(results),
            runs.LiveRunMonitor(results),
            arbiter.CompletionMonitor(results),
            arbiter.ArbiterMonitor(results),
            retries.RetryAncestryMonitor(results),
            retries.RetryScheduleMonitor(results),
            suppression.SuppressionMonitor(results),
            suppression.AgentBudgetMonitor(results),
            races.StaleClaimMonitor(results),
            reconciler.ReconcilerMonitor(results),
            reconciler.LifecycleEventMonitor(results),
            reconciler.TickCadenceMonitor(results),
            throttle.ThrottleMinimumMonitor(results),
            throttle.ThrottleMaximumMonitor(results),
            commands.CommandReplyMonitor(results),
            commands.IssueStatusMonitor(results),
            commands.EventCodeMonitor(results),
            wakes.WakeCauseMonitor(results),
            wakes.WakeMergeMonitor(results),
            runs.RunEndingMonitor(results),
            trees.ChildWaitMonitor(results),
            trees.TreeBudgetMonitor(results),
            trees.TreeCancellationMonitor(results),
            prompts.TaskPromptMonitor(results),
            prompts.CommentDeliveryMonitor(results),
            prompts.HandoffMonitor(results),
            prompts.AnswerDeliveryMonitor(results),
            liveness.TickWorkMonitor(results, recorder),
            invariants.StrandedIssueMonitor(results, recorder),
            durability.HistoryRetentionMonitor(results),
            durability.PendingWakeMonitor(results),
            runs.LostStartMonitor(results),
        ]

    @property
    def history(self) -> ContinuationHistory:
        """What has happened so far, as the invariants read it."""
        return self._history_recorder.history

    def observe(self, event: Event) -> None:
        """Deliver `event` to the recorders and the monitors."""
        self._dispatcher.observe(event)

    def on_quiescence_reached(self, event: events.QuiescenceReached) -> None:
        """End the current segment with the snapshot in `event`, and check it."""
        if segment := self._end_segment(event.reply):
            self._history_recorder.record_segment(segment)
            is_idle = segment.is_fault_free and not (segment.transitions or segment.exchanges)
            is_idle = is_idle and segment.after is segment.before
            for monitor in self._idle_monitors if is_idle else self._monitors:
                monitor.check_transition(segment)
        self._results.end_segment()

    def _end_segment(self, reply: ContinuationReply) -> ContinuationSegment | None:
        if reply.snapshot is None:
            message = f"a snapshot that met no fault answers {reply.outcome}"
            if reply.detail:
                message += f" (detail: {reply.detail})"
        else:
            segment = self._segment_recorder.end_segment(reply.snapshot)
            unknown_ids = segment.after.issues.keys() - segment.forest.creations.keys()
            if not unknown_ids:
                return segment
            message = f"the snapshot shows {min(unknown_ids)}, which was never created"
        self._results.record_violation(ContinuationRule.DURABLE_RECORDS, message)
        return None

    def on_fault_injected(self, event: FaultInjected) -> None:
        """Count the evaluations in this segment as being under a fault."""
        self._results.mark_fault()

    def on_process_restarted(self, event: ProcessRestarted) -> None:
        """Count the evaluations in this segment as being under a fault."""
        self._results.mark_fault()

    def on_livelock_detected(self, event: LivelockDetected) -> None:
        """Report a scheduler that never becomes idle."""
        message = f"over {event.input_count} calls and timers while no time passed"
        self._results.record_violation(ContinuationRule.TICK_INTERVAL, message)

    def on_command_timed_out(self, event: events.CommandTimedOut) -> None:
        """Report a command that never finishes."""
        message = "a command never finishes, though none of its calls is open"
        self._results.record_violation(ContinuationRule.DURABLE_RECORDS, message)
