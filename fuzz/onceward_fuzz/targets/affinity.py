"""Pinning a worker and its adapter to one core, for as long as that is faster.

Theory of operation
-------------------
In lockstep only one of the two processes runs at a time. If the kernel puts them on different
cores, every message has to wake a sleeping core, which can cost more than the work itself.

Pinning is harmful if the adapter uses several threads for one reply, or if other processes need
the same core. So the tuner measures: it alternates short windows of round trips with and without
pinning, and keeps the faster setting for a longer period before it measures again.

Workers spread over the allowed cores by binding an abstract Unix socket that is named after the
core. That also works between unrelated checks, and the kernel releases the name when a worker dies.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic

WARM_UP_ROUND_TRIPS = 100  # An adapter sizes its thread pools before it is pinned.
WINDOW_ROUND_TRIPS = 500
WINDOWS_BETWEEN_MEASUREMENTS = 60
# Pinning is given up only if it is this much slower, because two windows differ in their work.
SLOWDOWN_THRESHOLD = 1.3
MAX_WORKERS_PER_CORE = 256
_CLAIM_PREFIX = "\0onceward-core"  # A leading NUL makes a socket's name abstract.


class AffinityTuner:
    """Sets the CPU affinity of this thread and of the process tree under `adapter_pid`."""

    # One tuner at a time controls this thread. Another adapter of the worker inherits its core.
    _active: AffinityTuner | None = None

    def __init__(self, adapter_pid: int) -> None:
        self._adapter_pid = adapter_pid
        self._remaining_round_trips = WARM_UP_ROUND_TRIPS
        self._schedule = self._run_schedule()
        self._allowed_cores: set[int] = set()
        self._core_claim: socket.socket | None = None

    def count_round_trip(self) -> None:
        """Note one request and its response, and change the affinity at the end of a window."""
        self._remaining_round_trips -= 1
        if self._remaining_round_trips == 0:
            self._remaining_round_trips = next(self._schedule, -1)

    def unpin(self) -> None:
        """Restore the original affinity, and release the core."""
        if self._core_claim:
            self._set_affinity(self._allowed_cores)
            self._core_claim.close()
            self._core_claim = AffinityTuner._active = None

    def _run_schedule(self) -> Iterator[int]:
        """Set the affinity for each period, and yield the period's length in round trips."""
        if sys.platform != "linux" or AffinityTuner._active:
            return
        self._allowed_cores = os.sched_getaffinity(0)
        if len(self._allowed_cores) < 2:
            return
        self._pin()
        yield 4 * WINDOW_ROUND_TRIPS  # Lets a JIT compiler settle before the first measurement.
        while True:
            seconds = {True: 0.0, False: 0.0}
            for is_pinned in (True, False, False, True):
                self._pin() if is_pinned else self.unpin()
                started_at = monotonic()
                yield WINDOW_ROUND_TRIPS
                seconds[is_pinned] += monotonic() - started_at
            if seconds[True] > SLOWDOWN_THRESHOLD * seconds[False]:
                self.unpin()
            yield WINDOWS_BETWEEN_MEASUREMENTS * WINDOW_ROUND_TRIPS

    def _pin(self) -> None:
        if AffinityTuner._active:
            return
        for occupant_index in range(MAX_WORKERS_PER_CORE):
            for core in sorted(self._allowed_cores):
                if claim := _try_claim(f"{_CLAIM_PREFIX}-{core}-{occupant_index}"):
                    self._core_claim, AffinityTuner._active = claim, self
                    self._set_affinity({core})
                    return

    def _set_affinity(self, cores: set[int]) -> None:
        for thread_id in (0, *_list_thread_ids(self._adapter_pid)):
            with suppress(OSError):  # The thread has ended, or belongs to another user.
                os.sched_setaffinity(thread_id, cores)


def _try_claim(name: str) -> socket.socket | None:
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(name)
    except OSError:
        claim.close()
        return None
    return claim


def _list_thread_ids(pid: int) -> Iterator[int]:
    """Yield the ID of every thread of the process `pid` and of its descendants."""
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            yield int(task.name)
            with suppress(OSError):
                for child_pid in (task / "children").read_text().split():
                    yield from _list_thread_ids(int(child_pid))
