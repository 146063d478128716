"""Mutants of start-up recovery and the tick."""

from dataclasses import replace
from typing import Any

from onceward.continuation.decisions import gates, queue, recovery, settings
from onceward.continuation.decisions.document import Gates, Issue, Run, record_event
from onceward.continuation.ports import SchedulerPorts
from onceward.continuation.procedures import runs, storage, tick
from onceward_fuzz.mutants.continuation.registration import register_continuation_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.continuation.lockstep import INTERVAL_VARIABLE
from onceward_spec.continuation.rule_ids import ContinuationRule


@register_continuation_mutant(
    "switch-not-read", ContinuationRule.SCHEDULER_SWITCH, settings.parse_settings
)
def ignore_enabled_variable(original: Function, *arguments: Any) -> Any:
    """The string "false" is taken for true."""
    return replace(original(*arguments), enabled=True)


@register_continuation_mutant(
    "interval-not-clamped", ContinuationRule.TICK_INTERVAL, settings.parse_settings
)
def skip_interval_clamp(original: Function, env: dict[str, str], secrets: Any) -> Any:
    """The configured interval is used as it is."""
    parsed = original(env, secrets)
    return replace(parsed, interval_ms=int(env.get(INTERVAL_VARIABLE, parsed.interval_ms)))


@register_continuation_mutant(
    "start-up-only-sets-a-timer", ContinuationRule.STARTUP_RECOVERY, tick.run_tick
)
async def skip_startup_recovery(original: Function, ports: Any) -> Any:
    """The first recovery is one interval after boot."""
    if ports.memory is None and ports.settings.enabled:
        ports.memory = "booted"
        return ports.settings.interval_ms
    return await original(ports)


@register_continuation_mutant(
    "reconciles-before-reaping", ContinuationRule.TICK_ORDER, tick.run_recovery_phases
)
async def reconcile_before_reaping(
    _: Function, ports: SchedulerPorts, issues: Any, stored_gates: Gates
) -> None:
    """The reconciler runs first, and takes an orphan for a live path."""
    await tick.reconcile_stranded(ports, issues, stored_gates)
    await tick.reap_orphans(ports, issues)
    await tick.promote_due(ports, issues)
    await tick.resume_queued(ports, issues, stored_gates)


@register_continuation_mutant(
    "every-issue-is-locked", ContinuationRule.IDLE_TICKS_ONLY_READ, tick.reconcile_stranded
)
async def lock_every_issue(_: Function, ports: SchedulerPorts, issues: Any, __: Gates) -> None:
    """The reconciler opens a transaction for each issue, to find out whether it needs one."""

    async def reconcile(last_read: Issue) -> Issue:
        issue = await tick.reconcile_in_store(ports, last_read)
        return issue if issue.run == last_read.run else await runs.dispatch_run(ports, issue)

    await tick.update_each_issue(issues, reconcile)


@register_continuation_mutant(
    "record-taken-for-process", ContinuationRule.ORPHANS_REAPED, recovery.get_forced_ending
)
def assume_run_is_alive(original: Function, run: Run, _: Any, now_ms: int) -> Any:
    """A run that is recorded as running is assumed to have a process."""
    return original(run, True, now_ms)


@register_continuation_mutant(
    "silence-is-taken-for-death", ContinuationRule.LIVE_RUN_KEPT, recovery.get_forced_ending
)
def reap_silent_run(original: Function, run: Run, alive: Any, now_ms: int) -> Any:
    """A run that has not reported within 5 seconds is reaped, whatever its process is doing."""
    return original(run, alive if now_ms - (run.started_at or 0) < 5_000 else False, now_ms)


@register_continuation_mutant(
    "reaped-but-not-stopped", ContinuationRule.ONE_RUN_AT_A_TIME, runs.stop_run
)
async def reap_without_stop(
    original: Function, ports: SchedulerPorts, issue_id: str, run_id: str, ending: Any
) -> Any:
    """A run with no process is not stopped, so a delayed `run.start` still starts it."""
    if ending != "interrupted":
        return await original(ports, issue_id, run_id, ending)
    return await storage.update_issue(
        ports, issue_id, lambda issue, *_: recovery.reap_run(issue, run_id, ending, ports.now_ms)
    )


@register_continuation_mutant(
    "comment-is-lost-with-its-run", ContinuationRule.COMMENT_DELIVERED, recovery.redeliver_comments
)
def skip_redelivery(_: Function, issue: Issue, *arguments: Any) -> Issue:
    """A comment is left for the next run, which a done issue never gets."""
    return issue


@register_continuation_mutant(
    "comment-is-repeated-for-ever", ContinuationRule.DONE_STAYS_DONE, recovery.redeliver_comments
)
def redeliver_without_limit(original: Function, issue: Issue, lost: Run, now_ms: int) -> Any:
    """A done issue gets another run each time that one is lost with a comment."""
    return original(issue, replace(lost, wake=replace(lost.wake, repeats=0)), now_ms)


@register_continuation_mutant(
    "no-time-limit", ContinuationRule.HUNG_RUN_ENDS, recovery.get_forced_ending
)
def ignore_run_timeout(original: Function, run: Run, alive: Any, _: int) -> Any:
    """A run has no timeout."""
    return original(run, alive, run.started_at)


@register_continuation_mutant(
    "retry-needs-its-exact-time", ContinuationRule.RETRIES_PROMOTED, queue.promote_retry
)
def promote_only_at_exact_time(original: Function, issue: Issue, now_ms: int) -> Any:
    """A retry is promoted only by a tick that runs exactly at its scheduledAt."""
    return original(issue, now_ms) if issue.run and issue.run.scheduled_at == now_ms else issue


@register_continuation_mutant(
    "nothing-is-ever-claimed", ContinuationRule.QUEUED_WORK_STARTS, runs.dispatch_run
)
async def skip_dispatch(_: Function, ports: SchedulerPorts, last_read: Issue) -> Issue:
    """Runs are queued, and nothing claims them."""
    return last_read


@register_continuation_mutant(
    "scan-writes-its-old-copy",
    ContinuationRule.DONE_STAYS_DONE,
    tick.reconcile_in_store,
    paperclip_issue=4630,
)
async def write_stale_status(_: Function, ports: SchedulerPorts, last_read: Issue) -> Issue:
    """The reconciler decides on what it scanned, and writes that status back."""

    def decide(issue: Issue, stored_gates: Gates, _: bool) -> Issue:
        return recovery.reconcile_issue(
            replace(issue, status=last_read.status), stored_gates, ports.now_ms
        )

    return await storage.update_issue(ports, last_read.id, decide)


@register_continuation_mutant(
    "succeeded-todo-is-skipped",
    ContinuationRule.NEVER_STRANDED,
    recovery.reconcile_issue,
    paperclip_issue=12039,
)
def skip_succeeded_todo(original: Function, issue: Issue, *arguments: Any) -> Any:
    """An issue in todo whose last run succeeded is taken to need nothing."""
    succeeded = issue.past.runs and issue.past.runs[-1].status == "succeeded"
    return issue if issue.status == "todo" and succeeded else original(issue, *arguments)


@register_continuation_mutant(
    "reaping-leaves-the-deferred",
    ContinuationRule.NEVER_STRANDED,
    tick.run_recovery_phases,
    paperclip_issue=12671,
)
async def reap_without_promotion(
    original: Function, ports: SchedulerPorts, issues: Any, stored_gates: Gates
) -> None:
    """Reaping releases the lock and promotes nothing, and the deferred wake counts as a path."""

    def reap(issue: Issue, *_: Any) -> Issue:
        released = (
            queue.close_run(issue, "interrupted", ports.now_ms) if issue.run == run else issue
        )
        return record_event(released, "cleanup", "process_lost", ports.now_ms)

    for last_read in [issue for issue in issues.values() if issue.deferred]:
        run = last_read.run
        if run and run.status == "running" and False in await ports.runner.alive((run.id,)):
            await ports.runner.stop(run.id)
            await storage.update_issue(ports, last_read.id, reap)
            run = None
        if run is None:
            del issues[last_read.id]
    await original(ports, issues, stored_gates)


@register_continuation_mutant(
    "reviews-are-not-scanned", ContinuationRule.NEVER_STRANDED, gates.get_reviewer
)
def ignore_reviewer(_: Function, issue: Issue) -> None:
    """An issue in review is always taken to be waiting for a person."""


@register_continuation_mutant(
    "only-running-is-live", ContinuationRule.NO_NEEDLESS_RECOVERY, recovery.has_live_path
)
def count_only_running_as_live(_: Function, issue: Issue) -> bool:
    """A queued or scheduled run is not seen as a path."""
    return queue.get_running_run(issue) is not None


@register_continuation_mutant(
    "recovery-poses-as-a-yield", ContinuationRule.RECOVERY_FIELDS, recovery.build_recovery_wake
)
def mislabel_recovery_wake(original: Function, issue: Issue) -> Any:
    """A recovery run carries the reason of an explicit continuation."""
    return replace(original(issue), reason="issue_status_changed")


@register_continuation_mutant(
    "stranded-means-blocked", ContinuationRule.ESCALATION_HAS_CAUSE, recovery.reconcile_issue
)
def escalate_without_recovery(
    original: Function, issue: Issue, stored_gates: Gates, now_ms: int
) -> Any:
    """Every stranded issue is escalated at once."""
    needs_recovery = issue.run is None and original(issue, stored_gates, now_ms).run
    return (
        queue.escalate_issue(issue, "stranded", now_ms)
        if needs_recovery
        else original(issue, stored_gates, now_ms)
    )


@register_continuation_mutant(
    "unknown-liveness-is-dead", ContinuationRule.LIVE_RUN_KEPT, recovery.get_forced_ending
)
def reap_on_unknown_liveness(original: Function, run: Run, alive: bool | None, now_ms: int) -> Any:
    """A run whose liveness is unknown is reaped as an orphan."""
    return original(run, bool(alive), now_ms)


@register_continuation_mutant(
    "tick-reads-one-page", ContinuationRule.STARTUP_RECOVERY, storage.read_open_issue_ids
)
async def read_first_page(original: Function, ports: SchedulerPorts) -> Any:
    """Only the first ten open issues are read."""
    return (await original(ports))[:10]


@register_continuation_mutant(
    "reaping-reopens-the-issue", ContinuationRule.DONE_STAYS_DONE, recovery.reap_run
)
def reopen_on_reap(original: Function, issue: Issue, *arguments: Any) -> Any:
    """Reaping a run puts its issue back in progress, even if it was closed meanwhile."""
    reaped = original(issue, *arguments)
    return (
        replace(reaped, status="in_progress")
        if reaped is not issue and issue.status == "done"
        else reaped
    )


@register_continuation_mutant(
    "timeout-only-releases-the-lock", ContinuationRule.ONE_RUN_AT_A_TIME, runs.stop_run
)
async def release_without_stop(
    original: Function, ports: SchedulerPorts, issue_id: str, run_id: str, ending: Any
) -> Any:
    """A run that is cancelled or has timed out loses the lock, and its process is not stopped."""
    if ending == "interrupted":
        return await original(ports, issue_id, run_id, ending)
    return await storage.update_issue(
        ports, issue_id, lambda issue, *_: recovery.reap_run(issue, run_id, ending, ports.now_ms)
    )


@register_continuation_mutant(
    "success-needs-no-recovery", ContinuationRule.NEVER_STRANDED, recovery.has_live_path
)
def count_success_as_live(original: Function, issue: Issue) -> Any:
    """An issue whose last run succeeded is assumed to have a continuation."""
    return original(issue) or (issue.past.runs and issue.past.runs[-1].status == "succeeded")
