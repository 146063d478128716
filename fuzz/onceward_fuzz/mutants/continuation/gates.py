"""Mutants that ignore a reason not to wake."""

from dataclasses import replace
from typing import Any

from onceward.continuation.decisions import arbiter, gates, inputs, queue
from onceward.continuation.decisions.document import Gates, Issue, Run, Wait, Wake
from onceward_fuzz.mutants.continuation.registration import register_continuation_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.continuation.rule_ids import ContinuationRule
from onceward_spec.zones import DAY_MS


@register_continuation_mutant(
    "ancestors-are-not-asked", ContinuationRule.TREE_PAUSE_HOLDS, gates.is_paused
)
def ignore_ancestor_pause(_: Function, issue: Issue, stored_gates: Gates) -> bool:
    """Only the issue's own pause is checked."""
    return issue.id in stored_gates.paused


@register_continuation_mutant(
    "only-the-parent-is-asked", ContinuationRule.TREE_PAUSE_HOLDS, gates.is_paused
)
def check_only_parent_pause(original: Function, issue: Issue, stored_gates: Gates) -> Any:
    """A pause reaches children, and not grandchildren."""
    return original(replace(issue, ancestors=issue.ancestors[:1]), stored_gates)


@register_continuation_mutant(
    "open-child-is-no-wait", ContinuationRule.CHILD_HOLDS, gates.does_wait_delay
)
def ignore_child_wait(original: Function, wait: Wait, wake: Wake, now_ms: int) -> Any:
    """A parent whose child is still open counts as stranded."""
    return not (wait.kind == "child" and wake.is_recovery) and original(wait, wake, now_ms)


@register_continuation_mutant(
    "monitor-is-no-wait", ContinuationRule.WAITS_HOLD, gates.does_wait_delay, paperclip_issue=9867
)
def ignore_monitor_wait(original: Function, wait: Wait, *arguments: Any) -> Any:
    """An issue whose monitor is not yet due counts as stranded."""
    return wait.kind != "monitor" and original(wait, *arguments)


@register_continuation_mutant(
    "waits-hold-only-recovery", ContinuationRule.GATES_HOLD_CONTINUATIONS, gates.does_wait_delay
)
def apply_waits_only_to_recovery(original: Function, wait: Wait, wake: Wake, now_ms: int) -> Any:
    """Waits hold back recovery runs and retries. Only a provider's quota holds back a yield."""
    is_exempt = wake.reason in ("issue_status_changed", "monitor_due") and wait.kind != "quota"
    return not is_exempt and original(wait, wake, now_ms)


@register_continuation_mutant(
    "reset-time-is-ignored", ContinuationRule.QUOTA_HOLDS, arbiter.decide_after_failure
)
def ignore_reset_time(original: Function, issue: Issue, run: Run, failure: Any, now_ms: int) -> Any:
    """Every quota wait lasts an hour, even if the provider said longer."""
    return original(issue, run, replace(failure, reset_at=None), now_ms)


@register_continuation_mutant(
    "quota-wait-is-capped", ContinuationRule.QUOTA_HOLDS, arbiter.decide_after_failure
)
def cap_quota_wait(original: Function, issue: Issue, run: Run, failure: Any, now_ms: int) -> Any:
    """No quota wait lasts over a day, even if the provider said longer."""
    reset_at = failure.reset_at and min(failure.reset_at, now_ms + DAY_MS)
    return original(issue, run, replace(failure, reset_at=reset_at), now_ms)


@register_continuation_mutant(
    "cancel-looks-like-a-crash",
    ContinuationRule.CANCEL_HOLDS,
    inputs.cancel_run,
    paperclip_issue=10656,
)
def omit_cancel_marker(original: Function, *arguments: Any) -> Any:
    """A cancel ends the run and records nothing on the issue, so the reconciler replaces it."""
    return replace(original(*arguments), recovery_action=None)


@register_continuation_mutant(
    "every-agent-is-invokable", ContinuationRule.INVOKABLE_AGENTS_ONLY, gates.get_agent
)
def ignore_invokable_flag(original: Function, *arguments: Any) -> Any:
    """The agent's `invokable` setting is not read."""
    return replace(original(*arguments), invokable=True)


@register_continuation_mutant(
    "budget-is-never-charged", ContinuationRule.BUDGET_HOLDS, gates.charge_agent_budget
)
def skip_budget_charge(_: Function, stored_gates: Gates, agent_id: str) -> Gates:
    """The budget is checked at each claim, and never lowered."""
    return stored_gates


@register_continuation_mutant(
    "next-tick-takes-any-retry", ContinuationRule.BACKOFF_HOLDS, queue.promote_retry
)
def promote_retry_early(original: Function, issue: Issue, now_ms: int) -> Any:
    """A scheduled retry is promoted whatever its scheduledAt."""
    return original(issue, (issue.run and issue.run.scheduled_at) or now_ms)
