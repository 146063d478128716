"""A `Deployment` of an unmodified program, on the tracer's virtual clock.

Theory of operation
-------------------
Virtual time advances only when every thread sleeps, and then to the next timeout. A program that
polls would make that slow, so a step also has a minimum length, up to an hour. It shrinks towards
the instant that the driver asked for, and starts small again after it and after every run. So
between due times timers fire late, as after a suspend.

That must not make a run late. A program may need many timeouts in a row, as when it sleeps for one
second thirty times. So its timers are exact in the minute in which a run is due, until that starts,
while a pause or resume command runs, and for the first timeouts after a process start.

Late timers also let a lease expire that is renewed during a long run. If that may be the cause of a
violation, the profile runs the scenario again with `limit_renewal_delay`.
"""

import os
import socket
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path

from onceward_fuzz.blackbox.jobs import JobFiles
from onceward_fuzz.blackbox.options import BlackboxOptions
from onceward_fuzz.reports.redaction import redact_text
from onceward_fuzz.targets.timeouts import Timeouts
from onceward_fuzz.targets.write_gate import WriteGate, format_stderr_tail
from onceward_fuzz.tracer.clock import MILLISECOND_NS, SECOND_NS, VirtualClock
from onceward_fuzz.tracer.core import MAX_THREAD_COUNT, ThreadLimitError, Tracer
from onceward_fuzz.tracer.network import InternetAddress
from onceward_fuzz.tracer.threads import ProcessTree
from onceward_fuzz.tracer.writes import Write
from onceward_properties.scheduler.deployment import (
    ControlResult,
    DeploymentEvent,
    Hold,
    ProcessFailure,
    RunEvent,
    WriteEvent,
)
from onceward_properties.scheduler.scenario import SchedulerSetup
from onceward_properties.simulator.errors import ProgramError

MAX_OUTPUT_BYTES = 64 << 20
_STDERR_TAIL_BYTES = 4000
_MINUTE_NS = 60 * SECOND_NS
_MIN_STEP_NS, _MAX_STEP_NS = 100 * MILLISECOND_NS, 59 * _MINUTE_NS  # crond takes more as a step.
_MAX_STEP_IN_LAST_MINUTE_NS = 15 * SECOND_NS
_MIN_EXACT_STEP_NS = 10 * MILLISECOND_NS
_MAX_RENEWAL_DELAY_NS = 10 * SECOND_NS
_EXACT_STEPS_PER_START = 100
_SERVER_START_NS = _CONTROL_TIMEOUT_NS = 2 * _MINUTE_NS
_OUTPUT_CHECK_SECONDS = 0.25
_BUSY_RUN_SECONDS = 3


class ProgramFailure(ProcessFailure, ProgramError):
    """The program has exited."""


class BlackboxDeployment:
    """Runs `command` from the instant `now`, with the jobs of `setup` and files in `directory`."""

    has_virtual_clock = True
    has_delayed_renewal = False

    def __init__(
        self,
        command: Sequence[str],
        options: BlackboxOptions,
        timeouts: Timeouts,
        setup: SchedulerSetup,
        directory: Path,
        now: int,
    ) -> None:
        self._command, self._options, self._timeouts = command, options, timeouts
        self._directory = directory
        state_directory = directory / "state"
        self._jobs, self._gate = JobFiles(setup, directory), WriteGate(state_directory)
        self._environment = {
            **os.environ,
            "ONCEWARD_CRONTAB": str(self._jobs.crontab),
            "ONCEWARD_STATE_DIR": str(state_directory),
            "ONCEWARD_JOB": str(self._jobs.executables[0]),
            "TZ": setup.zone,
        }
        self._environment.pop("ONCEWARD_RUN_ID", None)
        self._clock = VirtualClock(now * MILLISECOND_NS)
        self._target_ns = self._clock.wall_ns
        self._last_activity_ns = self._clock.monotonic_ns
        self._tracer = Tracer(
            self._clock, self._should_hold, options.allow_network, state_directory
        )
        self._schedulers: list[ProcessTree] = []
        self._server: ProcessTree | None = None
        self._control: ProcessTree | None = None
        self._control_option, self._control_deadline_ns = "", 0
        self._last_spawn_ns, self._step_count_since_spawn = self._clock.monotonic_ns, 0
        self._last_progress_at = self._tracer.read_real_seconds()
        self._long_run_step_ns = _MAX_STEP_NS
        self._is_late_in_long_run = False  # About the last step.
        self._is_spinning = False  # Runs have been reported although some thread never slept.

    @property
    def now(self) -> int:
        return self._clock.wall_ns // MILLISECOND_NS

    def start_process(self, is_first: bool) -> None:
        if self._options.server_command and not self._server:
            self._start_server(self._options.server_command)
        self._schedulers.append(self._spawn(self._command, "program"))

    def advance_to(self, now: int) -> None:
        self._target_ns = now * MILLISECOND_NS
        self._record_activity()

    def set_clock(self, now: int, is_elapsed: bool) -> None:
        self._target_ns = now * MILLISECOND_NS
        if is_elapsed:
            self._clock.elapse(max(0, self._target_ns - self._clock.wall_ns))
        else:
            self._clock.wall_ns = self._target_ns
        self._record_activity()
        if self._server and not self._schedulers:  # It finishes its timeouts before the restart.
            self._wait_until_idle()

    def send_control(self, job_index: int, is_pause: bool, is_concurrent: bool) -> None:
        command = self._options.pause_command if is_pause else self._options.resume_command
        assert command is not None
        job = str(self._jobs.executables[job_index])
        self._control = self._spawn(["/bin/sh", "-c", command], "control", ONCEWARD_JOB=job)
        self._control_option = "--pause-command" if is_pause else "--resume-command"
        self._control_deadline_ns = self._clock.monotonic_ns + _CONTROL_TIMEOUT_NS

    def limit_renewal_delay(self) -> None:
        self._long_run_step_ns = _MAX_RENEWAL_DELAY_NS

    def intercept_writes(self, is_enabled: bool) -> None:
        self._gate.set_enabled(self._tracer, is_enabled)

    def receive_event(self, hold: Hold, is_run_due: bool = False) -> DeploymentEvent | None:
        while True:
            self._wait_until_idle()
            self._check_for_exit()
            if event := self._jobs.report_run(self._tracer) or self._report_control():
                self._record_activity()
                return event
            if write_event := self._gate.report_write(self._tracer):
                return write_event
            if hold in (Hold.RUN, Hold.WRITE):
                return None
            remaining_ns = self._target_ns - self._clock.wall_ns
            if self._control and hold is Hold.NOTHING:
                remaining_ns = self._control_deadline_ns - self._clock.monotonic_ns
                if remaining_ns <= 0:
                    problem = f"{self._control_option} did not end in two simulated minutes"
                    raise self.build_error(problem, "control")
            if remaining_ns <= 0:
                return None
            is_awaited = (is_run_due and remaining_ns <= _MINUTE_NS) or self._control is not None
            min_step_ns = self._choose_min_step_ns(remaining_ns, is_awaited)
            if hold is Hold.LONG_RUN:
                min_step_ns = min(min_step_ns, self._long_run_step_ns)
            self._is_late_in_long_run = hold is Hold.LONG_RUN and min_step_ns > _MINUTE_NS
            self._step_clock(remaining_ns, min_step_ns)

    def release_run(self, event: RunEvent, should_fail: bool = False) -> None:
        self._jobs.release(self._tracer, event, should_fail)

    def release_write(self, event: WriteEvent, hold_after: bool = False) -> None:
        self._gate.release(self._tracer, event, hold_after)

    def kill(self) -> None:
        trees = {thread.tree for thread in self._tracer.threads.values()}
        self._tracer.kill([tree for tree in trees if not tree.is_server])
        self._jobs.forget_runs()
        self._schedulers, self._control = [], None

    def get_stderr_tail(self) -> str:
        words = [*self._options.get_arguments(), "--", *self._command]
        return redact_text(format_stderr_tail(self._read_stderr("program")), words)

    def get_notes(self) -> set[str]:
        return {f"refused a connection to {each}" for each in self._tracer.refused_addresses}

    def close(self) -> None:
        self._tracer.close()

    def build_error(self, problem: str, role: str = "program") -> ProgramError:
        """Return an error that states `problem`, and quotes the stderr of the command in `role`."""
        lines = [problem, *(f"  onceward {note}" for note in sorted(self.get_notes()))]
        if stderr_lines := self._read_stderr(role).decode(errors="replace").splitlines()[-12:]:
            lines += ["  the end of its stderr:", *(f"    {line[:300]}" for line in stderr_lines)]
        return ProgramError("\n".join(lines))

    def _should_hold(self, tree: ProcessTree, write: Write) -> bool:
        if self._is_late_in_long_run and self._gate.covers(self._tracer, write):
            self.has_delayed_renewal = True
        return self._jobs.is_run_report(write) or self._gate.should_hold(tree, write)

    def _spawn(self, command: Sequence[str], role: str, **variables: str) -> ProcessTree:
        """Start `command` with more `variables`, and its output in the files of `role`."""
        with (
            open(os.devnull, "rb") as stdin,
            open(self._directory / f"{role}.stdout", "ab") as stdout,
            open(self._directory / f"{role}.stderr", "ab") as stderr,
        ):
            stdio_fds = stdin.fileno(), stdout.fileno(), stderr.fileno()
            tree = self._tracer.spawn(command, self._environment | variables, stdio_fds)
        self._record_activity()
        self._last_spawn_ns, self._step_count_since_spawn = self._clock.monotonic_ns, 0
        return tree

    def _read_stderr(self, role: str) -> bytes:
        with open(self._directory / f"{role}.stderr", "ab+") as file:
            file.seek(max(0, file.tell() - _STDERR_TAIL_BYTES))
            return file.read()

    def _start_server(self, command: str) -> None:
        """Start the server in the minutes before the present, and wait until it listens."""
        server_directory = self._directory / "server"
        server_directory.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            address = InternetAddress(ip_address("127.0.0.1"), placeholder.getsockname()[1])
        self._environment["ONCEWARD_SERVER_DIR"] = str(server_directory)
        self._environment["ONCEWARD_SERVER_PORT"] = str(address.port)
        self._clock.wall_ns -= _SERVER_START_NS
        server = self._server = self._spawn(["/bin/sh", "-c", command], "server")
        server.is_server = True
        while (remaining_ns := self._target_ns - self._clock.wall_ns) > 0:
            self._wait_until_idle()
            self._check_for_exit()
            is_listening = self._tracer.is_listening(server, address, socket.SOCK_STREAM)
            min_step_ns = _MAX_STEP_NS if is_listening else self._choose_min_step_ns(remaining_ns)
            self._step_clock(remaining_ns, min_step_ns)
        self._wait_until_idle()

    def _get_busy_seconds(self) -> float:
        return self._tracer.read_real_seconds() - self._last_progress_at

    def _record_activity(self) -> None:
        self._last_activity_ns = self._clock.monotonic_ns
        self._last_progress_at = self._tracer.read_real_seconds()

    def _is_starting(self) -> bool:
        return self._clock.monotonic_ns - self._last_spawn_ns < _MINUTE_NS

    def _choose_min_step_ns(self, remaining_ns: int, is_awaited: bool = False) -> int:
        """Return the length of a step with `remaining_ns` to go. `is_awaited` makes it exact."""
        since_activity_ns = self._clock.monotonic_ns - self._last_activity_ns
        step_ns = min(
            max(_MIN_STEP_NS, 2 * since_activity_ns),
            max(SECOND_NS, remaining_ns * 7 // 8),
            _MAX_STEP_NS if remaining_ns > _MINUTE_NS else _MAX_STEP_IN_LAST_MINUTE_NS,
        )
        is_early = self._is_starting() and self._step_count_since_spawn < _EXACT_STEPS_PER_START
        if is_awaited or is_early:  # A server's housekeeping is not worth a step for each timeout.
            timeout_ns = self._tracer.get_next_timeout_ns(ignored_tree=self._server) or step_ns
            return min(step_ns, max(_MIN_EXACT_STEP_NS, timeout_ns))
        return step_ns

    def _step_clock(self, remaining_ns: int, min_step_ns: int) -> None:
        """Advance to the next timeout, by `min_step_ns` at least and by `remaining_ns` at most."""
        timeout_ns = self._tracer.get_next_timeout_ns()
        step_ns = remaining_ns if timeout_ns is None else max(timeout_ns, min_step_ns)
        self._step_count_since_spawn += 1
        self._clock.elapse(min(step_ns, remaining_ns))
        self._tracer.fire_timeouts()
        self._is_spinning = False
        self._last_progress_at = self._tracer.read_real_seconds()

    def _wait_until_idle(self) -> None:
        while True:
            try:
                is_idle = self._tracer.wait_until_idle(_OUTPUT_CHECK_SECONDS)
            except ThreadLimitError:
                problem = f"the program has started over {MAX_THREAD_COUNT:,} processes and threads"
                raise self.build_error(problem) from None
            if self._get_busy_seconds() > _OUTPUT_CHECK_SECONDS:
                self._check_limits()
            if is_idle:
                return
            # A program that starts its job in a busy loop violates a rule, so report its runs.
            is_overdue = self._get_busy_seconds() > _BUSY_RUN_SECONDS
            if (is_overdue or self._is_spinning) and self._jobs.has_unreported_run(self._tracer):
                self._is_spinning = True
                return

    def _check_limits(self) -> None:
        output_files = self._directory.glob("*.std???")
        if sum(path.stat().st_size for path in output_files) > MAX_OUTPUT_BYTES:
            size = f"{MAX_OUTPUT_BYTES >> 20} MiB"
            raise self.build_error(f"the program wrote over {size} of output in one scenario")
        is_starting = self._is_starting()
        seconds = self._timeouts.startup_seconds if is_starting else self._timeouts.reply_seconds
        if self._get_busy_seconds() > seconds:
            option = "--startup-timeout" if is_starting else "--reply-timeout"
            raise self.build_error(
                f"the program did not sleep for {seconds:g} seconds, and simulated time passes "
                f"only while all its threads do; if it is only slow, raise {option}"
            )

    def _check_for_exit(self) -> None:
        if self._server and not self._tracer.get_process_ids(self._server):
            problem = f"--server-command {_describe_exit(self._server)}"
            raise self.build_error(problem, "server")
        # Of two processes, one may refuse to share the directory.
        if not self._schedulers or any(tree.exit_status is None for tree in self._schedulers):
            return
        tree = self._schedulers[-1]
        if tree.exit_status == 0 and self._tracer.get_process_ids(tree):
            raise self.build_error(
                "the program exited and left a daemon behind; give it the option that keeps it in "
                "the foreground"
            )
        problem = f"the program {_describe_exit(tree)}, and must keep running until it is killed"
        raise ProgramFailure(str(self.build_error(problem)), f"it {_describe_exit(tree)}")

    def _report_control(self) -> ControlResult | None:
        if not self._control or self._control.exit_status is None:
            return None
        control, self._control = self._control, None
        if control.exit_status == 0:
            return ControlResult()
        problem = f"{self._control_option} {_describe_exit(control)}"
        return ControlResult(self.build_error(problem, "control"))


def _describe_exit(tree: ProcessTree) -> str:
    status = tree.exit_status or 0
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
