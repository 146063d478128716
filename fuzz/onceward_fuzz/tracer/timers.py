"""Timers that outlive their system call: `alarm`, `setitimer`, POSIX timers and `timerfd`.

The kernel creates the timer objects, but never arms them. This module keeps their settings. When
one expires, it sends the signal or makes the descriptor readable, as the kernel would have.
"""

import ctypes
import fcntl
import os
import re
import signal
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from onceward_fuzz.tracer.clock import (
    MICROSECOND_NS,
    SECOND_NS,
    VIRTUAL_CLOCK_IDS,
    Deadline,
    VirtualClock,
    read_time,
    split_time,
)
from onceward_fuzz.tracer.linux import Syscall, call_kernel, duplicate_fd, read_proc_fields

_GETITIMER, _ALARM, _SETITIMER = 36, 37, 38
_TIMER_SETTIME, _TIMER_GETTIME, _TIMER_DELETE = 223, 224, 226
_TIMERFD_CREATE, _TIMERFD_SETTIME, _TIMERFD_GETTIME = 283, 286, 287
_ITIMER_SYSCALLS = (_GETITIMER, _ALARM, _SETITIMER)
_POSIX_SYSCALLS = (_TIMER_SETTIME, _TIMER_GETTIME, _TIMER_DELETE)
TRAPPED_SYSCALLS = frozenset(
    {*_ITIMER_SYSCALLS, *_POSIX_SYSCALLS, _TIMERFD_CREATE, _TIMERFD_SETTIME, _TIMERFD_GETTIME}
)
_RT_SIGQUEUEINFO, _RT_TGSIGQUEUEINFO, _SI_TIMER = 129, 297, -2
_ABSOLUTE_FLAG = 1
_TFD_IOC_SET_TICKS = 0x40085400
_POSIX_TIMER_ENTRY = (
    r"ID: {}\nsignal: (?P<signal>\d+)/(?P<value>\w+)\n"
    r"notify: (?P<method>\w+)/(?P<scope>pid|tid)\.(?P<target>\d+)\nClockID: (?P<clock>-?\d+)"
)


class _TimerKey(NamedTuple):
    process_id: int
    kind: Literal["itimer", "posix", "timerfd"]
    id: int = 0


@dataclass(slots=True)
class _Timer:
    deadline: Deadline
    interval_ns: int
    notify: Callable[[int], None]  # Takes the number of expirations.


class TimerTable:
    """The armed timers of all traced processes, on `clock`."""

    def __init__(self, clock: VirtualClock) -> None:
        self._clock = clock
        self._timers: dict[_TimerKey, _Timer] = {}

    def get_deadlines(self) -> list[Deadline]:
        """Return the next expiration of each timer."""
        return [timer.deadline for timer in self._timers.values()]

    def fire_expired(self) -> None:
        """Notify the owner of each timer whose deadline has passed."""
        for key, timer in list(self._timers.items()):
            if (late_ns := -self._clock.get_remaining_ns(timer.deadline)) < 0:
                continue
            count = 1 + late_ns // timer.interval_ns if timer.interval_ns else 1
            at_ns = timer.deadline.at_ns + count * timer.interval_ns
            timer.deadline = timer.deadline._replace(at_ns=at_ns)
            try:
                timer.notify(count)
            except OSError, KeyError:  # The process has ended, or has closed the descriptor.
                timer.interval_ns = 0
            if not timer.interval_ns:
                del self._timers[key]

    def remove_timers(self, process_id: int, only_posix: bool = False) -> None:
        """Forget the timers of `process_id`: all at its exit, and `only_posix` at an exec."""
        for key in list(self._timers):
            if key.process_id == process_id and (key.kind == "posix" or not only_posix):
                del self._timers[key]

    def handle_call(self, call: Syscall) -> None:
        """Emulate `call`, one of `TRAPPED_SYSCALLS`, unless its timer counts CPU time."""
        if call.number in _ITIMER_SYSCALLS:
            self._handle_itimer_call(call)
        elif call.number in _POSIX_SYSCALLS:
            self._handle_posix_call(call)
        elif call.number == _TIMERFD_CREATE:  # It may reuse the number of a closed descriptor.
            for key in list(self._timers):
                if key.kind == "timerfd" and _get_timerfd_clock_id(key) is None:
                    del self._timers[key]
        else:
            self._handle_timerfd_call(call)

    def _handle_itimer_call(self, call: Syscall) -> None:
        key, arguments = _TimerKey(call.process_id, "itimer"), call.arguments

        def send_alarm(_count: int) -> None:
            os.kill(key.process_id, signal.SIGALRM)

        if call.number == _ALARM:
            _, remaining_ns = self._get_setting(key)
            self._arm(key, (0, (arguments[0] & 0xFFFFFFFF) * SECOND_NS), None, send_alarm)
            call.skip(remaining_ns and max(1, round(remaining_ns / SECOND_NS)))
        elif call.get_int(0) != signal.ITIMER_REAL:
            return
        elif call.number == _GETITIMER:
            self._answer(call, key, arguments[1], MICROSECOND_NS)
        else:
            setting = _read_setting(call, arguments[1], MICROSECOND_NS) if arguments[1] else (0, 0)
            self._answer(call, key, arguments[2], MICROSECOND_NS)
            self._arm(key, setting, None, send_alarm)

    def _handle_posix_call(self, call: Syscall) -> None:
        key = _TimerKey(call.process_id, "posix", call.get_int(0))
        entries = Path(f"/proc/{key.process_id}/timers").read_text()
        entry = re.search(_POSIX_TIMER_ENTRY.format(key.id), entries)
        if call.number == _TIMER_DELETE:
            self._timers.pop(key, None)
        elif entry and (clock_id := int(entry["clock"])) in VIRTUAL_CLOCK_IDS:
            if call.number == _TIMER_GETTIME:
                self._answer(call, key, call.arguments[1])
            else:
                self._set_timer(call, key, clock_id, partial(_send_timer_signal, key, entry))

    def _handle_timerfd_call(self, call: Syscall) -> None:
        key = _TimerKey(call.process_id, "timerfd", call.get_int(0))
        if (clock_id := _get_timerfd_clock_id(key)) is None:
            return
        if call.number == _TIMERFD_GETTIME:
            self._answer(call, key, call.arguments[1])
            return
        with _open_timerfd(key) as fd:
            os.timerfd_settime_ns(fd, initial=0)  # Discards the expirations that were not read.
        self._set_timer(call, key, clock_id, partial(_add_timerfd_ticks, key))

    def _set_timer(
        self, call: Syscall, key: _TimerKey, clock_id: int, notify: Callable[[int], None]
    ) -> None:
        """Emulate `timer_settime` or `timerfd_settime`, which have the same parameters."""
        _, flags, new_address, old_address, *_ = call.arguments
        setting = _read_setting(call, new_address)
        self._answer(call, key, old_address)
        self._arm(key, setting, clock_id if flags & _ABSOLUTE_FLAG else None, notify)

    def _arm(
        self,
        key: _TimerKey,
        setting: tuple[int, int],
        absolute_clock_id: int | None,
        notify: Callable[[int], None],
    ) -> None:
        interval_ns, value_ns = setting
        self._timers.pop(key, None)
        if value_ns:
            deadline = self._clock.build_deadline(value_ns, absolute_clock_id)
            self._timers[key] = _Timer(deadline, interval_ns, notify)

    def _get_setting(self, key: _TimerKey) -> tuple[int, int]:
        if timer := self._timers.get(key):
            return timer.interval_ns, max(1, self._clock.get_remaining_ns(timer.deadline))
        return 0, 0

    def _answer(self, call: Syscall, key: _TimerKey, address: int, unit_ns: int = 1) -> None:
        """Make `call` succeed, and store the present setting of `key` at `address`."""
        interval_ns, remaining_ns = self._get_setting(key)
        call.write_longs(
            address, *split_time(interval_ns, unit_ns), *split_time(remaining_ns, unit_ns)
        )
        call.skip(0)


def _read_setting(call: Syscall, address: int, unit_ns: int = 1) -> tuple[int, int]:
    """Return the interval and the first expiration in the itimerspec or itimerval at `address`."""
    return read_time(call, address, unit_ns), read_time(call, address + 16, unit_ns)


def _send_timer_signal(key: _TimerKey, entry: re.Match[str], count: int) -> None:
    if entry["method"] == "none":
        return
    number, overrun_count = int(entry["signal"]), min(count - 1, 2**31 - 1)
    fields = number, 0, _SI_TIMER, key.id, overrun_count, int(entry["value"], 16)
    siginfo = ctypes.create_string_buffer(struct.pack("iii4xiiQ", *fields), 128)
    address = ctypes.addressof(siginfo)
    if entry["scope"] == "tid":
        call_kernel(_RT_TGSIGQUEUEINFO, key.process_id, int(entry["target"]), number, address)
    else:
        call_kernel(_RT_SIGQUEUEINFO, key.process_id, number, address)


def _read_fdinfo(key: _TimerKey) -> dict[str, str]:
    return read_proc_fields(f"/proc/{key.process_id}/fdinfo/{key.id}")


def _get_timerfd_clock_id(key: _TimerKey) -> int | None:
    with suppress(OSError, KeyError):
        return int(_read_fdinfo(key)["clockid"])
    return None


@contextmanager
def _open_timerfd(key: _TimerKey) -> Iterator[int]:
    fd = duplicate_fd(key.process_id, key.id)
    try:
        yield fd
    finally:
        os.close(fd)


def _add_timerfd_ticks(key: _TimerKey, count: int) -> None:
    tick_count = int(_read_fdinfo(key)["ticks"]) + count
    with _open_timerfd(key) as fd:
        fcntl.ioctl(fd, _TFD_IOC_SET_TICKS, struct.pack("Q", tick_count))
