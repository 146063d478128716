"""Mutants that start, end or time a Job incorrectly."""

from dataclasses import replace
from typing import Any

from onceward.ports import PortError
from onceward.recurring.decisions import (
    timing,
)
from onceward.recurring.decisions.document import (
    Schedule,
)
from onceward.recurring.decisions.timing import JobState
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import controls as control_procedures
from onceward.recurring.procedures import wake
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.calls import JobRole
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import MINUTE_MS


@register_mutant(
    "pause-leaves-the-job", RecurringRule.ONE_JOB, control_procedures.apply_stopping_effects
)
async def skip_job_cancellation(_: Function, ports: RecurringPorts, schedule: Schedule) -> None:
    """Pause and Stop do not cancel the Job, and rely on it to exit at its next wake."""
    if schedule.pending:
        await ports.runtime.interrupt(schedule.pending.passage.session)
        if schedule.state == "stopped":
            await ports.jobs.start(schedule.id, "observer")


@register_mutant("sleeps-until-due", RecurringRule.HOURLY_CEILING, timing.get_sleep_after_success)
def sleep_until_due(
    original: Function, job_state: JobState, until_due_ms: int | None, *arguments: object
) -> Any:
    """The Job sleeps until the due instant, so it does not notice a change of the wall clock."""
    sleep = original(job_state, until_due_ms, *arguments)
    if until_due_ms and sleep.duration_ms == timing.MAX_SLEEP_MS:
        return replace(sleep, duration_ms=until_due_ms)
    return sleep


@register_mutant("ticks-every-minute", RecurringRule.NO_POLLING, timing.get_sleep_after_success)
def wake_every_minute(original: Function, *arguments: object) -> Any:
    """A Job with no pending passage wakes every minute, as cron does."""
    sleep = original(*arguments)
    if sleep.job_state.pending_passage_id is None:
        return replace(sleep, duration_ms=min(sleep.duration_ms, MINUTE_MS))
    return sleep


@register_mutant("hints-are-ignored", RecurringRule.EVENT_WAKE, timing.get_sleep_ms_after_hint)
def ignore_hint(_: Function, job_state: JobState, sleep_ms: int) -> int:
    """A hint does not shorten the Job's sleep."""
    return sleep_ms


@register_mutant("no-debounce", RecurringRule.EVENT_WAKE, timing.get_sleep_ms_after_hint)
def wake_without_debounce(_: Function, job_state: JobState, sleep_ms: int) -> int:
    """A hint wakes the Job immediately, instead of after 3 seconds."""
    return 0 if job_state.pending_passage_id else sleep_ms


@register_mutant(
    "every-wake-clears-the-error", RecurringRule.EXACT_WAKES, timing.get_sleep_after_success
)
def clear_error_on_every_wake(original: Function, *arguments: object) -> Any:
    """Every successful wake deletes `lastError`, even if none is stored."""
    sleep = original(*arguments)
    return replace(sleep, job_state=replace(sleep.job_state, error_stored=True))


@register_mutant(
    "hints-are-assumed", RecurringRule.FALLBACK_POLLING, timing.get_sleep_after_success
)
def assume_hints(
    original: Function,
    job_state: JobState,
    until_due_ms: int | None,
    pending_passage_id: str | None,
    has_hints: bool,
) -> Any:
    """The Job does not poll a pending passage, even on a runtime that sends no hints."""
    return original(job_state, until_due_ms, pending_passage_id, has_hints=True)


@register_mutant(
    "retries-at-a-fixed-pace", RecurringRule.WAKE_BACKOFF, timing.get_sleep_after_failure
)
def retry_without_backoff(original: Function, job_state: JobState) -> Any:
    """Every failed wake is retried after the first backoff delay."""
    return original(replace(job_state, backoff_index=0))


@register_mutant("errors-are-only-logged", RecurringRule.LAST_ERROR, wake.store_error)
async def skip_storing_error(*_: object) -> None:
    """A failed wake stores no `lastError`."""


@register_mutant("error-is-never-cleared", RecurringRule.LAST_ERROR, wake.clear_error)
async def skip_clearing_error(*_: object) -> None:
    """A successful wake does not clear `lastError`."""


@register_mutant("any-error-ends-the-job", RecurringRule.JOB_SURVIVES, wake.back_off_after_error)
async def exit_on_any_error(original: Function, *arguments: object) -> None:
    """Any failed wake ends the Job."""
    await original(*arguments)


@register_mutant("fatal-error-is-retried", RecurringRule.FATAL_EXIT, wake.advance_schedule)
async def retry_fatal_error(original: Function, *arguments: object) -> Any:
    """A Location that is gone is treated as a transient failure."""
    try:
        return await original(*arguments)
    except PortError as error:
        raise PortError("unavailable") from error


@register_mutant(
    "run-now-rearms", RecurringRule.NO_REARM, control_procedures.observe_manual_passage
)
async def start_daily_job_on_run_now(
    _: Function, ports: RecurringPorts, schedule: Schedule
) -> None:
    """Run now chooses its Job by the desired state, and so resumes an interrupted schedule."""
    await ports.jobs.start(schedule.id, "daily" if schedule.state == "running" else "observer")


@register_mutant(
    "paused-run-now-is-unobserved",
    RecurringRule.OBSERVER,
    control_procedures.observe_manual_passage,
)
async def skip_observer_while_paused(
    original: Function, ports: RecurringPorts, schedule: Schedule
) -> None:
    """Run now on a paused schedule starts no observer."""
    if schedule.state == "running":
        await original(ports, schedule)


@register_mutant("observer-never-exits", RecurringRule.OBSERVER, wake.has_work)
def keep_observer_alive(original: Function, schedule: Schedule, role: JobRole) -> Any:
    """The observer keeps running after its passage is archived."""
    return role == "observer" or original(schedule, role)
