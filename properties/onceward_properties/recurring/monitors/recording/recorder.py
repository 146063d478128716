"""Folds the events of one schedule into trace segments and a history.

The recorder is the only writer. It keeps each group of facts as an immutable value and replaces
the value when an event changes it, so nothing that a monitor has read can change afterwards.
"""

from msgspec.structs import replace

from onceward_properties.invariants.recurring_history import (
    IdlePoint,
    ScheduleHistory,
)
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.recording.changes import (
    build_claim,
    build_daily_starts,
    build_deletion,
    build_initial_state,
    build_transition,
    compute_changes,
)
from onceward_properties.recurring.monitors.recording.request_recorder import (
    RequestRecorder,
    RetirableRequests,
)
from onceward_properties.recurring.monitors.recording.segment import (
    BRIEF_SLEEP_MS,
    ONE_POLL_MS,
    ONE_WAKE_MS,
    Disturbances,
    DocumentChanges,
    OpenSegment,
    QuiescentState,
    RuntimeFacts,
    SegmentActivity,
    Timing,
    TraceSegment,
    format_passage,
    is_observer_required,
)
from onceward_properties.recurring.monitors.recording.watch_recorder import WatchRecorder
from onceward_spec.recurring.calls import JobRole
from onceward_spec.recurring.commands import ClockSetting, CreateCommand, ScheduleSnapshot


class SegmentRecorder:
    """Records one schedule. Each `on_*` method receives the events of its parameter's type."""

    def __init__(self, now_ms: int, retirable_requests: RetirableRequests) -> None:
        """Start recording at `now_ms`. See `RequestRecorder` for `retirable_requests`."""
        self.history = ScheduleHistory()
        self._last: QuiescentState | None = None
        self._activity = SegmentActivity(now_ms)
        self._disturbances = Disturbances()
        self._runtime = RuntimeFacts()
        self._timing = Timing(now_ms, now_ms, (now_ms, now_ms))
        self._requests = RequestRecorder(retirable_requests)
        self._watches = WatchRecorder()
        self._has_second_process = False
        self._delayed_ms = 0  # How long calls or commands of this segment stayed open.
        self._had_recovered = True  # Before the first fault of this segment.

    def get_open_segment(self) -> OpenSegment:
        """Return what has been recorded since the last quiescent snapshot."""
        return OpenSegment(
            self._last,
            self._get_activity(),
            self._disturbances,
            self._runtime,
            self._timing,
            self._requests.log,
            self.history,
        )

    def close_segment(self, event: events.QuiescenceReached) -> TraceSegment | None:
        """End the open segment with the snapshot of `event`, and start the next one.

        Return the segment, or None if the schedule does not exist or nothing happened to it.
        """
        snapshot, last, creation = event.snapshot, self._last, self._requests.log.creation
        segment = None
        if snapshot is not None and creation is not None and self._has_known_clock(snapshot):
            # The simulation passes the same object again if nothing can have changed it.
            is_same = last is not None and snapshot is last.snapshot
            if not is_same or self._requests.attempts or self._activity.runtime_calls:
                segment = self._build_segment(creation, snapshot, event.jobs)
        elif last is not None and event.reply.reason == "not-found":
            deletion = build_deletion(last)
            self.history = replace(self.history, transitions=(*self.history.transitions, deletion))
        self._delayed_ms = 0
        self._activity = SegmentActivity(self._timing.now_ms)
        self._disturbances = Disturbances(has_second_process=self._has_second_process)
        self._requests.start_segment()
        return segment

    def on_time_advanced(self, event: events.TimeAdvanced) -> None:
        """Advance the clock and the deadlines, and record an idle point if this is one."""
        activity, timing, last = self._activity, self._timing, self._last
        # Work that is open, or only sleeping briefly, may still act on an earlier clock reading.
        may_use_old_time = (
            self._disturbances.had_concurrency
            or activity.had_command
            or event.elapsed_ms <= BRIEF_SLEEP_MS
        )
        self._activity = replace(
            activity,
            elapsed_ms=activity.elapsed_ms + event.elapsed_ms,
            min_wall_ms=activity.min_wall_ms if may_use_old_time else event.now,
        )
        if self._disturbances.had_concurrency:
            self._delayed_ms += event.elapsed_ms
        is_undisturbed = event.timers_on_time and not self._disturbances.has_second_process
        counted_ms = event.elapsed_ms if is_undisturbed else 0
        self._timing = replace(
            timing,
            now_ms=event.now,
            max_wall_ms=max(timing.max_wall_ms, event.now),
            undisturbed_ms=timing.undisturbed_ms + counted_ms if is_undisturbed else 0,
            since_recovery_ms=timing.since_recovery_ms + counted_ms,
            since_timer_reset_ms=timing.since_timer_reset_ms + counted_ms,
        )
        self._requests.record_clock_change(event.now)
        if is_undisturbed and last and last.snapshot.state == "running" and not last.pending:
            self._record_idle_point(last.snapshot.clock)

    def on_wall_clock_set(self, event: events.WallClockSet) -> None:
        """Set the clock, and count a rollback."""
        timing = self._timing
        self._timing = replace(
            timing,
            now_ms=event.now,
            max_wall_ms=max(timing.max_wall_ms, event.now),
            undisturbed_ms=0,
            since_timer_reset_ms=-ONE_WAKE_MS,
            rollback_count=timing.rollback_count + (event.now < timing.now_ms),
        )
        min_wall_ms = min(self._activity.min_wall_ms, event.now)
        self._activity = replace(self._activity, min_wall_ms=min_wall_ms)
        self._requests.record_clock_change(event.now)

    def on_process_restarted(self, event: events.ProcessRestarted) -> None:
        """Record a restart, which ends every process, command and backoff."""
        self._disturbances = replace(self._disturbances, had_restart=True)
        self._timing = replace(
            self._timing, undisturbed_ms=0, since_recovery_ms=0, since_timer_reset_ms=0
        )
        self._has_second_process = False
        self._requests.record_restart()

    def on_second_process_started(self, event: events.SecondProcessStarted) -> None:
        """Record that two processes share the store until the next restart."""
        self._has_second_process = True
        self._disturbances = replace(self._disturbances, has_second_process=True)

    def on_fault_injected(self, event: events.FaultInjected) -> None:
        """Record a fault, after which the Job may be in backoff."""
        if not self._disturbances.faults:
            self._had_recovered = self._timing.since_recovery_ms >= 0
        faults = (*self._disturbances.faults, event)
        self._disturbances = replace(self._disturbances, faults=faults)
        self._timing = replace(self._timing, undisturbed_ms=0, since_recovery_ms=-ONE_WAKE_MS)

    def on_concurrency_started(self, event: events.ConcurrencyStarted) -> None:
        """Record concurrency, which can make a wake fail or act on an outdated read."""
        self._disturbances = replace(self._disturbances, had_concurrency=True)
        self._timing = replace(self._timing, since_recovery_ms=-ONE_WAKE_MS)

    def on_request_sent(self, event: events.RequestSent) -> None:
        """Record a creation, control or edit."""
        self._record_command()
        self._requests.record_request(event, self._timing.now_ms)

    def on_status_query_sent(self, event: events.StatusQuerySent) -> None:
        """Record a status read."""
        self._record_command()
        self._requests.record_query(event, self._timing.now_ms)

    def on_reply_received(self, event: events.ReplyReceived) -> None:
        """Record the reply to a request or a status read."""
        self._requests.record_reply(event)

    def on_boundary_input_sent(self, event: events.BoundaryInputSent) -> None:
        """Record that the segment had a command."""
        self._record_command()

    def on_tool_called(self, event: events.ToolCalled) -> None:
        """Record that the segment had a command."""
        self._record_command()

    def on_report_tool_called(self, event: events.ReportToolCalled) -> None:
        """Record that the segment had a command."""
        self._record_command()

    def on_delegate_tool_called(self, event: events.DelegateToolCalled) -> None:
        """Record that the segment had a command."""
        self._record_command()

    def on_runtime_call_issued(self, event: events.RuntimeCallIssued) -> None:
        """Record a session creation or a prompt."""
        calls = (*self._activity.runtime_calls, event)
        self._activity = replace(self._activity, runtime_calls=calls)

    def on_start_message_admitted(self, event: events.StartMessageAdmitted) -> None:
        """Record an admission and its text."""
        admitted = self._activity.admitted_passages | {event.claim}
        self._activity = replace(self._activity, admitted_passages=admitted)
        self._watches.record_admission(event)
        if not self._runtime.get_family(event.claim).was_pruned:
            admissions = (*self.history.admissions, format_passage(event.claim))
            self.history = replace(self.history, admissions=admissions)

    def on_family_changed(self, event: events.FamilyChanged) -> None:
        """Record the new state of a family."""
        runtime, old_family = self._runtime, self._runtime.get_family(event.claim)
        reactivated = runtime.reactivated_passages
        if old_family.is_admitted and not old_family.activity and event.family.activity:
            reactivated |= {event.claim}
        families = frozendict({**runtime.families, event.claim: event.family})
        self._runtime = replace(runtime, families=families, reactivated_passages=reactivated)
        if self._disturbances.had_concurrency:
            changed = self._activity.concurrently_changed | {event.claim}
            self._activity = replace(self._activity, concurrently_changed=changed)

    def on_hint_delivered(self, event: events.HintDelivered) -> None:
        """Record that the segment had a hint."""
        self._activity = replace(self._activity, had_hint=True)

    def on_conversation_deleted(self, event: events.ConversationDeleted) -> None:
        """Record the deletion of a watched conversation."""
        deleted = self._runtime.deleted_conversations | {event.conversation}
        self._runtime = replace(self._runtime, deleted_conversations=deleted)

    def on_watched_message_posted(self, event: events.WatchedMessagePosted) -> None:
        """Record a watched message, and whether it may exceed the start input's capacity."""
        self._watches.record_message(event, self._disturbances.had_concurrency)
        if self._watches.may_overflow:
            self._runtime = replace(self._runtime, input_may_overflow=True)
        if event.is_oversize:
            self._runtime = replace(self._runtime, has_oversize_message=True)

    def _has_known_clock(self, snapshot: ScheduleSnapshot) -> bool:
        """Return whether a request contained the clock of `snapshot`, which is then valid."""
        settings = self._requests.log.settings_by_title.values()
        return any(each.clock == snapshot.clock for each in settings)

    def _record_idle_point(self, clock: ClockSetting) -> None:
        timing = self._timing
        on_time_since_ms = timing.running_since_ms
        # A day that waited only for the pending passage has no reason to wait for the hourly wake.
        follows_archive = timing.archived_at_ms == timing.now_ms - timing.undisturbed_ms
        if timing.undisturbed_ms <= (ONE_POLL_MS if follows_archive else ONE_WAKE_MS):
            # A day that was due earlier may still be waiting for the next hourly wake.
            on_time_ms = min(
                timing.undisturbed_ms, timing.since_recovery_ms, timing.since_timer_reset_ms
            )
            on_time_since_ms = max(on_time_since_ms, timing.now_ms - on_time_ms)
        if on_time_since_ms < timing.now_ms:
            starts = self.history.daily_starts
            newest_day = max((start.day for start in starts), default=None)
            point = IdlePoint(timing.now_ms, clock, on_time_since_ms, newest_day)
            self.history = replace(self.history, idle_points=(*self.history.idle_points, point))

    def _record_command(self) -> None:
        self._activity = replace(self._activity, had_command=True)

    def _get_activity(self) -> SegmentActivity:
        attempts, status_reads = self._requests.attempts, self._requests.status_reads
        if attempts or status_reads:
            return replace(self._activity, attempts=attempts, status_reads=status_reads)
        return self._activity

    def _build_segment(
        self, creation: CreateCommand, snapshot: ScheduleSnapshot, jobs: tuple[JobRole, ...] | None
    ) -> TraceSegment:
        before = self._last
        if before is None:
            before = build_initial_state(creation, snapshot, self._requests.attempts)
            creation_range_ms = self._activity.min_wall_ms, self._timing.max_wall_ms
            self._timing = replace(self._timing, creation_range_ms=creation_range_ms)
        changes = compute_changes(creation.schedule, before, snapshot)
        is_fault_free = self._disturbances.is_fault_free
        if applied := self._requests.close_segment(
            before.snapshot, snapshot, changes, is_fault_free
        ):
            changes = replace(changes, applied_requests=applied)
        self._update_timing(before, snapshot, changes)

        pending = build_claim(creation.schedule, snapshot.pending) if snapshot.pending else None
        recorded = [claim for claim, _ in changes.archived]
        if pending and snapshot.pending and snapshot.pending.status in ("running", "settling"):
            recorded.append(pending)
        after = QuiescentState(snapshot, jobs, pending, before.recorded_admissions.union(recorded))
        segment = TraceSegment(
            before,
            after,
            changes,
            self._get_activity(),
            self._disturbances,
            self._runtime,
            self._timing,
            self._requests.log,
            self.history,
        )
        # These two are derived from the rest of the segment.
        self._last = replace(
            after, is_observed=_is_observed(segment), has_late_error=_has_late_error(segment)
        )
        self.history = self._extend_history(segment)
        if self._runtime.input_may_overflow and not self._watches.may_overflow:
            self._runtime = replace(self._runtime, input_may_overflow=False)
        return replace(segment, after=self._last, history=self.history)

    def _update_timing(
        self, before: QuiescentState, snapshot: ScheduleSnapshot, changes: DocumentChanges
    ) -> None:
        attempts = self._requests.attempts
        if attempts or changes.archived:
            self._timing = replace(self._timing, undisturbed_ms=0)
        is_fault_free = self._disturbances.is_fault_free
        has_settled = is_fault_free and changes.archived and not attempts
        if has_settled or (is_fault_free and any(claim.day for claim in changes.begun)):
            self._timing = replace(self._timing, since_recovery_ms=0)  # A wake has succeeded.
        if has_settled or attempts or not is_fault_free:
            archived_at_ms = self._timing.now_ms if has_settled else None
            self._timing = replace(self._timing, archived_at_ms=archived_at_ms)
        if self._disturbances.has_only_delays and not (attempts or changes.archived):
            self._discount_brief_delay(before.snapshot, snapshot)
        if any(attempt.action == "edit" for attempt in attempts):
            self._timing = replace(self._timing, since_timer_reset_ms=-ONE_WAKE_MS)
        # Two controls in one segment may have been a Pause and a Resume. A new title is an edit.
        was_edited = before.snapshot.title != snapshot.title
        if before.desired_state != "running" or len(attempts) > 1 or was_edited:
            self._timing = replace(self._timing, running_since_ms=self._timing.max_wall_ms)

    def _discount_brief_delay(self, before: ScheduleSnapshot, after: ScheduleSnapshot) -> None:
        """Count a brief delay between `before` and `after` as undisturbed time, if no wake failed.

        Real calls take time, so a due instant or a hint that falls within one must not be lost.
        """
        has_recovered = (self._had_recovered or before.last_error) and not after.last_error
        if has_recovered and self._delayed_ms < BRIEF_SLEEP_MS:
            timing, delayed_ms = self._timing, self._delayed_ms
            self._timing = replace(
                timing,
                undisturbed_ms=delayed_ms,
                since_recovery_ms=delayed_ms,
                since_timer_reset_ms=timing.since_timer_reset_ms + delayed_ms,
            )

    def _extend_history(self, segment: TraceSegment) -> ScheduleHistory:
        history, begun = self.history, segment.changes.begun
        if begun:
            requests = tuple(claim.request for claim in begun if claim.request)
            history = replace(
                history,
                daily_starts=history.daily_starts + build_daily_starts(segment),
                manual_starts=history.manual_starts + requests,
            )
        return replace(
            history,
            transitions=(*history.transitions, build_transition(segment)),
            watched_inputs=self._watches.extend_inputs(history.watched_inputs, segment),
        )


def _has_late_error(segment: TraceSegment) -> bool:
    """Return whether the `lastError` after `segment` can have been written by a replaced Job."""
    error = segment.after.snapshot.last_error
    if error is None:
        return False
    had_delayed_write = any(
        fault.kind == "delay" and fault.operation.startswith("store.")
        for fault in segment.disturbances.faults
    )
    had_control = any(attempt.may_have_effects for attempt in segment.activity.attempts)
    is_same_error = error == segment.before.snapshot.last_error
    return (had_delayed_write and had_control) or (is_same_error and segment.before.has_late_error)


def _is_observed(segment: TraceSegment) -> bool:
    """Return whether a Job must be alive, in the only process, at the end of `segment`."""
    snapshot = segment.after.snapshot
    if segment.disturbances.has_second_process:
        return False
    if snapshot.state == "running" or is_observer_required(segment):
        return True
    # A snapshot that offers no way to start an observer implies that one is alive.
    offers_observer = not {"play", "resume", "check"}.isdisjoint(snapshot.actions)
    return bool(snapshot.pending) and not (offers_observer or segment.requests.unresolved_actions)
