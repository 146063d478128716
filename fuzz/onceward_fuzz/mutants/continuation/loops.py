"""Mutants that let automatic runs repeat without limit, or too fast."""

from dataclasses import replace
from typing import Any

from onceward.continuation.decisions import arbiter, inputs, queue, recovery, throttle
from onceward.continuation.decisions.document import Issue
from onceward_fuzz.mutants.continuation.registration import register_continuation_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.continuation.rule_ids import ContinuationRule


@register_continuation_mutant(
    "success-counts-as-progress",
    ContinuationRule.CONVERGES,
    arbiter.finish_run,
    paperclip_issue=4327,
)
def reset_count_on_success(
    original: Function, issue: Issue, run_id: str, result: Any, *arguments: Any
) -> Any:
    """Any run that succeeds resets the count, though it leaves the issue in progress."""
    is_failure = isinstance(result, arbiter.RunFailed)
    return original(
        issue if is_failure else throttle.reset_recovery_counters(issue), run_id, result, *arguments
    )


@register_continuation_mutant(
    "own-comment-is-progress", ContinuationRule.CONVERGES, inputs.add_comment, paperclip_issue=4482
)
def reset_count_on_any_comment(original: Function, issue: Issue, *arguments: Any) -> Any:
    """An agent's comment resets the count, as a person's does."""
    return original(throttle.reset_recovery_counters(issue), *arguments)


@register_continuation_mutant(
    "same-product-is-progress", ContinuationRule.CONVERGES, inputs.add_product
)
def reset_count_on_any_product(original: Function, issue: Issue, product: str) -> Any:
    """A work product resets the count, even if it was recorded before."""
    return original(throttle.reset_recovery_counters(issue), product)


@register_continuation_mutant(
    "rejected-claim-loops", ContinuationRule.CONVERGES, arbiter.finish_run
)
def reset_count_on_rejected_claim(
    original: Function, issue: Issue, run_id: str, result: Any, *arguments: Any
) -> Any:
    """A claim that is not accepted is left to the reconciler, and never counted: DOT-2's loop."""
    if isinstance(result, arbiter.CompletionClaimed) and not arbiter.is_claim_accepted(
        issue, result
    ):
        return original(throttle.reset_recovery_counters(issue), run_id, None, *arguments)
    return original(issue, run_id, result, *arguments)


@register_continuation_mutant(
    "lost-runs-are-not-counted", ContinuationRule.BOUNDED_RECOVERY, recovery.reap_run
)
def reset_count_on_reap(original: Function, issue: Issue, *arguments: Any) -> Any:
    """A run whose process was lost does not count towards the limit."""
    return original(throttle.reset_recovery_counters(issue), *arguments)


@register_continuation_mutant(
    "dequeue-cancel-resets-count",
    ContinuationRule.REWAKE_THROTTLE,
    queue.release_run,
    paperclip_issue=10382,
)
def reset_count_on_dequeue_cancel(
    original: Function, issue: Issue, ending: str, reason: str, now_ms: int
) -> Any:
    """A run that a gate cancels before it starts resets the count."""
    is_gated = reason in ("paused", "agent_not_invokable")
    return original(
        throttle.reset_recovery_counters(issue) if is_gated else issue, ending, reason, now_ms
    )


@register_continuation_mutant(
    "bounded-but-not-slowed", ContinuationRule.REWAKE_THROTTLE, throttle.get_throttle_delay_ms
)
def remove_throttle_delay(_: Function, streak: int) -> int:
    """The runs are counted, but none is delayed."""
    return 0


@register_continuation_mutant(
    "yields-are-free", ContinuationRule.BOUNDED_YIELDS, arbiter.build_continuation_wake
)
def exempt_every_yield(original: Function, *arguments: Any) -> Any:
    """An agent that asks for another turn always gets it at once."""
    return replace(original(*arguments), waited=True)


@register_continuation_mutant(
    "limit-is-off-by-one", ContinuationRule.BOUNDED_RECOVERY, throttle.is_recovery_exhausted
)
def allow_one_extra_run(original: Function, no_progress_count: int) -> Any:
    """Recovery stops one run after the declared limit."""
    return original(no_progress_count - 1)


@register_continuation_mutant(
    "recovery-runs-are-not-counted", ContinuationRule.BOUNDED_RECOVERY, recovery.build_recovery_wake
)
def exempt_recovery_wake(original: Function, issue: Issue) -> Any:
    """A recovery run is exempt from the throttle, as a run after a wait is."""
    return replace(original(issue), waited=True)
