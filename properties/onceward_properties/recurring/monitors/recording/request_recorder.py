"""Maintains the `RequestLog` of one schedule, and the attempts and status reads of a segment."""

from msgspec.structs import replace

from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.recording.requests import (
    RETIREMENT_AGE_MS,
    STARTING_ACTIONS,
    STOPPING_ACTIONS,
    ControlAttempt,
    GuardedCommand,
    RequestLog,
    RequestState,
    StatusRead,
    get_action,
)
from onceward_properties.recurring.monitors.recording.segment import (
    DocumentChanges,
    get_desired_state,
)
from onceward_spec.recurring.commands import (
    PROOF_LIFETIME_MS,
    ControlCommand,
    CreateCommand,
    ScheduleSnapshot,
)

# For each process and each request ID that it may have retired: the schedules of that request.
type RetirableRequests = dict[int, dict[str, set[str]]]


class RequestRecorder:
    """Records requests and their replies. `log`, `attempts` and `status_reads` are immutable."""

    def __init__(self, retirable_requests: RetirableRequests) -> None:
        """`retirable_requests` is shared by all schedules."""
        self.log = RequestLog()
        self.attempts: tuple[ControlAttempt, ...] = ()
        self.status_reads: tuple[StatusRead, ...] = ()
        self._retirable_requests = retirable_requests
        self._first_commands: dict[str, GuardedCommand] = {}
        self._states: dict[str, RequestState] = {}
        self._open_read_ids: set[int] = set()

    def record_request(self, event: events.RequestSent, now_ms: int) -> None:
        """Record that the command of `event` was sent at `now_ms`."""
        command = event.command
        if not isinstance(command, ControlCommand):
            settings = frozendict({**self.log.settings_by_title, command.title: command})
            self.log = replace(self.log, settings_by_title=settings)
        if isinstance(command, CreateCommand):
            self.log = replace(self.log, creation=command)
            return
        request = command.request
        reuses_id = self._first_commands.setdefault(request, command) != command
        state = RequestState.UNAPPLIED
        if not reuses_id:
            state = self._states.get(request, state)
        may_be_retired = any(request in ids for ids in self._retirable_requests.values())
        attempt = ControlAttempt(
            event.id,
            command,
            event.process,
            event.issued_at,
            prior_state=state,
            reuses_id=reuses_id,
            may_be_refused=may_be_retired or _is_proof_refusable(event.issued_at, now_ms),
        )
        self.attempts += (attempt,)
        if attempt.is_new and not reuses_id:
            self._states[request] = RequestState.UNKNOWN
            self._mark_unresolved(command)

    def record_query(self, event: events.StatusQuerySent, now_ms: int) -> None:
        """Record that the query of `event` was sent at `now_ms`, if it matches a request."""
        if not event.altered:
            self._open_read_ids.add(event.id)
            read = StatusRead(event.id, event.query, event.process)
            self.status_reads += (self._update_proof_age(read, now_ms),)

    def record_reply(self, event: events.ReplyReceived) -> None:
        """Attach the reply of `event` to its attempt or status read."""
        if event.id in self._open_read_ids:
            self._open_read_ids.remove(event.id)
            self.status_reads = tuple(
                replace(read, status=event.reply.fate) if read.command_id == event.id else read
                for read in self.status_reads
            )
            return
        self.attempts = tuple(
            replace(attempt, reply=event.reply) if attempt.command_id == event.id else attempt
            for attempt in self.attempts
        )
        for attempt in self.attempts:
            if attempt.command_id == event.id and not attempt.reuses_id:
                self._update_state(attempt)

    def record_clock_change(self, now_ms: int) -> None:
        """Update the age of every proof in this segment for the wall-clock reading `now_ms`."""
        if self.attempts:
            self.attempts = tuple(
                replace(attempt, may_be_refused=True)
                if _is_proof_refusable(attempt.issued_at, now_ms)
                else attempt
                for attempt in self.attempts
            )
        if self._open_read_ids:
            self.status_reads = tuple(
                self._update_proof_age(read, now_ms)
                if read.command_id in self._open_read_ids
                else read
                for read in self.status_reads
            )

    def record_restart(self) -> None:
        """Record that every open command has ended without a reply."""
        self._open_read_ids.clear()
        self.attempts = tuple(replace(attempt, precedes_restart=True) for attempt in self.attempts)

    def close_segment(
        self,
        before: ScheduleSnapshot,
        after: ScheduleSnapshot,
        changes: DocumentChanges,
        is_fault_free: bool,
    ) -> frozenset[str]:
        """Infer which requests applied between `before` and `after`, given `changes`.

        Return the requests that are newly known to have applied.
        """
        if not self.attempts and changes.archived:
            self._mark_superseded(("run-now", "check"))
        if not (self.attempts or self.status_reads):
            return frozenset()
        self.attempts = tuple(
            replace(attempt, may_apply=_may_apply(attempt, before, after))
            for attempt in self.attempts
        )
        candidates = [
            attempt
            for attempt in self.attempts
            if attempt.may_apply and attempt.command.expected_revision < after.revision
        ]
        self._record_candidates(candidates, after.revision)
        if len(self.attempts) == 1 and is_fault_free:
            self._record_isolated_attempt(self.attempts[0])

        confirmed = {attempt.request for attempt in self.attempts if attempt.is_accepted}
        confirmed.update(claim.request for claim in changes.begun if claim.request)
        confirmed.update(control.request for control in after.unresolved or ())
        for read in self.status_reads:
            if read.status and read.status.verdict == "committed":
                confirmed.add(read.query.request)
        if len(candidates) == 1 and get_desired_state(before) != get_desired_state(after):
            confirmed.add(candidates[0].request)
        log = self.log
        applied = frozenset(confirmed & log.possibly_applied.keys()) - log.certainly_applied
        retirable, other_counts = {}, {}
        for process, schedules_by_request in self._retirable_requests.items():
            retirable[process] = frozenset(schedules_by_request)
            other_counts[process] = sum(
                schedules != {after.id} for schedules in schedules_by_request.values()
            )
        self.log = replace(
            log,
            certainly_applied=log.certainly_applied | applied,
            retirable_by_process=frozendict(retirable),
            other_retirable_counts=frozendict(other_counts),
        )
        return applied

    def start_segment(self) -> None:
        """Forget the attempts and status reads of the segment that has ended."""
        self.attempts = self.status_reads = ()

    def _record_candidates(self, candidates: list[ControlAttempt], revision: int) -> None:
        """Record that of this segment's attempts, only `candidates` can have applied."""
        for attempt in candidates:
            log = self.log
            self.log = replace(
                log,
                possibly_applied=frozendict(
                    {**log.possibly_applied, attempt.request: attempt.command}
                ),
                reused_id_count=log.reused_id_count + attempt.reuses_id,
                last_record_revision=revision,
            )
            if attempt.reuses_id and attempt.outcome != "completed":
                self._mark_unresolved(attempt.command)
        for attempt in self.attempts:
            is_unknown = self._states.get(attempt.request) is RequestState.UNKNOWN
            if is_unknown and attempt.request not in self.log.possibly_applied:
                self._states[attempt.request] = RequestState.UNAPPLIED
                self._mark_resolved(attempt.request)

    def _record_isolated_attempt(self, attempt: ControlAttempt) -> None:
        if not (attempt.is_new and attempt.is_accepted and attempt.outcome == "completed"):
            return
        if attempt.action != "run-now":  # It may answer before its record is complete.
            completed = self.log.completed_immediately | {attempt.request}
            self.log = replace(self.log, completed_immediately=completed)
        if attempt.action in STARTING_ACTIONS + STOPPING_ACTIONS:
            self._mark_superseded(STARTING_ACTIONS)

    def _update_state(self, attempt: ControlAttempt) -> None:
        request = attempt.request
        if attempt.outcome == "completed":
            self._states[request] = RequestState.COMPLETED
            self._mark_resolved(request)
        elif attempt.outcome == "partial" and self._states[request] is not RequestState.COMPLETED:
            self._states[request] = RequestState.PARTIAL
        elif attempt.outcome == "refused" and attempt.is_new:
            attempt_count = sum(other.request == request for other in self.attempts)
            if attempt_count == 1:
                self._states[request] = RequestState.UNAPPLIED
                self._mark_resolved(request)

    def _update_proof_age(self, read: StatusRead, now_ms: int) -> StatusRead:
        if read.query.issued_at is None:
            return read
        age_ms = max(read.max_proof_age_ms or 0, now_ms - read.query.issued_at)
        if age_ms >= RETIREMENT_AGE_MS:
            schedules_by_request = self._retirable_requests.setdefault(read.process, {})
            schedules_by_request.setdefault(read.query.request, set()).add(read.query.schedule)
            retiring_reads = (*self.log.retiring_reads, (read.process, read.query.request))
            self.log = replace(self.log, retiring_reads=retiring_reads)
        return replace(read, max_proof_age_ms=age_ms)

    def _mark_unresolved(self, command: GuardedCommand) -> None:
        unresolved = {**self.log.unresolved_actions, command.request: get_action(command)}
        self.log = replace(self.log, unresolved_actions=frozendict(unresolved))

    def _mark_resolved(self, request: str) -> None:
        unresolved = dict(self.log.unresolved_actions)
        unresolved.pop(request, None)
        self.log = replace(self.log, unresolved_actions=frozendict(unresolved))

    def _mark_superseded(self, actions: tuple[str, ...]) -> None:
        for request, action in self.log.unresolved_actions.items():
            if action in actions:
                self._mark_resolved(request)


def _is_proof_refusable(issued_at: int | None, now_ms: int) -> bool:
    """Return whether a proof from `issued_at` has expired at `now_ms`, or is from the future."""
    return issued_at is not None and not 0 <= now_ms - issued_at < PROOF_LIFETIME_MS


def _may_apply(attempt: ControlAttempt, before: ScheduleSnapshot, after: ScheduleSnapshot) -> bool:
    return (
        attempt.prior_state in (RequestState.UNAPPLIED, RequestState.UNKNOWN)
        and attempt.outcome != "refused"
        and before.revision <= attempt.command.expected_revision <= after.revision
    )
