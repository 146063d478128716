"""Mutants that start a passage for the wrong day, or fail to start one for the right day."""

from dataclasses import replace
from typing import Any

from onceward import clock
from onceward.recurring.decisions import (
    controls,
    passages,
)
from onceward.recurring.decisions.document import (
    Passage,
    PassageResult,
    Schedule,
)
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import controls as control_procedures
from onceward.recurring.procedures import settlement, storage, wake
from onceward.recurring.procedures.settlement import FamilyObservation
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_properties.oracle.calendar import get_due_window, get_offset_ms
from onceward_spec.recurring.calls import JobRole
from onceward_spec.recurring.commands import (
    ControlCommand,
    EditCommand,
)
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import DAY_MS, MINUTE_MS


@register_mutant("date-alone-is-due", RecurringRule.CIVIL_TIME, passages.get_due_day)
def ignore_time_of_day(_: Function, schedule: Schedule, now_ms: int) -> int | None:
    """A day is due from its midnight, regardless of the schedule's time."""
    day = (now_ms + get_offset_ms(schedule.plan.zone, now_ms)) // DAY_MS
    due_ms = clock.due_on(schedule.plan.clock, day)
    is_after_creation = due_ms is not None and due_ms >= schedule.setup.created_at
    return day if is_after_creation and passages.is_new_day(day, schedule.last_daily) else None


@register_mutant(
    "resume-forgets-the-last-day",
    RecurringRule.ONCE_PER_DAY,
    controls.apply_action,
    "openclaw/openclaw#42640",
)
def clear_last_daily_on_resume(
    original: Function, schedule: Schedule, command: ControlCommand
) -> Any:
    """Resume clears `lastDaily`, so a day that has had its passage is due again."""
    changed = original(schedule, command)
    return replace(changed, last_daily=None) if command.action == "resume" else changed


@register_mutant("new-clock-renews-the-day", RecurringRule.ONCE_PER_DAY, controls.apply_edit)
def clear_last_daily_on_edit(original: Function, schedule: Schedule, command: EditCommand) -> Any:
    """An edit clears `lastDaily`, because it was recorded under the previous clock."""
    return replace(original(schedule, command), last_daily=None)


@register_mutant("failed-day-stays-new", RecurringRule.ONCE_PER_DAY, passages.archive_passage)
def keep_last_daily_on_failure(
    original: Function, schedule: Schedule, passage: Passage, result: PassageResult, limit: int
) -> Any:
    """Archiving a failed passage does not update `lastDaily`."""
    archived = original(schedule, passage, result, limit)
    if archived is not schedule and result.outcome == "failed":
        return replace(archived, last_daily=schedule.last_daily)
    return archived


@register_mutant(
    "replays-every-missed-day",
    RecurringRule.NO_BACKLOG,
    passages.get_due_day,
    "node-schedule/node-schedule#431",
)
def start_oldest_missed_day(original: Function, schedule: Schedule, now_ms: int) -> Any:
    """The day that starts is the one after `lastDaily`, however many have been missed."""
    latest_day = original(schedule, now_ms)
    if latest_day is None or schedule.last_daily is None:
        return latest_day
    oldest_day = schedule.last_daily + 1
    return latest_day if clock.due_on(schedule.plan.clock, oldest_day) is None else oldest_day


@register_mutant("any-other-day-is-new", RecurringRule.ROLLBACK, passages.is_new_day)
def compare_days_for_inequality(_: Function, day: int, last_daily: int | None) -> bool:
    """The due day is compared with `lastDaily` by != instead of by >."""
    return day != last_daily


@register_mutant(
    "late-day-is-dropped",
    RecurringRule.DUE_WORK_STARTS,
    passages.get_due_day,
    "openclaw/openclaw#33092",
)
def drop_late_day(original: Function, schedule: Schedule, now_ms: int) -> Any:
    """A day starts only if a wake occurs within one minute of its due instant."""
    delay_ms = now_ms - clock.latest_due(schedule.plan.clock, now_ms).at
    return None if delay_ms > MINUTE_MS else original(schedule, now_ms)


@register_mutant("nothing-is-ever-due", RecurringRule.DUE_WORK_STARTS, passages.get_due_day)
def return_no_due_day(*_: object) -> None:
    """No day is ever due, which violates no safety rule."""


@register_mutant("owes-days-before-creation", RecurringRule.SINCE_CREATION, passages.get_due_day)
def ignore_creation_time(original: Function, schedule: Schedule, now_ms: int) -> Any:
    """The first Play starts the latest due day, even if that was due before creation."""
    return original(replace(schedule, setup=replace(schedule.setup, created_at=0)), now_ms)


@register_mutant(
    "play-skips-paused-days", RecurringRule.CATCH_UP_ON_PLAY, control_procedures.handle_control
)
async def skip_days_before_play(
    original: Function, ports: RecurringPorts, command: ControlCommand | EditCommand
) -> Any:
    """Play resets the creation time to the present, so no day that was missed while paused runs."""

    def reset_creation_time(stored: Schedule | None) -> Any:
        if stored is None or stored.state != "paused":
            return stored
        return replace(stored, setup=replace(stored.setup, created_at=ports.now_ms))

    if isinstance(command, ControlCommand) and command.action == "play":
        key = storage.get_schedule_key(command.schedule)
        await ports.store.transact(key, Schedule, reset_creation_time)
    return await original(ports, command)


@register_mutant("offset-is-fixed-at-creation", RecurringRule.CIVIL_TIME, passages.get_due_day)
def use_offset_from_creation(original: Function, schedule: Schedule, now_ms: int) -> Any:
    """The daily time is converted to UTC once, with the offset that applied at creation."""
    zone = schedule.plan.zone
    drift_ms = get_offset_ms(zone, schedule.setup.created_at) - get_offset_ms(zone, now_ms)
    return original(schedule, now_ms + drift_ms)


@register_mutant("days-are-24-hours-apart", RecurringRule.CIVIL_TIME, passages.get_due_day)
def add_24_hours_to_previous_day(original: Function, schedule: Schedule, now_ms: int) -> Any:
    """The day after `lastDaily` is due 24 hours after it, even across a change of offset."""
    due_day, last_daily = original(schedule, now_ms), schedule.last_daily
    if last_daily is None or due_day not in (None, last_daily + 1):
        return due_day
    previous_due_ms = clock.due_on(schedule.plan.clock, last_daily)
    if previous_due_ms is None:
        return due_day
    return last_daily + 1 if now_ms >= previous_due_ms + DAY_MS else None


@register_mutant("transition-day-gets-no-passage", RecurringRule.CIVIL_TIME, passages.get_due_day)
def skip_day_without_unique_instant(original: Function, schedule: Schedule, now_ms: int) -> Any:
    """A day is skipped if a gap or a fold leaves its time without a unique instant."""
    day = original(schedule, now_ms)
    window = None if day is None else get_due_window(schedule.plan.time, schedule.plan.zone, day)
    return day if window and window.kind == "plain" else None


@register_mutant("previous-missed-day-runs-too", RecurringRule.NO_BACKLOG, passages.get_due_day)
def start_two_latest_missed_days(original: Function, schedule: Schedule, now_ms: int) -> Any:
    """If several days were missed, the latest two are started, instead of the latest one."""
    if original(schedule, now_ms) is None:
        return None
    latest_due_ms = clock.latest_due(schedule.plan.clock, now_ms).at
    previous_day = original(schedule, latest_due_ms - 1)
    return original(schedule, now_ms) if previous_day is None else previous_day


@register_mutant("first-passage-is-the-oldest-day", RecurringRule.NO_BACKLOG, passages.get_due_day)
def start_first_day_after_creation(original: Function, schedule: Schedule, now_ms: int) -> Any:
    """The first daily passage is for the first day after creation, however late Play comes."""
    latest_day = original(schedule, now_ms)
    if latest_day is None or schedule.last_daily is not None:
        return latest_day
    return clock.next_due(schedule.plan.clock, schedule.setup.created_at - 1).day


@register_mutant("large-rollback-resets-the-last-day", RecurringRule.ROLLBACK, passages.is_new_day)
def ignore_last_daily_far_ahead(original: Function, day: int, last_daily: int | None) -> Any:
    """A `lastDaily` that is more than one day ahead of the clock is ignored as corrupt."""
    is_far_ahead = last_daily is not None and last_daily > day + 1
    return original(day, None if is_far_ahead else last_daily)


@register_mutant("wake-lowers-the-last-day", RecurringRule.ROLLBACK, wake.advance_schedule)
async def clamp_last_daily_on_wake(
    original: Function, ports: RecurringPorts, schedule: Schedule, role: JobRole
) -> Any:
    """A wake lowers a `lastDaily` that is ahead of the clock, so the days between run again."""
    due_day = clock.latest_due(schedule.plan.clock, ports.now_ms).day
    if schedule.last_daily is not None and schedule.last_daily > due_day:
        schedule = await storage.update_schedule(
            ports, schedule.id, lambda stored: replace(stored, last_daily=due_day)
        )
    return await original(ports, schedule, role)


@register_mutant(
    "archive-takes-the-day-from-the-clock",
    RecurringRule.ROLLBACK,
    settlement.archive_settled_passage,
)
async def set_last_daily_from_clock(
    original: Function,
    ports: RecurringPorts,
    schedule: Schedule,
    passage: Passage,
    observation: FamilyObservation,
) -> Any:
    """An archive never sets `lastDaily` to a day that is ahead of the clock."""
    archived = await original(ports, schedule, passage, observation)
    due_day = clock.latest_due(schedule.plan.clock, ports.now_ms).day
    if passage.day is None or passage.day <= due_day:
        return archived
    return await storage.update_schedule(
        ports, schedule.id, lambda stored: replace(stored, last_daily=due_day)
    )
