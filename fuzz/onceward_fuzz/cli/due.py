"""`onceward due`: lists when a schedule is due."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from itertools import islice
from typing import TypedDict

import click

from onceward_cli.command import InputError, Subcommand, json_option, print_json
lazy from onceward import BadClock, DailyClock
lazy from onceward.clock import due_on, get_civil_date, get_day_number
lazy from onceward_cli.clock_input import parse_clock_options, parse_zone
lazy from onceward_properties.oracle.calendar import format_time_of_day
lazy from onceward_properties.oracle.slots import CronSchedule, InvalidCronError, Slot, parse_cron
lazy from onceward_spec.zones import DAY_MS, IANA_VERSION, load_zone

_MAX_ROW_COUNT = 100_000
_MARK_NOTES: dict[str | None, str] = {
    "gap": "gap: {time} does not occur, so it is due as the gap ends",
    "fold": "fold: {time} occurs twice, and this is the first",
    "skipped": "skipped: this day does not occur",
    "optional-gap": "gap: {time} does not occur; with a wildcard hour, a scheduler may skip it",
    "optional-fold": "fold: {time} occurs twice; with a wildcard hour, either or both may run",
}


class _DueRow(TypedDict):
    """One line of the listing. `due` and `local` are None if nothing is due."""

    day: str
    due: str | None
    local: str | None
    mark: str | None


@click.command("due", cls=Subcommand)
@click.option("--time", metavar="HH:MM", help="The time of a daily schedule, such as 7:00.")
@click.option("--cron", metavar="EXPR", help="A five-field cron expression, instead of --time.")
@click.option("--zone", required=True, help="An IANA time zone, such as Europe/Berlin.")
@click.option("--from", "start", metavar="YYYY-MM-DD", help="Default: today in that zone.")
@click.option(
    "--days",
    "day_count",
    type=click.IntRange(1, _MAX_ROW_COUNT),
    default=7,
    show_default=True,
    help="How many days to list. With --cron, only days that have a slot count.",
)
@json_option
def list_due_times(
    time: str | None, cron: str | None, zone: str, start: str | None, day_count: int, as_json: bool
) -> None:
    """List when a schedule is due, marking gaps and repeated hours."""
    if time is not None and cron is None:
        clock = parse_clock_options(time, zone)
        zone, title, fields = clock.zone, f"daily at {clock.time}", {"time": clock.time}
        first_day = _parse_first_day(start, zone)
        days = range(first_day, first_day + day_count)
        rows = [(clock.time, _build_daily_row(clock, day)) for day in days]
    elif cron is not None and time is None:
        schedule = _parse_cron_options(cron, zone)
        cron = " ".join(cron.split())
        zone, title, fields = schedule.zone, f"cron {cron}", {"cron": cron}
        rows = _build_cron_rows(schedule, _parse_first_day(start, zone), day_count)
    else:
        raise InputError("give either --time or --cron")
    if as_json:
        with_time = cron is not None
        listing = [{**row, "time": wall_time} if with_time else row for wall_time, row in rows]
        print_json({**fields, "zone": zone, "tzdata": IANA_VERSION, "days": listing})
        return
    lines = [f"{title} {zone} (tzdata {IANA_VERSION})"]
    for wall_time, row in rows:
        note = _MARK_NOTES.get(row["mark"], "").format(time=wall_time)
        lines.append(f"{row['day']}  {row['local'] or '-':<22} {row['due'] or '-':<21} {note}")
    click.echo("\n".join(line.rstrip() for line in lines))


def _build_daily_row(clock: DailyClock, day: int) -> _DueRow:
    """Return the reference's answer for `day`."""
    at = due_on(clock, day)
    if at is None:
        return _build_row(clock.zone, day, None, "skipped")
    local = datetime.fromtimestamp(at // 1000, load_zone(clock.zone))
    is_in_gap = (local.date(), f"{local:%H:%M}") != (get_civil_date(day), clock.time)
    is_in_fold = local.replace(fold=1).utcoffset() != local.utcoffset()
    return _build_row(clock.zone, day, at, "gap" if is_in_gap else "fold" if is_in_fold else None)


def _build_cron_rows(
    schedule: CronSchedule, first_day: int, day_count: int
) -> list[tuple[str, _DueRow]]:
    """Return (wall time, row) for the first `day_count` matching days from `first_day`."""
    if day_count * len(schedule.times_ms) > _MAX_ROW_COUNT:
        raise InputError(
            f"--days {day_count} with {len(schedule.times_ms):,} slots a day is over "
            f"{_MAX_ROW_COUNT:,} rows"
        )
    rows = []
    for day in islice(schedule.iter_days(first_day), day_count):
        day_rows = [
            (format_time_of_day(time_ms), sort_key, row)
            for time_ms in schedule.times_ms
            for sort_key, row in _iter_slot_rows(
                schedule.zone, day, schedule.resolve_slot(day * DAY_MS + time_ms)
            )
        ]
        rows += [(time, row) for time, _, row in sorted(day_rows, key=lambda each: each[1])]
    return rows


def _iter_slot_rows(zone: str, day: int, slot: Slot | None) -> Iterator[tuple[int, _DueRow]]:
    """Yield the rows of `slot`, each with the instant by which it is sorted."""
    if slot is None:
        yield 0, _build_row(zone, day, None, "skipped")
        return
    first, last, kind = slot.window
    if not slot.is_optional:
        yield first, _build_row(zone, day, first, None if kind == "plain" else kind)
    elif kind == "gap":
        yield first - 1, _build_row(zone, day, None, "optional-gap")
    else:
        yield from ((at, _build_row(zone, day, at, "optional-fold")) for at in (first, last))


def _build_row(zone: str, day: int, at: int | None, mark: str | None) -> _DueRow:
    row = _DueRow(day=str(get_civil_date(day)), due=None, local=None, mark=mark)
    if at is not None:
        local = datetime.fromtimestamp(at // 1000, load_zone(zone))
        row["due"] = f"{local.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        row["local"] = f"{local:%a %d %b %H:%M %Z}"
    return row


def _parse_cron_options(cron: str, zone: str) -> CronSchedule:
    try:
        return parse_cron(cron, parse_zone(zone))
    except (BadClock, InvalidCronError) as error:
        raise InputError(str(error)) from None


def _parse_first_day(text: str | None, zone: str) -> int:
    if not text:
        return get_day_number(datetime.now(load_zone(zone)).date())
    try:
        first_date: date = datetime.strptime(text.strip(), "%Y-%m-%d").date()
    except ValueError:
        raise InputError(f"--from {text!r} is not a date: write YYYY-MM-DD") from None
    if not 1900 <= first_date.year <= 9000:
        raise InputError(f"--from {text!r} is out of range: the years are 1900 to 9000")
    return get_day_number(first_date)
