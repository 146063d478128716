"""The kernel's interfaces on x86-64 Linux: ptrace, seccomp, and another process's memory and files.

The maintained bindings cover neither `PTRACE_SEIZE` nor seccomp stops, so this module uses ctypes.
A call that fails raises OSError. For a thread that has just been killed, that is
ProcessLookupError or FileNotFoundError.
"""

import ctypes
import errno
import os
import signal
import struct
from collections.abc import Mapping
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
_libc.syscall.argtypes = [ctypes.c_long] * 7

_SYS_PTRACE, _SYS_PRCTL, _SYS_PIDFD_OPEN, _SYS_PIDFD_GETFD = 101, 157, 434, 438
_SYS_PROCESS_VM_READV, _SYS_PROCESS_VM_WRITEV, _SYS_SCHED_SETATTR = 310, 311, 314
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 1, 22, 38, 2
PAGE_BYTES = 4096
_MAX_PATH_BYTES = 4096

# TRACESYSGOOD, TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC, TRACESECCOMP and EXITKILL.
SEIZE_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
# With `__WCLONE`, waitpid reports every tracee, and none of this process's other children.
WAIT_FOR_TRACEES = -0x80000000


class Request(IntEnum):
    """A `PTRACE_*` request."""

    POKETEXT = 4
    CONT = 7
    GETREGS = 12
    SETREGS = 13
    SYSCALL = 24
    GETEVENTMSG = 0x4201
    SEIZE = 0x4206
    INTERRUPT = 0x4207
    LISTEN = 0x4208


class Event(IntEnum):
    """A `PTRACE_EVENT_*` stop."""

    FORK = 1
    VFORK = 2
    CLONE = 3
    EXEC = 4
    SECCOMP = 7
    STOP = 128


def call_kernel(number: int, *arguments: int) -> int:
    """Make the system call `number` with `arguments`, and return its result."""
    result: int = _libc.syscall(number, *arguments, *(0,) * (6 - len(arguments)))
    if result == -1:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return result


def call_ptrace(request: Request, thread_id: int, data: int = 0, address: int = 0) -> None:
    """Apply `request` with `data` and `address` to the tracee `thread_id`."""
    call_kernel(_SYS_PTRACE, request, thread_id, address, data)


def get_event_message(thread_id: int) -> int:
    """Return the thread ID that accompanies the fork, clone or exec stop of `thread_id`."""
    message = ctypes.c_ulong()
    call_ptrace(Request.GETEVENTMSG, thread_id, ctypes.addressof(message))
    return message.value


def terminate_with_parent() -> None:
    """Make the kernel send SIGTERM to this process when its parent ends."""
    call_kernel(_SYS_PRCTL, _PR_SET_PDEATHSIG, signal.SIGTERM)


def set_time_slice(duration_ns: int) -> None:
    """Ask for time slices of `duration_ns` for this thread and its children, or 0 for the default.

    A short slice gives no more CPU time, but a thread that wakes gets its turn sooner. Kernels
    before 6.12 ignore the request.
    """
    policy, niceness = os.sched_getscheduler(0), os.getpriority(os.PRIO_PROCESS, 0)
    fields = struct.pack("IIQiIQQQ", 48, policy, 0, niceness, 0, duration_ns, 0, 0)
    attributes = ctypes.create_string_buffer(fields, len(fields))
    with suppress(OSError):  # It is only a matter of speed.
        call_kernel(_SYS_SCHED_SETATTR, 0, ctypes.addressof(attributes))


def read_proc_fields(path: str) -> dict[str, str]:
    """Parse the `name: value` lines of the file `path` under /proc."""
    lines = Path(path).read_text(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def duplicate_fd(process_id: int, fd: int) -> int:
    """Return a new descriptor in this process for the file that `process_id` has open as `fd`."""
    pidfd = call_kernel(_SYS_PIDFD_OPEN, process_id)
    try:
        return call_kernel(_SYS_PIDFD_GETFD, pidfd, fd)
    finally:
        os.close(pidfd)


class Syscall:
    """The system call at which the thread `thread_id` of `process_id` is stopped."""

    # Indexes into `struct user_regs_struct`.
    _RESULT, _NUMBER, _INSTRUCTION_POINTER, _STACK_POINTER = 10, 15, 16, 19
    _ARGUMENTS = (14, 13, 12, 7, 9, 8)
    _RegisterArray = ctypes.c_long * 27

    def __init__(self, thread_id: int, process_id: int) -> None:
        self.thread_id, self.process_id = thread_id, process_id
        registers = self._registers = self._RegisterArray()
        call_ptrace(Request.GETREGS, thread_id, ctypes.addressof(registers))
        self.number: int = registers[self._NUMBER]
        self.result: int = registers[self._RESULT]
        self.arguments: list[int] = [registers[index] for index in self._ARGUMENTS]

    @property
    def instruction_pointer(self) -> int:
        """The address of the thread's next instruction."""
        return int(self._registers[self._INSTRUCTION_POINTER])

    @property
    def stack_pointer(self) -> int:
        """The address of the top of the thread's stack."""
        return int(self._registers[self._STACK_POINTER])

    def get_int(self, index: int) -> int:
        """Return the argument at `index` as a C int, whose register has arbitrary upper bits."""
        return ctypes.c_int(self.arguments[index]).value

    def replace(self, number: int, arguments: list[int], result: int | None = None) -> None:
        """Set the call's `number` and `arguments` and, at its exit, its `result`."""
        self._registers[self._NUMBER] = number
        for index, value in zip(self._ARGUMENTS, arguments, strict=True):
            self._registers[index] = value
        if result is not None:
            self._registers[self._RESULT] = result
        call_ptrace(Request.SETREGS, self.thread_id, ctypes.addressof(self._registers))

    def skip(self, result: int) -> None:
        """Make the call return `result`, which is a negated errno for a failure, with no effect."""
        self.replace(-1, self.arguments, result)

    def read_bytes(self, address: int, size: int) -> bytes:
        """Return `size` bytes of the thread's memory at `address`."""
        buffer = ctypes.create_string_buffer(size)
        self._copy_memory(_SYS_PROCESS_VM_READV, address, buffer)
        return buffer.raw

    def write_bytes(self, address: int, data: bytes) -> None:
        """Store `data` in the thread's memory at `address`, unless that is NULL."""
        if address:
            buffer = ctypes.create_string_buffer(data, len(data))
            self._copy_memory(_SYS_PROCESS_VM_WRITEV, address, buffer)

    def read_longs(self, address: int, count: int) -> tuple[int, ...]:
        """Return `count` 64-bit integers at `address`."""
        return struct.unpack(f"{count}q", self.read_bytes(address, 8 * count))

    def write_longs(self, address: int, *values: int) -> None:
        """Store `values` as 64-bit integers at `address`, unless that is NULL."""
        self.write_bytes(address, struct.pack(f"{len(values)}q", *values))

    def read_string(self, address: int) -> str:
        """Return the NUL-terminated path at `address`."""
        data = b""
        while b"\0" not in data and len(data) < _MAX_PATH_BYTES:
            position = address + len(data)  # The next page may not be mapped.
            data += self.read_bytes(position, PAGE_BYTES - position % PAGE_BYTES)
        return os.fsdecode(data.partition(b"\0")[0])

    def _copy_memory(self, number: int, address: int, buffer: ctypes.Array[ctypes.c_char]) -> None:
        size = len(buffer)
        vectors = (ctypes.c_long * 4)(ctypes.addressof(buffer), size, address, size)
        local_vector = ctypes.addressof(vectors)
        call_kernel(number, self.thread_id, local_vector, 1, local_vector + 16, 1)


# The index of an argument, and the bits of which one must be set for the call to be trapped.
type TrapCondition = tuple[int, int] | None


def build_filter(trapped: Mapping[int, TrapCondition], refused: Mapping[int, int]) -> bytes:
    """Return a seccomp program that stops at `trapped` calls, and fails `refused` with an errno."""
    load, jump_if_equal, jump_if_any_bit, return_value = 0x20, 0x15, 0x45, 0x06
    allow, trace, fail = 0x7FFF0000, 0x7FF00000, 0x00050000
    audit_arch_x86_64, x32_bit = 0xC000003E, 0x40000000
    # Each instruction is an opcode, the jumps if true and if false, and an operand. The other two
    # ABIs number their calls differently, and would bypass the tracer.
    program = [
        (load, 0, 0, 4),
        (jump_if_equal, 0, 2, audit_arch_x86_64),
        (load, 0, 0, 0),
        (jump_if_any_bit, 0, 1, x32_bit),
        (return_value, 0, 0, fail | errno.ENOSYS),
    ]
    for number, error_number in refused.items():
        program += [(jump_if_equal, 0, 1, number), (return_value, 0, 0, fail | error_number)]
    for number, condition in trapped.items():
        body = [(return_value, 0, 0, trace)]
        if condition:
            index, mask = condition
            test = [(load, 0, 0, 16 + 8 * index), (jump_if_any_bit, 0, 1, mask)]
            body = [*test, *body, (return_value, 0, 0, allow)]
        program += [(jump_if_equal, 0, len(body), number), *body]
    program.append((return_value, 0, 0, allow))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def install_filter(program: bytes) -> None:
    """Apply the seccomp `program` to this process and to all its future descendants."""
    instructions = ctypes.create_string_buffer(program, len(program))
    header = (ctypes.c_long * 2)(len(program) // 8, ctypes.addressof(instructions))
    call_kernel(_SYS_PRCTL, _PR_SET_NO_NEW_PRIVS, 1)
    call_kernel(_SYS_PRCTL, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(header))
