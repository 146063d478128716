"""A job and its runs, as a log records them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import Struct

from onceward_fuzz.audit.instants import Instant, format_instant
from onceward_fuzz.audit.reading.presets import ExportPreset
from onceward_fuzz.audit.settings import RunKind, RunOutcome, ScheduleText


class RowPhase(Enum):
    """What a row records in a log that has one row for a start and one for a finish."""

    START = auto()
    FINISH = auto()
    UNKNOWN = auto()


class RunAttributes(Struct, eq=False, gc=False):
    """The values that many rows have in common, which are held once and compared by identity."""

    file_index: int
    preset: ExportPreset
    trigger: str
    kind: RunKind
    is_catch_up: bool  # Whether the trigger says that the run is for a slot that was missed.
    status: str
    outcome: RunOutcome
    phase: RowPhase
    attempt: int | None
    zone: str  # Empty if nobody gave one.
    schedule: ScheduleText | None  # What the row's own cells state.
    unreadable_schedule: str  # Such a cell that is in no notation that the audit knows.


class LoggedRun(Struct, gc=False):
    """One run. `id` is empty and the optional instants are None if the log lacks them."""

    start: Instant
    end: Instant | None
    scheduled_for: Instant | int | None  # An int is a day, from a date without a time.
    id: str
    attributes: RunAttributes

    def __str__(self) -> str:
        start = format_instant(self.start, self.attributes.zone or "UTC")
        return f"{start} ({self.id[:60]})" if self.id else start


@dataclass(slots=True)
class LoggedJob:
    """The rows of the job `name`. `subject` adds a host or a namespace to an ambiguous name."""

    name: str
    subject: str
    runs: list[LoggedRun] = field(default_factory=list)
    unstarted_row_count: int = 0
    has_ambiguous_times: bool = False
    last_skipped_at: Instant | None = None  # The latest row of a slot that was skipped.


def get_run_ids(runs: Iterable[LoggedRun]) -> tuple[str, ...]:
    """Return the IDs of those of `runs` that have one."""
    return tuple(run.id for run in runs if run.id)
