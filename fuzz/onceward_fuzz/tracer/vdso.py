"""A replacement for the kernel's vDSO, from which a tracee reads the virtual clocks without a stop.

Theory of operation
-------------------
Node and the JVM read a clock thousands of times in a simulated day, and a stop for each read would
be most of the cost of a check. So the tracer shares two pages with every tracee: the counters of
the clocks, and a minimal ELF library that computes `clock_gettime` and `gettimeofday` from them.

At an exec, the tracer replaces the program's first instructions by a call of `shmat` and a
breakpoint. At that breakpoint it restores them, and points `AT_SYSINFO_EHDR` in the auxiliary
vector at the library. Every C library finds the vDSO there, as does Go's runtime. A process that
may not attach the pages, such as one of another user, gets no vDSO, and makes system calls instead.
"""

import ctypes
import struct
import weakref
from collections.abc import Iterator
from itertools import batched, islice

from onceward_fuzz.tracer.linux import PAGE_BYTES, Request, Syscall, call_kernel, call_ptrace

_SHMGET, _SHMAT, _SHMCTL, _SHMDT = 29, 30, 31, 67
_IPC_PRIVATE, _IPC_RMID, _SHM_EXEC = 0, 0, 0o100000
_AT_NULL, _AT_IGNORE, _AT_SYSINFO_EHDR = 0, 1, 33
_ATTACH_CODE = int.from_bytes(bytes.fromhex("b81e000000 0f05 cc"), "little")  # shmat; int3

# The two masks have a bit for each ID in `VIRTUAL_CLOCK_IDS` and in `_WALL_CLOCK_IDS` of clock.py.
_CLOCK_GETTIME_CODE = bytes.fromhex(
    "83ff0b"  # cmp edi, 11
    "774a"  # ja system_call
    "b8f30b0000"  # mov eax, VIRTUAL_CLOCK_MASK
    "0fa3f8"  # bt eax, edi
    "7340"  # jnc system_call
    "4c8d0500f0ffff"  # lea r8, [rip - 4096]
    "4981e000f0ffff"  # and r8, -4096
    "b801000000"  # mov eax, 1
    "f0490fc100"  # lock xadd [r8 + read_count], rax
    "b921090000"  # mov ecx, WALL_CLOCK_MASK
    "0fa3f9"  # bt ecx, edi
    "498b4810"  # mov rcx, [r8 + monotonic_base_ns]
    "490f424808"  # cmovc rcx, [r8 + wall_base_ns]
    "4801c8"  # add rax, rcx
    "31d2"  # xor edx, edx
    "b900ca9a3b"  # mov ecx, 1000000000
    "48f7f1"  # div rcx
    "488906"  # mov [rsi], rax
    "48895608"  # mov [rsi + 8], rdx
    "31c0"  # xor eax, eax
    "c3"  # ret
    "b8e4000000"  # system_call: mov eax, SYS_clock_gettime
    "0f05"  # syscall
    "c3"  # ret
)
_GETTIMEOFDAY_CODE = bytes.fromhex(
    "4885ff"  # test rdi, rdi
    "7420"  # jz system_call
    "4885f6"  # test rsi, rsi
    "751b"  # jnz system_call
    "4889fe"  # mov rsi, rdi
    "31ff"  # xor edi, edi
    "e819000000"  # call clock_gettime, which follows this function
    "4892"  # xchg rax, rdx
    "b9e8030000"  # mov ecx, 1000
    "48f7f1"  # div rcx
    "48894608"  # mov [rsi + 8], rax
    "31c0"  # xor eax, eax
    "c3"  # ret
    "b860000000"  # system_call: mov eax, SYS_gettimeofday
    "0f05"  # syscall
    "c3"  # ret
)


class ClockCounters(ctypes.Structure):
    """A clock reads its base plus `read_count`, so a read takes 1 ns and a spin loop ends.

    Only tracees change `read_count`, and only the tracer changes a base.
    """

    _fields_ = tuple(
        (name, ctypes.c_long) for name in ("read_count", "wall_base_ns", "monotonic_base_ns")
    )


class SharedVdso:
    """The two shared pages. The kernel frees them once no process has them attached."""

    def __init__(self) -> None:
        self._segment_id = call_kernel(_SHMGET, _IPC_PRIVATE, 2 * PAGE_BYTES, 0o700)
        try:
            address = call_kernel(_SHMAT, self._segment_id)
        finally:
            call_kernel(_SHMCTL, self._segment_id, _IPC_RMID)  # Linux still lets others attach it.
        self.counters = ClockCounters.from_address(address)
        weakref.finalize(self.counters, call_kernel, _SHMDT, address).atexit = False
        library = _build_library()
        ctypes.memmove(address + PAGE_BYTES, library, len(library))

    def begin_attach(self, thread_id: int) -> PendingAttach:
        """Make `thread_id`, which is at an exec stop, attach the pages and then raise SIGTRAP."""
        return PendingAttach(thread_id, self._segment_id)


class PendingAttach:
    """The original state of `thread_id` while it attaches the shared memory `segment_id`."""

    def __init__(self, thread_id: int, segment_id: int) -> None:
        self._exec = Syscall(thread_id, thread_id)
        (self._first_word,) = self._exec.read_longs(self._exec.instruction_pointer, 1)
        self._write_first_word(_ATTACH_CODE)
        Syscall(thread_id, thread_id).replace(
            self._exec.number, [segment_id, 0, _SHM_EXEC, 0, 0, 0]
        )

    def finish(self) -> None:
        """At the SIGTRAP, restore the thread and give it the library, if it could attach that."""
        call = self._exec
        address = Syscall(call.thread_id, call.process_id).result
        self._write_first_word(self._first_word)
        call.skip(0)
        entry = (_AT_SYSINFO_EHDR, address + PAGE_BYTES) if address > 0 else (_AT_IGNORE, 0)
        call.write_longs(_find_vdso_entry(call), *entry)

    def _write_first_word(self, word: int) -> None:
        call_ptrace(Request.POKETEXT, self._exec.thread_id, word, self._exec.instruction_pointer)


def _find_vdso_entry(call: Syscall) -> int:
    """Return the address of `AT_SYSINFO_EHDR` on the stack of a new program, or 0 for none."""
    # The stack holds argc, argv and NULL, envp and NULL, and then the auxiliary vector.
    words = _iter_words(call, call.stack_pointer)
    _, argument_count = next(words)
    for _, pointer in islice(words, argument_count + 1, None):
        if not pointer:
            break
    entries = (entry for entry, _ in batched(words, 2, strict=True))
    address, entry_type = next(each for each in entries if each[1] in (_AT_SYSINFO_EHDR, _AT_NULL))
    return address if entry_type == _AT_SYSINFO_EHDR else 0


def _iter_words(call: Syscall, address: int) -> Iterator[tuple[int, int]]:
    """Yield the address and the value of each 64-bit word from `address` on."""
    while True:
        for value in call.read_longs(address, (PAGE_BYTES - address % PAGE_BYTES) // 8):
            yield address, value
            address += 8


def _build_library() -> bytes:
    """Return an ELF shared object that exports the two functions, at the kernel's version."""
    dynamic_at, hash_at, symbols_at, names_at, code_at, size = 256, 448, 512, 640, 832, 1024
    version_indexes_at, version_at = 736, 768
    names = b"\0linux-vdso.so.1\0LINUX_2.6\0__vdso_gettimeofday\0__vdso_clock_gettime\0"
    addresses = {
        b"__vdso_gettimeofday": code_at,
        b"__vdso_clock_gettime": code_at + len(_GETTIMEOFDAY_CODE),
    }
    # ELF64, little-endian, ET_DYN and EM_X86_64, with two program headers and no sections.
    header = struct.pack("16sHHI3QI6H", b"\x7fELF\2\1\1", 3, 62, 1, 0, 64, 0, 0, 64, 56, 2, 0, 0, 0)
    header += struct.pack("II6Q", 1, 5, 0, 0, 0, size, size, PAGE_BYTES)  # PT_LOAD
    header += struct.pack("II6Q", 2, 4, *[dynamic_at] * 3, 160, 160, 8)  # PT_DYNAMIC
    # DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and DT_SONAME.
    tags = {4: hash_at, 5: names_at, 6: symbols_at, 10: len(names), 11: 24, 14: 1}
    # DT_VERSYM, DT_VERDEF and DT_VERDEFNUM. Go's runtime crashes without a version.
    tags |= {0x6FFFFFF0: version_indexes_at, 0x6FFFFFFC: version_at, 0x6FFFFFFD: 1}
    parts = {
        0: header,
        dynamic_at: b"".join(struct.pack("QQ", *tag) for tag in tags.items()),
        hash_at: struct.pack("6I", 1, 3, 1, 0, 2, 0),  # One bucket, whose chain has both symbols.
        symbols_at + 24: b"".join(  # Global functions, after the null symbol.
            struct.pack("IBBHQQ", names.index(name), 0x12, 0, 1, address, 0)
            for name, address in addresses.items()
        ),
        names_at: names,
        version_indexes_at: struct.pack("3H", 0, 2, 2),
        # Version 2, with the ELF hash of its name.
        version_at: struct.pack("4H5I", 1, 0, 2, 1, 0x3AE75F6, 20, 0, names.index(b"LINUX"), 0),
        code_at: _GETTIMEOFDAY_CODE + _CLOCK_GETTIME_CODE,
    }
    library = bytearray(size)
    for offset, part in parts.items():
        library[offset : offset + len(part)] = part
    return bytes(library)
