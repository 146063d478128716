"""Mistakes in the next due instant of a cron expression."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets import cron_clock
from onceward_fuzz.targets.patching import Function
from onceward_properties.oracle.calendar import get_offset_ms
from onceward_spec.scheduler.rule_ids import SchedulerRule


@register_mutant(
    "fixed-slot-repeats-in-fold",
    SchedulerRule.ONCE_PER_SLOT,
    cron_clock.get_fixed_instants,
    profile="clock",
)
def repeat_fixed_slot(original: Function, wall_time: datetime, zone: ZoneInfo) -> list[int]:
    """A slot at a fixed hour is due at both occurrences of a repeated time."""
    return cron_clock.get_occurrences(wall_time, zone) or original(wall_time, zone)


@register_mutant(
    "fixed-slot-lost-in-gap",
    SchedulerRule.SLOT_TIME,
    cron_clock.get_fixed_instants,
    profile="clock",
)
def drop_fixed_slot(_: Function, wall_time: datetime, zone: ZoneInfo) -> list[int]:
    """A slot at a fixed hour is never due if its wall time does not occur."""
    return cron_clock.get_occurrences(wall_time, zone)[:1]


@register_mutant(
    "wildcard-loses-the-hour-after-a-fold",
    SchedulerRule.SLOT_TIME,
    cron_clock.get_wildcard_instants,
    profile="clock",
)
def drop_hour_after_fold(original: Function, wall_time: datetime, zone: ZoneInfo) -> list[int]:
    """A guard against a second run in a repeated hour also suppresses the hour after it."""
    is_after_fold = len(cron_clock.get_occurrences(wall_time - timedelta(hours=1), zone)) == 2
    return [] if is_after_fold else original(wall_time, zone)


@register_mutant(
    "slot-keeps-the-old-offset",
    SchedulerRule.SLOT_TIME,
    cron_clock.get_next_cron_due,
    profile="clock",
)
def keep_old_offset(original: Function, expression: str, zone: str, after: int) -> int:
    """The next wall time is converted with the UTC offset at the moment of asking."""
    offset_ms = get_offset_ms(zone, after)
    return int(original(expression, "UTC", after + offset_ms)) - offset_ms


@register_mutant(
    "weekday-is-off-by-one", SchedulerRule.SLOT_TIME, cron_clock.iter_wall_times, profile="clock"
)
def shift_weekday(original: Function, expression: str, start: datetime) -> Iterator[datetime]:
    """Days of the week are numbered from Monday, as Python numbers them."""
    shift = timedelta(days=0 if expression.endswith("*") else 1)
    return (wall_time + shift for wall_time in original(expression, start - shift))


@register_mutant(
    "skipped-time-raises", SchedulerRule.SLOT_TIME, cron_clock.get_fixed_instants, profile="clock"
)
def raise_in_gap(original: Function, wall_time: datetime, zone: ZoneInfo) -> list[int]:
    """A wall time that does not occur raises an error."""
    if not cron_clock.get_occurrences(wall_time, zone):
        raise ValueError(f"{wall_time} does not exist in {zone.key}")
    return list(original(wall_time, zone))


@register_mutant(
    "wildcard-fires-as-the-gap-ends",
    SchedulerRule.WILDCARD_SKIPS_GAP,
    cron_clock.get_wildcard_instants,
    profile="clock",
)
def fire_wildcard_after_gap(original: Function, wall_time: datetime, zone: ZoneInfo) -> list[int]:
    """With a wildcard hour, a skipped time is due as the gap ends."""
    return original(wall_time, zone) or cron_clock.get_fixed_instants(wall_time, zone)


@register_mutant(
    "wildcard-skips-the-second-pass",
    SchedulerRule.WILDCARD_REPEATS_FOLD,
    cron_clock.get_wildcard_instants,
    profile="clock",
)
def skip_second_pass(original: Function, wall_time: datetime, zone: ZoneInfo) -> list[int]:
    """With a wildcard hour, a repeated time is due only at its first occurrence."""
    return list(original(wall_time, zone)[:1])
