"""Pure functions that derive what happened from the two snapshots of a segment."""

from functools import lru_cache

from msgspec.structs import replace

from onceward_properties.invariants.recurring import has_history_overflowed
from onceward_properties.invariants.recurring_history import (
    DailyStart,
    DocumentTransition,
    DocumentVersion,
    GuardedWrite,
)
from onceward_properties.oracle.calendar import parse_day
from onceward_properties.recurring.monitors.recording.requests import ControlAttempt, RequestState
from onceward_properties.recurring.monitors.recording.segment import (
    DocumentChanges,
    QuiescentState,
    TraceSegment,
    format_passage,
)
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.commands import (
    CreateCommand,
    EditCommand,
    HistoryEntry,
    PendingSummary,
    ScheduleSnapshot,
)

_STATE_SET_BY_ACTION = {
    "play": "running",
    "resume": "running",
    "pause": "paused",
    "stop": "stopped",
}
_NO_CHANGES = DocumentChanges()


def build_claim(schedule: str, passage: PendingSummary | HistoryEntry) -> PassageClaim:
    """Return the claim that identifies `passage` of `schedule` in the runtime."""
    if passage.trigger == "daily":
        return PassageClaim(schedule, "daily", passage.day)
    return PassageClaim(schedule, "manual", None, passage.request)


def build_initial_state(
    creation: CreateCommand, first: ScheduleSnapshot, attempts: tuple[ControlAttempt, ...]
) -> QuiescentState:
    """Return the state right after `creation`, from which `attempts` led to `first`."""
    revisions = [first.revision, *(attempt.command.expected_revision for attempt in attempts)]
    snapshot = replace(
        first,
        title=creation.title,
        clock=creation.clock,
        revision=min(revisions),
        state="paused",
        actions=(),
        history=(),
        pending=None,
    )
    return QuiescentState(snapshot, jobs=())


def compute_changes(
    schedule: str, before: QuiescentState, snapshot: ScheduleSnapshot
) -> DocumentChanges:
    """Return the passages of `schedule` that began or ended between `before` and `snapshot`."""
    old, new = before.snapshot.history, snapshot.history
    pending = build_claim(schedule, snapshot.pending) if snapshot.pending else None
    if old == new and pending == before.pending:
        return _NO_CHANGES
    # The new history is the old one with `evicted` removed from its start and `added` appended.
    evicted_count = next(n for n in range(len(old) + 1) if old[n:] == new[: len(old) - n])
    evicted, added = old[:evicted_count], new[len(old) - evicted_count :]
    archived = tuple((build_claim(schedule, result), result) for result in added)
    passages = [claim for claim, _ in archived] + ([pending] if pending else [])
    if passages and passages[0] == before.pending:
        del passages[0]
    evicted_ids = {result.passage for result in evicted}
    was_moved_or_edited = any(result.passage in evicted_ids for result in added)
    return DocumentChanges(
        archived,
        begun=tuple(passages),
        has_rewritten_result=was_moved_or_edited or bool(evicted and not added),
        has_history_overflowed=has_history_overflowed(
            _format_passages(schedule, old), _format_passages(schedule, new)
        ),
    )


def build_daily_starts(segment: TraceSegment) -> tuple[DailyStart, ...]:
    """Return a record for each daily passage that began in `segment`."""
    commands = (attempt.command for attempt in segment.activity.attempts)
    edited_clocks = (command.clock for command in commands if isinstance(command, EditCommand))
    clocks = (segment.before.snapshot.clock, *edited_clocks)
    min_wall_ms, timing = segment.activity.min_wall_ms, segment.timing
    return tuple(
        DailyStart(
            parse_day(claim.day), clocks, min_wall_ms, timing.max_wall_ms, timing.rollback_count
        )
        for claim in segment.changes.begun
        if claim.day
    )


def build_transition(segment: TraceSegment) -> DocumentTransition:
    """Return the document's transition in `segment`."""
    attempts = segment.activity.attempts
    before = _build_version(segment.before)
    after = _build_version(segment.after)
    # A day that runs twice can look like a rewritten result. Other invariants report that.
    has_rewritten_result = segment.changes.has_rewritten_result and not segment.changes.begun
    writes = tuple(_build_write(attempt) for attempt in attempts if _is_write(attempt))
    return DocumentTransition(before, after, writes, has_rewritten_result)


def build_deletion(last: QuiescentState) -> DocumentTransition:
    """Return the transition of a schedule that no longer exists after the state `last`."""
    return DocumentTransition(_build_version(last), None)


def _build_version(state: QuiescentState) -> DocumentVersion:
    """Return the version of the document that `state` shows."""
    snapshot = state.snapshot
    return DocumentVersion(
        snapshot.revision,
        state.desired_state,
        snapshot.title,
        format_passage(state.pending) if state.pending else None,
        _format_passages(snapshot.id, snapshot.history),
    )


def _is_write(attempt: ControlAttempt) -> bool:
    """Return whether `attempt` can be the one that applied its request."""
    if attempt.prior_state is RequestState.UNKNOWN:
        return attempt.may_apply  # Otherwise its reply is about an earlier attempt.
    return attempt.is_new and attempt.outcome != "refused"


def _build_write(attempt: ControlAttempt) -> GuardedWrite:
    command = attempt.command
    return GuardedWrite(
        attempt.request,
        attempt.action,
        command.expected_revision,
        is_acknowledged=attempt.is_accepted,
        desired_state=_STATE_SET_BY_ACTION.get(attempt.action),
        title=command.title if isinstance(command, EditCommand) else None,
    )


@lru_cache(maxsize=256)  # Most snapshots have the history of the one before.
def _format_passages(schedule: str, results: tuple[HistoryEntry, ...]) -> tuple[str, ...]:
    return tuple([format_passage(build_claim(schedule, result)) for result in results])
