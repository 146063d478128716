"""Mutants that keep every invariant, but mislead a person or an agent."""

from dataclasses import replace
from typing import Any

from onceward.continuation.decisions import document, inputs, prompt, snapshot, validation
from onceward.continuation.decisions.document import Issue, Run
from onceward.continuation.procedures import commands
from onceward.errors import CommandRefusedError
from onceward_fuzz.mutants.continuation.registration import register_continuation_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.continuation import commands as wire
from onceward_spec.continuation.rule_ids import ContinuationRule


@register_continuation_mutant(
    "zero-budget-is-refused", ContinuationRule.COMMANDS_ACCEPTED, validation.validate_command
)
def refuse_zero_budget(original: Function, command: Any) -> Any:
    """A budget has to be positive, so an owner cannot use it to stop an agent."""
    if isinstance(command, wire.SetAgent) and command.budget == 0:
        raise CommandRefusedError("invalid", "`budget` is 0; expected at least one run")
    return original(command)


@register_continuation_mutant("move-wakes-nobody", ContinuationRule.WAKE_REASONS, inputs.move_issue)
def move_without_wake(original: Function, issue: Issue, status: Any, now_ms: int) -> Any:
    """An issue that is moved to todo waits for the reconciler."""
    return replace(inputs.apply_user_input(issue), status=status)


@register_continuation_mutant(
    "error-is-not-kept", ContinuationRule.RUN_ENDINGS, snapshot.build_run_record
)
def omit_error_code(original: Function, run: Run) -> Any:
    """A failed run has no errorCode."""
    return original(replace(run, error=None))


@register_continuation_mutant(
    "resolved-gate-keeps-the-status", ContinuationRule.STATUS_FOLLOWS, inputs.resolve_wait
)
def keep_review_status(original: Function, issue: Issue, *arguments: Any) -> Any:
    """An issue stays in review after its last approval."""
    resolved = original(issue, *arguments)
    return replace(resolved, status="in_review") if issue.status == "in_review" else resolved


@register_continuation_mutant(
    "prompt-omits-the-handoff", ContinuationRule.HANDOFF, prompt.build_prompt
)
def omit_handoff(original: Function, issue: Issue) -> Any:
    """A yield's summary is recorded, and is missing from the next prompt."""
    return original(replace(issue, handoff=None))


@register_continuation_mutant(
    "reasons-are-prose", ContinuationRule.REASON_CODES, document.record_event
)
def record_reason_as_prose(
    original: Function, issue: Issue, kind: str, reason: str, now_ms: int
) -> Any:
    """An event's reason is free text instead of a code."""
    return original(issue, kind, reason.replace("_", " "), now_ms)


@register_continuation_mutant(
    "parent-hears-at-the-next-tick", ContinuationRule.CHILD_WAITS, commands.notify_parent
)
async def skip_parent_notification(*_: object) -> None:
    """Closing a child leaves the parent's wait open until the next tick."""
