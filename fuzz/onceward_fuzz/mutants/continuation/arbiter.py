"""Mutants that mishandle a run's result."""

from dataclasses import replace
from typing import Any

from onceward.continuation.decisions import arbiter, gates, queue, throttle
from onceward.continuation.decisions.document import Gates, Issue, Run, Wake
from onceward.continuation.ports import SchedulerPorts
from onceward.continuation.procedures import commands, storage
from onceward.ports import capture_port_error
from onceward_fuzz.mutants.continuation.registration import register_continuation_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.continuation import commands as wire
from onceward_spec.continuation.rule_ids import ContinuationRule


@register_continuation_mutant(
    "waits-outrank-a-yield", ContinuationRule.YIELD_CONTINUES, arbiter.decide_status
)
def drop_yield_if_gated(
    original: Function, issue: Issue, run: Run, result: Any, now_ms: int
) -> Any:
    """A yield with an open question or approval goes to review, and its continuation is dropped."""
    is_dropped = isinstance(result, arbiter.RunYielded) and arbiter.get_gated_status(issue)
    return original(issue, run, None if is_dropped else result, now_ms)


@register_continuation_mutant(
    "one-reason-for-every-kind",
    ContinuationRule.CONTINUATION_REASON,
    arbiter.build_continuation_wake,
)
def use_one_wake_reason(original: Function, *arguments: Any) -> Any:
    """A monitor continuation wakes with issue_status_changed, as the others do."""
    return replace(original(*arguments), reason="issue_status_changed")


@register_continuation_mutant(
    "yield-is-left-for-the-tick", ContinuationRule.NO_WAIT_FOR_TICK, commands.handle_command
)
async def skip_dispatch_after_yield(original: Function, ports: SchedulerPorts, command: Any) -> Any:
    """A result is committed, and nothing claims the run that it queued."""
    if not (isinstance(command, wire.Finish) and isinstance(command.report, wire.Yielded)):
        return await original(ports, command)
    error = await capture_port_error(commands.change_issue(ports, command))
    return wire.ContinuationReply("unknown" if error else "completed")


@register_continuation_mutant(
    "every-claim-needs-evidence", ContinuationRule.COMPLETION_ACCEPTED, arbiter.is_claim_accepted
)
def require_evidence_always(original: Function, issue: Issue, claim: Any) -> Any:
    """A low-risk claim is rejected for its evidence. This was one of the two causes of DOT-2."""
    return original(replace(issue, risk="governed"), claim)


@register_continuation_mutant(
    "claim-outranks-approval", ContinuationRule.COMPLETION_GATES, arbiter.decide_status
)
def accept_claim_before_waits(
    original: Function, issue: Issue, run: Run, result: Any, now_ms: int
) -> Any:
    """An accepted claim takes precedence over the open waits."""
    is_claim = isinstance(result, arbiter.CompletionClaimed)
    return original(replace(issue, waits=()) if is_claim else issue, run, result, now_ms)


@register_continuation_mutant(
    "every-issue-is-low-risk", ContinuationRule.COMPLETION_GATES, arbiter.is_claim_accepted
)
def ignore_risk(original: Function, issue: Issue, claim: Any) -> Any:
    """A claim alone also finishes a governed issue."""
    return original(replace(issue, risk="low"), claim)


@register_continuation_mutant(
    "any-issues-product-is-evidence", ContinuationRule.COMPLETION_GATES, commands.change_issue
)
async def accept_foreign_product(original: Function, ports: SchedulerPorts, command: Any) -> Any:
    """Evidence is looked up among the work products of all issues."""
    if not (isinstance(command, wire.Finish) and isinstance(command.report, wire.Claim)):
        return await original(ports, command)
    issues = await ports.store.scan(storage.get_issue_key(""), Issue)
    products = tuple(product for issue in issues for product in issue.products)

    def decide(issue: Issue, _: Gates, is_key_spent: bool) -> Issue:
        decided = commands.decide_change(
            replace(issue, products=products), command, is_key_spent, ports.now_ms
        )
        return replace(decided, products=issue.products)

    return await storage.update_issue(ports, command.issue, decide)


@register_continuation_mutant(
    "result-reopens-the-issue", ContinuationRule.DONE_STAYS_DONE, arbiter.may_decide_status
)
def apply_result_to_closed_issue(_: Function, issue: Issue, run: Run) -> bool:
    """A run's result is applied even if a person closed the issue meanwhile."""
    return not run.cancelling


@register_continuation_mutant(
    "every-wait-is-blocked", ContinuationRule.ARBITER_ORDER, arbiter.get_gated_status
)
def block_for_every_gate(original: Function, issue: Issue) -> Any:
    """An issue that waits for a person is shown as blocked, not as in review."""
    return original(issue) and "blocked"


@register_continuation_mutant(
    "wake-in-a-second-commit", ContinuationRule.ATOMIC_DECISION, commands.change_issue
)
async def write_wake_separately(original: Function, ports: SchedulerPorts, command: Any) -> Any:
    """A yield's run is closed first, and its wake is written afterwards."""

    result = commands.parse_run_result(command) if isinstance(command, wire.Finish) else None
    if not isinstance(result, arbiter.RunYielded):
        return await original(ports, command)
    wakes: list[Wake] = []

    def close(issue: Issue, *_: Any) -> Issue:
        run = queue.get_running_run(issue)
        if run is not None and run.id == command.run and arbiter.may_decide_status(issue, run):
            wakes.append(arbiter.build_continuation_wake(issue, result))
        return commands.decide_change(issue, command, True, ports.now_ms)

    def wake(issue: Issue, _: Gates, is_key_spent: bool) -> Issue:
        return issue if is_key_spent else queue.enqueue_wake(issue, wakes[0], ports.now_ms)

    closed = await storage.update_issue(ports, command.issue, close)
    key = commands.get_idempotency_key(command)
    return await storage.update_issue(ports, command.issue, wake, key) if wakes else closed


@register_continuation_mutant(
    "late-claim-is-believed", ContinuationRule.LATE_RESULT_IGNORED, arbiter.finish_run
)
def accept_late_claim(
    original: Function, issue: Issue, run_id: str, result: Any, *arguments: Any
) -> Any:
    """A completion claim counts even if its run was reaped before it arrived."""
    is_reaped = any(run.id == run_id and run.status == "interrupted" for run in issue.past.runs)
    is_valid = isinstance(result, arbiter.CompletionClaimed) and arbiter.is_claim_accepted(
        issue, result
    )
    if (
        is_reaped
        and is_valid
        and issue.status == "in_progress"
        and not arbiter.get_gated_status(issue)
    ):
        return replace(issue, status="done")
    return original(issue, run_id, result, *arguments)


@register_continuation_mutant(
    "every-retry-is-at-once", ContinuationRule.RETRY_SCHEDULE, throttle.get_retry_delay_ms
)
def retry_without_delay(original: Function, *arguments: Any) -> Any:
    """Retries have no delay of their own."""
    return None if original(*arguments) is None else 0


@register_continuation_mutant(
    "comments-wait-like-the-rest", ContinuationRule.COMMENT_DELIVERED, gates.get_suppression_reason
)
def delay_comment_during_wait(
    original: Function, issue: Issue, stored_gates: Gates, agent: str, wake: Wake, now_ms: int
) -> Any:
    """A person's comment does not start a run while the issue has a wait."""
    if wake.is_user_initiated and any(
        gates.does_wait_delay(wait, wake, now_ms) for wait in issue.waits
    ):
        return "waiting"
    return original(issue, stored_gates, agent, wake, now_ms)


@register_continuation_mutant(
    "any-product-is-evidence", ContinuationRule.EVIDENCE_CITED, arbiter.is_claim_accepted
)
def accept_uncited_product(original: Function, issue: Issue, claim: Any) -> Any:
    """A governed issue that has a work product is finished by a claim that does not cite it."""
    return original(issue, replace(claim, evidence=issue.products))


@register_continuation_mutant(
    "yield-keys-are-per-run", ContinuationRule.KEYS_SPAN_DECISIONS, arbiter.finish_run
)
def deduplicate_per_decision(
    original: Function, issue: Issue, run_id: str, result: Any, _: bool, now_ms: int
) -> Any:
    """Each run's yield gets a wake, even under a key that an earlier run has used."""
    return original(issue, run_id, result, False, now_ms)


@register_continuation_mutant(
    "repeated-yield-wakes-again", ContinuationRule.ONE_WAKE_PER_KEY, arbiter.finish_run
)
def enqueue_repeated_yield(
    original: Function, issue: Issue, run_id: str, result: Any, is_key_spent: bool, now_ms: int
) -> Any:
    """A yield that is delivered again enqueues its continuation again."""
    finished = original(issue, run_id, result, is_key_spent, now_ms)
    if finished is issue and is_key_spent and isinstance(result, arbiter.RunYielded):
        return queue.enqueue_wake(issue, arbiter.build_continuation_wake(issue, result), now_ms)
    return finished


@register_continuation_mutant(
    "failure-reopens-the-issue", ContinuationRule.DONE_STAYS_DONE, arbiter.decide_status
)
def retry_on_closed_issue(
    original: Function, issue: Issue, run: Run, result: Any, now_ms: int
) -> Any:
    """A failed run is retried even if a person closed its issue meanwhile."""
    if isinstance(result, arbiter.RunFailed) and issue.status == "done":
        issue = replace(issue, status="in_progress")
    return original(issue, run, result, now_ms)
