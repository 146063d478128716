"""The recorded history of one schedule, which is the input of the recurring invariants.

Days are counted from 1970-01-01 in the schedule's zone, and instants are Unix milliseconds. The
harness sees the schedule only in snapshots, so a record gives bounds where the exact instant or
order is unknown.
"""

from msgspec import Struct

from onceward_spec.recurring.commands import ClockSetting


class DailyStart(Struct, frozen=True, gc=False):
    """A daily passage began for `day`."""

    day: int
    clocks: tuple[ClockSetting, ...]
    """The clock setting at the time, or every candidate if an edit was concurrent."""
    min_wall_ms: int
    """The lowest wall-clock reading at which the passage can have begun."""
    max_wall_ms: int
    """The highest wall-clock reading up to the time when it was seen."""
    rollback_count: int = 0
    """How many times the wall clock had been set back by then."""


class IdlePoint(Struct, frozen=True, gc=False):
    """At `now_ms` the schedule was running with no passage pending."""

    now_ms: int
    clock: ClockSetting
    on_time_since_ms: int
    """No pause, fault or clock change can still be delaying a day that was due after this."""
    newest_day: int | None
    """The latest day that had had a passage by then."""


class DocumentVersion(Struct, frozen=True, gc=False):
    """The parts of the schedule document that one snapshot shows."""

    revision: int
    desired_state: str
    title: str = ""
    pending_passage: str | None = None
    archived_passages: tuple[str, ...] = ()
    """The passage IDs of the result history, oldest first."""


class GuardedWrite(Struct, frozen=True, gc=False):
    """A control or edit that had not been applied before, and that was not refused."""

    request: str
    action: str
    expected_revision: int
    is_acknowledged: bool
    """True if the reply accepted it. False if the reply was lost or left the result unknown."""
    desired_state: str | None = None
    title: str | None = None


class DocumentTransition(Struct, frozen=True, gc=False):
    """Two consecutive versions of the document, and the writes that were requested between them."""

    before: DocumentVersion
    after: DocumentVersion | None
    """None if the schedule no longer exists."""
    writes: tuple[GuardedWrite, ...] = ()
    has_rewritten_result: bool = False
    """A result was changed or removed, other than by eviction from the oldest end."""


class WatchedInput(Struct, frozen=True, gc=False):
    """What the start message of one passage contained of one conversation."""

    passage: str
    conversation: str
    message_indexes: tuple[int, ...]
    available_count: int = 0
    """How many messages preceded the passage, or 0 unless all were watched and certain to fit."""
    is_completed: bool = False
    skippable_count: int = 0
    """Completion may move the cursor up to here, if the cursors can stem from a later attempt."""


class ScheduleHistory(Struct, frozen=True, gc=False):
    """Everything that the recurring invariants read. Each tuple is in chronological order."""

    daily_starts: tuple[DailyStart, ...] = ()
    manual_starts: tuple[str, ...] = ()
    """The request ID of each manual passage that began."""
    admissions: tuple[str, ...] = ()
    """The passage of each start message that the runtime admitted, unless one had been pruned."""
    idle_points: tuple[IdlePoint, ...] = ()
    transitions: tuple[DocumentTransition, ...] = ()
    watched_inputs: tuple[WatchedInput, ...] = ()
