"""The status arbiter, which decides what a run's result means, and the committer, which applies it.

`finish_run` is the entry point. It asks `decide_status` for an `ArbiterDecision`, closes the run,
and applies the decision with `commit_decision`. The result is one new document, so the status and
its effects are committed together or not at all.
"""

from dataclasses import dataclass, replace

from onceward.continuation.decisions import queue, throttle
from onceward.continuation.decisions.document import Issue, Run, Wait, Wake, record_event
from onceward.contracts import ensure, require
from onceward_spec.continuation.commands import RunError
from onceward_spec.continuation.records import CLOSED_STATUSES, ContinuationKind, RunEnding, Status
from onceward_spec.continuation.rule_ids import ContinuationRule

_WAIT_KIND_BY_CONTINUATION = {
    "monitor": "monitor",
    "response_wake": "interaction",
    "delegated_issue": "child",
}


@dataclass(frozen=True)
class RunFailed:
    """The run failed with `error`. `reset_at` is when a provider says that its quota resets."""

    error: RunError
    reset_at: int | None = None


@dataclass(frozen=True)
class RunYielded:
    """The run succeeded, and asks for another run under the idempotency key `key`."""

    kind: ContinuationKind
    summary: str
    key: str


@dataclass(frozen=True)
class CompletionClaimed:
    """The run succeeded, and claims that the issue is done."""

    summary: str
    evidence: tuple[str, ...] = ()


RunResult = RunFailed | RunYielded | CompletionClaimed | None  # None: a success with no report.


@dataclass(frozen=True)
class ArbiterDecision:
    """The issue's next `status`, and the effects that are committed together with it."""

    status: Status
    wake: Wake | None = None
    not_before: int = 0  # The earliest instant at which the run of `wake` may start.
    wait: Wait | None = None
    escalation: str | None = None


@require(lambda run: run.status == "running", ContinuationRule.LATE_RESULT_IGNORED)
@ensure(
    lambda result, issue: (
        issue.status not in CLOSED_STATUSES or result == ArbiterDecision(issue.status)
    ),
    ContinuationRule.DONE_STAYS_DONE,
)
@ensure(
    lambda result, issue: (
        issue.status == "done" or result.status != "done" or not get_gated_status(issue)
    ),
    ContinuationRule.COMPLETION_GATES,
)
@ensure(
    lambda result, issue, run, outcome: (
        not isinstance(outcome, RunYielded)
        or not may_decide_status(issue, run)
        or (result.status == "in_progress" and result.wake is not None)
    ),
    ContinuationRule.YIELD_CONTINUES,
)
def decide_status(issue: Issue, run: Run, outcome: RunResult, now_ms: int) -> ArbiterDecision:
    """Decide what `outcome`, the result of `run`, means for `issue`. The first match applies."""
    if not may_decide_status(issue, run):
        return ArbiterDecision(issue.status)
    if isinstance(outcome, RunFailed):
        return decide_after_failure(issue, run, outcome, now_ms)
    if isinstance(outcome, RunYielded):
        return ArbiterDecision("in_progress", build_continuation_wake(issue, outcome))
    if gated_status := get_gated_status(issue):
        return ArbiterDecision(gated_status)
    if outcome is None:
        return ArbiterDecision(issue.status)  # No run was asked for, so the reconciler decides.
    if is_claim_accepted(issue, outcome):
        return ArbiterDecision("done")
    return ArbiterDecision("in_progress", Wake("issue_status_changed", kind="same_agent"))


def may_decide_status(issue: Issue, run: Run) -> bool:
    """Return False if a person has cancelled `run`, closed `issue` or moved it to the backlog."""
    return issue.status not in CLOSED_STATUSES and issue.status != "backlog" and not run.cancelling


def get_gated_status(issue: Issue) -> Status | None:
    """Return the status that the open waits of `issue` require, or None if none is a gate."""
    if any(wait.kind in ("approval", "interaction", "stage") for wait in issue.waits):
        return "in_review"
    return "blocked" if any(wait.kind == "blocker" for wait in issue.waits) else None


@ensure(
    lambda result, issue, claim: result or issue.risk != "low" or not claim.summary,
    ContinuationRule.COMPLETION_ACCEPTED,
)
def is_claim_accepted(issue: Issue, claim: CompletionClaimed) -> bool:
    """Return whether `claim` is schema-valid, and cites a work product if `issue` is governed."""
    if not claim.summary:
        return False
    return issue.risk == "low" or any(product in issue.products for product in claim.evidence)


@ensure(
    lambda result, outcome: (result.reason == "monitor_due") == (outcome.kind == "monitor"),
    ContinuationRule.CONTINUATION_REASON,
)
def build_continuation_wake(issue: Issue, outcome: RunYielded) -> Wake:
    """Return the wake that `outcome` asks for.

    It is exempt from the throttle only if `issue` has the kind of wait that the yield names.
    Otherwise an agent could avoid the throttle just by naming one.
    """
    wait_kind = _WAIT_KIND_BY_CONTINUATION.get(outcome.kind)
    return Wake(
        "monitor_due" if outcome.kind == "monitor" else "issue_status_changed",
        key=outcome.key,
        kind=outcome.kind,
        summary=outcome.summary,
        waited=any(wait.kind == wait_kind for wait in issue.waits),
    )


@ensure(
    lambda result, run: result.wake is None or result.wake.retry_of == run.id,
    ContinuationRule.RETRY_ANCESTRY,
)
def decide_after_failure(
    issue: Issue, run: Run, failure: RunFailed, now_ms: int
) -> ArbiterDecision:
    """Decide between a quota wait, a retry of `run` and an escalation of `issue`."""
    if failure.error == "quota":
        reset_at = failure.reset_at
        if reset_at is None or reset_at <= now_ms:
            reset_at = now_ms + throttle.QUOTA_WAIT_MS
        return ArbiterDecision(issue.status, wait=Wait("provider.quota", "quota", reset_at))
    delay_ms = throttle.get_retry_delay_ms(failure.error, issue.failures + 1)
    if delay_ms is None:
        return ArbiterDecision("blocked", escalation="retries_exhausted")
    retry = Wake("retry_failed_run", retry_of=run.id, retry_reason=failure.error)
    return ArbiterDecision(issue.status, retry, now_ms + delay_ms)


@require(lambda issue: issue.run is None, ContinuationRule.ATOMIC_DECISION)
def commit_decision(
    issue: Issue, decision: ArbiterDecision, is_key_spent: bool, now_ms: int
) -> Issue:
    """Apply `decision` to `issue`, whose run is closed. `is_key_spent` suppresses its wake."""
    issue = replace(issue, status=decision.status)
    if decision.escalation:
        issue = queue.escalate_issue(issue, decision.escalation, now_ms)
    if decision.wait is not None:
        other_waits = (wait for wait in issue.waits if wait.id != decision.wait.id)
        issue = replace(issue, waits=(*other_waits, decision.wait))
    if decision.wake is None:
        return issue
    if is_key_spent:
        return record_event(issue, "suppressed", "duplicate_key", now_ms)
    return queue.enqueue_wake(issue, decision.wake, now_ms, decision.not_before)


@ensure(
    lambda result, issue, run_id: result is issue or (issue.run and issue.run.id == run_id),
    ContinuationRule.LATE_RESULT_IGNORED,
)
def finish_run(
    issue: Issue, run_id: str, outcome: RunResult, is_key_spent: bool, now_ms: int
) -> Issue:
    """Return `issue` after the run `run_id` has ended with `outcome`.

    Only the run that holds the lock decides. Deciding releases the lock, so a repeated result
    changes nothing.
    """
    run = queue.get_running_run(issue)
    if run is None or run.id != run_id:
        return issue
    decision = decide_status(issue, run, outcome, now_ms)
    error = outcome.error if isinstance(outcome, RunFailed) else None
    ending: RunEnding = "failed" if error else "succeeded"
    if run.cancelling:
        ending = "cancelled"
    issue = queue.close_run(issue, ending, now_ms, error, decision.status)
    if ending == "succeeded":
        issue = record_success(issue, run, outcome)
    elif ending == "failed" and error != "quota":
        issue = replace(issue, failures=issue.failures + 1)
    issue = commit_decision(issue, decision, is_key_spent, now_ms)
    return queue.promote_deferred(issue, now_ms)


def record_success(issue: Issue, run: Run, outcome: RunResult) -> Issue:
    """Drop from `issue` the input that `run` has processed, and keep its summary if it yielded."""
    handoff = outcome.summary if isinstance(outcome, RunYielded) else None
    resolutions = tuple(each for each in issue.resolutions if each.run != run.id)
    unread = issue.unread[run.heard :]
    return replace(issue, failures=0, unread=unread, resolutions=resolutions, handoff=handoff)
