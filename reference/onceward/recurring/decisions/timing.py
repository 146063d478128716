"""How long a Job sleeps between wakes.

Timers do not follow changes of the wall clock, so a Job sleeps for an hour at most and then reads
the clock again. It wakes sooner at the next due instant, after a hint that a turn has ended, to
poll a pending passage if the runtime sends no hints, and to retry a failed wake.
"""

from dataclasses import dataclass, replace

from onceward.contracts import ensure, invariant, require
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import HOUR_MS, MINUTE_MS

MAX_SLEEP_MS = HOUR_MS
HINT_DEBOUNCE_MS = 3_000
POLL_INTERVALS_MS = (30_000, 2 * MINUTE_MS, 5 * MINUTE_MS)
BACKOFF_DELAYS_MS = (30_000, 2 * MINUTE_MS, 5 * MINUTE_MS, 15 * MINUTE_MS, HOUR_MS)


@invariant(
    lambda self: 0 <= self.backoff_index < len(BACKOFF_DELAYS_MS), RecurringRule.WAKE_BACKOFF
)
@invariant(
    lambda self: 0 <= self.poll_index < len(POLL_INTERVALS_MS), RecurringRule.FALLBACK_POLLING
)
@dataclass(frozen=True)
class JobState:
    """What a Job keeps in memory from one wake to the next."""

    backoff_index: int = 0  # Selects the delay after the next failed wake.
    poll_index: int = 0  # Selects the next interval for polling `pending_passage_id`.
    pending_passage_id: str | None = None
    error_stored: bool = True  # Whether a `lastError` may exist. An earlier Job may have left one.


@dataclass(frozen=True)
class Sleep:
    """The result of a wake: sleep for `duration_ms`, and then wake with `job_state`."""

    duration_ms: int
    job_state: JobState


@require(
    lambda until_due_ms: until_due_ms is None or until_due_ms > 0,
    "the next due instant is in the future",
)
@ensure(lambda result: 0 < result.duration_ms <= MAX_SLEEP_MS, RecurringRule.HOURLY_CEILING)
@ensure(
    lambda result, until_due_ms: until_due_ms is None or result.duration_ms <= until_due_ms,
    RecurringRule.HOURLY_CEILING,
)
def get_sleep_after_success(
    job_state: JobState, until_due_ms: int | None, pending_passage_id: str | None, has_hints: bool
) -> Sleep:
    """Return the sleep after a successful wake that began with `job_state`.

    `until_due_ms` is the time until the next due instant, or None for an observer. The passage
    `pending_passage_id`, if there is one, is polled unless the runtime `has_hints`.
    """
    duration_ms = MAX_SLEEP_MS if until_due_ms is None else min(until_due_ms, MAX_SLEEP_MS)
    next_poll_index = 0
    if pending_passage_id is not None and not has_hints:
        is_same_passage = pending_passage_id == job_state.pending_passage_id
        poll_index = job_state.poll_index if is_same_passage else 0
        duration_ms = min(duration_ms, POLL_INTERVALS_MS[poll_index])
        next_poll_index = min(poll_index + 1, len(POLL_INTERVALS_MS) - 1)
    next_state = JobState(
        poll_index=next_poll_index, pending_passage_id=pending_passage_id, error_stored=False
    )
    return Sleep(duration_ms, next_state)


@ensure(lambda result: result.duration_ms in BACKOFF_DELAYS_MS, RecurringRule.WAKE_BACKOFF)
def get_sleep_after_failure(job_state: JobState) -> Sleep:
    """Return the sleep after a failed wake that began with `job_state`."""
    next_backoff_index = min(job_state.backoff_index + 1, len(BACKOFF_DELAYS_MS) - 1)
    next_state = replace(job_state, backoff_index=next_backoff_index, error_stored=True)
    return Sleep(BACKOFF_DELAYS_MS[job_state.backoff_index], next_state)


@require(lambda sleep_ms: sleep_ms > 0, "the planned sleep is positive")
@ensure(lambda result, sleep_ms: result in (sleep_ms, HINT_DEBOUNCE_MS), RecurringRule.EVENT_WAKE)
def get_sleep_ms_after_hint(job_state: JobState, sleep_ms: int) -> int:
    """Return the duration that replaces `sleep_ms` when a hint reaches a Job in `job_state`.

    A hint matters only if the Job has a pending passage, or if its last wake failed and so may
    have missed one.
    """
    is_relevant = job_state.pending_passage_id is not None or job_state.backoff_index > 0
    return min(sleep_ms, HINT_DEBOUNCE_MS) if is_relevant else sleep_ms
