"""The base of the monitors that give the scheduler a deadline.

The harness cannot observe ticks. At each quiescent snapshot, a monitor lists the liveness
obligations: the states that a tick has to end. A whole undisturbed interval must contain a tick, so
an obligation that lasts that long is a violation. A fault or a restart starts every deadline again.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from onceward_properties.continuation.segments import ContinuationSegment
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_properties.simulator.events import TimeAdvanced
from onceward_spec.continuation.rule_ids import ContinuationRule


class PendingWork(NamedTuple):
    """A state of `issue_id`, described by `problem`, that `rule` requires a tick to end."""

    rule: ContinuationRule
    issue_id: str
    problem: str
    run_id: str | None = None


class WorkDeadline(NamedTuple):
    """Work that is still pending at `due_ms` violates `rule`. `timing` describes that instant."""

    due_ms: int
    rule: ContinuationRule
    timing: str


class DeadlineMonitor(Monitor[ContinuationSegment]):
    """Keeps a deadline for each piece of pending work that a subclass passes to `track_work`."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._deadlines: dict[PendingWork, WorkDeadline] = {}
        self._sleep_allowance_ms = 0

    def on_time_advanced(self, event: TimeAdvanced) -> None:
        """Nothing has changed since the last snapshot, so a deadline on the way was missed."""
        if self._deadlines and event.timers_on_time:
            self._check_deadlines(event.now - 1)

    def track_work(self, segment: ContinuationSegment, pending: Iterable[PendingWork]) -> None:
        """Check the deadline of each item of `pending`, the work that remains after `segment`."""
        earlier = self._deadlines
        if segment.disrupts_ticks:
            for work in earlier if segment.faults else ():
                self.results.record_exemption(work.rule)
            earlier = {}
        self._deadlines, self._sleep_allowance_ms = {}, segment.sleep_allowance_ms
        if segment.has_second_process:
            return
        for work in pending:
            if deadline := earlier.get(work) or self.get_deadline(segment, work, earlier):
                self._deadlines[work] = deadline
        for work in earlier.keys() - self._deadlines.keys():
            self.results.reached[earlier[work].rule] += 1
        self._check_deadlines(segment.end_ms)

    def get_deadline(
        self,
        segment: ContinuationSegment,
        work: PendingWork,
        earlier: Mapping[PendingWork, WorkDeadline],
    ) -> WorkDeadline | None:
        """Return the deadline of `work`, which is new in `segment`, or None if it has none.

        `earlier` has the deadlines that were in force before `segment`.
        """
        if not segment.settings.enabled:
            return None
        due_ms = segment.end_ms + segment.settings.interval_ms
        return WorkDeadline(due_ms, work.rule, "after a whole interval")

    def _check_deadlines(self, now_ms: int) -> None:
        for work, deadline in self._deadlines.items():
            if deadline.due_ms + self._sleep_allowance_ms <= now_ms:
                message = f"{deadline.timing}, {work.issue_id} {work.problem}"
                self.results.record_violation(deadline.rule, message)
