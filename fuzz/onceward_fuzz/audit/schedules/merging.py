"""Reduces the rows of one job to one for each run, and finds the runs that are retries.

A run has several rows if exports overlap, or if the log has one row when it starts and another when
it finishes. Every function takes and returns rows that are sorted by start.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from onceward_fuzz.audit.instants import HOUR, SECOND
from onceward_fuzz.audit.schedules.runs import LoggedRun, RowPhase, RunAttributes
from onceward_fuzz.audit.settings import RunKind, RunOutcome

# No zone transition brings the slots of two days closer than this.
_MIN_DAY_LENGTH = 22 * HOUR


def pair_start_and_finish_rows(rows: list[LoggedRun]) -> list[LoggedRun]:
    """Join each finish row to the latest open start row with its ID.

    `rows` is returned unchanged if start rows are rare: they are then runs still in progress.
    """
    phases = [row.attributes.phase for row in rows]
    if 2 * phases.count(RowPhase.START) < phases.count(RowPhase.FINISH):
        return rows
    runs: list[LoggedRun] = []
    open_indexes: defaultdict[str, list[int]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.start, row.attributes.phase is RowPhase.FINISH)):
        phase, candidates = row.attributes.phase, open_indexes[row.id]
        if phase is RowPhase.FINISH and row.end is not None:
            # The row is a complete run, which supersedes a start row of the same moment.
            if candidates and row.start - runs[candidates[-1]].start < SECOND:
                runs[candidates.pop()] = row
                continue
        elif phase is RowPhase.FINISH and candidates:
            start_row = runs[index := candidates.pop()]
            attributes = _combine_attributes(start_row.attributes, row.attributes)
            runs[index] = replace(start_row, end=row.start, attributes=attributes)
            continue
        elif phase is RowPhase.FINISH and not runs and phases.count(RowPhase.START) > 1:
            continue  # The log begins in the middle of this run.
        elif phase is RowPhase.START and row.end is None:
            candidates.append(len(runs))
        runs.append(row)
    return runs


@lru_cache(maxsize=1024)
def _combine_attributes(start: RunAttributes, finish: RunAttributes) -> RunAttributes:
    return replace(start, status=finish.status, outcome=finish.outcome)


def merge_rows(rows: list[LoggedRun]) -> tuple[list[LoggedRun], list[LoggedRun]]:
    """Return each run once, and the runs whose row one file holds twice without an ID."""
    runs: list[LoggedRun] = []
    repeated_runs: list[LoggedRun] = []
    for _, group in groupby(rows, attrgetter("start")):
        simultaneous_rows = list(group)
        if len(simultaneous_rows) > 1:
            simultaneous_rows = _merge_simultaneous_rows(simultaneous_rows, repeated_runs)
        runs += simultaneous_rows
    return runs, repeated_runs


def _merge_simultaneous_rows(
    rows: list[LoggedRun], repeated_runs: list[LoggedRun]
) -> list[LoggedRun]:
    """An earlier export may show a run unfinished, or without its ID."""
    rows.sort(key=_get_completeness_key)
    runs_by_identity: dict[object, LoggedRun] = {}
    identities_by_file, known_ends = set(), set()
    for row in rows:
        identity = row.id or (row.end, row.scheduled_for, row.attributes.kind)
        file_index = row.attributes.file_index
        if not row.id and (identity, file_index) in identities_by_file:
            repeated_runs.append(row)
        identities_by_file.add((identity, file_index))
        is_from_other_file = not row.id and file_index != rows[0].attributes.file_index
        adds_nothing = row.end is None or (row.end, row.scheduled_for) in known_ends
        if not (is_from_other_file and adds_nothing):
            runs_by_identity.setdefault(identity, row)
            known_ends |= {(row.end, row.scheduled_for), (row.end, None)}
    return list(runs_by_identity.values())


def _get_completeness_key(row: LoggedRun) -> tuple[object, ...]:
    """Sort the most complete row first. The other values make the order independent of the file."""
    attributes = row.attributes
    completeness = (not row.id, row.end is None, row.scheduled_for is None)
    values = (row.id, row.end or row.start, str(row.scheduled_for), attributes.kind)
    return *completeness, *values, attributes.trigger, attributes.status, attributes.zone


def split_off_retries(
    runs: list[LoggedRun], all_attributes: Collection[RunAttributes]
) -> tuple[list[LoggedRun], list[LoggedRun]]:
    """Return the first attempts among the scheduled runs in `runs`, and the retries.

    `all_attributes` holds the distinct attributes of `runs`.
    """
    attempts = {each.attempt for each in all_attributes if each.attempt is not None}
    first_attempt = min(attempts | {1})
    has_later_attempts = max(attempts, default=0) > first_attempt
    other_attributes = {
        each for each in all_attributes if each.kind not in (RunKind.SCHEDULED, RunKind.UNKNOWN)
    }
    retries = []
    if other_attributes:
        retries = [run for run in runs if run.attributes.kind is RunKind.RETRY]
        runs = [run for run in runs if run.attributes not in other_attributes]
    ids = [run.id for run in runs if run.id]
    if not has_later_attempts and len(set(ids)) == len(ids):
        return runs, retries

    first_attempts: list[LoggedRun] = []
    latest_by_id: dict[str, LoggedRun] = {}
    previous_outcome = RunOutcome.OTHER
    for run in runs:
        is_later_attempt = (run.attributes.attempt or 0) > first_attempt
        is_retry = (is_later_attempt and previous_outcome is not RunOutcome.SUCCEEDED) or (
            run.id and run.id in latest_by_id and _is_retry_by_id(run, latest_by_id[run.id])
        )
        (retries if is_retry else first_attempts).append(run)
        latest_by_id[run.id], previous_outcome = run, run.attributes.outcome
    return first_attempts, retries


def _is_retry_by_id(run: LoggedRun, earlier_run: LoggedRun) -> bool:
    """It is no retry if `earlier_run` succeeded, or if the ID is reused for another slot."""
    distance = run.start - earlier_run.start
    if run.scheduled_for:
        is_same_slot = run.scheduled_for == earlier_run.scheduled_for
    else:
        is_same_slot = distance < _MIN_DAY_LENGTH
    has_succeeded = earlier_run.attributes.outcome is RunOutcome.SUCCEEDED
    return is_same_slot and (not has_succeeded or distance < SECOND)
