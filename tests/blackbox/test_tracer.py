"""The tracer, on small Python programs that make one kind of system call each."""

import errno
import os
import signal
import socket
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from blackbox_support import is_running
from onceward_fuzz.tracer import core, ports
from onceward_fuzz.tracer.clock import SECOND_NS, VirtualClock
from onceward_fuzz.tracer.core import ThreadLimitError, Tracer

START_SECONDS = 1_500_000_000
PRELUDE = """
import ctypes, os, select, sys, time, _signal as signal, _thread
libc = ctypes.CDLL(None, use_errno=True)
def longs(*values): return (ctypes.c_long * len(values))(*values)
def syscall(*arguments):
    result = libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    return -ctypes.get_errno() if result == -1 else result
def after(seconds, function):
    _thread.start_new_thread(lambda: (time.sleep(seconds), function()), ())
def ignore(*_): pass
read_fd, write_fd = os.pipe()
started_at = time.monotonic()
wall_deadline, deadline = longs(int(time.time()) + 500, 0), longs(int(started_at) + 500, 0)
result = None
"""
EPILOGUE = "\nprint(repr((result, round(time.monotonic() - started_at))))"


@contextmanager
def start_program(source, **options):
    clock = VirtualClock(START_SECONDS * SECOND_NS)
    with closing(Tracer(clock, **options)) as tracer, open("output", "w") as output:
        command = [sys.executable, "-SI", "-c", PRELUDE + source + EPILOGUE]
        tree = tracer.spawn(command, {}, (0, output.fileno(), output.fileno()))
        assert tracer.wait_until_idle(60)
        yield tracer, clock, tree


def run_to_exit(tracer, clock, tree):
    """Return the program's `result`, and the virtual seconds that it took."""
    assert tracer.wait_until_idle(60)
    while tree.exit_status is None:
        clock.elapse(tracer.get_next_timeout_ns())
        assert tracer.wait_until_idle(60)
    assert tree.exit_status == 0, Path("output").read_text()
    return eval(Path("output").read_text())


def run_program(source):
    with start_program(source) as session:
        return run_to_exit(*session)


@pytest.mark.parametrize(
    "expression",
    [
        "int(time.time())",
        "libc.time(None)",
        "(value := longs(0, 0), libc.gettimeofday(value, None))[0][0]",
        "(value := longs(0, 0), libc.gettimeofday(value, longs(0)))[0][0]",
        "(value := longs(0, 0), syscall(228, 0, value))[0][0]",
        "int(os.popen('date +%s').read())",
    ],
)
def test_wall_clock_is_virtual(expression):
    assert run_program(f"time.sleep(86400); result = {expression}")[0] == START_SECONDS + 86400


def test_spin_loop_on_the_clock_ends():
    assert run_program("while time.monotonic() < started_at + 0.001: pass") == (None, 0)


def test_each_clock_is_the_wall_clock_or_the_monotonic_clock_or_counts_cpu_time():
    source = "time.sleep(86400); result = [time.clock_gettime(n) // 1000 for n in (*range(10), 11)]"
    wall, monotonic, cpu = (START_SECONDS + 86400) // 1000, (1000 + 86400) // 1000, 0
    assert run_program(source)[0] == [
        *(wall, monotonic, cpu, cpu, monotonic, wall, monotonic, monotonic, wall, monotonic, wall)
    ]


def test_clock_read_needs_no_stop_and_has_a_fraction():
    source = """
time.sleep(0.25); before_ns = time.time_ns(); libc.gettimeofday(value := longs(0, 0), None)
result = time.time_ns() - before_ns, value[1] // 100_000"""
    assert run_program(source)[0] == (2, 2)


def test_clock_is_virtual_in_a_process_that_cannot_attach_the_vdso():
    with start_program("time.sleep(86400); result = int(os.popen('date +%s').read())") as session:
        session[1].vdso._segment_id = -1
        assert run_to_exit(*session)[0] == START_SECONDS + 86400


EPOLL = "libc.epoll_create1(0), longs(0, 0), 1"
WAITS = {
    "nanosleep": ("syscall(35, longs(500, 0), 0)", 0),
    "clock_nanosleep": ("syscall(230, 1, 0, longs(500, 0), 0)", 0),
    "clock_nanosleep until": ("syscall(230, 1, 1, deadline, 0)", 0),
    "clock_nanosleep until wall": ("syscall(230, 0, 1, wall_deadline, 0)", 0),
    "poll": ("syscall(7, 0, 0, 500_000)", 0),
    "ppoll": ("syscall(271, 0, 0, longs(500, 0), 0, 8)", 0),
    "select": ("syscall(23, 0, 0, 0, 0, longs(500, 0))", 0),
    "pselect6": ("select.select([read_fd], [], [], 500)", ([], [], [])),
    "epoll_wait": (f"syscall(232, {EPOLL}, 500_000)", 0),
    "epoll_pwait": (f"syscall(281, {EPOLL}, 500_000, longs(0), 8)", 0),
    "epoll_pwait2": (f"syscall(441, {EPOLL}, longs(500, 0), 0, 8)", 0),
    "futex": ("syscall(202, longs(0), 128, 0, longs(500, 0))", -errno.ETIMEDOUT),
    "futex until": ("syscall(202, longs(0), 137, 0, deadline, 0, -1)", -errno.ETIMEDOUT),
    "futex until wall": ("syscall(202, longs(0), 393, 0, wall_deadline, 0, -1)", -errno.ETIMEDOUT),
    "futex_waitv": (
        "syscall(449, longs(0, ctypes.addressof(word := longs(0)), 130), 1, 0, deadline, 1)",
        -errno.ETIMEDOUT,
    ),
    "sigtimedwait": ("syscall(128, longs(512), 0, longs(500, 0), 8)", -errno.EAGAIN),
    "semtimedop": (
        "syscall(220, id := libc.semget(0, 1, 0o600), longs(0xFFFF0000), 1, longs(500, 0))"
        " + libc.semctl(id, 0, 0)",
        -errno.EAGAIN,
    ),
}


@pytest.mark.parametrize("name", WAITS)
def test_wait_times_out_in_virtual_time(name):
    expression, expected = WAITS[name]
    assert run_program(f"result = {expression}") == (expected, 500)


@pytest.mark.parametrize("name", ["nanosleep", "poll", "select", "epoll_wait", "futex"])
def test_wait_keeps_its_deadline_across_an_ignored_signal(name):
    expression, expected = WAITS[name]
    source = "after(200, lambda: os.kill(os.getpid(), signal.SIGWINCH))\n"
    assert run_program(f"{source}result = {expression}") == (expected, 500)


@pytest.mark.parametrize("name", ["nanosleep", "poll", "select", "epoll_wait", "futex"])
def test_signal_handler_interrupts_a_wait(name):
    source = f"signal.signal(signal.SIGALRM, ignore); signal.alarm(200); result = {WAITS[name][0]}"
    assert run_program(source) == (-errno.EINTR, 200)


def test_interrupted_sleep_reports_the_remaining_time():
    source = """
signal.signal(signal.SIGALRM, ignore); signal.alarm(200)
time_left = longs(500, 500_000_000)
syscall(35, time_left, time_left)
result = time_left[0]
syscall(35, time_left, time_left)
time.sleep(0.3)"""
    assert run_program(source) == (300, 501)


def test_event_ends_a_wait_before_its_timeout():
    source = """
after(200, lambda: os.write(write_fd, b"x"))
result = select.select([read_fd], [], [], 500)[0] == [read_fd]"""
    assert run_program(source) == (True, 200)


@pytest.mark.parametrize(
    ("timeout", "error_number"), [("longs(1, -1)", errno.EINVAL), ("8", errno.EFAULT)]
)
def test_invalid_timeout_gets_the_kernels_error(timeout, error_number):
    assert run_program(f"result = syscall(35, {timeout}, 0)") == (-error_number, 0)


@pytest.mark.parametrize(
    ("name", "step_seconds", "expected_seconds"),
    [
        ("clock_nanosleep until wall", 400, 100),
        ("futex until wall", -400, 900),
        ("clock_nanosleep until", 400, 500),
        ("poll", -400, 500),
    ],
)
def test_clock_step_moves_only_wall_deadlines(name, step_seconds, expected_seconds):
    with start_program(WAITS[name][0]) as (tracer, clock, tree):
        clock.wall_ns += step_seconds * SECOND_NS
        assert run_to_exit(tracer, clock, tree) == (None, expected_seconds)


BLOCK_ALARM = "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])\n"
TAKE_ALARM = "signal.sigwaitinfo([signal.SIGALRM])"
TIMERS = {
    "alarm": (f"signal.alarm(900); result = signal.alarm(500); {TAKE_ALARM}", 900),
    "setitimer": (
        f"signal.setitimer(0, 300, 200); {TAKE_ALARM}; {TAKE_ALARM}\n"
        "result = round(signal.getitimer(0)[0])",
        200,
    ),
    "posix": (
        "libc.timer_create(0, None, timer := longs(0)); timer = ctypes.c_long(timer[0])\n"
        "libc.timer_settime(timer, 1, longs(0, 0, *wall_deadline), None)\n"
        f"result = {TAKE_ALARM}.si_code",
        -2,
    ),
    "posix in a thread": (
        "notify = ctypes.CFUNCTYPE(None, ctypes.c_long)(lambda n: os.write(write_fd, bytes([n])))\n"
        "event = longs(42, 2 << 32, ctypes.cast(notify, ctypes.c_void_p).value, 0, 0, 0, 0, 0)\n"
        "libc.timer_create(1, event, timer := longs(0))\n"
        "libc.timer_settime(ctypes.c_long(timer[0]), 0, longs(0, 0, 500, 0), None)\n"
        "result = os.read(read_fd, 1)[0]",
        42,
    ),
    "timerfd": (
        "fd = os.timerfd_create(1); os.timerfd_settime(fd, initial=100, interval=100)\n"
        "time.sleep(450); counts = os.read(fd, 8)[0], os.read(fd, 8)[0]\n"
        "result = *counts, round(os.timerfd_gettime(fd)[0])",
        (4, 1, 100),
    ),
    "closed timerfd": (
        "fd = os.timerfd_create(1); os.timerfd_settime(fd, initial=100); os.close(fd)\n"
        "result = select.select([os.timerfd_create(1)], [], [], 500)[0]",
        [],
    ),
    "cancelled alarm": (
        "signal.alarm(100); signal.alarm(0); result = signal.sigtimedwait([signal.SIGALRM], 500)",
        None,
    ),
}


@pytest.mark.parametrize("name", TIMERS)
def test_timer_fires_in_virtual_time(name):
    source, expected = TIMERS[name]
    assert run_program(BLOCK_ALARM + source) == (expected, 500)


PROCESS_CALLS = {
    "fork": "if not os.fork(): time.sleep(500); os._exit(7)\nresult = os.wait()[1] >> 8",
    "vfork and exec": "result = os.system('sleep 500; exit 7') >> 8",
    "exec in a thread": """
if not os.fork():
    after(200, lambda: os.execv("/bin/sh", ["sh", "-c", "sleep 300; exit 7"]))
    time.sleep(9999)
result = os.wait()[1] >> 8""",
    "stop and continue": """
if not (child := os.fork()): time.sleep(100); os._exit(7)
time.sleep(50); os.kill(child, signal.SIGSTOP); time.sleep(450)
assert os.waitpid(child, os.WNOHANG) == (0, 0)
os.kill(child, signal.SIGCONT); result = os.wait()[1] >> 8""",
}


@pytest.mark.parametrize("name", PROCESS_CALLS)
def test_descendants_share_the_clock(name):
    assert run_program(PROCESS_CALLS[name]) == (7, 500)


@pytest.mark.parametrize("signal_number", [signal.SIGCONT, signal.SIGKILL])
def test_stopped_thread_that_a_signal_has_woken_is_not_asleep(signal_number):
    with start_program("os.kill(os.getpid(), signal.SIGSTOP)") as (tracer, _, tree):
        assert tracer.read_idle_statistics() is not None
        os.kill(tree.root_id, signal_number)
        assert tracer.read_idle_statistics() is None


def test_kill_ends_a_descendant_in_another_session():
    source = "if not os.fork(): os.setsid()\ntime.sleep(500)"
    with start_program(source) as (tracer, _, tree):
        process_ids = tracer.get_process_ids(tree)
        tracer.kill([tree])
        assert len(process_ids) == 2
        assert not any(map(is_running, process_ids))


def test_thread_count_is_limited(monkeypatch):
    monkeypatch.setattr(core, "MAX_THREAD_COUNT", 20)
    with pytest.raises(ThreadLimitError):
        run_program("while os.fork(): pass\ntime.sleep(500)")


def test_each_write_is_held_before_and_after_its_effect(tmp_path):
    source = """
os.mkdir("state"); os.chdir("state")
with open("new", "w") as file: file.write("x"); file.flush(); os.fsync(file.fileno())
os.rename("new", "jobs"); open("jobs", "a").close(); open("jobs", "w").close(); os.remove("jobs")"""
    state, observed = tmp_path / "state", []

    def should_hold(_, write):
        return write.path.startswith(f"{state}/")

    with start_program(source, should_hold=should_hold) as (tracer, _, _):
        while tracer.held_writes:
            (held,) = tracer.held_writes.values()
            if held.is_done:
                files = {path.name: path.read_text() for path in state.iterdir()}
                observed.append((held.write.verb, Path(held.write.path).name, files))
            tracer.release(held, hold_after=not held.is_done)
            assert tracer.wait_until_idle(60)
    assert observed == [
        ("create", "new", {"new": ""}),
        ("write", "new", {"new": "x"}),
        ("sync", "new", {"new": "x"}),
        ("rename to", "jobs", {"jobs": "x"}),
        ("truncate", "jobs", {"jobs": ""}),
        ("remove", "jobs", {}),
    ]


@pytest.mark.parametrize(
    ("statement", "expected_ages"),
    [
        ("os.write(fd, b'x')", [0, 500]),
        ("os.utime(fd)", [0, 500]),
        ("os.utime('state/stamp', (0, time.time() - 70))", [70, 500]),
        ("os.mkdir('state/lock')", [500, 0]),
    ],
)
def test_modification_times_are_virtual(statement, expected_ages, tmp_path):
    source = f"""
os.mkdir("state"); fd = os.open("state/stamp", os.O_CREAT | os.O_WRONLY); time.sleep(500)
{statement}
result = [round(time.time() - os.stat(path).st_mtime) for path in (fd, "state")]"""
    with start_program(source, timestamped_directory=tmp_path / "state") as session:
        assert run_to_exit(*session)[0] == expected_ages


def test_no_virtual_time_passes_while_small_segments_are_in_flight():
    source = """
from _socket import *
server = socket(); server.bind(("127.0.0.1", 0)); server.listen()
client = socket(); client.connect(server.getsockname()); peer = socket(fileno=server._accept()[0])
result = 0
for sender, receiver in [(client, peer), (peer, client)] * 30:
    for _ in range(2): sender.send(b"x")
    for _ in range(2): result += not select.select([receiver], [], [], 9)[0]; receiver.recv(1)"""
    assert run_program(source) == (0, 0)


def test_fixed_port_waits_until_another_tracer_has_released_it(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address, other_claims = server.getsockname(), ports.PortClaims()
        other_claims.claim(address[1])
        monkeypatch.setattr(ports, "sleep", lambda _: (server.close(), other_claims.release_all()))
        assert run_program(f"import _socket; _socket.socket().bind({address})") == (None, 0)


@pytest.mark.parametrize("allows_network", [False, True])
def test_connection_to_an_untraced_socket_is_refused_by_default(allows_network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        source = f"import _socket; result = _socket.socket().connect_ex({address})"
        with start_program(source, allows_network=allows_network) as session:
            result, _ = run_to_exit(*session)
    assert result == (0 if allows_network else errno.ECONNREFUSED)
    assert session[0].refused_addresses == (
        set() if allows_network else {f"127.0.0.1:{address[1]}"}
    )


@pytest.mark.parametrize(("family", "address"), [("AF_INET", ("127.0.0.1", 0)), ("AF_UNIX", "s")])
def test_connection_between_tracees_is_allowed(family, address):
    source = f"""
from _socket import *
server = socket({family}); server.bind({address!r}); server.listen()
result = socket({family}).connect_ex(server.getsockname())"""
    assert run_program(source) == (0, 0)
