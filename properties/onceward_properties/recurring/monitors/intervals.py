"""The intervals that the contract sets for a Job's sleeps."""

from onceward_properties.oracle.calendar import get_first_day_after
from onceward_spec.recurring.commands import ClockSetting
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS

DEBOUNCE_MS = 3_000
POLL_INTERVALS_MS: tuple[int, ...] = (30_000, 2 * MINUTE_MS, 5 * MINUTE_MS)
BACKOFF_INTERVALS_MS: tuple[int, ...] = (*POLL_INTERVALS_MS, 15 * MINUTE_MS, HOUR_MS)


def get_interval_ms(intervals_ms: tuple[int, ...], index: int) -> int:
    """Return the interval at `index` in `intervals_ms`, whose last interval repeats forever."""
    return intervals_ms[min(index, len(intervals_ms) - 1)]


def is_due_instant(clock: ClockSetting, instant_ms: int) -> bool:
    """Return whether some day can be due at exactly `instant_ms` under `clock`."""
    _, window = get_first_day_after(clock.time, clock.zone, instant_ms - DAY_MS // 2)
    return window.allows(instant_ms)
