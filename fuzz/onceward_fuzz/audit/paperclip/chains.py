"""Finds the loops and retry storms among the runs of one issue.

An export does not show work products, so progress is visible only as a change of the issue's
status. A chain is a sequence of runs with neither such a change nor a person's input. There are
three kinds:

* A recovery loop. Paperclip wakes the agent because the last run left the issue without a next
  step, and the new run succeeds and does the same.
* A rapid loop. Runs with any wake reason follow each other faster than a person could cause them.
* A retry storm. Automatic retries keep failing, beyond the bounds that Paperclip sets itself.
"""

from collections.abc import Iterator
from datetime import timedelta
from enum import Enum, auto
from functools import cache
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

from onceward_fuzz.audit.instants import HOUR, MINUTE, SECOND, ZERO, format_timedelta
from onceward_fuzz.audit.paperclip.export import IssueRun, RunFacts

# A throttled chain waits at least two minutes from its third run, and stops after its eighth.
MIN_FAST_CHAIN_LENGTH, MAX_CHAIN_LENGTH, MIN_BACKOFF = 5, 8, 2 * MINUTE
_MAX_IDLE_RUN_DURATION = 2 * MINUTE
_MIN_TIMER_WAIT = 45 * SECOND  # A timer of one minute stays above this.
_MIN_PRODUCTIVE_DURATION = 10 * MINUTE
# Paperclip's own bounds.
_MAX_RESTART_RETRIES_PER_HOUR, _MAX_STORAGE_RETRIES = 6, 10
THRESHOLDS = (
    f"A loop or a retry storm is {MIN_FAST_CHAIN_LENGTH} automatic runs in a row, most of them "
    f"after a wait of under {format_timedelta(MIN_BACKOFF)}, or {MAX_CHAIN_LENGTH + 1} at any "
    f"pace. For comments and other wakes that are not recovery, it is {MAX_CHAIN_LENGTH + 1} in "
    "rapid succession."
)
_RECOVERY_REASONS = {
    "issue_continuation_needed",
    "issue_disposition_repair",
    "issue_assignment_recovery",
    "assignment_recovery",
    "missing_issue_comment",
    "finish_successful_run_handoff",
}
YIELD_REASON = "issue_status_changed"
_FAILED_STATUSES = ("failed", "timed_out", "interrupted")
_OPEN_STATUSES = {"in_progress", "todo"}


class RapidPace(NamedTuple):
    """A rapid loop has `min_length` runs, each of which waits less than one of these limits."""

    min_length: int
    max_comment_wait: timedelta
    max_other_wait: timedelta
    counts_long_runs: bool  # Whether a run of any length counts, within `max_comment_wait`.


# A person's replies do not keep either pace. The slower one takes a longer chain to be sure of.
RAPID_PACES = (
    RapidPace(MAX_CHAIN_LENGTH + 1, 15 * SECOND, MIN_BACKOFF, counts_long_runs=False),
    RapidPace(20, MINUTE, 10 * MINUTE, counts_long_runs=True),
)


class ChainRole(Enum):
    """What a run does to a recovery loop or a retry storm."""

    STALLED = auto()  # A recovery run that succeeded and left the issue open.
    FAILED_RETRY = auto()
    FINISHED = auto()  # An automatic run that completed the issue.
    NEUTRAL = auto()  # It neither extends nor ends a chain, as a cancelled run does.
    BREAK = auto()


@cache
def get_role(facts: RunFacts) -> ChainRole:
    """Return the role of a run that has `facts`."""
    if facts.source == "on_demand" or _is_comment_wake(facts):
        return ChainRole.BREAK
    is_unexplained = not facts.wake_reason and facts.source in ("automation", "")
    is_recovery = facts.wake_reason in _RECOVERY_REASONS or (
        is_unexplained and facts.retry_reason in {*_RECOVERY_REASONS, ""}
    )
    reasons = f"{facts.wake_reason} {facts.retry_reason} {facts.scheduled_retry_reason}"
    is_retry = "retry" in reasons or "recovery" in reasons or facts.has_parent_run
    if facts.status not in ("succeeded", *_FAILED_STATUSES):
        return ChainRole.NEUTRAL
    if not (is_recovery or is_retry):
        return ChainRole.BREAK
    if facts.status in _FAILED_STATUSES:
        return ChainRole.FAILED_RETRY
    outcomes = {facts.decision, facts.issue_status_after} - {""}
    if "done" in outcomes:
        return ChainRole.FINISHED
    return ChainRole.STALLED if is_recovery and outcomes <= _OPEN_STATUSES else ChainRole.BREAK


def has_reason_and_decision(facts: RunFacts) -> bool:
    """Return whether `facts` show both why a run started and what it left the issue as."""
    return bool((facts.wake_reason or facts.retry_reason) and _get_issue_status(facts))


def has_unknown_requester(facts: RunFacts) -> bool:
    """Return whether `facts` are of a requested run, and do not show who requested it.

    An agent can wake itself through the same route as a person.
    """
    return facts.source == "on_demand" and not (facts.requester or _is_from_person(facts))


def find_recovery_loops(runs: list[IssueRun]) -> Iterator[tuple[list[IssueRun], bool]]:
    """Yield each recovery loop in `runs`, and whether its next run completed the issue."""
    chain: list[IssueRun] = []
    for run in (*runs, None):
        role = get_role(run.facts) if run else ChainRole.BREAK
        if run and role is ChainRole.STALLED:
            chain.append(run)
        elif chain and role in (ChainRole.BREAK, ChainRole.FINISHED):
            if _exceeds_thresholds(chain):
                yield chain, role is ChainRole.FINISHED
            chain = []


def find_retry_storms(runs: list[IssueRun]) -> Iterator[list[IssueRun]]:
    """Yield each retry storm in `runs`."""
    chain: list[IssueRun] = []
    for run in (*runs, None):
        role = get_role(run.facts) if run else ChainRole.BREAK
        if run and role is ChainRole.FAILED_RETRY and not _worked_until_interrupted(run):
            if chain and _waited_for_quota(chain[-1], run):
                chain.pop()
            chain.append(run)
        elif chain and role is not ChainRole.NEUTRAL:
            if _is_storm(chain):
                yield chain
            chain = []


def find_rapid_loops(runs: list[IssueRun], pace: RapidPace) -> Iterator[list[IssueRun]]:
    """Yield each long sequence of `runs` that follow each other at `pace` without progress.

    Failed retries are not counted, because they have bounds of their own.
    """
    chain: list[IssueRun] = []
    seen_statuses: set[str] = set()
    for previous, run in pairwise(run for run in runs if run.has_started):
        status = _get_issue_status(run.facts)
        is_rapid = _follows_rapidly(previous, run, pace)
        is_progress = bool(status and seen_statuses) and status not in seen_statuses
        if is_rapid and not is_progress:
            if get_role(run.facts) is not ChainRole.FAILED_RETRY:
                chain.append(run)
        else:
            has_finished_issue = is_rapid and status == "done"
            if len(chain) >= pace.min_length and not has_finished_issue:
                yield chain
            chain = []
        seen_statuses = (seen_statuses | {status}) - {""} if is_rapid else set()
    if len(chain) >= pace.min_length:
        yield chain


def _follows_rapidly(previous: IssueRun, run: IssueRun, pace: RapidPace) -> bool:
    facts, wait = run.facts, _get_wait(previous, run)
    if facts.source == "on_demand" and _is_from_person(facts):
        return False
    if facts.source == "timer":  # Long runs follow each other at once under any short interval.
        return wait < _MIN_TIMER_WAIT and _get_duration(run) < _MAX_IDLE_RUN_DURATION
    if facts.source == "on_demand" or _is_comment_wake(facts):
        return wait < pace.max_comment_wait
    if facts.wake_reason == YIELD_REASON or "monitor" in facts.wake_reason:
        # The agent asked for these wakes. Long runs that yield are how a long task proceeds.
        return wait < MIN_BACKOFF and _get_duration(run) < _MAX_IDLE_RUN_DURATION
    if pace.counts_long_runs and wait < pace.max_comment_wait:
        return True
    return wait < pace.max_other_wait and _get_duration(run) < _MIN_PRODUCTIVE_DURATION


def _is_storm(chain: list[IssueRun]) -> bool:
    """Retries after a restart or a storage outage have their own bounds."""
    restart_starts = [
        run.start for run in chain if run.facts.scheduled_retry_reason == "server_restart"
    ]
    storage_count = sum("storage" in run.facts.scheduled_retry_reason for run in chain)
    later_starts = restart_starts[2 * _MAX_RESTART_RETRIES_PER_HOUR :]
    # Paperclip counts in fixed windows, so one hour can span the retries of two of them. A chain's
    # first window starts with its first retry.
    exceeds_first_window = (
        len(restart_starts) > _MAX_RESTART_RETRIES_PER_HOUR
        and restart_starts[_MAX_RESTART_RETRIES_PER_HOUR] - restart_starts[0] < HOUR
    )
    exceeds_later_window = any(
        later - earlier < HOUR for earlier, later in zip(restart_starts, later_starts, strict=False)
    )
    other_runs = [
        run
        for run in chain
        if run.facts.scheduled_retry_reason != "server_restart"
        and "storage" not in run.facts.scheduled_retry_reason
    ]
    return (
        exceeds_first_window
        or exceeds_later_window
        or storage_count > _MAX_STORAGE_RETRIES
        or _exceeds_thresholds(other_runs)
    )


def _exceeds_thresholds(chain: list[IssueRun]) -> bool:
    if not MIN_FAST_CHAIN_LENGTH <= len(chain) <= MAX_CHAIN_LENGTH:
        return len(chain) > MAX_CHAIN_LENGTH
    return median_high(_get_wait(*pair) for pair in pairwise(chain)) < MIN_BACKOFF


def _worked_until_interrupted(run: IssueRun) -> bool:
    return run.facts.status == "interrupted" and _get_duration(run) >= _MIN_PRODUCTIVE_DURATION


def _waited_for_quota(failed_run: IssueRun, retry: IssueRun) -> bool:
    return "quota" in failed_run.facts.error_code and _get_wait(failed_run, retry) >= MIN_BACKOFF


def _is_from_person(facts: RunFacts) -> bool:
    """`facts` are of an on-demand run. Only a person's chat message or retry has these reasons."""
    if facts.requester:
        return facts.requester != "agent"
    return _is_comment_wake(facts) or facts.wake_reason in ("task_retry", "retry_failed_run")


def _is_comment_wake(facts: RunFacts) -> bool:
    """A retry inherits the comment of the run that it repeats, and is not a comment wake."""
    if facts.wake_reason in _RECOVERY_REASONS or facts.scheduled_retry_reason:
        return False
    if facts.wake_reason:
        return "comment" in facts.wake_reason
    return facts.has_wake_comment and not facts.has_parent_run


def _get_issue_status(facts: RunFacts) -> str:
    return facts.issue_status_after or facts.decision


def _get_wait(previous: IssueRun, run: IssueRun) -> timedelta:
    return run.start - (previous.end or previous.start)


def _get_duration(run: IssueRun) -> timedelta:
    return run.end - run.start if run.end else ZERO
