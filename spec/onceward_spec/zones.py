"""Units of time, and time zones from the tzdata package.

By default `zoneinfo` prefers the operating system's database, which differs between machines.
Loading from the package makes every result reproducible.
"""

from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from tzdata import IANA_VERSION

__all__ = ["DAY_MS", "HOUR_MS", "IANA_VERSION", "MINUTE_MS", "get_zone_names", "load_zone"]

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS


@cache
def get_zone_names() -> frozenset[str]:
    """Return the name of every zone in the tzdata package, including aliases."""
    return frozenset(files("tzdata").joinpath("zones").read_text("ascii").split())


@cache
def load_zone(name: str) -> ZoneInfo:
    """Return the zone called `name`. Raise `KeyError` if the tzdata package does not have it."""
    if name not in get_zone_names():
        raise KeyError(name)
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)
