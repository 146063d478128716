"""Infers a job's schedule from the instants of its runs.

Runs that are close together are first reduced to one, because duplicates must not become part of
the schedule. Two kinds of schedule are then tried on what is left:

* times of day at which runs recur, on every day, on some weekdays or on some days of the month;
* a fixed interval, if most of the gaps between runs are equal.

If neither explains most of the runs, nothing is inferred and the job is reported as inconclusive.
"""

from bisect import bisect_left
from calendar import day_abbr, month_abbr
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import timedelta
from itertools import pairwise
from math import gcd
from operator import sub
from statistics import median_low

from onceward_fuzz.audit.instants import (
    DAY,
    HOUR,
    MILLISECOND,
    MINUTE,
    SECOND,
    ZERO,
    Instant,
    convert_to_wall_time,
    format_timedelta,
    get_daily_offsets,
)
from onceward_fuzz.audit.report import format_list
from onceward_fuzz.audit.schedules.assignment import JobSchedule
from onceward_fuzz.audit.schedules.timetable import ON_TIME
from onceward_properties.oracle.calendar import format_time_of_day, get_date
from onceward_properties.oracle.slots import EVERY_DAY, CronSchedule, IntervalSchedule
from onceward_spec.zones import DAY_MS

# The sample is the latest runs: at least this many, and at least this period.
_MIN_SAMPLE_SIZE, _MIN_SAMPLE_PERIOD = 40, 35 * DAY
_MAX_DENSE_SAMPLE_SIZE = 25_000
# Runs closer than these distances form a cluster. Cron cannot repeat within the second one.
_CLUSTER_DISTANCES = (9 * MINUTE, 45 * SECOND)
_MAX_TYPICAL_CLUSTER_SIZE = 3
_MIN_BUSY_FRACTION = 0.05  # Of the sample's period, for a job that repeats within seconds.
_MIN_EXPLAINED_FRACTION = 0.6
_MIN_COVERAGE = 0.75  # The fraction of a schedule's slots that have a run.
_MAX_SPARSE_TIME_COUNT = 4
_MAX_DAYS_OF_MONTH = 4
_MIN_DAY_OFF_COUNT = 4  # Fewer days without a run may just have been missed.
_SEASONAL_ZONES = ("America/New_York", "Europe/Berlin", "Australia/Sydney")
_ZONE_SAMPLE_SIZE = 100
_MIN_NIGHT_LENGTH = 5 * HOUR
_DAY_SECONDS = 86_400
_MAX_LINK_SECONDS, _MAX_SPREAD_SECONDS = 20 * 60, 90 * 60


def infer_schedule(instants: list[Instant], zone: str) -> JobSchedule | None:
    """Return the schedule in `zone` that explains the sorted `instants`, or None."""
    period_start_index = bisect_left(instants, instants[-1] - _MIN_SAMPLE_PERIOD)
    sample = instants[max(min(period_start_index, len(instants) - _MIN_SAMPLE_SIZE), 0) :]
    inferred = _infer_from_sample(sample, zone)
    if inferred and inferred.schedule == IntervalSchedule(DAY_MS):
        # The job is daily, but its time was changed. The latest time is the one to start from.
        for run_count in (len(sample) // 2, len(sample) // 4):
            recent = _infer_from_sample(sample[-max(run_count, 3) :], zone)
            if recent and recent.runs_per_day == 1 and _get_day_fields(recent) == EVERY_DAY:
                return recent
    # Days off are believed only if the whole log has no run on them.
    if (
        inferred
        and _get_day_fields(inferred) not in (None, EVERY_DAY)
        and len(sample) < len(instants)
    ):
        return _infer_from_sample(instants, zone) or inferred
    return inferred


def infer_zone(instants: list[Instant]) -> str:
    """Return a zone whose daylight saving time explains shifts in `instants`, or else UTC.

    The zone only stands for all those whose clocks change on the same days.
    """
    # A job that runs through office hours shows a shift only in the first run of each day.
    latest_gaps = [later - earlier for earlier, later in pairwise(instants[-_ZONE_SAMPLE_SIZE:])]
    if latest_gaps and median_low(latest_gaps) < _MIN_NIGHT_LENGTH / 2:
        pairs = pairwise(instants)
        day_starts = [later for earlier, later in pairs if later - earlier >= _MIN_NIGHT_LENGTH]
        instants = day_starts if len(day_starts) > 2 else instants
    sample = instants[:: -(len(instants) // _ZONE_SAMPLE_SIZE + 1)]

    def measure_concentration(zone: str) -> float:
        offsets = get_daily_offsets(zone)
        wall_times = (
            convert_to_wall_time(at, zone) if (offset := offsets[at.days]) is None else at + offset
            for at in sample
        )
        hour_counts = Counter((wall_time.seconds + 300) // 3600 % 24 for wall_time in wall_times)
        return sum(count**2 for count in hour_counts.values())

    utc_concentration = measure_concentration("UTC")
    if utc_concentration == len(sample) ** 2:
        return "UTC"
    concentration, zone = max((measure_concentration(zone), zone) for zone in _SEASONAL_ZONES)
    is_explained = concentration == len(sample) ** 2 or concentration > 1.1 * utc_concentration
    return zone if is_explained else "UTC"


def infer_day_fields(days: Collection[int]) -> tuple[str, str]:
    """Return the cron fields that fit `days`, and a description of them."""
    first_day, last_day = min(days), max(days)
    if len(days) > last_day - first_day or len(days) < 3:
        return EVERY_DAY, "daily"
    candidates = []
    weekdays = sorted({(day + 3) % 7 for day in days})  # Day 0 was a Thursday. Monday is 0.
    week_count, odd_day_count = divmod(last_day - first_day, 7)
    odd_days = range(first_day, first_day + odd_day_count)
    day_off_count = week_count * (7 - len(weekdays)) + sum(
        (day + 3) % 7 not in weekdays for day in odd_days
    )
    if day_off_count >= _MIN_DAY_OFF_COUNT and len(days) >= 2 * len(weekdays):
        numbers = ",".join(str((weekday + 1) % 7) for weekday in weekdays)
        names = ", ".join(day_abbr[weekday] for weekday in weekdays)
        candidates.append((f"* * {numbers}", f"on {names}"))
    if last_day - first_day >= 28 and 3 * len(days) < 2 * (last_day - first_day):
        candidates += _list_monthly_candidates(days)
    for day_fields, description in candidates:
        if len(days) >= _MIN_COVERAGE * _count_days(day_fields, first_day, last_day):
            return day_fields, description
    return EVERY_DAY, "daily"


def _list_monthly_candidates(days: Collection[int]) -> Iterator[tuple[str, str]]:
    """Yield cron fields that cover `days` by the day of the month, with their descriptions."""
    dates = list(map(get_date, days))
    days_of_month = sorted({date.day for date in dates})
    step = gcd(*(day - 1 for day in days_of_month))
    if step > 1 and len(days_of_month) > _MAX_DAYS_OF_MONTH:
        yield f"1-31/{step} * *", f"every {step} days from day 1 of the month"
    if max(days) - min(days) < 56:
        return
    if all(get_date(day + 1).day == 1 for day in days):
        day_field, day_text = "L", "the last day"
    elif len(days_of_month) <= min(_MAX_DAYS_OF_MONTH, len(days) // 2):
        day_field = ",".join(map(str, days_of_month))
        day_text = f"day {day_field}"
    else:
        return
    yield f"{day_field} * *", f"on {day_text} of the month"
    month_step = gcd(12, *(date.month - dates[0].month for date in dates))
    months = range((dates[0].month - 1) % month_step + 1, 13, month_step)
    month_names = ", ".join(month_abbr[month] for month in months)
    yield f"{day_field} {','.join(map(str, months))} *", f"on {day_text} of {month_names}"


def _get_day_fields(inferred: JobSchedule) -> str | None:
    return inferred.schedule.day_fields if isinstance(inferred.schedule, CronSchedule) else None


def _count_days(day_fields: str, first_day: int, last_day: int) -> int:
    midnights = CronSchedule((0,), day_fields, "UTC")
    return midnights.count_wall_times(first_day * DAY_MS, (last_day + 1) * DAY_MS)


def _infer_from_sample(instants: list[Instant], zone: str) -> JobSchedule | None:
    gaps = list(map(sub, instants[1:], instants, strict=False))
    for distance in _CLUSTER_DISTANCES:
        head_indexes = [0, *(index for index, gap in enumerate(gaps, 1) if gap >= distance)]
        heads = [instants[index] for index in head_indexes]
        sizes = map(sub, [*head_indexes[1:], len(instants)], head_indexes, strict=True)
        has_small_clusters = median_low(sizes) <= _MAX_TYPICAL_CLUSTER_SIZE
        if has_small_clusters and (inferred := _infer_from_distinct_runs(heads, zone)):
            return inferred
    if has_small_clusters:
        return None
    busy_time = sum((gap for gap in gaps if gap < distance), ZERO)
    if busy_time >= _MIN_BUSY_FRACTION * (instants[-1] - instants[0]) and len(instants) >= 10:
        return _infer_interval(gaps, zone)
    return _infer_from_distinct_runs(heads, zone)  # Each slot has a short storm of runs.


def _infer_from_distinct_runs(instants: list[Instant], zone: str) -> JobSchedule | None:
    if len(instants) < 2:
        return None
    instants = instants[-_MAX_DENSE_SAMPLE_SIZE:]
    gaps = list(map(sub, instants[1:], instants, strict=False))
    interval = _infer_interval(gaps, zone)
    calendar, explained_fraction, coverage = _infer_calendar(instants, gaps, zone)
    if calendar and coverage >= _MIN_COVERAGE:
        # In a short log, some times of a frequent job have occurred only once.
        if interval and interval.runs_per_day > 1.5:
            is_nearly_all_day = calendar.runs_per_day >= _MIN_COVERAGE * interval.runs_per_day
            is_incomplete = is_nearly_all_day and calendar.runs_per_day < interval.runs_per_day
            if explained_fraction < (1 if is_incomplete else 0.98):
                return interval
        return calendar
    is_sparse_calendar = calendar is not None and calendar.runs_per_day <= _MAX_SPARSE_TIME_COUNT
    if interval and is_sparse_calendar and interval.runs_per_day < 0.75:
        # A gap that is shorter by whole days is no duplicate: the job skips days, or is monthly.
        return calendar if median_low(gaps) - min(gaps) > DAY / 2 else interval
    return interval or (calendar if is_sparse_calendar else None)


def _infer_interval(gaps: list[timedelta], zone: str) -> JobSchedule | None:
    period = median_low(gaps)
    if len(gaps) < 2 or period < SECOND:
        return None
    tolerance = max(period / 5, SECOND)
    steady_gaps = sorted(gap for gap in gaps if period - tolerance <= gap <= period + tolerance)
    if len(steady_gaps) < max(2, _MIN_EXPLAINED_FRACTION * len(gaps)):
        return None
    unit = next(unit for unit in (HOUR, MINUTE, SECOND) if _is_near_multiple(period, unit))
    period = round(period / unit) * unit
    jitter = max(period - steady_gaps[len(steady_gaps) // 10], ZERO)
    schedule = IntervalSchedule(period // MILLISECOND)
    return JobSchedule(schedule, f"every {format_timedelta(period)}", zone, jitter)


def _is_near_multiple(period: timedelta, unit: timedelta) -> bool:
    return unit == SECOND or abs(period - round(period / unit) * unit) <= min(period, 6 * unit) / 50


def _infer_calendar(
    instants: list[Instant], gaps: list[timedelta], zone: str
) -> tuple[JobSchedule | None, float, float]:
    """Return the schedule, the fraction of `instants` that it explains, and its coverage."""
    short_gap_seconds = sorted(gaps)[len(gaps) // 10] // SECOND
    wall_seconds = [convert_to_wall_time(instant, zone) // SECOND for instant in instants]
    groups = _group_by_time_of_day(wall_seconds, min(short_gap_seconds / 3, _MAX_LINK_SECONDS))
    min_size = max(2, max(map(len, groups)) / 2)
    max_spread = min(short_gap_seconds / 2, _MAX_SPREAD_SECONDS)
    groups = [
        group
        for group in groups
        if len(group) >= min_size and group[-1][0] - group[0][0] <= max_spread
    ]
    explained_fraction = sum(map(len, groups)) / len(instants)
    if explained_fraction < _MIN_EXPLAINED_FRACTION:
        return None, 0, 0

    slot_wall_seconds, spread_seconds = set(), 0
    for group in groups:
        # A run starts after its slot, or a few seconds before it by a fast clock.
        slot_time = (group[len(group) // 10][0] + 5) // 60 * 60
        slot_wall_seconds |= {wall - time + slot_time for time, wall in group}
        spread_seconds = max(spread_seconds, group[-1][0] - slot_time, slot_time - group[0][0])
    times_ms = tuple(sorted({wall % _DAY_SECONDS * 1000 for wall in slot_wall_seconds}))
    day_fields, day_text = infer_day_fields({wall // _DAY_SECONDS for wall in slot_wall_seconds})
    schedule = CronSchedule(times_ms, day_fields, zone, len(times_ms) > _MAX_SPARSE_TIME_COUNT)
    first_ms, last_ms = min(slot_wall_seconds) * 1000, max(slot_wall_seconds) * 1000
    coverage = len(slot_wall_seconds) / schedule.count_wall_times(first_ms, last_ms + 1)
    jitter = ON_TIME * (spread_seconds // 300 + 1)
    if len(times_ms) > 1:
        jitter = min(jitter, max(short_gap_seconds // 60, 1) * MINUTE / 2)
    description = f"{day_text} {_describe_times(times_ms)} {zone}"
    return JobSchedule(schedule, description, zone, jitter), explained_fraction, coverage


def _group_by_time_of_day(
    wall_seconds: list[int], link_seconds: float
) -> list[list[tuple[int, int]]]:
    """Group (time of day, wall time) pairs whose times of day are within `link_seconds`.

    A time of day is negative if its group spans midnight.
    """
    points = sorted((wall % _DAY_SECONDS, wall) for wall in wall_seconds)
    groups = [[points[0]]]
    for previous, point in pairwise(points):
        if point[0] - previous[0] > link_seconds:
            groups.append([])
        groups[-1].append(point)
    if len(groups) > 1 and points[0][0] + _DAY_SECONDS - points[-1][0] <= link_seconds:
        before_midnight = [(time - _DAY_SECONDS, wall) for time, wall in groups.pop()]
        groups[0] = before_midnight + groups[0]
    return groups


def _describe_times(times_ms: tuple[int, ...]) -> str:
    steps_ms = {later - earlier for earlier, later in pairwise(times_ms)}
    if len(times_ms) > _MAX_SPARSE_TIME_COUNT and len(steps_ms) == 1:
        first, last = format_time_of_day(times_ms[0]), format_time_of_day(times_ms[-1])
        return f"every {format_timedelta(steps_ms.pop() * MILLISECOND)} from {first} to {last}"
    return f"at {format_list(map(format_time_of_day, times_ms), len(times_ms))}"
