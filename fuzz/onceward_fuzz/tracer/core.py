"""The tracer's event loop.

Theory of operation
-------------------
Each child installs a seccomp filter that stops it at clock reads, timed waits, timers, writes and
connections, and runs everything else at full speed. This process is the ptrace tracer of the child
and of all its descendants, and the kernel kills them when this process ends, however it ends.

The tracer has no thread of its own: tracees get past a stop only while the caller is inside one of
its methods. The caller alternates between `wait_until_idle`, after which nothing can happen without
a timeout or a release, and `fire_timeouts` or `release`. A process has one tracer at a time.
"""

import errno
import os
import resource
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from onceward_fuzz.tracer import clock as clocks
from onceward_fuzz.tracer import linux, network, timers, waits, writes
from onceward_fuzz.tracer.clock import VirtualClock
from onceward_fuzz.tracer.linux import Event, Request, Syscall, call_ptrace
from onceward_fuzz.tracer.ports import PortClaims
from onceward_fuzz.tracer.spawning import spawn_traced
from onceward_fuzz.tracer.threads import ProcessTree, Thread, read_sleep_statistics
from onceward_fuzz.tracer.writes import Write

MAX_THREAD_COUNT = 1000
_MAX_STOPS_PER_POLL = 200
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.00005, 0.002
# A thread may spin until another's short timeout. So while threads stay busy, virtual time advances
# at a twentieth of real time.
_BUSY_PERIOD_SECONDS, _BUSY_STEP_NS = 0.1, 5 * clocks.MILLISECOND_NS
# Each stop is two context switches, which on a loaded machine would each wait for a whole slice.
_TIME_SLICE_NS = 100 * clocks.MICROSECOND_NS
# The virtual time that each stop takes. A polling loop therefore reaches its deadline, and a sleep
# ends just after its own, as a real one does.
_STOP_DURATION_NS = clocks.MICROSECOND_NS
_SOCKET_SYSCALLS = (network.BIND, network.CONNECT)
_SYSCALL_EXIT_SIGNAL = signal.SIGTRAP | 0x80


class ThreadLimitError(Exception):
    """The tracees have more than `MAX_THREAD_COUNT` processes and threads."""


@dataclass(eq=False, slots=True)
class HeldWrite:
    """A `thread` that is stopped before `write`, or just after it if `is_done`."""

    thread: Thread
    call: Syscall
    write: Write
    is_done: bool = False


class Tracer:
    """Runs process trees on `clock`, or on the real clocks if that is None.

    A thread is held before each write that `should_hold` selects. Unless `allows_network`, a
    tracee can connect only to a socket of a tracee. Files under `timestamped_directory` get their
    modification times from `clock`.
    """

    def __init__(
        self,
        clock: VirtualClock | None,
        should_hold: Callable[[ProcessTree, Write], bool] = lambda _tree, _write: False,
        allows_network: bool = False,
        timestamped_directory: Path | None = None,
    ) -> None:
        self.threads: dict[int, Thread] = {}  # In the order of their creation.
        self.held_writes: dict[Thread, HeldWrite] = {}
        self.refused_addresses: set[str] = set()
        self.server_connections: set[str] = set()  # The `Write.path` of each client's socket.
        self._is_clock_virtual, self._clock = clock is not None, clock or VirtualClock(0)
        self._should_hold, self._allows_network = should_hold, allows_network
        self._timestamped_prefix = timestamped_directory and f"{timestamped_directory}/"
        self._port_claims = PortClaims()
        self._timers = timers.TimerTable(self._clock)
        self._writes_in_progress: dict[Thread, HeldWrite] = {}
        # Wait statuses, by thread ID, that arrived before the parent's fork event.
        self._unclaimed_statuses: dict[int, int] = {}
        self._poll_seconds = _MIN_POLL_SECONDS
        trapped, refused = dict(writes.TRAPPED_SYSCALLS), dict(writes.REFUSED_SYSCALLS)
        if clock:
            unconditional = (*clocks.READ_SYSCALLS, *timers.TRAPPED_SYSCALLS, *_SOCKET_SYSCALLS)
            trapped |= waits.TRAPPED_SYSCALLS | dict.fromkeys(unconditional)
            refused |= clocks.REFUSED_SYSCALLS
        self._filter = linux.build_filter(trapped, refused)
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        fd_limit = max(soft_limit, min(hard_limit, 4 * MAX_THREAD_COUNT))  # Three for each thread.
        resource.setrlimit(resource.RLIMIT_NOFILE, (fd_limit, hard_limit))
        linux.set_time_slice(_TIME_SLICE_NS)
        self._previous_signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})

    def spawn(
        self, command: Sequence[str], environment: Mapping[str, str], stdio_fds: Sequence[int]
    ) -> ProcessTree:
        """Start `command` with `environment`, and with `stdio_fds` as its descriptors 0 to 2."""
        process_id = spawn_traced(command, environment, stdio_fds, self._filter)
        tree = ProcessTree(process_id)
        self.threads[process_id] = Thread(process_id, process_id, tree)
        return tree

    def read_real_seconds(self) -> float:
        """Return the real monotonic time, less the time that tracees have waited for a port."""
        return monotonic() - self._port_claims.waited_seconds

    def get_process_ids(self, tree: ProcessTree) -> set[int]:
        """Return the IDs of the live processes of `tree`."""
        return {thread.process_id for thread in self.threads.values() if thread.tree is tree}

    def is_listening(self, tree: ProcessTree, address: network.Address, socket_type: int) -> bool:
        """Return whether a process of `tree` has a socket of `socket_type` at `address`."""
        process_ids = self.get_process_ids(tree)
        return any(network.is_listening(each, address, socket_type) for each in process_ids)

    def kill(self, trees: Sequence[ProcessTree]) -> None:
        """Send SIGKILL to every process of `trees`, and wait until they have ended."""
        while process_ids := {each for tree in trees for each in self.get_process_ids(tree)}:
            for process_id in process_ids:
                with suppress(ProcessLookupError):
                    os.kill(process_id, signal.SIGKILL)
            with suppress(ThreadLimitError):
                if not self.handle_stops():
                    self.wait_for_stop()
        # A process that was killed inside fork() never reports its child.
        with suppress(ChildProcessError):
            while not self.threads:
                for thread_id, status in self._unclaimed_statuses.items():
                    if os.WIFSTOPPED(status):
                        os.kill(thread_id, signal.SIGKILL)
                self._unclaimed_statuses = dict([os.waitpid(-1, linux.WAIT_FOR_TRACEES)])

    def close(self) -> None:
        """Kill every tracee."""
        self.kill(list({thread.tree for thread in self.threads.values()}))
        self._port_claims.release_all()
        linux.set_time_slice(0)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._previous_signal_mask)

    def wait_until_idle(self, timeout_seconds: float) -> bool:
        """Run the tracees until all are asleep or held. Return False after `timeout_seconds`."""
        started_at = last_step_at = monotonic()
        while True:
            if not self.handle_stops():
                if self.read_idle_statistics() is not None:
                    return True
                self.wait_for_stop()
            if (now := monotonic()) - last_step_at > _BUSY_PERIOD_SECONDS:
                last_step_at = now
                self._clock.elapse(_BUSY_STEP_NS)
                self.fire_timeouts()
            if now - started_at > timeout_seconds:
                return False

    def read_idle_statistics(self) -> list[bytes] | None:
        """Return None if a tracee is running, and otherwise a value that changes once one runs."""
        statistics = read_sleep_statistics(self.threads.values())
        if statistics is None or self.handle_stops() or self.fire_timeouts():
            return None
        return statistics

    def handle_stops(self) -> bool:
        """Handle the stops and exits that have occurred, and return whether there were any."""
        for count in range(_MAX_STOPS_PER_POLL):
            try:
                thread_id, status = os.waitpid(-1, linux.WAIT_FOR_TRACEES | os.WNOHANG)
            except ChildProcessError:
                thread_id = 0
            if not thread_id:
                return count > 0
            self._poll_seconds = _MIN_POLL_SECONDS
            self._handle_status(thread_id, status)
        return True

    def wait_for_stop(self) -> None:
        """Block until a tracee stops, but only briefly, because none reports that it sleeps."""
        signal.sigtimedwait({signal.SIGCHLD}, self._poll_seconds)
        self._poll_seconds = min(2 * self._poll_seconds, _MAX_POLL_SECONDS)

    def get_next_timeout_ns(self, ignored_tree: ProcessTree | None = None) -> int | None:
        """Return the virtual time until a timer, or a wait outside `ignored_tree`, expires."""
        threads = (thread for thread in self.threads.values() if thread.tree is not ignored_tree)
        deadlines = [thread.wait.deadline for thread in threads if thread.wait]
        deadlines += self._timers.get_deadlines()
        return min(map(self._clock.get_remaining_ns, deadlines), default=None)

    def fire_timeouts(self) -> bool:
        """End the waits and fire the timers that have expired. Return whether there were any."""
        timeout_ns = self.get_next_timeout_ns()
        if timeout_ns is None or timeout_ns > 0:
            return False
        self._timers.fire_expired()
        for thread in self.threads.values():
            self._interrupt_if_expired(thread)
        return True

    def release(self, held: HeldWrite, hold_after: bool = False, error_number: int = 0) -> None:
        """Let `held` continue, or fail it with `error_number`. `hold_after` holds it once done."""
        if self.held_writes.pop(held.thread, None) is None:
            return  # It has been killed.
        held.thread.is_stopped = False
        with suppress(ProcessLookupError):
            if error_number:
                held.call.skip(-error_number)
            elif held.write.verb == "sync" and not held.is_done:
                held.call.skip(0)
            if hold_after:
                self._writes_in_progress[held.thread] = held
            self._resume(held.thread)

    def _resume(self, thread: Thread, signal_number: int = 0) -> None:
        needs_exit = thread.wait or thread.timestamped_path or thread in self._writes_in_progress
        call_ptrace(Request.SYSCALL if needs_exit else Request.CONT, thread.id, signal_number)

    def _interrupt_if_expired(self, thread: Thread) -> None:
        is_waiting = thread.wait and not thread.is_wait_expired
        if is_waiting and thread.wait and self._clock.get_remaining_ns(thread.wait.deadline) <= 0:
            thread.is_wait_expired = True
            with suppress(ProcessLookupError):
                call_ptrace(Request.INTERRUPT, thread.id)

    def _handle_status(self, thread_id: int, status: int) -> None:
        thread = self.threads.get(thread_id)
        if thread is None:
            self._unclaimed_statuses[thread_id] = status
        elif os.WIFSTOPPED(status):
            with suppress(ProcessLookupError):  # It was killed while stopped, and its exit follows.
                self._handle_stop(thread, status >> 16, os.WSTOPSIG(status))
        else:
            self._remove_thread(thread)
            self._timers.remove_timers(thread_id)
            if thread_id == thread.tree.root_id:
                thread.tree.exit_status = os.waitstatus_to_exitcode(status)

    def _remove_thread(self, thread: Thread) -> None:
        del self.threads[thread.id]
        self.held_writes.pop(thread, None)
        self._writes_in_progress.pop(thread, None)
        thread.close()

    def _handle_stop(self, thread: Thread, event: int, signal_number: int) -> None:
        signal_to_deliver = 0
        thread.is_stopped = False
        self._clock.elapse(_STOP_DURATION_NS)
        if event == Event.SECCOMP:
            # For a bad pointer, descriptor or time, the kernel gives the program the right error.
            with suppress(OSError):
                self._handle_syscall_entry(thread, Syscall(thread.id, thread.process_id))
        elif signal_number == _SYSCALL_EXIT_SIGNAL:
            with suppress(OSError):
                self._handle_syscall_exit(thread, Syscall(thread.id, thread.process_id))
        elif event in (Event.FORK, Event.VFORK, Event.CLONE):
            self._add_child(thread, linux.get_event_message(thread.id))
        elif event == Event.EXEC:
            thread = self._handle_exec(thread)
        elif event == Event.STOP and signal_number != signal.SIGTRAP:  # Job control stops it.
            thread.is_stopped = True
            call_ptrace(Request.LISTEN, thread.id)
        elif not event and thread.pending_attach and signal_number == signal.SIGTRAP:
            with suppress(OSError):
                thread.pending_attach.finish()
            thread.pending_attach = None
        elif not event:
            signal_to_deliver = signal_number
            if thread.interrupted_wait and thread.has_handler(signal_number):
                thread.interrupted_wait = None
        if not thread.is_stopped:
            self._resume(thread, signal_to_deliver)
            self._interrupt_if_expired(thread)

    def _add_child(self, parent: Thread, child_id: int) -> None:
        is_thread = os.path.exists(f"/proc/{parent.process_id}/task/{child_id}")
        process_id = parent.process_id if is_thread else child_id
        self.threads[child_id] = Thread(child_id, process_id, parent.tree)
        if child_id in self._unclaimed_statuses:
            self._handle_status(child_id, self._unclaimed_statuses.pop(child_id))
        if len(self.threads) > MAX_THREAD_COUNT:
            raise ThreadLimitError

    def _handle_exec(self, main_thread: Thread) -> Thread:
        # Whichever thread called exec takes over the ID of the main thread.
        for thread_id in {main_thread.id, linux.get_event_message(main_thread.id)}:
            if thread_id in self.threads:
                self._remove_thread(self.threads[thread_id])
        thread = Thread(main_thread.id, main_thread.id, main_thread.tree)
        self.threads[thread.id] = thread
        self._timers.remove_timers(thread.id, only_posix=True)
        if self._is_clock_virtual:
            with suppress(OSError):  # A 32-bit program has other registers, and cannot run anyway.
                thread.pending_attach = self._clock.vdso.begin_attach(thread.id)
        return thread

    def _handle_syscall_entry(self, thread: Thread, call: Syscall) -> None:
        interrupted_wait, thread.interrupted_wait = thread.interrupted_wait, None
        if call.number in clocks.READ_SYSCALLS:
            self._clock.answer_read(call)
        elif call.number in waits.TRAPPED_SYSCALLS:
            thread.wait = waits.begin_wait(call, self._clock, interrupted_wait)
        elif call.number in timers.TRAPPED_SYSCALLS:
            self._timers.handle_call(call)
        elif self._is_clock_virtual and not self._authorize_socket_call(call):
            call.skip(-errno.ECONNREFUSED)
        elif call.number in _SOCKET_SYSCALLS:
            network.disable_nagle(call.process_id, call.get_int(0))
        elif write := writes.decode_write(call):
            prefix = self._timestamped_prefix
            if prefix and write.path.startswith(prefix) and write.verb != "sync":
                thread.timestamped_path = write.path
            if self._should_hold(thread.tree, write):
                self._hold(HeldWrite(thread, call, write))
            elif write.verb == "sync":
                call.skip(0)  # A kill loses nothing that is in the page cache.

    def _handle_syscall_exit(self, thread: Thread, call: Syscall) -> None:
        if path := thread.timestamped_path:
            thread.timestamped_path = None
            writes.replace_real_timestamps(path, self._clock.wall_ns)
        if wait := thread.wait:
            thread.wait, thread.is_wait_expired = None, False
            if waits.end_wait(call, self._clock, wait):
                thread.interrupted_wait = wait
        elif held := self._writes_in_progress.pop(thread, None):
            self._hold(HeldWrite(thread, call, held.write, is_done=True))

    def _hold(self, held: HeldWrite) -> None:
        held.thread.is_stopped = True
        self.held_writes[held.thread] = held

    def _authorize_socket_call(self, call: Syscall) -> bool:
        """Return whether `call` may proceed, and record a refusal or a connection to a server."""
        if (address := network.decode_address(call)) is None:
            return True
        if call.number == network.BIND:
            if isinstance(address, network.InternetAddress) and address.port:
                self._port_claims.claim(address.port)
            return True
        fd = call.get_int(0)
        socket_type = network.get_socket_type(call.process_id, fd)
        for tree in {thread.tree for thread in self.threads.values()}:
            if self.is_listening(tree, address, socket_type):
                if tree.is_server:
                    self.server_connections.add(os.readlink(f"/proc/{call.thread_id}/fd/{fd}"))
                return True
        # getaddrinfo sorts its results by connecting a datagram socket to port 0, to send nothing.
        is_route_query = isinstance(address, network.InternetAddress) and address.port == 0
        if self._allows_network or (is_route_query and socket_type == socket.SOCK_DGRAM):
            return True
        self.refused_addresses.add(str(address))
        return False
