"""System calls that wait with a timeout.

Theory of operation
-------------------
At the call's entry, its deadline is recorded and its timeout is removed, so the kernel waits only
for the event. When virtual time passes the deadline, the tracer interrupts the thread. At the
call's exit the original arguments are restored, and an interrupted call whose deadline has passed
gets the result of a timeout.

A signal interrupts the call in the same way. If the signal has a handler, the program sees EINTR.
Otherwise the kernel restarts the call, which then keeps its first deadline.
"""

import errno
from typing import NamedTuple

from onceward_fuzz.tracer.clock import (
    CLOCK_MONOTONIC,
    CLOCK_REALTIME,
    MICROSECOND_NS,
    MILLISECOND_NS,
    VIRTUAL_CLOCK_IDS,
    Deadline,
    VirtualClock,
    read_time,
    split_time,
)
from onceward_fuzz.tracer.linux import Syscall, TrapCondition

_SELECT, _PAUSE, _NANOSLEEP, _FUTEX, _CLOCK_NANOSLEEP = 23, 34, 35, 202, 230
_MQ_TIMEDSEND, _MQ_TIMEDRECEIVE, _PSELECT6, _PPOLL = 242, 243, 270, 271
_FUTEX_WAITV, _FUTEX_WAIT = 449, 455
_TIMER_ABSTIME, _FUTEX_CLOCK_REALTIME = 1, 256
_FUTEX_OP_WAIT, _FUTEX_OP_LOCK_PI = 0, 6
_FUTEX_OPS_WITH_TIMEOUT = (_FUTEX_OP_WAIT, _FUTEX_OP_LOCK_PI, 9, 11, 13)
# The kernel's own results for an interrupted call, which it turns into a restart or into EINTR.
_ERESTARTNOINTR, _ERESTARTNOHAND = 513, 514
_INTERRUPTED_ERRORS = (errno.EINTR, 512, _ERESTARTNOINTR, _ERESTARTNOHAND, 516)


class _Signature(NamedTuple):
    timeout_index: int
    unit_ns: int = 1  # Milliseconds are passed by value, and the others in a struct.
    timeout_result: int = 0


_SIGNATURES = {
    7: _Signature(2, MILLISECOND_NS),  # poll
    232: _Signature(3, MILLISECOND_NS),  # epoll_wait
    281: _Signature(3, MILLISECOND_NS),  # epoll_pwait
    441: _Signature(3),  # epoll_pwait2
    208: _Signature(4),  # io_getevents
    128: _Signature(2, timeout_result=-errno.EAGAIN),  # rt_sigtimedwait
    220: _Signature(3, timeout_result=-errno.EAGAIN),  # semtimedop
    _SELECT: _Signature(4, MICROSECOND_NS),
    _PSELECT6: _Signature(4),
    _PPOLL: _Signature(2),
    _NANOSLEEP: _Signature(0),
    _CLOCK_NANOSLEEP: _Signature(2),
    _FUTEX: _Signature(3, timeout_result=-errno.ETIMEDOUT),
    _FUTEX_WAITV: _Signature(3, timeout_result=-errno.ETIMEDOUT),
    _FUTEX_WAIT: _Signature(4, timeout_result=-errno.ETIMEDOUT),
    _MQ_TIMEDSEND: _Signature(4, timeout_result=-errno.ETIMEDOUT),
    _MQ_TIMEDRECEIVE: _Signature(4, timeout_result=-errno.ETIMEDOUT),
}
# A call whose timeout argument is 0 either does not wait or has no timeout.
TRAPPED_SYSCALLS: dict[int, TrapCondition] = {
    number: (signature.timeout_index, 0xFFFFFFFF) for number, signature in _SIGNATURES.items()
}


class Wait(NamedTuple):
    """The system call `number` with its original `arguments`, which times out at `deadline`."""

    number: int
    arguments: list[int]
    deadline: Deadline


def begin_wait(call: Syscall, clock: VirtualClock, interrupted: Wait | None) -> Wait | None:
    """Remove the timeout of `call` and return its wait, or return None if it needs no change.

    `interrupted` is the thread's previous wait, if the kernel may be restarting that.
    """
    if interrupted and (interrupted.number, interrupted.arguments) == (call.number, call.arguments):
        deadline: Deadline | None = interrupted.deadline
    else:
        deadline = _read_deadline(call, clock)
    if deadline is None:
        return None
    signature, arguments = _SIGNATURES[call.number], list(call.arguments)
    arguments[signature.timeout_index] = -1 if signature.unit_ns == MILLISECOND_NS else 0
    is_sleep = call.number in (_NANOSLEEP, _CLOCK_NANOSLEEP)
    call.replace(_PAUSE if is_sleep else call.number, arguments)
    return Wait(call.number, call.arguments, deadline)


def end_wait(call: Syscall, clock: VirtualClock, wait: Wait) -> bool:
    """Give `call`, which is the exit of `wait`, its result. Return whether it may be restarted."""
    signature, arguments = _SIGNATURES[wait.number], wait.arguments
    remaining_ns = max(0, clock.get_remaining_ns(wait.deadline))
    result, is_interrupted = call.result, -call.result in _INTERRUPTED_ERRORS
    if is_interrupted and not remaining_ns:
        result = signature.timeout_result
    elif is_interrupted and result != -_ERESTARTNOINTR:
        result = -_ERESTARTNOHAND
    call.replace(wait.number, arguments, result)

    may_restart = is_interrupted and remaining_ns > 0
    remaining_time = split_time(remaining_ns, signature.unit_ns)
    if wait.number in (_SELECT, _PSELECT6, _PPOLL):
        call.write_longs(arguments[signature.timeout_index], *remaining_time)
    if wait.number in (_SELECT, _PSELECT6) and result == 0:
        fd_count = arguments[0] & 0xFFFFFFFF
        for fd_set_address in arguments[1:4]:
            call.write_bytes(fd_set_address, bytes((fd_count + 63) // 64 * 8))
    is_relative_sleep = wait.number == _NANOSLEEP or (
        wait.number == _CLOCK_NANOSLEEP and not arguments[1] & _TIMER_ABSTIME
    )
    if may_restart and is_relative_sleep:
        call.write_longs(arguments[signature.timeout_index + 1], *remaining_time)
    return may_restart


def _read_deadline(call: Syscall, clock: VirtualClock) -> Deadline | None:
    index, unit_ns, _ = _SIGNATURES[call.number]
    if call.number == _FUTEX and call.arguments[1] & 0x7F not in _FUTEX_OPS_WITH_TIMEOUT:
        return None
    if call.number == _CLOCK_NANOSLEEP and call.get_int(0) not in VIRTUAL_CLOCK_IDS:
        return None
    if unit_ns == MILLISECOND_NS:
        time_ns = call.get_int(index) * unit_ns
    else:
        time_ns = read_time(call, call.arguments[index], unit_ns)
    return clock.build_deadline(time_ns, _get_absolute_clock_id(call)) if time_ns > 0 else None


def _get_absolute_clock_id(call: Syscall) -> int | None:
    """Return the clock of which the timeout of `call` is a reading, or None for a duration."""
    if call.number == _CLOCK_NANOSLEEP and call.arguments[1] & _TIMER_ABSTIME:
        return call.get_int(0)
    if call.number == _FUTEX and (operation := call.arguments[1] & 0x7F) != _FUTEX_OP_WAIT:
        is_wall = operation == _FUTEX_OP_LOCK_PI or call.arguments[1] & _FUTEX_CLOCK_REALTIME
        return CLOCK_REALTIME if is_wall else CLOCK_MONOTONIC
    if call.number in (_FUTEX_WAITV, _FUTEX_WAIT):
        return call.get_int(_SIGNATURES[call.number].timeout_index + 1)
    return CLOCK_REALTIME if call.number in (_MQ_TIMEDSEND, _MQ_TIMEDRECEIVE) else None
