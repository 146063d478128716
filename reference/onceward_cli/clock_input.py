"""Parses a time of day and a zone as people type them."""

import re
from functools import cache

from onceward import BadClock, DailyClock
from onceward_cli.command import InputError
from onceward_spec.zones import get_zone_names


def parse_daily_clock(time: str, zone: str) -> DailyClock:
    """Return the clock for `time` in `zone`, or raise BadClock.

    `time` may omit its leading zero. `zone` may be in any case, with spaces for underscores.
    """
    time, zone = time.strip(), zone.strip()
    time = f"0{time}" if re.fullmatch(r"[0-9]:[0-5][0-9]", time) else time
    return DailyClock(time, _get_zones_by_lowercase().get(zone.lower().replace(" ", "_"), zone))


def parse_zone(zone: str) -> str:
    """Return the IANA spelling of `zone`, or raise BadClock."""
    return parse_daily_clock("00:00", zone).zone


def parse_clock_options(time: str, zone: str) -> DailyClock:
    """Return the clock for the options `--time` and `--zone`, or raise InputError."""
    try:
        return parse_daily_clock(time, zone)
    except BadClock as error:
        raise InputError(str(error)) from None


@cache
def _get_zones_by_lowercase() -> dict[str, str]:
    return {name.lower(): name for name in get_zone_names()}
