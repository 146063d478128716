"""Conditions on the status arbiter, the reconciler and the throttle."""

from dataclasses import replace
from typing import Literal

from onceward.continuation.decisions import arbiter, inputs, queue, recovery, throttle
from onceward.continuation.decisions.document import (
    Comment,
    Gates,
    Issue,
    IssueHistory,
    Run,
    Wait,
    Wake,
)
from onceward_properties.proofs.conditions import register_condition
from onceward_spec.continuation.records import Status
from onceward_spec.continuation.rule_ids import ContinuationRule
from onceward_spec.zones import MINUTE_MS

type OpenWait = Literal["approval", "interaction", "stage", "blocker"] | None
type ResultName = Literal["no-report", "yield", "claim", "transient", "fatal", "quota"]

_MAX_AUTOMATIC_RUNS = 8
_RUN = Run("run", "ada", Wake("issue_assigned"), 0, "running", started_at=0)
_RESULTS: dict[ResultName, arbiter.RunResult] = {
    "no-report": None,
    "yield": arbiter.RunYielded("same_agent", "More.", "key"),
    "claim": arbiter.CompletionClaimed("Done.", ("patch",)),
    "transient": arbiter.RunFailed("transient"),
    "fatal": arbiter.RunFailed("fatal"),
    "quota": arbiter.RunFailed("quota"),
}


def _build_issue(
    status: Status = "in_progress", wait: OpenWait = None, no_progress_count: int = 0
) -> Issue:
    waits = (Wait("wait", wait),) if wait else ()
    return Issue("id", "", "", status, "ada", waits=waits, streak=no_progress_count)


@register_condition(
    "no-result-reopens-an-issue", ContinuationRule.DONE_STAYS_DONE, "result-reopens-the-issue"
)
def result_keeps_issue_closed(
    status: Literal["done", "cancelled"], wait: OpenWait, result: ResultName, now_ms: int
) -> bool:
    """On a closed issue, every result keeps the status and has no effect."""
    decision = arbiter.decide_status(_build_issue(status, wait), _RUN, _RESULTS[result], now_ms)
    return decision.status == status and decision.wake is None and decision.wait is None


@register_condition(
    "a-yield-always-continues", ContinuationRule.YIELD_CONTINUES, "waits-outrank-a-yield"
)
def yield_always_continues(
    status: Literal["todo", "in_progress", "in_review", "blocked"], wait: OpenWait, now_ms: int
) -> bool:
    """On an open issue, a yield gives `in_progress` and a wake with its key, despite any wait."""
    decision = arbiter.decide_status(_build_issue(status, wait), _RUN, _RESULTS["yield"], now_ms)
    wake = decision.wake
    return decision.status == "in_progress" and wake is not None and wake.key == "key"


@register_condition(
    "a-claim-is-accepted-exactly-when-it-may-be",
    ContinuationRule.COMPLETION_GATES,
    "claim-outranks-approval",
)
def claim_is_accepted_only_when_allowed(
    wait: OpenWait,
    risk: Literal["low", "governed"],
    has_evidence: bool,
    summary: Literal["Done.", ""],
    now_ms: int,
) -> bool:
    """`done` needs a valid claim, no open wait, and either low risk or accepted evidence."""
    issue = replace(_build_issue(wait=wait), risk=risk, products=("patch",) if has_evidence else ())
    claim = arbiter.CompletionClaimed(summary, ("patch",))
    is_done = arbiter.decide_status(issue, _RUN, claim, now_ms).status == "done"
    return is_done == (wait is None and summary != "" and (risk == "low" or has_evidence))


@register_condition(
    "only-the-lock-holder-decides", ContinuationRule.LATE_RESULT_IGNORED, "late-claim-is-believed"
)
def only_lock_holder_decides(
    status: Status, is_held: bool, result: ResultName, now_ms: int
) -> bool:
    """The result of a run that does not hold the issue changes nothing."""
    lost_run = replace(_RUN, id="lost", status="interrupted")
    issue = replace(
        _build_issue(status),
        run=_RUN if is_held else None,
        last_run=lost_run.id,
        past=IssueHistory(runs=(lost_run,)),
    )
    return arbiter.finish_run(issue, lost_run.id, _RESULTS[result], False, now_ms) is issue


@register_condition(
    "a-yield-wakes-at-most-once", ContinuationRule.ONE_WAKE_PER_KEY, "repeated-yield-wakes-again"
)
def yield_wakes_at_most_once(
    wait: OpenWait, is_key_spent: bool, now_ms: int, later_ms: int
) -> bool:
    """A yield that is delivered twice enqueues one wake, or none if its key is already spent."""
    issue = replace(_build_issue(wait=wait), run=_RUN)
    issue = arbiter.finish_run(issue, _RUN.id, _RESULTS["yield"], is_key_spent, now_ms)
    issue = arbiter.finish_run(issue, _RUN.id, _RESULTS["yield"], True, later_ms)
    return issue.wakes == (0 if is_key_spent else 1)


@register_condition(
    "failures-are-retried-on-schedule", ContinuationRule.RETRY_SCHEDULE, "every-retry-is-at-once"
)
def failures_are_retried_on_schedule(
    error: Literal["transient", "fatal"], failure_count: int, now_ms: int
) -> bool:
    """A transient failure is retried after 0, 60 and 120 s, and another once. Then it blocks."""
    if failure_count < 0:
        return True
    issue = replace(_build_issue(), failures=failure_count)
    decision = arbiter.decide_status(issue, _RUN, _RESULTS[error], now_ms)
    if failure_count >= (3 if error == "transient" else 1):
        return decision.status == "blocked" and decision.wake is None
    return decision.not_before == now_ms + failure_count * MINUTE_MS


@register_condition(
    "the-throttle-doubles-up-to-half-an-hour",
    ContinuationRule.REWAKE_THROTTLE,
    "bounded-but-not-slowed",
)
def throttle_doubles_up_to_cap(no_progress_count: int) -> bool:
    """After two runs without progress the next waits 2 minutes, then twice as long, up to 30."""
    delay_ms = throttle.get_throttle_delay_ms(no_progress_count)
    next_delay_ms = throttle.get_throttle_delay_ms(no_progress_count + 1)
    if no_progress_count < 2:
        return delay_ms == 0 and (no_progress_count != 1 or next_delay_ms == 2 * MINUTE_MS)
    return next_delay_ms == min(2 * delay_ms, 30 * MINUTE_MS)


@register_condition(
    "each-recovery-run-is-counted", ContinuationRule.BOUNDED_RECOVERY, "lost-runs-are-not-counted"
)
def recovery_run_is_counted(no_progress_count: int, now_ms: int, idle_since_ms: int) -> bool:
    """A recovery run starts only at a count below 8, and adds one to it even if it is lost."""
    if no_progress_count < 0:
        return True
    issue = replace(_build_issue(no_progress_count=no_progress_count), idle_since=idle_since_ms)
    issue = queue.promote_retry(recovery.reconcile_issue(issue, Gates(), now_ms), now_ms)
    issue = queue.claim_run(issue, Gates(), now_ms)
    if (run := queue.get_running_run(issue)) is None:
        return True
    reaped = recovery.reap_run(issue, run.id, "interrupted", now_ms)
    return no_progress_count < _MAX_AUTOMATIC_RUNS and reaped.streak == no_progress_count + 1


@register_condition(
    "an-agents-comment-resets-nothing", ContinuationRule.CONVERGES, "own-comment-is-progress"
)
def agent_comment_is_not_progress(no_progress_count: int, now_ms: int) -> bool:
    """An agent's own comment does not change the count of runs without progress."""
    issue = replace(_build_issue(no_progress_count=no_progress_count), run=_RUN)
    after = inputs.add_comment(issue, Comment("comment", "Working.", _RUN.id), now_ms)
    return after.streak == no_progress_count


@register_condition(
    "the-reconciler-leaves-nothing-stranded",
    ContinuationRule.NEVER_STRANDED,
    "succeeded-todo-is-skipped",
)
def reconciled_issue_is_not_stranded(
    status: Literal["todo", "in_progress"],
    has_run: bool,
    wait: OpenWait,
    is_paused: bool,
    no_progress_count: int,
    now_ms: int,
) -> bool:
    """After reconciliation, an assigned open issue has a run, a wait, a pause or an escalation."""
    issue = _build_issue(status, wait, no_progress_count)
    if has_run:
        history = IssueHistory(runs=(replace(_RUN, status="succeeded"),))
        issue = replace(issue, past=history, last_run=_RUN.id)
    after = recovery.reconcile_issue(issue, Gates(("id",) if is_paused else ()), now_ms)
    if is_paused or wait:
        return after.run is None
    return (after.run is not None) != (after.status == "blocked")


@register_condition(
    "no-run-starts-in-a-paused-tree", ContinuationRule.TREE_PAUSE_HOLDS, "ancestors-are-not-asked"
)
def no_run_starts_in_paused_tree(
    paused_id: Literal["id", "parent", "root"],
    wake_reason: Literal["issue_commented", "issue_status_changed"],
    no_progress_count: int,
    now_ms: int,
) -> bool:
    """No queued run is claimed while the issue or an ancestor is paused."""
    issue = replace(
        _build_issue(no_progress_count=no_progress_count),
        ancestors=("parent", "root"),
        run=Run("run", "ada", Wake(wake_reason), 0),
    )
    return queue.get_running_run(queue.claim_run(issue, Gates((paused_id,)), now_ms)) is None
