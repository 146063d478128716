"""Mutants that let an agent escape the bounds on spending, or that lose a person's answer."""

from dataclasses import replace
from typing import Any

from onceward.continuation.decisions import prompt, throttle, tree
from onceward.continuation.decisions.document import Gates, Issue, Run, WaitResolution
from onceward.continuation.procedures import commands, storage
from onceward_fuzz.mutants.continuation.registration import register_continuation_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.continuation.rule_ids import ContinuationRule


@register_continuation_mutant(
    "progress-resets-failures", ContinuationRule.FAILURES_BACK_OFF, throttle.record_progress
)
def reset_failures_on_progress(_: Function, issue: Issue) -> Issue:
    """A new work product resets the count of failures, so a run that fails is retried forever."""
    return throttle.reset_recovery_counters(issue)


@register_continuation_mutant(
    "progress-renews-the-budget", ContinuationRule.TREE_RUN_BUDGET, commands.is_user_input
)
def renew_budget_on_any_command(_: Function, command: Any) -> bool:
    """A work product or a result renews the tree's budget, as a person's input does."""
    return True


@register_continuation_mutant(
    "each-issue-has-its-own-budget", ContinuationRule.TREE_RUN_BUDGET, storage.get_tree_usage_key
)
def keep_budget_per_issue(original: Function, issue: Issue) -> Any:
    """Each issue has a budget of its own, so an agent gets another by creating a child."""
    return original(replace(issue, ancestors=()))


@register_continuation_mutant(
    "first-run-of-a-child-is-free", ContinuationRule.TREE_RUN_BUDGET, tree.is_charged_to_tree
)
def exempt_first_run_of_child(_: Function, issue: Issue, run: Run) -> bool:
    """The first run of a child counts as a person's, so children multiply without limit."""
    return not run.wake.is_user_initiated


@register_continuation_mutant(
    "budget-is-never-renewed", ContinuationRule.TREE_RUN_BUDGET, storage.build_renewal_writes
)
def skip_budget_renewal(_: Function, issue: Issue) -> dict[str, object]:
    """A person's input restarts the issue, and leaves the tree's budget spent."""
    return {}


@register_continuation_mutant(
    "cancel-leaves-the-tree", ContinuationRule.CANCEL_ENDS_TREE, tree.begin_cancellation
)
def cancel_only_the_root(_: Function, gates: Gates, issue: Issue) -> Gates:
    """Cancelling an issue does nothing to its descendants."""
    return gates


@register_continuation_mutant(
    "cancel-leaves-runs-running", ContinuationRule.CANCEL_ENDS_TREE, tree.cancel_issue
)
def cancel_without_stopping(original: Function, issue: Issue, now_ms: int) -> Any:
    """The issues of a cancelled tree are closed, and their running runs continue."""
    cancelled = original(issue, now_ms)
    return replace(cancelled, run=issue.run) if cancelled.run else cancelled


@register_continuation_mutant(
    "prompt-omits-the-answer", ContinuationRule.ANSWER_DELIVERED, prompt.format_resolution
)
def omit_answer(original: Function, resolution: WaitResolution) -> Any:
    """The prompt says that a wait was resolved, but not what was asked or answered."""
    return original(replace(resolution, wait=replace(resolution.wait, question=None), answer=None))


@register_continuation_mutant(
    "declined-reads-as-granted", ContinuationRule.DECLINE_DELIVERED, prompt.format_resolution
)
def ignore_decline(original: Function, resolution: WaitResolution) -> Any:
    """The prompt reports a declined approval as granted."""
    return original(replace(resolution, declined=False))
