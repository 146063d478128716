"""The oracle for one recurring schedule.

Theory of operation
-------------------
The simulation passes every event to `ScheduleOracle.observe`. The recorder in `recording/` folds
the events into immutable trace segments, and into the history that the invariants read. Each
monitor checks a group of related rules. It reads segments and events, keeps its own state, and
shares no logic with the reference.

A fault exempts a rule only if that fault can explain the departure. For example, a failed
`job.cancel` can leave a Job alive, and a failed store read cannot. Each such exemption is counted
in `CheckResults.exempted`.
"""

from onceward_properties.invariants.recurring_history import ScheduleHistory
from onceward_properties.oracle.monitor import EventDispatcher
from onceward_properties.oracle.results import CheckResults
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.control_records import ControlRecordMonitor
from onceward_properties.recurring.monitors.controls import ControlMonitor
from onceward_properties.recurring.monitors.creation import CreationMonitor
from onceward_properties.recurring.monitors.days import DailyStartMonitor
from onceward_properties.recurring.monitors.delegations import DelegationMonitor
from onceward_properties.recurring.monitors.document import DocumentMonitor
from onceward_properties.recurring.monitors.ended_jobs import EndedJobMonitor
from onceward_properties.recurring.monitors.failed_wakes import FailedWakeMonitor
from onceward_properties.recurring.monitors.interrupts import InterruptMonitor
from onceward_properties.recurring.monitors.job_sleeps import EditWakeMonitor, JobSleepMonitor
from onceward_properties.recurring.monitors.jobs import JobLifecycleMonitor
from onceward_properties.recurring.monitors.liveness import ProgressMonitor
from onceward_properties.recurring.monitors.reason_codes import ReasonCodeMonitor
from onceward_properties.recurring.monitors.recording.recorder import SegmentRecorder
from onceward_properties.recurring.monitors.recording.request_recorder import RetirableRequests
from onceward_properties.recurring.monitors.request_status import RequestStatusMonitor
from onceward_properties.recurring.monitors.settlement import SettlementMonitor
from onceward_properties.recurring.monitors.snapshot_details import SnapshotDetailMonitor
from onceward_properties.recurring.monitors.snapshots import SnapshotMonitor
from onceward_properties.recurring.monitors.starts import PassageStartMonitor
from onceward_properties.recurring.monitors.tools import ToolRoutingMonitor
from onceward_properties.recurring.monitors.unknown_starts import (
    InterruptionReasonMonitor,
    UnknownStartMonitor,
)
from onceward_properties.recurring.monitors.wake_intervals import WakeIntervalMonitor
from onceward_properties.recurring.monitors.watched_input import (
    WatchedInputMonitor,
    WatchFairnessMonitor,
)
from onceward_spec.recurring.lockstep import Limits

# Only the first violation is reported, so the monitors that see causes precede those that see
# their effects. The order affects nothing else.
MONITOR_CLASSES: tuple[type[ScheduleMonitor], ...] = (
    CreationMonitor,
    ToolRoutingMonitor,
    RequestStatusMonitor,
    ControlRecordMonitor,
    InterruptionReasonMonitor,
    UnknownStartMonitor,
    ControlMonitor,
    InterruptMonitor,
    DocumentMonitor,
    DailyStartMonitor,
    JobLifecycleMonitor,
    SettlementMonitor,
    PassageStartMonitor,
    EndedJobMonitor,
    WatchedInputMonitor,
    WatchFairnessMonitor,
    JobSleepMonitor,
    FailedWakeMonitor,
    SnapshotMonitor,
    ProgressMonitor,
    WakeIntervalMonitor,
    DelegationMonitor,
    EditWakeMonitor,
    ReasonCodeMonitor,
    SnapshotDetailMonitor,
)


class ScheduleOracle(EventDispatcher):
    """Checks the events of one schedule against the recurring rules."""

    def __init__(
        self,
        results: CheckResults,
        now: int,
        limits: Limits,
        hints: bool,
        features: frozenset[str],
        retirable_requests: RetirableRequests,
        *,
        is_only_schedule: bool = False,
        monitors_enabled: bool = True,
    ) -> None:
        """Start at the wall-clock instant `now`, and record conclusions in `results`.

        `limits`, `hints` and `features` describe the implementation. All schedules share
        `retirable_requests`, because they share each process's bound on retired requests.
        `is_only_schedule` lets the monitors attribute every timer and fault to this schedule.
        Without `monitors_enabled`, the oracle only records `history`.
        """
        self._results = results
        self._recorder = SegmentRecorder(now, retirable_requests)
        context = MonitorContext(
            results, limits, hints, features, is_only_schedule, self._recorder.get_open_segment
        )
        self._monitors = [
            monitor_class(context)
            for monitor_class in MONITOR_CLASSES
            if monitors_enabled and monitor_class.feature in (None, *features)
        ]
        super().__init__(self._recorder, *self._monitors, self)

    @property
    def history(self) -> ScheduleHistory:
        """The history so far, for the predicates in `invariants.recurring`."""
        return self._recorder.history

    def on_fault_injected(self, event: events.FaultInjected) -> None:
        """Count the evaluations from here to the end of the segment as made under a fault."""
        self._results.mark_fault()

    def on_process_restarted(self, event: events.ProcessRestarted) -> None:
        """Treat a restart as a fault in the counts of evaluations."""
        self._results.mark_fault()

    def on_quiescence_reached(self, event: events.QuiescenceReached) -> None:
        """Close the open segment, and have every monitor check it."""
        if segment := self._recorder.close_segment(event):
            for monitor in self._monitors:
                monitor.check_transition(segment)
        self._results.end_segment()
