"""Mutants whose snapshot is wrong, or has a side effect."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from onceward import clock
from onceward.recurring.decisions import (
    controls,
    snapshot,
)
from onceward.recurring.decisions.document import (
    Schedule,
)
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import commands
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.calls import JobRole
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import DAY_MS


@register_mutant("next-due-is-a-day-away", RecurringRule.HONEST_SNAPSHOT, snapshot.project_next_due)
def add_24_hours_to_last_due(
    _: Function, schedule: Schedule, has_daily_job: bool, now_ms: int
) -> snapshot.DueProjection:
    """`nextDueAt` is the previous due instant plus 24 hours."""
    previous_due_ms = clock.next_due(schedule.plan.clock, now_ms - DAY_MS).at
    return snapshot.DueProjection(previous_due_ms + DAY_MS)


@register_mutant(
    "next-due-is-never-renewed", RecurringRule.HONEST_SNAPSHOT, snapshot.project_next_due
)
def project_from_creation_time(
    original: Function, schedule: Schedule, has_daily_job: bool, now_ms: int
) -> Any:
    """`nextDueAt` keeps the value that it had at creation."""
    return original(replace(schedule, last_daily=None), has_daily_job, schedule.setup.created_at)


@register_mutant(
    "reserved-shows-as-running", RecurringRule.HONEST_SNAPSHOT, snapshot.build_pending_summary
)
def show_any_pending_as_running(original: Function, *arguments: object) -> Any:
    """Every pending passage has the status `running`."""
    return structs.replace(original(*arguments), status="running", reason=None)


@register_mutant(
    "stopped-shows-a-due-time", RecurringRule.SNAPSHOT_DETAILS, snapshot.project_next_due
)
def show_next_due_after_stop(original: Function, schedule: Schedule, *arguments: object) -> Any:
    """A stopped schedule still has a `nextDueAt`."""
    return original(replace(schedule, state="paused"), *arguments)


@register_mutant("snapshot-rearms", RecurringRule.READS_START_NOTHING, commands.read_snapshot)
async def restart_job_on_snapshot(
    original: Function, ports: RecurringPorts, schedule_id: str
) -> Any:
    """Reading the snapshot of an interrupted schedule restarts its Job."""
    reply = await original(ports, schedule_id)
    if reply.snapshot.state == "interrupted":
        await ports.jobs.start(schedule_id, "daily")
    return reply


@register_mutant(
    "no-run-now-while-paused", RecurringRule.HONEST_SNAPSHOT, controls.get_available_actions
)
def hide_run_now_while_paused(
    original: Function, schedule: Schedule, job_role: JobRole | None
) -> Any:
    """A paused schedule does not offer Run now."""
    actions = original(schedule, job_role)
    if schedule.state == "paused":
        return tuple(action for action in actions if action != "run-now")
    return actions


@register_mutant(
    "no-pause-while-interrupted", RecurringRule.OFFERED_ACTIONS, snapshot.build_snapshot
)
def hide_pause_while_interrupted(original: Function, *arguments: Any) -> Any:
    """An interrupted schedule does not offer Pause."""
    shown = original(*arguments)
    is_hidden = shown.state == "interrupted"
    actions = tuple(action for action in shown.actions if not (is_hidden and action == "pause"))
    return structs.replace(shown, actions=actions)
