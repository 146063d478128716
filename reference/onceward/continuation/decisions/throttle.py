"""How long an automatic run is delayed, and how many of them an issue may have."""

from dataclasses import replace

from onceward.continuation.decisions.document import Issue
from onceward.contracts import ensure, require
from onceward_spec.continuation.commands import RunError
from onceward_spec.continuation.rule_ids import ContinuationRule
from onceward_spec.zones import HOUR_MS, MINUTE_MS

UNTHROTTLED_RUN_COUNT = 2
MAX_NO_PROGRESS_RUNS = 8
MAX_REDELIVERIES = 2
MAX_DELAY_MS = 30 * MINUTE_MS
QUOTA_WAIT_MS = HOUR_MS
RUN_TIMEOUT_MS = HOUR_MS
_DELAYS_MINUTES = (2, 4, 8, 16)


@ensure(
    lambda result, no_progress_count: (result == 0) == (no_progress_count < UNTHROTTLED_RUN_COUNT),
    ContinuationRule.REWAKE_THROTTLE,
)
@ensure(lambda result: result <= MAX_DELAY_MS, ContinuationRule.REWAKE_THROTTLE)
def get_throttle_delay_ms(no_progress_count: int) -> int:
    """Return the delay after `no_progress_count` consecutive automatic runs without progress."""
    if no_progress_count < UNTHROTTLED_RUN_COUNT:
        return 0
    backoff_index = no_progress_count - UNTHROTTLED_RUN_COUNT
    if backoff_index < len(_DELAYS_MINUTES):
        return _DELAYS_MINUTES[backoff_index] * MINUTE_MS
    return MAX_DELAY_MS


def is_recovery_exhausted(no_progress_count: int) -> bool:
    """Return whether `no_progress_count` runs without progress call for an escalation."""
    return no_progress_count >= MAX_NO_PROGRESS_RUNS


@require(lambda failure_count: failure_count >= 1, ContinuationRule.RETRY_SCHEDULE)
@ensure(
    lambda result, failure_count: result is None or failure_count <= 3,
    ContinuationRule.RETRY_SCHEDULE,
)
def get_retry_delay_ms(error: RunError, failure_count: int) -> int | None:
    """Return the delay after `failure_count` consecutive failures, the last with `error`.

    Return None if no retry is left.
    """
    max_retry_count = 3 if error == "transient" else 1
    return (failure_count - 1) * MINUTE_MS if failure_count <= max_retry_count else None


def reset_recovery_counters(issue: Issue) -> Issue:
    """Return `issue` with its counts of failures and of runs without progress at zero."""
    return replace(issue, streak=0, failures=0)


@ensure(lambda result, issue: result.failures == issue.failures, ContinuationRule.FAILURES_BACK_OFF)
def record_progress(issue: Issue) -> Issue:
    """Return `issue` with its count of runs without progress at zero.

    The count of failures stays, because an agent can claim progress and then fail again.
    """
    return replace(issue, streak=0)
