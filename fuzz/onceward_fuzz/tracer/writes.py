"""System calls that change a file or send on a socket, and what each one applies to."""

import errno
import os
import time
from contextlib import suppress
from typing import NamedTuple

from onceward_fuzz.tracer.linux import Syscall, TrapCondition

_AT_FDCWD = -100
_MAX_TIMESTAMP_AGE_SECONDS = 3600
_CREATING_FLAGS = os.O_CREAT | os.O_TRUNC


class _Signature(NamedTuple):
    verb: str
    fd_index: int | None  # The file itself or, with `path_index`, the directory of that path.
    path_index: int | None = None
    flags_index: int | None = None


_SIGNATURES = {
    # write, pwrite64, writev, sendfile, pwritev, pwritev2; sendto, sendmsg, sendmmsg
    **dict.fromkeys((1, 18, 20, 40, 296, 328, 44, 46, 307), _Signature("write", 0)),
    **dict.fromkeys((275, 326), _Signature("write", 2)),  # splice, copy_file_range
    **dict.fromkeys((74, 75, 277), _Signature("sync", 0)),  # fsync, fdatasync, sync_file_range
    76: _Signature("truncate", None, 0),
    77: _Signature("truncate", 0),  # ftruncate
    285: _Signature("allocate", 0),  # fallocate
    2: _Signature("create", None, 0, flags_index=1),  # open
    257: _Signature("create", 0, 1, flags_index=2),  # openat
    **dict.fromkeys((83, 85), _Signature("create", None, 0)),  # mkdir, creat
    258: _Signature("create", 0, 1),  # mkdirat
    **dict.fromkeys((86, 88), _Signature("link", None, 1)),  # link, symlink
    265: _Signature("link", 2, 3),  # linkat
    266: _Signature("link", 1, 2),  # symlinkat
    82: _Signature("rename to", None, 1),
    **dict.fromkeys((264, 316), _Signature("rename to", 2, 3)),  # renameat, renameat2
    **dict.fromkeys((84, 87), _Signature("remove", None, 0)),  # rmdir, unlink
    263: _Signature("remove", 0, 1),  # unlinkat
    **dict.fromkeys((132, 235), _Signature("touch", None, 0)),  # utime, utimes
    **dict.fromkeys((261, 280), _Signature("touch", 0, 1)),  # futimesat, utimensat
}
TRAPPED_SYSCALLS: dict[int, TrapCondition] = {
    number: None if signature.flags_index is None else (signature.flags_index, _CREATING_FLAGS)
    for number, signature in _SIGNATURES.items()
}
# io_uring_setup and openat2 would bypass the filter. Their users fall back to the older calls.
REFUSED_SYSCALLS = dict.fromkeys((425, 437), errno.ENOSYS)


class Write(NamedTuple):
    """An operation called `verb` on the absolute `path`, which is `socket:[INODE]` for a socket."""

    verb: str
    path: str


def decode_write(call: Syscall) -> Write | None:
    """Return what `call`, one of `TRAPPED_SYSCALLS`, changes, or None if it only opens a file."""
    verb, fd_index, path_index, flags_index = _SIGNATURES[call.number]
    fd = _AT_FDCWD if fd_index is None else call.get_int(fd_index)
    if path_index is None or not call.arguments[path_index]:  # futimens passes a NULL path.
        return Write(verb, os.readlink(f"/proc/{call.thread_id}/fd/{fd}"))
    path = resolve_path(call.thread_id, call.read_string(call.arguments[path_index]), fd)
    if flags_index is not None and os.path.exists(path):
        return Write("truncate", path) if call.arguments[flags_index] & os.O_TRUNC else None
    return Write(verb, path)


def replace_real_timestamps(path: str, wall_ns: int) -> None:
    """Set to `wall_ns` the times of `path` and its directory, if the kernel has just set them."""
    for each in (path, os.path.dirname(path)):
        with suppress(OSError):  # It has been removed.
            if abs(os.lstat(each).st_mtime - time.time()) < _MAX_TIMESTAMP_AGE_SECONDS:
                os.utime(each, ns=(wall_ns, wall_ns), follow_symlinks=False)


def resolve_path(thread_id: int, path: str, directory_fd: int = _AT_FDCWD) -> str:
    """Return the absolute form of the `path` that `thread_id` gave relative to `directory_fd`."""
    if not os.path.isabs(path):
        link = "cwd" if directory_fd == _AT_FDCWD else f"fd/{directory_fd}"
        path = os.path.join(os.readlink(f"/proc/{thread_id}/{link}"), path)
    directory, name = os.path.split(os.path.normpath(path))
    return os.path.join(os.path.realpath(directory), name)
