"""The immutable view of one schedule that every monitor reads.

A trace segment is everything between two consecutive quiescent snapshots. Within a segment the
order of the implementation's writes is unknown, so monitors accept every order that is consistent
with the two snapshots.
"""

from collections.abc import Mapping

from msgspec import Struct

from onceward_properties.invariants.recurring_history import ScheduleHistory
from onceward_properties.recurring.events import FamilyState, FaultInjected, RuntimeCallIssued
from onceward_properties.recurring.monitors.recording.requests import (
    ControlAttempt,
    RequestLog,
    StatusRead,
)
from onceward_spec.recurring.calls import JobRole, PassageClaim
from onceward_spec.recurring.commands import HistoryEntry, ScheduleSnapshot
from onceward_spec.zones import MINUTE_MS

# The longest sleep that the contract allows is an hour. Deadlines add a margin to it.
ONE_WAKE_MS = 65 * MINUTE_MS
# A conforming implementation may sleep this long within one wake or command, such as to retry.
BRIEF_SLEEP_MS = 10_000
# The longest interval between two polls is five minutes.
ONE_POLL_MS = 6 * MINUTE_MS
_NO_SESSIONS = FamilyState()


class Disturbances(Struct, frozen=True, gc=False):
    """The faults and the concurrency within one segment."""

    faults: tuple[FaultInjected, ...] = ()
    had_restart: bool = False
    had_concurrency: bool = False
    """Something happened while a port call or a command was still open."""
    has_second_process: bool = False

    @property
    def is_fault_free(self) -> bool:
        """Whether there was no fault, restart or concurrency."""
        return not (self.faults or self.had_restart or self.had_concurrency)

    @property
    def has_only_delays(self) -> bool:
        """Whether a call was delayed, and nothing failed or restarted."""
        has_delays = bool(self.faults) and all(
            each.kind.startswith("delay") for each in self.faults
        )
        return has_delays and not (self.had_restart or self.has_second_process)

    @property
    def had_fatal_fault(self) -> bool:
        """Whether a call failed because the Location is gone."""
        return any(fault.kind == "gone" for fault in self.faults)

    @property
    def may_have_lost_job(self) -> bool:
        """Whether a disturbance can explain that a Job is missing."""
        return self.had_restart or self.had_fatal_fault or self.had_fault_on("job.")

    def had_fault_on(self, *operation_prefixes: str) -> bool:
        """Return whether a fault hit a call whose name starts with one of `operation_prefixes`."""
        return any(fault.operation.startswith(operation_prefixes) for fault in self.faults)


class SegmentActivity(Struct, frozen=True, gc=False):
    """What the user, the implementation and the runtime did within one segment."""

    min_wall_ms: int
    """The lowest wall-clock reading on which a write in this segment can be based."""
    elapsed_ms: int = 0
    attempts: tuple[ControlAttempt, ...] = ()
    status_reads: tuple[StatusRead, ...] = ()
    runtime_calls: tuple[RuntimeCallIssued, ...] = ()
    had_hint: bool = False
    had_command: bool = False
    """A command of any kind was sent: a request, a status query or a tool call."""
    admitted_passages: frozenset[PassageClaim] = frozenset()
    concurrently_changed: frozenset[PassageClaim] = frozenset()
    """The passages whose families changed while a call was open."""


class RuntimeFacts(Struct, frozen=True, gc=False):
    """The actual state of the simulated runtime, which the implementation can only sample."""

    families: Mapping[PassageClaim, FamilyState] = frozendict()
    reactivated_passages: frozenset[PassageClaim] = frozenset()
    """The passages whose families became active again after they had been quiescent."""
    deleted_conversations: frozenset[str] = frozenset()
    input_may_overflow: bool = False
    """The watched messages may not all fit in one start input."""
    has_oversize_message: bool = False

    def get_family(self, claim: PassageClaim) -> FamilyState:
        """Return the state of the sessions of `claim`, which is empty if it has none."""
        return self.families.get(claim, _NO_SESSIONS)


class Timing(Struct, frozen=True, gc=False):
    """The wall clock, and the durations from which deadlines are computed."""

    now_ms: int
    max_wall_ms: int
    creation_range_ms: tuple[int, int]
    """The earliest and the latest instant at which the schedule can have been created."""
    running_since_ms: int = 0
    undisturbed_ms: int = 0
    """Time with timers on time since the last fault, clock change, restart, control or archive."""
    since_recovery_ms: int = 0
    """Time with timers on time since any backoff must have ended. It is negative until then."""
    since_timer_reset_ms: int = 0
    """Likewise, since the Job's timer must have been corrected for a clock change or an edit."""
    rollback_count: int = 0
    archived_at_ms: int | None = None
    """When a fault-free wake archived a passage, if no control or fault has followed."""


class QuiescentState(Struct, frozen=True, gc=False):
    """The schedule at a moment when no call or command is open."""

    snapshot: ScheduleSnapshot
    jobs: tuple[JobRole, ...] | None
    """The live Jobs, or None without the `jobs` feature."""
    pending: PassageClaim | None = None
    recorded_admissions: frozenset[PassageClaim] = frozenset()
    """The passages that this or an earlier snapshot has shown as admitted or archived."""
    is_observed: bool = False
    """The contract requires a live Job: the daily Job, or an observer of the pending passage."""
    has_late_error: bool = False
    """`lastError` may be a replaced Job's delayed write, of which the live Job cannot know."""

    @property
    def desired_state(self) -> str:
        """The stored state, of which `interrupted` is only a display."""
        return get_desired_state(self.snapshot)

    @property
    def has_daily_job(self) -> bool:
        """Whether a daily Job is known to be alive."""
        return "daily" in (self.jobs or ())

    @property
    def unresolved_requests(self) -> set[str]:
        """The IDs of the requests that the snapshot lists as unresolved."""
        return {control.request for control in self.snapshot.unresolved or ()}


class DocumentChanges(Struct, frozen=True, gc=False):
    """The difference between the two snapshots of a segment."""

    archived: tuple[tuple[PassageClaim, HistoryEntry], ...] = ()
    begun: tuple[PassageClaim, ...] = ()
    applied_requests: frozenset[str] = frozenset()
    """The requests that are now known to have applied, and were not before."""
    has_rewritten_result: bool = False
    has_history_overflowed: bool = False
    """So many passages were archived that some may have been evicted before any snapshot."""


class OpenSegment(Struct, frozen=True, gc=False):
    """The events since the last quiescent snapshot."""

    last: QuiescentState | None
    """None until the schedule has appeared in a snapshot."""
    activity: SegmentActivity
    disturbances: Disturbances
    runtime: RuntimeFacts
    timing: Timing
    requests: RequestLog
    history: ScheduleHistory

    @property
    def pending(self) -> PassageClaim | None:
        """The passage that was pending in the last snapshot."""
        return self.last.pending if self.last else None

    def is_pending_and_admitted(self, claim: PassageClaim) -> bool:
        """Return whether the last snapshot showed `claim` as pending and admitted."""
        return (
            self.last is not None
            and claim == self.pending
            and claim in self.last.recorded_admissions
        )


class TraceSegment(Struct, frozen=True, gc=False):
    """A complete segment, from the quiescent state `before` to the quiescent state `after`.

    For the first snapshot of a schedule, `before` is that of a newly created schedule. `runtime`,
    `timing`, `requests` and `history` are as of the end of the segment.
    """

    before: QuiescentState
    after: QuiescentState
    changes: DocumentChanges
    activity: SegmentActivity
    disturbances: Disturbances
    runtime: RuntimeFacts
    timing: Timing
    requests: RequestLog
    history: ScheduleHistory

    @property
    def sole_attempt(self) -> ControlAttempt | None:
        """The only attempt, if nothing was concurrent with it. It may have met faults."""
        attempts = self.activity.attempts
        return attempts[0] if len(attempts) == 1 and not self.disturbances.had_concurrency else None

    @property
    def isolated_attempt(self) -> ControlAttempt | None:
        """The only attempt, if there was no fault, restart or concurrency."""
        return self.sole_attempt if self.disturbances.is_fault_free else None

    @property
    def is_scheduler_only(self) -> bool:
        """Whether the segment had no control, fault, restart or concurrency."""
        return self.disturbances.is_fault_free and not self.activity.attempts

    @property
    def has_only_wakes(self) -> bool:
        """Whether every port call in the segment, failed or not, came from the timers of Jobs."""
        activity, disturbances = self.activity, self.disturbances
        return activity.elapsed_ms > 0 and not (
            activity.had_command
            or activity.had_hint
            or disturbances.had_restart
            or disturbances.had_concurrency
            or disturbances.has_second_process
        )

    @property
    def is_fatal_wake(self) -> bool:
        """Whether it had only wakes, whose only faults were runtime calls that returned `gone`."""
        faults = self.disturbances.faults
        return bool(faults and self.has_only_wakes) and all(
            fault.kind == "gone" and fault.operation.startswith(("session.", "conversation."))
            for fault in faults
        )

    def may_have_run(self, *actions: str) -> bool:
        """Return whether an attempt with one of `actions` can have had effects."""
        attempts = self.activity.attempts
        return any(attempt.action in actions and attempt.may_have_effects for attempt in attempts)


def get_desired_state(snapshot: ScheduleSnapshot) -> str:
    """Return the stored state behind `snapshot`: `paused`, `running` or `stopped`."""
    return "running" if snapshot.state == "interrupted" else snapshot.state


def format_passage(claim: PassageClaim) -> str:
    """Return the name of the passage `claim` in messages. It is unique within a schedule."""
    return f"the passage for {claim.day or f'request {claim.request}'}"


def is_observer_required(segment: TraceSegment) -> bool:
    """Return whether a control has obliged an observer to be alive at the end of `segment`.

    Run now, Check and Stop start an observer. It must live until its passage is archived, unless
    a restart, a fatal fault or another control ends it.
    """
    disturbances, attempt = segment.disturbances, segment.sole_attempt
    if segment.after.pending is None or disturbances.has_second_process:
        return False
    if attempt and attempt.is_new and attempt.action in ("run-now", "check", "stop"):
        has_finished = attempt.outcome == "completed" and not disturbances.may_have_lost_job
        if has_finished or (attempt.is_accepted and disturbances.is_fault_free):
            return attempt.action in segment.before.snapshot.actions
    if disturbances.had_restart or disturbances.had_fatal_fault:
        return False
    had_control = any(attempt.may_have_effects for attempt in segment.activity.attempts)
    return segment.before.is_observed and not had_control
