"""The wall clock, and the detection of jumps in it."""

import asyncio
import time
from collections.abc import Callable

JUMP_CHECK_INTERVAL_S = 20.0
JUMP_TOLERANCE_MS = 1_000

WallClock = Callable[[], int]


def get_wall_time_ms() -> int:
    """Return Unix time in milliseconds."""
    return time.time_ns() // 1_000_000


async def detect_clock_jumps(clock: WallClock, on_jump: Callable[[], None]) -> None:
    """Call `on_jump` whenever `clock` has moved relative to the monotonic clock. Never returns.

    Timers use the monotonic clock, which stops while the machine is suspended and does not follow
    a wall clock that is set.
    """

    def get_offset_ms() -> float:
        return clock() - time.monotonic() * 1000

    known_offset_ms = get_offset_ms()
    while True:
        await asyncio.sleep(JUMP_CHECK_INTERVAL_S)
        if abs(get_offset_ms() - known_offset_ms) > JUMP_TOLERANCE_MS:
            known_offset_ms = get_offset_ms()
            on_jump()
