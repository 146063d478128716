"""The virtual clocks, and the system calls that read them."""

import errno
from typing import NamedTuple

from onceward_fuzz.tracer.linux import Syscall
from onceward_fuzz.tracer.vdso import SharedVdso

SECOND_NS, MILLISECOND_NS, MICROSECOND_NS = 10**9, 10**6, 10**3
CLOCK_REALTIME, CLOCK_MONOTONIC = 0, 1
# With the coarse, alarm, raw, boot and TAI variants. The other clocks count CPU time, and are real.
_WALL_CLOCK_IDS = frozenset({CLOCK_REALTIME, 5, 8, 11})
VIRTUAL_CLOCK_IDS = _WALL_CLOCK_IDS | {CLOCK_MONOTONIC, 4, 6, 7, 9}

_GETTIMEOFDAY, _TIME, _CLOCK_GETTIME = 96, 201, 228
READ_SYSCALLS = (_GETTIMEOFDAY, _TIME, _CLOCK_GETTIME)
REFUSED_SYSCALLS = {
    # adjtimex, settimeofday, clock_settime and clock_adjtime would set the machine's clock.
    **dict.fromkeys((159, 164, 227, 305), errno.EPERM),
}


class Deadline(NamedTuple):
    """A reading of the wall clock if `is_wall`, and otherwise of the monotonic clock."""

    at_ns: int
    is_wall: bool = False


class VirtualClock:
    """A wall clock that starts at `wall_ns`, and a monotonic clock. Tracees read them in `vdso`."""

    def __init__(self, wall_ns: int) -> None:
        self.vdso = SharedVdso()
        self._counters = self.vdso.counters
        self._counters.wall_base_ns, self._counters.monotonic_base_ns = wall_ns, 1000 * SECOND_NS

    @property
    def monotonic_ns(self) -> int:
        """The reading of the monotonic clock."""
        return int(self._counters.monotonic_base_ns + self._counters.read_count)

    @property
    def wall_ns(self) -> int:
        """The reading of the wall clock. Assigning to it is a clock step."""
        return int(self._counters.wall_base_ns + self._counters.read_count)

    @wall_ns.setter
    def wall_ns(self, wall_ns: int) -> None:
        self._counters.wall_base_ns = wall_ns - self._counters.read_count

    def elapse(self, duration_ns: int) -> None:
        """Advance both clocks by `duration_ns`."""
        self._counters.wall_base_ns += duration_ns
        self._counters.monotonic_base_ns += duration_ns

    def build_deadline(self, time_ns: int, absolute_clock_id: int | None = None) -> Deadline:
        """Return the deadline `time_ns` from now, or at `time_ns` on `absolute_clock_id`."""
        if absolute_clock_id is None:
            return Deadline(self.monotonic_ns + time_ns)
        return Deadline(time_ns, absolute_clock_id in _WALL_CLOCK_IDS)

    def get_remaining_ns(self, deadline: Deadline) -> int:
        """Return the time until `deadline`, which is negative once that has passed."""
        return deadline.at_ns - (self.wall_ns if deadline.is_wall else self.monotonic_ns)

    def answer_read(self, call: Syscall) -> None:
        """Answer `call`, one of `READ_SYSCALLS`."""
        if call.number == _TIME:
            call.write_longs(call.arguments[0], self.wall_ns // SECOND_NS)
            call.skip(self.wall_ns // SECOND_NS)
        elif call.number == _GETTIMEOFDAY:
            call.write_longs(call.arguments[0], *split_time(self.wall_ns, MICROSECOND_NS))
            call.write_longs(call.arguments[1], 0)  # The obsolete `struct timezone`.
            call.skip(0)
        elif (clock_id := call.get_int(0)) in VIRTUAL_CLOCK_IDS:
            now_ns = self.wall_ns if clock_id in _WALL_CLOCK_IDS else self.monotonic_ns
            call.write_longs(call.arguments[1], *split_time(now_ns))
            call.skip(0)


def split_time(time_ns: int, unit_ns: int = 1) -> tuple[int, int]:
    """Return `time_ns` as seconds and a fraction in `unit_ns`: a timespec, or a timeval."""
    seconds, fraction_ns = divmod(time_ns, SECOND_NS)
    return seconds, fraction_ns // unit_ns


def read_time(call: Syscall, address: int, unit_ns: int = 1) -> int:
    """Return in nanoseconds the timespec or timeval at `address`, or raise EINVAL as Linux does."""
    seconds, fraction = call.read_longs(address, 2)
    if seconds < 0 or fraction < 0 or (unit_ns == 1 and fraction >= SECOND_NS):
        raise OSError(errno.EINVAL, f"invalid time ({seconds}, {fraction})")
    return seconds * SECOND_NS + fraction * unit_ns
