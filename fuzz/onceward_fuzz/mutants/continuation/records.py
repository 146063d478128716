"""Mutants that record the wrong thing, or put the wrong text in a prompt."""

import re
from dataclasses import replace
from typing import Any

from onceward.continuation.decisions import arbiter, document, inputs, prompt, queue, snapshot
from onceward.continuation.decisions.document import Gates, Issue, Run
from onceward.continuation.ports import SchedulerPorts
from onceward.continuation.procedures import commands, storage
from onceward_fuzz.mutants.continuation.registration import register_continuation_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.continuation import commands as wire
from onceward_spec.continuation.rule_ids import ContinuationRule


@register_continuation_mutant(
    "pause-kept-in-memory", ContinuationRule.DURABLE_RECORDS, commands.handle_pause
)
async def skip_pause_write(_: Function, ports: SchedulerPorts, command: wire.Pause) -> Issue:
    """A pause is acknowledged, and never stored."""
    return await storage.update_issue(ports, command.issue, lambda issue, *_: issue)


@register_continuation_mutant(
    "reaped-run-has-no-end-time", ContinuationRule.RUNS_ARE_RECORDED, snapshot.build_run_record
)
def omit_end_time_of_reaped_run(original: Function, run: Run) -> Any:
    """Only a run that reports a result gets finishedAt."""
    return original(replace(run, finished_at=None) if run.status == "interrupted" else run)


@register_continuation_mutant(
    "checks-before-locking",
    ContinuationRule.ONE_RUN_AT_A_TIME,
    commands.change_issue,
    paperclip_issue=10598,
)
async def check_lock_outside_transaction(
    original: Function, ports: SchedulerPorts, command: Any
) -> Any:
    """A comment reads the lock before its transaction, and trusts that stale value inside it."""
    last_read = await ports.store.get(storage.get_issue_key(command.issue), Issue)
    if not isinstance(command, wire.AddComment) or last_read is None or last_read.run is not None:
        return await original(ports, command)

    def decide(issue: Issue, _: Gates, is_key_spent: bool) -> Issue:
        return commands.decide_change(replace(issue, run=None), command, is_key_spent, ports.now_ms)

    return await storage.update_issue(
        ports, command.issue, decide, commands.get_idempotency_key(command)
    )


@register_continuation_mutant(
    "key-is-stored-not-checked",
    ContinuationRule.ONE_WAKE_PER_KEY,
    commands.get_idempotency_key,
    paperclip_issue=2489,
)
def skip_key_check(_: Function, command: Any) -> None:
    """A wake carries its key, and nothing looks for an earlier one."""


@register_continuation_mutant(
    "old-keys-are-forgotten", ContinuationRule.ONE_WAKE_PER_KEY, commands.decide_change
)
def check_only_recent_keys(
    original: Function, issue: Issue, command: Any, is_key_spent: bool, now_ms: int
) -> Any:
    """A key is looked up among the recent wakes only, so an older key counts as new."""
    if isinstance(command, wire.RequestWake):
        runs = filter(None, (*issue.past.runs, issue.run))
        wakes = (*issue.past.wakes, *(run.wake for run in runs), issue.deferred)
        is_key_spent = any(wake and wake.key == command.idempotency_key for wake in wakes)
    return original(issue, command, is_key_spent, now_ms)


@register_continuation_mutant(
    "keys-are-shared-by-issues", ContinuationRule.YIELD_CONTINUES, storage.get_spent_key
)
def share_keys_between_issues(original: Function, issue_id: str, key: str | None) -> Any:
    """A wake's key that one issue has spent is spent for all."""
    return original("all" if key and key.startswith("wake/") else issue_id, key)


@register_continuation_mutant(
    "requested-wake-is-dropped", ContinuationRule.WAKE_IS_KEPT, inputs.request_wake
)
def drop_requested_wake(_: Function, issue: Issue, key: str, now_ms: int) -> Issue:
    """A request for a run is acknowledged, and nothing is queued."""
    return inputs.apply_user_input(issue)


@register_continuation_mutant(
    "repeated-create-resets", ContinuationRule.DURABLE_RECORDS, commands.handle_create
)
async def reset_status_on_repeated_create(
    original: Function, ports: SchedulerPorts, command: wire.Create
) -> Any:
    """A repeated create puts the issue back in its initial status."""
    issue = await original(ports, command)
    if issue.status == command.status:
        return issue
    return await storage.update_issue(
        ports, issue.id, lambda stored, *_: replace(stored, status=command.status)
    )


@register_continuation_mutant(
    "retry-forgets-its-parent", ContinuationRule.RETRY_ANCESTRY, arbiter.decide_after_failure
)
def omit_retry_ancestry(original: Function, *arguments: Any) -> Any:
    """A retry is queued as a new run, with no retryOfRunId."""
    decision = original(*arguments)
    return replace(decision, wake=decision.wake and replace(decision.wake, retry_of=None))


@register_continuation_mutant(
    "suppression-is-silent", ContinuationRule.LIFECYCLE_EVENTS, document.record_event
)
def omit_suppression_event(original: Function, issue: Issue, kind: str, *arguments: Any) -> Any:
    """An issue that is skipped gets no event."""
    return issue if kind == "suppressed" else original(issue, kind, *arguments)


@register_continuation_mutant(
    "decision-is-not-kept", ContinuationRule.DECISION_RECORDED, snapshot.build_run_record
)
def omit_decision(original: Function, run: Run) -> Any:
    """The status changes, and the run does not say what was decided."""
    return original(replace(run, decision=None))


@register_continuation_mutant(
    "prompt-omits-the-comment", ContinuationRule.TASK_PROMPT, prompt.build_prompt
)
def omit_comments(original: Function, issue: Issue) -> Any:
    """The prompt has only the original task. This was one of the two causes of DOT-2."""
    return original(replace(issue, unread=()))


@register_continuation_mutant(
    "only-the-first-is-redacted", ContinuationRule.PROMPT_REDACTED, prompt.redact_secrets
)
def redact_first_occurrence(_: Function, text: str, secrets: tuple[str, ...]) -> str:
    """Each secret is replaced once, so a second occurrence reaches the prompt."""
    for secret in secrets:
        text = text.replace(secret, prompt.REDACTED, 1)
    return text


@register_continuation_mutant(
    "later-secrets-are-not-redacted", ContinuationRule.PROMPT_REDACTED, prompt.redact_secrets
)
def redact_first_secret(original: Function, text: str, secrets: tuple[str, ...]) -> Any:
    """Of several secrets, only the first is redacted."""
    return original(text, secrets[:1])


@register_continuation_mutant(
    "secret-is-read-as-a-pattern", ContinuationRule.PROMPT_REDACTED, prompt.redact_secrets
)
def redact_with_unescaped_pattern(_: Function, text: str, secrets: tuple[str, ...]) -> str:
    """A secret goes into a regular expression unescaped."""
    return re.sub("|".join(secrets), prompt.REDACTED, text)


@register_continuation_mutant(
    "prompt-keeps-five-comments", ContinuationRule.TASK_PROMPT, prompt.build_prompt
)
def keep_last_five_comments(original: Function, issue: Issue) -> Any:
    """The prompt has the last five comments, which may exclude the one that woke the agent."""
    return original(replace(issue, unread=issue.past.comments[-5:]))


@register_continuation_mutant(
    "shortest-secret-first", ContinuationRule.PROMPT_REDACTED, prompt.redact_secrets
)
def redact_in_given_order(_: Function, text: str, secrets: tuple[str, ...]) -> str:
    """Secrets are replaced in their given order, which leaves the rest of a longer one."""
    for secret in secrets:
        text = text.replace(secret, prompt.REDACTED)
    return text


@register_continuation_mutant(
    "keys-ignore-case", ContinuationRule.YIELD_CONTINUES, storage.get_spent_key
)
def fold_key_case(original: Function, issue_id: str, key: str | None) -> Any:
    """Idempotency keys that differ only in case count as the same key."""
    return original(issue_id, key and key.lower())


@register_continuation_mutant(
    "key-is-spent-after-the-run", ContinuationRule.ONE_WAKE_PER_KEY, commands.decide_change
)
def ignore_key_while_running(
    original: Function, issue: Issue, command: Any, is_key_spent: bool, now_ms: int
) -> Any:
    """A wake request that arrives during a run is deferred with no check of its key."""
    is_deferred = isinstance(command, wire.RequestWake) and queue.get_running_run(issue)
    return original(issue, command, is_key_spent and not is_deferred, now_ms)


@register_continuation_mutant(
    "comment-ignores-the-lock", ContinuationRule.ONE_RUN_AT_A_TIME, inputs.add_comment
)
def start_run_for_every_comment(original: Function, issue: Issue, comment: Any, now_ms: int) -> Any:
    """A person's comment gets a run at once, even while another run holds the issue."""
    return original(issue if comment.run else replace(issue, run=None), comment, now_ms)
