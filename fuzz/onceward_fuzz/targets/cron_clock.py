"""A conforming `clock.next` for cron expressions, which the built-in target serves.

The reference is daily, as its contract is. This module exists so that the rules of the `cron`
feature have a known result and mutants. A slot at a fixed hour is due when the reference says,
and one with a wildcard hour at each occurrence, as in Vixie cron. It shares no civil-time logic
with the oracle.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from onceward import DailyClock, clock
from onceward_spec.zones import load_zone

# No fold is longer than this, so an earlier wall time has no occurrence left.
_MAX_FOLD = timedelta(hours=3)


def get_next_cron_due(expression: str, zone: str, after: int) -> int:
    """Return the first instant later than `after` at which `expression` is due in `zone`.

    Raise ValueError if `expression` or `zone` is not valid.
    """
    zone_info = load_zone(DailyClock("00:00", zone).zone)
    start = datetime.fromtimestamp(after // 1000, zone_info).replace(tzinfo=None) - _MAX_FOLD
    earliest_due: int | None = None
    for wall_time in iter_wall_times(expression, start):
        if expression.split()[1].startswith("*"):
            instants = get_wildcard_instants(wall_time, zone_info)
        else:
            instants = get_fixed_instants(wall_time, zone_info)
        if later_instants := [at for at in instants if at > after]:
            earliest_due = min(later_instants[0], earliest_due or later_instants[0])
            # After a second occurrence, a later wall time's first occurrence may still be earlier.
            if instants[0] > after:
                return earliest_due
    raise ValueError(f"the cron expression {expression!r} matches no date")


def iter_wall_times(expression: str, start: datetime) -> Iterator[datetime]:
    """Return the wall times after `start` that `expression` matches."""
    if len(expression.split()) != 5:
        raise ValueError(f"the cron expression {expression!r} does not have five fields")
    try:
        return CronSim(expression, start)
    except CronSimError as error:
        raise ValueError(f"the cron expression {expression!r} is not valid: {error}") from None


def get_fixed_instants(wall_time: datetime, zone: ZoneInfo) -> list[int]:
    """Return the instant that the reference gives `wall_time`, unless `zone` skipped its day."""
    at = clock.due_on(
        DailyClock(f"{wall_time:%H:%M}", zone.key), clock.get_day_number(wall_time.date())
    )
    return [] if at is None else [at]


def get_wildcard_instants(wall_time: datetime, zone: ZoneInfo) -> list[int]:
    """Return every instant at which the clocks of `zone` show `wall_time`."""
    return get_occurrences(wall_time, zone)


def get_occurrences(wall_time: datetime, zone: ZoneInfo) -> list[int]:
    """Return the occurrences of `wall_time` in `zone`: none in a gap, and two in a fold."""
    candidates = {wall_time.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    return sorted(
        round(candidate.timestamp() * 1000)
        for candidate in candidates
        if candidate.astimezone(zone).replace(tzinfo=None) == wall_time
    )
