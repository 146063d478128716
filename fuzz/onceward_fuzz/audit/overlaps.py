"""Finds runs that were in progress at the same time."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Protocol

from onceward_fuzz.audit.instants import SECOND, Instant


class TimedRun(Protocol):
    """A run of a job or an issue. `id` is empty and `end` is None if the log lacks them."""

    id: str
    start: Instant
    end: Instant | None


def find_overlaps[R: TimedRun](runs: Sequence[R]) -> Iterator[tuple[R, R, timedelta]]:
    """Yield (earlier run, later run, time left of the earlier) for each overlap in `runs`.

    `runs` is sorted by start. An overlap of under a second may be rounding. Rows that share an ID
    are attempts of one run, and may all carry its end.
    """
    active_run, active_until = runs[0], runs[0].start
    for run in runs:
        if run.start < active_until:
            remaining = active_until - run.start
            if remaining >= SECOND and not (run.id and run.id == active_run.id):
                yield active_run, run, remaining
        if run.end is not None and run.end > active_until:
            active_run, active_until = run, run.end
