"""The options of an audit, and the parsers for the schedules that they or a column state."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, StrEnum, auto
from functools import cache
from typing import NamedTuple

from onceward_fuzz.audit.instants import MILLISECOND, Instant, format_timedelta
from onceward_properties.oracle.slots import CronSchedule, IntervalSchedule, parse_cron
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS, get_zone_names
lazy from onceward_cli.clock_input import parse_zone

_UNIT_MS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1000),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE_MS),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR_MS),
    **dict.fromkeys(("d", "day", "days"), DAY_MS),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY_MS),
}
_DURATION_TERM = rf"(\d{{1,9}}(?:\.\d{{1,9}})?) ?({'|'.join(_UNIT_MS)})(?![a-z]) ?"
_MAX_INTERVAL_MS = 366 * DAY_MS


class RunKind(StrEnum):
    """Why a run started. Only scheduled and unknown runs use up a slot."""

    SCHEDULED = "scheduled"
    MANUAL = "manual"
    RETRY = "retry"
    EVENT = "event"  # Such as a webhook or a push. These may also overlap.
    UNKNOWN = "unknown"
    NOT_STARTED = "not started"


class RunOutcome(Enum):
    """How a run ended, as far as its status says."""

    SUCCEEDED = auto()
    FAILED = auto()
    UNRECOGNIZED = auto()  # The status is a word that the audit does not know.
    OTHER = auto()  # The run has no status, or has not ended.


class Notation(Enum):
    """How a schedule is written."""

    TIME_OF_DAY = auto()
    CRON = auto()
    INTERVAL = auto()


class ScheduleText(NamedTuple):
    """A valid schedule as the user stated it, before a zone is known."""

    notation: Notation
    text: str

    def build_schedule(self, zone: str) -> CronSchedule | IntervalSchedule:
        """Return the schedule that this text means in `zone`."""
        if self.notation is Notation.INTERVAL:
            return IntervalSchedule(_parse_interval_ms(self.text))
        if self.notation is Notation.TIME_OF_DAY:
            return parse_cron(f"{self.text[3:]} {self.text[:2]} * * *", zone)
        return parse_cron(self.text, zone)

    def describe(self, zone: str) -> str:
        """Return the schedule in words, with `zone` if that affects it."""
        if self.notation is Notation.INTERVAL:
            return f"every {format_timedelta(_parse_interval_ms(self.text) * MILLISECOND)}"
        prefix = "daily at" if self.notation is Notation.TIME_OF_DAY else "cron"
        return f"{prefix} {self.text} {zone}"


@dataclass(frozen=True, slots=True)
class AuditSettings:
    """The validated command-line options. A zone that was not given is the empty string."""

    default_schedule: ScheduleText | None = None
    schedules_by_name: Mapping[str, ScheduleText] = field(default_factory=dict)
    zone: str = ""
    log_zone: str = ""
    timestamp_layout: str | None = None
    first_year: int | None = None  # For syslog timestamps, which have none.
    field_paths: Mapping[str, str] = field(default_factory=dict)
    trigger_kinds: Mapping[str, RunKind] = field(default_factory=dict)
    status_outcomes: Mapping[str, RunOutcome] = field(default_factory=dict)
    fails_on_missed: bool = False
    log_end: Instant | None = None
    builds_timelines: bool = False


@cache
def parse_time_of_day(text: str) -> ScheduleText:
    """Parse `text` as a daily time. A spreadsheet turns 07:00 into 07:00:00 or 7:00 AM."""
    for layout in ("%H:%M", "%H:%M:00", "%I:%M%p", "%I:%M:00%p"):
        with suppress(ValueError):
            time = datetime.strptime("".join(text.split()), layout)
            return ScheduleText(Notation.TIME_OF_DAY, f"{time:%H:%M}")
    raise ValueError(f"{text[:60]!r} is not a time of day: write HH:MM, 00:00 to 23:59")


def parse_interval(text: str) -> ScheduleText:
    """Parse `text` as a fixed interval, such as `5m`, `1h30m` or `every 30 seconds`."""
    _parse_interval_ms(text)
    return ScheduleText(Notation.INTERVAL, text)


def parse_cron_text(text: str) -> ScheduleText:
    """Parse `text` as a five-field cron expression."""
    parse_cron(text, "UTC")
    return ScheduleText(Notation.CRON, " ".join(text.split()))


def parse_any_schedule(text: str) -> ScheduleText:
    """Parse `text` as a time of day, an interval or, failing those, a cron expression."""
    for parse in (parse_time_of_day, parse_interval):
        with suppress(ValueError):
            return parse(text)
    return parse_cron_text(text)


@cache
def parse_optional_zone(text: str) -> str:
    """Return the IANA name of the zone `text`, or the empty string if `text` is empty."""
    return text if not text or text in get_zone_names() else parse_zone(text[:60])


def _parse_interval_ms(text: str) -> int:
    terms = " ".join(text[:100].lower().split()).removeprefix("@").removeprefix("every ")
    if not re.fullmatch(f"(?:{_DURATION_TERM})+", terms):
        raise ValueError(f"{text[:60]!r} is not an interval: write it as 30s, 5m, 1h30m or 2d")
    period_ms = round(
        sum(float(count) * _UNIT_MS[unit] for count, unit in re.findall(_DURATION_TERM, terms))
    )
    if not 1000 <= period_ms <= _MAX_INTERVAL_MS:
        raise ValueError(f"the interval {text[:60]!r} is not between 1 second and 366 days")
    return period_ms
